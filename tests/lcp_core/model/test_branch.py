import torch

from lcp_core.hand.joints import SIDES
from lcp_core.model.branch import BoxAroundJoints
from tests.small_models import IMAGE, TWO_HAND_BOXES, build_small_model


def test_predicted_box_encloses_joints_with_minimum_size():
    joints_px = torch.tensor([[[10.0, 30], [30, 30], [20, 32]]], requires_grad=True)
    box_px = BoxAroundJoints()(joints_px, torch.tensor([[0.0, 0, 64, 64]]))
    torch.testing.assert_close(box_px, torch.tensor([[9.0, 27, 31, 35]]))  # 20 × 1.1 wide, and 64 / 8 high
    assert not box_px.requires_grad


def test_box_free_branch_uses_context_joints_and_ignores_input_boxes():
    model = build_small_model("lcp-box-free")
    for side in SIDES:
        torch.nn.init.normal_(model.branches[side].heads[1].points.bias, std=0.2)
    output, output_with_boxes = model(IMAGE, need_weights=True), model(IMAGE, TWO_HAND_BOXES, need_weights=True)
    for side in SIDES:
        assert [layer.box_px is None for layer in output[side].attention] == [True, True, False, False, False]
        low, high = output[side].points_px[1].amin(1), output[side].points_px[1].amax(1)
        expected = torch.cat([low - (high - low) / 20, high + (high - low) / 20], 1)
        torch.testing.assert_close(output[side].attention[2].box_px, expected)
        assert torch.equal(output[side].points_px, output_with_boxes[side].points_px)
