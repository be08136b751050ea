"""Runs in several processes, and runs that are killed."""

import json
import multiprocessing
import random
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from data_prep.io import files
from lcp_core.errors import InputError
from lcp_lab import evaluate, train
from lcp_lab.inference.weights.io import DetectorWeights, read_weights_file
from lcp_lab.training.distributed import DistributedContext
from lcp_lab.training.run import RunDirectory
from tests.lcp_lab.training import torchrun_worker


def test_two_processes_match_single_process_gradient_and_scores(store, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*torchrun, "--nproc-per-node", "2", torchrun_worker.__file__, store.path, tmp_path]
    subprocess.run(command, check=True, timeout=900)
    expected_gradient = torchrun_worker.compute_gradient(store, DistributedContext(torch.device("cpu")))
    expected_scores = evaluate(store, limit=11, device="cpu")
    for rank in (0, 1):
        for name, gradient in load_file(tmp_path / f"{rank}.safetensors").items():
            print(name, error := (gradient - expected_gradient).norm() / expected_gradient.norm())
            assert error < 1e-5
        scores = json.loads((tmp_path / f"{rank}.json").read_text())
        assert (scores["hands"], scores["objects_scored"]) == (11, expected_scores["objects_scored"])
        assert scores["mpjpe_mm"] == pytest.approx(expected_scores["mpjpe_mm"], abs=1e-3)


def test_launch_trains_validates_and_propagates_errors(small_recipe, store, tmp_path):
    logs = []
    recipe = replace(small_recipe, loss=replace(small_recipe.loss, joints_2d=0))  # an untrained head must not stall DDP
    weights = train(recipe, store, tmp_path, processes=2, device="cpu", val=store, on_log=logs.append)
    assert logs[-1][-1]["step"] == 6
    assert logs[-1][-1]["val_mpjpe_mm"] == pytest.approx(evaluate(store, weights)["mpjpe_mm"], abs=0.01)
    with pytest.raises(InputError, match="seed was 0, now 1"):
        train(recipe, store, tmp_path, processes=2, device="cpu", seed=1)


def test_detector_trains_in_two_processes(store, tmp_path):
    settings = {"pretrained": False, "batch_size": 8, "step_count": 3, "patch_size_px": 64, "view.size_px": 64}
    assert isinstance(train("hand-detector", store, tmp_path, processes=2, device="cpu", **settings), DetectorWeights)


def train_and_report_checkpoints(recipe, store, directory, sender):
    def report_checkpoint(log):
        if log[-1]["step"] % 2 == 0:  # the log also has records between checkpoints
            sender.send(None)

    torch.set_num_threads(1)
    train(recipe, store, directory, step_count=90, checkpoint_every=2, device="cpu", on_log=report_checkpoint)


def test_run_killed_20_times_matches_uninterrupted_run(small_recipe, store, tmp_path):
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("starting 20 interpreters without a fork server would take minutes")
    context, rng = multiprocessing.get_context("forkserver"), random.Random(0)
    context.set_forkserver_preload(["lcp_lab.training.train", "timm", "torch._dynamo"])
    killed_run, uninterrupted_run = RunDirectory(tmp_path / "killed"), RunDirectory(tmp_path / "uninterrupted")

    def start_run(run):
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=train_and_report_checkpoints, args=(small_recipe, store, run.path, sender))
        process.start()
        sender.close()
        return process, receiver

    partial_checkpoint_count = 0
    for index in range(20):
        process, receiver = start_run(killed_run)
        if index % 5 == 4:  # during start-up and resumption
            time.sleep(rng.uniform(0, 0.3))
        else:
            receiver.recv()
            if index % 5 < 2:  # while a checkpoint is being written
                while process.is_alive() and not any(killed_run.path.glob(f"{files.PARTIAL_FILE_PREFIX}*")):
                    pass
            else:
                time.sleep(rng.uniform(0, 0.1))
        assert process.is_alive()
        process.kill()
        process.join()
        partial_checkpoint_count += any(killed_run.path.glob(f"{files.PARTIAL_FILE_PREFIX}*.safetensors"))
    assert (
        killed_run.read_log()[-1]["step"] >= 32
    )  # 16 processes each added a checkpoint, so none restarted from step 0
    assert partial_checkpoint_count and not killed_run.weights_path.exists()
    print(f"{partial_checkpoint_count} kills left a partial checkpoint")

    for process, _receiver in [start_run(killed_run), start_run(uninterrupted_run)]:
        process.join()
        assert process.exitcode == 0
    assert killed_run.weights_path.read_bytes() == uninterrupted_run.weights_path.read_bytes()
    assert [record["loss"] for record in killed_run.read_log()] == [
        record["loss"] for record in uninterrupted_run.read_log()
    ]
    assert not any(killed_run.path.glob(f"{files.PARTIAL_FILE_PREFIX}*"))


def test_corrupt_shard_in_loader_worker_exits_without_traceback(store, tmp_path):
    store_path = shutil.copytree(store.path, tmp_path / "store")
    (store_path / "shard-00000.arrow").write_bytes(b"truncated")
    command = [sys.executable, "-m", "lcp_lab", "train", "lcp-tiny", "--no-pretrained", "--workers", "1"]
    command += ["--data", store_path, "--out", tmp_path / "run"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 1 and "shard-00000.arrow is corrupt" in result.stderr
    assert "Traceback" not in result.stderr


def test_interrupt_saves_checkpoint_of_two_processes(small_recipe, store, tmp_path, capfd):
    def interrupt_run(log):
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(small_recipe, store, tmp_path, processes=2, device="cpu", step_count=10_000, on_log=interrupt_run)
    step = read_weights_file(RunDirectory(tmp_path).checkpoint_path)[1]["step"]
    assert f"saved at step {step};" in capfd.readouterr().out
