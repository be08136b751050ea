"""Feature-map coordinates: positional encodings, the box mask of Eq. 2 and ROIAlign."""

import math

import torch
from jaxtyping import Bool, Float
from numpy import ndarray
from torch import Tensor

SAMPLES_PER_CELL = 2


def compute_cell_centers(height: int, width: int, device: torch.device) -> Float[Tensor, "height*width 2"]:
    """Compute (x, y) of each cell, in coordinates in which the map spans 0 to 1."""
    rows, columns = ((torch.arange(n, device=device) + 0.5) / n for n in (height, width))
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1)


def compute_sine_encoding(positions: Float[Tensor, "*batch 2"], dim: int) -> Float[Tensor, "*batch dim"]:
    """Compute DETR's positional encoding of `positions`: sines and cosines of y and x, with the map's side as 2π."""
    frequencies = 10_000 ** -(torch.arange(dim // 4, device=positions.device) / (dim // 4))
    angles = (2 * math.pi * positions.flip(-1)[..., None] * frequencies).flatten(-2)
    return torch.cat([angles.sin(), angles.cos()], -1)


def compute_grid_encoding(height: int, width: int, dim: int, device: torch.device) -> Float[Tensor, "height*width dim"]:
    """Compute E_pos, the positional encoding of every cell."""
    return compute_sine_encoding(compute_cell_centers(height, width, device), dim)


def pixels_to_grid[A: (ndarray, Tensor)](points_px: A, stride: int) -> A:
    """Convert `points_px` to column and row in a map whose cell centers are at integers."""
    return (points_px + 0.5) / stride - 0.5


def box_to_grid(box_px: Float[Tensor, "batch 4"], stride: int) -> Float[Tensor, "batch 4"]:
    """Convert `box_px` to coordinates in which cell i spans i to i + 1."""
    return (box_px.float() + 0.5) / stride


def compute_box_mask(box_cells: Float[Tensor, "batch 4"], height: int, width: int) -> Bool[Tensor, "batch cell"]:
    """Compute M of Eq. 2: the cells that `box_cells` overlaps, or the nearest cell, so that no mask is empty."""

    def compute_axis_mask(low: Tensor, high: Tensor, count: int) -> Tensor:
        cells, first = torch.arange(count, device=low.device), low.floor().clamp(0, count - 1)
        return (cells >= first) & (cells <= torch.maximum(high.ceil() - 1, first))

    x1, y1, x2, y2 = box_cells[..., None].unbind(1)
    return (compute_axis_mask(y1, y2, height)[:, :, None] & compute_axis_mask(x1, x2, width)[:, None, :]).flatten(1)


def roi_align(
    features: Float[Tensor, "batch dim height width"], box_cells: Float[Tensor, "batch 4"], size: int
) -> Float[Tensor, "batch dim size size"]:
    """Compute F^h or F^o of Sec. 3.3, with one box per image. It equals torchvision's with `aligned=True`.

    Bilinear sampling on a grid is separable into a row matrix and a column matrix. As two matrix products it
    is many times faster on a CPU than torchvision's kernel, and its gradient is deterministic on a GPU.
    """

    def build_matrix(low: Tensor, high: Tensor, count: int) -> Float[Tensor, "batch size count"]:
        steps = (torch.arange(size * SAMPLES_PER_CELL, device=low.device) + 0.5) / (size * SAMPLES_PER_CELL)
        positions = (low + steps * (high - low) - 0.5)[..., None]
        weights = (1 - (positions.clamp(0, count - 1) - torch.arange(count, device=low.device)).abs()).relu()
        weights = weights * ((positions >= -1) & (positions <= count))
        return weights.unflatten(1, (size, -1)).mean(2).to(features.dtype)

    batch_size, dim, height, width = features.shape
    x1, y1, x2, y2 = box_cells[..., None].unbind(1)
    rows = build_matrix(y1, y2, height) @ features.permute(0, 2, 3, 1).flatten(2)
    return (build_matrix(x1, x2, width)[:, None] @ rows.view(batch_size, size, width, dim)).permute(0, 3, 1, 2)
