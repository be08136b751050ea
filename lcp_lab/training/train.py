"""`lcp_lab.train`: validates the arguments, and runs the training loop in one process or several."""

import math
import os
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from data_prep.store.store import Store, open_store
from data_prep.synthetic.stream import RenderStream
from lcp_core.errors import InputError, require_in_range
from lcp_lab.inference.weights.catalog import get_pretrained_path, resolve_weights_path
from lcp_lab.inference.weights.io import DetectorWeights, Weights
from lcp_lab.training.config import AnyRecipe
from lcp_lab.training.data_settings import find_settings_unused_by_data
from lcp_lab.training.job import TrainingJob
from lcp_lab.training.launch import launch_processes
from lcp_lab.training.loop import LogCallback, run_job
from lcp_lab.training.recipes import FINE_TUNING_BASE, get_recipe
from lcp_lab.training.run import RunDirectory
from lcp_lab.training.settings import (
    UnusedSettings,
    apply_overrides,
    find_changed_settings,
    find_unused_settings,
    flatten_settings,
    reject_unused_settings,
    resolve_overrides,
    validate_choices,
)
from lcp_lab.training.step import LossFunction

type StoreLike = Store | str | os.PathLike

DENSE_TARGET_SETTINGS = ("loss.joint_heatmap", "loss.object_coordinates")
"""They also determine whether a batch has dense targets, so they have an effect with a custom loss."""


def train(
    recipe: AnyRecipe | str,
    data: StoreLike | list[StoreLike] | None,
    out: str | os.PathLike,
    *,
    val: StoreLike | None = None,
    init: str | os.PathLike | None = None,
    ycb: str | os.PathLike | None = None,
    backgrounds: str | os.PathLike | None = None,
    model: nn.Module | None = None,
    loss: LossFunction | None = None,
    checkpoint_every: int = 500,
    device: str | None = None,
    processes: int = 1,
    workers: int | None = None,
    compile: bool = False,
    on_log: LogCallback | None = None,
    **settings: Any,
) -> Any:
    """Train `recipe`, or resume from the checkpoint in `out`, and write `out/weights.safetensors`.

    Args:
        recipe: A recipe or its name.
        data: One store, or a list to mix. A recipe with a `stream` needs none.
        out: The run directory.
        val: A store that is scored at each checkpoint, for the log only: the weights are always the last step's.
        init: Initial weights: a weights file, a checkpoint or a pretrained model's name. Tensors that do not match
            are listed and keep their initialization.
        ycb: For a stream, a directory of YCB scans to render in addition to the built-in objects.
        backgrounds: For a stream, a directory of photos without hands.
        model: A custom model, in place of the recipe's. It is trained in place.
        loss: A custom loss, in place of the recipe's.
        checkpoint_every: The checkpoint interval in steps.
        processes: One for each GPU or CPU core. With several, `model` and `loss` must be importable, and a
            script needs the `if __name__ == "__main__":` guard, as it does with loader workers.
        workers: Loader processes per training process; by default none on a CPU, where they would slow the network.
        on_log: Called with the whole log after each new record.
        settings: Overrides of the recipe's fields, such as `seed=1, step_count=200` or `**{"view.size_px": 64}`. The
            names of the short flags, such as `steps` and `rate`, work too. A length replaces the recipe's own.

    Returns:
        The trained `Weights`, or `DetectorWeights` for a detector's recipe.

    Raises:
        InputError: If a setting that was overridden here, or changed with `dataclasses.replace`, would have no effect.
    """
    require_in_range("checkpoint-every", checkpoint_every, 1, math.inf)
    require_in_range("processes", processes, 1, 1024)
    require_in_range("workers", workers or 0, 0, 1024)
    stores = [open_store(x) for x in (data if isinstance(data, list | tuple) else [data]) if x is not None]
    overrides = resolve_overrides(settings)
    recipe = apply_overrides(get_recipe(recipe), overrides)
    validate_choices(recipe)
    reject_unused_settings(recipe, {*overrides, *find_changed_settings(recipe)}, find_unused_settings(recipe))
    unused_settings = find_settings_unused_by_arguments(recipe, bool(stores), ycb, init, model, loss)
    reject_unused_settings(recipe, overrides, unused_settings)
    _validate_data_arguments(recipe, stores, val, ycb, backgrounds)
    if model is not None:
        recipe.validate_custom_model(model, has_custom_loss=loss is not None)
    init_path, stream = _resolve_init_path(recipe, init), _open_stream(recipe, ycb, backgrounds)
    reject_unused_settings(recipe, overrides, find_settings_unused_by_data(recipe, stores, stream, overrides))

    job = TrainingJob(
        recipe,
        stores,
        RunDirectory(Path(out)),
        init_path=init_path,
        stream=stream,
        validation_store=None if val is None else open_store(val),
        custom_model=model,
        custom_loss=loss,
        checkpoint_interval=checkpoint_every,
        device=device,
        worker_count=workers,
        compile=compile,
        names_unused_by_arguments=tuple(unused_settings),
    )
    return run_job(job, on_log) if processes == 1 else _run_distributed(job, processes, on_log)


