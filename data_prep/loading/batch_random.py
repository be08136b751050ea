"""Random numbers for batched augmentation, with one row per sample."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from data_prep.loading.batch import supports_async_copy


@dataclass
class BatchRandom:
    """Draws from torch's generator for `device`. Each result has the shape (`batch_size`, *`shape`)."""

    batch_size: int
    device: torch.device

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(self.batch_size, *shape, device=self.device)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self.batch_size, *shape, device=self.device)

    def bernoulli(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < probability

    def randint(self, high: Tensor | int) -> Tensor:
        """Draw integers in [0, `high`). A tensor `high` is not read on the host."""
        return (self.uniform(0, 1 - 1e-6) * high).long()

    def sample_pixel_noise(self, size_px: int) -> Float[Tensor, "#batch 3 size size"]:
        """Draw standard normal noise for images of `size_px`."""
        return self.normal(3, size_px, size_px)

    def sample_subset(self, probability: float) -> tuple[Tensor | slice, BatchRandom]:
        """Select rows with `probability`. Return their indices, and the random numbers for them.

        The rows are in random order, so a leading slice serves, which keeps shapes static for CUDA graphs.
        """
        count = round(probability * self.batch_size)
        return slice(count), BatchRandom(count, self.device)


class PresampledRandom(BatchRandom):
    """Consumes the columns of `values` in order, so that a row's results do not depend on the rest of the batch.

    `values` are uniform in [0, 1) and on the host. All rows share `pixel_noise`, whose device the results are on.
    """

    def __init__(self, values: Float[Tensor, "batch value"], pixel_noise: Float[Tensor, "3 size size"]) -> None:
        super().__init__(len(values), pixel_noise.device)
        self.host_values, self.device_values = (
            values,
            values.to(self.device, non_blocking=supports_async_copy(self.device)),
        )
        self.pixel_noise, self.column = pixel_noise, 0

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        start, self.column = self.column, self.column + math.prod(shape)
        return low + (high - low) * self.device_values[:, start : self.column].reshape(self.batch_size, *shape)

    def normal(self, *shape: int) -> Tensor:
        return torch.special.ndtri(self.uniform(1e-6, 1 - 1e-6, *shape))

    def sample_pixel_noise(self, size_px: int) -> Float[Tensor, "#batch 3 size size"]:
        return self.pixel_noise[None]

    def sample_subset(self, probability: float) -> tuple[Tensor | slice, BatchRandom]:
        # Selecting on the host avoids a device synchronization.
        indices = (self.host_values[:, self.column] < probability).nonzero()[:, 0]
        self.column += 1
        subset = PresampledRandom(self.host_values[indices, self.column :], self.pixel_noise)
        return indices.to(self.device, non_blocking=supports_async_copy(self.device)), subset
