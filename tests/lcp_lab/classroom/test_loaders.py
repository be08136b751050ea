"""The classroom task's samples, packaged weights and packaged ablation results."""

from dataclasses import asdict

import numpy as np
import pytest

from data_prep.cli import main as prepare_main
from data_prep.io import files
from data_prep.store.store import open_store
from lcp_core.errors import InputError
from lcp_lab import classroom
from lcp_lab.evaluation.baseline import compute_mean_pose_errors
from lcp_lab.training.recipes import CLASSROOM_RECIPE


@pytest.fixture(scope="module")
def grasps():
    return classroom.load_grasps(24)


def test_classroom_hands_are_right_and_occluded(grasps):
    assert all(list(sample.hands) == ["right"] and sample.object.held for sample in grasps.samples)
    occlusions = [grasps.compute_occlusion(sample) for sample in grasps.samples]
    assert min(occlusions) > 0.25 and np.mean(occlusions) > 0.45


def test_cli_renders_same_samples(grasps, tmp_path, run_cli):
    flags = ["--task", "classroom", "--count", 2, "--seed", classroom.TEST_SEED, "--out", tmp_path]
    assert run_cli("synthetic", *flags, main=prepare_main).status == 0
    assert (open_store(tmp_path)[1].parts == grasps.samples[1].parts).all()
    assert "task" in run_cli("synthetic", *flags[2:], main=prepare_main).err  # the general task is another store


def test_packaged_runs_outperform_mean_pose():
    results = classroom.load_ablation_results()
    assert {run.row for run in results.runs} == {
        *("baseline", "with-context", "with-mask", "lcp", "lcp-cfm", "no-joint-queries")
    }
    for run in results.runs:
        scores, baseline = run.scores, run.scores["mean_pose"]
        assert results.get_seeds(run.row) == [0, 1] and "dirty" not in run.commit
        assert scores["mpjpe_mm"] < baseline["mpjpe_mm"] / 2 and scores["pa_mpjpe_mm"] < baseline["pa_mpjpe_mm"]
        assert scores["add_s_percent"] > baseline["add_s_percent"]


def test_packaged_results_match_recipe_and_test_seed():
    settings = classroom.load_ablation_results().settings
    current = {name: value for name, value in asdict(CLASSROOM_RECIPE).items() if name in settings["recipe"]}
    assert not files.describe_differences(settings["recipe"], current)
    assert settings["test"]["origin"]["seed"] == classroom.TEST_SEED != settings["data"]["origin"]["seed"]


@pytest.mark.parametrize("row", classroom.PRETRAINED_ROWS)
def test_packaged_weights_halve_mean_pose_error(grasps, row):
    baseline = compute_mean_pose_errors([np.array([sample.hands["right"].joints_cam_m for sample in grasps.samples])])
    assert (
        grasps.compute_mpjpe_mm(classroom.load_ablation_estimator(row, device="cpu")).mean() < baseline["mpjpe_mm"] / 2
    )


def test_missing_row_error_names_command():
    with pytest.raises(InputError, match="lcp ablate"):
        classroom.load_ablation_estimator("lcp-cfm")


def test_load_grasps_from_store(store):
    selected_grasps = classroom.load_grasps(10, store.path)
    assert len({sample.source for sample in selected_grasps.samples}) == 10 and all(
        sample.object for sample in selected_grasps.samples
    )
