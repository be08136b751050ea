"""The OpenVINO backend, for CPUs. It computes in float32, unless the graph is an int8 export."""

import io
import os
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, fx
lazy import openvino as ov
lazy from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder
lazy from openvino.passes import ConstantFolding, Manager

from lcp_core.errors import InputError
from lcp_core.extensions.hand_detector import DetectorOutput, HandDetectorNetwork
from lcp_core.model.branch import Branch
from lcp_core.model.lcp import Output
from lcp_core.presets import LCP
from lcp_lab.inference.runtime import cache
from lcp_lab.inference.runtime.trace import (
    COMPILE_LOCK,
    BoxArrays,
    FlatOutputNetwork,
    aten,
    get_box_input_names,
    to_float_images,
    trace_and_optimize,
    unflatten_output,
)
from lcp_lab.inference.runtime.winograd import apply_winograd
from lcp_lab.inference.weights.export_manifest import INT8_GRAPH_FILE, ONNX_FILE, ExportManifest

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # NNCF reads it too


def is_openvino_installed() -> bool:
    return find_spec("openvino") is not None


def require_fast_extra(purpose: str, *packages: str) -> None:
    """Raise an `InputError` that names `purpose` unless all `packages` are installed."""
    if not all(map(find_spec, packages)):
        raise InputError(f"{purpose} needs the `fast` extra: in LCP's directory, run pip install -e '.[fast]'")


def get_openvino_core() -> Any:
    """Return the process's only `ov.Core`.

    Each core installs its own signal stack. If two are destroyed out of order, the next Ctrl-C crashes the process.
    """
    with COMPILE_LOCK:  # `lru_cache` alone lets concurrent first calls each create one
        return _create_openvino_core()


@lru_cache(1)
def _create_openvino_core() -> Any:
    return ov.Core()


class OpenVinoBackend:
    """Runs a pose model on OpenVINO."""

    def __init__(self, model: LCP, graph_runner: _GraphRunner) -> None:
        self.model, self.graph_runner = model, graph_runner

    @classmethod
    def from_model(cls, model: LCP) -> Self:
        """Trace and convert `model`, when a compiled graph is first needed and is not cached."""
        load_graph = partial(convert_to_openvino, model)
        return cls(model, _GraphRunner(load_graph, partial(cache.compute_model_fingerprint, model)))

    @classmethod
    def from_export(cls, model: LCP, export: ExportManifest, export_size_px: int) -> Self:
        """Run the int8 graph of `export` if it has one, and otherwise its ONNX. `model` is the exported model."""
        require_fast_extra(f"{export.directory} is an export, and running it", "openvino")

        def load_graph(size_px: int) -> Any:
            if size_px != export_size_px:
                raise InputError(f"{export.directory} was exported for crops of {export_size_px} px, not {size_px}")
            if export.has_int8:
                return get_openvino_core().read_model(export.directory / INT8_GRAPH_FILE)
            return read_onnx_graph(export.directory / ONNX_FILE)

        return cls(model, _GraphRunner(load_graph, lambda: repr(export.checksums)))

    def __call__(self, images: ndarray, boxes_px: BoxArrays, branches: tuple[str, ...]) -> Output:
        inputs = make_graph_inputs(self.model, images, boxes_px, branches)
        return unflatten_output(self.graph_runner(inputs, _make_variant(images, images.shape[1], branches)), boxes_px)

    def is_compiled(self, images: ndarray, boxes_px: BoxArrays, branches: tuple[str, ...]) -> bool:
        return self.graph_runner.is_compiled(_make_variant(images, images.shape[1], branches))


class OpenVinoDetectorBackend:
    """Runs a convolutional hand detector on OpenVINO, on images whose sides are any multiples of 32 pixels."""

    def __init__(self, network: HandDetectorNetwork) -> None:
        self.graph_runner = _GraphRunner(
            lambda _: convert_detector_to_openvino(network), partial(cache.compute_model_fingerprint, network)
        )

    def __call__(self, images: ndarray) -> DetectorOutput:
        return DetectorOutput(**self.graph_runner([images], _make_variant(images)))

    def is_compiled(self, images: ndarray) -> bool:
        return self.graph_runner.is_compiled(_make_variant(images))


class _Variant(NamedTuple):
    """What a graph is compiled for."""

    size_px: int | None
    """None if the image size is dynamic."""
    branches: tuple[str, ...] | None
    """The branches whose outputs are computed, or None for all outputs."""
    is_parallel: bool
    """Whether several crops run concurrently."""


def _make_variant(images: ndarray, size_px: int | None = None, branches: tuple[str, ...] | None = None) -> _Variant:
    return _Variant(size_px, branches, len(images) > 1 and torch.get_num_threads() > 1)


