"""The store: a directory with a manifest, the objects, and memory-mapped shards of samples (docs/formats.md)."""

import json
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, overload

import safetensors.numpy
from numpy import ndarray
from tqdm.auto import tqdm

from data_prep.io import files
from data_prep.sample import Sample, SampleLabels
from data_prep.store import shards
from data_prep.store.checksums import CHECKSUM_PLACEHOLDER, embed_checksum, verify_checksum
from lcp_core.errors import InputError
from lcp_core.objects import RigidObject, deserialize_objects, serialize_objects
from lcp_core.safe_io import wrap_read_errors

FORMAT_VERSION = 2
"""The latest version. A store is written as version 1 unless it has hands without 3D joints, or box columns."""
SHARD_SIZE = 250


@dataclass(frozen=True)
class Manifest:
    """The content of manifest.json, which identifies a store. The field names are the stored keys."""

    origin: dict[str, Any]
    """The provenance: the generator's version and arguments for synthetic samples, or the split of a dataset."""
    count: int
    hand_fingerprint: str
    objects: list[str]
    shard_size: int = SHARD_SIZE
    format_version: int = 1
    listed: int | None = None
    """For a dataset, the frame count of its split. Each shard holds the kept frames out of `shard_size` listed ones."""
    dropped: dict[str, int] | None = None
    """For a dataset, the count of dropped frames by reason. None until preparation has finished."""
    untrainable_hands: int | None = None
    """The count of hands that lack a pose or some 3D joints."""

    @property
    def shard_count(self) -> int:
        return -(-(self.listed or self.count) // self.shard_size)

    def get_shard_ranges(self, store_directory: Path) -> dict[Path, range]:
        """Map each shard path in `store_directory` to the indices of its samples, or of its listed frames."""
        indices = range(self.listed or self.count)
        return {
            shards.get_shard_path(store_directory, shard_index): indices[start : start + self.shard_size]
            for shard_index, start in enumerate(indices[:: self.shard_size])
        }


@dataclass(frozen=True)
class DatasetContents:
    """The content of a dataset store's contents.json. Unlike the manifest, it is not part of the store's identity."""

    image_root: str
    shard_rows: list[int]
    faults: list[str]
    """One error message per unreadable frame."""


class Store(Sequence[Sample]):
    """A read-only, random-access sequence of the samples in the directory `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = read_manifest(path)
        shard_count = self.manifest.shard_count
        if missing_count := sum(not shards.get_shard_path(path, index).is_file() for index in range(shard_count)):
            raise InputError(
                f"{path}: {missing_count} of {shard_count} shards are missing; "
                "rerun the command that created the store to finish it"
            )
        self.contents: DatasetContents | None = None
        self._shard_offsets: Sequence[int] = range(0, len(self), self.manifest.shard_size)
        if self.manifest.listed is not None:
            if self.manifest.dropped is None:
                raise InputError(f"{path} is unfinished; rerun the command that created the store")
            with wrap_read_errors(path / "contents.json"):
                self.contents = DatasetContents(**json.loads((path / "contents.json").read_bytes()))
                self._shard_offsets = list(accumulate(self.contents.shard_rows, initial=0))

    def __len__(self) -> int:
        return self.manifest.count

    @cached_property
    def objects(self) -> dict[str, RigidObject]:
        path = self.path / "objects.safetensors"
        with wrap_read_errors(path):
            verify_checksum(content := path.read_bytes())
            return deserialize_objects(safetensors.numpy.load(content))

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | list[Sample]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        index = range(len(self))[index]
        shard_index = self._find_shard(index)
        row_index = index - self._shard_offsets[shard_index]
        return shards.read_sample(shards.get_shard_path(self.path, shard_index), row_index, self._read_image)

    def iter_labels(self, indices: Iterable[int] | None = None) -> Iterator[SampleLabels]:
        """Yield the labels at `indices` (default: all), without reading images.

        A shard is read once for each consecutive group of indices that lie in it.
        """
        all_indices = range(len(self))
        indices = all_indices if indices is None else (all_indices[index] for index in indices)
        for shard_index, group in groupby(indices, self._find_shard):
            labels = shards.read_shard_labels(path := shards.get_shard_path(self.path, shard_index))
            with wrap_read_errors(path):
                yield from [labels[index - self._shard_offsets[shard_index]] for index in group]

    def require_full_labels(self) -> None:
        """Raise `InputError` if any hand lacks a pose or some 3D joints."""
        if hand_count := self.manifest.untrainable_hands:
            raise InputError(
                f"{self.path} can be scored but not trained on by this recipe: {hand_count:,} of its hands lack a pose "
                "or some joints. The LCP+ recipes, such as lcp-plus-tiny, support partial labels"
            )

    def _find_shard(self, sample_index: int) -> int:
        return bisect_right(self._shard_offsets, sample_index) - 1

    def _read_image(self, source: str) -> ndarray:
        assert self.contents is not None
        path = Path(self.contents.image_root, source)
        try:
            with wrap_read_errors(path):
                return shards.decode_stored_image(path.read_bytes())
        except InputError as error:
            raise InputError(
                f"{error}. {self.path} reads its images from the download; "
                "if that has moved, rerun the command that created the store with the new path"
            ) from None


def open_store(path: Store | str | os.PathLike) -> Store:
    """Open the store in the directory `path`. A `Store` is returned unchanged."""
    return path if isinstance(path, Store) else Store(Path(path))


def write_store(
    path: Path,
    manifest: Manifest,
    objects: Mapping[str, RigidObject],
    make_sample: Callable[[int], Sample],
    workers: int = 1,
) -> Store:
    """Write the missing shards of the store at `path`. If `workers` is above 1, `make_sample` must be picklable."""
    with files.lock_directory(path):
        if files.is_directory_empty(path):
            write_manifest(path, manifest)
        existing_fields = asdict(read_manifest(path))
        existing_fields["count"] = max(existing_fields["count"], manifest.count)  # a store may grow, but not shrink
        require_same_manifest(path, existing_fields, manifest)
        write_objects(path, objects)

        pending_ranges = {
            shard_path: indices
            for shard_path, indices in manifest.get_shard_ranges(path).items()
            if shards.read_shard_header(shard_path).row_count < len(indices)
        }
        written_count = manifest.count - sum(map(len, pending_ranges.values()))
        with tqdm(total=manifest.count, initial=written_count, unit=" samples", desc=path.name, disable=None) as bar:
            write_one_shard = partial(_write_sample_shard, make_sample)
            shards.write_shards(write_one_shard, pending_ranges, pending_ranges.values(), workers, bar.update)
        # A larger count is recorded last, so that an interrupted extension leaves the existing store valid.
        write_manifest(path, manifest)
    return Store(path)


def require_same_manifest(store_directory: Path, existing_fields: dict[str, Any], manifest: Manifest) -> None:
    """Raise `InputError` if `manifest` differs from `existing_fields`, the manifest found in `store_directory`."""
    if differences := files.describe_differences(existing_fields, asdict(manifest)):
        raise InputError(f"{store_directory} holds another store ({'; '.join(differences)}); choose a new directory")


def write_manifest(store_directory: Path, manifest: Manifest) -> None:
    files.write_json(store_directory / "manifest.json", asdict(manifest))


def write_objects(store_directory: Path, objects: Mapping[str, RigidObject]) -> None:
    content = safetensors.numpy.save(serialize_objects(objects), {"checksum": CHECKSUM_PLACEHOLDER})
    files.write_bytes(store_directory / "objects.safetensors", embed_checksum(content))


def _write_sample_shard(
    make_sample: Callable[[int], Sample],
    path: Path,
    indices: range,
    report_progress: Callable[[], object] = lambda: None,
) -> int:
    rows = []
    for index in indices:
        rows.append(shards.encode_sample(make_sample(index)))
        report_progress()
    shards.write_shard(path, rows)
    return len(rows)


def read_manifest(store_directory: Path) -> Manifest:
    path = store_directory / "manifest.json"
    if not path.is_file():
        cause = "it has no manifest.json" if store_directory.exists() else "no such directory"
        raise InputError(f"{store_directory} is not a store: {cause}")
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] <= FORMAT_VERSION:
            return Manifest(**fields)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a store manifest ({error})") from None
    raise InputError(f"{store_directory} has format {fields['format_version']}, which needs a newer release of LCP")
