"""A store with DexYCB's decoding cost: 640 × 480 JPEGs, in which the hand spans about half the height."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_prep.sample import Sample
from data_prep.store.store import Manifest, Store, write_store
from data_prep.synthetic.appearance import textures
from data_prep.synthetic.objects.catalog import get_builtin_rigid_objects
from data_prep.synthetic.tasks.general import render_general_sample
from lcp_core.geometry.camera import make_intrinsics
from lcp_core.hand.open_hand import open_hand

SEED = 640


def render_frame(index: int) -> Sample:
    """Return the render `index`, pasted at a random position in a stock image."""
    sample, rng = render_general_sample(SEED, index, size_px=320), np.random.default_rng(index)
    image, (x, y) = textures.sample_stock_photo(rng, 640)[:480], rng.integers((320, 160))
    image[y : y + 320, x : x + 320] = sample.image
    # Sensor noise increases the size of a JPEG.
    noisy_image = (image + rng.normal(0, 3, image.shape)).clip(0, 255).astype(np.uint8)
    return replace(sample, image=noisy_image, K=make_intrinsics(1, 1, x, y) @ sample.K, parts=None)


def write_frame_store(path: Path, frame_count: int) -> Store:
    objects = get_builtin_rigid_objects()
    manifest = Manifest({"kind": "synthetic", "seed": SEED}, frame_count, open_hand().fingerprint, list(objects))
    return write_store(path, manifest, objects, render_frame, os.process_cpu_count() or 1)
