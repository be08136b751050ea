"""File I/O: atomic writes, images, meshes, camera calibration files, and the command-line entry point."""

lazy from data_prep.io.calibration import Calibration, Distortion
lazy from data_prep.io.images import DecodedImage, ImageSource, decode_image, encode_image, load_rgb, write_image
lazy from data_prep.io.meshes.reader import read_mesh

__all__ = [
    "Calibration",
    "DecodedImage",
    "Distortion",
    "ImageSource",
    "decode_image",
    "encode_image",
    "load_rgb",
    "read_mesh",
    "write_image",
]
