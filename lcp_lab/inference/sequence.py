"""Conversion of a video's JSON Lines records to NPZ arrays, with one row per hand or object per frame."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from data_prep.io import files

NPZ_COLUMNS: dict[str, tuple[str, tuple[int, ...]]] = {
    "time_s": ("<f8", ()),
    "frame_K": ("<f8", (3, 3)),
    "hand_frame": ("<i8", ()),
    "hand_id": ("<i8", ()),
    "hand_side": ("<U5", ()),
    "hand_score": ("<f4", ()),
    "hand_side_score": ("<f4", ()),
    "hand_joints_cam_m": ("<f4", (21, 3)),
    "hand_joints_px": ("<f4", (21, 2)),
    "hand_joints_photo_px": ("<f4", (21, 2)),
    "hand_joint_confidence": ("<f4", (21,)),
    "hand_pose_rad": ("<f4", (16, 3)),
    "hand_shape": ("<f4", (10,)),
    "hand_translation_m": ("<f4", (3,)),
    "object_frame": ("<i8", ()),
    "object_score": ("<f4", ()),
    "object_T_cam_obj": ("<f4", (4, 4)),
    "object_keypoints_px": ("<f4", (21, 2)),
    "object_keypoints_photo_px": ("<f4", (21, 2)),
}
"""The dtype and row shape of each array."""


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    """Yield one record per frame from the JSON Lines file at `path`, skipping an incomplete last line."""
    with Path(path).open("rb") as file:
        yield from (json.loads(line) for line in file if line.endswith(b"\n"))


def write_npz(records: Path, path: Path, *, comment: bytes = b"") -> None:
    """Convert the JSON Lines file `records`, which may be unfinished, to the NPZ file `path` with a ZIP `comment`.

    The arrays are spooled to temporary files, so memory use does not depend on the length of the video.
    """
    with files.write_atomically(Path(path)) as temporary_path, ExitStack() as stack:
        spools = {name: stack.enter_context(tempfile.TemporaryFile(dir=temporary_path.parent)) for name in NPZ_COLUMNS}
        constants: dict[str, Any] = {}
        has_varying_K = False
        for record in read_records(records):
            constants = {"K": record["K"], "K_guessed": record["K_guessed"]} | constants
            has_varying_K |= record["K"] != constants["K"]
            constants |= {f"distortion_{key}": value for key, value in record.get("distortion", {}).items()}
            if record["object"]:
                constants["object_name"] = record["object"]["name"]
            for name, value in _flatten_record(record):
                if name in NPZ_COLUMNS:
                    spools[name].write(np.array(value, NPZ_COLUMNS[name][0]).tobytes())
        np.savez(temporary_path, allow_pickle=False, **constants)
        with zipfile.ZipFile(temporary_path, "a") as archive:
            archive.comment = comment
            for name, (dtype, row_shape) in NPZ_COLUMNS.items():
                if name.endswith("photo_px") and "distortion_model" not in constants:
                    continue
                if name == "frame_K" and not has_varying_K:
                    continue
                row_count = spools[name].tell() // np.empty(row_shape, dtype).nbytes
                spools[name].seek(0)
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    header = {"descr": dtype, "fortran_order": False, "shape": (row_count, *row_shape)}
                    np.lib.format.write_array_header_1_0(member, header)
                    shutil.copyfileobj(spools[name], member)


def _flatten_record(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield (column name, value) pairs for the frame, hands and object of `record`."""
    yield "time_s", record["time_s"]
    yield "frame_K", record["K"]
    for prefix, entries in (("hand", record["hands"]), ("object", filter(None, [record["object"]]))):
        for entry in entries:
            yield from ((f"{prefix}_{key}", value) for key, value in (entry | {"frame": record["frame"]}).items())
