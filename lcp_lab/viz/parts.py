"""The fractions of an attention map's weight on the hand, the forearm, the object and the background."""

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8
from numpy import ndarray

from data_prep.sample import Part
from lcp_core.geometry.camera import make_intrinsics

PART_NAMES = ("hand", "forearm", "object", "background")
SAMPLES_PER_CELL_SIDE = 16

_ONE_HOT = np.tile(np.array([0, 0, 0, 1], np.float32), (256, 1))
_ONE_HOT[[Part.RIGHT_HAND, Part.LEFT_HAND]] = 1, 0, 0, 0
_ONE_HOT[Part.FOREARM] = 0, 1, 0, 0
_ONE_HOT[[Part.OBJECT, Part.UNNAMED_OBJECT]] = 0, 0, 1, 0


def compute_part_coverage(
    parts: UInt8[ndarray, "h w"], H_photo_map: Float[ndarray, "3 3"], grid_shape: tuple[int, ...]
) -> Float[ndarray, "4 height width"]:
    """Return the fraction of each cell that each of `PART_NAMES` covers. Outside the mask `parts` is background.

    Either hand counts as hand, and an unnamed object as object.
    """
    height, width = grid_shape
    H_map_samples = make_intrinsics(
        1 / SAMPLES_PER_CELL_SIDE, 1 / SAMPLES_PER_CELL_SIDE, *[(1 / SAMPLES_PER_CELL_SIDE - 1) / 2] * 2
    )
    sampled_parts = cv2.warpPerspective(
        np.asarray(parts, np.uint8),
        H_photo_map @ H_map_samples,
        (SAMPLES_PER_CELL_SIDE * width, SAMPLES_PER_CELL_SIDE * height),
        flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
    )
    one_hot = _ONE_HOT.take(np.asarray(sampled_parts, np.uint8), 0)
    return cv2.resize(one_hot, (width, height), interpolation=cv2.INTER_AREA).transpose(2, 0, 1)


def compute_part_fractions(
    weights: Float[ndarray, "*batch height width"] | Bool[ndarray, "height width"],
    coverage: Float[ndarray, "4 height width"],
) -> Float[ndarray, "*batch 4"]:
    """Return the fraction of each map of `weights` on each part. An attention mask gives that of uniform attention."""
    part_weights = np.tensordot(weights, coverage, ((-2, -1), (1, 2)))
    return part_weights / part_weights.sum(-1, keepdims=True)
