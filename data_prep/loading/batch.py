"""The training batch types."""

from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor
from torch.utils._pytree import tree_map


class Batch(NamedTuple):
    """The network's input and its targets, on the training device. Both loading paths end in this type."""

    images: Float[Tensor, "batch 3 size size"]
    """RGB from 0 to 1, channels-last in memory."""
    boxes_px: dict[str, Float[Tensor, "batch 4"]]
    targets: Any
    """`Targets`, or `TwoHandTargets` for two hands."""


class RawBatch(NamedTuple):
    """Crops before photometric augmentation, as the loader yields them. One sample has no batch axis."""

    images: UInt8[Tensor, "batch size size 3"]
    random_values: Float[Tensor, "batch value"]
    """Uniform in [0, 1). They determine each sample's photometric augmentation, whichever batch it is in."""
    boxes_px: dict[str, Float[Tensor, "batch 4"]]
    targets: Any

    def to(self, device: torch.device) -> RawBatch:
        return tree_map(lambda tensor: tensor.to(device, non_blocking=supports_async_copy(device)), self)


def supports_async_copy(device: torch.device) -> bool:
    """Return whether a host tensor may be freed during a non-blocking copy to `device`. On `mps` it may not."""
    return device.type == "cuda"


def to_float_tensor(array: np.ndarray) -> Tensor:
    """Copy `array` to a float32 tensor."""
    return torch.from_numpy(array.astype(np.float32))
