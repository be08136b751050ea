"""LCP+'s adaptive queries, and its losses against values computed by hand."""

import math

import numpy as np
import pytest
import torch

from lcp_core import LCP
from lcp_core.extensions.auxiliary_loss import HEATMAP_STD_CELLS, compute_heatmap_loss_per_symmetry
from lcp_core.extensions.lcp_plus import BOX_STD_MULTIPLE, HAND_ANCHORS, MAX_OBJECT_CLASSES, AdaptiveQueries
from lcp_core.extensions.lcp_plus_loss import LCPPlusLoss
from lcp_core.hand.open_hand import open_hand
from lcp_core.model.branch import BranchOutput
from lcp_core.model.lcp import Output
from lcp_core.targets import IGNORE_INDEX
from lcp_lab.training.recipes import PLUS_TINY_RECIPE, RECIPES
from tests.echo_batches import SAMPLE_COUNT, make_echo_batch


def test_query_is_initialized_from_the_features_at_its_heatmap_peak():
    queries, features = AdaptiveQueries("hand", HAND_ANCHORS, 8), torch.randn(1, 8, 4, 5)
    heatmaps = torch.zeros(1, 21, 4, 5)
    heatmaps[0, 8, 1, 3] = 50  # the index tip, in row 1 of 4 and column 3 of 5
    hidden_states, points, _ = queries({"hand": features, "hand heatmaps": heatmaps})
    assert points[0, 8].tolist() == pytest.approx([3.5 / 5 - 0.5, 1.5 / 4 - 0.5])
    torch.testing.assert_close(hidden_states[0, 17 + 8], queries.state_projection(features[0, :, 1, 3]))
    torch.testing.assert_close(hidden_states[0, 17], queries.state_projection(features[0].mean((1, 2))))


def test_box_of_bimodal_heatmaps_spans_both_modes():
    heatmaps = torch.zeros(1, 21, 4, 8)
    heatmaps[0, :, 1, [1, 5]] = 50  # a quarter of the map's width to each side of their mean
    maps = {"hand": torch.randn(1, 8, 4, 8), "hand heatmaps": heatmaps}
    _, points, corners = AdaptiveQueries("hand", HAND_ANCHORS, 8)(maps)
    x, y = 3.5 / 8 - 0.5, 1.5 / 4 - 0.5
    np.testing.assert_allclose(points[0], [[x, y]] * 21, atol=1e-6)
    np.testing.assert_allclose(corners[0], [[x - BOX_STD_MULTIPLE / 4, y], [x + BOX_STD_MULTIPLE / 4, y]], atol=1e-6)


def test_heatmap_loss_is_cross_entropy_with_a_gaussian():
    torch.manual_seed(0)
    logits, points = torch.randn(2, 3, 4, 6), 5 * torch.rand(2, 7, 3, 2)
    cells = torch.cartesian_prod(torch.arange(4.0), torch.arange(6.0)).flip(1)
    gaussians = (-(points[..., None, :] - cells).square().sum(-1) / (2 * HEATMAP_STD_CELLS**2)).softmax(-1)
    expected = -(gaussians * logits.flatten(2).log_softmax(-1)[:, None]).sum(-1).mean(-1)
    torch.testing.assert_close(compute_heatmap_loss_per_symmetry(logits, points), expected)


@pytest.mark.parametrize("name", ["lcp-plus-tiny", "dexycb-lcp-plus"])
@torch.no_grad()
def test_lcp_plus_keeps_shared_context_layer_and_mask_without_boxes(name):
    model = LCP.from_config(RECIPES[name].model, pretrained=False).eval()
    assert model.branches["hand"].context_layers[0] is model.branches["object"].context_layers[0]
    output = model(torch.rand(1, 3, 64, 64), need_weights=True)
    heatmaps = torch.zeros_like(output.maps["object heatmaps"])
    heatmaps[..., 2, 3] = 50  # with uniform heatmaps the box would be the whole crop
    context = model.branches["object"](output.maps | {"object heatmaps": heatmaps}, {}, True).attention[0]
    assert not context.attention_mask.all() and context.weights[0][..., ~context.attention_mask[0]].sum() == 0
    assert output["hand"].confidence_logits.shape[1:] == (1, 21)


def test_lcp_plus_loss_matches_closed_form(store):
    targets = make_echo_batch(store).targets
    hand_classes = torch.tensor([0, 1, 2, IGNORE_INDEX]).repeat(SAMPLE_COUNT // 4)
    targets = targets._replace(class_targets=targets.class_targets._replace(hand_class=hand_classes))
    box_px, zeros = torch.zeros(SAMPLE_COUNT, 4), torch.zeros(1, SAMPLE_COUNT, MAX_OBJECT_CLASSES + 1)
    predictions = targets.joints_px[None], targets.rotations[None], targets.shape[None] + 1
    branches = {
        "hand": BranchOutput(box_px, *predictions, confidence_logits=zeros[..., :21] + 2, class_logits=zeros[..., :3]),
        "object": BranchOutput(box_px, targets.keypoints_px[None, :, 0], class_logits=zeros),
    }
    channel_counts = {"hand heatmaps": 21, "object heatmaps": 21, "parts": 7, "object coordinates": 3}
    maps = {name: torch.zeros(SAMPLE_COUNT, count, 20, 20) for name, count in channel_counts.items()}
    weights = PLUS_TINY_RECIPE.loss
    terms = LCPPlusLoss(open_hand(), weights, 8)(Output(branches, maps), targets)
    expected = {
        "joints_2d": 0,
        "shape": math.sqrt(10) / 4,  # only right hands supervise the pose
        "confidence": math.log(1 + math.exp(-2)) / 4,
        "joint_heatmap": math.log(400) / 2,  # left hands also supervise the heatmaps
        "handedness": math.log(3) * 3 / 4,
        "segmentation": math.log(7),
        "object_class": math.log(MAX_OBJECT_CLASSES + 1),
    }
    assert {name: terms[name].item() / getattr(weights, name) for name in expected} == pytest.approx(expected, abs=1e-4)
