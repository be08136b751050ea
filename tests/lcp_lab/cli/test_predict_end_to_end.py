"""`lcp predict` with the default weights, from image files to output files."""

import json

import numpy as np
import pytest
from PIL import Image
from skimage import data as stock_images

from benchmarks.photos import time_files
from data_prep.io.images import load_rgb
from lcp_core.geometry.camera import (
    project_points,
)
from tests.grasp_samples import find_visible_grasp


@pytest.fixture(scope="module")
def sample(store):
    return find_visible_grasp(store)


def test_unlabeled_image_gives_json_and_overlay(run_cli, sample, tmp_path):
    Image.fromarray(sample.image).save(tmp_path / "photo.png")
    ((side, label),) = sample.hands.items()
    outcome = run_cli("predict", tmp_path / "photo.png", "--out", tmp_path)
    assert outcome.status == 0 and f"photo.json: {side} hand; intrinsics guessed" in outcome.out
    result, target_px = json.loads((tmp_path / "photo.json").read_bytes()), project_points(label.joints_cam_m, sample.K)
    (hand,) = result["hands"]
    assert result["K_guessed"] and result["object"] is None
    assert np.linalg.norm(hand["joints_px"] - target_px, axis=1).mean() < 0.1 * np.ptp(target_px, axis=0).max()
    assert np.abs(load_rgb(tmp_path / "photo.overlay.jpg") - sample.image.astype(int))[sample.parts == 1].mean() > 20


def test_images_without_hands_give_no_detections(run_cli, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    synthetic_images = {
        "noise": noise,
        "black": 0 * noise,
        "skin": np.full_like(noise, (224, 172, 140)),
        "dot": noise[:1, :1],
    }
    images = synthetic_images | {
        "line": noise[:1],
        "coffee": stock_images.coffee(),
        "rocket": stock_images.rocket(),
        "cat": stock_images.cat(),
    }
    for name, pixels in images.items():
        Image.fromarray(pixels).save(tmp_path / f"{name}.bmp")
    outcome = run_cli("predict", tmp_path, "--out", tmp_path / "out")
    assert outcome.status == 0 and outcome.out.count(": no hand\n") == len(images)
    assert all(json.loads(path.read_bytes())["hands"] == [] for path in tmp_path.glob("out/*.json"))


def test_latency_benchmark_includes_writing_outputs(estimator, sample, tmp_path):
    Image.fromarray(sample.image).save(tmp_path / "a.jpg")
    time_files(estimator, tmp_path / "a.jpg", tmp_path)
    assert (tmp_path / "a.json").exists() and (tmp_path / "a.overlay.jpg").exists()
