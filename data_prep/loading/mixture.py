"""The samples of a training run, addressed by index: those of its stores and, if it has one, its stream."""

import math
from collections.abc import Sequence

from torch.utils.data import ConcatDataset

from data_prep.loading.sampler import get_epoch_index
from data_prep.sample import Sample
from data_prep.store.store import Store
from data_prep.synthetic.stream import RenderStream


class StreamMixture:
    """Interleaves `stream` with shuffled epochs of `stores`, which supply `store_fraction` of the samples.

    It is unbounded and already in training order, and it has a store's `objects` and `require_full_labels`.
    """

    def __init__(self, stream: RenderStream, stores: Sequence[Store], store_fraction: float, seed: int) -> None:
        self.stream, self.stores, self.seed = stream, stores, seed
        self.store_fraction = store_fraction if stores else 0
        self.stored_samples = ConcatDataset[Sample](stores) if stores else None  # type: ignore[arg-type]
        self.objects = stream.objects | {name: store.objects[name] for store in stores for name in store.objects}

    def __len__(self) -> int:
        return 2**62

    def __getitem__(self, index: int) -> Sample:
        stored_count = math.floor(index * self.store_fraction)
        if self.stored_samples is None or math.floor((index + 1) * self.store_fraction) == stored_count:
            return self.stream[index - stored_count]
        return self.stored_samples[get_epoch_index(stored_count, len(self.stored_samples), self.seed)[1]]

    def require_full_labels(self) -> None:
        for store in self.stores:
            store.require_full_labels()


type SampleSource = Store | StreamMixture
