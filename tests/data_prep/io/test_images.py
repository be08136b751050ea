import numpy as np
import pytest
from PIL import Image, ImageOps

from data_prep.io import images
from data_prep.io.images import load_rgb
from lcp_core.errors import InputError
from tests.image_samples import encode_with_declared_size, make_exif


@pytest.mark.parametrize("variant", ["rotated", "gray", "16-bit", "rgba", "cmyk"])
def test_load_rgb_returns_upright_8_bit_rgb(variant, tmp_path):
    gray = np.random.default_rng(0).integers(0, 256, (6, 9), np.uint8)
    image, path = Image.fromarray(gray).convert("RGB"), tmp_path / "a.PNG"
    match variant:
        case "rotated":
            image.transpose(Image.Transpose.ROTATE_90).save(path, exif=make_exif(Orientation=6))
        case "16-bit":
            Image.fromarray(gray.astype(np.uint16) * 257).save(path)
        case "cmyk":
            image.convert("CMYK").save(path := tmp_path / "a.tif")
        case _:
            image.convert({"gray": "L", "rgba": "RGBA"}[variant]).save(path)
    np.testing.assert_array_equal(load_rgb(path), np.dstack([gray] * 3))


@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_matches_pillow(orientation, monkeypatch, tmp_path):
    monkeypatch.setattr(images, "STRIP_PIXELS", 20)
    pixels = np.random.default_rng(0).integers(0, 256, (11, 7, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=make_exif(Orientation=orientation))
    with Image.open(tmp_path / "a.png") as image:
        expected = np.array(ImageOps.exif_transpose(image))
        np.testing.assert_array_equal(load_rgb(image), expected)
        np.testing.assert_array_equal(image, pixels)  # the argument is not modified
    np.testing.assert_array_equal(load_rgb(tmp_path / "a.png"), expected)


def test_transparency_is_composited_over_white(tmp_path):
    rgba = np.array([[[200, 0, 0, 255], [0, 0, 0, 0], [0, 0, 0, 51]]], np.uint8)
    assert load_rgb(rgba).tolist() == [[[200, 0, 0], [255, 255, 255], [204, 204, 204]]]
    palette_image = Image.frombytes("P", (2, 1), bytes([0, 1]))
    palette_image.putpalette([9, 8, 7, 0, 0, 0])
    palette_image.save(tmp_path / "a.png", transparency=1)
    assert load_rgb(tmp_path / "a.png").tolist() == [[[9, 8, 7], [255, 255, 255]]]


def test_200_megapixels_pass_size_limit(tmp_path):
    (tmp_path / "a.png").write_bytes(encode_with_declared_size(".png", 16_320, 12_240))
    with pytest.raises(InputError, match="corrupt"):  # the pixel data is missing, which is detected after the size
        load_rgb(tmp_path / "a.png")


def test_raw_file_is_rejected_despite_readable_thumbnail(tmp_path):
    Image.new("RGB", (160, 120)).save(tmp_path / "a.DNG", "TIFF")
    with pytest.raises(InputError, match="raw file"):
        load_rgb(tmp_path / "a.DNG")
