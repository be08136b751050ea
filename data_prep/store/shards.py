"""Shard serialization. A shard is one Arrow file with one row per sample (docs/formats.md)."""

import hashlib
import json
import multiprocessing
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import pyarrow as pa
from numpy import ndarray

from data_prep.io import files
from data_prep.sample import HandLabel, ObjectLabel, Sample, SampleLabels
from data_prep.store.checksums import CHECKSUM_PLACEHOLDER, embed_checksum, verify_checksum
from lcp_core.errors import InputError
from lcp_core.hand.joints import SIDES
lazy from data_prep.workers import initialize_worker, limit_worker_count

type ShardRow = dict[str, Any]

JPEG_QUALITY = 92

HAND_SHAPES = {
    "joints_cam_m": (21, 3),
    "pose_rad": (16, 3),
    "shape": (10,),
    "visible": (21,),
    "translation_m": (3,),
    "vertices_cam_m": (-1, 3),
    "box_px": (4,),
}
BOX_COLUMNS = ("hand_boxes_px", "ignore_boxes_px")
FORMAT_2_COLUMNS = (*(f"{side}_joints_px" for side in SIDES), *BOX_COLUMNS)
"""Optional columns. A shard has one only if at least one of its rows has a value for it."""
IMAGE_COLUMNS = ("image", "parts")
"""Each row has a checksum of these, and the shard has one of all other bytes, so no read needs the whole file."""
_HAND_TYPE = pa.struct({name: pa.list_(pa.bool_() if name == "visible" else pa.float32()) for name in HAND_SHAPES})
_SCHEMA = pa.schema(
    {
        "image": pa.binary(),
        "parts": pa.binary(),
        "source": pa.string(),
        "K": pa.list_(pa.float64()),
        "right": _HAND_TYPE,
        "left": _HAND_TYPE,
        "object": pa.struct({"name": pa.string(), "T_cam_obj": pa.list_(pa.float64()), "held": pa.bool_()}),
        "ids": pa.map_(pa.string(), pa.int64()),
        "images_crc32": pa.uint32(),
    }
)


class ShardHeader(NamedTuple):
    row_count: int
    metadata: dict[str, Any] | None
    """Stored as JSON under the schema metadata key "notes"."""


def get_shard_path(store_directory: Path, shard_index: int) -> Path:
    return store_directory / f"shard-{shard_index:05}.arrow"


def encode_labels(labels: SampleLabels | Sample) -> ShardRow:
    """Encode `labels` as a row without an image. Readers then load the image from the row's `source`."""
    object_fields = None
    if label := labels.object:
        object_fields = {"name": label.name, "T_cam_obj": label.T_cam_obj.ravel().tolist(), "held": label.held}
    hands = {
        side: {name: array.ravel().tolist() for name in HAND_SHAPES if (array := getattr(hand, name)) is not None}
        for side, hand in labels.hands.items()
    }
    return {"source": labels.source, "K": labels.K.ravel().tolist(), "object": object_fields, "ids": labels.ids} | hands


def encode_jpeg(image: ndarray) -> bytes:
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


def decode_stored_image(content: bytes, mode: int = cv2.IMREAD_COLOR_RGB) -> ndarray:
    """Decode the JPEG or PNG bytes `content` with the OpenCV flag `mode`."""
    image = cv2.imdecode(np.frombuffer(content, np.uint8), mode) if content else None
    if image is None:
        raise ValueError("an image cannot be decoded")
    return image


def encode_sample(sample: Sample) -> ShardRow:
    """Encode `sample` as a row, with its image as JPEG and its segmentation mask as PNG."""
    optional_arrays = {name: getattr(sample, name) for name in BOX_COLUMNS}
    optional_arrays |= {f"{side}_joints_px": hand.joints_px for side, hand in sample.hands.items()}
    return {
        **encode_labels(sample),
        **{name: array.ravel().tolist() for name, array in optional_arrays.items() if array is not None},
        "image": encode_jpeg(sample.image),
        "parts": None if sample.parts is None else cv2.imencode(".png", sample.parts)[1].tobytes(),
    }


