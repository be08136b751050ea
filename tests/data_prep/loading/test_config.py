from dataclasses import fields, replace
from functools import cache

import pytest
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import default_collate

from data_prep.crop_config import CropConfig
from data_prep.loading import (
    Augmentation,
    CropDataset,
    EchoBuffer,
    PatchDataset,
    PhotometricAugmenter,
    TwoHandCropDataset,
)
from data_prep.loading.config import get_inactive_settings, get_unsupported_settings
from data_prep.synthetic.generate import generate_store
from lcp_core.errors import InputError

CROP_CONFIG = CropConfig(size_px=64)
BASE_AUGMENTATION = Augmentation(zoom=0.2, roll_deg=20, blur_px=1.5)
NON_NUMERIC_VALUES = {"zoom_distribution": "log-uniform", "chiral_objects": True}


@pytest.mark.parametrize("path", ["crop", "two-hand-crop", "echo"])
def test_each_setting_changes_the_batch_or_is_listed_as_unsupported(path, store, tmp_path):
    source = (
        generate_store(tmp_path / "store", 8, seed=77, workers=1, task="two-hands") if "two-hand" in path else store
    )

    @cache
    def load_patches():
        dataset = PatchDataset([source], CROP_CONFIG, 64, {})
        return default_collate([dataset[0, index] for index in range(8)])

    def make_batch(augmentation):
        torch.manual_seed(0)
        if path == "echo":
            buffer = EchoBuffer(8, dict(sorted(source.objects.items())), CROP_CONFIG, augmentation, 8)
            buffer.add_patches(load_patches()._replace(is_empty=torch.arange(8) == 0))
            return buffer.sample_batch(16)
        dataset = (CropDataset if path == "crop" else TwoHandCropDataset)([source], CROP_CONFIG, augmentation)
        raw_batch = default_collate([dataset[0, index] for index in range(8)])
        return PhotometricAugmenter(augmentation, CROP_CONFIG.size_px).augment_batch(raw_batch)

    base_tensors, ignored_names = tree_leaves(make_batch(BASE_AUGMENTATION)), set()
    for name in (field.name for field in fields(Augmentation)):
        batch = make_batch(replace(BASE_AUGMENTATION, **{name: NON_NUMERIC_VALUES.get(name, 0.6)}))
        if all(map(torch.equal, base_tensors, tree_leaves(batch), strict=True)):
            ignored_names.add(name)
    assert ignored_names == set(get_unsupported_settings(path))


def test_inactive_settings_name_the_setting_that_disables_them():
    assert not get_inactive_settings(BASE_AUGMENTATION)
    assert get_inactive_settings(replace(BASE_AUGMENTATION, blur_px=0)) == {"blur_exponent": "blur_px is 0"}


@pytest.mark.parametrize(
    "settings",
    [
        {"shift": -0.1},
        {"zoom": 0.95},
        {"zoom_distribution": "uniform"},
        {"noise_std": float("nan")},
        {"mirror_probability": 1.5},
        {"hand_only_probability": 0.6, "object_only_probability": 0.6},
    ],
)
def test_invalid_setting_is_named(settings):
    with pytest.raises(InputError, match=next(iter(settings)).replace("_", ".")):
        Augmentation(**settings)
