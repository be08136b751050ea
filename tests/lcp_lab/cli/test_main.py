import json
import subprocess
import sys

import pytest

from data_prep import cli as prep_cli
from lcp_lab.cli.main import COMMANDS

SMALL_MODEL_FLAGS = "--no-pretrained --batch 4 --view.size-px 64 --model.dim 24 --model.region-layers 1"


def test_prepare_train_resume_and_evaluate(run_cli, tmp_path, store):
    data, run = tmp_path / "store", tmp_path / "run"
    flags = "--count 12 --seed 3 --size 64 --object can"
    outcome = run_cli("synthetic", *flags.split(), "--out", data, main=prep_cli.main)
    assert outcome.status == 0 and "12 samples" in outcome.out
    flags = f"--steps 3 --seed 4 {SMALL_MODEL_FLAGS}"
    command = ["train", "lcp-tiny", "--data", data, "--out", run, "--val", data, *flags.split()]
    assert run_cli(*command, "--checkpoint-every", 2).status == 0
    metadata = json.loads((run / "run.json").read_text())
    assert (metadata["settings"]["seed"], metadata["settings"]["model"]["dim"]) == (4, 24)
    assert metadata["versions"]["torch"]
    log = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    assert [record["step"] for record in log] == [2, 3] and {"data_s", "step_s", "val_mpjpe_mm"} < set(log[0])
    assert "resumed at step 3" in run_cli(*command).out

    scores = json.loads(run_cli("eval", "--data", data, "--weights", run / "weights.safetensors", "--json").out)
    assert scores["mpjpe_mm"] == pytest.approx(log[-1]["val_mpjpe_mm"]) and scores["mean_pose"]["mpjpe_mm"] > 0
    table = run_cli("eval", "--data", store.path, "--weights", run / "checkpoint.safetensors").out
    assert "mean pose" in table and "synthetic data" in table and "were not trained on them" in table


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("train lcp-big --data STORE --out OUT", "unknown recipe 'lcp-big'"),
        ("train lcp-tiny --data nowhere --out OUT", "nowhere is not a store"),
        ("train lcp-tiny --data STORE --out OUT --steps 0", "(--steps) must"),
        ("train lcp-tiny --data STORE --out OUT --stepz 3", "--stepz"),
        ("train lcp-tiny --data STORE --out OUT --micro-batch 7", "does not split"),
        ("train lcp-tiny --data STORE --out OUT --init none.safetensors", "none.safetensors"),
        ("train lcp-tiny --data STORE --out OUT --device abacus", "'abacus'"),
        ("train lcp-tiny --data STORE --out STORE", "is not a run"),
        ("train lcp-tiny --data STORE --out OUT --clip-norm -1", "(--max-gradient-norm) must"),
        ("train lcp-tiny --data STORE --out OUT --augment.shift -0.1", "shift must"),
        ("train lcp-tiny --data STORE --out OUT --model.object-context-boxes objekt", "'objekt'"),
        ("eval --data nowhere", "nowhere is not a store"),
        ("eval --data STORE --weights lcp_lab/inference/lcp-tiny.safetensors", "pass its name, lcp-tiny,"),
        ("export --out OUT --weights hand-detector", "holds a hand detector"),
    ],
)
def test_invalid_argument_is_named(arguments, expected_message, run_cli, store, tmp_path):
    paths = {"STORE": store.path, "OUT": tmp_path / "run"}
    outcome = run_cli(*(paths.get(word, word) for word in arguments.split()))
    assert outcome.status and expected_message in outcome.err + outcome.out and not paths["OUT"].exists()


@pytest.mark.parametrize(
    ("flags", "expected_message"), [("--count 0", "count must"), ("--count 1 --object cup", "object 'cup'")]
)
def test_invalid_preparation_argument_is_named(flags, expected_message, run_cli, tmp_path):
    outcome = run_cli("synthetic", "--out", tmp_path / "store", *flags.split(), main=prep_cli.main)
    assert outcome.status == 1 and expected_message in outcome.err and not (tmp_path / "store").exists()


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_does_not_import_torch(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "lcp_lab", *command.split(), "--help"]
    process = subprocess.run(arguments, capture_output=True, encoding="utf-8", check=True)
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert (command or "predict") in process.stdout and "tyro" in imported_modules and "torch" not in imported_modules
