import copy
import pickle
from dataclasses import replace

import pytest
import torch
from torch import nn

from lcp_core import LCP, PRESETS
from lcp_core.extensions import HandDetectorNetwork
from lcp_lab import Estimator
from lcp_lab.inference.runtime.fusion import BatchNormFuser, FusedConv


def randomize_batch_norms(network):
    generator = torch.Generator().manual_seed(0)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                tensor.detach().uniform_(0.3, 0.9, generator=generator)
    return network.eval()


def assert_fused_backbone_matches(fuser, network, batch_size=2):
    images = torch.rand(batch_size, 3, 64, 96, generator=torch.Generator().manual_seed(1))
    with torch.no_grad():
        actual, expected = fuser.fuse_backbone(network).backbone(images), network.backbone(images)
    for name, maps in expected.items():
        assert (actual[name] - maps).abs().max() <= 1e-4 * maps.abs().max()


@pytest.mark.parametrize("preset", ["lcp-tiny", "lcp-plus-tiny", "lcp-box-free-tiny", "lcp-cfm"])
def test_fused_backbone_matches_original(preset):
    config = replace(PRESETS[preset], encoder="resnet18") if preset == "lcp-cfm" else PRESETS[preset]
    network, fuser = randomize_batch_norms(LCP.from_config(config, pretrained=False)), BatchNormFuser()
    modules = list(network.modules())
    for batch_size in (2, 1, 5):
        assert_fused_backbone_matches(fuser, network, batch_size)
    assert len(fuser.fused_convs) >= 15 and list(network.modules()) == modules


def test_fused_detector_matches_original():
    network, images = randomize_batch_norms(HandDetectorNetwork()), torch.rand(1, 3, 64, 96)
    with torch.no_grad():
        for actual, expected in zip(BatchNormFuser().fuse_backbone(network)(images), network(images), strict=True):
            assert (actual - expected).abs().max() <= 1e-4 * expected.abs().max()


def test_fusion_follows_changes_to_model(paper_estimator):
    network, fuser = copy.deepcopy(paper_estimator.weights.model), BatchNormFuser()
    assert_fused_backbone_matches(fuser, network)
    assert_fused_backbone_matches(fuser, randomize_batch_norms(network))
    conv = next(module for module in network.modules() if isinstance(module, nn.Conv2d))
    conv.weight.data[3, 1] += 1
    assert_fused_backbone_matches(fuser, network)
    network.backbone.fpn.activation = nn.Tanh()
    assert_fused_backbone_matches(fuser, network)
    assert not any(isinstance(x, FusedConv) for x in fuser.fuse_backbone(network.train()).backbone.fpn.modules())


def test_hooked_layer_is_not_fused(paper_estimator):
    network, outputs = copy.deepcopy(paper_estimator.weights.model), []
    conv = next(module for module in network.modules() if isinstance(module, nn.Conv2d))
    conv.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    assert_fused_backbone_matches(BatchNormFuser(), network)
    assert len(outputs) == 2 and torch.equal(*outputs)


def test_used_estimator_can_be_copied_and_loads_in_inference_mode(paper_estimator, store):
    image, arguments = store[0].image, paper_estimator.arguments_from(store[0])
    expected = paper_estimator(image, **arguments).to_json()
    for estimator in (copy.deepcopy(paper_estimator), pickle.loads(pickle.dumps(paper_estimator))):
        assert estimator(image, **arguments).to_json() == expected
    with torch.inference_mode():
        assert Estimator.load("lcp-tiny", "cpu")(image, **arguments).to_json() == expected
