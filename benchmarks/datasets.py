"""Dataset preparation and store loading at the real datasets' sizes, on generated downloads.

The image and label files are hard links to a few files of realistic size, so the figures exclude disk throughput.
It needs 3 GB of temporary space.
"""

import io
import json
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import torch
import tyro
import yaml
from PIL import Image

from benchmarks.data import run_in_subprocess
from benchmarks.frames import render_frame
from benchmarks.recipes import get_pose_recipe
from benchmarks.resource_usage import get_peak_memory_bytes
from data_prep import open_store
from data_prep.datasets.dexycb import CAMERA_SERIALS, plan_dexycb
from data_prep.datasets.interhand import plan_interhand
from data_prep.datasets.prepare import prepare_dataset
from data_prep.io import files
from data_prep.loading.sampler import StepSampler
from data_prep.store.shards import get_shard_path
from lcp_lab.training.batch_source import load_batches
from lcp_lab.training.distributed import DistributedContext

MINIATURE_ARCHIVE = Path(__file__).parents[1] / "tests/data/miniatures.tar.xz"
INTERHAND_CAMERA_COUNT, INTERHAND_WRITTEN_FRAME_COUNT = 40, 5000


def read_clocks_s() -> np.ndarray:
    """Return the wall time, and the CPU time of this process and its finished workers."""
    return np.array([time.perf_counter(), sum(os.times()[:4])])


def format_elapsed(start_clocks_s: np.ndarray) -> str:
    return "{:.1f} s wall, {:.1f} s CPU".format(*read_clocks_s() - start_clocks_s)


def get_peak_memory_gb() -> float:
    return get_peak_memory_bytes() / 1e9


