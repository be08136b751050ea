import pytest
import timm
import torch

from lcp_core import LCP
from lcp_core.errors import InputError
from lcp_core.model.backbones import build_encoder_stages
from tests.small_models import IMAGE


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv4_conv_small"])
def test_encoder_stages_match_timm(name):
    torch.manual_seed(0)
    stages, channels = build_encoder_stages(name, pretrained=False)
    torch.manual_seed(0)
    expected = timm.create_model(name).forward_features(IMAGE)
    features = IMAGE
    shapes = [(features := stage(features)).shape[1:3] for stage in stages]
    assert shapes == list(zip(channels, (16, 8, 4, 2), strict=True))
    torch.testing.assert_close(features, expected)


def test_frozen_stem_keeps_imagenet_weights(paper_estimator):
    """Downloads the small encoder once."""
    expected = LCP.from_preset("lcp-tiny").backbone.stages[0].state_dict()
    actual = paper_estimator.weights.model.backbone.stages[0].state_dict()
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("name", ["resnet-none", "test_vit"])
def test_unsupported_encoder_is_named(name):
    with pytest.raises(InputError, match=name):
        build_encoder_stages(name, pretrained=False)
