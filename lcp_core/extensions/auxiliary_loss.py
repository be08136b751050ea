"""Auxiliary losses, which speed up training and add no parameters to the network.

Learned queries converge slowly, because the feature map has no signal for their attention until they attend
to the correct cells. So some of its channels are supervised directly: 21 as joint heatmaps, and three as the object
coordinates of each cell. LCP+ trains its dense heads with the same two losses.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lcp_core.hand.joints import Side
from lcp_core.hand.model import HandMesh
from lcp_core.losses import LCPLoss, LossTerms, LossWeights, TwoHandLoss
from lcp_core.model.backbones import FEATURE_MAP_BY_SIDE
from lcp_core.model.branch import BranchOutput
from lcp_core.model.lcp import Output
from lcp_core.targets import DenseTargets, HandTargets, JointHeatmapTargets, Targets

JOINT_CHANNELS, OBJECT_CHANNELS = slice(0, 21), slice(21, 24)
LOGIT_GAIN = 4.0  # keeps the heatmap channels at the scale of the others
HEATMAP_STD_CELLS = 0.6


@dataclass(frozen=True)
class AuxiliaryLossWeights(LossWeights):
    """The paper's weights, and those of the auxiliary terms."""

    local_joints: float = 0
    """The 3D joints in the wrist's frame, where an error in the wrist rotation cannot dominate them."""
    joint_heatmap: float = 0
    """The cross-entropy of the joint heatmaps."""
    object_coordinates: float = 0
    """The L1 error of the object coordinates of each cell."""


def compute_joint_heatmap_loss(
    features: Float[Tensor, "batch dim height width"], targets: DenseTargets | JointHeatmapTargets
) -> Float[Tensor, " batch"]:
    return compute_heatmap_loss(LOGIT_GAIN * features[:, JOINT_CHANNELS].float(), targets.joints_cells)


def compute_heatmap_loss(
    logits: Float[Tensor, "batch point height width"],
    points_cells: Float[Tensor, "batch point 2"],
    point_mask: Bool[Tensor, "batch point"] | None = None,
) -> Float[Tensor, " batch"]:
    return compute_heatmap_loss_per_symmetry(logits, points_cells[:, None], point_mask)[:, 0]


def compute_heatmap_loss_per_symmetry(
    logits: Float[Tensor, "batch point height width"],
    points_cells: Float[Tensor, "batch symmetry point 2"],
    point_mask: Bool[Tensor, "batch point"] | None = None,
) -> Float[Tensor, "batch symmetry"]:
    """Compute the cross-entropy between each channel of `logits` and a Gaussian at its entry of `points_cells`.

    The Gaussian is separable into rows and columns, so the 2D target is never materialized.
    """
    column_weights, row_weights = (
        (-((torch.arange(size, device=logits.device) - mean[..., None]) ** 2) / (2 * HEATMAP_STD_CELLS**2)).softmax(-1)
        for size, mean in zip(logits.shape[:1:-1], points_cells.transpose(1, 2).unbind(-1), strict=True)
    )
    losses = -((row_weights @ logits.flatten(2).log_softmax(-1).reshape_as(logits)) * column_weights).sum(-1)
    return (losses if point_mask is None else losses * point_mask[..., None]).mean(1)


def compute_object_coordinate_loss(
    coordinates: Float[Tensor, "batch 3 height width"], targets: DenseTargets
) -> Float[Tensor, "batch symmetry"]:
    """Compute the mean absolute error of `coordinates`, over the cells in which the object is visible."""
    is_visible = targets.surface_obj_m[:, None, :, 3]
    target_coordinates = (targets.T_box_obj.flatten(1, 2) @ targets.surface_obj_m.mT).unflatten(1, (-1, 3))
    errors = (coordinates[:, None].float().flatten(3) - target_coordinates).abs().mean(2)
    return (errors * is_visible).sum(-1) / is_visible.sum(-1).clamp(min=1)


class AuxiliaryLoss(LCPLoss):
    """Eqs. 5-7, and each auxiliary term that has a nonzero weight. The dense terms need `dense_targets`."""

    weights_type: type[LossWeights] = AuxiliaryLossWeights
    weights: AuxiliaryLossWeights

    def forward(self, output: Output, targets: Targets) -> dict[str, Tensor]:
        terms = self.compute_hand_terms(output["hand"], targets) | self.compute_heatmap_terms(output, "hand", targets)
        return self.apply_weights(self.mask_hand_terms(terms, targets) | self.compute_object_terms(output, targets))

    def compute_terms_from_meshes(
        self,
        hand: BranchOutput,
        targets: Targets | HandTargets,
        mesh: HandMesh,
        target_mesh: HandMesh,
        joint_mask: Tensor | None = None,
    ) -> LossTerms:
        terms = super().compute_terms_from_meshes(hand, targets, mesh, target_mesh, joint_mask)
        if self.weights.local_joints:
            assert hand.rotations is not None
            local_joints_m = mesh.joints_m @ hand.rotations[:, :, 0]
            terms["local_joints"] = self.compute_l2(local_joints_m, target_mesh.joints_m @ targets.rotations[:, 0])
        return terms

    def compute_heatmap_terms(self, output: Output, map_name: str, targets: Targets | HandTargets) -> LossTerms:
        if not (targets.dense_targets and self.weights.joint_heatmap):
            return {}
        return {"joint_heatmap": compute_joint_heatmap_loss(output.maps[map_name], targets.dense_targets)[None]}

    def compute_terms_per_symmetry(self, output: Output, targets: Targets) -> dict[str, Tensor]:
        terms = super().compute_terms_per_symmetry(output, targets)
        if targets.dense_targets and self.weights.object_coordinates:
            coordinates = output.maps["object"][:, OBJECT_CHANNELS]
            terms["object_coordinates"] = compute_object_coordinate_loss(coordinates, targets.dense_targets)[None]
        return terms


class TwoHandAuxiliaryLoss(TwoHandLoss, AuxiliaryLoss):  # type: ignore[misc]
    """`TwoHandLoss` with the auxiliary terms of each hand. The heatmap term needs a feature map for each hand."""

    def compute_side_terms(self, output: Output, side: Side, targets: HandTargets) -> LossTerms:
        terms = super().compute_side_terms(output, side, targets)
        return terms | self.compute_heatmap_terms(output, FEATURE_MAP_BY_SIDE[side], targets)
