"""The hand detector's loss: center classification, and regression of the offset and the log size."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data_prep.loading.patch_dataset import INCOMPLETE_HAND_SCALE
from data_prep.sample import Part
from lcp_core.extensions.hand_detector import REFERENCE_SIZE_PX, STRIDE, DetectorOutput
from lcp_core.geometry.boxes import HAND_BOX_SCALE, compute_box_size_px, compute_square_boxes
from lcp_core.model.roi import compute_cell_centers, pixels_to_grid
from lcp_core.targets import IGNORE_INDEX, IGNORED_REGION, Targets

POSITIVE_RADIUS, NEGATIVE_RADIUS = 0.2, 0.4
"""Distances from the hand's center, in hand sizes. Cells within the first are positive, beyond the second negative."""


class DetectorLoss(nn.Module):
    """Uses unweighted cross-entropy, so that a score is a probability. Cells on unlabeled hands are ignored."""

    def forward(self, output: DetectorOutput, targets: Targets) -> dict[str, Tensor]:
        assert targets.class_targets and targets.label_masks
        logits, offsets, log_sizes = (x.flatten(2).mT for x in output)
        segmentation, grid_size = targets.class_targets.segmentation, targets.class_targets.segmentation.shape[-1]
        box_px = compute_square_boxes(targets.joints_px, HAND_BOX_SCALE)
        size_px = compute_box_size_px(box_px)[..., 0]
        center_cells = pixels_to_grid((box_px[:, :2] + box_px[:, 2:]) / 2, STRIDE)
        cell_positions = grid_size * compute_cell_centers(grid_size, grid_size, logits.device) - 0.5
        target_offsets = center_cells[:, None] - cell_positions
        distance_px = STRIDE * target_offsets.abs().amax(-1)

        has_hand = ~targets.class_targets.is_hand_class("no hand")[:, None]
        is_near = distance_px <= (POSITIVE_RADIUS * size_px).clamp(min=STRIDE / 2)
        is_positive = is_near & has_hand & (targets.class_targets.hand_class[:, None] != IGNORE_INDEX)
        is_unlabeled = (segmentation == int(Part.OTHER_HAND)) | (segmentation == IGNORED_REGION)
        is_ignored = F.max_pool2d(is_unlabeled.float(), 3, 1, 1).flatten(1) > 0
        # With only some of the joints, the box is too small: it gives no regression target, and a wider margin.
        joint_mask = targets.label_masks.joints_2d
        is_partial = joint_mask.any(1, keepdim=True) & ~joint_mask.all(1, keepdim=True)
        negative_radius_px = NEGATIVE_RADIUS * size_px * torch.where(is_partial, INCOMPLETE_HAND_SCALE, 1)
        is_negative = ~is_ignored & ~(has_hand & (is_near | (distance_px < negative_radius_px)))

        cross_entropy = F.binary_cross_entropy_with_logits(logits[..., 0], is_positive.float(), reduction="none")
        cell_weights = (is_positive & ~is_partial) / is_positive.sum(1, keepdim=True).clamp(min=1)
        offset_errors = (offsets - target_offsets).abs().sum(-1)
        size_errors = (log_sizes[..., 0] - torch.log(size_px / REFERENCE_SIZE_PX)).abs()
        return {
            "center": (cross_entropy * (is_positive | is_negative)).sum(1).mean(),
            "offset": (cell_weights * offset_errors * 8 * STRIDE / size_px).sum(1).mean(),
            "size": 6 * (cell_weights * size_errors).sum(1).mean(),
        }
