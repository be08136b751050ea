"""Rendering of single-color meshes over an image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from numpy import ndarray

lazy from data_prep.render import Rasterizer, RenderMesh

HAND_RGB, OBJECT_RGB = (120, 180, 255), (255, 190, 70)
RGB_BY_SIDE = {"right": HAND_RGB, "left": (255, 160, 170)}


class Mesh(NamedTuple):
    name: str
    vertices_cam_m: Float[ndarray, "vertex 3"]
    faces: Int[ndarray, "face 3"]
    rgb: tuple[int, int, int]


def draw_meshes(
    image: UInt8[ndarray, "h w 3"], K: Float[ndarray, "3 3"], meshes: Sequence[Mesh]
) -> UInt8[ndarray, "h w 3"]:
    """Return `image` with `meshes` rendered over it by a camera with intrinsics `K`."""
    rasterizer = Rasterizer(K, *image.shape[:2])
    for mesh in meshes:  # a hand mesh is open at the wrist, so its back faces are visible
        linear_color = (np.array(mesh.rgb) / 255) ** 2.2
        sides = (mesh.faces, linear_color), (mesh.faces[:, ::-1], linear_color / 2)
        rasterizer.draw([RenderMesh(mesh.vertices_cam_m, *side) for side in sides])
    return rasterizer.shade(image)
