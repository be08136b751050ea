"""Fine-tuning: frozen parameters, and the mapping of a file's tensors to another architecture or other objects."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from lcp_core.errors import InputError
from lcp_core.extensions.lcp_plus import MAX_OBJECT_CLASSES
from lcp_core.model.backbones import FrozenSequential, SingleStream
from lcp_core.model.branch import Branch
from lcp_core.model.lcp import LCPNetwork
from lcp_lab.inference.weights.state_dict import get_unique_state_dict
from lcp_lab.training.config import AnyRecipe

HAND_MODULES = ("backbone.features", "backbone.heads", "branches.hand")
"""The modules that `freeze_hand` freezes, in a model with `object_apart`."""
HAND_BRANCH_PREFIX, OBJECT_BACKBONE_PREFIX = "branches.hand.", "backbone.object_backbone."


def freeze_parameters(model: nn.Module, recipe: AnyRecipe) -> None:
    """Freeze the modules that `recipe` names. Their tensors keep their names, so the model's config loads them."""
    for path in HAND_MODULES if recipe.freeze_hand else ():
        model.get_submodule(path).requires_grad_(False)
    backbones = [module for module in model.modules() if isinstance(module, SingleStream)]
    for backbone in backbones:
        for index, stage in enumerate(backbone.stages[: recipe.frozen_stage_count]):
            backbone.stages[index] = FrozenSequential(*stage.children()).requires_grad_(False).eval()


def require_matching_hand(unmatched_names: Collection[str], init_path: Path) -> None:
    """Raise `InputError` if a tensor of the hand is in `unmatched_names`: once frozen, it would stay random."""
    if any(name.startswith("backbone.features.project.") for name in unmatched_names):
        raise InputError(f"{init_path.name} has a DINOv2 backbone, and this recipe fine-tunes that of lcp-plus-tiny")
    if hand_names := [name for name in unmatched_names if name.startswith(HAND_MODULES)]:
        raise InputError(
            f"{init_path.name} does not match this model's hand ({hand_names[0]} differs), so the hand cannot be "
            "frozen; to train it too, add --no-freeze-hand --augment.object-only-probability 0.5"
        )


def copy_shared_tensors_to_object(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the LCP+ `tensors` for a model with `object_apart`, whose object gets a copy of each shared one."""
    if any(name.startswith(OBJECT_BACKBONE_PREFIX) for name in tensors):
        return dict(tensors)
    object_prefixes = {
        "backbone.": OBJECT_BACKBONE_PREFIX,
        f"{HAND_BRANCH_PREFIX}context_layers.": "branches.object.context_layers.",
    }
    copies = {
        object_prefix + name.removeprefix(shared_prefix): tensor
        for shared_prefix, object_prefix in object_prefixes.items()
        for name, tensor in tensors.items()
        if name.startswith(shared_prefix)
    }
    return copies | {name: tensor for name, tensor in tensors.items() if not name.startswith("backbone.heads.object.")}


def copy_hand_branch_to_both_sides(tensors: Mapping[str, Tensor], model: LCPNetwork) -> dict[str, Tensor]:
    """Return one-hand `tensors` for the two-hand `model`, layer by layer. A deeper branch repeats the last layer."""
    matches = (re.match(rf"{HAND_BRANCH_PREFIX}(context|region)_layers\.\d+\.", name) for name in tensors)
    source_layers = sorted({match[0] for match in matches if match}, key=lambda x: ("region" in x, len(x), x))
    result = {name: tensor for name, tensor in tensors.items() if not name.startswith(HAND_BRANCH_PREFIX)}
    state = get_unique_state_dict(model)
    for side, module in model.branches.items():
        branch, prefix = cast(Branch, module), f"branches.{side}."
        layers = [f"{prefix}context_layers.{index}." for index in range(len(branch.context_layers))]
        layers += [f"{prefix}region_layers.{index}." for index in range(len(branch.region_layers))]
        source_prefixes = {f"{prefix}queries.": f"{HAND_BRANCH_PREFIX}queries."}
        for index, layer in enumerate(layers):
            source_index = min(index, len(source_layers) - 1)
            source_prefixes[layer] = source_layers[source_index]
            source_prefixes[f"{prefix}heads.{index}."] = f"{HAND_BRANCH_PREFIX}heads.{source_index}."
        for target, source in source_prefixes.items():
            copies = {target + name.removeprefix(source): x for name, x in tensors.items() if name.startswith(source)}
            result |= {name: x for name, x in copies.items() if name in state}  # which lists a shared layer once
    return result


@torch.no_grad()
def reassign_object_classes(model: nn.Module, old_names: Collection[str], new_names: Collection[str]) -> None:
    """Reorder the rows of the object classifier of `model`, if it has one, from `old_names` to `new_names`.

    A class index is the index among the sorted names. A new object's row starts as the mean of the old rows.
    """
    classifier: Any = dict(model.named_modules()).get("branches.object.heads.0.classifier")
    if classifier is None:
        return
    old_names = sorted(old_names)
    for rows in (classifier.weight[0], classifier.bias[0]):
        old_rows = rows.clone()
        rows[:MAX_OBJECT_CLASSES] = old_rows[MAX_OBJECT_CLASSES - 1]
        for index, name in enumerate(sorted(new_names)[:MAX_OBJECT_CLASSES]):
            rows[index] = old_rows[old_names.index(name)] if name in old_names else old_rows[: len(old_names)].mean(0)
