import math

import pytest
import roma
import torch

from lcp_core.errors import InputError
from lcp_core.extensions.auxiliary_loss import AuxiliaryLoss, AuxiliaryLossWeights
from lcp_core.extensions.lcp_plus_loss import LCPPlusLossWeights
from lcp_core.hand.open_hand import open_hand
from lcp_core.losses import LCPLoss, TwoHandLoss
from lcp_core.model.branch import BranchOutput
from lcp_core.model.lcp import Output
from lcp_core.targets import Targets

LAYER_COUNT = 2
BOX_PX = torch.tensor([[0.0, 0, 100, 50]])
TARGETS = Targets(
    rotations=torch.eye(3).expand(1, 16, 3, 3),
    shape=torch.zeros(1, 10),
    joints_px=torch.zeros(1, 21, 2),
    keypoints_px=torch.zeros(1, 1, 21, 2),
    has_object=torch.tensor([True]),
)
ROTATED_WRIST = TARGETS.rotations.clone()
ROTATED_WRIST[0, 0] = roma.rotvec_to_rotmat(torch.tensor([0, 0, math.pi]))  # negates x and y


def compute_terms(targets=TARGETS, loss=None, keypoints_px=0.0, **hand_overrides):
    fields = {"rotations": TARGETS.rotations, "shape": TARGETS.shape, "points_px": TARGETS.joints_px} | hand_overrides
    branches = {
        "hand": BranchOutput(BOX_PX, **{name: x.expand(LAYER_COUNT, *x.shape) for name, x in fields.items()}),
        "object": BranchOutput(BOX_PX, torch.zeros(LAYER_COUNT, 1, 21, 2) + keypoints_px),
    }
    terms = (loss or LCPLoss(open_hand()))(Output(branches, {}), targets)
    return {name: term.item() for name, term in terms.items()}


def test_ground_truth_has_zero_loss_in_all_six_terms():
    names = ["pose", "shape", "vertices", "joints", "joints_2d", "keypoints_2d"]
    assert compute_terms() == pytest.approx(dict.fromkeys(names, 0), abs=1e-6)


def test_2d_terms_are_box_normalized_l1():
    terms = compute_terms(points_px=TARGETS.joints_px + 10, keypoints_px=-5.0)  # 10 px is 0.1 widths and 0.2 heights
    assert terms["joints_2d"] == pytest.approx(LAYER_COUNT * 250 * 0.15)
    assert terms["keypoints_2d"] == pytest.approx(LAYER_COUNT * 300 * 0.075)


def test_3d_terms_are_mean_squared_errors():
    terms, rest_mesh = compute_terms(rotations=ROTATED_WRIST), open_hand()(TARGETS.rotations, TARGETS.shape)
    assert terms["pose"] == pytest.approx(LAYER_COUNT * 10 * 8 / (16 * 9))
    for name, points_m in (("joints", rest_mesh.joints_m), ("vertices", rest_mesh.vertices_m)):
        mean_squared_error = (2 * points_m[0, :, :2]).square().sum(1).mean().item() / 3
        assert terms[name] == pytest.approx(LAYER_COUNT * 1e4 * mean_squared_error, rel=1e-4)
    assert compute_terms(shape=TARGETS.shape + 2)["shape"] == pytest.approx(LAYER_COUNT * 0.1 * 4)


def test_all_layers_share_one_symmetry():
    targets = TARGETS._replace(keypoints_px=torch.stack([TARGETS.joints_px, TARGETS.joints_px + 10], 1))
    assert compute_terms(targets, keypoints_px=10.0)["keypoints_2d"] == 0
    keypoints_px = torch.tensor([0.0, 10.0]).view(LAYER_COUNT, 1, 1, 1)  # each layer matches a different symmetry
    assert compute_terms(targets, keypoints_px=keypoints_px)["keypoints_2d"] == pytest.approx(300 * 0.15)


def test_sample_without_object_has_no_object_loss():
    assert compute_terms(TARGETS._replace(has_object=torch.tensor([False])), keypoints_px=40.0)["keypoints_2d"] == 0


def test_local_joints_term_ignores_wrist_rotation():
    loss = AuxiliaryLoss(open_hand(), AuxiliaryLossWeights(local_joints=1, squared=False))
    assert compute_terms(loss=loss, rotations=ROTATED_WRIST)["local_joints"] < 1e-6


def test_zero_auxiliary_weights_give_paper_loss():
    expected = compute_terms(rotations=ROTATED_WRIST, keypoints_px=3.0)
    for loss in (AuxiliaryLoss(open_hand()), LCPLoss(open_hand(), LCPPlusLossWeights())):
        assert compute_terms(loss=loss, rotations=ROTATED_WRIST, keypoints_px=3.0) == expected


@pytest.mark.parametrize(
    ("loss_type", "name"), [(LCPLoss, "local_joints"), (TwoHandLoss, "joint_heatmap"), (AuxiliaryLoss, "handedness")]
)
def test_weight_of_missing_term_is_rejected(loss_type, name):
    with pytest.raises(InputError, match=f"{loss_type.__name__} has no term.*{name}"):
        loss_type(open_hand(), LCPPlusLossWeights(**{name: 1}))
