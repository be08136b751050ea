"""Explorers with known expected output."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from data_prep.sample import Part
from lcp_core.geometry.camera import make_intrinsics
from lcp_core.presets import LCP, ModelConfig
from lcp_lab import Estimator
from lcp_lab.viz.explorer import Attention, Explorer, Layer, Prediction

MARKUP = '</script><img src=x onerror="window.injected=1"><b>$x^$</b><!--'


def make_one_hot_weights(size: int, *cells: list[tuple[int, int]]) -> ndarray:
    """Return weights that are 1 at `cells`: for each head, the (row, column) of each query."""
    weights = np.zeros((len(cells), len(cells[0]), size, size))
    for head, queries in enumerate(cells):
        for query, cell in enumerate(queries):
            weights[head, query, *cell] = 1
    return weights


def make_one_hot_explorer(label: str = "toy", third_query: str = "shape", **options: Any) -> Explorer:
    """Return an explorer of a black 200 × 160 image, with a hand over x < 100 and an object to the right of it.

    Measured from the image's corner, the context spans x from 20 to 180 and all of y, in 8 × 8 cells of 20 px. It is
    mirrored, so column c spans x from 160 - 20c to 180 - 20c, and its last row is masked. The region spans x from
    60 to 140 and y from 40 to 80, in 4 × 4 cells of 20 × 10 px.
    """
    parts = np.full((160, 200), Part.OBJECT, np.uint8)
    parts[:, :100] = Part.LEFT_HAND
    attention_mask = np.ones((8, 8), bool)
    attention_mask[7] = False
    context = make_one_hot_weights(8, [(0, 0), (1, 6), (4, 2)], [(5, 5), (1, 6), (4, 2)])
    region = make_one_hot_weights(4, *[[(0, 0), (2, 3), (3, 1)]] * 2)
    layers = [
        Layer("context", context, make_intrinsics(-20, 20, 169.5, 9.5), attention_mask),
        Layer(third_query if third_query == MARKUP else "region", region, make_intrinsics(20, 10, 69.5, 44.5)),
    ]
    points_px = {"wrist": (40, 120), "index tip": (160, 120)}
    model = Prediction({"hand": Attention([*points_px, third_query], layers)}, points_px, [("wrist", "index tip")])
    return Explorer(np.zeros((160, 200, 3), np.uint8), {label: model}, parts=parts, **options)


def make_worst_case_explorer() -> Explorer:
    """Return an explorer of two paper-size models on 12 megapixels of white noise, which compresses worst."""
    rng = np.random.default_rng(0)

    def make_attention(name: str, queries: int) -> Attention:
        layers = []
        for depth, (size, side_px) in enumerate([(64, 2560), *[(32, 1600)] * 3]):
            weights = np.exp(1.5 * rng.standard_normal((8, queries, size, size), np.float32))
            layers.append(Layer(f"layer {depth}", weights, make_intrinsics(side_px / size, side_px / size, 300, 300)))
        return Attention([f"{name} {i}" for i in range(queries)], layers)

    models = {
        label: Prediction({"hand": make_attention("hand", 38), "object": make_attention("box", 21)}) for label in "AB"
    }
    image = rng.integers(256, size=(750, 1000, 3), dtype=np.uint8).repeat(4, 0).repeat(4, 1)
    return Explorer(image, models, parts=image[..., 0] % 5, query="hand 0")


def make_untrained_estimator(config: ModelConfig, template: Estimator, size_px: int) -> Estimator:
    torch.manual_seed(0)
    model = LCP.from_config(config, pretrained=False).eval()
    return Estimator(replace(template.weights, model=model, view=replace(template.weights.view, size_px=size_px)))
