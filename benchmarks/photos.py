"""The time from photo files to results on disk. Each case runs in a separate process."""

import json
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

import tyro
lazy import cv2
lazy import numpy as np
lazy import pillow_heif
lazy from PIL import Image, ImageCms

from benchmarks.resource_usage import get_children_cpu_s, get_peak_memory_bytes
lazy from data_prep.synthetic.tasks.general import render_general_sample
lazy from lcp_lab import Estimator
lazy from lcp_lab.cli.batch_prediction import predict_files
lazy from lcp_lab.cli.input_paths import collect_input_files

SEED, DIRECTORY_SIZES = 4801, (10, 100)
LCP_COMMAND = [sys.executable, "-m", "lcp_lab"]
PREDICT_COMMAND = [*LCP_COMMAND, "predict", "--weights", "lcp-plus-tiny"]
EXIF_ORIENTATION_TAG = 0x0112
CASES = {
    "0.3 megapixels, JPEG": ("small.jpg", None),
    "12 megapixels, JPEG": ("12.jpg", None),
    "48 megapixels, JPEG": ("48.jpg", None),
    "48 megapixels, EXIF rotation, ICC profile": ("48-phone.jpg", None),
    "48 megapixels, calibration": ("48.jpg", "camera.json"),
    "48 megapixels, HEIC": ("48.heic", None),
    **{f"{count} photos of 0.3 megapixels": (f"directory-{count}", None) for count in DIRECTORY_SIZES},
}
"""The input path and the calibration file of each case."""


def time_files(estimator: Estimator, path: Path, output_directory: Path, **arguments: Any) -> dict[str, float]:
    """Time what `lcp predict` does with a loaded model: decoding, detection, pose estimation, drawing and writing."""
    hand_count, start_s, start_cpu_s = 0, time.perf_counter(), time.process_time()
    for output in predict_files(lambda: estimator, collect_input_files([path], output_directory), **arguments):
        assert not isinstance(output, str) and output.result, output
        hand_count += len(output.result.hands)
    wall_s, cpu_s = time.perf_counter() - start_s, time.process_time() - start_cpu_s
    return {"wall_s": wall_s, "cpu_s": cpu_s, "hand_count": hand_count}


