"""Conversion of a dataset split to a store. It is parallel and resumable, and skips unreadable frames."""

import hashlib
import io
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

from PIL import Image, ImageStat
from tqdm.auto import tqdm

from data_prep.datasets import ycb
from data_prep.datasets.download_check import format_list_lines
from data_prep.io import files
from data_prep.sample import SampleLabels
from data_prep.store import shards
from data_prep.store.store import (
    SHARD_SIZE,
    DatasetContents,
    Manifest,
    Store,
    read_manifest,
    require_same_manifest,
    write_manifest,
    write_objects,
)
from lcp_core.errors import InputError, require_in_range
from lcp_core.hand.mano import load_mano
from lcp_core.safe_io import wrap_read_errors

# Drop reasons are stored as keys of `Manifest.dropped`, so their text is part of the store format.
DROP_REASON_UNREADABLE = "missing or damaged"
DROP_REASON_UNLABELED = "no hand label"
DROP_REASON_DARK = "too dark"

load_mano_cached = cache(load_mano)
"""Frames hold only the path to MANO, and each worker process loads it once."""


class DatasetFrame(Protocol):
    """A reference to one frame of a dataset, small enough to pickle for a worker process."""

    @property
    def source(self) -> str:
        """The image path, relative to the dataset root."""

    def read_labels(self, root: Path) -> SampleLabels | str:
        """Return the frame's labels, or the reason to drop it. A corrupt file under `root` raises `InputError`."""


@dataclass(frozen=True)
class DatasetPlan:
    """The frames of one dataset split, whose download has been checked."""

    root: Path
    origin: dict[str, Any]
    """Stored in the manifest and compared on resume, including the text of its "notes"."""
    hand_fingerprint: str
    frame_count: int
    get_frame: Callable[[int], DatasetFrame]
    models_directory: Path | None = None
    """The directory of the YCB models."""
    min_brightness: float = 0
    """Images with a lower mean pixel value, from 0 to 255, are dropped."""


def prepare_dataset(
    plan: DatasetPlan,
    output_directory: str | os.PathLike,
    workers: int | None = None,
    copy_images: bool = False,
    shard_size: int = SHARD_SIZE,
) -> Store:
    """Write the shards that are missing from `output_directory`, and retry those that had an unreadable frame.

    Args:
        workers: The process count (default: one per core). A script needs the `if __name__ == "__main__":` guard.
        copy_images: Copy the image files into the store. By default the store reads them from the download.
    """
    output_directory, root = Path(output_directory), plan.root.resolve()
    require_in_range("workers", 1 if workers is None else workers, 1, 1024)
    if output_directory.resolve().is_relative_to(root):
        raise InputError(
            f"{output_directory} is inside the download {plan.root}, which is never modified; choose another --out"
        )
    if not plan.frame_count:
        raise InputError(f"{plan.root} lists no frame of this split")
    digest = hashlib.sha256()
    for index in range(plan.frame_count):
        digest.update(plan.get_frame(index).source.encode())
    origin = plan.origin | {"frames_sha256": digest.hexdigest()[:16], "images_copied": copy_images}
    manifest = Manifest(origin, 0, plan.hand_fingerprint, [], shard_size, listed=plan.frame_count)
    shard_ranges = manifest.get_shard_ranges(output_directory)

    with files.lock_directory(output_directory):
        if not files.is_directory_empty(output_directory):
            existing_manifest = replace(read_manifest(output_directory), count=0, objects=[], dropped=None)
            require_same_manifest(
                output_directory, asdict(replace(existing_manifest, untrainable_hands=None)), manifest
            )
        pending_ranges = {path: indices for path, indices in shard_ranges.items() if not _is_shard_complete(path)}
        if pending_ranges:
            write_manifest(output_directory, manifest)
        completed_count = plan.frame_count - sum(map(len, pending_ranges.values()))
        with tqdm(
            total=plan.frame_count, initial=completed_count, unit=" frames", desc=output_directory.name, disable=None
        ) as bar:
            jobs = ([plan.get_frame(index) for index in indices] for indices in pending_ranges.values())
            write_one_shard = partial(_write_frame_shard, root, plan.min_brightness, copy_images)
            worker_count = workers or os.process_cpu_count() or 1
            shards.write_shards(write_one_shard, pending_ranges, jobs, worker_count, bar.update)
        _finalize_store(plan, manifest, output_directory, [shards.read_shard_header(path) for path in shard_ranges])
    return Store(output_directory)


