"""Image decoding and encoding, with EXIF orientation, ICC color profiles and alpha compositing."""

import io
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from jaxtyping import UInt8
from numpy import ndarray
from PIL import ExifTags, Image
lazy import pillow_heif
lazy from PIL import ImageCms

from data_prep.io import files
from lcp_core.errors import InputError
from lcp_core.safe_io import wrap_read_errors

MAX_IMAGE_PIXELS = 300_000_000
IMAGE_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pnm"),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif", ".hif"),
    "JPEG2000": (".jp2",),
}
IMAGE_SUFFIXES = frozenset(suffix for suffixes in IMAGE_FORMATS.values() for suffix in suffixes)
RAW_SUFFIXES = frozenset((".arw", ".cr2", ".cr3", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".srw"))
"""Camera raw formats. Pillow opens most of them as TIFF, but decodes only the thumbnail."""
STRIP_PIXELS = 500_000
"""Approximate pixel count of the horizontal strips in which an image is converted."""
EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""The transpose that undoes each value of the EXIF Orientation tag."""

# Pillow's default limit is below the 200 megapixels of some phones, and cannot be set per file.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_IMAGE_PIXELS)


class DecodedImage(NamedTuple):
    pixels: UInt8[ndarray, "height width 3"]
    exif: Mapping[str, Any]
    """Keyed by the tag names of `PIL.ExifTags`."""


type ImageSource = str | os.PathLike | Image.Image | ndarray | DecodedImage


def load_rgb(source: ImageSource) -> UInt8[ndarray, "height width 3"]:
    """Return the pixels of `decode_image(source)`."""
    return decode_image(source).pixels


def decode_image(source: ImageSource) -> DecodedImage:
    """Decode a file, PIL image or array to sRGB, with the EXIF orientation applied and alpha composited on white."""
    match source:
        case DecodedImage():
            return source
        case ndarray():
            channel_shape = source.shape[2:]
            if source.dtype != np.uint8 or not source.size or source.ndim < 2 or channel_shape not in ((), (3,), (4,)):
                actual = f"{source.dtype} {source.shape}"
                raise InputError(f"an image array must be uint8, height × width × RGB; got {actual}")
            if channel_shape == (3,):
                return DecodedImage(source.copy(), {})
            return _decode_pil_image(Image.fromarray(source), "")
        case Image.Image():
            return _decode_pil_image(source, getattr(source, "filename", "") or "the image")
        case str() | os.PathLike():
            with Path(source).open("rb") as file:
                return decode_image_file(file, str(source))
    raise InputError(f"an image must be a path, a PIL image or a NumPy array, not a {type(source).__name__}")


def decode_image_file(file: IO[bytes], name: str) -> DecodedImage:
    """Decode `file`, detecting the format from its content and not from the suffix of `name`."""
    if Path(name).suffix.lower() in RAW_SUFFIXES:
        raise InputError(f"{name} is a camera raw file: export it as JPEG or TIFF")
    pillow_heif.register_heif_opener()
    with wrap_read_errors(name):
        try:
            image = Image.open(file, formats=list(IMAGE_FORMATS))
        except Image.UnidentifiedImageError:
            cause = f"is corrupt, or is not an image in one of these formats: {', '.join(IMAGE_FORMATS)}"
            raise InputError(f"{name} {cause if file.seek(0, os.SEEK_END) else 'is empty'}") from None
        except Image.DecompressionBombError:
            raise _make_size_error(name) from None
    return _decode_pil_image(image, name)


def _make_size_error(name: str) -> InputError:
    return InputError(f"{name} is too large: the limit is {MAX_IMAGE_PIXELS // 10**6} megapixels")


def _decode_pil_image(image: Image.Image, name: str) -> DecodedImage:
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise _make_size_error(name)
    with wrap_read_errors(name):
        try:
            image.load()
            exif = _read_exif(image)
            pixels = _convert_and_orient(image, exif.get("Orientation"), _build_srgb_converter(image, name))
            return DecodedImage(pixels, exif)
        except MemoryError:
            raise InputError(f"{name}: not enough memory for {image.width} × {image.height} pixels") from None


def _read_exif(image: Image.Image) -> dict[str, Any]:
    tags: dict[int, Any] = {}
    with suppress(Exception):  # image viewers also ignore corrupt EXIF data
        tags |= image.getexif()
        tags |= image.getexif().get_ifd(ExifTags.IFD.Exif)
    return {ExifTags.TAGS[tag]: value for tag, value in tags.items() if tag in ExifTags.TAGS}


def _convert_and_orient(
    image: Image.Image, orientation: int | None, convert_to_srgb: Callable[[Image.Image], Image.Image]
) -> UInt8[ndarray, "height width 3"]:
    """Apply `convert_to_srgb` and the EXIF `orientation` in strips, which avoids a full-size copy per operation."""
    (width, height), transpose = image.size, EXIF_TRANSPOSES.get(orientation or 1)
    swaps_axes, reverses_rows = orientation in (5, 6, 7, 8), orientation in (3, 4, 6, 7)
    pixels = np.empty((width, height, 3) if swaps_axes else (height, width, 3), np.uint8)
    strip_height = STRIP_PIXELS // width + 1

    def convert_strip(top: int) -> None:
        bottom = min(top + strip_height, height)
        strip = convert_to_srgb(image.crop((0, top, width, bottom)))
        span = slice(height - bottom, height - top) if reverses_rows else slice(top, bottom)
        oriented_strip = strip if transpose is None else strip.transpose(transpose)
        pixels[np.s_[:, span] if swaps_axes else span] = np.asarray(oriented_strip)

    # Multithreaded, because an ICC transform takes as long as JPEG decoding.
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, 8)) as executor:
        list((executor.map if height > 4 * strip_height else map)(convert_strip, range(0, height, strip_height)))
    return pixels


def _build_srgb_converter(image: Image.Image, name: str) -> Callable[[Image.Image], Image.Image]:
    """Return a function that converts any region of `image` to 8-bit sRGB without alpha."""
    white_level = _estimate_white_level(image, name) if image.mode.startswith(("I", "F")) else None
    mode = "CMYK" if image.mode == "CMYK" else "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    icc_transform = _build_icc_transform(image.info.get("icc_profile"), mode)

    def convert_region(region: Image.Image) -> Image.Image:
        if white_level:  # `Image.convert` would clip values above 255
            scaled_pixels = np.nan_to_num(np.asarray(region)).clip(0) * (255 / white_level)
            region = Image.fromarray(scaled_pixels.round().astype(np.uint8))
        alpha = (region := region.convert("RGBA")).getchannel("A") if region.has_transparency_data else None
        if icc_transform:
            region = icc_transform.apply(region if region.mode == mode else region.convert(mode))
        region = region if region.mode == "RGB" else region.convert("RGB")
        return Image.composite(region, Image.new("RGB", region.size, "white"), alpha) if alpha else region

    return convert_region


def _estimate_white_level(image: Image.Image, name: str) -> float:
    """Infer the white level of a high-bit-depth grayscale `image` from its maximum, since files do not record it."""
    max_value = np.nanmax(np.asarray(image))
    if image.mode == "F" and max_value < 2:
        return max(1.0, float(max_value))
    for white_level in (255, 4095, 65535):
        if max_value <= white_level:
            return white_level
    raise InputError(f"{name} has values up to {max_value:g}: save it with 8 or 16 bits")


def _build_icc_transform(icc_profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from `icc_profile` to sRGB, or None if it is nearly the identity.

    A corrupt profile is ignored, as in image viewers.
    """
    if not icc_profile:
        return None
    try:
        transform = ImageCms.buildTransform(io.BytesIO(icc_profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    test_colors = Image.frombytes(mode, (256, 1), np.random.default_rng(0).bytes(256 * len(mode)))
    difference = np.asarray(transform.apply(test_colors), int) - np.asarray(test_colors.convert("RGB"))
    return transform if np.abs(difference).max() > 2 else None


def encode_image(image: UInt8[ndarray, "height width 3"], suffix: str, **options: Any) -> bytes:
    """Encode `image` in the format that `suffix` implies. `options` go to `PIL.Image.Image.save`."""
    image_format = next(name for name, suffixes in IMAGE_FORMATS.items() if suffix.lower() in suffixes)
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, image_format, quality=90, **options)
    return buffer.getvalue()


def write_image(path: Path, image: UInt8[ndarray, "height width 3"], **options: Any) -> None:
    """Write `image` to `path` atomically, in the format that its suffix implies."""
    files.write_bytes(path, encode_image(image, path.suffix, **options))
