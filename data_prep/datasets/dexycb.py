"""DexYCB reader (Chao et al., 2021). Its labels already use the camera frame, meters and our joint order."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import yaml
from numpy import ndarray

from data_prep.datasets import ycb
from data_prep.datasets.download_check import DownloadCheck
from data_prep.datasets.prepare import DROP_REASON_UNLABELED, DatasetPlan, load_mano_cached
from data_prep.sample import HandLabel, ObjectLabel, SampleLabels
from lcp_core.errors import InputError, require_choice
from lcp_core.geometry.camera import make_intrinsics, make_transform
from lcp_core.hand.joints import SIDES, Side
from lcp_core.hand.mano import load_mano
from lcp_core.safe_io import to_finite_array, wrap_read_errors

type DexYCBSetup = Literal["s0", "s1", "s2", "s3"]
type DexYCBSplit = Literal["train", "val", "test"]

DOWNLOAD_URL = "https://dex-ycb.github.io"
_DATES = (20200709, 20200813, 20200820, 20200903, 20200908, 20200918, 20200928, 20201002, 20201015, 20201022)
SUBJECTS = tuple(f"{date}-subject-{subject_id:02}" for subject_id, date in enumerate(_DATES, 1))
CAMERA_SERIALS = (
    "836212060125",
    "839512060362",
    "840412060917",
    "841412060263",
    "932122060857",
    "932122060861",
    "932122061900",
    "932122062010",
)
SEQUENCE_COUNT = 100
"""Sequences per subject. A split selects them by their index in sorted order, so all must be present."""


class SplitIndices(NamedTuple):
    """The indices of the subjects, sequences and cameras in one split."""

    subjects: Sequence[int] = range(len(SUBJECTS))
    sequences: Sequence[int] = range(SEQUENCE_COUNT)
    cameras: Sequence[int] = range(len(CAMERA_SERIALS))


def _get_grasp_sequences(*object_indices: int) -> list[int]:
    """Return the sequences that grasp `object_indices`. Each of the 20 objects has five consecutive sequences."""
    return [index for index in range(SEQUENCE_COUNT) if index // 5 in object_indices]


SPLITS = {
    "s0": {
        "train": SplitIndices(sequences=[index for index in range(SEQUENCE_COUNT) if index % 5 != 4]),
        "val": SplitIndices(range(2), range(4, SEQUENCE_COUNT, 5)),
        "test": SplitIndices(range(2, 10), range(4, SEQUENCE_COUNT, 5)),
    },
    "s1": {"train": SplitIndices([*range(6), 9]), "val": SplitIndices([6]), "test": SplitIndices([7, 8])},
    "s2": {
        "train": SplitIndices(cameras=range(6)),
        "val": SplitIndices(cameras=[6]),
        "test": SplitIndices(cameras=[7]),
    },
    "s3": {
        "train": SplitIndices(sequences=_get_grasp_sequences(*(index for index in range(20) if index % 4 != 3))),
        "val": SplitIndices(sequences=_get_grasp_sequences(3, 19)),
        "test": SplitIndices(sequences=_get_grasp_sequences(7, 11, 15)),
    },
}


class _YamlLoader(yaml.CSafeLoader):
    """Ignores the `!!python/tuple` tag, which the intrinsics files use for one unneeded entry."""


_YamlLoader.add_constructor("tag:yaml.org,2002:python/tuple", lambda loader, node: None)


def _read_yaml(path: Path) -> Any:
    return yaml.load(path.read_bytes(), _YamlLoader)


@dataclass(frozen=True)
class _Recording:
    directory: str
    frame_count: int
    side: Side
    object_row: int
    """The grasped object's row in `pose_y`: an index into the scene's objects, not a YCB id."""
    object_name: str
    shape_path: Path


@dataclass(frozen=True, slots=True)
class _DexYCBFrame:
    recording: _Recording
    serial: str
    frame_index: int
    K: ndarray
    shape: ndarray
    mano_path: Path
    ids: dict[str, int]

    @property
    def source(self) -> str:
        return _get_frame_paths(self.recording, self.serial, self.frame_index)[0]

    def read_labels(self, root: Path) -> SampleLabels | str:
        source, labels_path = _get_frame_paths(self.recording, self.serial, self.frame_index)
        side, path = self.recording.side, root / labels_path
        with wrap_read_errors(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            joints_cam_m = to_finite_array(arrays["joint_3d"], 21, 3)
            if (joints_cam_m == -1).all():
                return DROP_REASON_UNLABELED
            pca_pose = to_finite_array(arrays["pose_m"], 51)[:48]
            R_t = to_finite_array(arrays["pose_y"][self.recording.object_row], 3, 4)
        pose_rad = load_mano_cached(self.mano_path).compute_full_pose(side, pca_pose, pca=True)
        hand = HandLabel(joints_cam_m, pose_rad, self.shape)
        label = ObjectLabel(self.recording.object_name, make_transform(R_t[:, :3], R_t[:, 3])) if R_t.any() else None
        return SampleLabels(source, self.K, {side: hand}, label, self.ids)


def _get_frame_paths(recording: _Recording, serial: str, frame_index: int) -> tuple[str, str]:
    """Return the image path and the labels path, relative to the dataset root."""
    directory = f"{recording.directory}/{serial}"
    return f"{directory}/color_{frame_index:06}.jpg", f"{directory}/labels_{frame_index:06}.npz"


def plan_dexycb(
    root: str | os.PathLike,
    split: DexYCBSplit,
    setup: DexYCBSetup = "s0",
    mano: str | os.PathLike | None = None,
    skip_missing: bool = False,
) -> DatasetPlan:
    """Check the download in `root`, and list the frames of `split` for those of its subjects that are present."""
    require_choice("setup", setup, SPLITS)
    require_choice("split", split, SPLITS[setup])
    indices, check = SPLITS[setup][split], DownloadCheck(root, "DexYCB", DOWNLOAD_URL)
    root, mano_data = check.root, load_mano(mano, "DexYCB")
    subjects, serials = [SUBJECTS[i] for i in indices.subjects], [CAMERA_SERIALS[i] for i in indices.cameras]
    absent_subjects = [subject for subject in subjects if not (root / subject).is_dir()]
    if absent_subjects == subjects:
        check.add_missing(f"every subject of {setup} {split}; at least one is required: {', '.join(subjects)}")
    recordings = [
        recording
        for subject in subjects
        if subject not in absent_subjects
        for recording in _read_recordings(check, subject, indices.sequences)
    ]
    nonempty_recordings = [recording for recording in recordings if recording.frame_count]
    intrinsics_paths = {serial: root / f"calibration/intrinsics/{serial}_640x480.yml" for serial in serials}
    shape_paths = dict.fromkeys(recording.shape_path for recording in nonempty_recordings)
    for path in (*intrinsics_paths.values(), *shape_paths):
        check.check_path(path)
    ycb.check_models(check, root / "models", (recording.object_name for recording in nonempty_recordings))
    # In the official toolkit's order, so that a frame's index is its official one, and a scene's index is its BOP id.
    scenes = list(product(recordings, serials))
    frames = [
        (scene_index, frame_index)
        for scene_index, (recording, _) in enumerate(scenes)
        for frame_index in range(recording.frame_count)
    ]
    check.check_frames(
        path for scene_index, frame_index in frames for path in _get_frame_paths(*scenes[scene_index], frame_index)
    )
    check.require_complete(skip_missing)

    intrinsics = {serial: read_intrinsics(path) for serial, path in intrinsics_paths.items()}
    shapes = {path: _read_shape(path) for path in shape_paths}

    def get_frame(index: int) -> _DexYCBFrame:
        scene_index, frame_index = frames[index]
        recording, serial = scenes[scene_index]
        ids = {} if absent_subjects else {"index": index, "scene": scene_index, "image": frame_index}
        shape = shapes[recording.shape_path]
        return _DexYCBFrame(recording, serial, frame_index, intrinsics[serial], shape, mano_data.path, ids)

    origin: dict[str, Any] = {
        "kind": "dexycb",
        "setup": setup,
        "split": split,
        "absent_subjects": absent_subjects,
        "left_hand": "published",
    }
    if absent_subjects:
        origin["notes"] = [
            f"This is only a part of {setup} {split}. Not downloaded, from {DOWNLOAD_URL}: {', '.join(absent_subjects)}"
        ]
    return DatasetPlan(root, origin, mano_data.build_model().fingerprint, len(frames), get_frame, root / "models")


def read_intrinsics(path: Path) -> ndarray:
    """Read the color camera's intrinsic matrix from the calibration file at `path`."""
    with wrap_read_errors(path):
        color_camera = _read_yaml(path)["color"]
        return make_intrinsics(*to_finite_array([color_camera[key] for key in ("fx", "fy", "ppx", "ppy")], 4))


