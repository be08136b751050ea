"""Reproducibility of figures, checkpoints and scores."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from data_prep.store.store import open_store
from lcp_lab import Estimator, evaluate, train
from lcp_lab.evaluation.tables import format_scores_text
from lcp_lab.inference.weights.io import Weights
from tests.grasp_samples import find_visible_grasp
from tools.make_figures import SAVE_FIGURE_COMMENT

ROOT = Path(__file__).parents[1]
PACKAGES = ("lcp_core", "data_prep", "lcp_lab")


@pytest.fixture(scope="module")
def sample(store):
    return find_visible_grasp(store)


@pytest.fixture(scope="module")
def training_run(small_recipe, store, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("training") / "run"
    return train(replace(small_recipe, step_count=2), store, run_directory, device="cpu"), run_directory


def test_all_figures_are_generated_by_seeded_code():
    tool_source = "".join((ROOT / f"tools/{name}.py").read_text("utf-8") for name in ("make_figures", "make_animation"))
    lines = [line for path in ROOT.glob("notebooks/*.py") for line in path.read_text("utf-8").splitlines()]
    figure_names = {match[1] for line in lines if (match := SAVE_FIGURE_COMMENT.search(line))}
    figure_names |= {f"{name.replace('_', '-')}.png" for name in re.findall(r"diagrams\.(\w+)", tool_source)}
    committed_names = [path.name for path in ROOT.glob("figures/*")]
    assert [name for name in committed_names if name not in figure_names and name not in tool_source] == []
    sources = [path for directory in ("notebooks", "tools", *PACKAGES) for path in (ROOT / directory).rglob("*.py")]
    assert [path.name for path in sources if "default_rng()" in path.read_text("utf-8")] == []


def test_reloaded_checkpoint_gives_same_output(training_run, sample):
    weights, run_directory = training_run
    weights.model.eval()
    arguments = Estimator(weights).arguments_from(sample)
    expected = Estimator(weights)(sample.image, **arguments).to_json()
    for name in ("checkpoint", "weights"):
        reloaded_estimator = Estimator.load(run_directory / f"{name}.safetensors", "cpu")
        assert reloaded_estimator(sample.image, **arguments).to_json() == expected


def test_validation_store_does_not_affect_weights(training_run, small_recipe, store, tmp_path, monkeypatch):
    errors_mm = iter([1.0, 99.0])  # selecting the best checkpoint would keep the first step
    scores = evaluate(store, training_run[0], limit=2, progress=False)
    monkeypatch.setattr("lcp_lab.training.loop.evaluate", lambda *_, **__: scores | {"mpjpe_mm": next(errors_mm)})
    train(replace(small_recipe, step_count=2), store, tmp_path / "run", val=store, checkpoint_every=1, device="cpu")
    validated_weights = Weights.load(tmp_path / "run/weights.safetensors")
    assert next(errors_mm, None) is None
    torch.testing.assert_close(validated_weights.model.state_dict(), training_run[0].model.state_dict(), rtol=0, atol=0)


def test_scores_report_scored_and_dropped_frame_counts(training_run, store):
    store_with_drops = open_store(store.path)
    store_with_drops.manifest = replace(store_with_drops.manifest, listed=230, dropped={"no hand label": 30})
    scores = evaluate(store_with_drops, training_run[0], limit=4, progress=False)
    assert scores["frames"] == {"listed": 230, "kept": 200, "scored": 4, "dropped": {"no hand label": 30}}
    assert "200 of 230 frames (no hand label: 30)" in format_scores_text(scores)
