import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from data_prep.synthetic.objects.catalog import OBJECT_NAMES, get_builtin_object, get_builtin_rigid_objects
from lcp_core.geometry.camera import MIRROR_X, transform_points


def test_at_least_half_of_objects_are_asymmetric():
    objects = get_builtin_rigid_objects().values()
    assert len(objects) >= 8 and sum(not rigid_object.symmetric for rigid_object in objects) >= len(objects) / 2


@pytest.mark.parametrize("name", OBJECT_NAMES)
def test_declared_symmetries_match_geometry(name):
    rigid_object = get_builtin_object(name).object
    points_m, symmetries = rigid_object.points_m, rigid_object.symmetries
    mesh = trimesh.Trimesh(rigid_object.vertices_m, rigid_object.faces)
    surface = KDTree(trimesh.sample.sample_surface(mesh, 100_000, seed=0)[0])

    def compute_max_distance_m(R):
        return surface.query(points_m[:300] @ R.T)[0].max()

    assert mesh.volume > 0
    assert max(compute_max_distance_m(R) for R in [*symmetries[:, :3, :3], MIRROR_X]) < 0.002
    np.testing.assert_allclose(transform_points(symmetries[0], points_m), points_m)
    for R in Rotation.from_rotvec(np.pi * np.eye(3)).as_matrix():
        is_declared = np.abs(symmetries[:, :3, :3] - R).max((1, 2)).min() < 1e-5
        assert is_declared or compute_max_distance_m(R) > 0.002
