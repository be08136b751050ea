"""Evaluation on real images that have only 2D joint labels (PCK and recall), and on images without a hand."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from lcp_core.geometry.boxes import HAND_BOX_SCALE, Box, compute_bounding_box, compute_iou
from lcp_core.hand.joints import Side
from lcp_lab.inference.estimator import Estimator

PCK_THRESHOLDS = (0.2, 0.1)
"""In hand sizes."""
RECALL_IOU_THRESHOLD = 0.5


class LabeledImage(NamedTuple):
    path: Path
    side: Side
    joints_px: Float[ndarray, "21 2"]
    """NaN where a joint has no label."""
    holds_object: bool

    @property
    def box_px(self) -> Box:
        return compute_bounding_box(self.joints_px[np.isfinite(self.joints_px[:, 0])], HAND_BOX_SCALE)

    def compute_normalized_errors(self, joints_px: Float[ndarray, "#21 2"]) -> Float[ndarray, " labeled"]:
        """Return the errors of `joints_px` in hand sizes. A hand size is the longer side of the labeled joints' box."""
        errors_px = np.linalg.norm(joints_px - self.joints_px, axis=1)
        return errors_px[np.isfinite(self.joints_px[:, 0])] * HAND_BOX_SCALE / max(self.box_px[2:] - self.box_px[:2])


def read_labeled_images(file: Path) -> list[LabeledImage]:
    """Read a JSON list of `file` (a relative path), `side`, `joints_px`, `visible` (has a label) and `holds_object`."""
    return [
        LabeledImage(
            file.parent / record["file"],
            record["side"],
            np.where(np.array(record["visible"])[:, None], record["joints_px"], np.nan),
            record.get("holds_object", False),
        )
        for record in json.loads(file.read_bytes())
    ]


def score_photos(estimator: Estimator, photos: Sequence[LabeledImage]) -> dict[str, dict[str, Any]]:
    """Return the percentage of correct keypoints (PCK) given each hand's box, for all hands and for grasping ones.

    An `estimator` that detects hands also predicts the side. Any other receives the side from the label.
    """
    passes_side = not estimator.detects
    pairs = [(x, estimator(x.path, x.box_px, x.side if passes_side else None).hands[0]) for x in photos]
    subsets = {"all": pairs, "holding": [(label, hand) for label, hand in pairs if label.holds_object]}
    scores = {}
    for name, subset in subsets.items():
        if not subset:
            continue
        side_accuracy = _compute_percent([label.side == hand.side for label, hand in subset])
        center_errors = [label.compute_normalized_errors(label.box_px.reshape(2, 2).mean(0)) for label, _ in subset]
        scores[name] = {
            "hands": len(subset),
            **_compute_pck([label.compute_normalized_errors(hand.joints_px) for label, hand in subset]),
            "sides_right_percent": None if passes_side else side_accuracy,
            "box_centre": _compute_pck(center_errors),
        }
    return scores


def compute_recall_percent(estimator: Estimator, images: Sequence[LabeledImage]) -> float:
    """Return the percentage of labeled hands that a prediction without boxes matches at `RECALL_IOU_THRESHOLD`."""

    def is_detected(image: LabeledImage) -> bool:
        boxes_px = (compute_bounding_box(hand.joints_px, HAND_BOX_SCALE) for hand in estimator(image.path).hands)
        return any(compute_iou(box_px, image.box_px) >= RECALL_IOU_THRESHOLD for box_px in boxes_px)

    return _compute_percent(list(map(is_detected, images)))


def compute_false_positive_percent(estimator: Estimator, paths: Sequence[Path]) -> float:
    """Return the percentage of the images at `paths`, which show no hand, for which `estimator` reports one."""
    return _compute_percent([bool(estimator(path).hands) for path in paths])


def _compute_pck(errors: list[ndarray]) -> dict[str, float]:
    all_errors = np.hstack(errors)
    return {f"within_{threshold}_percent": _compute_percent(all_errors <= threshold) for threshold in PCK_THRESHOLDS}


def _compute_percent(flags: Sequence[bool] | ndarray) -> float:
    return 100 * float(np.mean(flags))
