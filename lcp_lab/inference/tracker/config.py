"""The thresholds of tracking."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrackerConfig:
    min_hand_score: float = 0.3
    min_object_score: float = 0.2
    """The scores at which a track continues. They are lower than those that start one."""
    min_visible_fraction: float = 0.25
    """A track ends when a smaller fraction of its joints or keypoints is in the image."""
    min_hand_size_px: float = 8
    max_extrapolation_s: float = 0.2
    """The constant-velocity model extrapolates for at most this long."""

    box_scale: float = 1.15
    """The margin around the previous joints. Without it, a finger that one crop truncated would never be recovered."""
    recrop_fraction: float = 0.2
    """A hand is cropped again if an edge of its box moves by more than this fraction of the crop's side."""
    shape_window: int = 90
    """A hand's shape is its running mean over about this many frames."""

    max_frame_side_logit: float = 3.0
    max_track_side_logit: float = 9.0
    """The limits of the handedness evidence from one frame, and from all frames together."""
    side_check_ages: tuple[int, ...] = (2, 5, 10, 20)
    """The ages in frames at which both sides are predicted. They also are when a frame contradicts the side."""

    confirmation_age: int = 5
    """A track with this many frames is confirmed. When it is lost, its pyramid level is searched in every frame."""
    lost_track_timeout_s: float = 5.0
    max_lost_track_count: int = 8
    pyramid_cycle_s: float = 0.4
    """The time over which the detector's pyramid levels are distributed while no hand is lost."""
    tracked_detection_iou: float = 0.25
    """A detection with at least this IoU with a tracked hand is skipped."""
    fallback_interval_s: float = 2.0
    """While no hand is tracked, the default model's slower and more sensitive detector runs at this interval."""

    object_activity_timeout_s: float = 2.0
    active_redetection_interval_s: float = 0.06
    idle_redetection_interval_s: float = 0.5
    """An object is searched for at the active interval until the timeout after it was lost or a hand appeared."""

    smoothing_past_s: float = 0.6
    max_past_frame_count: int = 24
    smoothing_lookahead_s: float = 0.25
    max_lookahead_frame_count: int = 10
    """The smoothing window. Only `Tracker.track` looks ahead."""
