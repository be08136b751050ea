import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_prep.synthetic.objects.catalog import OBJECT_NAMES, get_builtin_object
from lcp_core.geometry.camera import project_points, transform_points
from lcp_core.geometry.pnp import solve_pnp
from tests.pose_samples import DEGENERATE_KEYPOINTS_PX, SEEDS, K, sample_pose


@given(SEEDS, st.sampled_from(OBJECT_NAMES), st.booleans())
def test_exact_keypoints_give_exact_pose(seed, name, refine):
    keypoints_m, T_cam_obj = get_builtin_object(name).object.keypoints_m, sample_pose(np.random.default_rng(seed))
    keypoints_px = project_points(transform_points(T_cam_obj, keypoints_m), K)
    np.testing.assert_allclose(solve_pnp(keypoints_m, keypoints_px, K, refine=refine), T_cam_obj, atol=1e-4)


def test_outliers_are_rejected():
    keypoints_m, T_cam_obj = get_builtin_object("mug").object.keypoints_m, sample_pose(np.random.default_rng(1))
    keypoints_px = project_points(transform_points(T_cam_obj, keypoints_m), K)
    keypoints_px[:3] += 150
    np.testing.assert_allclose(solve_pnp(keypoints_m, keypoints_px, K), T_cam_obj, atol=1e-4)


@pytest.mark.parametrize("case", DEGENERATE_KEYPOINTS_PX)
def test_degenerate_keypoints_give_none(case):
    keypoints_px = DEGENERATE_KEYPOINTS_PX[case]
    assert solve_pnp(get_builtin_object("box").object.keypoints_m[: len(keypoints_px)], keypoints_px, K) is None
