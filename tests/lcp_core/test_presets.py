from dataclasses import replace

import pytest
import torch

from lcp_core.errors import InputError
from lcp_core.hand.joints import SIDES
from lcp_core.presets import LCP, PRESETS, Family, ModelConfig, ablations, get_family
from tests.small_models import IMAGE, TWO_HAND_BOXES, build_small_model


@pytest.mark.parametrize(
    ("preset", "family"),
    [
        ("lcp", Family.HAND_OBJECT),
        ("lcp-two-hands", Family.TWO_HANDS),
        ("lcp-box-free", Family.BOX_FREE),
        ("lcp-box-free-tiny", Family.BOX_FREE),
        ("lcp-plus", Family.LCP_PLUS),
    ],
)
def test_family_of_config_and_of_custom_model_agree(preset, family):
    model = build_small_model(preset)
    custom_model = LCP(model.backbone, list(model.branches.values()))
    assert custom_model.config is None
    assert model.config.family == get_family(model) == get_family(custom_model) == family


def test_other_modules_are_hand_object_family():
    assert get_family(torch.nn.Identity()) == Family.HAND_OBJECT


def test_two_hands_share_only_unmasked_context_layer():
    model = build_small_model("lcp-two-hands")
    right, left = model.branches["right"], model.branches["left"]
    assert list(right.context_layers) == list(left.context_layers) and len(right.context_layers) == 1
    assert len({*right.region_layers, *left.region_layers}) == 6
    output = model(IMAGE, TWO_HAND_BOXES, need_weights=True)
    for side in SIDES:
        context, *regions = output[side].attention
        assert context.weights.shape == (2, 8, 38, 16, 16) and (context.weights > 0).all()
        assert all(torch.equal(layer.box_px, TWO_HAND_BOXES[side]) for layer in regions)


def test_unknown_preset_lists_choices():
    with pytest.raises(InputError, match=r"'lcp-huge'.*lcp-tiny"):
        LCP.from_preset("lcp-huge")


def test_invalid_two_hand_configs_are_rejected():
    for message, build in {
        "box_free needs two_hands": lambda: ModelConfig(box_free=True),
        "context_layers of at least 1": lambda: replace(PRESETS["lcp-box-free"], context_layers=0),
        "mirror_left needs": lambda: ModelConfig(mirror_left=True),
        "dropped_blocks": lambda: build_small_model("lcp-box-free-tiny", dropped_blocks=6),
        "not two_hands": lambda: ablations(PRESETS["lcp-two-hands"]),
    }.items():
        with pytest.raises(InputError, match=message):
            build()
