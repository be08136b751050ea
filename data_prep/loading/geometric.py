"""Geometric augmentation: the crop's random scale, shift and in-plane rotation, and box jitter.

The crop path samples per crop with NumPy and the echo path per batch with torch, from the same distributions.
"""

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator
from torch import Tensor

from data_prep.loading.batch_random import BatchRandom
from data_prep.loading.config import Augmentation

LOOSE_CROP_MAX_LOG_SCALE, LOOSE_CROP_EXTRA_SHIFT = 0.7, 0.1


def sample_crop_transform(augmentation: Augmentation, rng: Generator) -> tuple[float, tuple[float, float], float]:
    """Sample the `zoom`, `shift` and `roll_rad` arguments of `CropConfig.make_crop` for one crop."""
    if augmentation.roll_deg >= 180:
        roll_deg = rng.uniform(-180, 180)
    else:
        roll_deg = augmentation.roll_deg * np.clip(rng.normal(), -2, 2)
    shift_x, shift_y = rng.uniform(-augmentation.shift, augmentation.shift, 2)
    if augmentation.zoom_distribution == "log-uniform":
        scale = np.exp(augmentation.zoom * rng.uniform(-1, 1))
    else:
        scale = 1 + augmentation.zoom * np.clip(rng.normal(), -1, 1)
    return 1 / scale, (shift_x, shift_y), np.radians(roll_deg) * (rng.random() < augmentation.roll_probability)


def sample_crop_transforms(
    augmentation: Augmentation, random: BatchRandom
) -> tuple[Float[Tensor, " batch"], Float[Tensor, " batch"], Float[Tensor, "batch 2"], Float[Tensor, " batch"]]:
    """Sample a batch of side length factors, maximum shifts, shifts relative to those, and rotations in radians."""
    if augmentation.roll_deg >= 180:
        roll_deg = random.uniform(-180, 180)
    else:
        roll_deg = augmentation.roll_deg * random.normal().clamp(-2, 2)
    roll_rad = roll_deg.deg2rad() * random.bernoulli(augmentation.roll_probability)
    is_loose = random.bernoulli(augmentation.loose_crop_probability)
    if augmentation.zoom_distribution == "log-uniform":
        log_scale = augmentation.zoom * random.uniform(-1, 1)
    else:
        log_scale = (augmentation.zoom * random.normal().clamp(-1, 1)).log1p()
    scale = (log_scale + is_loose * random.uniform(0, LOOSE_CROP_MAX_LOG_SCALE)).exp()
    return scale, augmentation.shift + LOOSE_CROP_EXTRA_SHIFT * is_loose, random.uniform(-1, 1, 2), roll_rad


def jitter_box_points(points_px: Float[ndarray, "n 2"], jitter: float, rng: Generator) -> Float[ndarray, "n 2"]:
    """Stretch `points_px` so that each edge of their bounding box moves by about `jitter` times the box size."""
    low, high = points_px.min(0), points_px.max(0)
    # The mean margin is positive, since manually drawn boxes tend to be loose.
    margins = rng.exponential(1.0) - 0.6 + rng.uniform(0, 1.2) * rng.normal(0, 1, (2, 2)).clip(-2, 2)
    low_margin, high_margin = margins * jitter
    return points_px - low_margin * (high - points_px) + high_margin * (points_px - low)