def write_shard(path: Path, rows: Sequence[ShardRow], metadata: dict[str, Any] | None = None) -> None:
    """Write `rows` and `metadata` to `path` atomically."""
    optional_fields = [(name, pa.list_(pa.float32())) for name in FORMAT_2_COLUMNS if any(name in row for row in rows)]
    schema = pa.schema([*_SCHEMA, *optional_fields], {"notes": json.dumps(metadata), "checksum": CHECKSUM_PLACEHOLDER})
    rows = [row | {"images_crc32": _compute_images_crc32(row)} for row in rows]
    stream = pa.BufferOutputStream()
    with pa.ipc.new_file(stream, schema) as writer:
        writer.write_batch(pa.RecordBatch.from_pylist(rows, schema))
    content = stream.getvalue()
    files.write_bytes(path, embed_checksum(content.to_pybytes(), _read_non_image_bytes(content)))


def write_shards(
    write_one_shard: Callable[..., int],
    paths: Collection[Path],
    jobs: Iterable,
    worker_count: int,
    report_progress: Callable[..., object],
) -> None:
    """Call `write_one_shard(path, job)` for each of `paths`, consuming `jobs` lazily.

    With one worker it runs in this process, and receives `report_progress` as a third argument to call per sample.
    With more it runs in spawned processes, and the sample count that it returns is passed to `report_progress`.
    """
    if (worker_count := min(limit_worker_count(worker_count), len(paths))) <= 1:
        for path, job in zip(paths, jobs, strict=True):
            write_one_shard(path, job, report_progress)
        return
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), initialize_worker) as executor:
        try:
            for sample_count in executor.map(write_one_shard, paths, jobs, buffersize=2 * worker_count):
                report_progress(sample_count)
        except BaseException:
            executor.terminate_workers()
            raise


def read_shard_header(path: Path) -> ShardHeader:
    """Read the row count and metadata of `path`. A missing or corrupt file gives `ShardHeader(0, None)`."""
    try:
        with _open_shard(path) as batch:
            return ShardHeader(batch.num_rows, json.loads((batch.schema.metadata or {}).get(b"notes", "null")))
    except InputError:
        return ShardHeader(0, None)


def read_sample(path: Path, row_index: int, read_image: Callable[[str], ndarray]) -> Sample:
    """Read one row of the shard at `path`. If the row holds no image, `read_image` is called with its source."""
    with _open_shard(path) as batch:
        row = batch.slice(row_index, 1).to_pylist()[0]
        if "images_crc32" in row and row["images_crc32"] != _compute_images_crc32(row):
            raise ValueError(f"the checksum of row {row_index} does not match its images")
        label = row["object"]
        return Sample(
            decode_stored_image(row["image"]) if row["image"] else read_image(row["source"]),
            row["source"],
            np.reshape(row["K"], (3, 3)),
            {side: _decode_hand(row[side], row.get(f"{side}_joints_px")) for side in SIDES if row[side]},
            label and ObjectLabel(label["name"], np.reshape(label["T_cam_obj"], (4, 4)), label["held"]),
            row["parts"] and decode_stored_image(row["parts"], cv2.IMREAD_GRAYSCALE),
            dict(row.get("ids", ())),
            **{name: np.reshape(row[name], (-1, 4)) for name in BOX_COLUMNS if row.get(name)},
        )


def read_shard_labels(path: Path) -> list[SampleLabels]:
    """Read the labels of every row of the shard at `path`, column by column, without reading the images."""
    with _open_shard(path) as batch:
        hands = {side: _decode_hand_column(batch, side) for side in SIDES}
        objects, K = _decode_object_column(batch["object"]), _decode_array_column(batch["K"], (3, 3))
        ids = batch["ids"].to_pylist() if "ids" in batch.schema.names else [()] * len(batch)
        return [
            SampleLabels(
                source,
                K[index],
                {side: hand for side in SIDES if (hand := hands[side][index])},
                objects[index],
                dict(ids[index] or ()),
            )
            for index, source in enumerate(batch["source"].to_pylist())
        ]


