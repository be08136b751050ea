import pytest

from lcp_lab import Estimator
from lcp_lab.inference.localization.config import DetectionConfig
from tests.image_samples import get_single, render_landscape_grasp


@pytest.mark.parametrize(("offset", "expected_hand_count"), [(-1e-6, 1), (1e-6, 0)])
def test_min_hand_score_filters_detected_hands(offset, expected_hand_count, estimator):
    image = render_landscape_grasp().image
    config = DetectionConfig(min_hand_score=get_single(estimator(image).hands).score + offset)
    assert len(Estimator(estimator.weights, detection_config=config)(image).hands) == expected_hand_count
