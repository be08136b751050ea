"""The latency of `lcp-plus-tiny` on images without boxes, in this checkout and in another, such as a release."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import numpy as np
import tyro

from benchmarks.rounds import format_ratio, time_interleaved
from lcp_lab.inference.runtime.openvino import is_openvino_installed

WORKER_PATH = Path(__file__).resolve().with_name("release_worker.py")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")

type BackendName = Literal["PyTorch", "OpenVINO"]
type PredictFunction = Callable[[int], int]
"""Predicts the image at an index, modulo the number of images, and returns the number of hands."""


@contextmanager
def open_worker(checkout: Path, backend_name: BackendName, image_paths: Sequence[Path]) -> Iterator[PredictFunction]:
    """Start a persistent subprocess that imports LCP from `checkout` and decodes `image_paths`."""
    with subprocess.Popen(
        [sys.executable, "-P", WORKER_PATH, backend_name, *image_paths],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout)},
    ) as process:

        def predict_image(index: int) -> int:
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):  # reported below
                process.stdin.write(b"%d\n" % (index % len(image_paths)))
            if not (response := process.stdout.readline()):
                sys.exit(f"the subprocess for {checkout} exited with status {process.wait()}")
            return int(response)

        yield predict_image


def warm_up(predict_image: PredictFunction, image_count: int, warmup_s: float) -> int:
    """Predict every image once, then continue for `warmup_s`. Return the total number of hands in the images."""
    hand_count = sum(map(predict_image, range(image_count)))
    deadline_s, index = time.perf_counter() + warmup_s, 0
    while time.perf_counter() < deadline_s:
        predict_image(index)
        index += 1
    return hand_count


def main(
    checkout: Path,
    image_directory: Path,
    /,
    rounds: int = 5,
    image_count: int = 20,
    backends: tuple[BackendName, ...] = ("PyTorch", "OpenVINO"),
    warmup_s: float = 5,
) -> None:
    """Print the mean milliseconds per decoded image on the CPU, and this checkout's time divided by the other's.

    Args:
        checkout: The other checkout's root directory. It runs in this Python environment.
        image_directory: A directory of JPEG or PNG images.
        rounds: The number of interleaved rounds. Each predicts every image once with each checkout.
        image_count: The maximum number of images, evenly spaced in the sorted directory.
        backends: The backends to time.
        warmup_s: Untimed work after the first pass over the images, so that lazy compilation has finished.
    """
    if not (checkout / "lcp_lab").is_dir():
        sys.exit(f"{checkout} is not a checkout of LCP: it has no lcp_lab directory")
    if min(rounds, image_count) < 1:
        sys.exit("--rounds and --image-count must be at least 1")
    if "OpenVINO" in backends and not is_openvino_installed():
        sys.exit("OpenVINO is not installed: pass --backends PyTorch")
    paths = sorted(path for path in image_directory.resolve().glob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    if not paths:
        sys.exit(f"{image_directory} has no JPEG or PNG images")
    image_count = min(image_count, len(paths))
    paths = [paths[index * len(paths) // image_count] for index in range(image_count)]
    print(
        f"| {image_count} images | This checkout, ms | Other, ms | Time ratio (median, range) | Hands, this and other |"
    )
    print("|---|---|---|---|---|", flush=True)
    for backend_name in backends:
        with (
            open_worker(WORKER_PATH.parents[1], backend_name, paths) as predict_this,
            open_worker(checkout.resolve(), backend_name, paths) as predict_other,
        ):
            jobs = {"this": predict_this, "other": predict_other}
            hand_counts = " and ".join(str(warm_up(job, image_count, warmup_s)) for job in jobs.values())
            this_s, other_s = time_interleaved(jobs, rounds, image_count, np.mean).values()
        times = f"{1000 * this_s.mean():.1f} | {1000 * other_s.mean():.1f}"
        print(f"| {backend_name} | {times} | {format_ratio(this_s, other_s)} | {hand_counts} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
