import pytest

from lcp_lab import Estimator
from lcp_lab.inference.localization.config import DetectionConfig
from lcp_lab.inference.tracker.config import TrackerConfig
from lcp_lab.inference.tracker.tracker import Tracker
from tests.image_samples import render_landscape_grasp


@pytest.mark.parametrize(
    ("config", "expected_hand_counts"),
    [
        (TrackerConfig(), [1, 1]),
        (TrackerConfig(min_hand_score=1), [1, 0]),
        (TrackerConfig(min_hand_size_px=1000), [1, 0]),
    ],
    ids=["default", "min_hand_score", "min_hand_size_px"],
)
def test_track_ends_below_threshold(config, expected_hand_counts, estimator):
    sample = render_landscape_grasp()
    # Without detections, a track that has ended cannot be reacquired in the same frame.
    estimator = Estimator(estimator.weights, detection_config=DetectionConfig(max_detection_count=0))
    tracker = Tracker(estimator, config=config, hand_box=estimator.arguments_from(sample)["hand_box"])
    assert [len(tracker(sample.image, frame / 30).hands) for frame in range(2)] == expected_hand_counts
