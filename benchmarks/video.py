"""Video benchmarks on held-out rendered clips: `smoothing`, `finding`, `speed` and `length`."""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from benchmarks.photos import PREDICT_COMMAND
from benchmarks.plain import build_plain_estimator
from benchmarks.resource_usage import get_peak_memory_bytes
from benchmarks.rounds import format_ratio
from data_prep.synthetic.tasks.video_clip import SyntheticClip
from lcp_core.errors import require_choice
from lcp_core.geometry.boxes import compute_bounding_box
from lcp_core.geometry.camera import project_points
from lcp_lab import Estimator
from lcp_lab.analysis.motion import (
    MotionScores,
    compute_motion_scores,
    compute_reacquisition_delays,
    stack_target_joints_m,
    stack_tracked_joints_m,
)
from lcp_lab.inference.ahead import read_ahead
from lcp_lab.inference.runtime.backend import accelerated
from lcp_lab.inference.tracker.tracker import Tracker
from lcp_lab.inference.video import predict_video
from lcp_lab.inference.video_files import VideoReader, open_video_writer
from lcp_lab.inference.weights.io import Weights

CLIPS = [
    SyntheticClip(200 + index, sides=("left",) if index % 2 else ("right",), object=object_name)
    for index, object_name in enumerate([None] * 6 + ["mug", "can"])
]
HD_CLIP = SyntheticClip(210, duration_s=5, size_px=(1280, 720))


def load_accelerated_estimator() -> Estimator:
    return Estimator(accelerated(Weights.load("lcp-plus-tiny"), 0))


def measure_smoothing() -> None:
    """Print the MPJPE and acceleration error without smoothing, with online and offline smoothing, and of the mean."""
    estimator, scores_by_clip = load_accelerated_estimator(), []
    for clip in CLIPS:
        times_s, samples = zip(*clip, strict=True)
        frames = [(sample.image, time_s) for sample, time_s in zip(samples, times_s, strict=True)]
        target_m = stack_target_joints_m(samples, clip.sides[0])
        hand_box_px = compute_bounding_box(project_points(target_m[0], clip.K))
        arguments: dict[str, Any] = {"K": clip.K, "hand_box": hand_box_px}
        online_tracker = Tracker(estimator, **arguments)
        tracks_m = {
            "raw": stack_tracked_joints_m(list(Tracker(estimator, smooth=False, **arguments).track(frames)), 0),
            "online": stack_tracked_joints_m([online_tracker(*frame) for frame in frames], 0),
            "offline": stack_tracked_joints_m(list(Tracker(estimator, **arguments).track(frames)), 0),
            "constant mean": np.broadcast_to(target_m.mean(0), target_m.shape),
        }
        scores = {name: compute_motion_scores(joints_m, target_m) for name, joints_m in tracks_m.items()}
        scores_by_clip.append(scores)
        cells = (f"{name} {x.mpjpe_mm:.1f} / {x.acceleration_mm:.2f}" for name, x in scores.items())
        tracked_count = np.isfinite(tracks_m["raw"][:, 0, 0]).sum()
        print(f"seed {clip.seed}, {tracked_count} of {len(frames)} frames, MPJPE / acceleration:", ", ".join(cells))
    print(f"{'mean':14}", *MotionScores._fields)
    for name in scores_by_clip[0]:
        print(f"{name:14}", *(f"{x:14.2f}" for x in np.mean([scores[name] for scores in scores_by_clip], 0)))


def measure_reacquisition() -> None:
    """Print how many frames the tracker needs to give a reappearing hand its previous id."""
    estimator = load_accelerated_estimator()
    scenarios: dict[str, dict[str, Any]] = {
        "re-entering the image": {"away_s": (0.6, 1.0)},
        "moved while occluded": {"hidden_s": (0.4, 1.1)},
        "occluded next to another hand": {"hidden_s": (0.4, 1.1), "sides": ("left", "right")},
    }
    for title, overrides in scenarios.items():
        delays = []
        for clip in (replace(x, duration_s=1.5, **overrides) for x in CLIPS):
            times_s, samples = zip(*clip, strict=True)
            results = list(Tracker(estimator, K=clip.K).track(zip((x.image for x in samples), times_s, strict=True)))
            ids = [hand.id for result in results[:10] for hand in result.hands if hand.side == clip.sides[0]]
            joints_m = stack_tracked_joints_m(results, ids[-1] if ids else -1)
            delays += compute_reacquisition_delays(joints_m, samples, clip.sides[0])
        print(f"{title}: frames until the hand has its previous id:", *(f"{delay:g}" for delay in delays))


