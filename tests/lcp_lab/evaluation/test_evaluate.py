"""`evaluate`, and its agreement with `Estimator`."""

from dataclasses import replace

import numpy as np
import pytest

from data_prep import open_store
from data_prep.cli import main as prepare_main
from lcp_core.errors import InputError
from lcp_core.geometry.camera import transform_points
from lcp_lab import Estimator, evaluate
from lcp_lab.evaluation import Predictions, score_predictions
from lcp_lab.evaluation.evaluate import score_samples
from lcp_lab.evaluation.matching import predict_labeled_hands
from lcp_lab.evaluation.scorer import iter_labeled_hands


def test_score_samples_matches_evaluate(store, paper_estimator):
    object_errors = [x.object for x in score_samples(paper_estimator, store[:24], store.objects) if x.object]
    for name, entry in evaluate(store, paper_estimator.weights, 24)["per_object"].items():
        median_mm = np.median([errors.error_mm for errors in object_errors if errors.name == name])
        assert entry["median_mm"] == pytest.approx(median_mm, abs=0.01)


def test_save_requires_npz_suffix(store, paper_estimator, tmp_path):
    with pytest.raises(InputError, match=r"ends in \.npz"):
        evaluate(store, paper_estimator.weights, save=tmp_path / "weights.safetensors")


def test_mixed_batch_matches_single_queries(store, paper_estimator):
    queries = [paper_estimator.make_query(sample, *sample.hands) for sample in store[:12]]
    assert len({x.side for x in queries}) == len({x.object is None for x in queries}) == 2
    for query, result in zip(queries, paper_estimator.predict_batch(queries), strict=True):
        (single,) = paper_estimator.predict_batch([query])
        np.testing.assert_allclose(result.hands[0].vertices_cam_m, single.hands[0].vertices_cam_m, atol=1e-5)
        if query.object:
            np.testing.assert_allclose(result.object.T_cam_obj, single.object.T_cam_obj, atol=1e-4)


@pytest.mark.parametrize("name", ["lcp-plus-dino", "lcp-plus-tiny", "lcp-tiny", "lcp-box-free-tiny"])
def test_cli_predictions_match_estimator_call(name, run_cli, tmp_path):
    estimator, path = Estimator.load(name, "cpu"), tmp_path / "predictions.npz"
    task = "two-hands" if estimator.predicts_both_hands else "general"
    flags = ["--task", task, "--count", 8, "--seed", 1, "--workers", 1, "--out", tmp_path / "store"]
    assert run_cli("synthetic", *flags, main=prepare_main).status == 0
    store = open_store(tmp_path / "store")
    assert run_cli("eval", "--data", store.path, "--weights", name, "--device", "cpu", "--save", path).status == 0
    saved_predictions, hand_distances_m, object_distances_m = Predictions.load(path), [], []
    for index, (sample, side) in enumerate(iter_labeled_hands(store)):
        result = estimator(sample.image, **estimator.arguments_from(sample, side))
        (hand,) = (hand for hand in result.hands if hand.side == side)
        assert (saved_predictions.source[index], saved_predictions.side[index]) == (sample.source, side)
        vertices_m, _ = estimator.predictor.hand_models[side].pose(
            saved_predictions.pose_rad[index], saved_predictions.shape[index]
        )
        points_m = np.vstack(
            [saved_predictions.joints_cam_m[index], vertices_m.numpy() + saved_predictions.joints_cam_m[index, 0]]
        )
        hand_distances_m.append(np.linalg.norm(points_m - np.vstack([hand.joints_cam_m, hand.vertices_cam_m]), axis=1))
        assert np.isfinite(saved_predictions.T_cam_obj[index]).all() == (result.object is not None)
        if result.object:
            points_m = transform_points(
                saved_predictions.T_cam_obj[index], estimator.weights.objects[result.object.name].vertices_m
            )
            object_distances_m.append(np.linalg.norm(points_m - result.object.vertices_cam_m, axis=1).max())
    hand_mm, object_mm = 1000 * np.max(hand_distances_m), 1000 * max(object_distances_m, default=0)
    print(f"{name}: maximum distance {hand_mm:.5f} mm for hands, {object_mm:.5f} mm for objects")
    assert max(hand_mm, object_mm) < 0.01 and (object_distances_m or estimator.predicts_both_hands)


def test_saved_keypoints_reproduce_saved_poses(store, paper_estimator, tmp_path):
    scores = evaluate(store, paper_estimator.weights, 24, save=tmp_path / "all.npz")
    replace(Predictions.load(tmp_path / "all.npz"), T_cam_obj=None).save(tmp_path / "keypoints.npz")
    for name, entry in score_predictions(store, tmp_path / "keypoints.npz")["per_object"].items():
        assert entry["median_mm"] == pytest.approx(scores["per_object"][name]["median_mm"], abs=0.01)


def test_undetected_hand_is_scored_from_whole_image(store, estimator):
    sample = replace(store[0], image=np.zeros_like(store[0].image))
    (match,) = predict_labeled_hands(estimator, [sample], use_boxes=False)
    expected = estimator(sample.image, (0, 0, *sample.image.shape[1::-1]), K=sample.K).hands[0]
    assert match.is_missed and match.hand.joints_cam_m == pytest.approx(expected.joints_cam_m, abs=1e-5)


def test_refined_boxes_do_not_depend_on_batch(store, estimator):
    for match in predict_labeled_hands(estimator, store[:4]):
        (hand,) = estimator(match.sample.image, **estimator.arguments_from(match.sample)).hands
        np.testing.assert_allclose(match.hand.vertices_cam_m, hand.vertices_cam_m, rtol=0, atol=1e-9)


def test_lcp_plus_settings_are_rejected_for_paper_model(store, paper_estimator):
    weights = paper_estimator.weights
    with pytest.raises(InputError, match="tta_rotation_count=4"):
        evaluate(store, weights, 2, view=replace(weights.view, tta_rotation_count=4))
    with pytest.raises(InputError, match="detector=hand-detector"):
        Estimator(weights, "hand-detector")
