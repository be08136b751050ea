"""The latency of one crop on a GPU, from pixels on the host to outputs on the host, against the plain baseline.

It needs no network access. Without a GPU, it runs at a small size on the CPU, where the timings are not meaningful.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import tyro
from numpy import ndarray

from benchmarks.plain import PlainBackend
from benchmarks.recipes import get_pose_recipe, shrink_recipe
from benchmarks.rounds import format_ratio, time_interleaved
from benchmarks.untrained import make_untrained_weights
from data_prep.store.store import Store, open_store
from data_prep.synthetic.generate import generate_store
from lcp_core.hand.open_hand import open_hand
from lcp_core.presets import LCP
from lcp_lab.evaluation.evaluate import score_samples
from lcp_lab.inference.estimator import Estimator
from lcp_lab.inference.export.quantize import collect_calibration_inputs
from lcp_lab.inference.runtime.backend import Backend, LazyCompiledBackend, TorchBackend
from lcp_lab.inference.runtime.cuda_graph import CudaGraphBackend
from lcp_lab.inference.runtime.device import select_device
from lcp_lab.inference.runtime.trace import BRANCH_OUTPUT_FIELDS, get_box_input_names
from lcp_lab.inference.weights.io import BackendConfig, Weights
from lcp_lab.training.config import Recipe

FLOAT32_TOLERANCE_MM, FLOAT16_TOLERANCE_MM = 0.05, 3.0
"""For the mean distance between a backend's joints and the plain baseline's."""
VARIANTS = {
    "eager": BackendConfig(),
    "CUDA graph, float32": BackendConfig(accelerate=True),
    "CUDA graph, float16": BackendConfig(accelerate=True, half=True),
}
COMPILED_VARIANT = BackendConfig(accelerate=True, half=True, compile=True)


class CheckResult(NamedTuple):
    title: str
    details: str
    passed: bool | None = None
    """None for a measurement without a threshold."""


def run_check(title: str, measure: Callable[[], tuple[str, bool | None]]) -> CheckResult:
    """Call `measure`. An exception becomes a failed result, so that the later checks still run."""
    try:
        return CheckResult(title, *measure())
    except Exception as error:
        return CheckResult(title, f"{type(error).__name__}: {' '.join(str(error).split())[:300]}", False)


def build_variant_backend(model: LCP, config: BackendConfig) -> Backend:
    """Return the backend for `config`. Unlike `build_backend`, it runs the CUDA graphs uncaptured on a CPU."""
    if not config.accelerate:
        return TorchBackend(model)
    return LazyCompiledBackend(model, CudaGraphBackend(model, config.half, config.compile), warmup_s=0)


class BackendComparison:
    """Compares backends with the plain baseline on single crops from `store`."""

    def __init__(self, weights: Weights, store: Store) -> None:
        self.model, self.plain_backend, self.hand_model = weights.model, PlainBackend(weights.model), open_hand()
        self.is_cuda = weights.model.mean.is_cuda
        self.inputs = collect_calibration_inputs(weights, store, 8 if self.is_cuda else 2)
        self.box_names = get_box_input_names(weights.model)

    def compute_outputs(self, backend: Backend, index: int) -> dict[tuple[str, str], torch.Tensor]:
        """Return the last layer's outputs for the crop `index` on the host, by branch and field."""
        images, *boxes_px = self.inputs[index % len(self.inputs)]
        output = backend(images, dict(zip(self.box_names, boxes_px, strict=True)))
        return {
            (name, field): layers[-1].cpu()
            for name, branch in output.branches.items()
            for field in BRANCH_OUTPUT_FIELDS
            if (layers := getattr(branch, field)) is not None
        }

    def compute_joints_mm(self, backend: Backend) -> ndarray:
        outputs = [self.compute_outputs(backend, index) for index in range(len(self.inputs))]
        hands = (self.hand_model(x["hand", "rotations"], x["hand", "shape"]) for x in outputs)
        return 1000 * np.stack([hand.joints_m.numpy() for hand in hands])

    def compare_variant(self, config: BackendConfig) -> tuple[str, bool]:
        """Return the latency and joint deviation of the backend for `config`, and whether it is within tolerance."""
        backend = build_variant_backend(self.model, config)
        start_s = time.perf_counter()
        self.compute_outputs(backend, 0)
        first_call_s = time.perf_counter() - start_s
        offsets_mm = self.compute_joints_mm(backend) - self.compute_joints_mm(self.plain_backend)
        distances_mm = np.linalg.norm(offsets_mm, axis=-1)
        jobs = {
            "plain": partial(self.compute_outputs, self.plain_backend),
            "variant": partial(self.compute_outputs, backend),
        }
        round_count, call_count = (5, 12) if self.is_cuda else (2, 1)
        plain_s, variant_s = time_interleaved(jobs, round_count, call_count).values()
        details = (
            f"{1000 * np.median(variant_s):.2f} ms against {1000 * np.median(plain_s):.2f}, "
            f"{format_ratio(plain_s, variant_s)}; joints differ by {distances_mm.mean():.3f} mm "
            f"(maximum {distances_mm.max():.3f}); first call {first_call_s:.1f} s"
        )
        return details, bool(distances_mm.mean() < (FLOAT16_TOLERANCE_MM if config.half else FLOAT32_TOLERANCE_MM))


