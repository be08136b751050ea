"""Background images: procedural ones, and crops from a directory of photos, which also texture objects and clothes."""

import hashlib
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator
from PIL import Image

from data_prep.synthetic.appearance.textures import (
    STOCK_PHOTOS,
    SquareImage,
    draw_random_shapes,
    load_stock_photo,
    sample_palette,
    sample_stripes,
    sample_texture,
    sample_value_noise,
)
from data_prep.synthetic.sampling import sample_uniform
from lcp_core.errors import InputError

BACKGROUND_SUFFIXES = (".jpeg", ".jpg", ".png", ".webp")
MAX_SIDE_PX = 448
IMAGE_CACHE_SIZE = 1024
"""The number of decoded images that a process caches: at most 0.8 GB."""


def sample_background(rng: Generator, size_px: int, skin_tone: Float[ndarray, " 3"]) -> SquareImage:
    """Return a blurred texture, sometimes with regions of `skin_tone`, so that color alone does not segment a hand."""
    image = sample_texture(rng, size_px)
    if rng.random() < 0.3:
        gains = rng.uniform(0.4, 1.2, (rng.integers(1, 5), 1))
        draw_random_shapes(rng, image, 255 * (skin_tone * gains) ** (1 / 2.2), max_extent=0.8)
    image = cv2.GaussianBlur(image, (0, 0), size_px / 128 * 0.4 * 6 ** (rng.random() ** 2))
    shading = 1 + rng.uniform(0, 0.2) * sample_value_noise(rng, size_px, 4)
    shading = shading + 0.05 * rng.random() ** 3 * sample_value_noise(rng, size_px, size_px // 3)
    return cv2.multiply(image, cv2.merge([shading] * 3), dtype=cv2.CV_8U)


def compute_backgrounds_digest(directory: Path) -> str:
    """Return a hash of the relative paths and the contents of the images in `directory`."""
    digest = hashlib.sha256()
    for path in _list_images(directory):
        _has_transparency(path)  # raises for an invalid image, before any sample is rendered
        digest.update(path.relative_to(directory).as_posix().encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


def _list_images(directory: Path) -> list[Path]:
    paths = sorted(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in BACKGROUND_SUFFIXES and not path.name.startswith(".") and path.is_file()
    )
    if not paths:
        reason = "contains no JPEG, PNG or WebP images" if directory.is_dir() else "no such directory"
        raise InputError(f"{directory}: {reason}")
    return paths


def _has_transparency(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.has_transparency_data
    except OSError as error:
        raise InputError(f"{path} is not an image ({error})") from None


@lru_cache(IMAGE_CACHE_SIZE)
def _load_image(path: Path) -> ndarray:
    try:
        with Image.open(path) as image:
            pixels = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    except OSError as error:
        raise InputError(f"{path} is corrupt ({error})") from None
    scale = min(MAX_SIDE_PX / max(pixels.shape[:2]), 1)
    return cv2.resize(pixels, [max(round(scale * n), 2) for n in pixels.shape[1::-1]], interpolation=cv2.INTER_AREA)


def sample_similarity_warp(
    rng: Generator, source_px: ndarray, target_px: ndarray, scale: float, angle_deg: float
) -> Float[ndarray, "2 3"]:
    """Return a similarity transform that maps `source_px` to `target_px`, mirrored with probability 0.5."""
    linear = cv2.getRotationMatrix2D((0, 0), angle_deg, scale)[:, :2] * [1 if rng.random() < 0.5 else -1, 1]
    return np.column_stack([linear, target_px - linear @ source_px])


class BackgroundLibrary:
    """The images in `directory`, or `STOCK_PHOTOS` if it is None. Images with transparency are cutouts of objects."""

    def __init__(self, directory: Path | None) -> None:
        is_cutout = {path: _has_transparency(path) for path in (_list_images(directory) if directory else ())}
        self.photo_paths = [path for path in is_cutout if not is_cutout[path]]
        self.cutout_paths = [path for path in is_cutout if is_cutout[path]]

    def sample_crop(self, rng: Generator, size_px: int) -> SquareImage:
        """Return a rotated, scaled and color-jittered crop of a photo."""
        if self.photo_paths:
            source = _load_image(sample_uniform(rng, self.photo_paths))
        else:
            source = load_stock_photo(sample_uniform(rng, STOCK_PHOTOS))
        extent_px = np.array(source.shape[1::-1])
        window_px = min(extent_px.min() * rng.uniform(0.25, 1), 1.6 * size_px)  # more downscaling would alias
        center_px = window_px / 2 + rng.random(2) * (extent_px - window_px)
        angle_deg = rng.uniform(0, 360) if rng.random() < 0.4 else rng.normal(0, 6)
        warp = sample_similarity_warp(rng, center_px, np.full(2, size_px / 2), size_px / window_px, angle_deg)
        image = cv2.warpAffine(source, warp, (size_px, size_px), borderMode=cv2.BORDER_REFLECT)
        color_matrix = np.eye(3)[rng.permutation(3)] if rng.random() < 0.15 else np.eye(3)
        color_matrix = color_matrix + rng.uniform(-0.2, 0.5) * (1 / 3 - color_matrix)
        return cv2.transform(image, color_matrix * rng.uniform(0.92, 1.08, 3) * rng.uniform(0.55, 1.3))

    def composite_cutouts(self, rng: Generator, image: SquareImage, count: int) -> SquareImage:
        """Return `image` with `count` cutouts alpha-blended over it, if the library has any."""
        size_px = len(image)
        for _ in range(count if self.cutout_paths else 0):
            source = _load_image(sample_uniform(rng, self.cutout_paths))
            side_px = size_px * rng.uniform(0.25, 0.9)
            while max(source.shape[:2]) > 1.8 * side_px:
                source = cv2.pyrDown(source)
            center_px, scale = np.array(source.shape[1::-1]) / 2, side_px / max(source.shape[:2])
            warp = sample_similarity_warp(rng, center_px, size_px * rng.random(2), scale, rng.uniform(0, 360))
            cutout = cv2.warpAffine(source, warp, (size_px, size_px))
            alpha = cutout[..., 3].astype(np.float32) / 255
            image = cv2.blendLinear(cv2.cvtColor(cutout, cv2.COLOR_RGBA2RGB), image, alpha, 1 - alpha)
        return image

    def sample_print_texture(self, rng: Generator, size_px: int) -> SquareImage:
        """Return a crop of a photo, or a procedural texture."""
        if rng.random() < 0.55:
            return self.sample_crop(rng, size_px)
        return cv2.GaussianBlur(sample_texture(rng, size_px), (3, 3), 0.7)

    def sample_cloth_texture(self, rng: Generator, size_px: int) -> SquareImage:
        """Return a print, stripes, or one color with noise."""
        selector = rng.random()
        if selector < 0.2:
            return self.sample_print_texture(rng, size_px)
        if selector < 0.38:
            return cv2.GaussianBlur(sample_stripes(rng, size_px), (3, 3), 0.8)
        color = sample_palette(rng, 1)[0] * (0.3 if rng.random() < 0.3 else 1)
        noise = 1 + 0.2 * rng.random() ** 3 * sample_value_noise(rng, size_px, size_px // 2)
        return cv2.convertScaleAbs(cv2.merge([noise * level for level in color.tolist()]))

    def sample_screen_texture(self, rng: Generator, size_px: int) -> SquareImage:
        """Return a crop of a photo or a blank page, often under a grid of rectangles for icons, keys or text."""
        blank = np.full((size_px, size_px, 3), rng.choice([15, 240]), np.uint8)
        image = self.sample_crop(rng, size_px) if rng.random() < 0.5 else blank
        if rng.random() < 0.7:
            row_count, column_count = int(rng.integers(5, 12)), int(rng.choice([1, 3, 4, 6]))
            cell_count = row_count * column_count
            colors = rng.uniform(0, 255, (cell_count, 3)) if rng.random() < 0.5 else sample_palette(rng, 1)
            for cell in range(column_count * int(rng.integers(row_count - 2)), cell_count):
                row, column = divmod(cell, column_count)
                top_left, bottom_right = (
                    (int((column + k) * size_px / column_count), int((row + k) * size_px / row_count))
                    for k in (0.18, 0.75)
                )
                cv2.rectangle(image, top_left, bottom_right, colors[cell % len(colors)].tolist(), -1)
        return cv2.GaussianBlur(image, (3, 3), 0.7)


@cache
def get_background_library(directory: Path | None) -> BackgroundLibrary:
    """Return the library of `directory`, which each process lists once."""
    return BackgroundLibrary(directory)
