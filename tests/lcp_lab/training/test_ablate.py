import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from data_prep.synthetic.generate import generate_store
from lcp_core.errors import InputError
from lcp_core.presets import ablations
from lcp_lab import ablate, classroom, evaluate
from lcp_lab.analysis.ablation_results import AblationResults
from lcp_lab.inference.weights.io import Weights, read_weights_file

SMALL_MODEL_FLAGS = (
    "--no-pretrained --batch 2 --view.size-px 64 --model.dim 8 --model.head-count 1 "
    "--model.feed-forward-dim 8 --model.region-size 2"
)


@pytest.fixture(scope="module")
def test_store(tmp_path_factory):
    return generate_store(tmp_path_factory.mktemp("held out"), count=4, seed=78, workers=1)


def test_each_row_trains_own_model_and_rows_can_be_added(small_recipe, store, test_store, tmp_path):
    recipe = replace(small_recipe, model=replace(small_recipe.model, region_layers=3))
    with pytest.raises(InputError, match="does not split"):  # a failed attempt must not fix the settings
        ablate(recipe, store, test_store, tmp_path, ["baseline"], [3], micro_batch_size=3)
    first = ablate(recipe, store, test_store, tmp_path, ["baseline"], [3], step_count=2)
    weights_path = tmp_path / "baseline/seed-3/weights.safetensors"
    mtime_ns = weights_path.stat().st_mtime_ns
    extended_results = ablate(
        recipe, store, test_store, tmp_path, ["baseline", "no-joint-queries"], [3, 4], step_count=2
    )

    assert weights_path.stat().st_mtime_ns == mtime_ns and extended_results.runs[0].scores == first.runs[0].scores
    assert extended_results.get_seeds("baseline") == extended_results.get_seeds("no-joint-queries") == [3, 4]
    assert len(set(extended_results.get_metric_values("baseline", "mpjpe_mm"))) == 2
    assert Weights.load(weights_path).model.config == ablations(recipe.model)["baseline"]
    assert evaluate(test_store, weights_path)["mpjpe_mm"] == pytest.approx(
        extended_results.get_metric_values("baseline", "mpjpe_mm")[0]
    )
    assert classroom.get_ablation_store(tmp_path) == test_store.path
    assert classroom.get_ablation_store(tmp_path, "data") == store.path
    content = json.loads((tmp_path / "results.json").read_text())
    assert content["settings"]["recipe"]["step_count"] == 2 and content["settings"]["test"]["origin"]["seed"] == 78
    assert content["runs"][0]["commit"] == json.loads((weights_path.parent / "run.json").read_text())["commit"]
    assert (tmp_path / "results.md").read_text(encoding="utf-8").count("not run") == 14 * 3

    with pytest.raises(InputError, match="step_count was 2, now 3"):
        ablate(recipe, store, test_store, tmp_path, ["lcp"], [3], step_count=3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": ["basline"]}, "basline"),
        ({"seeds": []}, "at least one seed"),
        ({"seeds": [-1]}, "seed"),
        ({"jobs": 0}, "jobs"),
        ({"recipe": "lcp-cfm"}, "plain LCP"),
        ({"recipe": "no-joint-queries"}, "plain LCP"),
        ({"seed": 5}, "seeds"),
    ],
)
def test_invalid_arguments_are_rejected_before_writing(store, test_store, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        ablate(**{"recipe": "classroom", "data": store, "test": test_store, "out": tmp_path / "out"} | change)
    assert not (tmp_path / "out").exists()


def test_training_samples_are_rejected_as_test_store(store, tmp_path):
    resized_store = generate_store(tmp_path / "same", count=2, seed=77, size_px=96, workers=1)
    with pytest.raises(InputError, match="same samples"):
        ablate("classroom", store, resized_store, tmp_path / "out")


def test_directory_with_other_files_is_rejected(store, test_store, tmp_path):
    (tmp_path / "results.md").write_text("existing")
    with pytest.raises(InputError, match="holds other files"):
        ablate("classroom", store, test_store, tmp_path)
    assert (tmp_path / "results.md").read_text() == "existing"


@pytest.mark.skipif(os.name == "nt", reason="it sends Ctrl-C to a process group")
def test_interrupt_saves_running_jobs_and_starts_no_other(store, test_store, tmp_path):
    command = ["ablate", "classroom", "--data", store.path, "--test", test_store.path, "--out", tmp_path]
    command += [
        "--rows",
        "baseline",
        "lcp",
        "with-mask",
        "--seeds",
        "0",
        "--steps",
        "100000",
        *SMALL_MODEL_FLAGS.split(),
    ]
    process = subprocess.Popen(
        [sys.executable, "-m", "lcp_lab", *command, "--jobs", "2"], stderr=subprocess.PIPE, start_new_session=True
    )
    try:
        logs = [tmp_path / row / "seed-0/log.jsonl" for row in ("baseline", "lcp")]
        while process.poll() is None and not all(log.exists() and log.stat().st_size for log in logs):
            time.sleep(0.1)
        os.killpg(process.pid, signal.SIGINT)
        stderr = process.communicate(timeout=120)[1].decode()
    finally:
        process.kill()
    assert process.returncode == 130 and "Traceback" not in stderr
    assert all(read_weights_file(log.with_name("checkpoint.safetensors"))[1]["step"] >= 25 for log in logs)
    assert not (tmp_path / "with-mask").exists()


def test_cli_resumes_and_job_count_does_not_change_results(store, test_store, tmp_path, run_cli, monkeypatch):
    command = ["ablate", "classroom", "--data", store.path, "--test", test_store.path, "--rows", "lcp", "--steps", 3]
    command += ["--seeds", 0, 1, 2, *SMALL_MODEL_FLAGS.split(), "--precision", "float32"]
    with monkeypatch.context() as patch:
        patch.setattr("lcp_lab.training.ablate.evaluate", lambda *_, **__: signal.raise_signal(signal.SIGINT))
        assert run_cli(*command, "--out", tmp_path / "serial").status == 130
    assert "resumed at step 3" in run_cli(*command, "--out", tmp_path / "serial").out
    assert run_cli(*command, "--out", tmp_path / "parallel", "--jobs", 2).status == 0
    serial, parallel = (AblationResults.load(tmp_path / name / "results.json") for name in ("serial", "parallel"))
    assert serial.get_metric_values("lcp", "mpjpe_mm") == pytest.approx(
        parallel.get_metric_values("lcp", "mpjpe_mm"), rel=1e-3
    )
