"""The CPU latency of `Estimator` for one image with its boxes: each backend against the plain baseline."""

import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
import tyro
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.plain import build_plain_estimator
from benchmarks.recipes import get_pose_recipe
from benchmarks.rounds import format_ratio, time_interleaved
from benchmarks.untrained import make_untrained_weights
from data_prep.sample import Sample
from data_prep.synthetic.generate import generate_store
from lcp_lab.inference.estimator import Estimator
from lcp_lab.inference.export.onnx import export
from lcp_lab.inference.postprocess.result import Result
from lcp_lab.inference.runtime.backend import accelerated
from lcp_lab.inference.weights.io import Weights


def measure_matmul_gflops(size: int = 2048) -> float:
    matrix = torch.randn(size, size)
    return 2 * size**3 / time_interleaved({"matmul": lambda _: matrix @ matrix}, 3, 1)["matmul"].min() / 1e9


def compare_backends(
    title: str, estimators: Mapping[str, Estimator], samples: Sequence[Sample], round_count: int, call_count: int
) -> None:
    """Print a table that compares each of `estimators` with the one named "plain"."""
    arguments = [estimators["plain"].arguments_from(sample) for sample in samples]

    def predict_sample(name: str, index: int) -> Result:
        return estimators[name](samples[index % len(samples)].image, **arguments[index % len(samples)])

    with FlopCounterMode(display=False) as counter:
        predict_sample("plain", 0)
    joints_mm, first_call_s = {}, {}
    for name in estimators:
        start_s = time.perf_counter()
        predict_sample(name, 0)
        first_call_s[name] = time.perf_counter() - start_s
        joints_mm[name] = 1000 * np.array([predict_sample(name, i).hands[0].joints_cam_m for i in range(len(samples))])
    jobs = {name: partial(predict_sample, name) for name in estimators}
    durations_s = time_interleaved(jobs, round_count, call_count)
    gflop, gflops = counter.get_total_flops() / 1e9, measure_matmul_gflops()
    print(f"\n{title}: {gflop:.1f} GFLOP unoptimized, {1000 * gflop / gflops:.0f} ms at {gflops:.0f} GFLOP/s\n")
    print("| Backend | ms | Speedup (median, range) | Max joint offset, mm: wrist-relative, absolute | First call, s |")
    print("|---|---|---|---|---|")
    for name, values_s in durations_s.items():
        offsets_mm = joints_mm[name] - joints_mm["plain"]
        cells = (
            name,
            f"{1000 * np.median(values_s):.1f}",
            format_ratio(durations_s["plain"], values_s),
            ", ".join(f"{np.linalg.norm(x, axis=-1).max():.4f}" for x in (offsets_mm - offsets_mm[:, :1], offsets_mm)),
            f"{first_call_s[name]:.1f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def main(rounds: int = 5, int8: bool = True) -> None:
    """Print a table for `lcp-cfm`, with an ImageNet encoder and untrained heads, and one for `lcp-plus-tiny`.

    Args:
        rounds: The number of interleaved rounds. Each gives one speedup.
        int8: Also export `lcp-cfm` in int8, which takes most of the time. Four crops calibrate it, for timing only.
    """
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        os.environ["LCP_CACHE"] = name
        calibration_store = generate_store(directory / "calibration", 4, seed=31, size_px=256, workers=1)
        samples = [x for x in generate_store(directory / "timed", 6, seed=32, size_px=256, workers=1) if x.object][:4]
        print(f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}, synthetic grasps")
        recipe = get_pose_recipe("lcp-cfm")
        cfm_weights = make_untrained_weights(recipe.model, recipe.view, calibration_store, pretrained=True)
        for title, weights, call_count in (
            ("`lcp-cfm`", cfm_weights, 3),
            ("`lcp-plus-tiny`", Weights.load("lcp-plus-tiny"), 8),
        ):
            estimators = {
                "plain": build_plain_estimator(weights),
                "PyTorch": Estimator(weights),
                "OpenVINO float32": Estimator(accelerated(weights, 0)),
            }
            if int8 and weights is cfm_weights:
                export_directory = export(weights, directory / "export", calibration_store)
                estimators["OpenVINO int8"] = Estimator(Weights.load(export_directory))
            compare_backends(title, estimators, samples, rounds, call_count)


if __name__ == "__main__":
    tyro.cli(main)
