import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp

from data_prep.loading import Augmentation
from data_prep.loading.batch_random import BatchRandom
from data_prep.loading.geometric import sample_crop_transform, sample_crop_transforms

SAMPLE_COUNT = 4000


@pytest.mark.parametrize("roll_deg", [30, 180])
@pytest.mark.parametrize("zoom_distribution", ["clipped-normal", "log-uniform"])
def test_both_paths_sample_the_same_crop_distribution(zoom_distribution, roll_deg):
    augmentation = Augmentation(
        shift=0.1, zoom=0.4, zoom_distribution=zoom_distribution, roll_deg=roll_deg, roll_probability=0.6
    )
    rng = np.random.default_rng(0)
    zoom, shift, roll_rad = map(
        np.array, zip(*(sample_crop_transform(augmentation, rng) for _ in range(SAMPLE_COUNT)), strict=True)
    )
    torch.manual_seed(0)
    random = BatchRandom(SAMPLE_COUNT, torch.device("cpu"))
    scale, max_shift, relative_shift, batch_roll_rad = sample_crop_transforms(augmentation, random)
    pairs = [(1 / zoom, scale), (shift[:, 0], max_shift * relative_shift[:, 0]), (roll_rad, batch_roll_rad)]
    for expected, actual in pairs:
        assert ks_2samp(expected.round(4), actual.double().numpy().round(4)).statistic < 0.04