def render_photo(index: int, width_px: int) -> Image.Image:
    """Return an upscaled render with sensor noise, which gives it the decoding cost of a photo."""
    render = np.pad(render_general_sample(SEED, index, 480).image, ((0, 0), (80, 80), (0, 0)), "edge")
    pixels = cv2.resize(render, (width_px, width_px * 3 // 4))
    return Image.fromarray(cv2.add(pixels, np.random.default_rng(index).integers(0, 12, pixels.shape, np.uint8)))


def write_inputs(directory: Path) -> None:
    """Write the input files of all cases to `directory`."""
    pillow_heif.register_heif_opener()
    small, medium, large = (render_photo(0, width_px) for width_px in (640, 4000, 8000))
    for name, image in ("small.jpg", small), ("12.jpg", medium), ("48.jpg", large):
        image.save(directory / name, quality=92)
    # Phones write HEIC in tiles.
    large.save(directory / "48.heic", quality=50, tile_size=512, enc_params={"preset": "ultrafast"})
    exif, srgb_profile = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif[EXIF_ORIENTATION_TAG] = 6
    # Converting from a profile with red and blue swapped costs as much as converting from Display P3.
    bgr_profile = srgb_profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    phone_image = Image.merge("RGB", large.split()[::-1]).transpose(Image.Transpose.ROTATE_90)
    phone_image.save(directory / "48-phone.jpg", quality=92, exif=exif, icc_profile=bgr_profile)
    camera = {"camera_matrix": [7000, 0, 4000, 0, 7000, 3000, 0, 0, 1], "dist_coeffs": [-0.2, 0.05, 0, 0, 0]}
    (directory / "camera.json").write_text(json.dumps(camera))
    for index in range(10):
        render_photo(index, 640).save(directory / "source.jpg", quality=92)
        for count in DIRECTORY_SIZES:
            (directory / f"directory-{count}").mkdir(exist_ok=True)
            for copy_index in range(count // 10):
                shutil.copy(directory / "source.jpg", directory / f"directory-{count}/{index}-{copy_index}.jpg")
    chunks = b"IHDR" + struct.pack(">IIBBBBB", 100_000, 100_000, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(bytes(99))
    encoded_chunks = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    (directory / "oversized.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(encoded_chunks))


def run_case(directory: Path, title: str, repeat_count: int) -> None:
    """Time the case `title` after a warm-up, and print its row."""
    input_name, calibration_name = CASES[title]
    input_path = directory / input_name
    estimator = Estimator.load("lcp-plus-tiny", "cpu", fast=input_path.is_dir())
    time_files(estimator, directory / ("directory-10" if input_path.is_dir() else "small.jpg"), directory / "warm-up")
    arguments = {"calibration": calibration_name and directory / calibration_name}
    timings = [time_files(estimator, input_path, directory / "out", **arguments) for _ in range(repeat_count)]
    peak_gib = get_peak_memory_bytes() / 2**30
    print_row(title, timings, f"{peak_gib:.2f}", f"{timings[0]['hand_count']}")


def time_command(command: list[Any], expected_status: int) -> dict[str, float]:
    start_s, start_cpu_s = time.perf_counter(), get_children_cpu_s()
    process = subprocess.run(command, capture_output=True, check=False)
    assert process.returncode == expected_status, process.stderr
    assert not expected_status or b"too large" in process.stderr, process.stderr
    return {"wall_s": time.perf_counter() - start_s, "cpu_s": get_children_cpu_s() - start_cpu_s}


def print_row(title: str, timings: list[dict[str, float]], peak_gib: str = "", hand_count: str = "") -> None:
    wall_s, cpu_s = ([timing[key] for timing in timings] for key in ("wall_s", "cpu_s"))
    times = f"{statistics.median(wall_s):.2f} ({min(wall_s):.2f}-{max(wall_s):.2f}) | {statistics.median(cpu_s):.2f}"
    print(f"| {title} | {times} | {peak_gib} | {hand_count} |", flush=True)


def run_in_subprocess(statement: str) -> None:
    code = f"from pathlib import Path; from benchmarks.photos import run_case, write_inputs; {statement}"
    subprocess.run([sys.executable, "-c", code], check=True)


def main(repeats: int = 3, only: str = "") -> None:
    """Print a Markdown table. The peak memory assumes Linux's unit for `ru_maxrss`.

    Args:
        repeats: The number of runs of each case. The table has their median and range.
        only: Run only the cases whose title contains this text.
    """
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        run_in_subprocess(f"write_inputs(Path({name!r}))")
        print("| Synthetic photos | Seconds | CPU seconds | Peak GiB | Hands |\n|---|---|---|---|---|", flush=True)
        for title in (title for title in CASES if only in title):
            run_in_subprocess(f"run_case(Path({name!r}), {title!r}, {repeats})")
        limited_predict = ["bash", "-c", 'ulimit -d 1000000; exec "$@"', "-", *LCP_COMMAND, "predict"]
        output_flag = "--out", directory / "out"
        commands: dict[str, tuple[list[Any], int]] = {
            "Cold: `lcp --help`": ([*LCP_COMMAND, "--help"], 0),
            "Cold: `import torch, torchvision`": ([sys.executable, "-c", "import torch, torchvision"], 0),
            "Cold: `lcp predict`, 0.3 megapixels": ([*PREDICT_COMMAND, directory / "small.jpg", "--out", directory], 0),
            "Cold: `lcp predict`, 100 photos": ([*PREDICT_COMMAND, directory / "directory-100", *output_flag], 0),
            "Cold: rejecting ten gigapixels": ([*limited_predict, directory / "oversized.png", "--out", directory], 1),
        }
        rounds = [{title: time_command(*x) for title, x in commands.items() if only in title} for _ in range(repeats)]
        for title in rounds[0]:
            print_row(title, [timings[title] for timings in rounds])


if __name__ == "__main__":
    tyro.cli(main)
