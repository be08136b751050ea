"""A small echo recipe, and batches from the echo buffer with one crop of each of a store's first samples."""

from dataclasses import replace

import torch
from torch.utils.data import default_collate

from data_prep.loading import Augmentation, EchoBuffer, PatchDataset
from lcp_core.hand.lookup import hand_models
from lcp_lab.training.recipes import DETECTOR_RECIPE, LCP_TINY_RECIPE, PLUS_TINY_RECIPE

SAMPLE_COUNT = 24
CROP_CONFIG = replace(PLUS_TINY_RECIPE.view, size_px=160, margin=1.3)
_SMALL_SETTINGS = {
    "pretrained": False,
    "batch_size": 4,
    "echo_factor": 2,
    "buffer_size": 6,
    "patch_size_px": 64,
    "step_count": 6,
}
_SMALL_MODEL = replace(
    LCP_TINY_RECIPE.model, adaptive_queries=True, dim=24, feed_forward_dim=32, region_layers=1, region_size=4
)
SMALL_PLUS_RECIPE = replace(
    PLUS_TINY_RECIPE, model=_SMALL_MODEL, view=replace(PLUS_TINY_RECIPE.view, size_px=64), **_SMALL_SETTINGS
)
SMALL_DETECTOR_RECIPE = replace(
    DETECTOR_RECIPE, view=replace(DETECTOR_RECIPE.view, size_px=64, margin=1.25), **_SMALL_SETTINGS
)


def make_echo_batch(store, view=CROP_CONFIG, stride=8, **settings):
    """Return a randomly rotated crop of each of the first `SAMPLE_COUNT` samples. `settings` are `Augmentation`'s."""
    dataset = PatchDataset([store], view, 192, hand_models(store.manifest.hand_fingerprint, store.path))
    patches = default_collate([dataset[0, index] for index in range(SAMPLE_COUNT)])
    buffer = EchoBuffer(SAMPLE_COUNT, dataset.objects, view, Augmentation(roll_deg=180, **settings), stride)
    torch.manual_seed(0)
    return buffer(patches, patches.pixels, torch.tensor(False))
