"""InterHand2.6M reader (Moon et al., 2020). Its joints are in world millimeters, and its MANO fits in world meters.

The annotations are gigabytes of JSON, so their large fields stay unparsed until a worker reads a frame.
"""

import os
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import torch
from msgspec import Raw, Struct
from numpy import ndarray

from data_prep.datasets.download_check import DownloadCheck
from data_prep.datasets.prepare import DROP_REASON_UNLABELED, DatasetPlan, load_mano_cached
from data_prep.sample import HandLabel, SampleLabels
from lcp_core.errors import require_choice
from lcp_core.geometry.camera import make_intrinsics, make_transform, transform_points
from lcp_core.hand.joints import JOINTS_FROM_INTERHAND, SIDES, Side
from lcp_core.hand.mano import load_mano
from lcp_core.hand.model import HandModel, rotate_pose
from lcp_core.safe_io import to_finite_array, wrap_read_errors

type InterHandSplit = Literal["train", "val", "test"]
type InterHandSubset = Literal["two-hands", "all"]
type JointSource = Literal["regressed", "annotated"]

DOWNLOAD_URL = "https://mks0601.github.io/InterHand2.6M"
IMAGE_DIRECTORIES = ("images", "InterHand2.6M_5fps_batch1/images")
MIN_BRIGHTNESS = 10
_JSON_NULL = Raw(b"null")


class _ImageEntry(Struct, gc=False):
    id: int
    file_name: str
    capture: int | str
    camera: int | str
    frame_idx: int | str


class _AnnotationEntry(Struct, gc=False):
    image_id: int
    joint_valid: Raw
    hand_type: Literal["right", "left", "interacting"]
    hand_type_valid: bool | float


class _DataFile(Struct):
    images: list[_ImageEntry]
    annotations: list[_AnnotationEntry]


class _JointsEntry(Struct, gc=False):
    world_coord: Raw


class _FitsEntry(Struct, gc=False):
    right: Raw = _JSON_NULL
    left: Raw = _JSON_NULL


class _Camera(NamedTuple):
    K: ndarray
    T_cam_world: ndarray


class _ManoFit(NamedTuple):
    pose_world_rad: ndarray
    shape: ndarray
    wrist_world_m: ndarray
    regressed_world_m: ndarray


@dataclass(frozen=True, slots=True)
class _DroppedFrame:
    source: str
    reason: str

    def read_labels(self, root: Path) -> str:
        return self.reason


@dataclass(frozen=True, slots=True)
class _InterHandFrame:
    source: str
    camera: _Camera
    mano_path: Path
    fit_json: dict[Side, bytes]
    joints_json: tuple[bytes, bytes] | None
    """`world_coord` and `joint_valid` for the annotated joints, or None to regress the joints from the mesh."""

    def read_labels(self, root: Path) -> SampleLabels | str:
        with wrap_read_errors(f"the annotation of {root / self.source}"):
            fits = {side: _parse_mano_fit(self.mano_path, side, text) for side, text in self.fit_json.items()}
            if self.joints_json:
                joints_world_m = _parse_annotated_joints_m(*self.joints_json)
            else:
                joints_world_m = {side: fit.regressed_world_m for side, fit in fits.items()}
        hands = {side: self._build_hand_label(joints, fits.get(side)) for side, joints in joints_world_m.items()}
        return SampleLabels(self.source, self.camera.K, hands, None) if hands else DROP_REASON_UNLABELED

    def _build_hand_label(self, joints_world_m: ndarray, fit: _ManoFit | None) -> HandLabel:
        T_cam_world = self.camera.T_cam_world
        joints_cam_m = transform_points(T_cam_world, joints_world_m)
        if fit is None:
            return HandLabel(joints_cam_m)
        pose_rad = rotate_pose(fit.pose_world_rad, T_cam_world[:3, :3])
        wrist_cam_m = transform_points(T_cam_world, fit.wrist_world_m)[0]
        return HandLabel(joints_cam_m, pose_rad, fit.shape, translation_m=wrist_cam_m)


@cache
def _get_hand_model(mano_path: Path, side: Side) -> HandModel:
    return load_mano_cached(mano_path).build_model(side, fix_left=True)


@lru_cache(100_000)  # dozens of cameras share each fit
def _parse_mano_fit(mano_path: Path, side: Side, fit_json: bytes) -> _ManoFit:
    fit, model = msgspec.json.decode(fit_json), _get_hand_model(mano_path, side)
    pose_rad = load_mano_cached(mano_path).compute_full_pose(side, to_finite_array(fit["pose"], 48))
    shape = to_finite_array(fit["shape"], 10)
    wrist_m = to_finite_array(fit["trans"], 1, 3) + model.rest_wrist_m(torch.tensor(shape).float()).numpy()
    vertices_m = model.pose(pose_rad, shape).vertices_m + torch.tensor(wrist_m)
    return _ManoFit(pose_rad, shape, wrist_m, model.regress_joints_m(vertices_m).numpy().copy())


def _parse_annotated_joints_m(world_coord: bytes, joint_valid: bytes) -> dict[Side, ndarray]:
    """Return the joints by side, NaN where invalid. As in the official loader, a hand needs a valid wrist."""
    joints_m = np.array(msgspec.json.decode(world_coord), float).reshape(2, 21, 3) / 1000
    joints_m[~np.array(msgspec.json.decode(joint_valid), bool).reshape(2, 21)] = np.nan
    hands = zip(SIDES, joints_m[:, JOINTS_FROM_INTERHAND], strict=True)
    return {side: joints for side, joints in hands if np.isfinite(joints[0]).all()}


