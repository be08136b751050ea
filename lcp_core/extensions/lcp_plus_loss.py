"""The loss of LCP+: Eqs. 5-7 with partial labels, the dense heads, classification and joint confidence."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from lcp_core.extensions.auxiliary_loss import (
    AuxiliaryLoss,
    AuxiliaryLossWeights,
    compute_heatmap_loss,
    compute_heatmap_loss_per_symmetry,
    compute_object_coordinate_loss,
)
from lcp_core.extensions.lcp_plus import CONFIDENCE_RADIUS
from lcp_core.geometry.boxes import HAND_BOX_SCALE, compute_box_size_px, compute_square_boxes
from lcp_core.hand.model import HandModel
from lcp_core.losses import LossTerms, LossWeights, compute_box_normalized_l1
from lcp_core.model.lcp import Output
from lcp_core.model.roi import pixels_to_grid
from lcp_core.targets import IGNORE_INDEX, Targets


@dataclass(frozen=True)
class LCPPlusLossWeights(AuxiliaryLossWeights):
    """The weights of the paper's terms, the auxiliary terms, and those that only LCP+ has."""

    keypoint_heatmap: float = 0
    """The cross-entropy of the object's keypoint heatmaps."""
    segmentation: float = 0
    """The cross-entropy of the part segmentation."""
    handedness: float = 0
    """The cross-entropy of the hand's class: right, left or no hand."""
    object_class: float = 0
    """The cross-entropy of the object's class."""
    confidence: float = 0
    """The binary cross-entropy of each joint's confidence."""


class LCPPlusLoss(AuxiliaryLoss):
    """2D errors are relative to the extent of the target points, since the model predicts its own boxes."""

    weights_type = LCPPlusLossWeights

    def __init__(self, hand_model: HandModel, weights: LossWeights, stride: int) -> None:
        super().__init__(hand_model, weights)
        self.stride = stride

    def forward(self, output: Output, targets: Targets) -> dict[str, Tensor]:
        assert targets.class_targets
        target_parts = targets.class_targets.segmentation.clamp(min=IGNORE_INDEX)
        segmentation = F.cross_entropy(output.maps["parts"], target_parts, ignore_index=IGNORE_INDEX, reduction="none")
        terms = self.compute_masked_hand_terms(output, targets) if "hand" in output.branches else {}
        terms |= self.compute_object_terms(output, targets)
        return self.apply_weights(terms | {"segmentation": segmentation.mean((1, 2))[None]})

    def compute_masked_hand_terms(self, output: Output, targets: Targets) -> LossTerms:
        """Compute the hand's terms, each masked where `targets` lacks its label.

        With 2D joints alone, the reprojection error trains the pose. A left hand trains the heatmaps and the
        handedness but no pose, since inference mirrors it first.
        """
        box_px = compute_square_boxes(targets.joints_px, HAND_BOX_SCALE)
        hand, masks, classes = replace(output["hand"], box_px=box_px), targets.label_masks, targets.class_targets
        assert masks and classes and targets.dense_targets and isinstance(targets.joints_m, Tensor)
        assert hand.points_px is not None and hand.confidence_logits is not None and hand.class_logits is not None

        mesh = self.hand_model(hand.rotations, hand.shape)
        target_mesh = self.hand_model(targets.rotations, targets.shape)
        terms = self.compute_terms_from_meshes(hand, targets, mesh, target_mesh, masks.joints_2d)
        terms = {name: term if name == "joints_2d" else term * masks.pose for name, term in terms.items()}
        centered_error = self.compute_l2(center_points(mesh.joints_m), center_points(targets.joints_m))
        terms["joints"] = torch.where(masks.joints_3d & ~masks.pose, centered_error, terms["joints"])
        projected_px = project_weak_perspective(mesh.joints_m, targets.joints_px, masks.joints_2d)
        reprojection_error = compute_box_normalized_l1(projected_px, targets.joints_px, box_px, masks.joints_2d)
        terms["joints_2d"] = terms["joints_2d"] + reprojection_error * ~masks.joints_3d

        distances = ((hand.points_px - targets.joints_px) / compute_box_size_px(box_px)).norm(dim=-1)
        is_accurate = (distances < CONFIDENCE_RADIUS).float()
        cross_entropy = F.binary_cross_entropy_with_logits(hand.confidence_logits, is_accurate, reduction="none")
        terms["confidence"] = (cross_entropy * masks.joints_2d).mean(-1)

        has_hand = classes.is_hand_class("right") | classes.is_hand_class("left")
        joints_cells = targets.dense_targets.joints_cells
        heatmap_loss = compute_heatmap_loss(output.maps["hand heatmaps"], joints_cells, masks.joints_2d)
        handedness_loss = _compute_class_loss(hand.class_logits, classes.hand_class)
        presence_loss = -hand.class_logits.log_softmax(-1)[..., :2].logsumexp(-1)
        return self.mask_hand_terms(terms, targets) | {
            "joint_heatmap": (heatmap_loss * has_hand)[None],
            "handedness": torch.where(has_hand & ~masks.handedness, presence_loss, handedness_loss),
        }

    def compute_object_terms(self, output: Output, targets: Targets) -> LossTerms:
        terms, logits = super().compute_object_terms(output, targets), output["object"].class_logits
        assert targets.class_targets and logits is not None
        return terms | {"object_class": _compute_class_loss(logits, targets.class_targets.object_class)}

    def compute_terms_per_symmetry(self, output: Output, targets: Targets) -> dict[str, Tensor]:
        points_px, maps, dense_targets = output["object"].points_px, output.maps, targets.dense_targets
        assert dense_targets and points_px is not None
        box_px = compute_square_boxes(targets.keypoints_px[:, 0])[:, None]
        keypoints_cells = pixels_to_grid(targets.keypoints_px, self.stride)
        return {
            "keypoints_2d": compute_box_normalized_l1(points_px[:, :, None], targets.keypoints_px, box_px),
            "object_coordinates": compute_object_coordinate_loss(maps["object coordinates"], dense_targets)[None],
            "keypoint_heatmap": compute_heatmap_loss_per_symmetry(maps["object heatmaps"], keypoints_cells)[None],
        }


def center_points(points: Float[Tensor, "*batch point dim"]) -> Float[Tensor, "*batch point dim"]:
    return points - points.mean(-2, keepdim=True)


def project_weak_perspective(
    joints_m: Float[Tensor, "layer batch 21 3"], target_px: Float[Tensor, "batch 21 2"], mask: Bool[Tensor, "batch 21"]
) -> Float[Tensor, "layer batch 21 2"]:
    """Project `joints_m` orthographically, to the centroid and RMS radius of the `target_px` that `mask` selects."""
    weights = (mask + 1e-6)[..., None]
    weights = weights / weights.sum(-2, keepdim=True)

    def compute_moments(points: Tensor) -> tuple[Tensor, Tensor]:
        centroid = (weights * points).sum(-2, keepdim=True)
        return centroid, ((weights * (points - centroid).square()).sum((-2, -1), keepdim=True) + 1e-8).sqrt()

    (centroid_m, radius_m), (centroid_px, radius_px) = compute_moments(joints_m[..., :2]), compute_moments(target_px)
    return centroid_px + (joints_m[..., :2] - centroid_m) * radius_px / radius_m


def _compute_class_loss(logits: Float[Tensor, "layer batch class"], target: Tensor) -> Float[Tensor, "layer batch"]:
    return torch.stack([F.cross_entropy(x, target, ignore_index=IGNORE_INDEX, reduction="none") for x in logits])