def encode_jpeg(width_px: int, height_px: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(render_frame(0).image[:height_px, :width_px]).save(buffer, "jpeg", quality=95)
    return buffer.getvalue()


def expand_dexycb(root: Path, frame_count: int) -> int:
    """Extend the miniature at `root` to `frame_count` labeled frames in s0 train. Return an image's size in bytes."""
    image, labels = encode_jpeg(640, 480), next(root.glob("*-subject-07/*/*/labels_000000.npz")).read_bytes()
    metadata_paths = [
        path
        for subject in root.glob("*subject*")
        for index, path in enumerate(sorted(subject.glob("*/meta.yml")))
        if index % 5 != 4
    ]
    sequence_length = -(-frame_count // (len(metadata_paths) * len(CAMERA_SERIALS)))
    for path in metadata_paths:
        metadata = yaml.safe_load(path.read_bytes()) | {"num_frames": sequence_length, "ycb_grasp_ind": 0}
        path.write_text(yaml.safe_dump(metadata))
        (path.parent / "image").write_bytes(image)
        (path.parent / "labels").write_bytes(labels)
        for camera_directory in (path.parent / serial for serial in CAMERA_SERIALS):
            shutil.rmtree(camera_directory, ignore_errors=True)
            camera_directory.mkdir()
            for index in range(sequence_length):
                os.link(path.parent / "image", camera_directory / f"color_{index:06}.jpg")
                os.link(path.parent / "labels", camera_directory / f"labels_{index:06}.npz")
    return len(image)


def time_dexycb_preparation(directory: Path, worker_count: int) -> str:
    start_clocks_s = read_clocks_s()
    plan = plan_dexycb(directory / "dexycb", "train", mano=directory / "mano")
    store = prepare_dataset(plan, directory / "store", worker_count)
    size_mb = sum(path.stat().st_size for path in store.path.iterdir()) / 1e6
    elapsed_text = format_elapsed(start_clocks_s)
    return f"DexYCB, {len(store):,} frames, {worker_count} worker(s): {elapsed_text}; the store is {size_mb:.0f} MB"


def measure_store_loading(directory: Path, frame_count: int) -> str:
    """Open and load a store of `frame_count` frames, whose shards are hard links to those of the prepared store."""
    prepared_store, path = open_store(directory / "store"), directory / f"store-{frame_count}"
    assert prepared_store.contents is not None
    manifest = replace(prepared_store.manifest, count=frame_count, listed=frame_count)
    files.write_json(path / "manifest.json", asdict(manifest))
    shard_rows = [manifest.shard_size] * manifest.shard_count
    files.write_json(path / "contents.json", asdict(replace(prepared_store.contents, shard_rows=shard_rows)))
    shutil.copy(prepared_store.path / "objects.safetensors", path)
    full_shard_count = len(prepared_store) // manifest.shard_size
    for index in range(manifest.shard_count):
        os.link(get_shard_path(prepared_store.path, index % full_shard_count), get_shard_path(path, index))

    start_s = time.perf_counter()
    store = open_store(path)
    assert store[-1].hands
    open_ms = 1000 * (time.perf_counter() - start_s)
    dataset, step_count = get_pose_recipe("dexycb-lcp").build_crop_dataset([store]), 12
    sampler = StepSampler(frame_count, 64, range(step_count + 1), 0)
    batches = load_batches(dataset, sampler, DistributedContext(torch.device("cpu")), worker_count=1)
    for _ in range(step_count):
        next(batches)
    private_mb = max(child.memory_full_info().uss for child in psutil.Process().children()) / 1e6
    batches.close()
    return (
        f"store of {frame_count:,}: opened and its last sample read in {open_ms:.0f} ms; a loader worker receives "
        f"{len(pickle.dumps(dataset)) / 1e3:.0f} kB and has {private_mb:.0f} MB of private memory "
        f"after {step_count} batches"
    )


def expand_interhand(root: Path, frame_count: int) -> int:
    """Replace the train annotations at `root` by `frame_count` two-hand frames. Return their size in bytes."""
    paths = {path.stem.partition("train_")[2]: path for path in (root / "annotations/train").iterdir()}
    originals = {part: json.loads(path.read_bytes()) for part, path in paths.items()}
    image = next(entry for entry in originals["data"]["images"] if "pray" in entry["file_name"])
    annotation = next(entry for entry in originals["data"]["annotations"] if entry["image_id"] == image["id"])
    capture, rng = str(image["capture"]), np.random.default_rng(0)
    frame_indices = range(-(-frame_count // INTERHAND_CAMERA_COUNT))
    cameras = [str(400_000 + index) for index in range(INTERHAND_CAMERA_COUNT)]

    def write_chunks(part: str, chunks: Iterable[str]) -> None:
        with paths[part].open("w") as file:
            file.writelines(chunks)

    def encode_array_items(entries: Iterable[object]) -> Iterable[str]:
        return ((", " if index else "") + json.dumps(entry) for index, entry in enumerate(entries))

    def encode_data_file() -> Iterable[str]:
        yield '{"images": ['
        yield from encode_array_items(
            image | {"id": image_id, "file_name": f"cam{camera}/image{index}.jpg", "camera": camera, "frame_idx": index}
            for image_id, (camera, index) in enumerate(product(cameras, frame_indices))
        )
        yield '], "annotations": ['
        image_ids = range(len(frame_indices) * len(cameras))
        yield from encode_array_items(annotation | {"id": image_id, "image_id": image_id} for image_id in image_ids)
        yield "]}"

    write_chunks("data", encode_data_file())
    fits, joints = (originals[part][capture][str(image["frame_idx"])] for part in ("MANO_NeuralAnnot", "joint_3d"))

    def add_noise(values: list) -> list:
        return (values + rng.normal(0, 1e-3, np.shape(values))).tolist()

    contents = {
        "MANO_NeuralAnnot": {
            index: {side: {key: add_noise(x) for key, x in fit.items()} for side, fit in fits.items()}
            for index in frame_indices
        },
        "joint_3d": {index: joints | {"world_coord": add_noise(joints["world_coord"])} for index in frame_indices},
        "camera": {key: dict.fromkeys(cameras, x[image["camera"]]) for key, x in originals["camera"][capture].items()},
    }
    for part, content in contents.items():
        write_chunks(part, [json.dumps({capture: content})])

    camera_directory = root / f"images/train/cam{cameras[0]}"
    camera_directory.mkdir()
    jpeg = encode_jpeg(512, 334)
    for index in frame_indices:
        if index % 1000 == 0:  # file systems limit the number of hard links to one file
            (source_path := camera_directory / f"{index}.original").write_bytes(jpeg)
        os.link(source_path, camera_directory / f"image{index}.jpg")
    for camera in cameras[1:]:
        camera_directory.with_name(f"cam{camera}").symlink_to(camera_directory)
    return sum(path.stat().st_size for path in paths.values())


def time_interhand_preparation(directory: Path, write_all_frames: bool) -> str:
    """Time the preparation with the annotated joints, which holds all four annotation files in memory."""
    start_clocks_s = read_clocks_s()
    plan = plan_interhand(directory / "interhand", "train", directory / "mano", joints="annotated")
    planning_summary = (
        f"{plan.frame_count:,} frames: annotations read and images listed in {format_elapsed(start_clocks_s)}"
    )
    if not write_all_frames:
        plan = replace(plan, frame_count=min(plan.frame_count, INTERHAND_WRITTEN_FRAME_COUNT))
    start_clocks_s = read_clocks_s()
    store = prepare_dataset(plan, directory / "two-hands", workers=1)
    writing_summary = f"{len(store):,} frames written in {format_elapsed(start_clocks_s)}"
    return f"InterHand2.6M, {planning_summary}; {writing_summary}; peak memory {get_peak_memory_gb():.2f} GB"


def main(scale: float = 1.0, workers: int = 1, all_of_interhand: bool = False) -> None:
    """Time the dataset readers.

    Args:
        scale: A factor on every dataset size, for a shorter run.
        workers: The number of processes that prepare DexYCB.
        all_of_interhand: Write every frame of InterHand2.6M, instead of the first 5,000.
    """
    with tempfile.TemporaryDirectory() as name:
        shutil.unpack_archive(MINIATURE_ARCHIVE, directory := Path(name), filter="data")
        image_bytes = expand_dexycb(directory / "dexycb", int(100_000 * scale))
        print(f"DexYCB's images are {image_bytes / 1e3:.0f} kB", flush=True)
        run_in_subprocess(time_dexycb_preparation, directory, workers)
        for frame_count in (1000, int(400_000 * scale)):
            run_in_subprocess(measure_store_loading, directory, frame_count)
        annotation_bytes = expand_interhand(directory / "interhand", int(1_361_062 * scale))
        print(f"InterHand2.6M's annotations are {annotation_bytes / 1e9:.2f} GB", flush=True)
        run_in_subprocess(time_interhand_preparation, directory, all_of_interhand)


if __name__ == "__main__":
    tyro.cli(main)