class _GraphRunner:
    """Compiles, caches and runs the variants of a graph.

    Each is compiled for one crop, which is faster than a dynamic batch size. A batch is one request per crop.

    Args:
        load_graph: From a variant's `size_px` to the graph with all outputs. It is called only on a cache miss.
        compute_fingerprint: Returns a hash of all that `load_graph` reads.
    """

    def __init__(self, load_graph: Callable[[Any], Any], compute_fingerprint: Callable[[], str]) -> None:
        self.load_graph, self.compute_fingerprint = load_graph, compute_fingerprint
        self.graphs: dict[int | None, Any] = {}
        self.compiled_models: dict[_Variant, Any] = {}

    def __call__(self, inputs: Sequence[ndarray], variant: _Variant) -> dict[str, Tensor]:
        if variant not in self.compiled_models:
            with COMPILE_LOCK:
                if variant not in self.compiled_models:  # another thread may have compiled it during the wait
                    self.compiled_models[variant] = self._compile_variant(variant)
        compiled_model = self.compiled_models[variant]
        requests = [compiled_model.create_infer_request() for _ in inputs[0]]
        for index, request in enumerate(requests):
            start_request = request.start_async if len(requests) > 1 else request.infer
            start_request([array[index : index + 1] for array in inputs])
        for request in requests:
            request.wait()
        return {
            port.any_name: torch.from_numpy(np.concatenate([request.get_tensor(port).data for request in requests]))
            for port in compiled_model.outputs
        }

    def is_compiled(self, variant: _Variant) -> bool:
        """Return whether `variant` is in memory or in the disk cache."""
        return variant in self.compiled_models or cache.get_blob_path(self._compute_cache_key(variant)).is_file()

    @cached_property
    def _base_digest(self) -> str:
        versions = [version(name) for name in ("openvino", "torch", "timm")]
        cpu_features = sorted(torch.cpu.get_capabilities().items())
        return cache.compute_digest(
            self.compute_fingerprint(), cache.compute_source_fingerprint(), versions, cpu_features
        )

    def _compute_cache_key(self, variant: _Variant) -> str:
        return cache.compute_digest(self._base_digest, variant, torch.get_num_threads())

    def _compile_variant(self, variant: _Variant) -> Any:
        properties = {
            "INFERENCE_PRECISION_HINT": "f32",  # the default is bfloat16 or float16 wherever the CPU has it
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "PERFORMANCE_HINT": "THROUGHPUT" if variant.is_parallel else "LATENCY",
            "ENABLE_CPU_PINNING": False,
        }
        if blob := cache.read_blob(self._compute_cache_key(variant)):
            return get_openvino_core().import_model(io.BytesIO(blob), "CPU", properties)
        if variant.size_px not in self.graphs:
            apply_winograd(graph := self.load_graph(variant.size_px))
            self.graphs[variant.size_px] = graph
        graph = self.graphs[variant.size_px].clone()
        for result, port in zip(graph.get_results(), graph.outputs, strict=True):
            if variant.branches is not None and port.any_name.partition(".")[0] not in variant.branches:
                graph.remove_result(result)
        compiled_model = get_openvino_core().compile_model(graph, "CPU", properties)
        cache.write_blob(self._compute_cache_key(variant), compiled_model.export_model().getvalue())
        return compiled_model


def make_graph_inputs(model: LCP, images: ndarray, boxes_px: BoxArrays, branches: tuple[str, ...]) -> list[ndarray]:
    """Return the inputs of the graph of `model`, which takes every box.

    A box that `boxes_px` lacks gets a placeholder that leaves the mask of Eq. 2 in `branches` unchanged.
    """
    mask_box_names = [name for branch in branches for name in cast(Branch, model.branches[branch]).context_boxes]
    image_box_px = np.tile([0, 0, images.shape[2], images.shape[1]], (len(images), 1))
    placeholder = next((boxes_px[name] for name in mask_box_names if name in boxes_px), image_box_px)
    return [images, *(np.asarray(boxes_px.get(name, placeholder), np.float32) for name in get_box_input_names(model))]


def convert_to_openvino(model: LCP, size_px: int) -> Any:
    """Return the OpenVINO graph of `model` for one crop of side `size_px`."""
    network = FlatOutputNetwork(model)
    traced_network, output_names = trace_and_optimize(network, *network.make_example_inputs(1, size_px))
    return fold_constants(convert_traced_graph(traced_network, output_names))


def convert_detector_to_openvino(network: HandDetectorNetwork) -> Any:
    """Return the OpenVINO graph of the convolutional detector `network` for one image of dynamic size."""
    traced_network, output_names = trace_and_optimize(
        lambda images: network(to_float_images(images))._asdict(), torch.zeros(1, 64, 64, 3, dtype=torch.uint8)
    )
    # The trace has each upsampling's output size, which must become a scale factor.
    for node in traced_network.graph.find_nodes(op="call_function", target=aten.upsample_bilinear2d.default):
        node.target, node.args = aten.upsample_bilinear2d.vec, (node.args[0], None, False, [2.0, 2.0])
    graph = convert_traced_graph(traced_network, output_names)
    graph.reshape([1, -1, -1, 3])
    return fold_constants(graph)


def convert_traced_graph(traced: fx.GraphModule, output_names: Sequence[str]) -> Any:
    """Convert the result of `trace_and_optimize` to an OpenVINO graph."""
    graph = ov.convert_model(TorchFXPythonDecoder(traced))
    for port, name in zip(graph.outputs, output_names, strict=True):
        port.set_names({name})
    return graph


def read_onnx_graph(path: Path) -> Any:
    """Return the OpenVINO graph of the ONNX file `path`, for one crop."""
    graph = get_openvino_core().read_model(path)
    graph.reshape({port: [1, *port.partial_shape[1:]] for port in graph.inputs})
    return fold_constants(graph)


def fold_constants(graph: Any) -> Any:
    """Run OpenVINO's constant folding on `graph` in place, and return it."""
    manager = Manager()
    manager.register_pass(ConstantFolding())
    manager.run_passes(graph)
    return graph