def format_preparation_report(store: Store) -> str:
    """Summarize the kept and dropped frames of the dataset `store`, with the drop reasons and read errors."""
    manifest = store.manifest
    assert manifest.dropped is not None and store.contents is not None
    lines = [f"{len(store):,} of {manifest.listed:,} frames kept in {store.path}"]
    lines += [f"  {count:,} dropped: {reason}" for reason, count in manifest.dropped.items()]
    if errors := store.contents.faults:
        lines += ["To add their frames, restore these files and rerun the command:", *format_list_lines(errors)]
        lines.append(f"{store.path / 'contents.json'} lists them all.")
    return "\n".join(lines + manifest.origin.get("notes", []))


def _is_shard_complete(path: Path) -> bool:
    metadata = shards.read_shard_header(path).metadata
    return bool(metadata and not metadata["faults"])


def _write_frame_shard(
    root: Path,
    min_brightness: float,
    copy_images: bool,
    path: Path,
    frames: Sequence[DatasetFrame],
    report_progress: Callable[[], object] = lambda: None,
) -> int:
    """Write the usable `frames` to the shard at `path`, with the drop counts as metadata. Return `len(frames)`."""
    rows, errors, written_labels = [], [], []
    drop_counts: Counter[str] = Counter()
    for frame in frames:
        try:
            if isinstance(labels := frame.read_labels(root), str):
                drop_counts[labels] += 1
            elif (image_bytes := _read_verified_image(root / frame.source, min_brightness)) is None:
                drop_counts[DROP_REASON_DARK] += 1
            else:
                rows.append(shards.encode_labels(labels) | {"image": image_bytes if copy_images else None})
                written_labels.append(labels)
        except InputError as error:
            drop_counts[DROP_REASON_UNREADABLE] += 1
            errors.append(str(error))
        report_progress()
    metadata = {
        "dropped": drop_counts,
        "faults": errors,
        "objects": sorted({labels.object.name for labels in written_labels if labels.object}),
        "untrainable_hands": sum(
            not hand.is_fully_labeled for labels in written_labels for hand in labels.hands.values()
        ),
    }
    shards.write_shard(path, rows, metadata)
    return len(frames)


def _read_verified_image(path: Path, min_brightness: float) -> bytes | None:
    """Return the bytes of the image at `path`, or None if its mean is below `min_brightness`.

    The file is verified now, so that a corrupt image cannot abort a training run later.
    """
    with wrap_read_errors(path):
        content = path.read_bytes()
        try:
            image = Image.open(io.BytesIO(content))
        except Image.UnidentifiedImageError:
            raise ValueError("it is not an image") from None
        if min_brightness:
            channel_means = ImageStat.Stat(image).mean
            return content if sum(channel_means) / len(channel_means) >= min_brightness else None
        if image.format == "PNG":
            image.verify()  # compares the chunk checksums
        else:
            image.draft("L", (1, 1))  # a downscaled JPEG decode reads every byte, at a fraction of the cost
            image.load()
        return content


def _finalize_store(
    plan: DatasetPlan, manifest: Manifest, output_directory: Path, headers: list[shards.ShardHeader]
) -> None:
    """Aggregate the shard `headers`, and write the objects, contents.json and the final manifest."""
    shard_metadata = [header.metadata for header in headers if header.metadata]
    drop_counts = dict(sorted(sum((Counter(metadata["dropped"]) for metadata in shard_metadata), Counter()).items()))
    errors = [error for metadata in shard_metadata for error in metadata["faults"]]
    row_counts = [header.row_count for header in headers]
    if not sum(row_counts):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in drop_counts.items())
        summary = f"{plan.root} has no frame to keep in this split ({reasons})"
        raise InputError("\n".join([summary, *format_list_lines(errors)]))
    object_names = sorted({name for metadata in shard_metadata for name in metadata["objects"]})
    objects = {name: ycb.load_ycb_object(plan.models_directory, name) for name in object_names if plan.models_directory}
    write_objects(output_directory, objects)
    contents = DatasetContents(str(plan.root.resolve()), row_counts, errors)
    files.write_json(output_directory / "contents.json", asdict(contents))
    final_manifest = replace(
        manifest,
        count=sum(row_counts),
        objects=object_names,
        dropped=drop_counts,
        untrainable_hands=sum(metadata["untrainable_hands"] for metadata in shard_metadata),
    )
    write_manifest(output_directory, final_manifest)
