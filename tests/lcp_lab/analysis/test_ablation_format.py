"""Format versions of the results file of `lcp ablate`."""

import json
from dataclasses import fields

import pytest

from lcp_core.errors import InputError
from lcp_core.presets import ModelConfig
from lcp_lab.analysis import AblationResults
from lcp_lab.classroom import load_ablation_results


def test_format_1_keys_are_migrated(tmp_path):
    run = {"row": "lcp", "seed": 0, "model": {"heads": 2}, "commit": None, "training_s": 1, "scores": {"mpjpe_mm": 9.5}}
    settings = {"recipe": {"rate": 0.003, "view": {"aim": True}}}
    (path := tmp_path / "results.json").write_text(
        json.dumps({"format_version": 1, "settings": settings, "runs": [run]})
    )
    results = AblationResults.load(path)
    assert results.settings["recipe"] == {"learning_rate": 0.003, "view": {"perspective_crop": True}}
    assert results.runs[0].model == {"head_count": 2} and results.get_metric_values("lcp", "mpjpe_mm") == [9.5]


def test_packaged_results_round_trip_as_format_2(tmp_path):
    results = load_ablation_results()
    assert all(run.model.keys() <= {field.name for field in fields(ModelConfig)} for run in results.runs)
    results.save(path := tmp_path / "results.json")
    assert json.loads(path.read_bytes())["format_version"] == 2 and AblationResults.load(path) == results


def test_newer_format_is_rejected(tmp_path):
    (path := tmp_path / "results.json").write_text('{"format_version": 3}')
    with pytest.raises(InputError, match="format 3"):
        AblationResults.load(path)
