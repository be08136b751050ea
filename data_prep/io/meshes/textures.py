"""Texture decoding, wrap modes and transparency."""

import io
from typing import Literal, NamedTuple

import numpy as np
import trimesh
from jaxtyping import Float, UInt8
from numpy import ndarray
from PIL import Image

from data_prep.io.images import MAX_IMAGE_PIXELS, load_rgb
from data_prep.io.meshes.submesh import MaterialError, MaterialSubmesh
from lcp_core.safe_io import to_finite_array

TEXTURE_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "DDS", "PSD", "TGA")
MIN_OPAQUE_ALPHA = 0.9
ALPHA_SAMPLE_COUNT = 10_000

type WrapMode = Literal["repeat", "clamp", "mirror"]


class Texture(NamedTuple):
    rgb: UInt8[ndarray, "height width 3"]
    alpha: UInt8[ndarray, "height width"] | None


def decode_texture(content: bytes, name: str, apply_icc_profile: bool = True) -> Texture:
    """Decode the image `content`. Unlike in a photo, EXIF orientation is ignored and alpha does not affect the RGB."""
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=TEXTURE_FORMATS)
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise MaterialError(f"needs {name}, which is over the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels")
        icc_profile, alpha = image.info.get("icc_profile") if apply_icc_profile else None, None
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            alpha = np.asarray((image := image.convert("RGBA")).getchannel("A"))
        image = image.copy() if alpha is None else image.convert("RGB")
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        formats = ", ".join(TEXTURE_FORMATS)
        raise MaterialError(f"needs {name}, which is corrupt, too large or in none of the formats {formats}") from None
    image.info = {"icc_profile": icc_profile}
    return Texture(load_rgb(image), alpha)


def flip_v_axis(uv: ndarray) -> ndarray:
    """Move the origin of `uv` from the bottom left corner, as in OBJ and PLY, to the top left."""
    return uv * [1, -1] + [0, 1]


def convert_to_repeat(
    texels: ndarray, uv: Float[ndarray, "face 3 2"], wrap_modes: tuple[WrapMode, WrapMode] = ("repeat", "repeat")
) -> tuple[ndarray, Float[ndarray, "face 3 2"]]:
    """Return texels and coordinates that, when repeated, equal `texels` at `uv` under the `wrap_modes` of u and v."""
    uv = to_finite_array(uv, -1, 3, 2)
    for axis, coordinates, wrap_mode in zip((1, 0), np.moveaxis(uv, 2, 0), wrap_modes, strict=True):
        size = texels.shape[axis]
        if wrap_mode == "repeat" or np.abs(coordinates - 0.5).max() <= 0.5 - 0.5 / size:
            continue
        if wrap_mode == "mirror":
            texels = np.concatenate([texels, np.flip(texels, axis)], axis)
            coordinates /= 2
            continue
        coordinates[coordinates.max(1) <= 0], coordinates[coordinates.min(1) >= 1] = 0, 1
        start, stop = min(int(coordinates.min() * size), 0) - 2, max(int(coordinates.max() * size), size) + 2
        if (stop - start) * texels.shape[1 - axis] > MAX_IMAGE_PIXELS:
            extent = f"{coordinates.min():g} to {coordinates.max():g}"
            raise MaterialError(f"clamps a texture whose coordinates span {extent}: bake the texture")
        texels = texels.take(np.arange(start, stop), axis, mode="clip")
        coordinates[:] = (coordinates * size - start) / (stop - start)
    return texels.repeat(2, 0) if len(texels) == 1 else texels, uv  # the renderer does not filter a single row


def compute_transparent_fraction(
    submesh: MaterialSubmesh,
    alpha: float | Float[ndarray, "face 3"],
    alpha_map: tuple[ndarray, ndarray] | None = None,
    min_opaque_alpha: float = MIN_OPAQUE_ALPHA,
) -> float:
    """Estimate the fraction of the area of `submesh` on which `alpha` times `alpha_map` is below `min_opaque_alpha`.

    `alpha_map` is a result of `convert_to_repeat` for uint8 alpha texels.
    """
    if alpha_map is None and np.ndim(alpha) == 0:
        return float(alpha < min_opaque_alpha)
    rng, areas = np.random.default_rng(0), trimesh.triangles.area(submesh.vertices[submesh.faces])
    face_indices = np.searchsorted(areas.cumsum(), rng.random(ALPHA_SAMPLE_COUNT) * areas.cumsum()[-1])
    weights = rng.dirichlet(np.ones(3), ALPHA_SAMPLE_COUNT)
    samples = (weights * np.broadcast_to(alpha, submesh.faces.shape)[face_indices]).sum(1)
    if alpha_map is not None:
        texels, uv = alpha_map
        column, row = np.floor((weights[..., None] * uv[face_indices]).sum(1) * texels.shape[::-1]).astype(int).T
        samples *= texels[row % texels.shape[0], column % texels.shape[1]] / 255
    return float((samples < min_opaque_alpha - 1e-6).mean())
