"""The subgroup scores of docs/model-card.md, by occlusion, skin tone and lightness, for any LCP+ weights."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import tyro
from numpy import ndarray
from numpy.random import Generator

from benchmarks.real_world import SYNTHETIC_COUNT, SYNTHETIC_SEEDS
from data_prep.io.images import load_rgb
from data_prep.render import srgb_to_linear
from data_prep.store.store import Store
from data_prep.synthetic.appearance.skin import SKIN_TONES, sample_skin_tone
from data_prep.synthetic.generate import generate_store
from data_prep.synthetic.tasks import general
from lcp_lab import Estimator, evaluate
from lcp_lab.evaluation.evaluate import score_samples
from lcp_lab.evaluation.photos import LabeledImage, compute_recall_percent, read_labeled_images, score_photos

SEED, SAMPLES_PER_TONE = SYNTHETIC_SEEDS["test"], 100
VISIBLE_JOINT_RANGES = ((0, 7), (8, 14), (15, 21))


def score_by_occlusion(estimator: Estimator, store: Store) -> Iterator[str]:
    samples = store[:]
    visible_counts = np.array([np.asarray(hand.visible).sum() for sample in samples for hand in sample.hands.values()])
    errors_mm = np.array([x.hand.mpjpe_mm for x in score_samples(estimator, samples, store.objects) if x.hand])
    for low, high in VISIBLE_JOINT_RANGES:
        group_errors_mm = errors_mm[(low <= visible_counts) & (visible_counts <= high)]
        yield f"{low} to {high} joints visible: {len(group_errors_mm)} hands, MPJPE {group_errors_mm.mean():.1f} mm"


def sample_fixed_skin_tone(srgb: ndarray, rng: Generator) -> ndarray:
    """Return the tone `srgb`, after advancing `rng` as `sample_skin_tone` does, so that the scene is unchanged."""
    sample_skin_tone(rng)
    return srgb_to_linear(srgb)


def score_by_skin_tone(estimator: Estimator, directory: Path) -> Iterator[str]:
    """Score the same scenes in each of `SKIN_TONES`. The stores are written to `directory`."""
    for index, srgb in enumerate(SKIN_TONES):
        with mock.patch.object(general, "sample_skin_tone", partial(sample_fixed_skin_tone, srgb)):
            store = generate_store(directory / f"tone-{index}", SAMPLES_PER_TONE, SEED, workers=1)
        scores = evaluate(store, estimator.weights, progress=False)
        yield f"sRGB {srgb.tolist()}: MPJPE {scores['mpjpe_mm']:.1f} mm, PA-MPJPE {scores['pa_mpjpe_mm']:.1f} mm"


def compute_lightness(labeled_image: LabeledImage) -> float:
    """Return the median CIE L* at the labeled joints, which depends on both skin tone and lighting."""
    image = cv2.cvtColor(load_rgb(labeled_image.path), cv2.COLOR_RGB2LAB)[..., 0] / 2.55
    x, y = (
        labeled_image.joints_px[np.isfinite(labeled_image.joints_px[:, 0])]
        .clip(0, np.array(image.shape[::-1]) - 1)
        .astype(int)
        .T
    )
    return float(np.median(image[y, x]))


def main(weights: str | None = None, labels: Path | None = None) -> None:
    """Print the scores of each subgroup.

    Args:
        weights: A file or a pretrained model's name (default: that of `lcp predict`).
        labels: The labels of real photos, in the format of `read_labeled_images`. Those at odd indices are scored.
    """
    estimator = Estimator.load(weights, fast=True)
    with tempfile.TemporaryDirectory() as directory:
        store = generate_store(Path(directory, "test"), SYNTHETIC_COUNT, SEED, workers=1)
        print(*score_by_occlusion(estimator, store), *score_by_skin_tone(estimator, Path(directory)), sep="\n")
    if labels:
        labeled_images = sorted(read_labeled_images(labels)[1::2], key=compute_lightness)
        for indices in np.array_split(range(len(labeled_images)), 3):
            tertile = labeled_images[indices[0] : indices[-1] + 1]
            title = f"L* {compute_lightness(tertile[0]):.0f} to {compute_lightness(tertile[-1]):.0f}:"
            recall_percent = compute_recall_percent(estimator, tertile)
            print(title, score_photos(estimator, tertile)["all"], f"recall {recall_percent:.1f}%")


if __name__ == "__main__":
    tyro.cli(main)
