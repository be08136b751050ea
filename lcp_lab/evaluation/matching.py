"""Prediction for labeled samples through `Estimator.predict_batch`, with a predicted hand matched to each label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_prep.crop_config import compute_box_edge_points
from data_prep.sample import Sample
from lcp_core.geometry.boxes import HAND_BOX_SCALE, compute_bounding_box, compute_iou
from lcp_core.hand.joints import Side
from lcp_lab.inference.estimator import Estimator
from lcp_lab.inference.localization.localizers import PoseQuery
from lcp_lab.inference.postprocess.result import HandResult
from lcp_lab.inference.predictor import PoseResult

MIN_MATCH_IOU = 0.2


class HandMatch(NamedTuple):
    """The predicted `hand` for the labeled hand `side` of `sample`, with the query and result that it comes from."""

    sample: Sample
    side: Side
    query: PoseQuery
    result: PoseResult
    hand: HandResult
    is_missed: bool = False
    """Whether no detection matched, so that `hand` is a prediction with the whole image as its box."""


def predict_labeled_hands(estimator: Estimator, samples: Sequence[Sample], use_boxes: bool = True) -> list[HandMatch]:
    """Return a match for each labeled hand of `samples`, in order.

    Args:
        use_boxes: Pass the labels' boxes and side. Otherwise the labels only select which detected hand is scored.
    """
    # Each entry is a sample and those of its hands that one query predicts.
    if use_boxes and not estimator.predicts_both_hands:
        entries = [(sample, [side]) for sample in samples for side in sample.hands]
    else:
        entries = [(sample, list(sample.hands)) for sample in samples if sample.hands]
    queries = [estimator.make_query(sample, sides[0], use_boxes) for sample, sides in entries]
    matches = []
    for (sample, sides), query, result in zip(entries, queries, _predict_queries(estimator, queries), strict=True):
        for side in sides:
            if use_boxes:
                matches.append(HandMatch(sample, side, query, result, next(x for x in result.hands if x.side == side)))
            elif hand := _find_overlapping_hand(result.hands, estimator.make_query(sample, side)):
                matches.append(HandMatch(sample, side, query, result, hand))
            else:
                matches.append(HandMatch(sample, side, query, result, _predict_whole_image(estimator, sample), True))
    return matches


def _predict_queries(estimator: Estimator, queries: Sequence[PoseQuery]) -> list[PoseResult]:
    """Return the results that `Estimator.__call__` gives for `queries`, up to float32 rounding.

    Box refinement crops again around the network's output. Rounding that depends on the batch size would change that
    crop, and occasionally the result by millimeters, so a model that refines boxes receives one query at a time.
    """
    if estimator.detects:
        return [result for query in queries for result in estimator.predict_batch([query])]
    return estimator.predict_batch(queries)


def _find_overlapping_hand(hands: Sequence[HandResult], label_query: PoseQuery) -> HandResult | None:
    """Return the hand whose box has the highest IoU with that of `label_query`, if it is at least `MIN_MATCH_IOU`."""
    target_box_px = compute_bounding_box(label_query.box_points_px["hand"])
    ious = [compute_iou(target_box_px, compute_bounding_box(hand.joints_px, HAND_BOX_SCALE)) for hand in hands]
    return hands[int(np.argmax(ious))] if max(ious, default=0) >= MIN_MATCH_IOU else None


def _predict_whole_image(estimator: Estimator, sample: Sample) -> HandResult:
    image_box_px = np.array([0, 0, *sample.image.shape[1::-1]], float)
    (result,) = estimator.predict_batch(
        [PoseQuery(sample.image, sample.K, {"hand": compute_box_edge_points(image_box_px)})]
    )
    return result.hands[0]
