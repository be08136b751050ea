"""Helpers for the tests of the mesh readers."""

from pathlib import Path

import numpy as np
from PIL import Image

from data_prep.io.meshes.reader import read_submeshes

USER_MESH_DIRECTORY = Path(__file__).parent / "data/user-files/mesh"
RED, GREEN, BLUE, WHITE = (220, 30, 30), (30, 200, 30), (30, 30, 220), (255, 255, 255)
QUADRANTS = np.array([[RED, GREEN], [BLUE, WHITE]], np.uint8).repeat(8, 0).repeat(8, 1)
"""A texture of 16 × 16 texels, whose top left quadrant is red and whose top right one is green."""


def write_mesh(path, content):
    """Write `content` to `path`, and `QUADRANTS` next to it as quadrants.png."""
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    Image.fromarray(QUADRANTS).save(path.with_name("quadrants.png"))
    return path


def read_triangles(path):
    return np.vstack([submesh.vertices[submesh.faces] for submesh in read_submeshes(path)])


def read_face_colors(path):
    """Return the sRGB color at the centroid of each triangle of `path`, as tuples."""
    colors = []
    for submesh in read_submeshes(path):
        color = 255 * np.broadcast_to(submesh.color, (len(submesh.faces), 3, 3)).mean(1) ** (1 / 2.2)
        if submesh.texture is not None:
            column, row = (submesh.uv.mean(1) % 1 * submesh.texture.shape[1::-1]).astype(int).T
            color = color * submesh.texture[row, column] / 255
        colors += map(tuple, color.round().astype(int).tolist())
    return colors
