from dataclasses import replace

import numpy as np
import pytest

from data_prep.synthetic.tasks.classroom import render_classroom_sample
from lcp_core.objects import MIRRORED_KEYPOINTS
from lcp_core.presets import CLASSROOM, ablations
from lcp_lab.explore import explore
from tests.explorer_examples import make_untrained_estimator


@pytest.fixture(scope="module")
def sample():
    return render_classroom_sample(0, 0, 128)


def test_initial_query_is_an_occluded_fingertip(sample, paper_estimator):
    visible = np.arange(21) != 16
    explorer = explore(
        replace(sample, hands={"right": replace(sample.hands["right"], visible=visible)}), paper_estimator
    )
    assert (explorer.query, len(explorer.queries)) == ("ring tip", 59)


def test_image_without_object_has_only_hand_queries(sample, paper_estimator):
    explorer = explore(sample.image, paper_estimator, "shape", hand_box=(-20, 10, 90, 100), side="left")
    assert (explorer.query, len(explorer.queries)) == ("shape", 38)
    explorer.still()


def test_left_hand_keypoints_show_mirrored_queries(sample, paper_estimator):
    arguments = paper_estimator.arguments_from(sample) | {"side": "left"}
    raw_weights = paper_estimator(sample.image, **arguments, attention=True).attention["object"][1].weights
    (prediction,) = explore(sample.image, paper_estimator, **arguments).predictions.values()
    assert MIRRORED_KEYPOINTS[0] == 1
    assert prediction.branches["object"].layers[1].weights[:, 0] == pytest.approx(raw_weights[:, 1])


def test_layer_and_query_names_follow_each_model(sample, paper_estimator):
    names = "baseline", "layers-2-3-3", "no-joint-queries"
    explorer = explore(
        sample, {name: make_untrained_estimator(ablations(CLASSROOM)[name], paper_estimator, 64) for name in names}
    )
    hands = [prediction.branches["hand"] for prediction in explorer.predictions.values()]
    assert [[layer.name for layer in hand.layers[:2]] for hand in hands] == [
        ["region 1", "region 2"],
        ["context 1", "context 2"],
        ["context", "region 1"],
    ]
    assert [len(hand.queries) for hand in hands] == [38, 38, 17]
    assert explorer.query.endswith("distal rotation")  # one that all three have
    assert "This model has no such query." in [text.get_text() for text in explorer.still("wrist").texts]


def test_occluder_reports_displacement_and_is_not_saved(sample, paper_estimator, tmp_path):
    explorer = explore(sample, paper_estimator)
    explorer.save(tmp_path / "unoccluded.html")
    explorer.occluder = (-30, -30, -10, -10)
    assert explorer.predictions[""].note == "joints moved 0.0 mm, box 0.0 px"
    explorer.occluder = (30, 30, 100, 100)
    assert "moved 0.0" not in explorer.predictions[""].note
    explorer.save(tmp_path / "occluded.html")
    assert (tmp_path / "unoccluded.html").read_bytes() == (tmp_path / "occluded.html").read_bytes()
