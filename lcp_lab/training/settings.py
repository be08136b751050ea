"""Overrides of a recipe's settings, and validation that none is silently ignored.

A setting is a field of a recipe or of one of its nested configs, named by its dotted path, such as `view.size_px`.
"""

from collections.abc import Collection, Mapping
from dataclasses import fields, is_dataclass, replace
from difflib import get_close_matches
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

from data_prep.io import files
from data_prep.loading.config import get_inactive_settings, get_unsupported_settings
from lcp_core.errors import InputError
from lcp_core.extensions.dinov2 import DINOV2_ENCODER
from lcp_lab.inference.weights.migrations import RECIPE_KEYS, RECIPE_SECTION_KEYS, SCHEDULE_NAMES
from lcp_lab.training.config import FLAG_NAMES, LENGTH_SETTINGS, AnyRecipe, DetectorRecipe, Recipe, format_setting

type UnusedSettings = dict[str, str]
"""The dotted names of settings that have no effect, each with the reason."""

CONVOLUTIONAL_ENCODER_SETTINGS = ("freeze_stem", "shorten_last_stage", "dropped_blocks", "balance_fpn", "refine_fpn")
HAND_LOSS_SETTINGS = (
    *("pose", "shape", "vertices", "joints", "joints_2d", "local_joints", "joint_heatmap", "handedness", "confidence"),
    *("squared", "vertex_count"),
)


def flatten_settings(config: Any) -> dict[str, Any]:
    """Return every setting of the dataclass `config` by its dotted name."""
    settings: dict[str, Any] = {}
    for field in fields(config):
        if is_dataclass(value := getattr(config, field.name)):
            settings |= {f"{field.name}.{name}": nested_value for name, nested_value in flatten_settings(value).items()}
        else:
            settings[field.name] = value
    return settings


def resolve_setting_name(name: str) -> str:
    """Return the dotted field name for `name`, which may also be a short flag name or the key of a format 1 run."""
    section, _, key = name.replace("-", "_").rpartition(".")
    if section:
        return f"{section}.{RECIPE_SECTION_KEYS.get(section, {}).get(key, key)}"
    return ({flag.replace("-", "_"): field for field, flag in FLAG_NAMES.items()} | RECIPE_KEYS).get(key, key)


