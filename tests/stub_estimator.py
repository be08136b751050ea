"""An estimator whose networks return ground-truth labels, so that tracking is tested independently of accuracy."""

from types import SimpleNamespace

import numpy as np
from scipy.spatial.transform import Rotation

from data_prep.crop_config import compute_hand_box_points
from lcp_core.geometry.boxes import compute_iou, compute_square_box
from lcp_core.geometry.camera import project_points
from lcp_lab import Estimator
from lcp_lab.inference.localization.detector import MOBILE_PYRAMID_SIZES_PX, Detection, HandDetector
from lcp_lab.inference.postprocess.hands import HandCandidate
from lcp_lab.inference.predictor import RawPrediction


class StubNetwork:
    """Predicts a labeled hand of `samples` if the crop overlaps it. `regions` records every forward pass."""

    def __init__(self, samples):
        self.sample_by_image, self.regions = {sample.image.tobytes(): sample for sample in samples}, []

    def iter_visible_hands(self, image):
        """Yield (side, label, joints_px, box_px) for each hand with at least half of its joints in `image`."""
        sample = self.sample_by_image[image.tobytes()]
        for side, label in sample.hands.items():
            joints_px = project_points(label.joints_cam_m, sample.K)
            if ((joints_px >= 0) & (joints_px < image.shape[1::-1])).all(1).mean() >= 0.5:
                yield side, label, joints_px, compute_square_box(compute_hand_box_points(joints_px))

    def forward(self, batch, need_weights=False):
        self.regions += batch.regions
        return RawPrediction(batch, SimpleNamespace(branches={"hand": None}))

    def decode_hands(self, raw, branch):
        return [self._predict_hand(region) for region in raw.batch.regions]

    def _predict_hand(self, region):
        crop_box_px = compute_square_box(region.box_points_px["hand"])
        hands = [hand for hand in self.iter_visible_hands(region.image) if compute_iou(hand[3], crop_box_px) > 0.3]
        if not hands:
            rotations, joints_px = np.tile(np.eye(3), (16, 1, 1)), np.linspace(*crop_box_px.reshape(2, 2), 21)
            side, confidence = region.side or "right", np.full(21, 0.01)
            return HandCandidate(region, side, rotations, np.zeros(10), joints_px, confidence, 0.01, 0.5)
        label_side, label, joints_px, _ = max(hands, key=lambda hand: compute_iou(hand[3], crop_box_px))
        side, rotations = region.side or label_side, Rotation.from_rotvec(label.pose_rad).as_matrix()
        side_score = 0.99 if side == label_side else 0.01
        return HandCandidate(region, side, rotations, label.shape, joints_px, np.full(21, 0.5), 0.999, side_score)


class StubDetector(HandDetector):
    """Detects a labeled hand only at the pyramid level that matches its size."""

    def __init__(self, network):
        self.network, self.uses_dinov2, self.pyramid_sizes_px = network, False, MOBILE_PYRAMID_SIZES_PX

    def __call__(self, image, min_score, pyramid_sizes_px=None):
        sizes_px = self.pyramid_sizes_px if pyramid_sizes_px is None else pyramid_sizes_px
        return [
            Detection(box_px, 0.99)
            for *_, box_px in self.network.iter_visible_hands(image)
            if self.select_pyramid_size(box_px[2] - box_px[0], image) in sizes_px
        ]


def build_stub_estimator(weights, network):
    """Return an `Estimator` for the LCP+ `weights` that calls the `StubNetwork` `network` instead of any model."""
    estimator = Estimator(weights)
    estimator.predictor.forward, estimator.predictor.decode_hands = network.forward, network.decode_hands
    estimator.localizer.hands.detector = StubDetector(network)
    return estimator
