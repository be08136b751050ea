"""`make gpu-check`: correctness checks and timings on a GPU. Without one, they run at a small size on the CPU.

It needs no network access. It exits with status 1 if a check fails. A timing has no threshold, so it cannot fail.
"""

import copy
import platform
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import torch
import tyro
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import default_collate

from benchmarks.frames import write_frame_store
from benchmarks.latency import CheckResult, check_backends
from benchmarks.recipes import get_pose_recipe, shrink_recipe
from benchmarks.rounds import format_ratio, time_interleaved
from benchmarks.training import format_speedup, time_training
from data_prep.io import files
from data_prep.loading.batch import RawBatch
from data_prep.store.store import Store
from data_prep.synthetic.generate import generate_store
from lcp_core import LCP, metrics
from lcp_core.errors import InputError
from lcp_core.hand.open_hand import open_hand
from lcp_lab import train
from lcp_lab.inference.weights.io import Weights
from lcp_lab.training.batch_source import LoaderBatchSource
from lcp_lab.training.config import Recipe
from lcp_lab.training.distributed import DistributedContext, open_distributed_context
from lcp_lab.training.recipes import LCP_TINY_RECIPE
from lcp_lab.training.run import LogRecord, RunDirectory
from lcp_lab.training.step import TrainStep

DEXYCB_TRAINING_IMAGE_COUNT = 40 * 406_888
FLOP_PER_IMAGE = 110e9
"""Approximate, for one training step of `lcp-cfm` at 256 px."""
RESUME_STEP_COUNT = 20


def load_raw_batch(recipe: Recipe, store: Store, batch_size: int) -> RawBatch:
    dataset = recipe.build_crop_dataset([store])
    return default_collate([dataset[0, index % len(store)] for index in range(batch_size)])


@torch.no_grad()
def check_numerical_agreement(store: Store, device: torch.device) -> Iterator[CheckResult]:
    """Compare the float32 joints on `device` with those on the CPU, and with those in bfloat16."""
    host_batch = load_raw_batch(LCP_TINY_RECIPE, store, 32)
    model, hand_model = Weights.load("lcp-tiny").model, open_hand()

    def compute_joints_m(device: torch.device, use_bfloat16: bool) -> torch.Tensor:
        batch = host_batch.to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16):
            output = model.to(device)(batch.images.permute(0, 3, 1, 2) / 255, batch.boxes_px)["hand"]
        return hand_model(output.rotations[-1].cpu(), output.shape[-1].cpu()).joints_m

    reference_m = compute_joints_m(device, False)
    for title, joints_m, tolerance_mm in (
        (f"`lcp-tiny`, {device.type} against CPU", compute_joints_m(torch.device("cpu"), False), 0.5),
        ("`lcp-tiny`, bfloat16 against float32", compute_joints_m(device, True), 3.0),
    ):
        distance_mm = metrics.mpjpe_mm(joints_m, reference_m).median().item()
        details = f"joints differ by {distance_mm:.3f} mm (median; tolerance {tolerance_mm})"
        yield CheckResult(title, details, distance_mm < tolerance_mm)


def check_training_and_resume(store: Store, device: torch.device, directory: Path) -> Iterator[CheckResult]:
    """Check that the loss decreases, and that an interrupted run resumes to the same loss."""
    batch_size = 16 if device.type == "cuda" else 4
    recipe = replace(LCP_TINY_RECIPE, pretrained=False, batch_size=batch_size, step_count=RESUME_STEP_COUNT)

    def run_training(name: str, interrupt: bool = False) -> list[LogRecord]:
        on_log = (lambda _: signal.raise_signal(signal.SIGINT)) if interrupt else None
        with suppress(KeyboardInterrupt) if interrupt else nullcontext():
            train(recipe, store, directory / name, checkpoint_every=5, device=str(device), workers=0, on_log=on_log)
        return RunDirectory(directory / name).read_log()

    reference_log = run_training("reference")
    partial_log, resumed_log = run_training("interrupted", interrupt=True), run_training("interrupted")
    first_loss, last_loss, resumed_loss = reference_log[0]["loss"], reference_log[-1]["loss"], resumed_log[-1]["loss"]
    details = f"loss {first_loss:.0f} to {last_loss:.0f} in {RESUME_STEP_COUNT} steps"
    yield CheckResult("Training", details, last_loss < first_loss)
    # A run that restarted from step 0 would have logged other times.
    has_resumed = partial_log[-1]["step"] < RESUME_STEP_COUNT and resumed_log[: len(partial_log)] == partial_log
    details = (
        f"from step {partial_log[-1]['step']}; final loss {resumed_loss:.1f} against {last_loss:.1f} uninterrupted"
    )
    yield CheckResult("Resuming", details, has_resumed and abs(resumed_loss - last_loss) < 0.03 * last_loss)


def check_memory_and_synchronization(
    recipe: Recipe, store: Store, context: DistributedContext
) -> Iterator[CheckResult]:
    """Run a step at HO3D's size, in micro-batches of 8, and check its synchronizations and peak memory."""
    is_cuda = context.device.type == "cuda"
    size_px, micro_batch_count, micro_batch_size = (512, 8, 8) if is_cuda else (64, 2, 2)
    recipe = replace(
        recipe,
        view=replace(recipe.view, size_px=size_px),
        batch_size=micro_batch_count * micro_batch_size,
        micro_batch_size=micro_batch_size,
    )
    model = recipe.build_model(pretrained=False)
    train_step = TrainStep(model, recipe.build_loss(model, open_hand()), recipe, context)
    source = LoaderBatchSource(recipe, recipe.build_crop_dataset([store]), context)
    with source.open_loader(range(2), worker_count=0) as loader:
        first_micro_batches, second_micro_batches = loader
    source.prepare_step(0, first_micro_batches)
    train_step(source, recipe.learning_rate)
    if not is_cuda:
        return
    title = "Host-device synchronizations in a step"
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.set_sync_debug_mode("error")
    try:
        source.prepare_step(1, second_micro_batches)
        train_step(source, recipe.learning_rate)
        yield CheckResult(title, "none", True)
    except RuntimeError as error:
        yield CheckResult(title, str(error).splitlines()[0], False)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    peak_gb = torch.cuda.max_memory_reserved() / 1e9
    yield CheckResult("Batch 64 at 512 px, `--micro-batch 8`", f"peak memory {peak_gb:.1f} GB", peak_gb < 11)


