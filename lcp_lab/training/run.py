"""A run directory: its settings, its log and its checkpoint (docs/formats.md)."""

import json
import platform
import re
import subprocess
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from shutil import which
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from data_prep.io import files
from lcp_core.errors import InputError
from lcp_core.extensions.dinov2 import DINOV2_ENCODER
from lcp_core.extensions.hand_detector import MOBILE_ENCODER
from lcp_lab.inference.weights.io import DetectorWeights, Weights, read_weights_file
from lcp_lab.inference.weights.migrations import migrate_log_record, migrate_recipe
from lcp_lab.inference.weights.state_dict import (
    add_prefix,
    get_unique_state_dict,
    load_tensors_strict,
    select_by_prefix,
)
from lcp_lab.training.settings import describe_setting_differences

type LogRecord = dict[str, float]

FORMAT_VERSION = 2
"""Of `run.json`. Format 1 has no `format_version`."""
POSE_RECIPE_KEYS = ("loss", "symmetries", "init_recipe", "frozen_stage_count", "freeze_hand")


@dataclass(frozen=True)
class TrainingState:
    """What a checkpoint holds, apart from the step and the log."""

    model: nn.Module
    """The model that the optimizers update."""
    optimizers: Sequence[Optimizer]
    output_model: nn.Module
    """The model in `weights`: the moving average if there is one, and otherwise `model`."""
    weights: Weights | DetectorWeights


