"""Storage of matrices as int8, with one scale per row."""

from collections.abc import Mapping

import torch
from torch import Tensor

SCALE_SUFFIX = ".int8_scale"


def quantize_rows(name: str, tensor: Tensor, min_step_std: float = 0.0) -> dict[str, Tensor]:
    """Return `tensor` as int8 under `name`, and its scales under `name + SCALE_SUFFIX`.

    A row's step is at least `min_step_std` times its standard deviation. A coarser step compresses better.
    """
    axes = tuple(range(1, tensor.ndim))
    scale = torch.maximum(tensor.std(axes, keepdim=True) * min_step_std, tensor.abs().amax(axes, keepdim=True) / 127)
    scale = scale.clamp(min=1e-12)
    return {name: (tensor / scale).round().to(torch.int8), name + SCALE_SUFFIX: scale}


def dequantize_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `tensors` without the scales, and with each tensor that has scales converted to their dtype."""
    return {
        name: tensor * tensors[name + SCALE_SUFFIX] if name + SCALE_SUFFIX in tensors else tensor
        for name, tensor in tensors.items()
        if not name.endswith(SCALE_SUFFIX)
    }
