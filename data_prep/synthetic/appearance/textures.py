"""Random procedural textures, for backgrounds, prints and cloth."""

from functools import cache
from string import ascii_letters

import cv2
import numpy as np
import skimage.data
from jaxtyping import Float, UInt8
from numpy import ndarray
from numpy.random import Generator

from data_prep.synthetic.sampling import sample_uniform

type SquareImage = UInt8[ndarray, "size size 3"]

TEXTURE_PX = 96
STOCK_PHOTOS = ("astronaut", "brick", "camera", "chelsea", "coffee", "grass", "gravel", "rocket", "text")
"""Public-domain and CC0 photographs that are installed with scikit-image."""


def sample_palette(rng: Generator, count: int) -> Float[ndarray, "count 3"]:
    """Return `count` sRGB colors in [0, 255]. Most have low saturation, like interiors and clothes."""
    gray = 255 * rng.beta(0.7, 0.8, (count, 1))
    return gray + rng.random((count, 1)) ** 2.5 * (rng.uniform(0, 255, (count, 3)) - gray)


def sample_value_noise(rng: Generator, size_px: int, cell_count: int) -> Float[ndarray, "size size"]:
    """Return smooth noise with `cell_count` cells on each side and a standard deviation of about 1."""
    noise = rng.standard_normal((cell_count, cell_count), np.float32)
    return cv2.resize(noise, (size_px, size_px), interpolation=cv2.INTER_CUBIC)


@cache
def load_stock_photo(name: str) -> ndarray:
    """Return the image `name`, one of `STOCK_PHOTOS`, in RGB."""
    image = getattr(skimage.data, name)()
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)


def sample_stock_photo(rng: Generator, size_px: int) -> SquareImage:
    """Return a rotated, scaled and color-jittered crop of one of `STOCK_PHOTOS`."""
    source = load_stock_photo(sample_uniform(rng, STOCK_PHOTOS))
    center = rng.uniform(0.2, 0.8, 2) * source.shape[1::-1]
    warp: ndarray = cv2.getRotationMatrix2D(center.tolist(), rng.uniform(0, 360), size_px / rng.uniform(70, 330))
    warp[:, 2] += size_px / 2 - center
    image = cv2.warpAffine(source, warp, (size_px, size_px), borderMode=cv2.BORDER_REFLECT)
    color_matrix = np.eye(3)[rng.permutation(3)] if rng.random() < 0.25 else np.eye(3)
    return cv2.transform(image, color_matrix * rng.uniform(0.9, 1.1, 3) * rng.uniform(0.35, 1.4))


def draw_random_shapes(rng: Generator, image: SquareImage, colors: ndarray, max_extent: float = 0.6) -> SquareImage:
    """Draw on `image`, in place, an ellipse, rectangle, line or word in each of `colors`, the largest first.

    `max_extent` is a fraction of the image's side.
    """
    size_px = len(image)
    extents = np.sort(size_px * max_extent * 0.06 ** rng.random(len(colors)))[::-1]
    for color, extent, (x, y, selector, aspect, angle) in zip(
        colors.tolist(), extents.tolist(), rng.random((len(colors), 5)).tolist(), strict=True
    ):
        center, sides = (x * size_px, y * size_px), (2 * extent, 2 * extent * (0.15 + 0.85 * aspect))
        if selector < 0.35:
            cv2.ellipse(image, (center, sides, 180 * angle), color, -1)
        elif selector < 0.88:
            sides = sides if selector < 0.7 else (6 * extent, 1 + 0.2 * extent * aspect)
            corners = cv2.boxPoints((center, sides, 180 * angle if angle < 0.5 else 90 * (angle < 0.75)))
            cv2.fillConvexPoly(image, corners.astype(np.int32), color)
        else:
            word, origin = ascii_letters[int(46 * angle) :][:6], (int(center[0] - extent), int(center[1]))
            cv2.putText(image, word, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.3 + extent / 60, color, 1)
    return image


def sample_gradient(rng: Generator, size_px: int, contrast: float) -> SquareImage:
    """Return a bilinear interpolation of 3 × 3 colors, whose variation is scaled by `contrast`."""
    base_color = sample_palette(rng, 1)
    colors = base_color + contrast * (sample_palette(rng, 9) - base_color)
    return cv2.resize(colors.reshape(3, 3, 3).astype(np.uint8), (size_px, size_px), interpolation=cv2.INTER_LINEAR)


def sample_stripes(rng: Generator, size_px: int) -> SquareImage:
    """Return stripes or a plaid, at a random angle."""
    count = rng.integers(4, 40)
    colors = sample_palette(rng, 3)[np.arange(count) % rng.integers(2, 4)]
    cells = (colors[:, None] + (colors[None] if rng.random() < 0.5 else colors[:, None].repeat(count, 1))) / 2
    warp = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 180), size_px / count)
    flags, border = cv2.INTER_NEAREST, cv2.BORDER_WRAP
    return cv2.warpAffine(cells.astype(np.uint8), warp, (size_px, size_px), flags=flags, borderMode=border)


def sample_texture(rng: Generator, size_px: int) -> SquareImage:
    """Return a crop of a stock photo, stripes, or random shapes on a gradient."""
    selector = rng.random()
    if selector < 0.3:
        return sample_stock_photo(rng, size_px)
    if selector < 0.38:
        return sample_stripes(rng, size_px)
    image = sample_gradient(rng, size_px, rng.uniform(0.02, 0.45))
    shape_count = int(rng.integers(0, 4) if selector < 0.58 else rng.integers(5, 50))
    return draw_random_shapes(rng, image, sample_palette(rng, shape_count))
