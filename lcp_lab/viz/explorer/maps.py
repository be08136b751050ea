"""A layer's attention as color levels and part percentages, for both the widget and the static figure."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, UInt8
from matplotlib import colormaps
from numpy import ndarray

from lcp_lab.viz.explorer.inputs import Layer
from lcp_lab.viz.parts import compute_part_coverage, compute_part_fractions

LEVELS_PER_OCTAVE = 8
"""The number of color levels per doubling of the weight."""
HEATMAP_OPACITY = 0.62
PART_COLORS = ("#4c9be8", "#d46fb3", "#f0a030", "#8d949e")


def compute_relative_attention(layer: Layer) -> Float[ndarray, "head+1 query+1 height width"]:
    """Return the weights of `layer` relative to uniform attention, with the mean head and the mean query appended."""
    weights = np.asarray(layer.weights, np.float32) * layer.attention_mask
    weights *= layer.attention_mask.sum() / weights.sum((2, 3), keepdims=True)
    for axis in (0, 1):
        weights = np.concatenate([weights, weights.mean(axis, keepdims=True)], axis)
    return weights


@dataclass(frozen=True)
class ColorScale:
    """A logarithmic scale from 2^`low` to 2^`high` times a cell's weight under uniform attention."""

    high: int
    low: int = -2

    @classmethod
    def from_layers(cls, layers: Iterable[Layer]) -> Self:
        """Fit `high` to the median peak of a query's map, in the one of `layers` where that is highest."""
        peak = max(np.median(compute_relative_attention(layer)[-1].max((1, 2))) for layer in layers)
        return cls(int(np.clip(np.floor(np.log2(peak)), 2, 6)))

    def quantize(self, relative_weights: Float[ndarray, "*b"]) -> UInt8[ndarray, "*b"]:
        octaves = np.log2(relative_weights.clip(2.0**self.low, 2.0**self.high)) - self.low
        return np.rint(LEVELS_PER_OCTAVE * octaves).astype(np.uint8)

    @property
    def colors(self) -> UInt8[ndarray, "level 3"]:
        return colormaps["viridis"](np.linspace(0, 1, LEVELS_PER_OCTAVE * (self.high - self.low) + 1), bytes=True)[
            :, :3
        ]

    @property
    def ticks(self) -> list[str]:
        """One label per doubling."""
        names = [f"{2**n}×" if n > 0 else f"1/{2**-n}" if n else "uniform" for n in range(self.low, self.high + 1)]
        return [f"≤{names[0]}", *names[1:-1], f"≥{names[-1]}"]


@dataclass(frozen=True)
class QuantizedMaps:
    """A layer's maps. The last head and the last query are the means of the others."""

    levels: UInt8[ndarray, "head+1 query+1 height width"]
    percent: UInt8[ndarray, "head+1 query+1 4"] | None
    """The percentage of the weight on each part. None without a part mask."""
    uniform_percent: UInt8[ndarray, " 4"] | None

    @classmethod
    def from_layer(cls, layer: Layer, scale: ColorScale, parts: UInt8[ndarray, "h w"] | None) -> Self:
        relative_weights = compute_relative_attention(layer)
        if parts is None:
            return cls(scale.quantize(relative_weights), None, None)
        coverage = compute_part_coverage(parts, np.asarray(layer.H_photo_map), layer.attention_mask.shape)
        percent, uniform_percent = (
            np.rint(100 * compute_part_fractions(x, coverage)).astype(np.uint8)
            for x in (relative_weights, layer.attention_mask)
        )
        return cls(scale.quantize(relative_weights), percent, uniform_percent)
