"""The accuracy loss of int8 quantization, calibrated on one store of synthetic grasps and scored on another."""

import tempfile
import time
from pathlib import Path

import tyro

from data_prep.synthetic.generate import generate_store
from lcp_lab.evaluation.evaluate import evaluate
from lcp_lab.inference.export.onnx import export
from lcp_lab.inference.export.quantize import CALIBRATION_SAMPLE_COUNT
from lcp_lab.inference.runtime.backend import accelerated
from lcp_lab.inference.weights.io import Weights

CALIBRATION_SEED = 811


def main(weights: str = "lcp-plus-tiny", samples: int = 1000, seed: int = 812) -> None:
    """Print MPJPE and ADD(-S) for float32 and for int8, and the durations of the export and of each evaluation.

    Args:
        weights: A hand-object model's file or name.
        samples: The number of samples to score. Below about 1,000, sampling noise changes ADD(-S) by a point.
        seed: The seed of the scored samples. The model card's test store has 400 samples of seed 602027.
    """
    float_weights = Weights.load(weights)
    with tempfile.TemporaryDirectory() as directory:
        calibration_store = generate_store(Path(directory, "calibration"), CALIBRATION_SAMPLE_COUNT, CALIBRATION_SEED)
        test_store = generate_store(Path(directory, "test"), samples, seed)
        start_s = time.perf_counter()
        int8_weights = Weights.load(export(float_weights, Path(directory, "export"), calibration_store))
        print(f"Exported in {time.perf_counter() - start_s:.0f} s.")
        print("| Precision | MPJPE, mm | ADD(-S), % | Seconds |\n|---|---|---|---|")
        for precision, scored_weights in (("float32", accelerated(float_weights, 0)), ("int8", int8_weights)):
            start_s = time.perf_counter()
            scores, duration_s = evaluate(test_store, scored_weights, progress=False), time.perf_counter() - start_s
            print(f"| {precision} | {scores['mpjpe_mm']:.2f} | {scores['add_s_percent']:.1f} | {duration_s:.0f} |")
    print(f"| Mean pose | {scores['mean_pose']['mpjpe_mm']:.2f} | {scores['mean_pose']['add_s_percent']:.1f} | |")


if __name__ == "__main__":
    tyro.cli(main)
