"""Threads that share an estimator, a backend or an output directory get the results of a serial run."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from lcp_lab import Estimator
from lcp_lab.inference.runtime.backend import LazyCompiledBackend, accelerated
from lcp_lab.inference.runtime.cuda_graph import CudaGraphBackend
from lcp_lab.inference.runtime.device import disable_tf32
from tests.backends import empty_cache, make_inputs, small_store, untrained_weights  # noqa: F401
from tests.image_samples import get_single, render_landscape_grasp

THREAD_COUNT = 8


def run_in_threads(function):
    """Call `function` with the index of each thread, all at the same time, and return the results."""
    barrier = threading.Barrier(THREAD_COUNT, timeout=60)

    def wait_and_call(index):
        barrier.wait()
        return function(index)

    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        return list(executor.map(wait_and_call, range(THREAD_COUNT)))


def test_200_saves_from_eight_threads_equal_serial_saves(estimator, tmp_path):
    result = estimator(render_landscape_grasp().image)
    hand = get_single(result.hands)

    def save_scenes(index, directory):
        """Save 25 scenes, each with another vertex offset, and return their contents."""
        paths = [directory / f"{index}-{offset}.{'glb' if offset % 2 else 'obj'}" for offset in range(25)]
        for offset, path in enumerate(paths):
            moved_hand = replace(hand, vertices_cam_m=hand.vertices_cam_m + np.array([index, offset, 0]) / 100)
            replace(result, hands=[moved_hand]).save_scene(path)
        return [path.read_bytes() for path in paths]

    expected = [save_scenes(index, tmp_path / "serial") for index in range(THREAD_COUNT)]
    assert len({content for contents in expected for content in contents}) == 200
    assert run_in_threads(lambda index: save_scenes(index, tmp_path / "threads")) == expected
    assert len(list((tmp_path / "threads").iterdir())) == 200


def test_threads_share_fast_estimator_on_cold_cache(estimator):
    pytest.importorskip("openvino")
    image, fast_estimator = render_landscape_grasp().image, Estimator(accelerated(estimator.weights, 0))
    for index, result in enumerate(run_in_threads(lambda index: fast_estimator(image[:, 4 * index :]))):
        expected_hand = get_single(fast_estimator(image[:, 4 * index :]).hands)
        np.testing.assert_allclose(get_single(result.hands).joints_px, expected_hand.joints_px, atol=0.05)


def test_threads_do_not_share_cuda_graph_buffers(untrained_weights):  # noqa: F811
    weights = untrained_weights["cfm"]
    backend = LazyCompiledBackend(weights.model, CudaGraphBackend(weights.model), 0)
    images, boxes_px = make_inputs(weights, THREAD_COUNT)

    def predict_points(index):
        inputs = images[[index]], {name: box_px[[index]] for name, box_px in boxes_px.items()}
        return [backend(*inputs)["hand"].points_px for _ in range(5)]

    torch.testing.assert_close(run_in_threads(predict_points), list(map(predict_points, range(THREAD_COUNT))))


def test_tf32_stays_disabled_until_last_overlapping_call_ends(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    contexts, settings = [disable_tf32(), disable_tf32()], []
    for context in contexts:
        context.__enter__()
    for context in contexts:
        context.__exit__(None, None, None)
        settings.append(torch.backends.cudnn.allow_tf32)
    assert settings == [False, True]