def measure_training_speed(
    recipe: Recipe, store: Store, context: DistributedContext, compile: bool
) -> Iterator[CheckResult]:
    is_cuda, step_count = context.device.type == "cuda", 1
    if is_cuda:  # a round of the plain baseline should take about 2 s, estimated from the float32 throughput
        matrix = torch.randn(4096, 4096, device=context.device)
        (matrix @ matrix).sum().item()
        start_s = time.perf_counter()
        (matrix @ matrix @ matrix).sum().item()
        flop_per_s = 4 * 4096**3 / (time.perf_counter() - start_s)
        step_count = min(15, max(5, round(2 * 0.4 * flop_per_s / (FLOP_PER_IMAGE * recipe.batch_size))))
    timings = time_training(recipe, store, context, 2, step_count, compile)
    for name, timing in timings.items():
        speedup = format_speedup(timings, name)
        details = f"{timing.images_per_s:.0f} images/s, {speedup}, last loss {timing.losses[-1]:.0f}"
        if is_cuda:
            details += (
                f"; DexYCB's 40 epochs would take {DEXYCB_TRAINING_IMAGE_COUNT / timing.images_per_s / 3600:.1f} h"
            )
        yield CheckResult(f"Training with the loader, batch {recipe.batch_size}, {name}", details)


@torch.no_grad()
def measure_inference_speed(recipe: Recipe, store: Store, context: DistributedContext) -> Iterator[CheckResult]:
    plain_model = LCP.from_config(recipe.model, False).to(context.device).eval()
    optimized_model = copy.deepcopy(plain_model).to(memory_format=torch.channels_last)
    batch = load_raw_batch(recipe, store, recipe.batch_size).to(context.device)
    images = batch.images.permute(0, 3, 1, 2) / 255

    def run_plain(_: int) -> float:
        with sdpa_kernel(SDPBackend.MATH):
            return plain_model(images.contiguous(), batch.boxes_px)["object"].points_px.sum().item()

    def run_optimized(_: int) -> float:
        return optimized_model(images, batch.boxes_px)["object"].points_px.sum().item()

    plain_s, optimized_s = time_interleaved({"plain": run_plain, "optimized": run_optimized}, 3, 2).values()
    details = f"{1000 * min(optimized_s):.1f} ms, {format_ratio(plain_s, optimized_s)}"
    yield CheckResult(f"Network alone in float32, batch {recipe.batch_size}", details)


def run_checks(recipe: Recipe, context: DistributedContext, compile: bool) -> list[CheckResult]:
    results: list[CheckResult] = []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        render_store = generate_store(directory / "renders", 32, seed=9)
        frame_store = write_frame_store(directory / "frames", 250 if context.device.type == "cuda" else 8)
        for check in (
            check_numerical_agreement(render_store, context.device),
            check_training_and_resume(render_store, context.device, directory),
            check_memory_and_synchronization(recipe, frame_store, context),
            measure_training_speed(recipe, frame_store, context, compile),
            measure_inference_speed(recipe, frame_store, context),
            check_backends(recipe, render_store, context.device, compile, include_pretrained=False),
        ):
            try:
                results.extend(check)
            except (InputError, torch.OutOfMemoryError) as error:
                results.append(CheckResult("A check could not run", str(error).splitlines()[0], False))
    return results


def main(out: Path = Path("out/gpu-check.md"), device: str | None = None, compile: bool = False) -> None:
    """Write and print the table for docs/performance.md.

    Args:
        out: The Markdown file.
        device: Such as cuda:1 (default: a GPU if there is one).
        compile: Also time torch.compile, which adds a few minutes.
    """
    start_s, recipe = time.perf_counter(), replace(get_pose_recipe("lcp-cfm"), pretrained=False)
    with open_distributed_context(device) as context:
        if context.device.type == "cuda":
            # The plain baseline needs about 0.6 GB per image, so a GPU with less memory gets a smaller batch.
            memory_gb = torch.cuda.get_device_properties(context.device).total_memory / 1e9
            recipe = replace(recipe, batch_size=next((size for size in (64, 32, 16, 8) if 0.8 * size < memory_gb), 4))
            title = f"`lcp-cfm` at 256 px on {torch.cuda.get_device_name(context.device)}"
        else:
            recipe = shrink_recipe(recipe)
            title = f"A reduced `lcp-cfm` on a CPU ({platform.machine()}): these timings do not predict a GPU's"
        results = run_checks(recipe, context, compile)
    statuses = {True: "passed", False: "**FAILED**", None: ""}
    lines = [
        f"{title}. Synthetic data, torch {torch.__version__}, {time.perf_counter() - start_s:.0f} s in total.",
        "",
        "| Check | Result | |",
        "|---|---|---|",
        *(f"| {result.title} | {result.details} | {statuses[result.passed]} |" for result in results),
    ]
    files.write_bytes(out, "\n".join([*lines, ""]).encode())
    print("\n".join(lines))
    sys.exit(any(result.passed is False for result in results))


if __name__ == "__main__":
    tyro.cli(main)
