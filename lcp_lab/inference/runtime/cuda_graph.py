"""The CUDA graph backend. For a few crops, launching the kernels one by one takes longer than running them."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from numpy import ndarray
from torch import Tensor

from lcp_core.model.lcp import Output
from lcp_core.presets import LCP
from lcp_lab.inference.runtime.trace import (
    COMPILE_LOCK,
    BoxArrays,
    FlatOutputNetwork,
    trace_and_optimize,
    unflatten_output,
)

MAX_BATCH_SIZE, WARMUP_RUN_COUNT = 8, 3


class _GraphKey(NamedTuple):
    batch_size: int
    size_px: int
    box_names: tuple[str, ...]
    branches: tuple[str, ...]


class CudaGraphBackend:
    """Captures a graph for each batch size that is a power of two. On a CPU, for tests, it runs them uncaptured.

    Args:
        half: Trace under float16 autocast.
        compile: Pass each traced graph through `torch.compile`.
    """

    def __init__(self, model: LCP, half: bool = False, compile: bool = False) -> None:
        self.model, self.half, self.compile = model, half, compile
        self.graphs: dict[_GraphKey, _CapturedGraph] = {}

    def __call__(self, images: ndarray, boxes_px: BoxArrays, branches: tuple[str, ...]) -> Output:
        chunks = []
        for start in range(0, len(images), MAX_BATCH_SIZE):
            inputs = [array[start : start + MAX_BATCH_SIZE] for array in (images, *boxes_px.values())]
            if (key := _make_graph_key(inputs[0], boxes_px, branches)) not in self.graphs:
                with COMPILE_LOCK:
                    if key not in self.graphs:  # another thread may have captured it during the wait
                        self.graphs[key] = self._capture_graph(key)
            chunks.append(self.graphs[key](inputs))
        return unflatten_output({name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}, boxes_px)

    def is_compiled(self, images: ndarray, boxes_px: BoxArrays, branches: tuple[str, ...]) -> bool:
        return _make_graph_key(images[:MAX_BATCH_SIZE], boxes_px, branches) in self.graphs

    def _capture_graph(self, key: _GraphKey) -> _CapturedGraph:
        network = FlatOutputNetwork(self.model, key.box_names, key.branches)
        inputs = network.make_example_inputs(key.batch_size, key.size_px)
        with torch.autocast(self.model.mean.device.type, torch.float16, enabled=self.half):
            traced_network, output_names = trace_and_optimize(network, *inputs)
        return _CapturedGraph(
            torch.compile(traced_network, dynamic=False) if self.compile else traced_network, inputs, output_names
        )


def _make_graph_key(images: ndarray, boxes_px: BoxArrays, branches: tuple[str, ...]) -> _GraphKey:
    return _GraphKey(1 << (len(images) - 1).bit_length(), images.shape[1], tuple(boxes_px), branches)


class _CapturedGraph:
    """Reads from static `input_buffers`, and concatenates the outputs so that one copy transfers them to the host."""

    def __init__(
        self, network: Callable[..., Sequence[Tensor]], input_buffers: Sequence[Tensor], output_names: list[str]
    ) -> None:
        self.network, self.input_buffers, self.output_names = network, input_buffers, output_names
        self.buffer_lock = threading.Lock()
        self.replay: Callable[[], None] = self._run_network
        if input_buffers[0].is_cuda:
            with torch.cuda.device(input_buffers[0].device):
                graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
                torch.cuda.synchronize()
                with torch.cuda.stream(stream):
                    for _ in range(WARMUP_RUN_COUNT):
                        self._run_network()
                torch.cuda.synchronize()
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    self._run_network()
            self.replay = graph.replay

    @torch.no_grad()
    def _run_network(self) -> None:
        outputs = self.network(*self.input_buffers)
        self.output_shapes = [output.shape[1:] for output in outputs]
        self.output_buffer = torch.cat([output.float().flatten(1) for output in outputs], 1)

    def __call__(self, inputs: Sequence[ndarray]) -> dict[str, Tensor]:
        with self.buffer_lock:
            for buffer, array in zip(self.input_buffers, inputs, strict=True):
                buffer[: len(array)].copy_(torch.from_numpy(array).to(buffer.dtype))
            self.replay()
            flat_outputs = self.output_buffer[: len(inputs[0])].cpu()
        outputs = flat_outputs.split([shape.numel() for shape in self.output_shapes], 1)
        return {
            name: output.unflatten(1, shape)
            for name, output, shape in zip(self.output_names, outputs, self.output_shapes, strict=True)
        }
