"""Migration of older file formats: the one map from the keys and tensor names that they store to the current ones.

Weights and checkpoints of formats 1 and 2 have the old keys, as do `run.json`, saved predictions and ablation results
of format 1. A key that is not listed here is passed through, so that the reader rejects it if it is unknown.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

MODEL_CONFIG_KEYS = {
    "trunk": "encoder",
    "heads": "head_count",
    "hidden": "feed_forward_dim",
    "adaptive": "adaptive_queries",
    "hand_reads_whole_map": "hand_uses_full_map",
}
CROP_CONFIG_KEYS = {"aim": "perspective_crop", "margin_of": "margin_mode", "hand_turns": "tta_rotation_count"}
AUGMENTATION_KEYS = {
    "roll_chance": "roll_probability",
    "hand_alone_chance": "hand_only_probability",
    "colour": "color_jitter",
    "hue": "hue_jitter",
    "tint": "white_balance_std",
    "degrade_chance": "degradation_probability",
    "noise": "noise_std",
    "mirror_chance": "mirror_probability",
    "object_alone_chance": "object_only_probability",
    "handed_objects": "chiral_objects",
    "loose_chance": "loose_crop_probability",
    "backdrop_chance": "background_swap_probability",
    "relight": "illumination_std",
}
CROP_AUGMENTATION_FIELDS = {"zoom_distribution": "clipped-normal", "blur_exponent": 1.0}
ECHO_AUGMENTATION_FIELDS = {"zoom_distribution": "log-uniform", "blur_exponent": 3.0}
"""Format 1 did not store these: they depended on whether the recipe used the echo buffer."""
LOSS_KEYS = {
    "fingers": "local_joints",
    "joint_hints": "joint_heatmap",
    "surface_hints": "object_coordinates",
    "keypoint_hints": "keypoint_heatmap",
    "parts": "segmentation",
    "side": "handedness",
    "identity": "object_class",
}
"""The names of both the loss weights and the logged loss terms."""
RECIPE_KEYS = {
    "starts_from": "init_recipe",
    "frozen_stages": "frozen_stage_count",
    "keep_hand": "freeze_hand",
    "batch": "batch_size",
    "micro_batch": "micro_batch_size",
    "echo": "echo_factor",
    "window": "buffer_size",
    "plate_px": "patch_size_px",
    "steps": "step_count",
    "minutes": "duration_minutes",
    "epochs": "epoch_count",
    "images": "image_count",
    "optimiser": "optimizer",
    "rate": "learning_rate",
    "clip_norm": "max_gradient_norm",
}
RECIPE_SECTION_KEYS = {
    "model": MODEL_CONFIG_KEYS,
    "view": CROP_CONFIG_KEYS,
    "augment": AUGMENTATION_KEYS,
    "loss": LOSS_KEYS,
}
SCHEDULE_NAMES = {"staircase": "step-decay", "trapezoid": "wsd-linear", "cooldown": "wsd-sqrt"}
LOG_KEYS = LOSS_KEYS | {"centre": "center"}
PREDICTION_METADATA_KEYS = {
    "view": "crop_config",
    "objects": "trained_objects",
    "config": "model_config",
    "unboxed": "whole_image",
    "limit": "sample_limit",
}

_BACKBONE = r"(?:^|/)backbone\.(?:object_backbone\.)?(?:features\.)?"
TENSOR_NAME_RULES = (
    (r"((?:^|/)backbone\.)twin\.", r"\1object_backbone."),
    (rf"({_BACKBONE})first\.", r"\1first_stage."),
    (rf"({_BACKBONE})middles\.", r"\1middle_stages."),
    (rf"({_BACKBONE})last\.", r"\1last_stage."),
    (rf"({_BACKBONE})halve\.", r"\1fusion_conv."),
    (rf"({_BACKBONE})compare\.", r"\1cross_stream_convs."),
    (r"(\.fpn\.|\.fpns\.\d+\.)smooth\.", r"\1output_conv."),
    (r"(\.(?:self|cross)_attention\.)out\.", r"\1output_projection."),
    (r"(\.queries\.)start\.", r"\1state_projection."),
    (r"(\.heads\.\d+\.)classes\.", r"\1classifier."),
    (r"(\.(?:rotation|shape|points|classifier)\.)hidden\.", r"\1hidden_layers."),
    (r"^optimiser(\d+)/", r"optimizer\1/"),
)
"""Applied in order. Each pattern includes the parent module, so that a custom layer's attributes keep their names."""