def score_variant(weights: Weights, store: Store, config: BackendConfig) -> tuple[str, None]:
    """Return the scores of `weights` on `store`, with the backend for `config`."""
    estimator = Estimator(weights)
    estimator.predictor.backend = build_variant_backend(weights.model, config)
    errors = [entry for sample in store for entry in score_samples(estimator, [sample], store.objects)]
    mpjpe_mm = np.mean([entry.hand.mpjpe_mm for entry in errors if entry.hand])
    add_s_percent = 100 * np.mean([entry.object.is_correct for entry in errors if entry.object])
    return f"MPJPE {mpjpe_mm:.3f} mm, ADD(-S) {add_s_percent:.2f}%", None


def check_backends(
    recipe: Recipe, store: Store, device: torch.device, compile: bool, include_pretrained: bool = True
) -> Iterator[CheckResult]:
    """Yield a result for each variant. Those most likely to fail run last: a failed capture can disable the GPU."""
    comparison = BackendComparison(make_untrained_weights(recipe.model, recipe.view, store, device=device), store)
    for name, config in VARIANTS.items():
        yield run_check(f"`lcp-cfm`, batch 1, {name}", partial(comparison.compare_variant, config))
    if include_pretrained:
        weights = Weights.load("lcp-plus-tiny", device=device)
        for name, config in VARIANTS.items():
            title = f"`lcp-plus-tiny` on {len(store)} samples, {name}"
            yield run_check(title, partial(score_variant, weights, store, config))
        name = "CUDA graph, float32"
        measure = partial(BackendComparison(weights, store).compare_variant, VARIANTS[name])
        yield run_check(f"`lcp-plus-tiny`, batch 1, {name}", measure)
    if compile:
        measure = partial(comparison.compare_variant, COMPILED_VARIANT)
        yield run_check("`lcp-cfm`, batch 1, CUDA graph, float16, compiled", measure)


def main(data: Path | None = None, device: str | None = None, compile: bool = True) -> None:
    """Print a row for each variant, as soon as it is measured.

    Args:
        data: A store of grasps on which to score float32 and float16 (default: 32 new synthetic samples).
        device: Such as cuda:1 (default: a GPU if there is one).
        compile: Also time torch.compile, which takes a minute or two.
    """
    torch_device, recipe = select_device(device), get_pose_recipe("lcp-cfm")
    is_cuda = torch_device.type == "cuda"
    with tempfile.TemporaryDirectory() as directory:
        store = open_store(data) if data else generate_store(Path(directory) / "store", 32, seed=9, workers=1)
        print(
            f"{torch.cuda.get_device_name(torch_device) if is_cuda else 'CPU'}, torch {torch.__version__}", flush=True
        )
        for result in check_backends(recipe if is_cuda else shrink_recipe(recipe), store, torch_device, compile):
            print(f"{result.title}: {result.details}{' FAILED' if result.passed is False else ''}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
