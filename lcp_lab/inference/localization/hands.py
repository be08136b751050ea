"""Localize hands: the detector proposes boxes, and LCP+ verifies them, classifies the side and refines each box."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray
from scipy.special import expit, logit

from data_prep.crop_config import compute_box_edge_points, compute_hand_box_points
from lcp_core.geometry.boxes import Box, compute_bounding_box, compute_iou, compute_square_box
from lcp_core.hand.joints import SIDES, Side
from lcp_lab.inference.localization.config import DetectionConfig
from lcp_lab.inference.localization.detector import Detection, HandDetector, apply_nms
from lcp_lab.inference.postprocess.hands import HandCandidate, select_side
from lcp_lab.inference.postprocess.region import CropRegion
from lcp_lab.inference.postprocess.result import HandResult
from lcp_lab.inference.predictor import PosePredictor

NESTED_BOX_SCALE, NESTED_JOINT_FRACTION = 1.2, 0.75
"""A hand is nested in another if this fraction of its joints lies in the other's square box, scaled by this factor."""

type AnyHand = HandCandidate | HandResult


class HandLocalizer:
    def __init__(
        self, predictor: PosePredictor, config: DetectionConfig, detector_file: str | os.PathLike | None = None
    ) -> None:
        self.predictor, self.config, self.detector_file = predictor, config, detector_file

    @cached_property
    def detector(self) -> HandDetector:
        """Loaded on first use, since images with a given hand box do not need it."""
        return HandDetector.from_pose_weights(self.predictor.weights, self.detector_file)

    def detect_hands(
        self,
        image: UInt8[ndarray, "height width 3"],
        K: Float[ndarray, "3 3"],
        pyramid_sizes_px: Sequence[int] | None = None,
        excluded_boxes_px: Sequence[Box] = (),
        max_excluded_iou: float = 0.0,
    ) -> list[HandCandidate]:
        """Return the hands in `image` that both networks accept, by descending score.

        Args:
            pyramid_sizes_px: The detector's levels to run (default: all).
            excluded_boxes_px: A detection is skipped unless its IoU with each is below `max_excluded_iou`.
        """
        config = self.config
        detections = [
            detection
            for detection in self.detector(image, config.min_detection_score, pyramid_sizes_px)
            if all(compute_iou(detection.box_px, box_px) < max_excluded_iou for box_px in excluded_boxes_px)
        ]
        candidates = [
            replace(candidate, score=self._compute_score(candidate, detection))
            for detections_batch, candidates_batch in self._verify_in_batches(image, K, detections)
            for candidate, detection in zip(self._refine_candidates(candidates_batch), detections_batch, strict=True)
        ]
        hands: list[HandCandidate] = []
        for candidate in sorted(candidates, key=lambda x: -compute_mean_confidence(x)):
            if get_score(candidate) >= config.min_hand_score and not any(self._suppresses(x, candidate) for x in hands):
                hands.append(candidate)
        return sorted(hands, key=lambda x: -get_score(x))

    def refine_boxes(self, regions: Sequence[CropRegion]) -> list[HandCandidate]:
        """Predict the hand in each of `regions`, and crop again around its joints until the box converges.

        A refined crop replaces the previous one only if its confidence is higher.
        """
        return self._refine_candidates(self.predictor.predict_candidates(regions))

    def make_final_region(self, candidate: HandCandidate, is_side_known: bool = False) -> CropRegion:
        """Return the region for the final pass on `candidate`. With TTA, an uncertain side is classified again."""
        region = replace(candidate.region, hand_score=candidate.score)
        is_uncertain = not is_side_known and not self._is_side_confident(candidate)
        if is_uncertain and self.predictor.weights.view.tta_rotation_count:
            return replace(region, side=None)
        return replace(region, side=candidate.side, side_score=candidate.side_score)

    def _verify_in_batches(
        self, image: ndarray, K: ndarray, detections: Sequence[Detection]
    ) -> Iterator[tuple[list[Detection], list[HandCandidate]]]:
        """Apply NMS to the sorted `detections`, and yield `_verify_detections` of each batch while hands remain."""
        config, batch_size = self.config, self.config.verification_batch_size
        max_count = len(detections) if config.max_detection_count is None else config.max_detection_count
        for start in range(0, max_count, batch_size):
            batch = apply_nms(detections, config.nms_iou_threshold, min(start + batch_size, max_count))[start:]
            verified_detections, candidates = self._verify_detections(image, K, batch)
            yield verified_detections, candidates
            if len(batch) < batch_size or all(x.score > batch[batch_size // 2].score for x in verified_detections):
                return

    def _verify_detections(
        self, image: ndarray, K: ndarray, detections: Sequence[Detection]
    ) -> tuple[list[Detection], list[HandCandidate]]:
        """Return those of `detections` that the pose network confirms, and their candidates with a classified side.

        Most detections are false, and one crop rejects them. The others also run mirrored if the side is uncertain.
        """
        config = self.config
        box_points_px = [scale_box_points(x.box_px.reshape(2, 2), config.initial_box_scale) for x in detections]
        predictions: dict[tuple[int, Side], HandCandidate] = {}

        def predict_missing(keys: list[tuple[int, Side]]) -> None:
            keys = [key for key in keys if key not in predictions]
            regions = [make_hand_region(image, K, box_points_px[index], side) for index, side in keys]
            predictions.update(zip(keys, self.predictor.predict_candidates(regions), strict=True))

        predict_missing(
            [
                (index, side)
                for index, detection in enumerate(detections)
                for side in (SIDES if detection.score >= config.mirror_prefetch_score else SIDES[:1])
            ]
        )
        candidates = {
            index: predictions[index, "right"]
            for index, detection in enumerate(detections)
            if self._compute_mean_logit(predictions[index, "right"], detection) >= config.min_verification_logit
        }
        uncertain_indices = [index for index, x in candidates.items() if not self._is_side_confident(x)]
        predict_missing([(index, "left") for index in uncertain_indices])
        for index in uncertain_indices:
            candidates[index] = select_side(candidates[index], predictions[index, "left"])
        indices = [
            i for i, x in candidates.items() if self._compute_score(x, detections[i]) >= config.min_initial_score
        ]
        hands = [replace(candidates[i], region=replace(candidates[i].region, side=None)) for i in indices]
        return [detections[i] for i in indices], hands

    def _refine_candidates(self, initial: Sequence[HandCandidate]) -> list[HandCandidate]:
        best, improved_indices = list(initial), list(range(len(initial)))
        for _ in range(self.config.max_refinement_passes - 1):
            regions = {i: x for i in improved_indices if (x := self._make_refined_region(best[i], initial[i].region))}
            improved_indices = []
            for index, candidate in zip(
                regions, self.predictor.predict_candidates(list(regions.values())), strict=True
            ):
                if compute_mean_confidence(candidate) > compute_mean_confidence(best[index]):
                    best[index] = candidate
                    improved_indices.append(index)
        return best

    def _make_refined_region(self, candidate: HandCandidate, initial_region: CropRegion) -> CropRegion | None:
        """Return the region around the joints of `candidate`, or None if its box has converged or drifted away."""
        points_px = compute_hand_box_points(candidate.joints_px)
        iou = compute_iou(compute_square_box(initial_region.box_points_px["hand"]), compute_square_box(points_px))
        if iou <= self.config.min_refinement_iou:
            return None
        if has_converged(candidate.region.box_points_px["hand"], points_px, self.config):
            return None
        side = candidate.side if self._is_side_confident(candidate) else initial_region.side
        return replace(initial_region, box_points_px={"hand": points_px}, side=side)

    def _suppresses(self, hand: HandCandidate, candidate: HandCandidate) -> bool:
        """Return whether `candidate` duplicates `hand`. Refinement moves boxes, so NMS is repeated within a side."""
        iou = compute_iou(compute_square_box(hand.joints_px), compute_square_box(candidate.joints_px))
        overlaps = hand.side == candidate.side and iou >= self.config.nms_iou_threshold
        return overlaps or is_duplicate_hand(candidate, hand, self.config)

    def _is_side_confident(self, candidate: HandCandidate) -> bool:
        return (candidate.side_score or 0) > self.config.min_side_score

    def _compute_mean_logit(self, candidate: HandCandidate, detection: Detection) -> float:
        """Return the mean logit of both networks' scores, plus the detector's bias."""
        detector_bias = self.config.dino_logit_bias if self.detector.uses_dinov2 else 0.0
        return float(logit([get_score(candidate), detection.score]).mean()) + detector_bias

    def _compute_score(self, candidate: HandCandidate, detection: Detection) -> float:
        """Combine the scores of both networks and the joint confidence into the probability of a hand."""
        confidence_logit = self.config.confidence_logit_weight * compute_mean_confidence(candidate)
        logit_sum = self._compute_mean_logit(candidate, detection) + confidence_logit + self.config.score_logit_bias
        return float(expit(logit_sum))


def make_hand_region(
    image: UInt8[ndarray, "height width 3"],
    K: Float[ndarray, "3 3"],
    box_points_px: Float[ndarray, "n 2"],
    side: Side | None = None,
) -> CropRegion:
    """Return the region that runs the hand branch alone on the box of `box_points_px`."""
    return CropRegion(image, K, {"hand": box_points_px}, side, branches=("hand",))


def is_duplicate_hand(hand: AnyHand, other: AnyHand, config: DetectionConfig = DetectionConfig()) -> bool:
    """Return whether `hand` is `other` or a part of it. A few fingers alone can score as a low-confidence hand."""
    small_px, large_px = sorted((hand.joints_px, other.joints_px), key=lambda x: np.ptp(x, axis=0).max())
    min_px, max_px = compute_square_box(large_px, NESTED_BOX_SCALE).reshape(2, 2)
    is_nested = ((small_px > min_px) & (small_px < max_px)).all(1).mean() > NESTED_JOINT_FRACTION
    if is_nested and compute_mean_confidence(hand) < config.nested_confidence_ratio * compute_mean_confidence(other):
        return True
    distance_px = np.linalg.norm(hand.joints_px - other.joints_px, axis=1).mean()
    return bool(
        distance_px < config.duplicate_distance_fraction * np.ptp(large_px, axis=0).max()
        or compute_iou(compute_bounding_box(small_px), compute_bounding_box(large_px)) > config.duplicate_iou
    )


def get_score(hand: AnyHand) -> float:
    """Return the score of `hand`, which LCP+ always predicts."""
    assert hand.score is not None
    return hand.score


def compute_mean_confidence(hand: AnyHand) -> float:
    """Return the mean joint confidence of `hand`, which LCP+ always predicts."""
    assert hand.joint_confidence is not None
    return float(hand.joint_confidence.mean())


def has_converged(
    previous_px: Float[ndarray, "n 2"], current_px: Float[ndarray, "m 2"], config: DetectionConfig
) -> bool:
    """Return whether the box points `previous_px` and `current_px` give nearly the same square crop."""
    max_shift_px = np.abs(compute_square_box(previous_px) - compute_square_box(current_px)).max()
    return bool(max_shift_px <= config.convergence_fraction * np.ptp(previous_px, axis=0).max())


def scale_box_points(points_px: Float[ndarray, "n 2"], scale: float) -> Float[ndarray, "4 2"]:
    """Return the box points of the bounding box of `points_px`, scaled about its center by `scale`."""
    return compute_box_edge_points(compute_bounding_box(points_px, scale))
