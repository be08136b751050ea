import math

import pytest
import torch

from lcp_core.extensions.auxiliary_loss import compute_joint_heatmap_loss, compute_object_coordinate_loss
from lcp_core.targets import DenseTargets


def test_dense_losses_match_closed_form():
    surface_obj_m = torch.zeros(1, 6, 4)
    surface_obj_m[0, 5] = torch.tensor([0.3, 0.6, 0.9, 1])
    T_box_obj = torch.stack([torch.eye(3, 4), -torch.eye(3, 4)])[None]
    targets = DenseTargets(torch.tensor([2.0, 1]).expand(1, 21, 2), surface_obj_m, T_box_obj)
    features = torch.zeros(1, 24, 2, 3)
    assert compute_joint_heatmap_loss(features, targets).item() == pytest.approx(math.log(6))
    features[0, :, 1, 2] = 0.3
    assert compute_joint_heatmap_loss(features, targets).item() < math.log(6)
    assert compute_object_coordinate_loss(features[:, :3], targets)[0].tolist() == pytest.approx([0.3, 0.9])
