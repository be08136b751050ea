"""Run the hand detector over an image pyramid, and apply non-maximum suppression (NMS)."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray
from scipy.special import expit

from lcp_core.extensions.hand_detector import REFERENCE_SIZE_PX, STRIDE
from lcp_core.geometry.boxes import Box, compute_iou
from lcp_lab.inference.runtime.backend import build_detector_backend
from lcp_lab.inference.weights.catalog import PRETRAINED_DETECTORS
from lcp_lab.inference.weights.io import DetectorWeights, Weights

MOBILE_DETECTOR, DINO_DETECTOR = PRETRAINED_DETECTORS
MOBILE_PYRAMID_SIZES_PX, DINO_PYRAMID_SIZES_PX = (96, 176, 320, 576), (128, 448)
"""The longer image side at each pyramid level. Each detector was trained on a limited range of hand sizes."""
PADDING_MULTIPLE_PX = 32


class Detection(NamedTuple):
    box_px: Box
    """A square with the hand's longer side."""
    score: float


class HandDetector:
    def __init__(self, weights: DetectorWeights, accelerate: bool = False) -> None:
        self.weights, self.backend = weights, build_detector_backend(weights.network, accelerate)
        self.uses_dinov2 = weights.uses_dinov2
        self.pyramid_sizes_px: Sequence[int] = DINO_PYRAMID_SIZES_PX if self.uses_dinov2 else MOBILE_PYRAMID_SIZES_PX

    @classmethod
    def from_pose_weights(cls, weights: Weights, file: str | os.PathLike | None = None) -> Self:
        """Load the detector in `file` on the device and backend of `weights`. The default one shares their encoder."""
        file = file or (DINO_DETECTOR if weights.uses_dinov2 else MOBILE_DETECTOR)
        return cls(DetectorWeights.load(file, weights.model.mean.device), weights.backend_config.accelerate)

    def __call__(
        self, image: UInt8[ndarray, "height width 3"], min_score: float, pyramid_sizes_px: Sequence[int] | None = None
    ) -> list[Detection]:
        """Return the detections in `image` by descending score, before NMS. `pyramid_sizes_px` selects levels."""
        (height, width), detections = image.shape[:2], []
        for size_px in sorted(self.pyramid_sizes_px if pyramid_sizes_px is None else pyramid_sizes_px, reverse=True):
            if size_px <= 2 * max(height, width) or size_px == self.pyramid_sizes_px[0]:
                size = np.maximum(np.round(np.array([width, height]) * size_px / max(height, width)), 1).astype(int)
                image = _resize_image(image, size)
                detections += self._detect_level(image, np.array([width, height]) / size, min_score)
        return sorted(detections, key=lambda x: -x.score)

    def select_pyramid_size(self, hand_size_px: float, image: UInt8[ndarray, "height width 3"]) -> int:
        """Return the pyramid level at which a hand of `hand_size_px` in `image` is closest to the training size."""
        ratio = hand_size_px / max(image.shape) / REFERENCE_SIZE_PX
        return min(self.pyramid_sizes_px, key=lambda size_px: abs(np.log(ratio * size_px)))

    def _detect_level(self, image: ndarray, scale: Float[ndarray, " 2"], min_score: float) -> list[Detection]:
        padding = [(0, -side % PADDING_MULTIPLE_PX) for side in image.shape[:2]]
        output = self.backend(np.pad(image, (*padding, (0, 0)))[None])
        center_logits, offsets, log_sizes = (x[0].cpu().numpy() for x in output)
        scores = expit(center_logits[0])
        rows, columns = np.nonzero((scores == cv2.dilate(scores, np.ones((3, 3)))) & (scores >= min_score))
        centers_px = STRIDE * (np.stack([columns, rows], 1) + 0.5 + offsets[:, rows, columns].T)
        half_sizes_px = REFERENCE_SIZE_PX / 2 * np.exp(log_sizes[:, rows, columns].T)
        boxes_px = np.hstack([centers_px - half_sizes_px, centers_px + half_sizes_px]) * np.tile(scale, 2) - 0.5
        return list(map(Detection, boxes_px, scores[rows, columns].tolist(), strict=True))


def apply_nms(detections: Iterable[Detection], iou_threshold: float, max_count: int) -> list[Detection]:
    """Return at most `max_count` of the sorted `detections`, whose pairwise IoU is below `iou_threshold`."""
    kept_detections: list[Detection] = []
    for detection in detections:
        if len(kept_detections) < max_count and all(
            compute_iou(detection.box_px, x.box_px) < iou_threshold for x in kept_detections
        ):
            kept_detections.append(detection)
    return kept_detections


def _resize_image(image: ndarray, size: ndarray) -> ndarray:
    """Halve `image` repeatedly, then interpolate. INTER_AREA is several times slower at a fractional ratio."""
    while (np.array(image.shape[1::-1]) >= 2 * size).all():
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, size.tolist(), interpolation=cv2.INTER_LINEAR)
