from dataclasses import fields

import pytest

from data_prep.crop_config import CropConfig
from data_prep.loading.config import Augmentation
from lcp_core.extensions.lcp_plus_loss import LCPPlusLossWeights
from lcp_core.presets import ModelConfig
from lcp_lab.inference.weights import migrations
from lcp_lab.inference.weights.migrations import migrate_log_record, migrate_recipe, migrate_tensor_name
from lcp_lab.training import Recipe


@pytest.mark.parametrize(
    ("new_keys", "config_type"),
    [
        (migrations.MODEL_CONFIG_KEYS, ModelConfig),
        (migrations.CROP_CONFIG_KEYS, CropConfig),
        (migrations.AUGMENTATION_KEYS, Augmentation),
        (migrations.LOSS_KEYS, LCPPlusLossWeights),
        (migrations.RECIPE_KEYS, Recipe),
    ],
)
def test_key_maps_map_removed_to_current_fields(new_keys, config_type):
    field_names = {field.name for field in fields(config_type)}
    assert set(new_keys.values()) <= field_names and not new_keys.keys() & field_names


@pytest.mark.parametrize(
    ("old_name", "expected"),
    [
        ("model/backbone.features.first.0.weight", "model/backbone.features.first_stage.0.weight"),
        ("backbone.middles.1.0.0.conv1.weight", "backbone.middle_stages.1.0.0.conv1.weight"),
        ("model/backbone.halve.bias", "model/backbone.fusion_conv.bias"),
        (
            "online/backbone.twin.features.fpn.smooth.bias",
            "online/backbone.object_backbone.features.fpn.output_conv.bias",
        ),
        ("branches.hand.heads.0.classes.hidden.0.bias", "branches.hand.heads.0.classifier.hidden_layers.0.bias"),
        ("optimiser1/3/exp_avg", "optimizer1/3/exp_avg"),
        ("model/branches.hand.heads.0.out.weight", "model/branches.hand.heads.0.out.weight"),
        ("objects/backbone.first.v2/faces", "objects/backbone.first.v2/faces"),
    ],
)
def test_migrate_tensor_name(old_name, expected):
    assert migrate_tensor_name(old_name) == expected == migrate_tensor_name(expected)


@pytest.mark.parametrize(("echo", "distribution", "exponent"), [(0, "clipped-normal", 1), (2, "log-uniform", 3)])
def test_migrate_recipe_renames_nested_keys_and_keeps_unknown_ones(echo, distribution, exponent):
    old = {"echo": echo, "schedule": "cooldown", "model": {"trunk": "resnet18"}, "augment": {"colour": 0.3}, "extra": 1}
    expected = {
        "echo_factor": echo,
        "schedule": "wsd-sqrt",
        "model": {"encoder": "resnet18"},
        "augment": {"color_jitter": 0.3, "zoom_distribution": distribution, "blur_exponent": exponent},
        "extra": 1,
    }
    assert migrate_recipe(old) == expected == migrate_recipe(expected)


def test_migrate_log_record_renames_only_loss_terms():
    record = {"step": 1, "rate": 0.1, "fingers": 2.0, "centre": 3.0}
    assert migrate_log_record(record) == {"step": 1, "rate": 0.1, "local_joints": 2.0, "center": 3.0}
