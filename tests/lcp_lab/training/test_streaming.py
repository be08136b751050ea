"""Training on streamed renders, with a time budget and with YCB scans."""

import json
import multiprocessing
import random
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from safetensors.torch import load_file

from data_prep.sample import Part
from data_prep.synthetic.stream import RenderStream
from lcp_core.errors import InputError
from lcp_core.geometry.camera import project_points, transform_points
from lcp_lab import train
from lcp_lab.inference.weights.io import Weights, read_weights_file
from tests.echo_batches import SMALL_PLUS_RECIPE

STREAM_RECIPE = replace(SMALL_PLUS_RECIPE, stream="mixed", store_fraction=0.25, ema_decay=0.9)


def train_and_report_checkpoints(store, directory, sender):
    torch.set_num_threads(1)
    train(
        STREAM_RECIPE,
        store,
        directory,
        step_count=30,
        checkpoint_every=2,
        device="cpu",
        on_log=lambda _: sender.send(None),
    )


def test_killed_streamed_run_matches_uninterrupted_run(store, tmp_path):
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("starting the interpreters without a fork server would take minutes")
    context, rng = multiprocessing.get_context("forkserver"), random.Random(0)
    context.set_forkserver_preload(["lcp_lab.training.train", "timm", "torch._dynamo"])
    resumed_steps = []
    for name, is_killed in (*[("killed", True)] * 5, ("killed", False), ("uninterrupted", False)):
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=train_and_report_checkpoints, args=(store, tmp_path / name, sender))
        process.start()
        sender.close()
        if is_killed:
            receiver.recv()
            time.sleep(rng.uniform(0, 0.15))
            process.kill()
        process.join()
        assert is_killed or process.exitcode == 0
        resumed_steps.append(read_weights_file(tmp_path / name / "checkpoint.safetensors")[1]["step"])
    assert 0 < resumed_steps[0] < resumed_steps[4] < 30
    killed_tensors, uninterrupted_tensors = (
        load_file(tmp_path / name / "weights.safetensors") for name in ("killed", "uninterrupted")
    )
    torch.testing.assert_close(killed_tensors, uninterrupted_tensors, rtol=0, atol=0)


def test_time_budget_counts_across_interruptions(tmp_path):
    recipe = replace(STREAM_RECIPE, step_count=None, duration_minutes=0.05)

    def interrupt_run(log):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(recipe, None, tmp_path, checkpoint_every=1, device="cpu", on_log=interrupt_run)
    train(recipe, None, tmp_path, checkpoint_every=1, device="cpu")
    log = (tmp_path / "log.jsonl").read_text()
    elapsed_s = [json.loads(line)["elapsed_s"] for line in log.splitlines()]
    assert elapsed_s == sorted(elapsed_s) and max(elapsed_s[:-1], default=0) < 3 <= elapsed_s[-1]
    weights = (tmp_path / "weights.safetensors").read_bytes()
    train(recipe, None, tmp_path, device="cpu")
    assert (tmp_path / "log.jsonl").read_text() == log and (tmp_path / "weights.safetensors").read_bytes() == weights


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("lcp-plus-tiny",), "at least one store"),
        (("lcp", "--stream", "general"), "no epochs"),
        (("lcp-plus-dino", "--steps", "5", "--minutes", "1"), "one length"),
        (("lcp-plus-dino", "--ycb", "absent"), "absent holds no YCB model"),
        (("lcp-plus-dino", "--stream", "general", "--ycb", "."), "renders no YCB objects"),
        (("lcp-plus-tiny", "--stream", "wild", "--data", "STORE"), "--store-fraction"),
        (("lcp-plus-tiny", "--data", "STORE", "--backgrounds", "."), "add --stream"),
    ],
)
def test_stream_options_without_effect_are_rejected(arguments, message, run_cli, store, tmp_path):
    result = run_cli("train", *(store.path if x == "STORE" else x for x in arguments), "--out", tmp_path / "run")
    assert result.status != 0 and message in result.err and not (tmp_path / "run").exists()


def test_scans_are_rendered_in_mesh_frame_and_saved_as_simple_solids(tmp_path):
    name, center_m = "004_sugar_box", np.array([0.02, -0.01, 0.03])
    mesh = trimesh.creation.box([0.05, 0.09, 0.17]).apply_translation(center_m).subdivide().subdivide().subdivide()
    mesh.export(tmp_path / f"{name}.glb")
    stream = RenderStream("mixed", 0, 96, ycb=tmp_path)
    sample = next(x for index in range(99) if (x := stream[index]).object and x.object.name == name)
    expected_px = project_points(transform_points(sample.object.T_cam_obj, mesh.vertices), sample.K)
    visible_px = np.argwhere(sample.parts == Part.OBJECT)[:, ::-1]
    assert (visible_px >= expected_px.min(0) - 1).all() and (visible_px <= expected_px.max(0) + 1).all()

    train(replace(STREAM_RECIPE, step_count=1), None, tmp_path / "run", ycb=tmp_path, device="cpu")
    objects = Weights.load(tmp_path / "run/weights.safetensors").objects
    assert len(objects) == 11 and len(objects[name].faces) < len(mesh.faces)
    np.testing.assert_allclose(objects[name].keypoints_m[[0, 7]], mesh.bounds, atol=1e-6)
    with pytest.raises(InputError, match=r"data\.stream\.ycb"):
        train(replace(STREAM_RECIPE, step_count=1), None, tmp_path / "run", device="cpu")
