import json
import struct
from pathlib import Path

import numpy as np
import pytest

from data_prep.io.calibration import Calibration, Distortion
from lcp_core.errors import InputError
from lcp_core.geometry.camera import make_intrinsics
from tests.calibration_samples import (
    BARREL_COEFFICIENTS,
    LEGACY_OPENCV_YAML,
    NESTED_LIST_JSON,
    ROS_TOPIC_YAML,
    ROS_YAML,
    K,
    write_calibration,
)

USER_FILES = Path(__file__).parents[2] / "data/user-files/calibration"
USER_K = make_intrinsics(615, 614, 322.5, 243.5)
USER_FISHEYE = Distortion("fisheye", (-0.03, 0.01, -0.004, 0.001))
USER_FIELDS = {"fx": 615, "fy": 614, "ppx": 322.5, "ppy": 243.5}
KALIBR_CAMERA = "{intrinsics: [615, 614, 322.5, 243.5], distortion_model: %s, distortion_coeffs: %s}"
TEXT_BY_FORMAT = {
    "ros": ROS_YAML,
    "legacy opencv": LEGACY_OPENCV_YAML,
    "ros topic": ROS_TOPIC_YAML,
    "nested lists": NESTED_LIST_JSON,
}


@pytest.mark.parametrize("file_format", ["yml", "xml", "json", *TEXT_BY_FORMAT])
def test_load_reads_opencv_and_ros_formats(file_format, tmp_path):
    text = TEXT_BY_FORMAT.get(file_format) or write_calibration(tmp_path / f"opencv.{file_format}").read_text()
    for content in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig")):
        (tmp_path / "camera").write_bytes(content)
        calibration = Calibration.load(tmp_path / "camera")
        assert (calibration.K.tolist(), calibration.size_px) == (K.tolist(), (640, 480))
        assert calibration.distortion == Distortion("opencv", BARREL_COEFFICIENTS)


def test_load_reads_fisheye_flag(tmp_path):
    path = write_calibration(tmp_path / "camera.xml", coefficients=(0.0,) * 4, fisheye_model=1)
    assert Calibration.load(path).distortion == Distortion("fisheye", (0,) * 4)


def test_intrinsics_are_rescaled_only_to_same_aspect_ratio(tmp_path):
    sized_calibration = Calibration.load(write_calibration(tmp_path / "a.yml"))
    np.testing.assert_allclose(sized_calibration.get_intrinsics(1280, 960), make_intrinsics(1000, 1020, 650.5, 472.5))
    np.testing.assert_allclose(sized_calibration.get_intrinsics(333, 250)[0, 0], 500 * 333 / 640)
    unsized_calibration = Calibration.load(write_calibration(tmp_path / "b.yml", size_px=None))
    assert (unsized_calibration.get_intrinsics(640, 480) == K).all()
    for calibration, size in [
        (sized_calibration, (480, 640)),
        (sized_calibration, (640, 360)),
        (unsized_calibration, (1280, 960)),
        (unsized_calibration, (480, 640)),
    ]:
        with pytest.raises(InputError, match=f"{size[0]} × {size[1]}"):
            calibration.get_intrinsics(*size)


@pytest.mark.parametrize(
    ("name", "expected_distortion"),
    [
        ("foundationpose-cam_K.txt", None),
        ("megapose-camera_data.json", None),
        ("kalibr-camchain.yaml", None),
        ("colmap-cameras.txt", None),
        ("realsense.json", None),
        ("open3d.json", None),
        ("bop-camera.json", None),
        ("dexycb_640x480.yml", None),
        ("escaped-emoji.json", None),
        ("opencv-savez.npz", Distortion("opencv", (-0.2, 0.05, 0.001, -0.001, 0))),
        ("ros-fisheye-skew-ost.yaml", USER_FISHEYE),
        ("equidistant-five-coefficients.yaml", USER_FISHEYE),
        ("fisheye-model-false.yaml", Distortion("opencv", (-0.2, 0.05, 0.001, -0.001))),
    ],
)
def test_load_reads_user_files(name, expected_distortion):
    calibration = Calibration.load(USER_FILES / name)
    assert (calibration.get_intrinsics(640, 480) == USER_K).all() and calibration.distortion == expected_distortion


