"""Polygon triangulation. Expected areas come from the shoelace formula."""

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from data_prep.io.meshes.polygons import triangulate_polygons
from data_prep.io.meshes.submesh import UnsupportedMeshError

POLYGONS = {
    "dart": [0, 2 + 1j, 4, 2 + 3j],
    "repeated corner": [0, 2, 2, 2 + 1j, 1 + 1j, 1 + 1j, 1 + 2j, 2j, 0],
    "collinear corners": [0, 1, 2, 3, 3 + 2j, 2 + 2j, 2 + 1j, 1 + 1j, 1 + 2j, 2j, 1j],
    "bridged hole": [0, 3, 3 + 3j, 3j, 0, 1 + 1j, 1 + 2j, 2 + 2j, 2 + 1j, 1 + 1j],
    "spiral": [0, 5, 5 + 5j, 1 + 5j, 1 + 2j, 3 + 2j, 3 + 3j, 2 + 3j, 2 + 4j, 4 + 4j, 4 + 1j, 1j],
    "star": np.random.default_rng(0).uniform(0.2, 1, 30) * np.exp(2j * np.pi * np.arange(30) / 30),
}


@pytest.mark.parametrize("name", POLYGONS)
def test_triangles_tile_polygon_from_any_corner_in_any_plane(name):
    points = np.array(POLYGONS[name], complex)
    expected_area, count = (points.conjugate() * np.roll(points, -1)).imag.sum() / 2, len(points)
    vertex_indices = np.concatenate([np.roll(np.arange(count), shift) for shift in range(count)])
    for R in [np.eye(3), np.diag([1, -1, -1]), *Rotation.random(4, rng=0).as_matrix()]:
        vertices = np.column_stack([points.real, points.imag, np.zeros(count)]) @ R + 100
        corners, polygon_indices = triangulate_polygons(vertices, vertex_indices, np.full(count, count))
        signed_areas = trimesh.triangles.cross(vertices[vertex_indices[corners]]) @ R[2] / 2
        assert signed_areas.min() > -1e-9
        np.testing.assert_allclose(np.bincount(polygon_indices, signed_areas), [expected_area] * count)


def test_self_intersecting_polygon_is_rejected():
    vertices = np.array([[0, 0, 0], [4, 0, 0], [4, 4, 0], [-2, -1, 0], [-2, 1, 0]], float)
    with pytest.raises(UnsupportedMeshError, match="self-intersecting face with 5 corners"):
        triangulate_polygons(vertices, np.arange(5), np.array([5]))