def find_settings_unused_by_arguments(
    recipe: AnyRecipe,
    has_stores: bool,
    ycb: object = None,
    init: object = None,
    model: object = None,
    loss: object = None,
) -> UnusedSettings:
    """Return the settings of `recipe` that have no effect with these arguments of `train`.

    A recipe may hold such values for the runs that do have stores or scans, so only overrides are rejected.
    """
    unused_settings, names = {}, flatten_settings(recipe)
    if not has_stores:
        unused_settings["store_fraction"] = "no store is given (--data)"
    if ycb is None:
        unused_settings["shape_symmetries"] = "no YCB scans are given (--ycb)"
    if init is not None:
        unused_settings["init_recipe"] = "--init gives the initial weights"
    if model is not None:
        model_names = [name for name in names if name.startswith("model.") or (name == "pretrained" and names[name])]
        unused_settings |= dict.fromkeys(model_names, "a custom model replaces the recipe's")
    if loss is not None:
        loss_names = [name for name in names if name.startswith("loss.") and name not in DENSE_TARGET_SETTINGS]
        unused_settings |= dict.fromkeys(loss_names, "a custom loss replaces the recipe's")
    return unused_settings


def _validate_data_arguments(
    recipe: AnyRecipe, stores: Collection[Store], val: object, ycb: object, backgrounds: object
) -> None:
    if not (stores or recipe.stream):
        raise InputError("name at least one store to train on (--data), or stream new renders (--stream)")
    if stores and recipe.stream and not recipe.store_fraction:
        raise InputError("to mix the stores into the stream, give their fraction of the samples with --store-fraction")
    if (ycb or backgrounds) and not recipe.stream:
        raise InputError("--ycb and --backgrounds configure a stream, and this recipe has none; add --stream")
    if val is not None and not recipe.predicts_poses:
        raise InputError("--val scores poses, and a detector predicts none")


def _resolve_init_path(recipe: AnyRecipe, init: str | os.PathLike | None) -> Path | None:
    if init is not None:
        return resolve_weights_path(init)
    if not recipe.init_recipe:
        return None
    if recipe.init_recipe != FINE_TUNING_BASE:
        raise InputError(f"this recipe fine-tunes: give it the weights of a {recipe.init_recipe} run with --init")
    return get_pretrained_path(FINE_TUNING_BASE)


def _open_stream(
    recipe: AnyRecipe, ycb: str | os.PathLike | None, backgrounds: str | os.PathLike | None
) -> RenderStream | None:
    if not recipe.stream:
        return None
    ycb_path, backgrounds_path = (None if path is None else Path(path) for path in (ycb, backgrounds))
    return RenderStream(
        recipe.stream, recipe.seed, recipe.patch_size_px, ycb_path, backgrounds_path, recipe.shape_symmetries
    )


def _run_distributed(job: TrainingJob, world_size: int, on_log: LogCallback | None) -> Weights | DetectorWeights:
    """Run `job` in `world_size` new processes, and load its result. `on_log` is called in this process."""
    record_count = 0

    def poll_log() -> None:
        nonlocal record_count
        if on_log and len(log := job.run.read_log()) > record_count:
            record_count = len(log)
            on_log(log)

    launch_processes(partial(run_job, job), world_size, poll_log)
    return job.recipe.load_weights(job.run.weights_path, job.custom_model)