def _read_shape(path: Path) -> ndarray:
    """Read a subject's MANO shape coefficients, which apply to both hands."""
    with wrap_read_errors(path):
        return to_finite_array(_read_yaml(path)["betas"], 10)


def _read_recordings(check: DownloadCheck, subject: str, sequence_indices: Sequence[int]) -> Iterator[_Recording]:
    """Yield the recordings of `subject` at `sequence_indices`, and record missing ones in `check`."""
    directory = check.root / subject
    names = sorted(
        path.name for path in directory.iterdir() if re.fullmatch(r"\d{8}_\d{6}", path.name) and path.is_dir()
    )
    if len(names) > SEQUENCE_COUNT:
        raise InputError(
            f"{directory} has {len(names)} sequence directories, not {SEQUENCE_COUNT}, which would shift the splits"
        )
    if len(names) < SEQUENCE_COUNT:
        check.add_missing(f"{SEQUENCE_COUNT - len(names)} of the {SEQUENCE_COUNT} sequence directories of {directory}")
        return
    for name in (names[index] for index in sequence_indices):
        if check.check_path(path := directory / name / "meta.yml"):
            with wrap_read_errors(path):
                meta = _read_yaml(path)
                side, object_row = meta["mano_sides"][0], meta["ycb_grasp_ind"]
                if side not in SIDES:
                    raise ValueError(f"its side is {side!r}")
                shape_path = check.root / f"calibration/mano_{meta['mano_calib'][0]}/mano.yml"
                object_name, frame_count = ycb.NAME_BY_ID[meta["ycb_ids"][object_row]], int(meta["num_frames"])
            yield _Recording(f"{subject}/{name}", frame_count, side, object_row, object_name, shape_path)