def resolve_overrides(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `overrides` keyed by dotted field names. Two names of one setting are an `InputError`."""
    resolved_settings = {}
    for name, value in overrides.items():
        if (field_name := resolve_setting_name(name)) in resolved_settings:
            raise InputError(f"{format_setting(field_name)} is given twice")
        resolved_settings[field_name] = SCHEDULE_NAMES.get(value, value) if field_name == "schedule" else value
    return resolved_settings


def apply_overrides[R: AnyRecipe](recipe: R, overrides: Mapping[str, Any]) -> R:
    """Return `recipe` with `overrides`, which are keyed by dotted field names. A length replaces the recipe's own."""
    valid_names = [*flatten_settings(recipe), *(field.name for field in fields(recipe))]
    for name in overrides:
        if name not in valid_names:
            suggestion = "".join(f"; did you mean {match}?" for match in get_close_matches(name, valid_names, 1))
            raise InputError(f"a {type(recipe).__name__} has no setting {name}{suggestion}")
    lengths = [name for name in LENGTH_SETTINGS if overrides.get(name) is not None]
    if len(lengths) > 1:
        raise InputError(f"give the run one length, not {' and '.join(map(format_setting, lengths))}")

    changes: dict[str, Any] = dict.fromkeys(LENGTH_SETTINGS) if lengths else {}
    changes_by_section: dict[str, dict[str, Any]] = {}
    for name, value in overrides.items():
        section, _, key = name.rpartition(".")
        (changes_by_section.setdefault(section, {}) if section else changes)[key] = value
    for section, section_changes in changes_by_section.items():
        changes[section] = replace(changes.get(section, getattr(recipe, section)), **section_changes)
    return replace(recipe, **changes)


def find_unused_settings(recipe: AnyRecipe) -> UnusedSettings:
    """Return the settings that have no effect on `recipe`, given its family and its other settings."""
    length_reason = f"{format_setting(recipe.length_setting)} determines the length of the run; set it to None"
    unused_settings = dict.fromkeys(LENGTH_SETTINGS[LENGTH_SETTINGS.index(recipe.length_setting) + 1 :], length_reason)
    unused_settings |= _find_unused_data_settings(recipe)
    if recipe.model.encoder == DINOV2_ENCODER:
        unused_settings["pretrained"] = f"the encoder {DINOV2_ENCODER} always has its pretrained weights"
    if isinstance(recipe, DetectorRecipe):
        return unused_settings | dict.fromkeys(
            ("view.object_pose", "view.tta_rotation_count"), "a detector predicts no pose"
        )
    return (
        unused_settings
        | _find_unused_model_settings(recipe)
        | _find_unused_loss_settings(recipe)
        | {**recipe.family_spec.unused_settings}
    )


def _find_unused_data_settings(recipe: AnyRecipe) -> UnusedSettings:
    unused_settings = {}
    if recipe.echo_factor:
        unused_settings["view.margin_mode"] = "the echo buffer always crops around the union of the boxes"
    else:
        unused_settings["buffer_size"] = f"there is no echo buffer, since {format_setting('echo_factor')} is 0"
        if not recipe.stream:
            unused_settings["patch_size_px"] = "the recipe has neither an echo buffer nor a stream"
    if not recipe.stream:
        unused_settings["shape_symmetries"] = "the recipe has no stream"
    augment_reasons = get_inactive_settings(recipe.augment) | get_unsupported_settings(recipe.loading_path)
    return unused_settings | {f"augment.{name}": reason for name, reason in augment_reasons.items()}


def _find_unused_model_settings(recipe: Recipe) -> UnusedSettings:
    model, unused_settings = recipe.model, {}

    def add_unused(condition: object, names: Collection[str], reason: str) -> None:
        unused_settings.update({f"model.{name}": reason for name in names if condition})

    mask_settings = ("hand_context_boxes", "object_context_boxes", "masking")
    add_unused(recipe.frozen_stage_count, ["freeze_stem"], "frozen_stage_count already freezes the stem")
    add_unused(model.shorten_last_stage, ["dropped_blocks"], "model.shorten_last_stage keeps only the first block")
    add_unused(not (model.hand_context_boxes or model.object_context_boxes), ["masking"], "no context box is set")
    add_unused(not model.context_layers, ["share_context", *mask_settings], "model.context_layers is 0")
    add_unused(model.mirror_left, ["share_context", "share_regions"], "model.mirror_left shares every layer")
    add_unused(model.two_hands and model.hand_uses_full_map, ["region_size"], "both hands use the full feature map")
    if model.adaptive_queries:
        for branch in ("hand", "object"):
            name = f"{branch}_context_boxes"
            reason = f"with adaptive queries, the {branch} branch has only the box that it predicts, {branch!r}"
            add_unused(set(getattr(model, name)) - {branch}, [name], reason)
    if model.encoder == DINOV2_ENCODER:
        reason = f"the encoder {DINOV2_ENCODER} has no convolutional stages and no FPN"
        add_unused(True, CONVOLUTIONAL_ENCODER_SETTINGS, reason)
        unused_settings["frozen_stage_count"] = reason
        add_unused(not model.adapter_blocks, ["adapter_rank"], "model.adapter_blocks is 0")
        add_unused(not model.adapter_rank, ["adapter_blocks"], "model.adapter_rank is 0")
    return unused_settings


def _find_unused_loss_settings(recipe: Recipe) -> UnusedSettings:
    unused_settings = {}
    if not recipe.loss.vertices:
        unused_settings["loss.vertex_count"] = "loss.vertices is 0"
    if not recipe.model.joint_queries:
        unused_settings["loss.joints_2d"] = "without model.joint_queries, the model predicts no 2D joints"
    if recipe.freeze_hand:
        unused_settings |= {
            f"loss.{name}": "with freeze_hand, the hand branch has no loss" for name in HAND_LOSS_SETTINGS
        }
    return unused_settings


def find_changed_settings(recipe: AnyRecipe) -> set[str]:
    """Return the settings that differ from both the recipe's `baseline` and the default of their field."""
    defaults = _get_field_defaults(recipe)
    inherited_settings = flatten_settings(vars(recipe)["baseline"] or type(recipe)())
    return {
        name
        for name, value in flatten_settings(recipe).items()
        if value not in (defaults[name], inherited_settings.get(name))
    }


def reject_unused_settings(recipe: AnyRecipe, names: Collection[str], unused: UnusedSettings) -> None:
    """Raise `InputError` if any of the settings `names` is in `unused`.

    A value that disables a feature which the recipe lacks anyway, such as a loss weight of 0, is accepted.
    """
    defaults = _get_field_defaults(recipe)
    messages = [
        f"{format_setting(name)} would have no effect: {unused[name]}"
        for name, value in flatten_settings(recipe).items()
        if name in names and name in unused and (value or defaults[name] is True)
    ]
    if messages:
        raise InputError("; ".join(messages))


def _get_field_defaults(recipe: AnyRecipe) -> dict[str, Any]:
    """Return the default of each setting in the class that declares it."""
    defaults: dict[str, Any] = {}
    for field in fields(recipe):
        if is_dataclass(config := getattr(recipe, field.name)):
            defaults |= {f"{field.name}.{subfield.name}": subfield.default for subfield in fields(config)}
        else:
            defaults[field.name] = field.default
    return defaults


def get_choices(annotation: Any) -> tuple[Any, ...]:
    """Return the values of a `Literal` type, with None if it is optional, or () for any other `annotation`."""
    if isinstance(annotation, TypeAliasType):
        return get_choices(annotation.__value__)
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    if get_origin(annotation) is Union and (choices := get_choices(get_args(annotation)[0])):
        return (*choices, None) if NoneType in get_args(annotation) else choices
    return ()


def validate_choices(config: Any, prefix: str = "") -> None:
    """Raise `InputError` if a `Literal` field of the dataclass `config`, or of a nested one, has another value."""
    annotations = get_type_hints(type(config))
    for field in fields(config):
        if is_dataclass(value := getattr(config, field.name)):
            validate_choices(value, f"{prefix}{field.name}.")
        elif (choices := get_choices(annotations[field.name])) and value not in choices:
            raise InputError(f"{prefix}{field.name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def describe_setting_differences(
    stored: Mapping[str, Any], current: Mapping[str, Any], unused: Collection[str], prefix: str = ""
) -> list[str]:
    """Describe how the nested dicts `stored` and `current` differ, apart from the dotted names in `unused`.

    The settings that make another one unused are compared themselves, so no relevant difference is lost.
    """

    def drop_unused(settings: Mapping[str, Any], path: str) -> dict[str, Any]:
        return {
            key: drop_unused(value, f"{path}{key}.") if isinstance(value, Mapping) else value
            for key, value in settings.items()
            if path + key not in unused
        }

    return files.describe_differences(drop_unused(stored, ""), drop_unused(current, ""), prefix)
