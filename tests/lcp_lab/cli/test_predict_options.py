"""`lcp predict --calibration` and `--hand-length`."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from data_prep.io.calibration import Distortion
from data_prep.io.images import load_rgb
from lcp_core.geometry.boxes import compute_bounding_box
from lcp_core.geometry.camera import make_intrinsics, project_points
from lcp_core.hand.open_hand import open_hand
from tests.calibration_samples import BARREL_COEFFICIENTS, project_with_distortion, write_calibration
from tests.image_samples import get_single

pytestmark = pytest.mark.usefixtures("preloaded_estimator")


def sum_middle_finger_bones_m(joints_m):
    return sum(np.linalg.norm(joints_m[a] - joints_m[b]) for a, b in [(0, 9), (9, 10), (10, 11), (11, 12)])


def test_calibrated_wide_angle_image_matches_pinhole_image(run_cli, estimator, image, tmp_path):
    K = make_intrinsics(400, 400, 399.5, 299.5)  # the hand is 30° off the optical axis
    pinhole_image = cv2.copyMakeBorder(image[:, :320], 140, 140, 470, 210, cv2.BORDER_REPLICATE)
    grid_px = np.dstack(np.meshgrid(np.arange(800.0), np.arange(600.0))).reshape(-1, 1, 2)
    source_px = cv2.undistortPoints(grid_px, K, np.array(BARREL_COEFFICIENTS), P=K, criteria=(1, 30, 0))
    remap_table = source_px.astype(np.float32).reshape(600, 800, 2)
    distorted_image = cv2.remap(pinhole_image, remap_table, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    Image.fromarray(distorted_image).save(tmp_path / "a.png")
    calibration_path = write_calibration(tmp_path / "camera.yml", K, size_px=(800, 600))
    assert run_cli("predict", tmp_path / "a.png", "--calibration", calibration_path, "--out", tmp_path).status == 0

    record = json.loads((tmp_path / "a.json").read_bytes())
    assert (record["K"], record["K_guessed"]) == (K.tolist(), False)
    assert record["distortion"] == {"model": "opencv", "coefficients": list(BARREL_COEFFICIENTS)}
    hand, distortion = get_single(record["hands"]), Distortion("opencv", BARREL_COEFFICIENTS)
    joints_m, joints_px, distorted_px = (np.array(hand[x]) for x in ("joints_cam_m", "joints_px", "joints_photo_px"))
    np.testing.assert_allclose(joints_px, project_points(joints_m, K))
    np.testing.assert_allclose(distorted_px, project_with_distortion(joints_m, K, distortion))

    expected_m = get_single(estimator(pinhole_image, K=K).hands).joints_cam_m
    uncalibrated_m = get_single(estimator(distorted_image, K=K).hands).joints_cam_m
    assert np.abs(joints_m - expected_m).mean() < np.abs(uncalibrated_m - expected_m).mean() / 3

    # The overlay is drawn at the distorted positions.
    is_drawn = np.abs(load_rgb(tmp_path / "a.overlay.jpg").astype(int) - distorted_image).max(2) > 40
    overlay_error_px = np.abs(np.nonzero(is_drawn.any(0))[0].max() - distorted_px[:, 0].max())
    assert overlay_error_px < (joints_px - distorted_px)[:, 0].max() / 2

    # A given box is in the pixels of the distorted image.
    (distorted_hand,) = estimator(
        distorted_image, compute_bounding_box(distorted_px), calibration=calibration_path
    ).hands
    (pinhole_hand,) = estimator(pinhole_image, compute_bounding_box(joints_px), K=K).hands
    assert np.abs(distorted_hand.joints_px - pinhole_hand.joints_px).mean() < 0.03 * np.ptp(distorted_px, axis=0).max()


@pytest.mark.parametrize("length_m", [0.12, 0.185, 0.23])
def test_hand_length_scales_hand_about_camera_center(length_m, run_cli, estimator, image, tmp_path):
    Image.fromarray(image).save(tmp_path / "a.png")
    assert run_cli("predict", tmp_path / "a.png", "--hand-length", length_m, "--out", tmp_path).status == 0
    record = json.loads((tmp_path / "a.json").read_bytes())
    hand, unscaled_m = get_single(record["hands"]), get_single(estimator(image).hands).joints_cam_m
    joints_m = np.array(hand["joints_cam_m"])
    assert sum_middle_finger_bones_m(joints_m) == pytest.approx(length_m, abs=1e-5)
    np.testing.assert_allclose(joints_m, unscaled_m * length_m / sum_middle_finger_bones_m(unscaled_m), atol=0.0015)
    skinned_m = open_hand(hand["side"]).pose(hand["pose_rad"], hand["shape"]).joints_m.numpy() + hand["translation_m"]
    np.testing.assert_allclose(skinned_m, joints_m, atol=1e-6)
    np.testing.assert_allclose(project_points(joints_m, np.array(record["K"])), hand["joints_px"])


@pytest.mark.parametrize("length", [18.5, 185, 0, "nan"])
def test_hand_length_out_of_range_is_reported_once(length, run_cli, tmp_path):
    for stem in "ab":
        Image.new("RGB", (9, 9)).save(tmp_path / f"{stem}.png")
    outcome = run_cli("predict", tmp_path, "--hand-length", length, "--out", tmp_path / "out")
    assert outcome.status == 1 and not (tmp_path / "out").exists()
    assert outcome.err.count("18.5 cm is 0.185") == 1
