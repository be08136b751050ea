"""Hand and object tracking in video, with temporal smoothing."""

lazy from lcp_lab.inference.tracker.config import TrackerConfig
lazy from lcp_lab.inference.tracker.frame_result import FrameResult, TrackedHand
lazy from lcp_lab.inference.tracker.smoothing import FINGER_PRIOR, compute_smoothing_weights
lazy from lcp_lab.inference.tracker.tracker import Tracker

__all__ = ["FINGER_PRIOR", "FrameResult", "TrackedHand", "Tracker", "TrackerConfig", "compute_smoothing_weights"]
