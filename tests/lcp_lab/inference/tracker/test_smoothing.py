"""Temporal smoothing and its metrics, on motions with analytic solutions."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from data_prep.synthetic.objects.catalog import get_builtin_object
from data_prep.synthetic.tasks.video_clip import SyntheticClip
from lcp_core.geometry.camera import make_transform
from lcp_lab.analysis.motion import (
    compute_motion_scores,
)
from lcp_lab.inference.postprocess.result import ObjectResult
from lcp_lab.inference.tracker import smoothing
from lcp_lab.inference.tracker.object_tracker import select_nearest_symmetry


@pytest.mark.parametrize("lookahead_count", [0, 7])
def test_linear_motion_at_irregular_times_is_unchanged(lookahead_count):
    times_s = np.cumsum(np.random.default_rng(0).uniform(0.01, 0.06, 20))
    times_s -= times_s[-1 - lookahead_count]
    assert smoothing.smooth_values(times_s, 1 + 2 * times_s, smoothing.DIRECTION_PRIOR) == pytest.approx(1, abs=0.005)


def test_rotations_are_smoothed_across_180_degrees():
    times_s, rng = np.arange(-10, 11) / 30, np.random.default_rng(0)
    noisy_rotations = Rotation.from_rotvec(rng.normal(0, 0.05, (21, 3))) * Rotation.from_rotvec([np.pi, 0, 0])
    assert np.ptp(noisy_rotations.as_rotvec()[:, 0]) > 6
    R = smoothing.smooth_rotations(times_s, noisy_rotations.as_matrix(), smoothing.WRIST_PRIOR)
    assert np.allclose(R @ R.T, np.eye(3)) and np.abs(R - np.diag([1, -1, -1])).max() < 0.03


def test_select_nearest_symmetry_returns_previous_pose():
    can, K = get_builtin_object("can").object, SyntheticClip(0).K
    T_previous = make_transform(Rotation.from_rotvec([0.3, 1, 0]).as_matrix(), np.array([0, 0, 0.5]))
    for symmetry in can.symmetries[1::7]:
        result = ObjectResult("can", 1, np.zeros((21, 2)), T_previous @ symmetry, can.vertices_m, can.faces)
        assert np.allclose(select_nearest_symmetry(can, result, T_previous, K).T_cam_obj, T_previous, atol=1e-6)


def test_acceleration_error_of_zigzag_is_four_times_amplitude():
    target_m = np.random.default_rng(0).normal(size=(10, 21, 3))
    zigzag_m = target_m + 0.001 * (-1) ** np.arange(10)[:, None, None] * [1, 0, 0]
    zigzag_m[4] = np.nan
    assert compute_motion_scores(zigzag_m, target_m) == pytest.approx((0, 0, 1, 4), abs=1e-6)
