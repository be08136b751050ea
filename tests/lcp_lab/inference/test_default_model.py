"""The default pose model and detector, model names, and the scores on whole frames."""

import json
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image

from data_prep.datasets import ycb
from data_prep.synthetic.objects.catalog import OBJECT_NAMES
from data_prep.synthetic.tasks.whole_scene import render_whole_scene
from lcp_core import LCP
from lcp_core.errors import InputError
from lcp_core.geometry.boxes import compute_bounding_box, compute_iou
from lcp_core.geometry.camera import make_transform, project_points, transform_points
from lcp_core.presets import PLUS_DINO
from lcp_lab import Estimator, evaluate
from lcp_lab.demo import demo_samples
from lcp_lab.evaluation import frames
from lcp_lab.inference.runtime.backend import accelerated
from lcp_lab.inference.tracker.tracker import Tracker
from lcp_lab.inference.weights.catalog import PLUS_TINY_PATH, PRETRAINED_MODELS, resolve_weights_path
from lcp_lab.inference.weights.io import Weights, read_weights_file


@pytest.fixture(scope="module")
def grasp():
    return demo_samples(1, seed=78)[0]


def test_weights_files_omit_frozen_encoder(default_estimator, tmp_path):
    default_estimator.weights.save(tmp_path / "dino.safetensors")
    tensors, header = read_weights_file(tmp_path / "dino.safetensors")
    assert header["format_version"] == 3
    assert all(name.endswith((".up.weight", ".down.weight")) for name in tensors if ".encoder." in name)
    Weights.load(PLUS_TINY_PATH).save(tmp_path / "tiny.safetensors")
    header = read_weights_file(tmp_path / "tiny.safetensors")[1]
    assert header["format_version"] == 3 and header["config"]["adapter_rank"] == 0


def test_int8_error_is_within_half_a_quantization_step(default_estimator, tmp_path):
    weights = replace(default_estimator.weights, model=LCP.from_config(PLUS_DINO))
    weights.save(tmp_path / "int8.safetensors", int8=True)
    loaded_model = Weights.load(tmp_path / "int8.safetensors").model
    for expected, actual in zip(weights.model.parameters(), loaded_model.parameters(), strict=True):
        row_maxima = expected.reshape(len(expected), -1).abs().amax(1)
        assert ((actual - expected).reshape(len(expected), -1).abs().amax(1) <= 1.001 * row_maxima / 254).all()
    assert (tmp_path / "int8.safetensors").stat().st_size < 1.6 * sum(x.numel() for x in loaded_model.parameters())


def test_model_name_selects_pretrained_weights_unless_path_exists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert all(resolve_weights_path(name).is_file() for name in PRETRAINED_MODELS)
    (tmp_path / "lcp-tiny").mkdir()
    with pytest.raises(InputError, match="lcp-tiny is a directory"):
        Weights.load("lcp-tiny")
    with pytest.raises(InputError, match=r"lcp-plus: no such weights file.*lcp-plus-dino"):
        Weights.load("lcp-plus")


def test_default_model_has_both_object_sets_without_scans(default_estimator):
    objects = default_estimator.weights.objects
    assert list(objects) == sorted([*ycb.YCB_OBJECT_NAMES, *OBJECT_NAMES])
    assert all(len(objects[name].vertices_m) < 300 for name in ycb.YCB_OBJECT_NAMES)
    assert all(objects[name].symmetric for name in ycb.SYMMETRIC_YCB_OBJECTS)


def test_ycb_boxes_match_dexycb_frames(default_estimator, real_data):
    for name in ycb.YCB_OBJECT_NAMES:
        points_m = np.loadtxt(real_data.parent / f"ycb/points/{name}.xyz")
        box_m = default_estimator.weights.objects[name].keypoints_m[[0, 7]]
        np.testing.assert_allclose(box_m, [points_m.min(0), points_m.max(0)], atol=0.005)


def test_dinov2_model_outperforms_mean_pose(store):
    weights = Weights.load("lcp-plus-dino")  # all 200 samples, since the baseline is fitted to those that are scored
    scores = evaluate(store, weights, view=replace(weights.view, tta_rotation_count=1))
    assert scores["mpjpe_mm"] < scores["mean_pose"]["mpjpe_mm"] / 3
    assert scores["add_s_percent"] > scores["mean_pose"]["add_s_percent"]


def test_default_detector_finds_hands_and_ignores_blank_image(default_estimator):
    samples, detected_count = [x for index in range(10) if (x := render_whole_scene(78, 4 * index, 448)).hands], 0
    for sample in samples:
        expected_px = compute_bounding_box(project_points(next(iter(sample.hands.values())).joints_cam_m, sample.K))
        hands = default_estimator(sample.image, K=sample.K).hands
        detected_count += any(compute_iou(compute_bounding_box(hand.joints_px), expected_px) > 0.3 for hand in hands)
    assert detected_count > len(samples) / 2 and not default_estimator(np.full((300, 400, 3), 128, np.uint8)).hands


def test_openvino_matches_pytorch(default_estimator, grasp):
    arguments = default_estimator.arguments_from(grasp)
    expected = default_estimator(grasp.image, **arguments)
    actual = Estimator(accelerated(default_estimator.weights, 0))(grasp.image, **arguments)
    np.testing.assert_allclose(actual.hands[0].joints_cam_m, expected.hands[0].joints_cam_m, atol=1e-4)


