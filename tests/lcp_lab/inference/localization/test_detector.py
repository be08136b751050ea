import numpy as np
import pytest

from lcp_lab.inference.localization.detector import Detection, apply_nms

DETECTIONS = [Detection(np.array([x, 0.0, x + 12, 10]), score) for x, score in [(0, 0.9), (4, 0.8), (8, 0.7)]]
"""Adjacent boxes have an IoU of 8 / 16 = 0.5, and the first and the last have 4 / 20 = 0.2."""


@pytest.mark.parametrize(
    ("iou_threshold", "max_count", "expected_scores"),
    [
        (0.51, 9, [0.9, 0.8, 0.7]),
        (0.5, 9, [0.9, 0.7]),  # the threshold is inclusive, and a suppressed box does not suppress another
        (0.21, 9, [0.9, 0.7]),
        (0.19, 9, [0.9]),
        (0.51, 2, [0.9, 0.8]),
        (0.5, 2, [0.9, 0.7]),  # a suppressed box does not count towards `max_count`
    ],
)
def test_apply_nms_keeps_best_boxes_below_iou_threshold(iou_threshold, max_count, expected_scores):
    assert [x.score for x in apply_nms(DETECTIONS, iou_threshold, max_count)] == expected_scores


def test_apply_nms_accepts_no_detections():
    assert apply_nms([], 0.5, 9) == []