MOBILE_DETECTOR_ENCODER, DINO_DETECTOR_ENCODER = "mobilenetv4_conv_small.e2400_r224_in1k", "dinov2-small"


def migrate_model_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stored fields of a `ModelConfig` under their current names."""
    return _rename_keys(config, MODEL_CONFIG_KEYS)


def migrate_crop_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stored fields of a `CropConfig` under their current names."""
    return _rename_keys(config, CROP_CONFIG_KEYS)


def migrate_recipe(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stored fields of a recipe, nested ones included, under their current names. Any may be missing."""
    migrated = _rename_keys(recipe, RECIPE_KEYS)
    for section, new_keys in RECIPE_SECTION_KEYS.items():
        if isinstance(migrated.get(section), Mapping):
            migrated[section] = _rename_keys(migrated[section], new_keys)
    if isinstance(migrated.get("augment"), Mapping):
        implicit_fields = ECHO_AUGMENTATION_FIELDS if migrated.get("echo_factor") else CROP_AUGMENTATION_FIELDS
        migrated["augment"] = implicit_fields | migrated["augment"]
    if migrated.get("schedule") in SCHEDULE_NAMES:
        migrated["schedule"] = SCHEDULE_NAMES[migrated["schedule"]]
    return migrated


def migrate_log_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return one record of `log.jsonl`, or of a checkpoint's `history`, under its current keys."""
    return _rename_keys(record, LOG_KEYS)


def migrate_prediction_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `method` JSON of saved predictions, nested configs included, under its current keys."""
    migrated = _rename_keys(metadata, PREDICTION_METADATA_KEYS)
    for section, new_keys in (("crop_config", CROP_CONFIG_KEYS), ("model_config", MODEL_CONFIG_KEYS)):
        if isinstance(migrated.get(section), Mapping):
            migrated[section] = _rename_keys(migrated[section], new_keys)
    return migrated


def migrate_tensor_name(name: str) -> str:
    """Return the current name of a stored tensor. `name` may have its prefix, such as `model/` or `online/`."""
    if name.startswith("objects/"):  # the rest is a user's object name
        return name
    for pattern, replacement in TENSOR_NAME_RULES:
        name = re.sub(pattern, replacement, name)
    return name


def migrate_weights_header(header: Mapping[str, Any], tensor_names: Collection[str]) -> dict[str, Any]:
    """Return the header of a weights file or checkpoint of format 1 or 2 with the keys of format 3.

    Those formats stored a hand detector as a custom model without branches, so its config is inferred from
    `tensor_names`.
    """
    migrated = {**header, "view": migrate_crop_config(header["view"])}
    if "history" in header:
        migrated["history"] = [migrate_log_record(record) for record in header["history"]]

    def has_module(path: str) -> bool:
        return any(name.startswith(f"model/{path}.") for name in tensor_names)

    if header["config"] is not None:
        migrated["config"] = migrate_model_config(header["config"])
    elif has_module("backbone.head") and not has_module("branches"):
        encoder = MOBILE_DETECTOR_ENCODER if has_module("backbone.stages") else DINO_DETECTOR_ENCODER
        migrated["detector_config"] = {"encoder": encoder}
    return migrated


def _rename_keys(values: Mapping[str, Any], new_keys: Mapping[str, str]) -> dict[str, Any]:
    return {new_keys.get(key, key): value for key, value in values.items()}