def read_fingerprints(path: Path, use_images: bool) -> list[int]:
    """Return a 64-bit hash for each row of `path`: of its image if `use_images`, and else of its source and hands."""
    with _open_shard(path) as batch:
        if use_images:
            keys = batch["image"].to_pylist()
        else:
            keys = [source.encode() for source in batch["source"].to_pylist()]
            for side in SIDES:
                joints = _decode_array_column(batch[side].field("joints_cam_m"), (-1,))
                keys = [key if x is None else key + x.tobytes() for key, x in zip(keys, joints, strict=True)]
        return [int.from_bytes(hashlib.sha256(key).digest()[:8], signed=True) for key in keys]


def _compute_images_crc32(row: ShardRow) -> int:
    return zlib.crc32(b"".join(row.get(name) or b"" for name in IMAGE_COLUMNS))


def _read_non_image_bytes(content: pa.Buffer) -> bytes:
    """Validate the structure of the shard `content`, and return its bytes without the values of `IMAGE_COLUMNS`."""
    batch = pa.ipc.open_file(content).get_batch(0)
    batch.validate(full=True)  # Arrow does not check offsets when it reads, so a corrupt one would crash the process
    segments, offset = [], 0
    for name in IMAGE_COLUMNS:
        if values := batch[name].buffers()[2]:  # a view of `content`
            start = values.address - content.address
            segments.append(content[offset:start])
            offset = start + values.size
    return b"".join([*segments, content[offset:]])


@lru_cache(2**16)
def _verify_shard(path: Path, file_identity: tuple[int, ...]) -> None:
    """Verify all but the images of `path`, once per process. `file_identity` is only part of the cache key."""
    with pa.memory_map(str(path)) as file:
        verify_checksum(_read_non_image_bytes(file.read_buffer()))


@contextmanager
def _open_shard(path: Path) -> Iterator[pa.RecordBatch]:
    try:
        status = path.stat()
        _verify_shard(path, (status.st_ino, status.st_size, status.st_mtime_ns))
        with pa.memory_map(str(path)) as file:  # mapped for one read only, so that resident memory does not grow
            yield pa.ipc.open_file(file).get_batch(0)
    except InputError:
        raise
    except (ValueError, OSError, LookupError, TypeError, cv2.error, pa.ArrowException) as error:
        raise InputError(
            f"{path} is corrupt ({error}); delete it and rerun the command that created the store"
        ) from None


def _decode_hand(fields: dict[str, list | None], joints_px: list | None) -> HandLabel:
    arrays = {name: np.reshape(values, HAND_SHAPES[name]) for name, values in fields.items() if values is not None}
    return HandLabel(**arrays, joints_px=None if joints_px is None else np.reshape(joints_px, (21, 2)))


def _get_validity_mask(column: pa.Array) -> list[bool]:
    return column.is_valid().to_numpy(zero_copy_only=False).tolist()


def _decode_array_column(column: pa.ListArray, shape: tuple[int, ...]) -> list[Any]:
    """Return one array of `shape` per row of `column`, or None for an empty row."""
    values = column.values.to_numpy(zero_copy_only=False)
    values = values.astype(bool if values.dtype == bool else float)
    spans = pairwise(column.offsets.to_numpy().tolist())
    return [values[start:end].reshape(shape) if end > start else None for start, end in spans]


def _decode_hand_column(batch: pa.RecordBatch, side: str) -> list[HandLabel | None]:
    column = batch[side]
    fields = {
        field.name: _decode_array_column(column.field(field.name), HAND_SHAPES[field.name]) for field in column.type
    }
    if f"{side}_joints_px" in batch.schema.names:
        fields["joints_px"] = _decode_array_column(batch[f"{side}_joints_px"], (21, 2))
    return [
        HandLabel(**{name: arrays[index] for name, arrays in fields.items()}) if is_valid else None
        for index, is_valid in enumerate(_get_validity_mask(column))
    ]


def _decode_object_column(column: pa.StructArray) -> list[ObjectLabel | None]:
    rows = zip(
        _get_validity_mask(column),
        column.field("name").to_pylist(),
        _decode_array_column(column.field("T_cam_obj"), (4, 4)),
        column.field("held").to_pylist(),
        strict=True,
    )
    return [ObjectLabel(*fields) if is_valid else None for is_valid, *fields in rows]
