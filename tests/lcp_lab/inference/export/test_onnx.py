import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import lcp_core
from lcp_core.errors import InputError
from lcp_lab import Estimator
from lcp_lab.inference.export.onnx import export
from lcp_lab.inference.runtime import openvino
from lcp_lab.inference.runtime.backend import build_backend
from lcp_lab.inference.weights.io import Weights
from tests.backends import assert_matches_eager, make_inputs

pytest.importorskip("openvino")

CORE_DIRECTORY = Path(lcp_core.__file__).parent
HAND_OUTPUTS = ("rotations", "shape", "points_px", "box_px")
OUTPUT_NAMES = {
    "box-free": {f"{side}.{name}" for side in ("right", "left") for name in HAND_OUTPUTS},
    "plus": {f"hand.{name}" for name in (*HAND_OUTPUTS, "confidence_logits", "class_logits")}
    | {f"object.{name}" for name in ("points_px", "box_px", "class_logits", "parts", "object_coordinates")},
}
TELEMETRY_SCRIPT = """
import sys

def block_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request"):
        print(event, arguments)
        raise OSError

sys.addaudithook(block_network)
from lcp_lab.inference.export.quantize import quantize_graph
from lcp_lab.inference.runtime.openvino import convert_traced_graph, fold_constants
from lcp_lab.inference.runtime.trace import trace_and_optimize
import numpy as np, openvino as ov, torch

traced = trace_and_optimize(lambda x, conv=torch.nn.Conv2d(3, 4, 1): {"y": conv(x)}, torch.ones(1, 3, 4, 4))
graph = fold_constants(convert_traced_graph(*traced))
ov.compile_model(quantize_graph(graph, [[np.ones((1, 3, 4, 4), np.float32)]]), "CPU")
print("done")
"""


@pytest.fixture(scope="module")
def int8_export(untrained_weights, small_store, tmp_path_factory):
    return export(untrained_weights["cfm"], tmp_path_factory.mktemp("exports") / "ünï cfm", int8=small_store)


@pytest.mark.parametrize("name", ["box-free", "plus"])
def test_export_matches_eager_and_has_documented_outputs(untrained_weights, name, tmp_path):
    directory = export(untrained_weights[name], tmp_path)
    assert_matches_eager(build_backend(Weights.load(directory)), untrained_weights[name])
    graph = openvino.read_onnx_graph(directory / "network.onnx")
    assert {port.any_name for port in graph.outputs} == OUTPUT_NAMES[name]


def test_onnx_has_dynamic_batch_size_and_no_local_paths(untrained_weights, int8_export):
    images, boxes_px = make_inputs(untrained_weights["cfm"], 3)
    onnx_path = int8_export / "network.onnx"
    network = openvino.get_openvino_core().compile_model(onnx_path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    actual = network({"images": images, **{f"{name}_box_px": box.astype(np.float32) for name, box in boxes_px.items()}})
    expected = build_backend(untrained_weights["cfm"])(images, boxes_px)
    np.testing.assert_allclose(actual["hand.rotations"], expected["hand"].rotations[-1], atol=1e-4)
    np.testing.assert_allclose(actual["object.points_px"], expected["object"].points_px[-1], atol=1e-3)
    assert os.fsencode(CORE_DIRECTORY) not in onnx_path.read_bytes()


def test_estimator_runs_int8_export(untrained_weights, small_store, int8_export):
    def predict_relative_joints_m(estimator):
        results = [estimator(sample.image, **estimator.arguments_from(sample)) for sample in small_store]
        joints_m = np.array([result.hands[0].joints_cam_m for result in results])
        return joints_m - joints_m[:, :1]

    expected_m = predict_relative_joints_m(Estimator(untrained_weights["cfm"]))
    actual_m = predict_relative_joints_m(Estimator.load(int8_export, "cpu"))
    assert 1e-6 < np.abs(actual_m - expected_m).mean() < 0.25 * np.abs(expected_m - expected_m.mean(0)).mean()


def test_export_rejects_other_crop_size(int8_export):
    with pytest.raises(InputError, match="crops of 64 px, not 96"):
        build_backend(Weights.load(int8_export))(np.zeros((1, 96, 96, 3), np.uint8), {"hand": np.ones((1, 4))})


def test_corrupt_incomplete_or_newer_export_is_rejected(int8_export, tmp_path):
    directory = shutil.copytree(int8_export, tmp_path / "copy")
    (directory / "int8.bin").write_bytes((directory / "int8.bin").read_bytes()[:-1])
    with pytest.raises(InputError, match=r"int8\.bin .*checksum"):
        Weights.load(directory)
    (directory / "int8.bin").unlink()
    with pytest.raises(InputError, match=r"int8\.bin is missing"):
        Weights.load(directory)
    (directory / "export.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="newer release"):
        Weights.load(directory)


def test_export_is_atomic_and_overwrites_nothing(untrained_weights, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("user data")
    for existing_path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(InputError, match="already exists"):
            export(untrained_weights["cfm"], existing_path)
    monkeypatch.setattr(torch.onnx, "export", lambda *_, **__: sys.exit())
    with pytest.raises(SystemExit):
        export(untrained_weights["cfm"], tmp_path / "new")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_export_writes_only_inside_existing_directory(untrained_weights, tmp_path, monkeypatch):
    """A mount point has lost+found, and can be neither deleted nor the target of a rename from its parent."""
    for name in ("lost+found", ".partial-killed"):
        (tmp_path / "mount" / name).mkdir(parents=True)
    os.utime(tmp_path, (0, 0))  # creating or deleting an entry would update it
    monkeypatch.setattr("lcp_lab.inference.export.onnx._serialize_onnx", lambda _: b"graph")
    directory = export(untrained_weights["cfm"], tmp_path / "mount")
    names = sorted(path.name for path in directory.iterdir())
    assert names == ["export.json", "lost+found", "network.onnx", "weights.safetensors"]
    assert tmp_path.stat().st_mtime == 0 and Weights.load(directory).backend_config.export


def test_missing_fast_extra_is_named(untrained_weights, int8_export, tmp_path, monkeypatch):
    monkeypatch.setattr(openvino, "find_spec", lambda _: None)
    for attempt in (lambda: Estimator.load(int8_export), lambda: export(untrained_weights["cfm"], tmp_path)):
        with pytest.raises(InputError, match=r"^[^\n]*`fast` extra[^\n]*$"):
            attempt()


def test_openvino_and_nncf_send_no_telemetry(tmp_path):
    """Use a subprocess, since both disable telemetry under pytest and in CI anyway."""
    process = subprocess.run(
        [sys.executable, "-c", TELEMETRY_SCRIPT],
        env={"HOME": str(tmp_path), "PATH": os.defpath},
        cwd=CORE_DIRECTORY.parent,
        capture_output=True,
        text=True,
    )
    assert (process.stdout, process.stderr) == ("done\n", "")
    assert not list(tmp_path.iterdir())
