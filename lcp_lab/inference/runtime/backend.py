"""The `Backend` interface, and the choice of a backend for some weights (docs/export.md)."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import torch
from jaxtyping import UInt8
from numpy import ndarray
from torch import nn

from lcp_core.errors import InputError
from lcp_core.extensions.hand_detector import DetectorOutput, HandDetectorNetwork
from lcp_core.model.lcp import Output
from lcp_core.presets import LCP
from lcp_lab.inference.runtime.cuda_graph import CudaGraphBackend
from lcp_lab.inference.runtime.device import disable_tf32
from lcp_lab.inference.runtime.fusion import BatchNormFuser
from lcp_lab.inference.runtime.openvino import OpenVinoBackend, OpenVinoDetectorBackend, is_openvino_installed
from lcp_lab.inference.runtime.trace import BoxArrays, to_float_images
from lcp_lab.inference.weights.io import DEFAULT_WARMUP_S, BackendConfig, Weights, has_dinov2_encoder

TRACEABLE_PACKAGES = ("lcp_core", "lcp_lab", "timm", "torch")
"""A model with a layer from any other package is not traced: its code is not part of the cache key."""

type Images = UInt8[ndarray, "batch height width 3"]
type DetectorBackend = Callable[[Images], DetectorOutput]


class Backend(Protocol):
    def __call__(
        self, images: Images, boxes_px: BoxArrays, branches: tuple[str, ...] | None = None, need_weights: bool = False
    ) -> Output:
        """Run the network on the crops `images`. A compiled graph returns only the last layer and `EXPORTED_MAPS`.

        Args:
            boxes_px: For the branches that do not predict their own box.
            branches: The branches to run. By default, all that have a box or predict one.
            need_weights: Also return the attention weights. These always come from eager PyTorch.
        """


def accelerated(
    weights: Weights, patience_s: float = DEFAULT_WARMUP_S, *, half: bool = False, compile: bool = False
) -> Weights:
    """Return `weights` configured to run on OpenVINO on a CPU, if it is installed, and as CUDA graphs on a GPU.

    The model must not be modified afterwards. An export, and a model with custom layers, are returned unchanged.

    Args:
        patience_s: The warm-up time. Eager PyTorch runs for this long in total before a graph that is not cached is
            compiled, so that a short job never waits for a conversion.
        half: On a GPU, use float16 instead of float32.
        compile: On a GPU, also use `torch.compile`, which takes about a minute for each batch size.
    """
    if (half or compile) and not weights.model.mean.is_cuda:
        raise InputError("half precision and compiling need a CUDA device")
    if weights.realtime_weights:
        realtime_weights = accelerated(weights.realtime_weights, patience_s, half=half, compile=compile)
        weights = replace(weights, realtime_weights=realtime_weights)
    if weights.backend_config.export or not _can_accelerate(weights.model):
        return weights
    warmup_s = 0 if half or compile else patience_s
    return replace(weights, backend_config=BackendConfig(True, half, compile, warmup_s))


def build_backend(weights: Weights) -> Backend:
    """Return the backend that `weights.backend_config` selects. It holds the compiled graphs, so reuse it."""
    model, config = weights.model, weights.backend_config
    if config.export:
        return LazyCompiledBackend(model, OpenVinoBackend.from_export(model, config.export, weights.view.size_px), 0)
    if not (config.accelerate and _can_accelerate(model)):
        return TorchBackend(model)
    if model.mean.is_cuda:
        return LazyCompiledBackend(model, CudaGraphBackend(model, config.half, config.compile), config.warmup_s)
    return LazyCompiledBackend(model, OpenVinoBackend.from_model(model), config.warmup_s)


def build_detector_backend(
    network: HandDetectorNetwork, accelerate: bool = False, warmup_s: float = DEFAULT_WARMUP_S
) -> DetectorBackend:
    """Return a function that runs `network` on images whose sides are multiples of 32 pixels.

    With `accelerate`, a convolutional detector on a CPU moves to OpenVINO after `warmup_s`. A CUDA graph or a traced
    transformer takes one input shape, and a detector's images have many, so those stay in eager PyTorch.
    """
    run_eagerly = partial(_run_detector, network, BatchNormFuser())
    supports_any_shape = _get_device(network).type == "cpu" and not has_dinov2_encoder(network)
    if accelerate and supports_any_shape and _can_accelerate(network):
        return _LazyCompiledFunction(run_eagerly, OpenVinoDetectorBackend(network), warmup_s)
    return run_eagerly


class TorchBackend:
    """Runs `model` in eager PyTorch, which returns every layer and every map."""

    def __init__(self, model: LCP) -> None:
        self.model, self.fuser = model, BatchNormFuser()

    @torch.no_grad()
    @disable_tf32()
    def __call__(
        self, images: Images, boxes_px: BoxArrays, branches: tuple[str, ...] | None = None, need_weights: bool = False
    ) -> Output:
        pixels, model = _to_network_input(images, self.model.mean.device), self.fuser.fuse_backbone(self.model)
        boxes = {name: pixels.new_tensor(box) for name, box in boxes_px.items()}
        # The `forward` of a custom model may have no `branches` parameter.
        return model(pixels, boxes, need_weights, **({} if branches is None else {"branches": branches}))


class LazyCompiledBackend:
    """Runs `model` in eager PyTorch for the first `warmup_s` of its work, and then on `compiled_backend`."""

    def __init__(self, model: LCP, compiled_backend: OpenVinoBackend | CudaGraphBackend, warmup_s: float) -> None:
        self.model, self.eager_backend = model, TorchBackend(model)
        self.forward = _LazyCompiledFunction(self.eager_backend, compiled_backend, warmup_s)

    @torch.no_grad()
    @disable_tf32()
    def __call__(
        self, images: Images, boxes_px: BoxArrays, branches: tuple[str, ...] | None = None, need_weights: bool = False
    ) -> Output:
        if need_weights:
            return self.eager_backend(images, boxes_px, branches, need_weights)
        return self.forward(images, boxes_px, self.model.get_runnable_branches(boxes_px, branches))


class _LazyCompiledFunction:
    """Calls `eager` until it has used `warmup_s` in total, unless `compiled` needs no compilation for the inputs."""

    def __init__(
        self,
        eager: Callable[..., Any],
        compiled: OpenVinoBackend | CudaGraphBackend | OpenVinoDetectorBackend,
        warmup_s: float,
    ) -> None:
        self.eager, self.compiled, self.remaining_warmup_s = eager, compiled, warmup_s

    def __call__(self, *inputs: Any) -> Any:
        if self.remaining_warmup_s <= 0 or self.compiled.is_compiled(*inputs):
            return self.compiled(*inputs)
        start_s = time.perf_counter()
        output = self.eager(*inputs)
        self.remaining_warmup_s -= time.perf_counter() - start_s
        return output


@torch.no_grad()
@disable_tf32()
def _run_detector(network: HandDetectorNetwork, fuser: BatchNormFuser, images: Images) -> DetectorOutput:
    return fuser.fuse_backbone(network)(_to_network_input(images, _get_device(network)))


def _to_network_input(images: Images, device: torch.device) -> torch.Tensor:
    """Return `images` as floats in planar layout, since normalizing three interleaved channels is not vectorized."""
    return to_float_images(torch.from_numpy(images).to(device)).contiguous()


def _get_device(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def _can_accelerate(model: nn.Module) -> bool:
    """Return whether `model` can be traced, and its device has a compiled backend."""
    packages = {type(module).__module__.partition(".")[0] for module in model.modules()}
    if model.training or not packages.issubset(TRACEABLE_PACKAGES):
        return False
    device_type = _get_device(model).type
    return device_type == "cuda" or (device_type == "cpu" and is_openvino_installed())
