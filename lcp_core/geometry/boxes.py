"""2D bounding boxes, as (x1, y1, x2, y2) in pixels."""

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from torch import Tensor

type Box = Float[ndarray, " 4"]

HAND_BOX_SCALE = 1.1
"""A hand's box is the bounding box of its joints, scaled by this factor to include the skin."""


def compute_bounding_box(points_px: Float[ndarray, "n 2"], scale: float = 1.0) -> Box:
    low, high = points_px.min(0), points_px.max(0)
    margin = (scale - 1) * (high - low) / 2
    return np.concatenate([low - margin, high + margin])


def compute_square_box(points_px: Float[ndarray, "n 2"], scale: float = 1.0) -> Box:
    center_px, half_px = (points_px.min(0) + points_px.max(0)) / 2, scale * np.ptp(points_px, axis=0).max() / 2
    return np.concatenate([center_px - half_px, center_px + half_px])


def compute_iou(a_px: Box, b_px: Box) -> float:
    """Compute the intersection over union of two boxes."""
    intersection = (np.minimum(a_px[2:], b_px[2:]) - np.maximum(a_px[:2], b_px[:2])).clip(0).prod()
    union = (a_px[2:] - a_px[:2]).prod() + (b_px[2:] - b_px[:2]).prod() - intersection
    return float(intersection / max(union, 1e-9))


def get_box_corners(box_px: Box) -> Float[ndarray, "4 2"]:
    """Return the corners of `box_px`, clockwise from the top left."""
    return box_px[[[0, 1], [2, 1], [2, 3], [0, 3]]]


def compute_square_boxes(points_px: Float[Tensor, "*batch n 2"], scale: float = 1.0) -> Float[Tensor, "*batch 4"]:
    low, high = points_px.amin(-2), points_px.amax(-2)
    side_px = scale * (high - low).amax(-1, keepdim=True)
    return torch.cat([low + high - side_px, low + high + side_px], -1) / 2


def compute_box_size_px(box_px: Float[Tensor, "*batch 4"]) -> Float[Tensor, "*batch 1 2"]:
    """Compute the width and height of `box_px`, clamped to one pixel so that they are safe divisors."""
    return (box_px[..., None, 2:] - box_px[..., None, :2]).clamp(min=1)


def denormalize_points(points: Float[Tensor, "*b n 2"], box_px: Float[Tensor, "*b 4"]) -> Float[Tensor, "*b n 2"]:
    """Convert `points` to pixels, from coordinates in which `box_px` spans -0.5 to 0.5."""
    return (box_px[..., None, :2] + box_px[..., None, 2:]) / 2 + points * compute_box_size_px(box_px)


def normalize_points(points_px: Float[Tensor, "*b n 2"], box_px: Float[Tensor, "*b 4"]) -> Float[Tensor, "*b n 2"]:
    return (points_px - (box_px[..., None, :2] + box_px[..., None, 2:]) / 2) / compute_box_size_px(box_px)
