from dataclasses import replace

import pytest
import torch

from lcp_core import LCP
from lcp_core.errors import InputError
from lcp_core.model.heads import HAND_QUERIES, OBJECT_QUERIES
from lcp_core.model.lcp import LCPNetwork
from lcp_core.presets import TINY
from tests.small_models import BOXES, IMAGE, build_small_model


def count_parameters(module):
    return sum(p.numel() for p in module.parameters())


def test_full_model_matches_paper_size_and_shapes():
    model = LCP.from_preset("lcp-cfm", pretrained=False).eval()
    assert count_parameters(model) == pytest.approx(45.36e6, rel=0.02)
    assert count_parameters(model.backbone) - count_parameters(model.backbone.fusion_conv) == 34_974_272  # HFL-Net's
    with torch.no_grad():
        output = model(IMAGE, BOXES, need_weights=True)
    assert output.maps["context"].shape == (2, 256, 16, 16)
    assert output["hand"].rotations.shape == (4, 2, 16, 3, 3) and output["hand"].shape.shape == (4, 2, 10)
    for name, query_count in (("hand", 38), ("object", 21)):
        assert output[name].points_px.shape == (4, 2, 21, 2)
        shapes = [layer.weights.shape for layer in output[name].attention]
        assert shapes == [(2, 8, query_count, 16, 16)] + [(2, 8, query_count, 32, 32)] * 3
    assert (len(HAND_QUERIES), len(OBJECT_QUERIES)) == (38, 21)


def test_plain_network_matches_preset_model():
    model = build_small_model("lcp")
    network = LCPNetwork(model.backbone, list(model.branches.values()))
    assert torch.equal(network(IMAGE, BOXES)["hand"].points_px, model(IMAGE, BOXES)["hand"].points_px)


@pytest.mark.parametrize("changes", [{}, {"masking": "product"}, {"rotation": "axis-angle"}], ids=str)
def test_degenerate_boxes_give_finite_outputs_and_gradients(changes):
    model = LCP.from_config(replace(TINY, **changes), pretrained=False)
    boxes_px = torch.tensor([[200.0, 200, 260, 260], [9, 9, 9, 9]])  # outside the crop, and empty
    output = model(IMAGE, {"hand": boxes_px, "object": boxes_px})
    (output["object"].points_px.sum() + output["hand"].rotations.sum()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
    assert output["object"].points_px.isfinite().all() and output["hand"].points_px.isfinite().all()


def test_product_masking_leaks_attention_outside_box():
    model = LCP.from_config(replace(TINY, masking="product"), pretrained=False)
    weights = model(IMAGE, BOXES, need_weights=True)["object"].attention[0].weights
    assert weights[..., :3, :].sum((-2, -1)).min() > 0.01


def test_hand_is_independent_of_need_weights_and_object_box():
    model = LCP.from_preset("lcp-tiny", pretrained=False).eval()
    fused_output, unfused_output = model(IMAGE, {"hand": BOXES["hand"]}), model(IMAGE, BOXES, need_weights=True)
    assert list(fused_output.branches) == ["hand"] and fused_output["hand"].attention == ()
    torch.testing.assert_close(fused_output["hand"].points_px, unfused_output["hand"].points_px, atol=1e-4, rtol=0)


def test_layer_without_head_is_rejected():
    model = build_small_model("lcp-box-free")
    layers = model.branches["right"].region_layers
    layers.append(layers[0])
    with pytest.raises(InputError, match="needs one for each layer"):
        model(IMAGE)
