"""The paper's Figure 1: the context layer's attention maps over the image."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy import ndarray

MAX_RELATIVE_ATTENTION = 5
"""The top of the color scale, in multiples of a cell's weight under uniform attention."""
TITLES = ("photo", "hand queries", "object queries", "predicted pose")


class AttentionHeatmap(NamedTuple):
    weights: Float[ndarray, "height width"]
    attention_mask: Bool[ndarray, "height width"]
    H_photo_map: Float[ndarray, "3 3"]


class AttentionFigureRow(NamedTuple):
    image: UInt8[ndarray, "h w 3"]
    hand: AttentionHeatmap
    object: AttentionHeatmap | None
    overlay: UInt8[ndarray, "h w 3"]


def plot_attention_heatmap(axes: Axes, image: UInt8[ndarray, "h w 3"], heatmap: AttentionHeatmap) -> AxesImage:
    """Draw `heatmap` over a grayscale `image`. Masked cells get no color."""
    size, H = image.shape[1::-1], heatmap.H_photo_map
    relative_weights = (heatmap.weights * heatmap.attention_mask.sum()).astype(np.float32)
    warped_weights = cv2.warpPerspective(relative_weights, H, size, borderMode=cv2.BORDER_REPLICATE)
    mask = cv2.warpPerspective(heatmap.attention_mask.astype(np.uint8), H, size, flags=cv2.INTER_NEAREST)
    axes.imshow(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cmap="gray", vmin=0, vmax=255)
    return axes.imshow(
        np.ma.masked_where(mask == 0, warped_weights), cmap="viridis", vmin=0, vmax=MAX_RELATIVE_ATTENTION, alpha=0.6
    )


def plot_attention_figure(rows: Sequence[AttentionFigureRow]) -> Figure:
    """Plot the image, the hand and object attention, and the predicted pose of each of `rows`."""
    figure = Figure(figsize=(9.4, 2.15 * len(rows) + 0.3), layout="constrained")
    grid = figure.subplots(len(rows), 4, squeeze=False)
    for axes, row in zip(grid, rows, strict=True):
        axes[0].imshow(row.image)
        heatmap_image = plot_attention_heatmap(axes[1], row.image, row.hand)
        if row.object:
            plot_attention_heatmap(axes[2], row.image, row.object)
        axes[3].imshow(row.overlay)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, title in zip(grid[0], TITLES, strict=True):
        axes.set_title(title)
    colorbar = figure.colorbar(heatmap_image, ax=grid, extend="max", aspect=12 * len(rows), shrink=0.8, pad=0.015)
    colorbar.set_ticks(
        range(MAX_RELATIVE_ATTENTION + 1),
        labels=["0", "uniform", *(f"{n}×" for n in range(2, MAX_RELATIVE_ATTENTION + 1))],
    )
    colorbar.set_label("attention")
    return figure
