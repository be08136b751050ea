"""Procrustes alignment: the least-squares similarity transform between two point sets."""

import roma
import torch
from jaxtyping import Float
from torch import Tensor


def align_procrustes(
    points: Float[Tensor, "*b n 3"], target: Float[Tensor, "*b n 3"], allow_reflection: bool = False
) -> Float[Tensor, "*b n 3"]:
    """Scale, rotate and translate `points` onto `target`. With `allow_reflection`, wrong handedness is no error."""
    centroid = target.mean(-2, keepdim=True)
    source, target = points - points.mean(-2, keepdim=True), target - centroid
    if allow_reflection:
        u, _, vh = torch.linalg.svd(source.mT @ target)
        rotated_source = source @ u @ vh
    else:
        rotated_source = source @ roma.special_procrustes(target.mT @ source).mT
    squared_norm = source.square().sum((-2, -1), keepdim=True).clamp(min=1e-30)
    return (rotated_source * target).sum((-2, -1), keepdim=True) / squared_norm * rotated_source + centroid
