"""A grid of captioned images."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxtyping import UInt8
from matplotlib.figure import Figure
from numpy import ndarray

INCHES_PER_ROW = 1.65
MAX_WIDTH_INCHES = 12


class ImageTile(NamedTuple):
    image: UInt8[ndarray, "height width 3"]
    caption: str = ""


def plot_image_grid(
    rows: Sequence[Sequence[ImageTile | ndarray]], titles: Sequence[str] = (), scale: float = 1
) -> Figure:
    """Plot `rows` of images, with `titles` above the columns. Text is not parsed as mathtext."""
    tiles = [[tile if isinstance(tile, ImageTile) else ImageTile(tile) for tile in row] for row in rows]
    aspect_ratios = [tile.image.shape[1] / tile.image.shape[0] for tile in tiles[0]]
    row_height = min(scale * INCHES_PER_ROW, MAX_WIDTH_INCHES / sum(aspect_ratios))
    captioned_row_count = sum(any(tile.caption for tile in row) for row in tiles)
    height = row_height * len(tiles) + 0.22 * captioned_row_count + 0.3 * bool(titles)
    figure = Figure(figsize=(row_height * sum(aspect_ratios), height), layout="compressed")
    grid = figure.subplots(len(tiles), len(aspect_ratios), squeeze=False, width_ratios=aspect_ratios)
    for row, row_axes in zip(tiles, grid, strict=True):
        for tile, axes in zip(row, row_axes, strict=True):
            axes.imshow(tile.image)
            axes.set(xticks=[], yticks=[], frame_on=False)
            axes.set_xlabel(tile.caption, fontsize="small", labelpad=2, parse_math=False)
    for axes, title in zip(grid[0], titles, strict=False):
        axes.set_title(title, fontsize="medium", parse_math=False)
    return figure
