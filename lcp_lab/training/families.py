"""The family table: the dataset and the loss that train each model family."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import nn

from data_prep.loading.crop_dataset import CropDataset, TwoHandCropDataset
from lcp_core.extensions.auxiliary_loss import AuxiliaryLoss, TwoHandAuxiliaryLoss
from lcp_core.extensions.lcp_plus_loss import LCPPlusLoss, LCPPlusLossWeights
from lcp_core.hand.model import HandModel
from lcp_core.presets import Family


@dataclass(frozen=True)
class FamilySpec:
    """How one model family is trained."""

    crop_dataset: type[CropDataset] | None
    """The dataset without an echo buffer; None if the loss needs the targets that only the echo buffer provides."""
    build_loss: Callable[[HandModel, LCPPlusLossWeights, int], nn.Module]
    """Takes the hand model, the loss weights and the stride of the feature maps."""
    unused_settings: Mapping[str, str]
    """The settings that the family's model, loss and predictor never read, each with the reason."""
    requires_both_hands: bool = False
    """Every sample must have both hands. The echo buffer, which holds one hand per sample, cannot be used."""
    supports_partial_labels: bool = False


_LCP_PLUS_SETTINGS = dict.fromkeys(
    ("loss.keypoint_heatmap", "loss.segmentation", "loss.handedness", "loss.object_class", "loss.confidence"),
    "only the loss of LCP+ has this term",
) | {"view.tta_rotation_count": "only LCP+ predicts with test-time augmentation"}
_OBJECT_SETTINGS = dict.fromkeys(
    (
        *("symmetries", "shape_symmetries", "loss.keypoints_2d", "loss.object_coordinates"),
        *("view.object_box", "view.object_pose", "model.object_context_boxes"),
    ),
    "a two-hand model has no object branch",
)

_TWO_HAND_SPEC = FamilySpec(
    TwoHandCropDataset,
    lambda hand_model, weights, stride: TwoHandAuxiliaryLoss(hand_model, weights),
    _LCP_PLUS_SETTINGS | _OBJECT_SETTINGS | {"model.masking": "a two-hand model has no attention mask"},
    requires_both_hands=True,
)

FAMILY_SPECS = {
    Family.HAND_OBJECT: FamilySpec(
        CropDataset, lambda hand_model, weights, stride: AuxiliaryLoss(hand_model, weights), _LCP_PLUS_SETTINGS
    ),
    Family.TWO_HANDS: _TWO_HAND_SPEC,
    Family.BOX_FREE: _TWO_HAND_SPEC,
    Family.LCP_PLUS: FamilySpec(None, LCPPlusLoss, {}, supports_partial_labels=True),
}
