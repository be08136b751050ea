import json
from pathlib import Path

import numpy as np
import pytest
import torch

from lcp_core import metrics

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


@pytest.fixture(params=[torch.float32, torch.float64])
def official(request):
    arrays = np.load(DATA_DIRECTORY / "arrays.npz")
    return {name: torch.tensor(array).to(request.param) for name, array in arrays.items()}


def assert_close_mm(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=0.001, rtol=0)


def test_joint_errors_match_official_code(official):
    assert_close_mm(metrics.mpjpe_mm(official["hand_pred"], official["hand_true"]), official["hand_mpjpe"])
    assert_close_mm(metrics.pa_mpjpe_mm(official["hand_pred"], official["hand_true"]), official["hand_pa_mpjpe"])


def test_vertex_error_matches_official_code(official):
    meshes = [official[f"two_{kind}_vertices"] for kind in ("pred", "true")]
    roots = [official[f"two_{kind}_joints"][..., 9, :] for kind in ("pred", "true")]
    assert_close_mm(metrics.mpvpe_mm(*meshes, *roots), official["two_mpvpe"])


def test_object_errors_and_success_rates_match_official_code(official):
    ids = official["obj_id"].long()
    arguments = official["obj_points"][ids - 1], official["obj_pred"], official["obj_true"]
    add, add_s = metrics.add_mm(*arguments), metrics.add_s_mm(*arguments)
    assert_close_mm(add, 1000 * official["obj_add"])
    assert_close_mm(add_s, 1000 * official["obj_adds"])
    is_symmetric = torch.isin(ids, torch.tensor([13, 16, 20, 21]))
    is_correct = metrics.is_pose_correct(torch.where(is_symmetric, add_s, add), official["obj_diameter"])
    expected = json.loads((DATA_DIRECTORY / "scores.json").read_text())["object"]["success"]
    assert [is_correct[ids == n].float().mean().item() for n in ids.unique()] == pytest.approx(list(expected.values()))


def test_add_of_translation_is_its_length():
    T_pred = torch.eye(4)
    T_pred[:2, 3] = torch.tensor([0.003, 0.004])
    for metric in (metrics.add_mm, metrics.add_s_mm):
        assert metric(torch.eye(3), T_pred, torch.eye(4)).item() == pytest.approx(5, abs=1e-3)


def test_pa_mpjpe_of_collapsed_prediction_is_target_radius():
    target = torch.tensor([[0.01, 0, 0], [-0.01, 0, 0], [0, 0.01, 0], [0, -0.01, 0]])
    assert metrics.pa_mpjpe_mm(torch.zeros(4, 3), target).item() == pytest.approx(10)
