"""Convergence, checkpoints, resumption and failures of a run in one process."""

import errno
import json
import os
import shutil
import signal
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from data_prep.io import files
from data_prep.loading.config import Augmentation
from data_prep.synthetic.generate import generate_store
from lcp_core import LCP
from lcp_core.errors import InputError
from lcp_core.extensions.auxiliary_loss import AuxiliaryLoss
from lcp_core.hand.open_hand import open_hand
from lcp_lab import evaluate, train
from lcp_lab.inference.weights.io import Weights
from lcp_lab.training.recipes import LCP_TINY_RECIPE
from lcp_lab.training.run import RunDirectory


def read_weights_bytes(run_directory):
    return (run_directory / "weights.safetensors").read_bytes()


def test_model_overfits_16_samples(tmp_path):
    store = generate_store(tmp_path / "store", 16, seed=5)
    settings = {"augment": Augmentation(), "pretrained": False, "batch_size": 16, "learning_rate": 4e-3}
    scores = evaluate(store, train(LCP_TINY_RECIPE, store, tmp_path / "run", step_count=250, **settings))
    print(scores["mpjpe_mm"], scores["add_s_percent"], scores["objects_scored"])
    assert scores["mpjpe_mm"] < 5 and scores["add_s_percent"] == 100 and scores["objects_scored"] >= 8


@pytest.mark.parametrize(
    ("signal_number", "optimizer", "worker_count"), [(signal.SIGINT, "muon", 0), (signal.SIGTERM, "adamw", 1)]
)
def test_signal_saves_checkpoint_and_resume_is_exact(
    signal_number, optimizer, worker_count, small_recipe, store, tmp_path, capsys
):
    recipe, loss, calls = replace(small_recipe, optimizer=optimizer), AuxiliaryLoss(open_hand(), small_recipe.loss), []

    def compute_loss_and_interrupt(output, targets):
        calls.append(None)
        if len(calls) == 3:
            signal.raise_signal(signal_number)
        return loss(output, targets)

    previous_handler, directory = signal.getsignal(signal_number), tmp_path / "interrupted"
    with pytest.raises(KeyboardInterrupt):
        train(recipe, store, directory, loss=compute_loss_and_interrupt, workers=worker_count)
    assert signal.getsignal(signal_number) == previous_handler and not (directory / "weights.safetensors").exists()
    train(recipe, store, directory, loss=compute_loss_and_interrupt)
    assert "resumed at step 3" in capsys.readouterr().out and len(calls) == 6
    train(recipe, store, tmp_path / "uninterrupted")
    assert read_weights_bytes(directory) == read_weights_bytes(tmp_path / "uninterrupted")


def test_full_disk_names_file_and_keeps_last_checkpoint(small_recipe, store, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_disk(log):
        monkeypatch.setattr(os, "fsync", raise_disk_full)

    with pytest.raises(OSError, match=r"No space left.*checkpoint\.safetensors"):
        train(small_recipe, store, tmp_path, checkpoint_every=2, on_log=fill_disk)
    monkeypatch.undo()
    assert not list(tmp_path.glob(f"{files.PARTIAL_FILE_PREFIX}*"))
    train(small_recipe, store, tmp_path, checkpoint_every=2)
    assert [record["step"] for record in RunDirectory(tmp_path).read_log()] == [2, 4, 6]


@pytest.mark.parametrize("add_nan", [lambda x: x * torch.nan, lambda x: (0 * x).sqrt()], ids=["loss", "gradient"])
def test_non_finite_step_stops_run_and_is_not_saved(add_nan, small_recipe, store, tmp_path):
    loss, calls = AuxiliaryLoss(open_hand(), small_recipe.loss), []

    def compute_diverging_loss(output, targets):
        calls.append(None)
        return {name: add_nan(term) if len(calls) == 4 else term for name, term in loss(output, targets).items()}

    with pytest.raises(InputError, match=r"finite by step 4.*last good state"):
        train(small_recipe, store, tmp_path, loss=compute_diverging_loss, checkpoint_every=2)
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "checkpoint.safetensors").values())


def test_resume_rejects_other_settings_data_or_concurrent_process(small_recipe, store, tmp_path):
    directory = tmp_path / "run"
    train(small_recipe, store, directory, step_count=1)
    expected = read_weights_bytes(directory)
    for change, message in [
        ({"learning_rate": 0.5}, "learning_rate was 0.002, now 0.5"),
        ({"model": LCP.from_config(small_recipe.model, False)}, "custom_model was None"),
        ({"init": "lcp-tiny"}, "init was None"),
        ({"data": generate_store(tmp_path / "other", 2, seed=1)}, "seed was 77, now 1"),
    ]:
        with pytest.raises(InputError, match=message):
            train(small_recipe, **{"data": store, "out": directory, "step_count": 1} | change)
    with files.lock_directory(directory), pytest.raises(InputError, match="another process"):
        train(small_recipe, store, directory, step_count=1)
    assert read_weights_bytes(directory) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("checkpoint.safetensors", "truncated", r"checkpoint\.safetensors is corrupt"),
        ("run.json", "[]", r"run\.json is corrupt"),
        ("run.json", json.dumps({"format_version": 99}), r"run\.json has format 99"),
    ],
)
def test_unreadable_file_is_named_and_run_does_not_restart(name, content, message, small_recipe, store, tmp_path):
    train(small_recipe, store, tmp_path, step_count=1)
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        train(small_recipe, store, tmp_path, step_count=1)


def test_custom_model_weights_load_only_with_that_model(small_recipe, store, tmp_path):
    def build_custom_model():
        model = LCP.from_config(small_recipe.model, pretrained=False)
        return LCP(model.backbone, list(model.branches.values()))

    trained_weights = train(small_recipe, store, tmp_path, model=build_custom_model(), step_count=2)
    with pytest.raises(InputError, match="custom model"):
        Weights.load(tmp_path / "weights.safetensors")
    loaded_weights = Weights.load(tmp_path / "weights.safetensors", build_custom_model())
    assert evaluate(store, loaded_weights, 8) == evaluate(store, trained_weights, 8)


def test_modified_preset_is_saved_as_custom_model(small_recipe, store, tmp_path):
    unmodified_model, modified_model = (LCP.from_config(small_recipe.model, pretrained=False) for _ in range(2))
    modified_model.branches["hand"].region_layers[0].feed_forward[1] = torch.nn.GELU()
    train(small_recipe, store, tmp_path / "unmodified", model=unmodified_model, step_count=1)
    train(small_recipe, store, tmp_path / "modified", model=modified_model, step_count=1)
    assert Weights.load(tmp_path / "unmodified/weights.safetensors").model.config == small_recipe.model
    with pytest.raises(InputError, match="custom model"):
        Weights.load(tmp_path / "modified/weights.safetensors")
    loaded_weights = Weights.load(tmp_path / "modified/weights.safetensors", modified_model)
    assert evaluate(store, modified_model, 4, view=small_recipe.view) == evaluate(store, loaded_weights, 4)


def test_checkpoint_is_saved_when_validation_fails(small_recipe, store, tmp_path):
    validation_path = shutil.copytree(store.path, tmp_path / "val")
    (validation_path / "shard-00000.arrow").write_bytes(b"truncated")
    with pytest.raises(InputError, match="corrupt"):
        train(small_recipe, store, tmp_path / "run", val=validation_path, checkpoint_every=2)
    assert (tmp_path / "run/checkpoint.safetensors").exists()
