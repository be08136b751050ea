"""End-to-end tests of the pretrained lcp-plus-tiny and its detector."""

import json
from dataclasses import replace

import numpy as np
import pytest

from data_prep.crop_config import compute_hand_box_points
from data_prep.synthetic.generate import generate_store
from lcp_core.errors import InputError
from lcp_core.geometry.boxes import compute_bounding_box, compute_iou
from lcp_core.geometry.camera import project_points
from lcp_lab import evaluate
from lcp_lab.demo import demo_samples
from lcp_lab.evaluation.photos import compute_recall_percent, read_labeled_images, score_photos
from lcp_lab.explore import explore
from lcp_lab.inference.localization.hands import HandLocalizer, is_duplicate_hand, make_hand_region
from lcp_lab.inference.postprocess.region import CropRegion
from lcp_lab.inference.predictor import PoseResult
from lcp_lab.inference.tracker.hand_tracker import OPPOSITE_SIDE


@pytest.fixture(scope="module")
def samples():
    return demo_samples(8, seed=78)


def project_joints(sample):
    return project_points(next(iter(sample.hands.values())).joints_cam_m, sample.K)


def compute_hand_box(sample):
    return compute_bounding_box(project_joints(sample), 1.1)


def test_batched_object_tta_matches_single_predictions(estimator, store):
    queries = [estimator.make_query(sample, next(iter(sample.hands))) for sample in store[:6]]
    regions = [CropRegion(x.image, x.K, x.box_points_px, x.side, x.object, ("object",)) for x in queries]
    regions[1] = replace(regions[1], object=None)
    for region, result in zip(regions, estimator.predictor.predict(regions), strict=True):
        actual, expected = result.object, estimator.predictor.predict([region])[0].object
        assert (actual is None) == (expected is None) and (region.object or actual is None)
        if actual:
            np.testing.assert_allclose(actual.keypoints_px, expected.keypoints_px, atol=0.05)
            assert actual.score == pytest.approx(expected.score, abs=1e-4)


def test_object_with_low_final_score_is_kept_only_with_box(estimator, store, monkeypatch):
    arguments, predict = estimator.arguments_from(store[0]), estimator.predictor.predict
    object_result = estimator(store[0].image, **arguments).object

    def predict_with_low_final_score(regions, use_tta=True):
        stub_result = PoseResult(object=replace(object_result, score=0.05 if use_tta else 0.9))
        return [stub_result if region.object else predict([region], use_tta)[0] for region in regions]

    monkeypatch.setattr(estimator.predictor, "predict", predict_with_low_final_score)
    assert estimator(store[0].image, **arguments).object.score == 0.05
    assert estimator(store[0].image, **arguments | {"object_box": None}).object is None


def test_final_pass_corrects_only_uncertain_side_and_keeps_score(estimator, samples):
    localizer, corrected_count = estimator.localizer.hands, 0
    for sample in samples:
        (side,), box_points_px = sample.hands, compute_hand_box_points(project_joints(sample))
        region = make_hand_region(sample.image, sample.K, box_points_px, OPPOSITE_SIDE[side])
        candidate = replace(localizer.refine_boxes([region])[0], score=0.123, side_score=0.5)
        regions = [localizer.make_final_region(candidate, is_side_known) for is_side_known in (True, False)]
        (known_hand,), (uncertain_hand,) = (result.hands for result in estimator.predictor.predict(regions))
        assert known_hand.side != side and known_hand.score == uncertain_hand.score == 0.123
        corrected_count += uncertain_hand.side == side
    assert corrected_count >= 6


def test_tta_on_hand_crop_outperforms_shared_crop(estimator, store):
    view = estimator.weights.view
    tta_error_mm, shared_crop_error_mm = (
        evaluate(store, estimator.weights, 48, view=x)["mpjpe_mm"] for x in (view, replace(view, tta_rotation_count=0))
    )
    assert view.tta_rotation_count == 4 and tta_error_mm < shared_crop_error_mm


def test_outperforms_mean_pose_with_and_without_boxes(store):
    with_boxes, without_boxes = (evaluate(store, "lcp-plus-tiny", 48, boxes=boxes) for boxes in ("true", "predicted"))
    for scores in (with_boxes, without_boxes):
        assert scores["hands"] == 48 and scores["mpjpe_mm"] < scores["mean_pose"]["mpjpe_mm"] / 2
        assert scores["pa_mpjpe_mm"] < scores["mean_pose"]["pa_mpjpe_mm"]
    assert (with_boxes["boxes"], with_boxes["hands_missed"], without_boxes["boxes"]) == ("true", 0, "predicted")


def test_missed_hands_are_scored(store, monkeypatch):
    monkeypatch.setattr(HandLocalizer, "detect_hands", lambda *_: [])
    scores = evaluate(store, limit=3, boxes="predicted")
    assert scores["hands"] == scores["hands_missed"] == 3