def plan_interhand(
    root: str | os.PathLike,
    split: InterHandSplit,
    mano: str | os.PathLike | None = None,
    subset: InterHandSubset = "two-hands",
    joints: JointSource = "regressed",
    skip_missing: bool = False,
) -> DatasetPlan:
    """Check the download in `root`, and list the frames of `split`.

    The defaults of `subset` and `joints` give IntagHand's protocol, which Table 10 uses.
    """
    require_choice("split", split, ("train", "val", "test"))
    require_choice("subset", subset, ("two-hands", "all"))
    require_choice("joints", joints, ("regressed", "annotated"))
    check = DownloadCheck(root, "InterHand2.6M", DOWNLOAD_URL)
    root, mano_data = check.root, load_mano(mano, "InterHand2.6M")
    file_kinds = ["data", "camera", *(["joint_3d"] if joints == "annotated" else []), "MANO_NeuralAnnot"]
    paths = {kind: root / f"annotations/{split}/InterHand2.6M_{split}_{kind}.json" for kind in file_kinds}
    if (subset, joints) == ("all", "annotated") and not paths["MANO_NeuralAnnot"].exists():
        del paths["MANO_NeuralAnnot"]  # annotated joints can be scored without the MANO fits
    image_directory = next((name for name in IMAGE_DIRECTORIES if (root / name / split).is_dir()), IMAGE_DIRECTORIES[0])
    for path in (*paths.values(), root / image_directory / split):
        check.check_path(path)
    check.require_complete()

    with wrap_read_errors(paths["data"]):
        data = msgspec.json.decode(paths["data"].read_bytes(), type=_DataFile)
        image_by_id = {image.id: image for image in data.images}
        images = [image_by_id[annotation.image_id] for annotation in data.annotations]
    cameras = _read_cameras(paths["camera"], {(str(image.capture), str(image.camera)) for image in images})
    fits_entries = _read_frame_entries(paths.get("MANO_NeuralAnnot"), dict[str, dict[str, _FitsEntry | None]])
    joints_entries = _read_frame_entries(paths.get("joint_3d"), dict[str, dict[str, _JointsEntry | None]])

    def get_frame(index: int) -> _InterHandFrame | _DroppedFrame:
        image, annotation = images[index], data.annotations[index]
        source, capture = f"{image_directory}/{split}/{image.file_name}", str(image.capture)
        frame_key = capture, str(image.frame_idx)
        fits_entry = fits_entries.get(frame_key) or _FitsEntry()
        fit_json = {side: text for side in SIDES if b"null" not in (text := bytes(getattr(fits_entry, side)))}
        if subset == "two-hands" and (reason := _get_two_hand_drop_reason(annotation, len(fit_json))):
            return _DroppedFrame(source, reason)
        joints_json = None
        if joints == "annotated" and (joints_entry := joints_entries.get(frame_key)):
            joints_json = bytes(joints_entry.world_coord), bytes(annotation.joint_valid)
        elif joints == "annotated" or not fit_json:
            return _DroppedFrame(source, DROP_REASON_UNLABELED)
        return _InterHandFrame(source, cameras[capture, str(image.camera)], mano_data.path, fit_json, joints_json)

    frames = map(get_frame, range(len(images)))
    check.check_frames(frame.source for frame in frames if isinstance(frame, _InterHandFrame))
    check.require_complete(skip_missing)
    origin = {"kind": "interhand", "split": split, "subset": subset, "joints": joints, "left_hand": "fixed"}
    fingerprint, min_brightness = mano_data.build_model().fingerprint, MIN_BRIGHTNESS if subset == "two-hands" else 0
    return DatasetPlan(root, origin, fingerprint, len(images), get_frame, min_brightness=min_brightness)


def _get_two_hand_drop_reason(annotation: _AnnotationEntry, fit_count: int) -> str | None:
    """Return why the two-hands subset excludes the frame of `annotation`, or None if it includes it."""
    if annotation.hand_type != "interacting":
        return "one hand"
    if not annotation.hand_type_valid:
        return "hand type not valid"
    return "a hand without a MANO fit" if fit_count < 2 else None


def _read_frame_entries(path: Path | None, schema: Any) -> dict[tuple[str, str], Any]:
    """Read `path` into a dict keyed by (capture, frame). Failed fits hold NaN, which is invalid JSON, read as null."""
    if path is None:
        return {}
    with wrap_read_errors(path):
        captures = msgspec.json.decode(path.read_bytes().replace(b"NaN", b"null"), type=schema)
    return {(capture, frame_id): entry for capture, entries in captures.items() for frame_id, entry in entries.items()}


def _read_cameras(path: Path, camera_keys: set[tuple[str, str]]) -> dict[tuple[str, str], _Camera]:
    """Read the intrinsics and extrinsics for `camera_keys`, which are (capture, camera name) pairs."""
    cameras = {}
    with wrap_read_errors(path):
        captures = msgspec.json.decode(path.read_bytes())
        for capture, name in camera_keys:
            fields = {key: captures[capture][key][name] for key in ("camrot", "campos", "focal", "princpt")}
            R_cam_world = to_finite_array(fields["camrot"], 3, 3)
            K = make_intrinsics(*to_finite_array(fields["focal"] + fields["princpt"], 4))
            translation_m = -R_cam_world @ to_finite_array(fields["campos"], 3) / 1000
            cameras[capture, name] = _Camera(K, make_transform(R_cam_world, translation_m))
    return cameras
