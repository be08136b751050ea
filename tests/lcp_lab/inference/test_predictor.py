from dataclasses import asdict, replace

import numpy as np
import pytest

from lcp_lab.inference.postprocess.hands import solve_hands
from tests.image_samples import find_left_hand_grasp, render_landscape_grasp


@pytest.fixture(scope="module")
def samples(store):
    return [find_left_hand_grasp(store), render_landscape_grasp()]


def make_labeled_region(estimator, sample):
    (region,) = estimator.make_regions(estimator.make_query(sample, next(iter(sample.hands))))
    return region


@pytest.mark.parametrize("use_tta", [False, True])
@pytest.mark.parametrize(
    ("estimator_name", "branch"), [("paper_estimator", None), ("estimator", "hand"), ("estimator", "object")]
)
def test_predict_equals_its_three_stages(estimator_name, branch, use_tta, samples, request):
    estimator = request.getfixturevalue(estimator_name)
    predictor, branches = estimator.predictor, branch and (branch,)
    regions = [replace(make_labeled_region(estimator, sample), branches=branches) for sample in samples]
    expected = predictor.postprocess(predictor.forward(predictor.preprocess(regions, use_tta)))
    assert [(bool(x.hands), bool(x.object)) for x in expected] == [(branch != "object", branch != "hand")] * 2
    np.testing.assert_equal(list(map(asdict, predictor.predict(regions, use_tta))), list(map(asdict, expected)))


def test_only_returned_hands_are_skinned(estimator, samples, monkeypatch):
    skinned_sides = []

    def record_solve_hands(model, candidates, config):
        skinned_sides.extend(candidate.side for candidate in candidates)
        return solve_hands(model, candidates, config)

    monkeypatch.setattr("lcp_lab.inference.predictor.solve_hands", record_solve_hands)
    image = samples[1].image[:, :320]
    hands = estimator(np.hstack([image, image[:, ::-1]])).hands
    assert sorted(skinned_sides) == sorted(hand.side for hand in hands) == ["left", "right"]