@pytest.mark.parametrize(
    ("text", "expected_distortion"),
    [
        ("# K\n615,0,322.5\n0,614,243.5\n0,0,1", None),
        ("615 0 322.5 0\n0 614 243.5 0\n0 0 1 0\n0 0 0 1", None),
        (json.dumps(USER_K.tolist()), None),
        (json.dumps({str(i): {"cam_K": USER_K.ravel().tolist(), "depth_scale": i} for i in range(3)}), None),
        (json.dumps({"parameters": [{"intrinsic": {"intrinsic_matrix": USER_K.T.ravel().tolist()}}]}), None),
        (json.dumps({"K": USER_K.tolist(), "resolution": [640, 480], "dist": None}), None),
        (json.dumps({"intrinsics": USER_FIELDS, "dist": [0.1, 0, 0, 0]}), Distortion("opencv", (0.1, 0, 0, 0))),
        (json.dumps(USER_FIELDS | {"k1": 1, "k2": 2, "p1": 3, "p2": 4}), Distortion("opencv", (1, 2, 3, 4, 0))),
        (json.dumps(USER_FIELDS | {"model": 4, "coeffs": [1, 2, 3, 4, 5]}), Distortion("opencv", (1, 2, 3, 4, 5))),
        (json.dumps(USER_FIELDS | {"model": "Kannala Brandt4", "coeffs": [-0.03, 0.01, -0.004, 0.001]}), USER_FISHEYE),
        (json.dumps(USER_FIELDS | {"fisheye_model": False, "D": [1, 2, 3, 4]}), Distortion("opencv", (1, 2, 3, 4))),
        (json.dumps(USER_FIELDS | {"fisheye_model": True, "D": [1, 2, 3, 4]}), Distortion("fisheye", (1, 2, 3, 4))),
        ("cam0: " + KALIBR_CAMERA % ("radtan", [1, 2, 3, 4]), Distortion("opencv", (1, 2, 3, 4))),
        ("cam0: " + KALIBR_CAMERA % ("equidistant", [1, 2, 3, 4]), Distortion("fisheye", (1, 2, 3, 4))),
        ("cam0: " + KALIBR_CAMERA % ("none", []), None),
        ("1 OPENCV 640 480 615 614 323 244 1 2 3 4", Distortion("opencv", (1, 2, 3, 4))),
        ("1 OPENCV_FISHEYE 640 480 615 614 323 244 1 2 3 4", Distortion("fisheye", (1, 2, 3, 4))),
    ],
    ids=range(17),
)
def test_load_reads_layout_variants(text, expected_distortion, tmp_path):
    (tmp_path / "camera").write_text(text)
    calibration = Calibration.load(tmp_path / "camera")
    assert (calibration.get_intrinsics(640, 480) == USER_K).all() and calibration.distortion == expected_distortion


def test_load_reads_binary_formats(tmp_path):
    np.save(tmp_path / "K.npy", USER_K)
    np.savez(tmp_path / "positional.npz", USER_K, BARREL_COEFFICIENTS)
    np.savez(tmp_path / "ragged.npz", mtx=USER_K, corners=np.array([[1], [1, 2]], object))
    assert all((Calibration.load(path).K == USER_K).all() for path in tmp_path.iterdir())
    assert Calibration.load(tmp_path / "positional.npz").distortion == Distortion("opencv", BARREL_COEFFICIENTS)
    (tmp_path / "cameras.bin").write_bytes(struct.pack("<QIiQQ4d", 1, 1, 2, 640, 480, 615, 323, 244, 0.1))
    calibration = Calibration.load(tmp_path / "cameras.bin")  # SIMPLE_RADIAL
    assert (make_intrinsics(615, 615, 322.5, 243.5) == calibration.K).all()
    assert calibration.distortion == Distortion("opencv", (0.1, 0, 0, 0))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("focal: 615", "not recognized: pass --intrinsics"),
        ("1 2 3", "3 numbers.*--intrinsics"),
        ("615 9 322.5 0 614 243.5 0 0 1", "skew of 9"),
        ("1 PINHOLE 640 480 615 614 323 244\n2 PINHOLE 640 480 600 600 323 244", "camera 1 and camera 2"),
        ("1 FOV 640 480 615 614 323 244 0.9", "FOV"),
        ("cam0: " + KALIBR_CAMERA % ("fov", [0.9]), "fov"),
        ("cam0: {camera_model: omni, intrinsics: [1, 615, 614, 322.5, 243.5]}", "omni"),
        (json.dumps(USER_FIELDS | {"fisheye_model": "maybe"}), "maybe"),
    ],
    ids=range(8),
)
def test_load_names_file_and_cause(text, expected_message, tmp_path):
    (tmp_path / "camera.txt").write_text(text)
    with pytest.raises(InputError, match=f"camera.txt: .*{expected_message}"):
        Calibration.load(tmp_path / "camera.txt")


@pytest.mark.parametrize("size", [(272, 288), (1280, 720), (848, 480), (480, 640), (4032, 3024)])
def test_intrinsics_of_other_resolution_are_accepted_only_for_cropped_image(size):
    with pytest.raises(InputError, match="--cropped"):
        Calibration.from_intrinsics(USER_K).get_intrinsics(*size)
    assert (Calibration.from_intrinsics(USER_K, is_cropped=True).get_intrinsics(*size) == USER_K).all()


def test_focal_length_in_millimeters_is_rejected():
    with pytest.raises(InputError, match="field of view of 171°"):  # 2 atan(320 / 26)
        Calibration.from_intrinsics((26, 26, 320, 240)).get_intrinsics(640, 480)
