"""Small untrained networks of each family, and a comparison of a backend with eager PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from data_prep.crop_config import CropConfig
from data_prep.synthetic.generate import generate_store
from lcp_core.model.heads import FFN
from lcp_core.presets import LCP, ModelConfig
from lcp_lab.inference.runtime.backend import build_backend
from lcp_lab.inference.runtime.trace import BRANCH_OUTPUT_FIELDS, get_box_input_names
from lcp_lab.inference.weights.io import Weights

SIZE_PX = 64
BASE_CONFIG = ModelConfig(
    encoder="test_resnet", dim=16, head_count=2, feed_forward_dim=16, region_size=4, region_layers=1
)
CONFIGS = {
    "cfm": replace(BASE_CONFIG, cfm="concat", hand_context_boxes=("hand", "object")),
    "two-hands": replace(BASE_CONFIG, two_hands=True, rotation="axis-angle"),
    "box-free": replace(BASE_CONFIG, two_hands=True, box_free=True, mirror_left=True),
    "plus": replace(BASE_CONFIG, adaptive_queries=True, position_in_values=True, balance_fpn=True),
}
CONFIGS["plus-object-backbone"] = replace(CONFIGS["plus"], object_apart=True, share_context=False)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LCP_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def small_store(tmp_path_factory):
    return generate_store(tmp_path_factory.mktemp("small") / "store", 6, seed=78, workers=1)


@pytest.fixture(scope="session")
def untrained_weights(small_store):
    return {name: make_untrained_weights(config, small_store) for name, config in CONFIGS.items()}


@torch.no_grad()
def make_untrained_weights(config, store):
    """Return weights with the batch statistics of the first images of `store`, whose outputs depend on the image."""
    torch.manual_seed(0)
    model = LCP.from_config(config, pretrained=False).to(memory_format=torch.channels_last).eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train().momentum = 1.0
            module.weight.copy_(module.weight if module.weight.any() else torch.full_like(module.weight, 0.2))
        elif isinstance(module, nn.Conv2d):  # two streams start as copies, which a compiler would run only once
            module.weight.mul_(1 + 0.01 * torch.randn_like(module.weight))
        elif isinstance(module, FFN):
            module.weight.mul_(10)
    images = [Image.fromarray(sample.image).resize((SIZE_PX, SIZE_PX)) for sample in store[:4]]
    weights = Weights(model, CropConfig(size_px=SIZE_PX), store.objects, store.manifest.hand_fingerprint)
    build_backend(weights)(np.array(images), {})
    model.eval()
    return weights


def make_inputs(weights, batch_size, box_names=None):
    """Return random crops, and random boxes for `box_names` (default: all that the model reads)."""
    rng = np.random.default_rng(batch_size)
    images = rng.integers(0, 256, (batch_size, 8, 8, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    box_names = get_box_input_names(weights.model) if box_names is None else box_names
    return images, {name: rng.uniform([-5, 0, 30, 30], [20, 20, 50, 70], (batch_size, 4)) for name in box_names}


def assert_matches_eager(backend, weights, batch_size=3, box_names=None, branches=None, tolerance=1e-3):
    """Assert that `backend` returns the last layer of the eager output of `weights`, and return its output."""
    inputs = make_inputs(weights, batch_size, box_names)
    actual, expected = backend(*inputs, branches), build_backend(weights)(*inputs, branches)
    assert list(actual.branches) == list(expected.branches)
    for name, branch in expected.branches.items():
        torch.testing.assert_close(actual[name].box_px, branch.box_px, atol=tolerance, rtol=0)
        for field in BRANCH_OUTPUT_FIELDS:
            assert (getattr(actual[name], field) is None) == (getattr(branch, field) is None)
            if (layers := getattr(branch, field)) is not None:
                torch.testing.assert_close(getattr(actual[name], field), layers[-1:], atol=tolerance, rtol=0)
        assert batch_size == 1 or (branch.points_px[-1, 0] - branch.points_px[-1, 1]).abs().max() > 100 * tolerance
    for name, feature_map in actual.maps.items():
        torch.testing.assert_close(feature_map, expected.maps[name], atol=tolerance, rtol=0)
    return actual
