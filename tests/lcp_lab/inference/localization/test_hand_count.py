"""The number of hands in an image has no limit."""

import cv2
import numpy as np

from lcp_lab.inference.localization.detector import Detection, HandDetector
from tests.image_samples import render_landscape_grasp


def test_all_of_twenty_hands_are_returned(estimator):
    image = render_landscape_grasp().image
    joints_px = estimator(image).hands[0].joints_px
    tile = cv2.getRectSubPix(image, [int(1.7 * np.ptp(joints_px, axis=0).max())] * 2, joints_px.mean(0).tolist())
    hands = estimator(np.tile(cv2.resize(tile, (128, 128)), (4, 5, 1))).hands
    assert len({tuple(hand.joints_px.mean(0) // 128) for hand in hands}) == len(hands) == 20


def test_false_detections_cost_only_one_batch(estimator, monkeypatch):
    detections = [Detection(np.array([x, 0.0, x + 20, 20]), 0.3 - x / 1e4) for x in range(0, 800, 20)]
    crop_counts, predict = [], estimator.predictor.predict_candidates
    monkeypatch.setattr(HandDetector, "__call__", lambda *_: detections)
    monkeypatch.setattr(estimator.predictor, "predict_candidates", lambda x: crop_counts.append(len(x)) or predict(x))
    assert not estimator(np.zeros((400, 800, 3), np.uint8)).hands and sum(crop_counts) == 16
