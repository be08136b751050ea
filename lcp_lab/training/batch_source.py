"""Batch sources: from stores and streams to the network's input, through the data loader or the echo buffer."""

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import batched
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from tqdm.auto import tqdm

from data_prep.loading.batch import Batch, RawBatch
from data_prep.loading.crop_dataset import CropDataset
from data_prep.loading.echo_buffer import EchoBuffer
from data_prep.loading.mixture import SampleSource
from data_prep.loading.patch_dataset import PATCH_MARGIN, PatchBatch, PatchDataset
from data_prep.loading.photometric import PhotometricAugmenter
from data_prep.loading.sampler import StepSampler
from data_prep.workers import initialize_loader_worker
from lcp_core.errors import InputError
from lcp_core.hand.joints import Side
from lcp_core.hand.model import HandModel
from lcp_lab.training.config import AnyRecipe
from lcp_lab.training.distributed import DistributedContext

MAX_DEFAULT_WORKER_COUNT = 16


class BatchSource(Protocol):
    """Provides this process's micro-batches of each step, on the training device.

    For each step, pass the loader's next item to `prepare_step`, then call `get_batch` for each micro-batch.
    """

    recipe: AnyRecipe
    context: DistributedContext
    supports_cuda_graph: bool
    """Whether `get_batch` reads only device memory at fixed addresses."""

    @property
    def dataset(self) -> CropDataset | PatchDataset: ...

    @property
    def micro_batch_count(self) -> int:
        """The number of micro-batches per step in this process."""
        return self.recipe.compute_micro_batch_count(self.context.world_size) // self.context.world_size

    def restore_state(self, step: int, worker_count: int | None) -> None:
        """Restore the state that the source had before `step`, to resume a run."""

    def prepare_step(self, step: int, loaded: Sequence[Any]) -> None:
        """Take the host data `loaded` for `step`, and seed torch's generator for the augmentation and dropout."""

    def get_batch(self, index: int) -> Batch:
        """Return micro-batch `index` of the prepared step."""

    @contextmanager
    def open_loader(self, steps: range, worker_count: int | None = None) -> Iterator[Iterator[Sequence[Any]]]:
        """Yield an iterator over the host data of each of `steps`. The loader's workers exit with the block."""
        recipe, context = self.recipe, self.context
        sampler = StepSampler(
            None if recipe.stream else len(self.dataset),
            recipe.loader_batch_size,
            steps,
            recipe.seed,
            recipe.compute_micro_batch_count(context.world_size),
            context.rank,
            context.world_size,
        )
        with closing(load_batches(self.dataset, sampler, context, worker_count)) as micro_batches:
            yield batched(micro_batches, self.micro_batch_count, strict=True)


class LoaderBatchSource(BatchSource):
    """Crops in the data loader, and applies the photometric augmentation on the device."""

    supports_cuda_graph = False

    def __init__(self, recipe: AnyRecipe, dataset: CropDataset, context: DistributedContext) -> None:
        self.recipe, self.context, self._dataset = recipe, context, dataset
        self.augmenter = PhotometricAugmenter(recipe.augment, recipe.view.size_px).to(context.device)
        self.raw_batches: Sequence[RawBatch] = ()
        self.noise: Tensor | None = None

    @property
    def dataset(self) -> CropDataset:
        return self._dataset

    def restore_state(self, step: int, worker_count: int | None) -> None:
        """Do nothing: a batch depends only on the seed and its step."""

    def prepare_step(self, step: int, loaded: Sequence[RawBatch]) -> None:
        step_seed = compute_step_seed(self.recipe.seed, step)
        torch.manual_seed(step_seed)  # the noise is the same in all processes, however the batch is split
        self.raw_batches, self.noise = loaded, self.augmenter.sample_noise()
        torch.manual_seed(step_seed + 1 + self.context.rank)

    def get_batch(self, index: int) -> Batch:
        return self.augmenter.augment_batch(self.raw_batches[index], self.noise)


