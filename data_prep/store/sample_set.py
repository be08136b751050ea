"""`SampleSet`: a compact identification of samples, which detects test samples that were trained on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
from jaxtyping import Int64
from numpy import ndarray

lazy from data_prep.store import shards
lazy from data_prep.store.store import Store

POSE_TASK_BY_TASK = {"your-object": "wild", "scenes": "wild"}
"""The tasks that draw their hand poses from the random sequence of another task."""


@dataclass(frozen=True, eq=False)
class SampleSet:
    """Synthetic samples by task, seed and index, at any image size and with any objects; others by fingerprint."""

    synthetic_counts: Mapping[str, int] = field(default_factory=dict)
    """For each `TASK/SEED`, the set has the samples with an index below this count."""
    fingerprints: Int64[ndarray, " n"] = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def from_stores(cls, stores: Iterable[Store]) -> SampleSet:
        """Return the set of all samples of `stores`. It reads the shards of those that are not synthetic."""
        sample_set = cls()
        for store in stores:
            key = _get_synthetic_key(store)
            sample_set |= cls({key: len(store)}) if key else cls(fingerprints=_read_fingerprints(store, len(store)))
        return sample_set

    def __or__(self, other: SampleSet) -> SampleSet:
        counts = dict(sorted([*self.synthetic_counts.items(), *other.synthetic_counts.items()]))  # the larger is last
        return SampleSet(counts, np.union1d(self.fingerprints, other.fingerprints))

    def count_overlap(self, store: Store, limit: int | None = None) -> int:
        """Return how many of the first `limit` samples of `store`, by default all, are in this set."""
        sample_count = len(range(len(store))[:limit])
        if key := _get_synthetic_key(store):
            return min(sample_count, self.synthetic_counts.get(key, 0))
        if not self.fingerprints.size:
            return 0
        return int(np.isin(_read_fingerprints(store, sample_count), self.fingerprints).sum())


def _get_synthetic_key(store: Store) -> str | None:
    origin = store.manifest.origin
    if origin["kind"] != "synthetic":
        return None
    task = origin.get("task", "general")
    return f"{POSE_TASK_BY_TASK.get(task, task)}/{origin['seed']}"


def _read_fingerprints(store: Store, sample_count: int) -> ndarray:
    """A custom store's sources are arbitrary names, so its images identify it. A dataset's may be in its download."""
    use_images = store.manifest.origin["kind"] == "own"
    paths = store.manifest.get_shard_ranges(store.path)
    fingerprints = chain.from_iterable(shards.read_fingerprints(path, use_images) for path in paths)
    return np.fromiter(islice(fingerprints, sample_count), np.int64)
