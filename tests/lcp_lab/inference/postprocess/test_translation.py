import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lcp_core.geometry.camera import make_intrinsics, project_points
from lcp_lab.inference.postprocess.translation import solve_translation
from tests.pose_samples import SEEDS, K, sample_keypoint_frames, sample_pose


def test_batch_matches_single_frames():
    points_m, points_px, K_by_frame, poses = sample_keypoint_frames("mug", 6, noise_px=5)
    points_px[2] = 300  # a degenerate frame
    confidence = np.random.default_rng(0).random((6, 21))
    arguments = points_m @ poses[:, :3, :3].mT, points_px, K_by_frame, confidence
    expected_m = [solve_translation(*frame) for frame in zip(*arguments, strict=True)]
    np.testing.assert_allclose(solve_translation(*arguments), expected_m)


@given(SEEDS, st.floats(200, 5000))
def test_exact_joints_give_exact_translation(seed, focal_px):
    rng = np.random.default_rng(seed)
    joints_m, translation_m = rng.normal(0.05, 0.04, (21, 3)), sample_pose(rng)[:3, 3]
    K_random = make_intrinsics(focal_px, focal_px, *rng.uniform(-300, 900, 2))
    joints_px = project_points(joints_m + translation_m, K_random)
    np.testing.assert_allclose(solve_translation(joints_m, joints_px, K_random), translation_m, atol=1e-6)


@given(SEEDS, st.sampled_from([0, 1, 100, 5000]))
def test_random_2d_joints_give_positive_depth(seed, std_px):
    rng = np.random.default_rng(seed)
    joints_m = rng.normal(0, 0.04, (21, 3))
    assert ((joints_m + solve_translation(joints_m, rng.normal(300, std_px, (21, 2)), K))[:, 2] > 0).all()