def test_default_uses_dinov2_for_hands_and_realtime_model_for_builtin_objects(default_estimator, grasp):
    arguments = default_estimator.arguments_from(grasp)
    actual = default_estimator(grasp.image, **arguments)
    dino_result, realtime_result = (
        Estimator.load(name, "cpu")(grasp.image, **arguments) for name in PRETRAINED_MODELS[:2]
    )
    np.testing.assert_array_equal(actual.hands[0].joints_cam_m, dino_result.hands[0].joints_cam_m)
    np.testing.assert_array_equal(actual.object.T_cam_obj, realtime_result.object.T_cam_obj)


def test_video_uses_realtime_model_by_default(default_estimator, grasp, monkeypatch):
    tracker = Tracker(default_estimator, K=grasp.K)
    (first_hand,), (image_hand,) = tracker(grasp.image, 0).hands, default_estimator(grasp.image, K=grasp.K).hands
    assert first_hand.score == image_hand.score and not np.allclose(first_hand.shape, image_hand.shape, atol=0.01)
    monkeypatch.setattr(default_estimator.weights.model, "forward", None)
    assert len(tracker(grasp.image, 0.03).hands) == 1
    named_estimator = Estimator.load("lcp-plus-dino", "cpu")
    assert named_estimator.localizer.realtime_hands is None


def test_video_runs_fallback_detector_every_two_seconds_without_hands(default_estimator, monkeypatch):
    calls, tracker = [], Tracker(default_estimator)
    monkeypatch.setattr(default_estimator.localizer.hands, "detect_hands", lambda *_: calls.append(None) or [])
    for index in range(10):
        tracker(np.zeros((64, 64, 3), np.uint8), index / 2)
    assert len(calls) == 3  # at 0, 2 and 4 s


def test_video_tracks_object_unknown_to_realtime_model(default_estimator, grasp):
    tracker = Tracker(default_estimator, object="006_mustard_bottle", object_box=(99, 99, 250, 300))
    assert tracker(grasp.image, 0).object.name == "006_mustard_bottle"
    assert tracker(grasp.image, 0.03).frame == 1


def test_object_mesh_replaces_primitive_and_must_match_its_size(default_estimator, grasp, run_cli, tmp_path):
    name, image_path = "004_sugar_box", tmp_path / "photo.png"
    box_m = default_estimator.weights.objects[name].keypoints_m[[0, 7]]
    trimesh.creation.box(bounds=box_m + 0.05).export(tmp_path / "box.ply")
    trimesh.creation.box(bounds=1000 * box_m).export(tmp_path / "mm.ply")
    Image.fromarray(grasp.image).save(image_path)
    flags = "predict", image_path, "--out", tmp_path / "out", "--object", name, "--object-box", 99, 99, 250, 300
    outcome = run_cli(*flags, "--hand-box", 0, 0, 99, 99, "--meshes", "obj", "--object-mesh", tmp_path / "box.ply")
    assert outcome.status == 0
    T_cam_obj = np.array(json.loads((tmp_path / "out/photo.json").read_text())["object"]["T_cam_obj"])
    corners_m = transform_points(T_cam_obj, trimesh.bounds.corners(box_m))
    vertices_m = trimesh.load_mesh(tmp_path / "out/photo.scene.obj").vertices
    assert np.linalg.norm(vertices_m[:, None] - corners_m, axis=2).min(0).max() < 1e-4
    outcome = run_cli(*flags, "--object-mesh", tmp_path / "mm.ply")
    assert outcome.status == 1 and "mm.ply measures" in outcome.err


def test_object_scores_and_intervals_match_closed_form():
    points_m, identity = np.array([[-0.05, 0, 0], [0.05, 0, 0]]), np.eye(4)
    T_rotated = make_transform(np.diag([-1.0, -1, 1]), np.array([0, 0, 0.009]))
    assert frames.score_object_pose(points_m, T_rotated, identity) == {"add_s_percent": 100, "add_percent": 0}
    assert frames.score_object_pose(points_m, make_transform(np.eye(3), [0, 0, 0.011]), identity)["add_s_percent"] == 0
    rows = [("a", {"x": 0.0})] * 30 + [("b", {"x": 4.0})] * 10
    assert frames.summarize_rows(rows) == {"x": (1, 0, 4)}  # two recordings, regardless of their frame counts


def test_default_model_meets_minimum_accuracy_on_real_frames(default_estimator, real_data):
    selection = [x for x in frames.read_frames(real_data / "frames/labels.json", "validation") if x.hands][::5]
    points_m = {name: np.loadtxt(real_data.parent / f"ycb/points/{name}.xyz") for name in ycb.YCB_OBJECT_NAMES}
    hands = frames.summarize_rows(list(frames.score_whole_images(default_estimator, selection)))
    objects = frames.summarize_rows(list(frames.score_held_objects(default_estimator, selection, points_m, True)))
    assert hands["found_percent"].mean > 70
    assert objects["add_s_percent"].mean > 15  # a regression threshold; docs/model-card.md has the accuracy


def test_object_attention_comes_from_network_that_predicts_it(default_estimator, estimator, grasp):
    arguments = estimator.arguments_from(grasp)
    actual, expected = (x(grasp.image, **arguments, attention=True).attention for x in (default_estimator, estimator))
    for layer, expected_layer in zip(actual["object"], expected["object"], strict=True):
        np.testing.assert_array_equal(layer.weights, expected_layer.weights)
    assert not np.array_equal(actual["hand"][0].weights, expected["hand"][0].weights)


def test_paper_model_in_default_weights_does_not_use_realtime_model(default_estimator, paper_estimator, grasp):
    weights = replace(paper_estimator.weights, realtime_weights=default_estimator.weights.realtime_weights)
    arguments = paper_estimator.arguments_from(grasp)
    assert Estimator(weights)(grasp.image, **arguments).to_json() == paper_estimator(grasp.image, **arguments).to_json()
