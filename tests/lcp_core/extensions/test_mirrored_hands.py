import pytest
import torch

from lcp_core.hand.joints import SIDES
from tests.small_models import IMAGE, TWO_HAND_BOXES, build_small_model


@pytest.mark.parametrize("box_free", [True, False], ids=["box-free", "input boxes"])
def test_mirrored_image_swaps_hands(box_free):
    model = build_small_model("lcp-box-free-tiny", box_free=box_free)
    for weight in model.backbone.cross_stream_convs.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    boxes = {"right": torch.tensor([[3.0, 30, 29, 62]] * 2), "left": torch.tensor([[33.0, 4, 59, 30]] * 2)}  # 63 - x
    output = model(IMAGE, TWO_HAND_BOXES, need_weights=True)
    mirrored_output = model(IMAGE.flip(-1), boxes, need_weights=True)
    assert not torch.allclose(output["right"].rotations, output["left"].rotations)
    for side, other_side in (SIDES, SIDES[::-1]):
        hand, mirrored_hand = output[side], mirrored_output[other_side]
        torch.testing.assert_close(
            mirrored_hand.points_px, hand.points_px * torch.tensor([-1, 1]) + torch.tensor([63, 0])
        )
        torch.testing.assert_close(mirrored_hand.rotations, hand.rotations)
        torch.testing.assert_close(mirrored_hand.box_px[:, 0], 63 - hand.box_px[:, 2])
        torch.testing.assert_close(mirrored_hand.attention[-1].weights, hand.attention[-1].weights.flip(-1))
