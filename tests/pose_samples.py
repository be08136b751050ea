"""Random object poses and their projected keypoints, for the tests of geometry and PnP."""

import numpy as np
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from data_prep.synthetic.objects.catalog import get_builtin_object
from lcp_core.geometry.camera import make_intrinsics, make_transform, project_points, transform_points

K = make_intrinsics(610, 590, 300, 260)
SEEDS = st.integers(0, 2**32)
DEGENERATE_KEYPOINTS_PX = {
    "coincident": np.zeros((21, 2)),
    "nearly coincident": 100 + 1e-3 * np.random.default_rng(0).normal(size=(21, 2)),
    "collinear": np.linspace([0, 0], [200, 100], 21),
    "nan": np.full((21, 2), np.nan),
    "inf": np.full((21, 2), np.inf),
    "too few": np.random.default_rng(0).uniform(0, 400, (3, 2)),
    "empty": np.empty((0, 2)),
}


def sample_pose(rng):
    """Return a random T_cam_obj in front of the camera."""
    return make_transform(Rotation.random(rng=rng).as_matrix(), rng.uniform([-0.2, -0.2, 0.4], [0.2, 0.2, 1.5]))


def sample_keypoint_frames(name, frame_count, noise_px=0, outlier_count=0, seed=0):
    """Return the 3D keypoints of the built-in object `name`, and each frame's 2D keypoints, K and T_cam_obj."""
    rng, keypoints_m = np.random.default_rng(seed), get_builtin_object(name).object.keypoints_m
    poses = np.array([sample_pose(rng) for _ in range(frame_count)])
    keypoints_px = project_points(transform_points(poses, keypoints_m), K)
    keypoints_px += rng.normal(0, noise_px, keypoints_px.shape)
    is_outlier = rng.random((frame_count, 21)).argsort(1) < outlier_count
    keypoints_px += is_outlier[..., None] * rng.uniform(-60, 60, keypoints_px.shape)
    return keypoints_m, keypoints_px, np.array([K] * frame_count), poses
