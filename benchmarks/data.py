"""The throughput on one core, and the memory, of generating and of loading samples, each at two sizes."""

import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

import psutil
import torch

from benchmarks.frames import write_frame_store
from benchmarks.recipes import get_pose_recipe
from data_prep.io import files
from data_prep.loading.sampler import StepSampler
from data_prep.store.shards import get_shard_path
from data_prep.store.store import Store, open_store
from data_prep.synthetic.generate import generate_store
from data_prep.workers import initialize_worker
from lcp_lab.training.batch_source import load_batches
from lcp_lab.training.distributed import DistributedContext


def time_generation(directory: Path, sample_count: int, size_px: int) -> str:
    generate_store(directory / "warm-up", 100, seed=1, size_px=size_px, workers=1)
    start_s = time.perf_counter()
    generate_store(directory / "timed", sample_count, seed=2, size_px=size_px, workers=1)
    return _format_throughput(f"generate {sample_count:,} at {size_px} px", sample_count, start_s)


def time_loading(store: Store, step_count: int = 60) -> str:
    recipe, context = get_pose_recipe("lcp-cfm"), DistributedContext(torch.device("cpu"))
    sampler = StepSampler(len(store), recipe.batch_size, range(step_count + 1), seed=0)
    batches = load_batches(recipe.build_crop_dataset([store]), sampler, context, worker_count=0)
    next(batches)
    start_s = time.perf_counter()
    sample_count = sum(len(batch.images) for batch in batches)
    return _format_throughput(f"load 640 × 480 JPEGs to 256 px, store of {len(store):,}", sample_count, start_s)


def _format_throughput(title: str, sample_count: int, start_s: float) -> str:
    samples_per_s = sample_count / (time.perf_counter() - start_s)
    memory_mib = psutil.Process().memory_info().rss / 2**20
    return f"{title}: {samples_per_s:.0f} samples/s, {memory_mib:.0f} MiB resident at the end"


def make_linked_store(store: Store, path: Path, shard_count: int) -> Store:
    """Create a store at `path` whose shards are hard links to the first of `store`, so it uses no disk space."""
    manifest = replace(store.manifest, count=shard_count * store.manifest.shard_size)
    files.write_json(path / "manifest.json", asdict(manifest))
    shutil.copy(store.path / "objects.safetensors", path)
    for index in range(shard_count):
        os.link(get_shard_path(store.path, 0), get_shard_path(path, index))
    return open_store(path)


def run_in_subprocess(function: Callable[..., str], *arguments: object) -> None:
    """Print the result of `function(*arguments)` in a new process, which isolates its memory use."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initialize_worker) as pool:
        print(pool.submit(function, *arguments).result(), flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for sample_count, size_px in ((500, 128), (5000, 128), (500, 192)):
            run_in_subprocess(time_generation, directory / f"{sample_count}-{size_px}", sample_count, size_px)
        frame_store = write_frame_store(directory / "frames", 250)
        for shard_count in (1600, 16_000):  # the size of DexYCB's training set, and ten times that
            run_in_subprocess(time_loading, make_linked_store(frame_store, directory / str(shard_count), shard_count))


if __name__ == "__main__":
    main()
