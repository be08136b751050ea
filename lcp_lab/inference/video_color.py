"""Convert decoded video frames to 8-bit RGB, with HDR tone mapping and the YCgCo color matrix."""

from functools import cache

import cv2
import numpy as np
from jaxtyping import Float, UInt8, UInt16
from numpy import ndarray
lazy import av
lazy from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from data_prep.io.images import load_rgb

YCGCO_MATRIX_ID = 8
"""In ITU-T H.273. FFmpeg's scaler does not support it."""
RGB_FROM_YCGCO = np.array([[1.0, -1, 1, 0], [1, 1, 0, -128], [1, -1, -1, 256]])
"""The last column is the offset, since Cg and Co are centered on 128."""
BT709_FROM_BT2020 = np.array([[1.6605, -0.5876, -0.0729], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1188]])
REFERENCE_WHITE_NITS = 203
TONE_CURVE_KNEE = 0.5
"""Luminance up to this fraction of the reference white is unchanged. The rest is compressed, without clipping."""
MAX_LINEAR_LEVEL = 2**15 - 1


def convert_to_rgb(
    frame: av.VideoFrame, reformatter: VideoReformatter, width: int, height: int
) -> UInt8[ndarray, "height width 3"]:
    """Return `frame` at `width` × `height` in standard dynamic range, with any alpha composited on white."""
    if frame.colorspace == YCGCO_MATRIX_ID and not frame.format.is_rgb:
        frame.colorspace = Colorspace.ITU709  # only upsample the planes
        planes = reformatter.reformat(frame, width, height, "yuv444p", dst_color_range=frame.color_range, threads=1)
        matrix = RGB_FROM_YCGCO
        if frame.color_range != ColorRange.JPEG:
            matrix = (matrix - [0, 0, 0, 16]) * 255 / 219
        image = cv2.transform(cv2.merge(list(planes.to_ndarray())), matrix)
    elif frame.format.has_palette or any(component.is_alpha for component in frame.format.components):
        image = load_rgb(reformatter.reformat(frame, width, height, "rgba", threads=1).to_ndarray())
    else:
        image = reformatter.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()
    if frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67):
        linear_image = cv2.LUT(image, _build_tone_mapping_table(frame.color_trc == ColorTrc.ARIB_STD_B67))
        if frame.color_primaries != ColorPrimaries.BT709:
            linear_image = cv2.transform(linear_image, BT709_FROM_BT2020)
        image = cv2.LUT(linear_image, _build_srgb_table())
    return np.asarray(image, np.uint8)


def _compute_luminance_nits(signal: Float[ndarray, " n"], is_hlg: bool) -> Float[ndarray, " n"]:
    """Apply the HLG EOTF of a 1000-nit display, or else the PQ EOTF, of ITU-R BT.2100 to `signal` in [0, 1]."""
    if is_hlg:
        highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return 1000 * np.where(signal <= 0.5, signal**2 / 3, highlights) ** 1.2
    power = signal ** (1 / 78.84375)
    return 10_000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)


@cache
def _build_tone_mapping_table(is_hlg: bool) -> UInt16[ndarray, " 256"]:
    """Map each 8-bit signal level to linear light. Above the knee, an extended Reinhard curve maps the peak to 1."""
    luminance = _compute_luminance_nits(np.linspace(0, 1, 256), is_hlg) / REFERENCE_WHITE_NITS
    excess = (luminance - TONE_CURVE_KNEE).clip(0) / (1 - TONE_CURVE_KNEE)
    compressed_excess = excess * (1 + excess / excess[-1] ** 2) / (1 + excess)
    linear = luminance.clip(max=TONE_CURVE_KNEE) + (1 - TONE_CURVE_KNEE) * compressed_excess
    return np.round(MAX_LINEAR_LEVEL * linear).astype(np.uint16)


@cache
def _build_srgb_table() -> UInt8[ndarray, " 65536"]:
    linear = (np.arange(2**16) / MAX_LINEAR_LEVEL).clip(max=1)
    encoded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.round(255 * encoded).astype(np.uint8)