class RunDirectory:
    """The files of one training run. `history` is its log, as of the last checkpoint loaded or record added."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint_path, self.weights_path = path / "checkpoint.safetensors", path / "weights.safetensors"
        self.settings_path, self.log_path = path / "run.json", path / "log.jsonl"
        self.history: list[LogRecord] = []

    @property
    def commit(self) -> str | None:
        """The git commit of the code that started the run."""
        return json.loads(self.settings_path.read_bytes())["commit"]

    @property
    def training_s(self) -> float:
        """The time spent on training steps, over all invocations."""
        log = self.read_log()
        first_steps = [0, *(record["step"] for record in log)]
        return sum(
            (record["step"] - first_step) * (record["data_s"] + record["step_s"])
            for record, first_step in zip(log, first_steps, strict=False)
        )

    def initialize(self, settings: dict[str, Any], unused_names: Collection[str], hardware: dict[str, Any]) -> None:
        """Write `run.json` for a new run, or raise `InputError` unless the directory holds a run with `settings`.

        The settings in `unused_names` are not compared.
        """
        if self.settings_path.is_file() and (self.checkpoint_path.exists() or self.weights_path.exists()):
            if differences := describe_setting_differences(self._read_settings(settings), settings, unused_names):
                raise InputError(f"{self.path} holds another run ({'; '.join(differences)}); choose a new directory")
        elif self.settings_path.is_file() or files.is_directory_empty(self.path):
            packages = {name: version(name) for name in ("lcp-core", "torch", "timm", "numpy")}
            content = {
                "format_version": FORMAT_VERSION,
                "settings": settings,
                "commit": _get_git_commit(),
                "versions": {"python": platform.python_version(), **packages},
                "machine": hardware,
            }
            files.write_json(self.settings_path, content)
        else:
            raise InputError(f"{self.path} holds other files and is not a run; choose a new directory")

    def _read_settings(self, current: dict[str, Any]) -> dict[str, Any]:
        """Return the settings in `run.json`, in the format of `current`."""
        try:
            content = json.loads(self.settings_path.read_bytes())
            if (format_version := content.get("format_version", 1)) == 1:
                return _migrate_run_settings(content["settings"], current)
            if format_version <= FORMAT_VERSION:
                return dict(content["settings"])
        except ValueError, KeyError, TypeError, AttributeError:
            raise InputError(f"{self.settings_path} is corrupt") from None
        raise InputError(f"{self.settings_path} has format {format_version}, which needs a newer release of LCP")

    def save_checkpoint(self, step: int, state: TrainingState) -> None:
        """Save `state` after `step` steps. The schedule, the random state and the data position follow from `step`."""
        tensors = {} if state.model is state.output_model else add_prefix("online", get_unique_state_dict(state.model))
        for optimizer_index, optimizer in enumerate(state.optimizers):
            for parameter_index, parameter_state in optimizer.state_dict()["state"].items():
                tensors |= add_prefix(f"optimizer{optimizer_index}/{parameter_index}", parameter_state)
        state.weights.save(self.checkpoint_path, tensors=tensors, step=step, history=self.history)

    def load_checkpoint(self, state: TrainingState) -> int:
        """Load the checkpoint into `state` and `history`, and return its number of steps."""
        tensors, header = read_weights_file(self.checkpoint_path)
        if "step" not in header:
            raise InputError(f"{self.checkpoint_path} holds only weights, and is not a checkpoint")
        load_tensors_strict(state.output_model, select_by_prefix("model", tensors), self.checkpoint_path)
        if state.model is not state.output_model:
            load_tensors_strict(state.model, select_by_prefix("online", tensors), self.checkpoint_path)
        for index, optimizer in enumerate(state.optimizers):
            _load_optimizer_state(optimizer, select_by_prefix(f"optimizer{index}", tensors))
        self.history = header["history"]
        return header["step"]

    def load_final_weights(self, state: TrainingState) -> None:
        """Load the weights of the finished run into the models of `state`, and put those in eval mode."""
        tensors = select_by_prefix("model", read_weights_file(self.weights_path)[0])
        for model in {state.model, state.output_model}:
            load_tensors_strict(model.eval(), tensors, self.weights_path)

    def rewrite_log(self) -> None:
        """Replace the log with `history`, which drops the records of the steps after the checkpoint."""
        files.write_bytes(self.log_path, "".join(json.dumps(record) + "\n" for record in self.history).encode())

    def read_log(self) -> list[LogRecord]:
        """Return the records of the complete lines; another process may be writing the next."""
        lines = self.log_path.read_text().split("\n")[:-1] if self.log_path.is_file() else []
        return [migrate_log_record(json.loads(line)) for line in lines]

    def append_to_log(self, record: LogRecord) -> None:
        with files.wrap_write_errors(self.log_path), self.log_path.open("a") as file:
            file.write(json.dumps(record) + "\n")


def _load_optimizer_state(optimizer: Optimizer, tensors: dict[str, Tensor]) -> None:
    """Load `tensors`, which are named `PARAMETER_INDEX/KEY`, into `optimizer`."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, Tensor]] = {}
    for name, tensor in tensors.items():
        index, key = name.split("/")
        if tensor.ndim:  # fused kernels need the state in the memory format of its parameter
            tensor = parameters[int(index)].detach().clone().copy_(tensor)
        state.setdefault(int(index), {})[key] = tensor
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def migrate_stored_recipe(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a recipe of format 1 with the current fields. That format stored a detector's as a pose recipe."""
    recipe = migrate_recipe(stored)
    if recipe.pop("detector", False):
        encoder = DINOV2_ENCODER if recipe["model"]["encoder"] == DINOV2_ENCODER else MOBILE_ENCODER
        return {key: x for key, x in recipe.items() if key not in POSE_RECIPE_KEYS} | {"model": {"encoder": encoder}}
    return recipe


def _migrate_run_settings(stored: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """Return the `stored` settings of format 1 in the format of `current`.

    A module's fingerprint hashes class and attribute names that have since changed, so it matches any module. The
    checkpoint's tensors must still match the model's.
    """
    settings = migrate_stored_recipe(stored)
    for key in ("custom_model", "custom_loss"):
        if all(re.fullmatch(r"\w+ [0-9a-f]{16}", fingerprints.get(key) or "") for fingerprints in (settings, current)):
            settings[key] = current[key]
    return settings


def _get_git_commit() -> str | None:
    """Return the commit of this package, if it runs from a git checkout."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists() or not which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False).stdout.strip() or None
