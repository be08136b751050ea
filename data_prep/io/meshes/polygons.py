"""Triangulation of polygonal faces, which may be concave or have holes that are bridged to their boundary."""

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray

from data_prep.io.meshes.submesh import UnsupportedMeshError, validate_indices, validate_triangle_count
from lcp_core.safe_io import to_finite_array

AREA_TOLERANCE = 1e-9
"""A triangle is degenerate below this fraction of the squared size of its polygon."""


def triangulate_polygons(
    vertices: Float[ndarray, "vertex 3"],
    vertex_indices: Int[ndarray, " corner"],
    corner_counts: Int[ndarray, " polygon"],
) -> tuple[Int[ndarray, "face 3"], Int[ndarray, " face"]]:
    """Return each triangle's indices into `vertex_indices`, and the index of its polygon.

    `vertex_indices` concatenates the corners of all polygons. Triangles keep their polygon's winding, and polygons
    with fewer than three corners are skipped.
    """
    validate_triangle_count(int((corner_counts - 2).clip(0).sum()))
    vertex_indices = validate_indices(vertex_indices, len(vertices), "vertex")
    offsets, triangles = corner_counts.cumsum() - corner_counts, [np.zeros((0, 3), np.int64)]
    for corner_count in np.unique(corner_counts[corner_counts >= 3]):
        corners = offsets[corner_counts == corner_count, None] + np.arange(corner_count)
        if corner_count == 3:
            triangles.append(corners)
            continue
        points = _project_polygons(to_finite_array(vertices[vertex_indices[corners]], -1, corner_count, 3))
        is_fan = _is_valid_fan(points)
        if corner_count == 4:  # a twisted quad, which neither diagonal splits in the plane, keeps the first diagonal
            is_rotated = ~is_fan & _is_valid_fan(np.roll(points, 1, 1))
            corners[is_rotated] = np.roll(corners[is_rotated], 1, 1)
            triangles += [corners[:, [0, 1, 2]], corners[:, [2, 3, 0]]]
            continue
        fan = [(0, index, index + 1) for index in range(1, corner_count - 1)]
        triangles.append(corners[is_fan][:, fan].reshape(-1, 3))
        triangles += [corners[index][_clip_ears(points[index])] for index in np.flatnonzero(~is_fan)]
    triangle_corners = np.vstack(triangles)
    return triangle_corners, np.arange(len(corner_counts)).repeat(corner_counts)[triangle_corners[:, 0]]


def triangulate_strip(indices: Int[ndarray, " corner"]) -> Int[ndarray, "face 3"]:
    """Return the triangles of the triangle strip `indices`, all with the winding of the first."""
    triangles = np.column_stack([indices[:-2], indices[1:-1], indices[2:]])
    triangles[1::2] = triangles[1::2, ::-1]
    return triangles


def _project_polygons(points: Float[ndarray, "polygon corner 3"]) -> ndarray:
    """Project each polygon along its normal's dominant axis, to counterclockwise complex points of unit size."""
    points = points - points[:, :1]
    points /= np.abs(points).max((1, 2), keepdims=True).clip(1e-300)
    normals = np.cross(points, np.roll(points, -1, 1)).sum(1)
    rows, axes = np.arange(len(points)), np.abs(normals).argmax(1)
    signs = np.where(normals[rows, axes] < 0, -1, 1)[:, None]
    return points[rows, :, (axes + 1) % 3] + 1j * signs * points[rows, :, (axes + 2) % 3]


def _compute_signed_area(a: ndarray, b: ndarray, c: ndarray) -> ndarray:
    return ((b - a).conjugate() * (c - a)).imag / 2


def _is_valid_fan(points: ndarray) -> ndarray:
    """Return whether each polygon is tiled by the triangle fan around its first corner."""
    return (_compute_signed_area(points[:, :1], points[:, 1:-1], points[:, 2:]) >= -AREA_TOLERANCE).all(1)


def _clip_ears(points: ndarray) -> Int[ndarray, "face 3"]:
    """Triangulate the counterclockwise polygon of complex `points` by ear clipping."""
    remaining, triangles = list(range(len(points))), []
    index = failure_count = 0
    while len(remaining) >= 3:
        index %= len(remaining)
        triangle = [remaining[index - 1], remaining[index], remaining[(index + 1) % len(remaining)]]
        a, b, c = points[triangle]
        area = _compute_signed_area(a, b, c)
        if abs(area) <= AREA_TOLERANCE:  # a repeated corner or a spike; a straight corner only if there is no ear
            is_removable = ((b - a).conjugate() * (c - b)).real <= 0 or failure_count >= len(remaining)
        elif is_removable := area > 0:
            others = points[remaining]
            others = others[(others != a) & (others != b) & (others != c)]
            areas = _compute_signed_area(np.array([[a], [b], [c]]), np.array([[b], [c], [a]]), others)
            if is_removable := not (areas >= -AREA_TOLERANCE).all(0).any():
                triangles.append(triangle)
        if is_removable:
            del remaining[index]
            index, failure_count = index - 1, 0
        elif (failure_count := failure_count + 1) > 2 * len(remaining):
            raise UnsupportedMeshError(
                f"has a self-intersecting face with {len(points)} corners: export it with triangulated faces"
            )
        else:
            index += 1
    return np.array(triangles, np.int64).reshape(-1, 3)
