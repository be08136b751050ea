import json
import shutil

import pytest
import torch

from data_prep.io import files
from data_prep.own import write_samples
from data_prep.synthetic.generate import generate_store
from lcp_core.errors import InputError
from lcp_lab import ablate, evaluate, train
from lcp_lab.evaluation.scoring import score_predictions
from lcp_lab.evaluation.tables import SCORE_FORMATS
from lcp_lab.inference.weights.io import Weights
from lcp_lab.training.run import RunDirectory


@pytest.fixture(scope="module")
def train_store(tmp_path_factory):
    """The first 5 samples of the `store` fixture, at another size."""
    return generate_store(tmp_path_factory.mktemp("train"), 5, seed=77, size_px=64, workers=1)


@pytest.fixture(scope="module")
def finished_directory(small_recipe, train_store, tmp_path_factory):
    train(small_recipe, train_store, directory := tmp_path_factory.mktemp("finished"), step_count=1, device="cpu")
    return directory


@pytest.fixture
def run(finished_directory, tmp_path):
    return RunDirectory(shutil.copytree(finished_directory, tmp_path / "run"))


def test_finished_run_without_checkpoint_is_not_trained_again(run, small_recipe, train_store, capsys):
    def read_files():
        return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in run.path.glob("[!.]*")}

    run.checkpoint_path.unlink()
    expected_files = read_files()
    weights = train(small_recipe, train_store, run.path, step_count=1, device="cpu")
    assert read_files() == expected_files and "has already finished" in capsys.readouterr().out
    torch.testing.assert_close(weights.model.state_dict(), Weights.load(run.weights_path).model.state_dict())
    with pytest.raises(InputError, match="holds another run"):
        train(small_recipe, train_store, run.path, step_count=2)


def test_killed_export_does_not_block_run_which_prints_device(run, small_recipe, train_store, capsys):
    files.write_bytes(run.path / f"{files.PARTIAL_FILE_PREFIX}x1/export/weights.safetensors", b"partial")
    train(small_recipe, train_store, run.path, step_count=1, device="cpu")
    output = capsys.readouterr().out
    assert "resumed at step 1" in output and "training on cpu" in output


def test_corrupt_optimizer_state_is_rejected(run, small_recipe, train_store):
    content = bytearray(run.checkpoint_path.read_bytes())
    header_size = int.from_bytes(content[:8], "little")
    entry = next(x for name, x in json.loads(content[8 : 8 + header_size]).items() if name.startswith("optimizer"))
    content[8 + header_size + entry["data_offsets"][0]] ^= 1
    run.checkpoint_path.write_bytes(content)
    with pytest.raises(InputError, match=r"checkpoint\.safetensors is corrupt \(its checksum"):
        train(small_recipe, train_store, run.path, step_count=1)


def test_scores_on_training_samples_are_marked_in_every_format(run, store, tmp_path):
    scores = evaluate(store, run.weights_path, 8, save=tmp_path / "saved.npz")
    assert scores["samples_trained_on"] == 5 and score_predictions(store, tmp_path / "saved.npz") == scores
    for _, format_scores in SCORE_FORMATS.values():
        assert "NOT A TEST SCORE: 5 of 8 samples" in format_scores(scores)
    assert "model, on training samples &" in SCORE_FORMATS["latex"][1](scores)
    held_out_scores = evaluate(store, "lcp-tiny", 2)
    assert (held_out_scores["samples_trained_on"], held_out_scores["title"]) == (0, "synthetic data")


def test_pretrained_model_recognizes_its_training_seed(tmp_path):
    assert evaluate(generate_store(tmp_path, 2, seed=2024001, workers=1), "lcp-tiny")["samples_trained_on"] == 2


def test_training_samples_are_inherited_through_init(run, small_recipe, store, train_store, tmp_path, capsys):
    custom_store = write_samples(tmp_path / "custom", store[10:14], store.objects.values())
    tuned_run = RunDirectory(tmp_path / "tuned")
    for _ in range(2):  # the second call resumes, and writes the weights again
        train(
            small_recipe, custom_store, tuned_run.path, val=train_store, init=run.weights_path, steps=1, ema_decay=0.5
        )
        assert "NOT A TEST SCORE: 5 of the 5 validation samples" in capsys.readouterr().out
        assert [evaluate(x, tuned_run.weights_path)["samples_trained_on"] for x in (train_store, custom_store)] == [
            5,
            4,
        ]
    assert tuned_run.read_log()[-1]["val_samples_trained_on"] == 5


def test_ablation_rejects_partial_overlap(store, tmp_path):
    stores = [write_samples(tmp_path / str(x), store[x : x + 3], store.objects.values()) for x in (0, 2)]
    with pytest.raises(InputError, match=r"same samples .* \(1 of its 3\)"):
        ablate("classroom", *stores, tmp_path / "out")
