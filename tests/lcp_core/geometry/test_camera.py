import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from lcp_core.geometry.camera import compute_look_at_rotation, project_points
from tests.pose_samples import K


def test_project_points_matches_opencv():
    points_m = np.random.default_rng(0).uniform([-1, -1, 1], [1, 1, 2], (9, 3))
    expected_px = cv2.projectPoints(points_m, np.zeros(3), np.zeros(3), K, None)[0][:, 0]
    np.testing.assert_allclose(project_points(points_m, K), expected_px)


def test_look_at_rotation_maps_direction_to_optical_axis():
    R = compute_look_at_rotation(np.array([3.0, 4.0, 12.0]))
    np.testing.assert_allclose(R @ [3, 4, 12], [0, 0, 13], atol=1e-12)
    assert Rotation.from_matrix(R).magnitude() == pytest.approx(np.arccos(12 / 13))
