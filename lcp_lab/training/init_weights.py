"""Model initialization: random, from ImageNet weights, or from the weights file of `--init`."""

from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from lcp_core.errors import InputError
from lcp_core.hand.joints import SIDES
from lcp_core.model.lcp import LCPNetwork
from lcp_core.presets import LCP
from lcp_lab.inference.weights.io import read_weights_file
from lcp_lab.inference.weights.state_dict import get_unique_state_dict, load_matching_tensors, select_by_prefix
from lcp_lab.training.config import AnyRecipe
from lcp_lab.training.fine_tune import (
    HAND_BRANCH_PREFIX,
    OBJECT_BACKBONE_PREFIX,
    copy_hand_branch_to_both_sides,
    copy_shared_tensors_to_object,
    reassign_object_classes,
    require_matching_hand,
)
from lcp_lab.training.fingerprints import describe_architecture


def initialize_model(
    recipe: AnyRecipe,
    custom_model: nn.Module | None,
    init_path: Path | None,
    is_resuming: bool,
    object_names: Collection[str] = (),
) -> tuple[nn.Module, str]:
    """Return the model before the first step, and a report of which tensors were loaded from `init_path`.

    Args:
        custom_model: Used in place of the recipe's model.
        is_resuming: A checkpoint will overwrite the weights, so none are loaded or downloaded.
        object_names: The objects in the run's data.
    """

    def build_model(pretrained: bool) -> nn.Module:
        torch.manual_seed(recipe.seed)
        return recipe.build_model(pretrained and recipe.pretrained) if custom_model is None else custom_model

    if isinstance(custom_model, LCP) and custom_model.config:
        unmodified_model = LCP.from_config(custom_model.config, pretrained=False)
        if describe_architecture(custom_model) != describe_architecture(unmodified_model):
            custom_model.config = None  # it would load as a different network
    if is_resuming or init_path is None:
        return build_model(pretrained=not is_resuming), ""

    file_tensors, model = read_weights_file(init_path)[0], build_model(pretrained=False)
    tensors = _adapt_tensors(select_by_prefix("model", file_tensors), model)
    missing_names, unused_names = load_matching_tensors(model, tensors)
    if len(unused_names) == len(tensors):
        raise InputError(f"{init_path.name} would have no effect (--init): none of its tensors matches the model")
    if recipe.freeze_hand:
        require_matching_hand(missing_names + unused_names, init_path)
    if any(name.startswith("backbone.") for name in missing_names):
        model = build_model(pretrained=True)  # for the backbone tensors that the file lacks
        load_matching_tensors(model, tensors)
    file_object_names = {name.rpartition("/")[0] for name in select_by_prefix("objects", file_tensors)}
    if file_object_names and file_object_names != set(object_names) and custom_model is None and not missing_names:
        reassign_object_classes(model, file_object_names, object_names)

    model_names = set(get_unique_state_dict(model))
    loaded_count = len(model_names) - len(missing_names)
    lines = [f"started from {init_path.name}: {loaded_count} of {len(model_names)} tensors loaded"]
    for title, names in (("not loaded", missing_names), ("in the file but not used", unused_names)):
        if names:
            lines.append(f"{title}: {', '.join(_abbreviate_names(names, model_names | set(tensors)))}")
    if dropped_names := sorted(file_object_names.difference(object_names)):
        lines.append(f"not in this run's data, and so unknown to its result: {', '.join(dropped_names)}")
    return model, "".join(f"{line}\n" for line in lines)


def _adapt_tensors(tensors: dict[str, Tensor], model: nn.Module) -> Mapping[str, Tensor]:
    """Return `tensors` with copies for the modules of `model` that duplicate one of theirs."""
    if not isinstance(model, LCPNetwork):
        return tensors
    if set(SIDES) <= set(model.branches) and f"{HAND_BRANCH_PREFIX}queries.embedding" in tensors:
        return copy_hand_branch_to_both_sides(tensors, model)
    if any(name.startswith(OBJECT_BACKBONE_PREFIX) for name in model.state_dict()):
        return copy_shared_tensors_to_object(tensors)
    return tensors


def _abbreviate_names(names: list[str], all_names: set[str]) -> list[str]:
    """Return `names`, with `module.*` in place of a module whose tensors in `all_names` are all listed."""

    def get_parent_modules(name: str) -> list[str]:
        return [name[:index] for index, character in enumerate(name) if character == "."]

    incomplete_modules = {module for name in all_names.difference(names) for module in get_parent_modules(name)}
    patterns = (
        next((f"{module}.*" for module in get_parent_modules(name) if module not in incomplete_modules), name)
        for name in names
    )
    return list(dict.fromkeys(patterns))
