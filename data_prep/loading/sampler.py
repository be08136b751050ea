"""The batch sampler: the order in which a run visits its samples."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from torch.utils.data import Sampler


@lru_cache(2)
def _get_permutation(seed: int, epoch: int, sample_count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(sample_count)


def get_epoch_index(position: int, sample_count: int, seed: int) -> tuple[int, int]:
    """Return the epoch and the sample index at `position` in an infinite sequence of shuffled epochs."""
    epoch, offset = divmod(position, sample_count)
    return epoch, int(_get_permutation(seed, epoch, sample_count)[offset])


class StepSampler(Sampler[list[tuple[int, int]]]):
    """Yields the (epoch, index) keys of each micro-batch. The step number alone determines the position in the data.

    Each batch is split into `micro_batch_count` micro-batches, of which this process gets every `world_size`-th from
    `rank` on. A `sample_count` of None visits an unbounded source in order.
    """

    def __init__(
        self,
        sample_count: int | None,
        batch_size: int,
        steps: range,
        seed: int,
        micro_batch_count: int = 1,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.sample_count, self.batch_size, self.steps, self.seed = sample_count, batch_size, steps, seed
        self.micro_batch_size = batch_size // micro_batch_count
        self.micro_batch_indices = range(rank, micro_batch_count, world_size)

    def __len__(self) -> int:
        return len(self.steps) * len(self.micro_batch_indices)

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        for step in self.steps:
            for micro_batch_index in self.micro_batch_indices:
                start = step * self.batch_size + micro_batch_index * self.micro_batch_size
                yield [self._get_key(position) for position in range(start, start + self.micro_batch_size)]

    def _get_key(self, position: int) -> tuple[int, int]:
        return (0, position) if self.sample_count is None else get_epoch_index(position, self.sample_count, self.seed)
