"""Batched PnP: the paper's RANSAC, and iteratively reweighted least squares (IRLS)."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_prep.crop_config import CropConfig
from data_prep.synthetic.objects.catalog import OBJECT_NAMES, get_builtin_object
from lcp_core.geometry.camera import transform_points
from lcp_core.geometry.pnp import solve_pnp
from lcp_lab.inference.postprocess.objects import solve_object_poses
from lcp_lab.inference.postprocess.robust_pnp import solve_pnp_irls
from tests.pose_samples import DEGENERATE_KEYPOINTS_PX, SEEDS, K, sample_keypoint_frames


def solve_pnp_ransac(keypoints_m, keypoints_px, K_by_frame):
    """Call `solve_object_poses` with the paper's method, and with the arguments of `solve_pnp_irls`."""
    view, rigid_object = CropConfig(object_pose="pnp"), SimpleNamespace(keypoints_m=keypoints_m)
    inlier_px, box_px = np.full(len(keypoints_px), 8), np.full((len(keypoints_px), 4), np.nan)
    return solve_object_poses(view, rigid_object, keypoints_px, K_by_frame, inlier_px, box_px)


def compute_add_m(keypoints_m, poses, target_poses):
    return np.linalg.norm(transform_points(poses - target_poses, keypoints_m), axis=-1).mean(-1)


@pytest.mark.parametrize("solve_poses", [solve_pnp_ransac, solve_pnp_irls])
@pytest.mark.parametrize("case", DEGENERATE_KEYPOINTS_PX)
def test_degenerate_keypoints_give_nan(case, solve_poses):
    keypoints_px = DEGENERATE_KEYPOINTS_PX[case]
    keypoints_m = get_builtin_object("box").object.keypoints_m[: len(keypoints_px)]
    assert np.isnan(solve_poses(keypoints_m, keypoints_px[None], K[None])).all()


@settings(max_examples=30)
@given(SEEDS, st.sampled_from(OBJECT_NAMES), st.sampled_from([solve_pnp_ransac, solve_pnp_irls]))
def test_nan_frame_does_not_affect_exact_poses_of_batch(seed, name, solve_poses):
    keypoints_m, keypoints_px, K_by_frame, expected_poses = sample_keypoint_frames(name, 8, seed=seed)
    keypoints_px[3, 5] = expected_poses[3] = np.nan
    np.testing.assert_allclose(solve_poses(keypoints_m, keypoints_px, K_by_frame), expected_poses, atol=1e-4)


def test_irls_is_robust_to_outliers_and_continuous():
    keypoints_m, keypoints_px, K_by_frame, targets = sample_keypoint_frames("drill", 300, noise_px=2, outlier_count=3)
    irls_poses = solve_pnp_irls(keypoints_m, keypoints_px, K_by_frame)
    ransac_poses = np.array([solve_pnp(keypoints_m, frame_px, K) for frame_px in keypoints_px])
    irls_m, ransac_m = (np.median(compute_add_m(keypoints_m, poses, targets)) for poses in (irls_poses, ransac_poses))
    assert irls_m < 1.1 * ransac_m
    perturbed_px = keypoints_px + np.random.default_rng(1).normal(0, 1e-3, keypoints_px.shape)
    assert compute_add_m(keypoints_m, solve_pnp_irls(keypoints_m, perturbed_px, K_by_frame), irls_poses).max() < 1e-4