def write_videos(directory: Path, *frame_counts: int) -> list[Path]:
    """Write a video for each of `frame_counts`, which loops `HD_CLIP` forward and backward."""
    images, paths = [sample.image for _, sample in HD_CLIP], [directory / f"{count}.mp4" for count in frame_counts]
    for frame_count, path in zip(frame_counts, paths, strict=True):
        with open_video_writer(path, crf=22) as writer:
            for index, image in enumerate(islice(cycle(images + images[-2:0:-1]), frame_count)):
                writer.write(image, index / HD_CLIP.frame_rate)
    return paths


def track_video(estimator: Estimator, path: Path) -> None:
    """Track the video at `path`, and assert that nearly every frame has one hand."""
    hand_counts = [len(result.hands) for result in Tracker(estimator).track(read_ahead(VideoReader(path)))]
    assert hand_counts.count(1) > 0.95 * len(hand_counts)


def measure_speed(frame_count: int = 300, round_count: int = 3) -> None:
    """Print the frame rate of each backend, and its speedup over the plain baseline."""
    eager_estimator, accelerated_estimator = Estimator.load("lcp-plus-tiny", "cpu"), load_accelerated_estimator()
    plain_estimator = build_plain_estimator(eager_estimator.weights)
    with tempfile.TemporaryDirectory() as directory:
        warmup_path, video_path = write_videos(Path(directory), 10, frame_count)
        jobs: dict[str, Callable[[Path], object]] = {
            "OpenVINO, decoding to results": lambda path: track_video(accelerated_estimator, path),
            "OpenVINO, with JSONL, NPZ and overlay": lambda path: predict_video(accelerated_estimator, path, directory),
            "PyTorch, decoding to results": lambda path: track_video(eager_estimator, path),
            "plain": lambda path: list(Tracker(plain_estimator).track(VideoReader(path))),
            "`lcp predict`, including startup": lambda path: subprocess.run(
                [*PREDICT_COMMAND, path, "--out", Path(directory, "out")], capture_output=True, check=True
            ),
        }
        durations_s: dict[str, list[float]] = {title: [] for title in jobs}
        for job in jobs.values():
            job(warmup_path)
        for title, job in list(jobs.items()) * round_count:
            start_s = time.perf_counter()
            job(video_path)
            durations_s[title].append(time.perf_counter() - start_s)
    for title, values in durations_s.items():
        speedup = format_ratio(np.array(durations_s["plain"]), np.array(values))
        print(f"{title}: {frame_count / np.median(values):.1f} frames/s, {speedup}")


def time_video(warmup_path: Path, video_path: Path) -> str:
    estimator = load_accelerated_estimator()
    predict_video(estimator, warmup_path, video_path.parent)
    start_s, start_cpu_s = time.perf_counter(), time.process_time()
    predict_video(estimator, video_path, video_path.parent)
    wall_s, cpu_s = time.perf_counter() - start_s, time.process_time() - start_cpu_s
    peak_mib = get_peak_memory_bytes() / 2**20
    return f"{video_path.stem} frames: {wall_s:.1f} s, {cpu_s:.1f} s of CPU, peak memory {peak_mib:.0f} MiB"


def measure_length_scaling(frame_count: int = 300) -> None:
    """Print the time and peak memory for `frame_count` frames and for ten times as many, each in a new process."""
    start_method = "spawn" if sys.platform == "win32" else "forkserver"
    with tempfile.TemporaryDirectory() as directory:
        warmup_path, *video_paths = write_videos(Path(directory), 10, frame_count, 10 * frame_count)
        for video_path in video_paths:
            with ProcessPoolExecutor(1, multiprocessing.get_context(start_method)) as pool:
                print(pool.submit(time_video, warmup_path, video_path).result(), flush=True)


JOBS: dict[str, Callable[[], None]] = {
    "smoothing": measure_smoothing,
    "finding": measure_reacquisition,
    "speed": measure_speed,
    "length": measure_length_scaling,
}


def main(only: tuple[str, ...] = (), /) -> None:
    """Run the video benchmarks.

    Args:
        only: Any of smoothing, finding, speed and length (default: all).
    """
    for name in only or JOBS:
        require_choice("job", name, JOBS)
        JOBS[name]()


if __name__ == "__main__":
    tyro.cli(main)
