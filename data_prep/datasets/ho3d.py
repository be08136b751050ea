"""HO3D v2 and v3 reader (Hampali et al., 2020). It has right hands only, in OpenGL axes and MANO's joint order."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy import ndarray
from scipy.spatial.transform import Rotation

from data_prep.datasets import ycb
from data_prep.datasets.download_check import DownloadCheck
from data_prep.datasets.prepare import DROP_REASON_UNLABELED, DatasetPlan
from data_prep.sample import HandLabel, ObjectLabel, SampleLabels
from lcp_core.errors import InputError, require_choice
from lcp_core.geometry.camera import make_transform
from lcp_core.hand.joints import JOINTS_FROM_MANO
from lcp_core.hand.mano import load_mano
from lcp_core.hand.model import rotate_pose
from lcp_core.safe_io import to_finite_array, unpickle_safely, wrap_read_errors

type HO3DSplit = Literal["train", "evaluation", "test"]
"""The split "test" is an alias of "evaluation"."""

DOWNLOAD_URL = "https://github.com/shreyashampali/ho3d"
MODELS_SOURCE = f"the YCB-Video models linked at {DOWNLOAD_URL}, or DexYCB's (pass their directory as --models)"
VERSION_BY_IMAGE_SUFFIX = {"png": "v2", "jpg": "v3"}
GROUND_TRUTH_FILES = ("evaluation_xyz.json", "evaluation_verts.json")
WRIST_TOLERANCE_M = 0.005
"""The maximum distance between the wrist in a frame's annotation and the wrist in the ground-truth files."""

R_CAM_GL = np.diag([1.0, -1.0, -1.0])
"""The rotation from OpenGL axes to OpenCV axes. It is its own inverse."""


def convert_joints_from_ho3d(joints_gl_m: Any) -> ndarray:
    """Convert `joints_gl_m` from HO3D's axes and joint order to ours."""
    return to_finite_array(joints_gl_m, 21, 3)[list(JOINTS_FROM_MANO)] @ R_CAM_GL


def convert_joints_to_ho3d(joints_cam_m: ndarray) -> ndarray:
    """Convert `joints_cam_m` from our axes and joint order to HO3D's."""
    return joints_cam_m[np.argsort(JOINTS_FROM_MANO)] @ R_CAM_GL


@dataclass(frozen=True, slots=True)
class _HO3DFrame:
    source: str
    meta_path: str
    index: int
    is_evaluation: bool
    ground_truth_json: tuple[bytes, ...]
    """This frame's entry in each of `GROUND_TRUTH_FILES`. Empty if they were not downloaded."""

    def read_labels(self, root: Path) -> SampleLabels | str:
        with wrap_read_errors(path := root / self.meta_path):
            meta = unpickle_safely(path.read_bytes(), path)
            if meta["handJoints3D"] is None:
                return DROP_REASON_UNLABELED
            if meta["objName"] not in ycb.YCB_OBJECT_NAMES:
                raise ValueError(f"{meta['objName']!r} is not a YCB object")
            R_gl_obj = Rotation.from_rotvec(to_finite_array(meta["objRot"], 3)).as_matrix()
            T_cam_obj = make_transform(R_CAM_GL @ R_gl_obj, R_CAM_GL @ to_finite_array(meta["objTrans"], 3))
            hand = self._parse_evaluation_hand(root, meta) if self.is_evaluation else _parse_training_hand(meta)
            object_label, K = ObjectLabel(str(meta["objName"]), T_cam_obj), to_finite_array(meta["camMat"], 3, 3)
            return SampleLabels(self.source, K, {"right": hand}, object_label, {"index": self.index})

    def _parse_evaluation_hand(self, root: Path, meta: dict[str, Any]) -> HandLabel:
        """Read the wrist and box from `meta`, and the joints and vertices from the ground truth if it is present."""
        wrist_cam_m = R_CAM_GL @ to_finite_array(meta["handJoints3D"], 3)
        box_px = to_finite_array(meta["handBoundingBox"], 4)
        if not self.ground_truth_json:
            return HandLabel(np.vstack([wrist_cam_m, np.full((20, 3), np.nan)]), box_px=box_px)
        joints_entry, vertices_entry = (f"entry {self.index} of {root / name}" for name in GROUND_TRUTH_FILES)
        with wrap_read_errors(joints_entry):
            joints_cam_m = convert_joints_from_ho3d(msgspec.json.decode(self.ground_truth_json[0]))
        with wrap_read_errors(vertices_entry):
            vertices_cam_m = to_finite_array(msgspec.json.decode(self.ground_truth_json[1]), 778, 3) @ R_CAM_GL
        if np.linalg.norm(joints_cam_m[0] - wrist_cam_m) > WRIST_TOLERANCE_M:
            raise InputError(
                f"{joints_entry} and {self.meta_path} have different wrist positions: the HO3D versions may differ"
            )
        return HandLabel(joints_cam_m, vertices_cam_m=vertices_cam_m, box_px=box_px)


