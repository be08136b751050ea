from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import kstest

from data_prep.loading import Augmentation, PhotometricAugmenter, RawBatch
from data_prep.loading.batch_random import BatchRandom
from data_prep.loading.photometric import RANDOM_VALUE_COUNT, sample_color_transform, sample_image_bounds
from lcp_lab.training.recipes import RECIPES

STRONG_AUGMENTATION = Augmentation(
    color_jitter=0.4, low_light_probability=0.3, noise_std=0.05, blur_px=1.5, degradation_probability=0.5
)


def make_raw_batch(images):
    torch.manual_seed(0)
    return RawBatch(images, torch.rand(len(images), RANDOM_VALUE_COUNT), {}, ())


def make_random_images(count, size_px):
    return torch.from_numpy(np.random.default_rng(0).integers(0, 256, (count, size_px, size_px, 3), np.uint8))


def test_default_augmentation_only_converts_to_float():
    raw_batch = make_raw_batch(make_random_images(40, 128))
    images = PhotometricAugmenter(Augmentation(), 128).augment_batch(raw_batch).images
    torch.testing.assert_close(images, raw_batch.images.permute(0, 3, 1, 2) / 255)
    assert images.is_contiguous(memory_format=torch.channels_last)


def test_hue_shift_of_one_third_permutes_the_primaries():
    max_rng = SimpleNamespace(
        uniform=lambda low, high, size=(): np.full(size, high),
        normal=lambda mean, std, size: np.zeros(size),
        random=lambda: 0.0,
    )
    transform = sample_color_transform(Augmentation(hue_jitter=1 / 3), max_rng)
    assert transform[:, :3] @ [1, 0, 0] + transform[:, 3] == pytest.approx([0, 1, 0], abs=1e-6)


def test_augmentation_is_independent_of_batch_split_and_torch_seed():
    augmenter, raw_batch = PhotometricAugmenter(STRONG_AUGMENTATION, 32), make_raw_batch(make_random_images(12, 32))
    noise = augmenter.sample_noise()
    expected = augmenter.augment_batch(raw_batch, noise).images
    for index in range(12):
        sample = RawBatch(raw_batch.images[index, None], raw_batch.random_values[index, None], {}, ())
        torch.testing.assert_close(augmenter.augment_batch(sample, noise).images[0], expected[index], atol=1e-5, rtol=0)


def test_both_paths_sample_the_same_photometric_distribution():
    augmenter = PhotometricAugmenter(STRONG_AUGMENTATION, 16)
    raw_batch = make_raw_batch(make_random_images(1, 16).repeat(4000, 1, 1, 1))
    images, random = raw_batch.images.permute(0, 3, 1, 2) / 255, BatchRandom(4000, torch.device("cpu"))
    expected = augmenter(images, random, sample_image_bounds(STRONG_AUGMENTATION, random))
    actual = augmenter.augment_batch(raw_batch).images
    for reduce in (torch.mean, torch.std):
        assert kstest(reduce(actual, (1, 2, 3)), reduce(expected, (1, 2, 3)).numpy()).statistic < 0.04


def test_benchmark_recipes_keep_hfl_net_brightness_and_blur():
    """HFL-Net draws the brightness from U(0.5, 1.5) and the blur's sigma from U(0, 0.5)."""
    augmentation = RECIPES["dexycb-lcp"].augment
    # Contrast pivots on 0.4, and saturation and hue leave gray unchanged.
    raw_batch = make_raw_batch(torch.full((2000, 8, 8, 3), 102, dtype=torch.uint8))
    brightness = PhotometricAugmenter(augmentation, 8).augment_batch(raw_batch).images.mean((1, 2, 3)) / 0.4
    assert kstest(brightness, "uniform", (0.5, 1)).statistic < 0.04

    impulses = torch.zeros(2000, 8, 8, 3, dtype=torch.uint8)
    impulses[:, 4, 4] = 255
    augmenter = PhotometricAugmenter(replace(augmentation, color_jitter=0, hue_jitter=0), 8)
    responses = augmenter.augment_batch(make_raw_batch(impulses)).images[:, 0].double()
    sigma_px = (-0.5 / (responses[:, 4, 5] / responses[:, 4, 4]).log()).sqrt()
    assert sigma_px.quantile(torch.tensor([0.5, 0.75, 1]).double()) == pytest.approx([0.25, 0.375, 0.5], abs=0.03)
