"""Eqs. 5-7. Every layer is supervised (Sec. 3.3), so each term is a sum over layers and a mean over the batch."""

from dataclasses import dataclass, fields, replace

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lcp_core.errors import InputError, require_non_negative_fields
from lcp_core.geometry.boxes import compute_box_size_px
from lcp_core.hand.joints import Side
from lcp_core.hand.model import HandMesh, HandModel
from lcp_core.model.branch import BranchOutput
from lcp_core.model.lcp import Output
from lcp_core.targets import HandTargets, Targets, TwoHandTargets

type LossTerms = dict[str, Float[Tensor, "layer batch"]]


@dataclass(frozen=True)
class LossWeights:
    """The defaults are the paper's λ (Sec. 3.5)."""

    pose: float = 10
    shape: float = 0.1
    vertices: float = 10_000
    joints: float = 10_000
    joints_2d: float = 250
    keypoints_2d: float = 300
    squared: bool = True
    """Interpret "L2" as the mean squared error, or else as the mean Euclidean distance."""
    vertex_count: int | None = None
    """Subsample the mesh to this many vertices, for speed."""

    def __post_init__(self) -> None:
        require_non_negative_fields(self)


def compute_box_normalized_l1(
    predicted_px: Tensor, target_px: Tensor, box_px: Tensor, point_mask: Tensor | None = None
) -> Tensor:
    """Compute the mean absolute error in widths and heights of `box_px`. Points outside `point_mask` count as zero."""
    errors = ((predicted_px - target_px) / compute_box_size_px(box_px)).abs()
    return (errors if point_mask is None else errors * point_mask[..., None]).mean((-2, -1))


class LCPLoss(nn.Module):
    """Returns each weighted term by name. Their sum is L_total of Eq. 5."""

    weights_type = LossWeights
    """`weights` is converted to this type. A nonzero weight that it lacks is an error."""

    def __init__(self, hand_model: HandModel, weights: LossWeights = LossWeights()) -> None:
        super().__init__()
        names = {field.name for field in fields(self.weights_type)}
        if unsupported_names := [name for name, value in vars(weights).items() if value and name not in names]:
            raise InputError(f"{type(self).__name__} has no term for the loss weights {', '.join(unsupported_names)}")
        self.weights = self.weights_type(**{name: value for name, value in vars(weights).items() if name in names})
        self.hand_model = hand_model.subsample_vertices(weights.vertex_count) if weights.vertex_count else hand_model

    def extra_repr(self) -> str:
        return repr(self.weights)

    def forward(self, output: Output, targets: Targets) -> dict[str, Tensor]:
        hand_terms = self.mask_hand_terms(self.compute_hand_terms(output["hand"], targets), targets)
        return self.apply_weights(hand_terms | self.compute_object_terms(output, targets))

    def apply_weights(self, terms: LossTerms) -> dict[str, Tensor]:
        return {name: getattr(self.weights, name) * term.sum(0).mean() for name, term in terms.items()}

    def compute_hand_terms(self, hand: BranchOutput, targets: Targets | HandTargets) -> LossTerms:
        """Compute Eq. 6."""
        meshes = self.hand_model(hand.rotations, hand.shape), self.hand_model(targets.rotations, targets.shape)
        return self.compute_terms_from_meshes(hand, targets, *meshes)

    def compute_terms_from_meshes(
        self,
        hand: BranchOutput,
        targets: Targets | HandTargets,
        mesh: HandMesh,
        target_mesh: HandMesh,
        joint_mask: Tensor | None = None,
    ) -> LossTerms:
        """Compute Eq. 6 from the meshes of `hand` and `targets`. `joint_mask` selects the labeled 2D joints."""
        assert hand.rotations is not None and hand.shape is not None
        terms = {
            "pose": self.compute_l2(hand.rotations.flatten(-2), targets.rotations.flatten(-2)),  # θ
            "shape": self.compute_l2(hand.shape[..., None, :], targets.shape[..., None, :]),  # β
            "vertices": self.compute_l2(mesh.vertices_m, target_mesh.vertices_m),  # V
            "joints": self.compute_l2(mesh.joints_m, target_mesh.joints_m),  # J
        }
        if hand.points_px is not None:  # J^h
            terms["joints_2d"] = compute_box_normalized_l1(hand.points_px, targets.joints_px, hand.box_px, joint_mask)
        return terms

    def mask_hand_terms(self, terms: LossTerms, targets: Targets) -> LossTerms:
        """Zero `terms` for crops that contain no right hand, if `targets` has class targets."""
        if not targets.class_targets:
            return terms
        return {name: term * targets.class_targets.is_hand_class("right") for name, term in terms.items()}

    def compute_object_terms(self, output: Output, targets: Targets) -> LossTerms:
        """Compute Eq. 7."""
        terms = self.select_min_loss_symmetry(self.compute_terms_per_symmetry(output, targets))
        return {name: term * targets.has_object for name, term in terms.items()}

    def compute_terms_per_symmetry(self, output: Output, targets: Targets) -> dict[str, Tensor]:
        points_px, box_px = output["object"].points_px, output["object"].box_px[:, None]
        assert points_px is not None
        return {"keypoints_2d": compute_box_normalized_l1(points_px[:, :, None], targets.keypoints_px, box_px)}  # J^o

    def select_min_loss_symmetry(self, terms: dict[str, Float[Tensor, "layer batch symmetry"]]) -> LossTerms:
        """Select, for each sample, the one symmetry that minimizes the weighted sum of `terms` over all layers."""
        cost = torch.stack([getattr(self.weights, name) * term.sum(0) for name, term in terms.items()]).sum(0)
        indices = cost.argmin(1)[None, :, None]
        return {name: term.take_along_dim(indices, 2)[..., 0] for name, term in terms.items()}

    def compute_l2(self, predicted: Float[Tensor, "layer batch n d"], target: Float[Tensor, "batch n d"]) -> Tensor:
        error = predicted - target
        return error.square().mean((-2, -1)) if self.weights.squared else error.norm(dim=-1).mean(-1)


class TwoHandLoss(LCPLoss):
    """Eq. 5 for two hands: the sum of Eq. 6 over both."""

    def forward(self, output: Output, targets: TwoHandTargets) -> dict[str, Tensor]:  # type: ignore[override]
        first, second = (self.apply_weights(self.compute_side_terms(output, *entry)) for entry in targets.items())
        return {name: first[name] + second[name] for name in first}

    def compute_side_terms(self, output: Output, side: Side, targets: HandTargets) -> LossTerms:
        """Compute Eq. 6 for `side`. 2D errors are relative to the target box, which the model cannot enlarge."""
        return self.compute_hand_terms(replace(output[side], box_px=targets.box_px), targets)
