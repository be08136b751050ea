"""`CameraModel`: intrinsics from EXIF, and lens distortion."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from data_prep.io.calibration import Calibration, Distortion
from data_prep.io.images import decode_image
from lcp_core.errors import InputError
from lcp_core.geometry.camera import make_intrinsics, project_points, unproject
from lcp_lab.inference.postprocess.camera import CameraModel
from tests.calibration_samples import BARREL_COEFFICIENTS, K, project_with_distortion, write_calibration
from tests.image_samples import make_exif

DISTORTIONS = {
    "barrel": Distortion("opencv", BARREL_COEFFICIENTS),
    "pincushion": Distortion("opencv", (0.15, 0, 0, 0, 0)),
    "rational": Distortion("opencv", (0.3, -0.1, 0.001, 0, 0.01, 0.6, -0.05, 0.02)),
    "fisheye": Distortion("fisheye", (0.05, -0.01, 0, 0)),
}


@pytest.mark.parametrize(
    ("tags", "size_px", "focal_px"),
    [
        ({"FocalLengthIn35mmFilm": 30}, (360, 240), 300),  # 10 pixels per millimeter of film
        ({"FocalLengthIn35mmFilm": 30, "Orientation": 6, "ExifImageWidth": 360, "ExifImageHeight": 240}, None, 300),
        ({"FocalLengthIn35mmFilm": 30, "ExifImageWidth": 6000, "ExifImageHeight": 4000}, None, 300),  # resized
        ({"FocalLengthIn35mmFilm": 26}, (400, 300), 26 * 500 / 43.267),  # scaled by the ratio of the diagonals
        ({"FocalLengthIn35mmFilm": 30, "ExifImageWidth": 4000, "ExifImageHeight": 3000}, None, None),  # cropped
        ({"FocalLengthIn35mmFilm": 30}, (290, 240), None),  # cropped by an editor that rewrote the size tags
        ({"FocalLengthIn35mmFilm": 30, "DigitalZoomRatio": 2.0}, None, None),
        ({"FocalLengthIn35mmFilm": 30, "DigitalZoomRatio": 2.0, "Make": "Apple"}, None, 300),
        ({"FocalLengthIn35mmFilm": 26, "FocalLength": 4.3}, (400, 225), 26 * 500 / 43.267),  # of a 400 × 300 sensor
        ({"FocalLengthIn35mmFilm": 26, "FocalLength": 4.3}, (225, 400), 26 * 500 / 43.267),
        ({"FocalLengthIn35mmFilm": 26, "FocalLength": 4.3}, (300, 300), 26 * 500 / 43.267),
        ({"FocalLengthIn35mmFilm": 26, "FocalLength": 4.3}, (360, 240), 26 * 450 / 43.267),  # of a 360 × 270 sensor
        ({"FocalLengthIn35mmFilm": 30, "FocalLength": 20.0}, (360, 202), 300),  # of a 360 × 240 APS-C sensor
        ({"FocalLengthIn35mmFilm": 30, "FocalLength": 30.0}, (240, 240), 300),
        ({"FocalLengthIn35mmFilm": 0, "FocalLength": 4.2}, None, None),
        ({"FocalLengthIn35mmFilm": "wide"}, None, None),
        ({"FocalLength": 20.0, "FocalPlaneXResolution": 508.0}, None, 400),  # 20 pixels per millimeter
        ({"FocalLength": 20.0, "FocalPlaneXResolution": 508.0, "Software": "an editor"}, None, None),
        (
            {"FocalLength": 20.0, "FocalPlaneXResolution": 2000.0, "FocalPlaneResolutionUnit": 3}
            | {"ExifImageWidth": 3600, "ExifImageHeight": 2400},
            None,
            400,
        ),
    ],
)
def test_exif_focal_length_is_used_only_if_valid(tags, size_px, focal_px, tmp_path):
    Image.new("RGB", size_px or (360, 240)).save(tmp_path / "a.jpg", exif=make_exif(**tags))
    pixels, exif = decode_image(tmp_path / "a.jpg")
    camera, (height, width) = CameraModel.from_image(pixels, exif=exif), pixels.shape[:2]
    expected_focal_px = focal_px or max(width, height)
    expected_K = make_intrinsics(expected_focal_px, expected_focal_px, (width - 1) / 2, (height - 1) / 2)
    assert camera.K_guessed == (focal_px is None)
    np.testing.assert_allclose(camera.K, expected_K, rtol=1e-4)


def test_focal_length_of_16_by_9_phone_photo_refers_to_whole_sensor():
    pixels, exif = decode_image(Path(__file__).parents[3] / "data/user-files/photo/samsung-16x9.jpg")
    camera = CameraModel.from_image(pixels, exif=exif)
    assert not camera.K_guessed and camera.K.diagonal()[:2] == pytest.approx(3029, abs=0.5)


@pytest.mark.parametrize(
    ("intrinsics", "shape"), [((3000, 3000, 2016, 1512), (288, 272)), ((615, 615, 320, 240), (1080, 1920))]
)
def test_K_of_other_resolution_is_accepted_only_for_cropped_image(intrinsics, shape):
    with pytest.raises(InputError, match="is_cropped=True"):
        CameraModel.from_image(np.zeros(shape), intrinsics)
    camera = CameraModel.from_image(np.zeros(shape), calibration=Calibration.from_intrinsics(intrinsics, True))
    assert (make_intrinsics(*intrinsics) == camera.K).all()


def test_intrinsics_and_calibration_are_mutually_exclusive(tmp_path):
    calibration = Calibration.load(write_calibration(tmp_path / "camera.yml"))
    with pytest.raises(InputError, match="not both"):
        CameraModel.from_image(np.zeros((480, 640, 3)), K, calibration)


@pytest.mark.parametrize("max_size_px", [4096, 320])
@pytest.mark.parametrize("distortion", DISTORTIONS.values(), ids=DISTORTIONS)
def test_undistortion_of_points_and_image_matches_reference(distortion, max_size_px, monkeypatch):
    monkeypatch.setattr("lcp_lab.inference.postprocess.camera.MAX_UNDISTORTED_SIZE_PX", max_size_px)
    camera, rows, columns = CameraModel((640, 480), K, distortion=distortion), *np.mgrid[:480, :640]
    for point_px in np.array([[[15.0, 20]], [[625, 240]], [[300, 200]]]):
        direction = unproject(camera.undistort_points(point_px), camera.K_undistorted)
        np.testing.assert_allclose(project_with_distortion(direction, K, distortion), point_px, atol=0.01)
        np.testing.assert_allclose(camera.project_to_image(direction), point_px, atol=0.01)
        gaussian = 255 * np.exp(-((columns - point_px[0, 0]) ** 2 + (rows - point_px[0, 1]) ** 2) / 10)
        moments = cv2.moments(camera.undistort_image(gaussian.round().astype(np.uint8)))
        centroid_px = np.array([[moments["m10"], moments["m01"]]]) / moments["m00"]
        np.testing.assert_allclose(centroid_px, project_points(direction, camera.K_undistorted), atol=0.3)


def test_non_monotonic_distortion_does_not_duplicate_content():
    image = np.zeros((480, 640), np.uint8)
    image[395:405, 515:525] = 255
    camera = CameraModel((640, 480), K, distortion=Distortion("opencv", (-0.45, 0, 0, 0, 0)))
    assert cv2.connectedComponents(camera.undistort_image(image))[0] == 2  # the square and the background
