"""`Tracker` on synthetic clips."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from data_prep.io.calibration import Calibration
from data_prep.synthetic.tasks.video_clip import SyntheticClip
from lcp_core.errors import InputError
from lcp_core.geometry.boxes import compute_bounding_box
from lcp_core.geometry.camera import project_points
from lcp_lab.analysis.motion import (
    compute_motion_scores,
    compute_reacquisition_delays,
    stack_target_joints_m,
    stack_tracked_joints_m,
)
from lcp_lab.inference.postprocess.hand_length import compute_hand_length_m
from lcp_lab.inference.postprocess.result import Result
from lcp_lab.inference.tracker.tracker import Tracker
from tests.stub_estimator import StubNetwork, build_stub_estimator
from tests.video_samples import TEST_PATTERN


def render_clip(clip):
    times_s, samples = zip(*clip, strict=True)
    return samples, [(x.image, time_s) for x, time_s in zip(samples, times_s, strict=True)]


@pytest.fixture
def caching_estimator(estimator, monkeypatch):
    """`estimator` with its network outputs cached by input, so that tracking a clip again is cheap."""
    outputs, backend = {}, estimator.predictor.backend

    def run_cached(images, boxes_px, *options):
        key = images.tobytes(), *(box_px.tobytes() for box_px in boxes_px.values()), options
        if key not in outputs:
            outputs[key] = backend(images, boxes_px, *options)
        return outputs[key]

    monkeypatch.setattr(estimator.predictor, "backend", run_cached)
    return estimator


def test_smoothing_halves_acceleration_error_without_raising_mpjpe(caching_estimator):
    samples, frames = render_clip(SyntheticClip(100, duration_s=2.5))
    arguments = {
        "K": samples[0].K,
        "hand_box": compute_bounding_box(project_points(samples[0].hands["right"].joints_cam_m, samples[0].K)),
    }
    online_tracker = Tracker(caching_estimator, **arguments)
    raw, *smoothed_scores = (
        compute_motion_scores(stack_tracked_joints_m(list(results), 0), stack_target_joints_m(samples, "right"))
        for results in (
            Tracker(caching_estimator, smooth=False, **arguments).track(frames),
            Tracker(caching_estimator, **arguments).track(frames),
            (online_tracker(*frame) for frame in frames),
        )
    )
    for scores in smoothed_scores:
        assert scores.acceleration_mm <= raw.acceleration_mm / 2 and scores.mpjpe_mm <= raw.mpjpe_mm
        assert scores.camera_acceleration_mm <= raw.camera_acceleration_mm / 2


@pytest.mark.parametrize(
    "clip",
    [
        SyntheticClip(102, duration_s=1.3, away_s=(0.6, 0.8)),
        SyntheticClip(103, duration_s=0.8, sides=("left", "right"), hidden_s=(0.3, 0.55)),
    ],
    ids=["out of frame", "occluded next to another hand"],
)
def test_lost_hand_is_reacquired_within_three_frames_with_same_id(estimator, clip):
    samples, frames = render_clip(clip)
    results, side = (
        list(Tracker(build_stub_estimator(estimator.weights, StubNetwork(samples)), K=clip.K).track(frames)),
        clip.sides[0],
    )
    ids = {hand.side: hand.id for hand in results[0].hands}
    assert {(hand.side, hand.id) for x in results for hand in x.hands} == {(x, ids[x]) for x in clip.sides}
    (delay,) = compute_reacquisition_delays(stack_tracked_joints_m(results, ids[side]), samples, side)
    assert delay <= 3
    assert all(len(x.hands) <= len(sample.hands) for x, sample in zip(results, samples, strict=True))


def test_wrong_initial_side_is_corrected_then_one_pass_per_frame(estimator):
    samples, frames = render_clip(SyntheticClip(104, duration_s=1.1, sides=("left",)))
    network = StubNetwork(samples)
    tracker = Tracker(build_stub_estimator(estimator.weights, network))
    tracker(*frames[0])
    (track,) = tracker.hand_tracker.active_tracks
    track.observation, track.side_logit = replace(track.observation, side="right"), 3.0
    results = [tracker(*frame) for frame in frames[1:23]]
    assert {(hand.id, hand.side) for x in results[3:] for hand in x.hands} == {(0, "left")}
    network.regions.clear()
    assert all(len(tracker(*frame).hands) == 1 for frame in frames[23:]) and len(network.regions) == 10


def test_hand_box_or_side_selects_one_of_two_hands(estimator):
    samples, frames = render_clip(SyntheticClip(103, duration_s=0.2, sides=("left", "right")))
    box = compute_bounding_box(project_points(samples[0].hands["right"].joints_cam_m, samples[0].K))
    for arguments, side in (({"hand_box": box}, "right"), ({"side": "left"}, "left")):
        results = Tracker(build_stub_estimator(estimator.weights, StubNetwork(samples)), **arguments).track(frames)
        assert [[hand.side for hand in x.hands] for x in results] == [[side]] * 6


def test_calibration_and_hand_length_apply_to_every_frame(estimator, tmp_path):
    samples, frames = render_clip(SyntheticClip(104, duration_s=0.15))
    K, coefficients, calibration_path = samples[0].K, np.array([-0.3, 0.1, 0, 0, 0]), tmp_path / "camera.json"
    calibration_path.write_text(json.dumps({"camera_matrix": K.tolist(), "dist_coeffs": coefficients.tolist()}))
    grid_px = np.dstack(np.meshgrid(np.arange(640.0), np.arange(360.0))).reshape(-1, 1, 2)
    undistortion_map = cv2.undistortPoints(grid_px, K, coefficients, P=K).reshape(360, 640, 2).astype(np.float32)
    distorted_frames = [
        (cv2.remap(image, undistortion_map, None, cv2.INTER_LINEAR), time_s) for image, time_s in frames
    ]
    results = Tracker(estimator, calibration=Calibration.load(calibration_path), hand_length_m=0.2).track(
        distorted_frames
    )
    for result, sample in zip(results, samples, strict=True):
        (hand,), zero_vector = result.hands, np.zeros(3)
        target_px = cv2.projectPoints(sample.hands["right"].joints_cam_m, zero_vector, zero_vector, K, coefficients)[0][
            :, 0
        ]
        assert np.allclose(
            hand.joints_photo_px,
            cv2.projectPoints(hand.joints_cam_m, zero_vector, zero_vector, K, coefficients)[0][:, 0],
        )
        assert np.linalg.norm(hand.joints_photo_px - target_px, axis=1).mean() < 0.1 * np.ptp(target_px, axis=0).max()
        assert compute_hand_length_m(hand.joints_cam_m) == pytest.approx(0.2, abs=1e-4) and hand.id == 0


def test_overlay_differs_from_image_overlay_only_by_id_label(estimator):
    clip = SyntheticClip(101, duration_s=0.5, object="can")
    result = Tracker(estimator, object="can", K=clip.K)(clip.render_frame(0).image, 0)
    is_different = np.abs(result.overlay().astype(int) - Result.overlay(result)).max(2) > 40
    assert 200 < is_different.sum() < 1500 and np.ptp(np.argwhere(is_different), axis=0).max() < 80


def test_invalid_timestamp_and_changed_frame_size_are_rejected(estimator):
    tracker = Tracker(estimator)
    assert tracker(TEST_PATTERN, 1e9).hands == []
    for image, time_s, expected_message in (
        (TEST_PATTERN, 1e9, "later"),
        (TEST_PATTERN, np.nan, "finite"),
        (TEST_PATTERN[:9], 2e9, "size"),
    ):
        with pytest.raises(InputError, match=expected_message):
            tracker(image, time_s)
    assert tracker(TEST_PATTERN, 1e9 + 0.03).frame == 1