def test_paper_model_cannot_be_scored_without_boxes(run_cli, store):
    outcome = run_cli("eval", "--data", store.path, "--weights", "lcp-tiny", "--boxes", "predicted")
    assert outcome.status == 1 and "LCP+" in outcome.err


def test_saved_predictions_score_identically(run_cli, tmp_path):
    store_path = generate_store(tmp_path / "store", 4, seed=5, workers=1).path
    expected = json.loads(run_cli("eval", "--data", store_path, "--save", tmp_path / "run.npz", "--json").out)
    assert json.loads(run_cli("score", tmp_path / "run.npz", "--data", store_path, "--json").out) == expected


def test_detects_large_and_small_hands(estimator, samples):
    def count_detections(image, expected_joints_px):
        boxes_px = [compute_bounding_box(hand.joints_px) for hand in estimator(image).hands]
        expected_boxes_px = map(compute_bounding_box, expected_joints_px)
        return sum(any(compute_iou(expected, box_px) > 0.4 for box_px in boxes_px) for expected in expected_boxes_px)

    assert sum(count_detections(sample.image, [project_joints(sample)]) for sample in samples) >= 7
    mosaic = np.hstack([sample.image for sample in samples[:4]])
    joints_px = [project_joints(sample) + np.array([384 * i, 0]) for i, sample in enumerate(samples[:4])]
    assert count_detections(mosaic, joints_px) >= 3


def test_nested_hand_is_duplicate_only_with_lower_confidence(estimator, samples):
    (hand,) = estimator(samples[0].image, compute_hand_box(samples[0])).hands
    tip_px, base_px = hand.joints_px[[12, 9]]
    nested_hand = replace(hand, joints_px=tip_px + (base_px - tip_px) * np.linspace(0.1, 0.5, 21)[:, None])
    assert is_duplicate_hand(replace(nested_hand, joint_confidence=hand.joint_confidence / 2), hand)
    assert not is_duplicate_hand(nested_hand, hand)


def test_hand_box_always_gives_one_hand_with_presence_score(estimator, samples):
    blank_image, box_px = np.full((200, 200, 3), 180, np.uint8), np.array([50, 50, 150, 150])
    (absent_hand,) = estimator(blank_image, box_px).hands
    (hand,) = estimator(samples[0].image, compute_hand_box(samples[0])).hands
    assert all(x.flags.c_contiguous for x in (hand.joints_cam_m, hand.joints_px, hand.vertices_cam_m))  # for OpenCV
    assert absent_hand.score < 0.5 < hand.score
    assert compute_iou(compute_bounding_box(absent_hand.joints_px), box_px) > 0
    assert estimator(blank_image, object="mug").object is None


def test_object_detection_separates_present_from_absent(estimator, samples):
    names = estimator.objects
    present = [estimator(x.image, object=x.object.name, K=x.K).object for x in samples]
    absent = [estimator(x.image, object=names[names.index(x.object.name) - 5], K=x.K).object for x in samples]
    assert sum(map(bool, present)) >= 5 and sum(map(bool, absent)) <= 1


def test_object_search_includes_hands_filtered_by_side(estimator, samples, monkeypatch):
    hand_regions = []
    monkeypatch.setattr(
        estimator.localizer.objects, "locate_object", lambda *arguments: hand_regions.extend(arguments[3])
    )
    (hand,) = estimator(samples[0].image).hands
    assert estimator(samples[0].image, side=OPPOSITE_SIDE[hand.side], object="mug").hands == []
    assert len(hand_regions) == 1


def test_distant_hand_and_object_both_have_attention(estimator, samples):
    image = np.hstack([samples[0].image, samples[1].image])
    boxes = {"hand_box": compute_hand_box(samples[0]), "object_box": (500, 100, 700, 300)}
    assert set(estimator(image, object="mug", **boxes, attention=True).attention) == {"hand", "object"}


def test_explorer_passes_detected_box_and_side_to_paper_model(estimator, paper_estimator, samples):
    explorer = explore(samples[0].image, {"paper": paper_estimator, "plus": estimator})
    assert [len(x.queries) for x in explorer.predictions.values()] == [38, 38]
    with pytest.raises(InputError, match="no hand was"):
        explore(np.full((99, 99, 3), 128, np.uint8), estimator)


def test_generalizes_to_real_photos(estimator, real_data):
    images = read_labeled_images(real_data / "hands/labels.json")[::4]
    scores = score_photos(estimator, images)["all"]
    assert scores["within_0.2_percent"] > 4 * scores["box_centre"]["within_0.2_percent"]
    assert scores["sides_right_percent"] > 70 and compute_recall_percent(estimator, images) > 60
