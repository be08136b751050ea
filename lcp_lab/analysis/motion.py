"""Tracking metrics for a video with ground-truth motion: position error, acceleration error and reacquisition delay."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray

from data_prep.sample import Sample
from lcp_core import metrics
from lcp_core.geometry.camera import project_points
from lcp_core.hand.joints import Side
from lcp_lab.inference.tracker.frame_result import FrameResult

type JointTrajectory = Float[ndarray, "frame 21 3"]
"""In camera coordinates, in meters; NaN in a frame without the hand."""

MIN_IN_VIEW_FRACTION = 0.5
"""The fraction of its joints that must project into the image for a hand to be in view."""
MAX_TRACKING_ERROR = 0.3
"""The maximum mean 2D error of a tracked hand, relative to the longer side of its joints' box."""


class MotionScores(NamedTuple):
    mpjpe_mm: float
    acceleration_mm: float
    """The wrist-relative acceleration error of the joints, per frame squared."""
    camera_error_mm: float
    camera_acceleration_mm: float
    """The same two errors in camera coordinates, so that they include the hand's translation."""


def stack_target_joints_m(samples: Sequence[Sample], side: Side) -> JointTrajectory:
    """Return the ground-truth joints of the `side` hand in each of `samples`."""
    missing = np.full((21, 3), np.nan)
    return np.array([sample.hands[side].joints_cam_m if side in sample.hands else missing for sample in samples])


def stack_tracked_joints_m(results: Sequence[FrameResult], hand_id: int) -> JointTrajectory:
    """Return the joints of track `hand_id` in each of `results`."""
    missing = np.full((21, 3), np.nan)
    return np.array(
        [next((hand.joints_cam_m for hand in result.hands if hand.id == hand_id), missing) for result in results]
    )


def compute_motion_scores(tracked_m: JointTrajectory, target_m: JointTrajectory) -> MotionScores:
    """Average over the frames where both trajectories are finite; for acceleration, over three consecutive ones."""
    positions = [torch.tensor(tracked_m), torch.tensor(target_m)]
    accelerations = [trajectory.diff(2, 0) for trajectory in positions]
    relative_errors = (metrics.mpjpe_mm(*pair) for pair in (positions, accelerations))
    absolute_errors = (metrics.distances_mm(*pair) for pair in (positions, accelerations))
    return MotionScores(*(errors.nanmean().item() for errors in (*relative_errors, *absolute_errors)))


def compute_reacquisition_delays(tracked_m: JointTrajectory, samples: Sequence[Sample], side: Side) -> list[float]:
    """Return, for each time that the `side` hand re-enters the view, the number of frames until it is tracked."""
    K, image_size_px = samples[0].K, samples[0].image.shape[1::-1]
    target_px = project_points(stack_target_joints_m(samples, side), K)
    is_in_view = ((target_px >= 0) & (target_px < image_size_px)).all(2).mean(1) >= MIN_IN_VIEW_FRACTION
    errors_px = np.linalg.norm(project_points(tracked_m, K) - target_px, axis=2).mean(1)
    tracked_frames = np.flatnonzero(errors_px < MAX_TRACKING_ERROR * np.ptp(target_px, axis=1).max(1))
    entry_frames = np.flatnonzero(is_in_view[1:] & ~is_in_view[:-1]) + 1
    return [float(min(tracked_frames[tracked_frames >= frame], default=np.inf) - frame) for frame in entry_frames]
