"""The latency of the default model and of lcp-plus-tiny, for a photo without boxes and for a tracked video frame."""

from collections.abc import Callable
from itertools import count, islice

import numpy as np
import tyro

from benchmarks.rounds import format_ratio, time_interleaved
from benchmarks.video import HD_CLIP
from data_prep.synthetic.tasks.general import render_general_sample
from lcp_lab import Estimator
from lcp_lab.inference.runtime.backend import accelerated
from lcp_lab.inference.tracker.tracker import Tracker
from lcp_lab.inference.weights.catalog import REALTIME_MODEL
from lcp_lab.inference.weights.io import Weights

SEED, PHOTO_COUNT, FRAME_COUNT = 4802, 3, 30


def main(rounds: int = 3) -> None:
    """Print the median milliseconds of each case, and the default model's time divided by lcp-plus-tiny's.

    Args:
        rounds: The number of interleaved rounds. Each gives one ratio.
    """
    renders = (render_general_sample(SEED, index, 480).image for index in range(PHOTO_COUNT))
    images = [np.pad(image, ((0, 0), (80, 80), (0, 0)), "edge") for image in renders]
    frames = [sample.image for _, sample in islice(HD_CLIP, FRAME_COUNT)]
    frames += frames[::-1]

    def build_photo_job(weights: Weights) -> Callable[[int], object]:
        estimator = Estimator(weights)
        return lambda index: estimator(images[index % PHOTO_COUNT])

    def build_video_job(weights: Weights) -> Callable[[int], object]:
        tracker, indices = Tracker(Estimator(weights)), count()
        return lambda _: tracker(frames[(index := next(indices)) % len(frames)], index / HD_CLIP.frame_rate)

    eager_models = {"default": Weights.load(), REALTIME_MODEL: Weights.load(REALTIME_MODEL)}
    accelerated_models = {name: accelerated(weights, 0) for name, weights in eager_models.items()}
    for title, build_job, models, call_count in (
        ("640 × 480 photo, PyTorch", build_photo_job, eager_models, PHOTO_COUNT),
        ("640 × 480 photo, OpenVINO", build_photo_job, accelerated_models, PHOTO_COUNT),
        ("720p video frame, OpenVINO", build_video_job, accelerated_models, FRAME_COUNT),
    ):
        jobs = {name: build_job(weights) for name, weights in models.items()}
        durations_s = time_interleaved(jobs, rounds, call_count)
        times = ", ".join(f"{name} {1000 * np.median(values):.0f} ms" for name, values in durations_s.items())
        print(f"{title}: {times}, {format_ratio(*durations_s.values())}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