class EchoBatchSource(BatchSource):
    """Adds the loader's patches to an echo buffer, and crops and augments random ones on the device."""

    supports_cuda_graph = True

    def __init__(
        self, recipe: AnyRecipe, dataset: PatchDataset, context: DistributedContext, stride: int, compile: bool = False
    ) -> None:
        self.recipe, self.context, self._dataset = recipe, context, dataset
        self.micro_batch_size = recipe.batch_size // recipe.compute_micro_batch_count(context.world_size)
        self.patches_per_step = recipe.loader_batch_size // context.world_size
        buffered_step_count = min(
            recipe.compute_step_count(len(dataset)), -(-recipe.buffer_size // self.patches_per_step)
        )
        self.buffer = EchoBuffer(
            self.patches_per_step * buffered_step_count,
            dataset.objects,
            recipe.view,
            recipe.augment,
            stride,
            recipe.symmetries,
        ).to(context.device)
        if compile:
            self.buffer.compile_rendering()

    @property
    def dataset(self) -> PatchDataset:
        return self._dataset

    def restore_state(self, step: int, worker_count: int | None) -> None:
        """Load the patches that the buffer held before `step` again."""
        steps = range(self.buffer.rewind_to_step(step, self.patches_per_step), step)
        if not steps:
            return
        is_silent = not self.context.is_main_process or None
        with self.open_loader(steps, worker_count) as loader:
            for loaded_batch in tqdm(loader, "reloading", len(steps), disable=is_silent, delay=1):
                self._add_patches(loaded_batch)

    def prepare_step(self, step: int, loaded: Sequence[PatchBatch]) -> None:
        self._add_patches(loaded)
        torch.manual_seed(compute_step_seed(self.recipe.seed, step) + 1 + self.context.rank)

    def get_batch(self, index: int) -> Batch:
        return self.buffer.sample_batch(self.micro_batch_size)

    def _add_patches(self, loaded: Sequence[PatchBatch]) -> None:
        for patches in loaded:
            self.buffer.add_patches(patches)


def build_batch_source(
    recipe: AnyRecipe,
    sources: Sequence[SampleSource],
    hand_models: Mapping[Side, HandModel],
    stride: int,
    context: DistributedContext,
    compile: bool = False,
) -> BatchSource:
    """Build this process's batch source for `recipe`.

    Args:
        sources: Stores, or one mixture of a stream with stores.
        stride: Of the dense targets; see `recipe.get_stride`.
        compile: Apply `torch.compile` to the echo buffer's augmentation.
    """
    if recipe.loading_path != "echo":
        return LoaderBatchSource(recipe, recipe.build_crop_dataset(sources, stride), context)
    max_margin = 2 * recipe.view.margin if recipe.stream == "scenes" else PATCH_MARGIN
    dataset = PatchDataset(sources, recipe.view, recipe.patch_size_px, hand_models, recipe.seed, max_margin)
    return EchoBatchSource(recipe, dataset, context, stride, compile)


def compute_step_seed(seed: int, step: int) -> int:
    """Return torch's seed for `step`. Since every step is seeded, a checkpoint needs no random state."""
    return int(np.random.SeedSequence([seed, step]).generate_state(1)[0])


def get_loader_options(context: DistributedContext, worker_count: int | None) -> dict[str, Any]:
    """Return the options of a `DataLoader`. `worker_count` defaults to 0 on a CPU, and to the free cores on a GPU."""
    is_cuda = context.device.type == "cuda"
    if worker_count is None:
        free_core_count = max(0, (os.process_cpu_count() or 1) // context.world_size - 1)
        worker_count = min(MAX_DEFAULT_WORKER_COUNT, free_core_count) if context.device.type != "cpu" else 0
    options = {"multiprocessing_context": "spawn", "worker_init_fn": initialize_loader_worker} if worker_count else {}
    return {"num_workers": worker_count, "pin_memory": is_cuda, **options}


def load_batches(
    dataset: Dataset, sampler: StepSampler, context: DistributedContext, worker_count: int | None
) -> Generator[Any]:
    """Yield the batches of `dataset` in the order of `sampler`. Close the generator to stop the workers."""
    batches = iter(DataLoader(dataset, batch_sampler=sampler, **get_loader_options(context, worker_count)))
    try:
        yield from batches
    except InputError as error:  # a worker's message is prefixed with its traceback
        raise InputError(str(error).rpartition("InputError: ")[2].strip()) from None
    finally:
        # The workers ignore SIGTERM, so a traceback that kept them alive would hang the interpreter's exit.
        getattr(batches, "_shutdown_workers", lambda: None)()
