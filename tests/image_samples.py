"""Test images, EXIF tags and image files, for the tests of decoding, `Estimator` and `lcp predict`."""

import io
import struct
import zlib
from dataclasses import replace
from functools import cache

import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from data_prep.synthetic.tasks.general import render_general_sample

pillow_heif.register_heif_opener()  # so that Pillow can write HEIC files

HAND_BOX_FLAGS = ("--hand-box", 40, 40, 150, 150, "--side", "right")


def get_single(items):
    """Return the element of `items`. Raise `ValueError` unless there is exactly one."""
    (item,) = items
    return item


def find_left_hand_grasp(store):
    """Return the first sample of `store` in which a left hand holds an object."""
    return next(x for x in store if x.object and x.object.held and "left" in x.hands)


@cache
def render_landscape_grasp():
    """Return a grasp of a named object with at least 15 visible joints, padded to 480 × 320 pixels."""
    samples = (render_general_sample(1234, index, 320) for index in range(99))
    sample = next(x for x in samples if x.object and x.object.held and get_single(x.hands.values()).visible.sum() >= 15)
    return replace(sample, image=np.pad(sample.image, ((0, 0), (0, 160), (0, 0)), "edge"), parts=None)


def make_exif(**tags):
    """Return the EXIF data with `tags`, each in its standard image file directory (IFD)."""
    exif = Image.Exif()
    for name, value in tags.items():
        ifd = exif if name in ("Orientation", "Software", "Make") else exif.get_ifd(ExifTags.IFD.Exif)
        ifd[ExifTags.Base[name]] = value
    return exif


def encode_with_declared_size(suffix, width, height):
    """Return the bytes of a small image file of type `suffix`, whose header declares `width` × `height` pixels."""
    Image.new("RGB", (123, 45)).save(buffer := io.BytesIO(), Image.registered_extensions()[suffix])
    content = buffer.getvalue()
    if suffix == ".png":
        header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
        return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    content = content.replace(struct.pack("<I", 123), struct.pack("<I", width), 1)
    return content.replace(struct.pack("<I", 45), struct.pack("<I", height), 1)
