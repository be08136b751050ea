"""State dicts: shared tensors, name prefixes, and strict or partial loading."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from lcp_core.errors import InputError


def add_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `tensors` with each name changed to `prefix/name`."""
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def select_by_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors named `prefix/name`, under `name`."""
    return {name[len(prefix) + 1 :]: tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}/")}


def get_unique_state_dict(model: nn.Module) -> dict[str, Tensor]:
    """Return the state dict of `model`, with each tensor of a shared layer under its first name only."""
    entry_by_id: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        entry_by_id.setdefault(id(tensor), (name, tensor))
    return dict(entry_by_id.values())


def load_matching_tensors(model: nn.Module, tensors: Mapping[str, Tensor]) -> tuple[list[str], list[str]]:
    """Copy into `model` the `tensors` that match by name and shape.

    Returns:
        The names of the model's tensors that were not loaded, and the names of the `tensors` that were not used.
    """
    state = get_unique_state_dict(model)
    matching_names = {name for name in state if name in tensors and tensors[name].shape == state[name].shape}
    with torch.no_grad():
        for name in matching_names:
            state[name].copy_(tensors[name])
    missing_names = [name for name in state if name not in matching_names]
    return missing_names, [name for name in tensors if name not in matching_names]


def load_tensors_strict(model: nn.Module, tensors: Mapping[str, Tensor], source: Path) -> None:
    """Copy `tensors` into `model`, and raise an `InputError` that names `source` unless all of both match."""
    missing_names, unused_names = load_matching_tensors(model, tensors)
    if mismatched_names := missing_names + unused_names:
        raise InputError(
            f"{source} does not fit this model: {len(mismatched_names)} tensors differ, first {mismatched_names[0]}"
        )
