"""Backends that run a network: eager PyTorch, OpenVINO and CUDA graphs (docs/export.md)."""

lazy from lcp_lab.inference.runtime.backend import Backend, accelerated, build_backend, build_detector_backend
lazy from lcp_lab.inference.runtime.device import select_device
lazy from lcp_lab.inference.runtime.trace import FlatOutputNetwork, trace_and_optimize

__all__ = [
    "Backend",
    "FlatOutputNetwork",
    "accelerated",
    "build_backend",
    "build_detector_backend",
    "select_device",
    "trace_and_optimize",
]
