"""Test-time augmentation (TTA): rotate a crop by multiples of 90°, and average the predictions.

The network's errors differ between rotations, so their mean is more accurate than any one prediction.
"""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray

from lcp_core.geometry.camera import compute_nearest_rotation

R_ROT90 = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])
"""The rotation of the crop's camera that corresponds to `np.rot90`."""


def rotate_images(
    images: UInt8[ndarray, "crop size size 3"], rotation_count: int
) -> UInt8[ndarray, "crop*rotation size size 3"]:
    """Return `rotation_count` evenly spaced rotations of each of `images`."""
    return np.stack([np.rot90(image, k) for image in images for k in range(0, 4, 4 // rotation_count)])


def unrotate_points(
    points_px: Float[ndarray, "crop*rotation n 2"], size_px: int, rotation_count: int
) -> Float[ndarray, "crop rotation n 2"]:
    """Map `points_px` from the output of `rotate_images` to the unrotated crops of side `size_px`."""
    center_px = (size_px - 1) / 2
    centered_px = points_px.reshape(-1, rotation_count, *points_px.shape[1:]) - center_px
    return centered_px @ _make_rotations(rotation_count)[:, :2, :2] + center_px


def merge_hand_predictions(outputs: Mapping[str, ndarray], size_px: int, rotation_count: int) -> dict[str, ndarray]:
    """Average a hand branch's `outputs` over the `rotation_count` rotations of each crop."""
    by_rotation = {key: x.reshape(-1, rotation_count, *x.shape[1:]).copy() for key, x in outputs.items()}
    by_rotation["points_px"] = unrotate_points(outputs["points_px"], size_px, rotation_count)
    by_rotation["rotations"][:, :, 0] = _make_rotations(rotation_count).mT @ by_rotation["rotations"][:, :, 0]
    means = {key: x.mean(1) for key, x in by_rotation.items()}
    return means | {"rotations": compute_nearest_rotation(means["rotations"])}


def _make_rotations(rotation_count: int) -> Float[ndarray, "rotation 3 3"]:
    return np.array([np.linalg.matrix_power(R_ROT90, k) for k in range(0, 4, 4 // rotation_count)])