def _parse_training_hand(meta: dict[str, Any]) -> HandLabel:
    """Convert the MANO fit in `meta`, whose pose is already in full axis-angle form, to the camera frame."""
    pose_rad = rotate_pose(to_finite_array(meta["handPose"], 16, 3), R_CAM_GL)
    return HandLabel(convert_joints_from_ho3d(meta["handJoints3D"]), pose_rad, to_finite_array(meta["handBeta"], 10))


def plan_ho3d(
    root: str | os.PathLike,
    split: HO3DSplit,
    mano: str | os.PathLike | None = None,
    models: str | os.PathLike | None = None,
    skip_missing: bool = False,
) -> DatasetPlan:
    """Check the download in `root`, and list the frames in the index file of `split`, in that file's order.

    The sequence directories also contain unlabeled frames, which the index file omits.
    """
    require_choice("split", split, ("train", "evaluation", "test"))
    is_evaluation = split != "train"
    split_name, check = "evaluation" if is_evaluation else "train", DownloadCheck(root, "HO3D", DOWNLOAD_URL)
    root, mano_data = check.root, load_mano(mano, "HO3D")
    models_directory = root / "models" if models is None else Path(models).expanduser()
    frames = _read_frame_list(path) if check.check_path(path := root / f"{split_name}.txt") else []

    image_stems = [f"{split_name}/{sequence}/rgb/{frame_id}" for sequence, frame_id in frames]
    suffixes = [
        next((suffix for suffix in VERSION_BY_IMAGE_SUFFIX if (root / f"{stem}.{suffix}").exists()), None)
        for stem in image_stems
    ]
    default_suffix = next(filter(None, suffixes), "png")
    sources = [f"{stem}.{suffix or default_suffix}" for stem, suffix in zip(image_stems, suffixes, strict=True)]
    meta_paths = [f"{split_name}/{sequence}/meta/{frame_id}.pkl" for sequence, frame_id in frames]
    check.check_frames([*sources, *meta_paths])
    meta_path_by_sequence = {Path(meta_path).parent: root / meta_path for meta_path in meta_paths}
    object_names = filter(None, map(_read_object_name, meta_path_by_sequence.values()))
    ycb.check_models(check, models_directory, object_names, MODELS_SOURCE)
    has_ground_truth = is_evaluation and any((root / name).exists() for name in GROUND_TRUTH_FILES)
    ground_truth_paths = [root / name for name in GROUND_TRUTH_FILES if has_ground_truth]
    for path in ground_truth_paths:
        check.check_path(path)
    check.require_complete(skip_missing)

    ground_truth = [_read_ground_truth(path, len(frames)) for path in ground_truth_paths]

    def get_frame(index: int) -> _HO3DFrame:
        ground_truth_json = tuple(bytes(entries[index]) for entries in ground_truth)
        return _HO3DFrame(sources[index], meta_paths[index], index, is_evaluation, ground_truth_json)

    origin: dict[str, Any] = {"kind": "ho3d", "version": VERSION_BY_IMAGE_SUFFIX[default_suffix], "split": split_name}
    if is_evaluation and not has_ground_truth:
        origin["notes"] = [
            f"Hands can be submitted but not scored without {' and '.join(GROUND_TRUTH_FILES)}, "
            f"a separate download from {DOWNLOAD_URL} for the directory of evaluation.txt. Then prepare a new store."
        ]
    return DatasetPlan(root, origin, mano_data.build_model().fingerprint, len(frames), get_frame, models_directory)


def _read_frame_list(path: Path) -> list[tuple[str, str]]:
    """Read the (sequence, frame id) pairs in the index file at `path`."""
    frames = []
    with wrap_read_errors(path):
        for line in path.read_text(encoding="utf-8-sig").split():
            sequence, _, frame_id = line.partition("/")
            if not (sequence.isalnum() and frame_id.isdecimal()):
                raise ValueError(f"{line!r} is not a frame name such as SM1/0000")
            frames.append((sequence, frame_id))
    return frames


def _read_object_name(meta_path: Path) -> str | None:
    with suppress(InputError), wrap_read_errors(meta_path):  # a corrupt frame is reported later, during conversion
        name = unpickle_safely(meta_path.read_bytes(), meta_path)["objName"]
        return name if name in ycb.YCB_OBJECT_NAMES else None
    return None


def _read_ground_truth(path: Path, frame_count: int) -> list[msgspec.Raw]:
    """Split the JSON list at `path` into unparsed per-frame entries, which use far less memory than parsed lists."""
    with wrap_read_errors(path):
        entries = msgspec.json.decode(path.read_bytes(), type=list[msgspec.Raw])
    if len(entries) != frame_count:
        raise InputError(
            f"{path} has {len(entries):,} frames, but evaluation.txt has {frame_count:,}: the HO3D versions may differ"
        )
    return entries
