import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from lcp_core import LCP
from lcp_core.errors import InputError
from lcp_core.geometry.camera import MIRROR_X, transform_pixels
from lcp_core.presets import TINY
from lcp_lab import Estimator, evaluate
from lcp_lab.evaluation.photos import read_labeled_images, score_photos
from lcp_lab.inference.weights.catalog import LCP_TINY_PATH
from tests.image_samples import find_left_hand_grasp, make_exif, render_landscape_grasp


@pytest.fixture(scope="module")
def sample(store):
    return find_left_hand_grasp(store)


def test_lcp_tiny_halves_mean_pose_error_on_unseen_seed(store):
    scores = evaluate(store, LCP_TINY_PATH)
    assert scores["mpjpe_mm"] <= scores["mean_pose"]["mpjpe_mm"] / 2
    assert scores["pa_mpjpe_mm"] < scores["mean_pose"]["pa_mpjpe_mm"]
    assert scores["hands"] == 200 and scores["objects_scored"] == sum(x.object is not None for x in store)


def test_lcp_tiny_generalizes_to_real_photos(paper_estimator, real_data):
    scores = score_photos(paper_estimator, read_labeled_images(real_data / "hands/labels.json"))["all"]
    assert scores["within_0.2_percent"] > 2 * scores["box_centre"]["within_0.2_percent"]


def test_mirrored_image_gives_mirrored_hand_and_attention(paper_estimator, sample):
    box_px, max_x = paper_estimator.arguments_from(sample)["hand_box"], sample.image.shape[1] - 1
    mirrored_box_px, K_mirrored = [max_x - box_px[2], box_px[1], max_x - box_px[0], box_px[3]], sample.K.copy()
    K_mirrored[0, 2] = max_x - K_mirrored[0, 2]
    left = paper_estimator(sample.image, box_px, "left", K=sample.K, attention=True)
    right = paper_estimator(sample.image[:, ::-1], mirrored_box_px, "right", K=K_mirrored, attention=True)
    np.testing.assert_allclose(right.hands[0].joints_cam_m @ MIRROR_X, left.hands[0].joints_cam_m, atol=1e-3)
    cell = np.array([[2.0, 5]])
    left_px, right_px = (transform_pixels(x.attention["hand"][0].H_photo_map, cell)[0] for x in (left, right))
    np.testing.assert_allclose(left_px, [max_x - right_px[0], right_px[1]], atol=1e-6)


def test_region_attention_maps_onto_hand_box(paper_estimator):
    box_px = 70, 60, 130, 140
    result = paper_estimator(np.zeros((201, 201, 3), np.uint8), box_px, "right", attention=True)
    region_layer = result.attention["hand"][1]
    grid_corners = np.array([[-0.5, -0.5], np.array(region_layer.allowed.shape) - 0.5])
    np.testing.assert_allclose(transform_pixels(region_layer.H_photo_map, grid_corners).ravel(), box_px, atol=1e-3)
    assert result.K_guessed and result.object is None and result._repr_jpeg_().startswith(b"\xff\xd8")


def test_model_without_2d_joints_fits_hand_to_box(paper_estimator, sample):
    model = LCP.from_config(replace(TINY, joint_queries=False), pretrained=False).eval()
    (hand,) = Estimator(replace(paper_estimator.weights, model=model))(sample.image, (50, 30, 130, 150), "right").hands
    np.testing.assert_allclose(hand.joints_px.min(0) + hand.joints_px.max(0), (180, 180), atol=12)


def test_array_path_and_pil_image_give_same_result(estimator, tmp_path):
    pixels = render_landscape_grasp().image
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    expected, *records = (estimator(source).to_json() for source in (pixels, path, str(path), Image.open(path)))
    assert expected["hands"] and records == [expected] * 3
    with pytest.raises(InputError, match="not a list"):
        estimator(pixels.tolist())


def test_float_array_is_rejected(paper_estimator):
    with pytest.raises(InputError, match="uint8"):
        paper_estimator(np.zeros((99, 99, 3)), (1, 1, 50, 50), "left")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic", "tif"])
def test_exif_focal_length_is_used_unless_intrinsics_are_given(suffix, estimator, tmp_path):
    path = tmp_path / f"a.{suffix}"
    Image.new("RGB", (72, 48)).save(path, exif=make_exif(FocalLengthIn35mmFilm=30).tobytes())
    result = estimator(path)
    assert not result.K_guessed and result.K[0, 0] == pytest.approx(60)
    assert estimator(path, K=(90, 90, 36, 24)).K[0, 0] == 90


def test_weights_for_another_hand_model_are_rejected(paper_estimator):
    with pytest.raises(InputError, match="hand model"):
        Estimator(replace(paper_estimator.weights, hand_fingerprint="another"))


def test_load_and_predict_open_no_network_connection(sample):
    socket_events, is_recording = [], True

    def record_socket_event(event, _):
        if is_recording and event in ("socket.connect", "socket.getaddrinfo"):
            socket_events.append(event)

    sys.addaudithook(record_socket_event)
    Estimator.load()(sample.image).overlay()
    is_recording = False  # an audit hook cannot be removed
    assert not socket_events
