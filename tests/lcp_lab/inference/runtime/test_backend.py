import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from lcp_core.errors import InputError
from lcp_lab.inference.runtime import openvino
from lcp_lab.inference.runtime.backend import (
    LazyCompiledBackend,
    TorchBackend,
    accelerated,
    build_backend,
    build_detector_backend,
)
from lcp_lab.inference.weights.io import BackendConfig, DetectorWeights
from tests.backends import assert_matches_eager, make_inputs

pytest.importorskip("openvino")

PLUS_MAPS = {"parts", "object coordinates"}


def test_backends_disable_tf32_and_restore_it(untrained_weights):
    weights, tf32_flags = untrained_weights["plus"], []

    def record_tf32(*_):
        tf32_flags.append(torch.backends.cudnn.allow_tf32)

    with weights.model.register_forward_pre_hook(record_tf32):
        TorchBackend(weights.model)(*make_inputs(weights, 1))
    LazyCompiledBackend(weights.model, record_tf32, warmup_s=0)(*make_inputs(weights, 1))
    assert tf32_flags == [False, False] and torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("name", ["cfm", "two-hands", "plus", "plus-object-backbone"])
def test_openvino_matches_eager(untrained_weights, name):
    weights, is_plus = untrained_weights[name], name.startswith("plus")
    backend = build_backend(accelerated(weights, 0))
    assert set(assert_matches_eager(backend, weights).maps) == (PLUS_MAPS if is_plus else set())
    if name == "cfm":  # the hand's mask is the union of the boxes that are given
        assert list(assert_matches_eager(backend, weights, 1, box_names=["hand"]).branches) == ["hand"]
        assert len(backend(*make_inputs(weights, 1), need_weights=True)["hand"].attention) == 2
    if is_plus:
        assert not assert_matches_eager(backend, weights, 1, branches=("hand",)).maps
        assert set(assert_matches_eager(backend, weights, 1, branches=("object",)).maps) == PLUS_MAPS
        assert "object heatmaps" not in build_backend(weights)(*make_inputs(weights, 1), ("hand",)).maps


def test_openvino_detector_matches_eager_at_any_shape(small_store, tmp_path):
    network = DetectorWeights.load("hand-detector").network
    eager_backend, compiled_backend = (
        build_detector_backend(network),
        build_detector_backend(network, accelerate=True, warmup_s=0),
    )
    for height, width in (96, 96), (32, 64):
        images = np.ascontiguousarray(small_store[0].image[None, :height, :width])
        torch.testing.assert_close(compiled_backend(images), eager_backend(images), atol=1e-4, rtol=0)
    assert len(list(tmp_path.glob("cache/compiled/*.blob"))) == 1


def test_compilation_is_deferred_cached_and_repeated_after_corruption(untrained_weights, tmp_path, monkeypatch):
    weights, conversions, convert = untrained_weights["box-free"], [], openvino.convert_to_openvino
    monkeypatch.setattr(openvino, "convert_to_openvino", lambda *args: conversions.append(args) or convert(*args))
    backend = build_backend(accelerated(weights, 1e-6))
    assert len(backend(*make_inputs(weights, 1))["left"].shape) == 2 and not conversions
    assert_matches_eager(backend, weights, 1)
    assert_matches_eager(build_backend(accelerated(weights, 60)), weights, 1)
    assert len(conversions) == 1

    (blob_path,) = (tmp_path / "cache/compiled").iterdir()
    content = bytearray(blob_path.read_bytes())
    content[len(content) // 2] ^= 1
    blob_path.write_bytes(content)
    assert_matches_eager(build_backend(accelerated(weights, 0)), weights, 1)
    assert len(conversions) == 2


def test_accelerated_configures_realtime_weights_too(untrained_weights):
    weights = accelerated(replace(untrained_weights["plus"], realtime_weights=untrained_weights["cfm"]), patience_s=3)
    expected = BackendConfig(accelerate=True, warmup_s=3)
    assert weights.backend_config == weights.realtime_weights.backend_config == expected


def test_half_precision_needs_cuda(untrained_weights):
    with pytest.raises(InputError, match="CUDA device"):
        accelerated(untrained_weights["cfm"], half=True)


def test_accelerated_is_identity_without_openvino(untrained_weights, monkeypatch):
    monkeypatch.setattr(openvino, "find_spec", lambda _: None)
    assert accelerated(untrained_weights["cfm"]) is untrained_weights["cfm"]


def test_sigint_is_handled_after_two_backends_are_freed():
    script = """
import gc, signal, numpy as np
from lcp_lab.inference.runtime import build_detector_backend
from lcp_lab.inference.weights import DetectorWeights
backends = [build_detector_backend(DetectorWeights.load("hand-detector").network, True, 0) for _ in range(2)]
[backend(np.zeros((1, 64, 64, 3), np.uint8)) for backend in backends]
while backends:
    del backends[0]
    gc.collect()
signal.signal(signal.SIGINT, lambda *_: print("handled"))
signal.raise_signal(signal.SIGINT)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (0, "handled\n")
