"""The thresholds of hand detection, box refinement and object search."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DetectionConfig:
    min_detection_score: float = 0.2
    max_detection_count: int | None = None
    """If set, only this many of the best detections are verified."""
    verification_batch_size: int = 16
    """Detections are verified in batches by descending score, until the second half of a batch has no hand."""
    nms_iou_threshold: float = 0.4
    """Non-maximum suppression (NMS) drops a detection that has at least this IoU with a better one."""
    initial_box_scale: float = 1.25
    """The first crop is larger than the detection, since the network takes a truncated hand for a smaller one."""
    min_verification_logit: float = 0.0
    """A detection is rejected after one crop if the mean logit of both networks' scores is below this."""
    mirror_prefetch_score: float = 0.8
    """From this detection score, the mirrored crop is in the first batch, which usually saves a forward pass."""
    min_initial_score: float = 0.2
    """A detection is also rejected if its hand score is below this before box refinement."""

    max_refinement_passes: int = 3
    """The most forward passes for one box. With 1, boxes are not refined."""
    convergence_fraction: float = 0.12
    """A box has converged when no edge moves by more than this fraction of its longer side."""
    min_refinement_iou: float = 0.3
    """Refinement stops at a box with a lower IoU with the initial one: it is following an error or another hand."""
    min_side_score: float = 0.9
    """Below this `side_score`, the next pass classifies the handedness again. Above it, only one side is run."""

    min_hand_score: float = 0.5
    score_logit_bias: float = -4.0
    """Added to a detected hand's logit, since most training crops contain a hand and most detections do not."""
    confidence_logit_weight: float = 5.0
    """The weight of the mean joint confidence in that logit."""
    dino_logit_bias: float = 2.0
    """Also added with the DINOv2 detector, which has fewer false positives. It was set on the validation data."""

    duplicate_distance_fraction: float = 0.25
    """Two hands are duplicates if their mean joint distance is below this fraction of the hand size."""
    duplicate_iou: float = 0.6
    """They are also duplicates if the IoU of their boxes exceeds this."""
    nested_confidence_ratio: float = 0.85
    """Of two nested hands, one is a duplicate if its mean joint confidence is below this fraction of the other's."""

    object_search_scale: float = 1.7
    """An object is searched for in each hand's box, and in that box scaled by this factor."""
    min_object_search_score: float = 0.3
    """Lower than `min_hand_score`, since the classifier's probability is divided among all objects."""
    min_object_score: float = 0.1
    """The threshold after the final pass. On renders, a higher one removed only true positives."""
