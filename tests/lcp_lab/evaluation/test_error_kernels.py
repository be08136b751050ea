import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from lcp_core.geometry.camera import make_transform, transform_points
from lcp_core.objects import RigidObject
from lcp_lab.evaluation.baseline import compute_mean_pose_errors
from lcp_lab.evaluation.object_errors import compute_object_errors_mm


@pytest.mark.parametrize("point_count", [1, 31, 32, 33, 200, 1000, 2620])
def test_batched_add_and_add_s_are_exact_for_small_and_large_errors(point_count):
    rng = np.random.default_rng(point_count)
    points, T_target = rng.normal(0, [0.08, 0.04, 0.01], (point_count, 3)), make_transform(np.eye(3), [0.1, 0, 0.8])
    stds = np.geomspace(1e-3, 3, 40)[:, None]
    rotations = Rotation.from_rotvec(rng.normal(0, 5 * stds, (40, 3))).as_matrix()
    T_pred = T_target @ make_transform(rotations, rng.normal(0, stds, (40, 3)))
    predicted, target = transform_points(T_pred, points), transform_points(T_target, points)
    expected_m = {False: np.linalg.norm(predicted - target, axis=2), True: KDTree(target).query(predicted)[0]}
    for symmetric, distances_m in expected_m.items():
        rigid_object = RigidObject("cloud", points, np.zeros((0, 3)), points, np.eye(4)[None], None, symmetric)
        errors_mm = compute_object_errors_mm(rigid_object, T_pred, np.array([T_target] * 40))
        np.testing.assert_allclose(errors_mm, 1000 * distances_m.mean(1), atol=1e-4, rtol=1e-6)


def test_mean_pose_of_rotated_copies_has_only_rotation_error():
    joints_m = np.random.default_rng(0).normal(0, 0.05, (21, 3))
    joints_m -= joints_m[0]
    errors = compute_mean_pose_errors([np.stack([joints_m, joints_m * [-1, -1, 1]])])
    assert errors["mpjpe_mm"] == pytest.approx(1000 * np.linalg.norm(joints_m[:, :2], axis=1).mean())
    assert errors["pa_mpjpe_mm"] == pytest.approx(0, abs=1e-6)
