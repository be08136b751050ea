"""Training throughput from JPEG decoding to the weight update, against the plain baseline in interleaved rounds."""

import copy
import tempfile
import time
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path

import numpy as np
import torch
import tyro
from numpy import ndarray
from torch import Tensor

from benchmarks.frames import write_frame_store
from benchmarks.plain import run_plain_steps
from benchmarks.recipes import get_pose_recipe
from benchmarks.rounds import format_ratio
from data_prep.store.store import Store, open_store
from lcp_core.hand.open_hand import open_hand
from lcp_core.presets import LCP
from lcp_lab.inference.runtime.device import select_device
from lcp_lab.training.batch_source import LoaderBatchSource, get_loader_options
from lcp_lab.training.config import Recipe
from lcp_lab.training.distributed import DistributedContext
from lcp_lab.training.step import TrainStep


@dataclass(frozen=True)
class TrainingTiming:
    durations_s: ndarray
    """For each round after the warm-up round."""
    losses: list[float]
    """The mean of each round, including the warm-up round."""
    images_per_s: float


def run_optimized_steps(
    model: LCP, recipe: Recipe, store: Store, context: DistributedContext, compile: bool = False
) -> Generator[Tensor]:
    """Train `model` on `store` as `lcp train` does, and yield each step's loss."""
    step_count = recipe.compute_step_count(len(store))
    train_step = TrainStep(model, recipe.build_loss(model, open_hand()), recipe, context, compile)
    source = LoaderBatchSource(recipe, recipe.build_crop_dataset([store]), context)
    with source.open_loader(range(step_count)) as loader:
        for step, micro_batches in enumerate(loader):
            source.prepare_step(step, micro_batches)
            yield torch.stack(list(train_step(source, recipe.compute_learning_rate(step, step_count)).values())).sum()


def time_training(
    recipe: Recipe, store: Store, context: DistributedContext, round_count: int, step_count: int, compile: bool = False
) -> dict[str, TrainingTiming]:
    """Time `round_count` rounds of `step_count` steps of each implementation, from the same weights and batches."""
    # While one implementation runs, the other's workers prefetch. Those batches are consumed before its timer starts.
    prefetch_count = 2 * get_loader_options(context, None)["num_workers"]
    recipe = replace(recipe, step_count=(round_count + 1) * (prefetch_count + step_count))
    torch.manual_seed(0)
    model = LCP.from_config(recipe.model, recipe.pretrained)
    runs = {
        "plain": run_plain_steps(copy.deepcopy(model), recipe, store, context),
        "ours": run_optimized_steps(copy.deepcopy(model), recipe, store, context),
    } | ({"compiled": run_optimized_steps(model, recipe, store, context, compile=True)} if compile else {})
    durations_s: dict[str, list[float]] = {name: [] for name in runs}
    losses: dict[str, list[float]] = {name: [] for name in runs}
    with ExitStack() as stack:
        for run in runs.values():
            stack.enter_context(closing(run))
        for _, (name, run) in product(range(round_count + 1), runs.items()):
            for loss in islice(run, prefetch_count):
                loss.item()
            start_s = time.perf_counter()
            losses[name].append(torch.stack(list(islice(run, step_count))).mean().item())
            durations_s[name].append(time.perf_counter() - start_s)
    image_count = round_count * step_count * recipe.batch_size
    return {
        name: TrainingTiming(np.array(values[1:]), losses[name], image_count / sum(values[1:]))
        for name, values in durations_s.items()
    }


def format_speedup(timings: Mapping[str, TrainingTiming], name: str) -> str:
    """Return the speedup of the implementation `name` over the plain baseline."""
    return format_ratio(timings["plain"].durations_s, timings[name].durations_s)


def main(
    recipe: str, /, batch: int = 8, rounds: int = 5, steps: int = 2, data: Path | None = None, compile: bool = False
) -> None:
    """Print the images per second, the speedup and the loss curve of each implementation.

    Args:
        recipe: The name of a recipe that crops in the data loader, so not one for LCP+.
        batch: The batch size.
        rounds: The number of timed rounds.
        steps: The number of steps per round.
        data: A store (default: synthetic 640 × 480 JPEGs).
        compile: Also time torch.compile.
    """
    timed_recipe, context = replace(get_pose_recipe(recipe), batch_size=batch), DistributedContext(select_device(None))
    with tempfile.TemporaryDirectory() as directory:
        store = open_store(data) if data else write_frame_store(Path(directory), 250)
        timings = time_training(timed_recipe, store, context, rounds, steps, compile)
    for name, timing in timings.items():
        curve = " ".join(f"{loss:.0f}" for loss in timing.losses)
        print(
            f"{name:>8}: {timing.images_per_s:6.1f} images/s, {format_speedup(timings, name)}; loss by round: {curve}"
        )


if __name__ == "__main__":
    tyro.cli(main)
