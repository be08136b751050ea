"""The result type of the mesh readers, and the size limit and color conversions that they share."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from numpy import ndarray

from lcp_core.safe_io import to_finite_array

MAX_MESH_TRIANGLES = 10_000_000
GAMMA = 2.2
GRAY_TOLERANCE = 0.01


class UnsupportedMeshError(Exception):
    """A well-formed file cannot be read. The message is a predicate, which the reader appends to the file's path."""


class MaterialError(UnsupportedMeshError):
    """The cause affects only colors, so the geometry can still be read."""


class MaterialSubmesh(NamedTuple):
    """The faces that share one material, in the file's coordinate frame and unit."""

    vertices: Float[ndarray, "vertex 3"]
    faces: Int[ndarray, "face 3"]
    color: Float[ndarray, "*corner 3"] | None = None
    """Linear RGB: one color, or one per face corner. None if the file has no colors."""
    texture: UInt8[ndarray, "height width 3"] | None = None
    """sRGB. It is multiplied by `color`, and repeats outside the unit square."""
    uv: Float[ndarray, "face 3 2"] | None = None
    """Texture coordinates, with the origin at the top left corner."""
    transparent_fraction: float = 0.0
    """The fraction of the area that the material makes transparent."""


def build_submesh(vertices: ndarray, faces: ndarray) -> MaterialSubmesh:
    """Return a submesh without colors that has only the `vertices` that `faces` reference, in their order."""
    is_referenced = np.zeros(len(vertices), bool)
    is_referenced[validate_indices(faces, len(vertices), "vertex")] = True
    return MaterialSubmesh(to_finite_array(vertices[is_referenced], -1, 3), (is_referenced.cumsum() - 1)[faces])


def validate_indices(indices: ndarray, element_count: int, element_name: str) -> ndarray:
    """Return `indices` as int64. Raise `ValueError` unless all are in [0, `element_count`)."""
    if not ((indices >= 0) & (indices < element_count)).all():
        raise ValueError(f"a {element_name} index is out of range")
    return indices.astype(np.int64, copy=False)


def validate_triangle_count(triangle_count: int) -> None:
    if triangle_count > MAX_MESH_TRIANGLES:
        raise UnsupportedMeshError(f"has too many triangles: the limit is {MAX_MESH_TRIANGLES:,}; simplify the mesh")


def linearize_colors(colors: ndarray) -> Float[ndarray, "*shape 3"]:
    """Convert sRGB `colors` to linear RGB. Their range is 0-255 for uint8, and otherwise inferred from the maximum."""
    values = to_finite_array(colors, *colors.shape)
    max_value = values.max(initial=0)
    white_level = 65535 if max_value > 255 else 255 if max_value >= 2 or colors.dtype == np.uint8 else 1
    return ((values / white_level).clip(0, 1) ** GAMMA).astype(np.float32)


def is_uniform_gray(colors: ndarray) -> bool:
    """Return whether all linear RGB `colors` are the same gray, which is what modeling tools write by default."""
    return bool(np.ptp(colors) < GRAY_TOLERANCE)


def select_colors(*candidates: ndarray | None) -> ndarray | None:
    """Return the first of `candidates` that is not a uniform gray, or else the first that is not None."""
    return min((colors for colors in candidates if colors is not None), key=is_uniform_gray, default=None)
