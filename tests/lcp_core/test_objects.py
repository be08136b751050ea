import numpy as np

from lcp_core.objects import BOX_EDGES, MIRRORED_KEYPOINTS, RigidObject


def test_keypoints_are_box_corners_edge_midpoints_and_center():
    vertices_m = np.array([[1.0, 1, 1], [3, 5, 5]])
    rigid_object = RigidObject("brick", vertices_m, np.zeros((0, 3)), np.zeros((0, 3)), np.eye(4)[None])
    keypoints = rigid_object.keypoints_m
    assert keypoints[[0, 1, 7, 20]].tolist() == [[1, 1, 1], [3, 1, 1], [3, 5, 5], [2, 3, 3]]
    assert {tuple(keypoints[[a, b]].mean(0)) for a, b in BOX_EDGES} == set(map(tuple, keypoints[8:20]))
    np.testing.assert_allclose(keypoints[MIRRORED_KEYPOINTS], keypoints * [-1, 1, 1] + [4, 0, 0])
    assert rigid_object.diameter_m == 6
