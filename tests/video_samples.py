"""Test images and an encoder for the video tests."""

import av
import numpy as np

QUADRANT_COLORS = np.array([[(200, 40, 40), (40, 180, 60)], [(50, 60, 210), (220, 200, 50)]], np.uint8)
TEST_PATTERN = QUADRANT_COLORS.repeat(24, 0).repeat(40, 1)
"""An 80 × 48 image with one color per quadrant."""


def encode_video(
    path,
    images,
    codec="libx264",
    pixel_format="yuv420p",
    color_space="ITU709",
    configure_stream=None,
    timestamps=None,
    **container_options,
):
    """Encode `images` to `path` at 25 fps, and return `path`. `timestamps` are in frame intervals."""
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, 25)
        context = stream.cctx
        context.height, context.width, context.pix_fmt = *images[0].shape[:2], pixel_format
        context.colorspace, context.color_range = {"ITU709": 1, "ITU601": 6}[color_space], 1 + ("j" in pixel_format)
        if configure_stream:
            configure_stream(stream)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image))
            frame = frame.reformat(format=pixel_format, dst_colorspace=color_space, dst_color_range=context.color_range)
            frame.pts = timestamps[index] if timestamps else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def make_noise_images(count):
    return list(np.random.default_rng(0).integers(0, 255, (count, 48, 80, 3), np.uint8))
