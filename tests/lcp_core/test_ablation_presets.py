"""Each of the paper's 16 ablation configurations trains, and has the structure that its table row describes."""

from dataclasses import replace

import pytest
import torch
from torch.utils.data import default_collate

from lcp_core import LCP
from lcp_core.hand.open_hand import open_hand
from lcp_core.losses import LCPLoss
from lcp_core.presets import PRESETS, ablations
from lcp_lab.training.batch_source import LoaderBatchSource
from lcp_lab.training.distributed import DistributedContext
from lcp_lab.training.recipes import RECIPES
from lcp_lab.training.step import TrainStep

# The paper's configurations, with a small encoder and width for speed.
CONFIGS = ablations(
    replace(PRESETS["lcp"], encoder="resnet10t", dim=32, feed_forward_dim=32, region_size=8, dropout=0.0)
)
# On the 16 × 16 map, the hand's box is rows and columns 0-3, and the object's 8-15.
BOXES = {"hand": torch.tensor([[0.0, 0, 15, 15]] * 2), "object": torch.tensor([[32.0, 32, 63, 63]] * 2)}
HAND_CELLS, OBJECT_CELLS = torch.zeros(2, 16, 16, dtype=torch.bool)
HAND_CELLS[:4, :4] = OBJECT_CELLS[8:, 8:] = True
ALL_CELLS = torch.ones_like(HAND_CELLS)


class Probe:
    def __init__(self, name):
        torch.manual_seed(0)
        self.model = LCP.from_config(CONFIGS[name], pretrained=False).eval()
        self.output = self.model(torch.rand(2, 3, 64, 64), BOXES, need_weights=True)
        self.hand, self.object = self.model.branches.values()

    def get_layer_types(self, branch):
        """Return a letter per layer: it attends to the whole map (W) or the branch's region (R)."""
        return "".join("W" if layer.box_px is None else "R" for layer in self.output[branch].attention)

    def attends_exactly_to(self, branch, cells):
        return torch.equal(self.output[branch].attention[0].weights.sum((0, 1, 2)) > 0, cells)

    def has_gradient(self, branch, module, layer=-1):
        loss = self.output[branch].points_px[layer].sum()
        gradients = torch.autograd.grad(loss, list(module.parameters()), retain_graph=True, allow_unused=True)
        return any(g is not None and g.any() for g in gradients)


def test_sixteen_distinct_presets_have_recipes():
    assert len(set(CONFIGS.values())) == 16
    assert all(RECIPES[name].model == PRESETS[name] for name in CONFIGS)


@pytest.mark.parametrize("name", CONFIGS)
def test_train_step_reaches_all_parameters_and_reduces_loss(name, store):
    recipe = replace(RECIPES[name], view=replace(RECIPES[name].view, size_px=64), precision="float32")
    context, dataset = DistributedContext(torch.device("cpu")), recipe.build_crop_dataset([store])
    source = LoaderBatchSource(recipe, dataset, context)
    source.prepare_step(0, [default_collate([dataset[0, index] for index in range(4)])])
    torch.manual_seed(0)
    model = LCP.from_config(CONFIGS[name], pretrained=False)
    train_step = TrainStep(model, LCPLoss(open_hand()), recipe, context)
    initial_loss = sum(train_step(source, learning_rate=1e-4).values())
    assert sum(train_step.accumulate_gradients(source).values()) < initial_loss
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


def test_baseline_has_only_region_layers():
    probe = Probe("baseline")
    assert probe.get_layer_types("hand") == probe.get_layer_types("object") == "RRRR"


def test_with_context_has_separate_unmasked_context_layers():
    probe = Probe("with-context")
    assert probe.get_layer_types("hand") == probe.get_layer_types("object") == "WRRR"
    assert probe.attends_exactly_to("hand", ALL_CELLS) and probe.attends_exactly_to("object", ALL_CELLS)
    assert not probe.has_gradient("object", probe.hand.context_layers)


def test_with_mask_restricts_object_attention_to_box():
    probe = Probe("with-mask")
    assert probe.attends_exactly_to("object", OBJECT_CELLS) and probe.attends_exactly_to("hand", ALL_CELLS)
    assert not probe.has_gradient("object", probe.hand.context_layers)


def test_lcp_shares_only_context_layer():
    probe = Probe("lcp")
    assert probe.attends_exactly_to("object", OBJECT_CELLS) and probe.attends_exactly_to("hand", ALL_CELLS)
    assert probe.has_gradient("object", probe.hand.context_layers)
    assert not probe.has_gradient("object", probe.hand.region_layers)


def test_lcp_cfm_fuses_two_streams_in_context():
    probe = Probe("lcp-cfm")
    maps, backbone = probe.output.maps, probe.model.backbone
    assert not torch.allclose(maps["hand"], maps["object"])
    torch.testing.assert_close(maps["context"], backbone.fusion_conv(torch.cat([maps["hand"], maps["object"]], 1)))
    assert probe.has_gradient("hand", backbone.fpns[1], layer=0)


def test_context_in_hand_box_masks_other_cells():
    assert Probe("context-in-hand-box").attends_exactly_to("hand", HAND_CELLS)


def test_context_in_both_boxes_attends_to_union():
    assert Probe("context-in-both-boxes").attends_exactly_to("hand", HAND_CELLS | OBJECT_CELLS)


def test_no_joint_queries_has_seventeen_queries():
    hand = Probe("no-joint-queries").output["hand"]
    assert hand.points_px is None and hand.attention[0].weights.shape[2] == 17


def test_cfm_separate_isolates_streams():
    probe = Probe("cfm-separate")
    hand_fpn, object_fpn = probe.model.backbone.fpns
    assert probe.has_gradient("hand", hand_fpn) and not probe.has_gradient("hand", object_fpn)
    assert probe.has_gradient("object", object_fpn) and not probe.has_gradient("object", hand_fpn)


def test_cfm_sum_adds_feature_maps():
    maps = Probe("cfm-sum").output.maps
    torch.testing.assert_close(maps["context"], maps["hand"] + maps["object"])


@pytest.mark.parametrize(
    ("name", "layer_types"), {"1-1-1": "WR", "1-5-5": "WRRRRR", "2-3-3": "WWRRR", "3-3-3": "WWWRRR"}.items()
)
def test_layer_counts_and_per_layer_outputs(name, layer_types):
    probe = Probe(f"layers-{name}")
    for branch in ("hand", "object"):
        assert probe.get_layer_types(branch) == layer_types and len(probe.output[branch].points_px) == len(layer_types)


def test_hand_on_whole_map_affects_only_hand_branch():
    probe = Probe("hand-on-whole-map")
    assert (probe.get_layer_types("hand"), probe.get_layer_types("object")) == ("WWWW", "RRRR")


def test_shared_region_layers_receive_object_gradients():
    probe = Probe("shared-region-layers")
    assert all(probe.has_gradient("object", layer) for layer in probe.hand.region_layers)
