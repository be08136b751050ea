"""The plain baseline: the same network, batches and losses in eager float32, with unfused attention and per-sample
augmentation."""

import copy
from collections.abc import Generator

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader, Dataset, default_collate

from data_prep.loading.batch import RawBatch
from data_prep.loading.photometric import PhotometricAugmenter
from data_prep.loading.sampler import StepSampler
from data_prep.store.store import Store
from lcp_core.hand.open_hand import open_hand
from lcp_core.model.lcp import Output
from lcp_core.presets import LCP
from lcp_lab.inference.estimator import Estimator
from lcp_lab.inference.runtime.backend import Images
from lcp_lab.inference.runtime.device import disable_tf32
from lcp_lab.inference.runtime.trace import BoxArrays
from lcp_lab.inference.weights.io import Weights
from lcp_lab.training.batch_source import get_loader_options
from lcp_lab.training.config import Recipe
from lcp_lab.training.distributed import DistributedContext
from lcp_lab.training.optimizers import build_optimizers


class AugmentedCropDataset(Dataset[RawBatch]):
    """Augments one crop at a time in the loader, so its `images` are float32 and channels-first."""

    def __init__(self, recipe: Recipe, store: Store) -> None:
        self.crops = recipe.build_crop_dataset([store])
        self.augmenter = PhotometricAugmenter(recipe.augment, recipe.view.size_px)

    def __getitem__(self, key: tuple[int, int]) -> RawBatch:
        sample = self.crops[key]
        (image,) = self.augmenter.augment_batch(default_collate([sample._replace(boxes_px={}, targets={})])).images
        return sample._replace(images=image.contiguous())


def run_plain_steps(model: LCP, recipe: Recipe, store: Store, context: DistributedContext) -> Generator[Tensor]:
    """Train `model` on `store`, and yield each step's loss."""
    step_count, device = recipe.compute_step_count(len(store)), context.device
    model, loss = model.to(device).train(), recipe.build_loss(model, open_hand()).to(device)
    optimizers = build_optimizers(model, recipe, torch.float32, fused=False)
    sampler = StepSampler(len(store), recipe.batch_size, range(step_count), recipe.seed)
    loader = DataLoader(AugmentedCropDataset(recipe, store), batch_sampler=sampler, **get_loader_options(context, None))
    for step, host_batch in enumerate(loader):
        batch = host_batch.to(device)
        with sdpa_kernel(SDPBackend.MATH):
            total_loss = torch.stack(list(loss(model(batch.images, batch.boxes_px), batch.targets).values())).sum()
        total_loss.backward()
        if recipe.max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.max_gradient_norm)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = recipe.compute_learning_rate(step, step_count)
            optimizer.step()
            optimizer.zero_grad()
        yield total_loss.detach()


class PlainBackend:
    """Runs a copy of `model` in PyTorch's default memory format, with unfused attention."""

    def __init__(self, model: LCP) -> None:
        self.model = copy.deepcopy(model).requires_grad_(False).to(memory_format=torch.contiguous_format)

    @torch.no_grad()
    @disable_tf32()
    def __call__(
        self, images: Images, boxes_px: BoxArrays, branches: tuple[str, ...] | None = None, need_weights: bool = False
    ) -> Output:
        pixels = torch.from_numpy(images).to(self.model.mean.device).permute(0, 3, 1, 2).contiguous() / 255
        boxes = {name: pixels.new_tensor(box) for name, box in boxes_px.items()}
        with sdpa_kernel(SDPBackend.MATH):
            return self.model(pixels, boxes, need_weights, branches=branches)


def build_plain_estimator(weights: Weights) -> Estimator:
    """Return an estimator whose pose network runs on `PlainBackend`."""
    estimator = Estimator(weights)
    estimator.predictor.backend = PlainBackend(weights.model)
    return estimator
