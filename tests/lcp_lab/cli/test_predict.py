"""`lcp predict` with the weights that it loads itself: the JSON record, invalid arguments and startup."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from data_prep.io.images import load_rgb
from data_prep.sample import Part
from lcp_core.geometry.camera import project_points, transform_points
from lcp_core.hand.open_hand import open_hand
from lcp_lab.inference.weights.catalog import LCP_TINY_PATH
from tests.calibration_samples import ROS_TOPIC_YAML, ROS_YAML
from tests.image_samples import HAND_BOX_FLAGS, encode_with_declared_size, find_left_hand_grasp

PAPER_FLAGS = ("--weights", LCP_TINY_PATH)
PREDICT_WITH_IMPORT_LOG = (sys.executable, "-X", "importtime", "-m", "lcp_lab", "predict")


@pytest.fixture(scope="module")
def sample(store):
    return find_left_hand_grasp(store)


@pytest.fixture
def image_path(sample, tmp_path):
    Image.fromarray(sample.image).save(path := tmp_path / "hand ✋.png")
    return path


def test_3d_joints_of_real_photo_project_to_2d_joints(run_cli, real_data, tmp_path):
    flags = "--hand-box", 120, 45, 205, 170, "--side", "left", "--out", tmp_path
    run_cli("predict", real_data / "photos/camera.jpg", *flags)
    record = json.loads((tmp_path / "camera.json").read_text())
    (hand,) = record["hands"]
    projected_px = project_points(np.array(hand["joints_cam_m"]), np.array(record["K"]))
    assert np.abs(projected_px - hand["joints_px"]).max() < 1e-6
    assert (np.abs(np.mean(hand["joints_px"], 0) - (162.5, 107.5)) < 25).all()


def test_json_record_reproduces_hand_and_object(run_cli, default_estimator, sample, image_path, tmp_path):
    arguments = default_estimator.arguments_from(sample)
    flags = ["--hand-box", *arguments["hand_box"], "--side", "left", "--object", arguments["object"]]
    flags += ["--object-box", *arguments["object_box"], "--intrinsics", *sample.K[[0, 1, 0, 1], [0, 1, 2, 2]]]
    flags += ["--cropped"]
    assert run_cli("predict", image_path, *flags, "--out", tmp_path).status == 0
    record = json.loads((tmp_path / "hand ✋.json").read_text())
    assert record == default_estimator(sample.image, **arguments).to_json()
    assert list(record) == ["K", "K_guessed", "hands", "object"] and not record["K_guessed"]
    (hand,), object_record = record["hands"], record["object"]
    assert list(hand)[:7] == ["side", "score", "joints_px", "joints_cam_m", "pose_rad", "shape", "translation_m"]
    assert list(object_record) == ["name", "score", "keypoints_px", "T_cam_obj"]
    joints_m = open_hand("left").pose(np.array(hand["pose_rad"]), np.array(hand["shape"])).joints_m.numpy()
    np.testing.assert_allclose(joints_m + hand["translation_m"], hand["joints_cam_m"], atol=1e-6)
    np.testing.assert_allclose(project_points(np.array(hand["joints_cam_m"]), sample.K), hand["joints_px"])
    rigid_object = default_estimator.weights.objects[object_record["name"]]
    keypoints_cam_m = transform_points(np.array(object_record["T_cam_obj"]), rigid_object.keypoints_m)
    np.testing.assert_allclose(project_points(keypoints_cam_m, sample.K), object_record["keypoints_px"])
    overlay = load_rgb(tmp_path / "hand ✋.overlay.jpg").astype(int)
    assert np.abs(overlay - sample.image).mean(2)[sample.parts == Part.LEFT_HAND].mean() > 20


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (("--side", "left", *PAPER_FLAGS), "--hand-box"),
        ((*HAND_BOX_FLAGS[:5], *PAPER_FLAGS), "--side"),
        (("--hand-box", 50, 50, 50, 90, "--side", "left"), "hand box (50, 50, 50, 90) is empty"),
        (("--hand-box", 90, 90, 50, 50, "--side", "left"), "is empty"),
        (("--hand-box", 300, 0, 400, 90, "--side", "left"), "outside the 192 × 192 image"),
        (("--hand-box", 0, 0, "nan", 90, "--side", "left"), "finite"),
        (
            (*HAND_BOX_FLAGS, "--object", "teapot", "--object-box", 1, 1, 50, 50),
            "unknown object 'teapot'; choose from: 002_",
        ),
        ((*HAND_BOX_FLAGS, "--object", "mug", *PAPER_FLAGS), "--object-box"),
        ((*HAND_BOX_FLAGS, "--object-box", 1, 1, 50, 50), "--object"),
        ((*HAND_BOX_FLAGS, "--object", "mug", "--object-box", 9, 9, 9, 9), "object box (9, 9, 9, 9) is empty"),
        ((*HAND_BOX_FLAGS, "--intrinsics", 0, 500, 96, 96), "intrinsics"),
        ((*HAND_BOX_FLAGS, "--intrinsics", 1, 1, 0.5, 0.5), "in pixels"),
        ((*HAND_BOX_FLAGS, "--intrinsics", 3000, 3000, 2016, 1512), "far from the center"),
        ((*HAND_BOX_FLAGS, "--cropped"), "--cropped has no effect"),
        ((*HAND_BOX_FLAGS, "--weights", "none.safetensors"), "none.safetensors: no such weights file"),
        ((*HAND_BOX_FLAGS, "--weights", __file__), "not an LCP weights file"),
    ],
)
def test_invalid_argument_is_reported_without_output(flags, expected_message, run_cli, image_path, tmp_path):
    outcome = run_cli("predict", image_path, *flags, "--out", tmp_path / "out")
    assert outcome.status == 1 and expected_message in outcome.err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "no camera_matrix"),
        (ROS_YAML[:110], "corrupt"),
        (ROS_YAML[: ROS_YAML.index("distortion_coefficients")], "no distortion_coefficients"),
        (ROS_YAML.replace("plumb_bob", "double_sphere"), "double_sphere"),
        (ROS_YAML.replace("plumb_bob", "equidistant").replace("01, 0]", "01, 1]"), "5 distortion coefficients"),
        (ROS_YAML.replace("510", "nan"), "not finite"),
        (ROS_YAML.replace("[500", "[-500"), "fx, fy > 0"),
        (ROS_YAML.replace("distortion_coefficients", "coefs"), "no distortion_coefficients"),
        (ROS_TOPIC_YAML.replace(", 0.0]\nk", "]\nk"), "may be a fisheye model"),
        ("<opencv_storage><camera_matrix>", "corrupt"),
    ],
    ids=range(10),
)
def test_invalid_calibration_file_is_reported(text, expected_message, run_cli, tmp_path):
    (tmp_path / "camera.yml").write_text(text)
    outcome = run_cli("predict", "a.jpg", "--calibration", tmp_path / "camera.yml", "--out", tmp_path / "out")
    assert outcome.status == 1 and expected_message in outcome.err and "camera.yml" in outcome.err


def test_unreadable_files_are_reported_and_others_are_processed(run_cli, image_path, tmp_path):
    (tmp_path / "truncated.png").write_bytes(image_path.read_bytes()[:3000])
    (tmp_path / "empty.jpg").touch()
    invalid_paths = [tmp_path / name for name in ("truncated.png", "empty.jpg", "missing.jpg")]
    outcome = run_cli("predict", *invalid_paths, image_path, *HAND_BOX_FLAGS, "--out", tmp_path / "out")
    assert outcome.status == 1 and all(str(path) in outcome.err for path in invalid_paths)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["hand ✋.json", "hand ✋.overlay.jpg"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the data segment limit")
def test_oversized_images_are_rejected_under_memory_limit_without_importing_torch(tmp_path):
    for suffix in (".png", ".tif", ".bmp"):
        (tmp_path / f"huge{suffix}").write_bytes(encode_with_declared_size(suffix, 100_000, 100_000))
    (tmp_path / "just over.png").write_bytes(encode_with_declared_size(".png", 20_000, 15_001))
    command = ["bash", "-c", 'ulimit -d 500000; exec "$@"', "-", *PREDICT_WITH_IMPORT_LOG]
    command += [tmp_path, "--out", tmp_path / "out"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, check=False)
    messages = [line for line in process.stderr.splitlines() if not line.startswith("import time:")]
    assert process.returncode == 1 and len(messages) == 4 and all("limit is 300 megapixels" in x for x in messages)
    assert " torch\n" not in process.stderr


def test_single_image_imports_no_unused_large_package(tmp_path):
    Image.new("RGB", (200, 200)).save(tmp_path / "a.png")
    command = [*PREDICT_WITH_IMPORT_LOG, tmp_path / "a.png", *map(str, HAND_BOX_FLAGS), "--out", tmp_path]
    process = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    packages = {line.split("|")[-1].strip().split(".")[0] for line in process.stderr.splitlines()}
    assert "torch" in packages and not packages & {"matplotlib", "plotly", "trimesh", "av", "pyarrow", "openvino"}
