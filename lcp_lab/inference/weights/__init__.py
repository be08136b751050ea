"""Weights files: loading, saving, migration of older formats, and the pretrained models. `runtime` runs them."""

lazy from lcp_lab.inference.weights.catalog import (
    DEFAULT_MODEL,
    PRETRAINED_DETECTORS,
    PRETRAINED_MODELS,
    REALTIME_MODEL,
    SHIPPED,
    SHIPPED_BOX_FREE,
    SHIPPED_PAPER,
    get_pretrained_path,
)
lazy from lcp_lab.inference.weights.io import BackendConfig, DetectorWeights, Weights
lazy from lcp_lab.inference.weights.object_meshes import replace_object_mesh

__all__ = [
    "DEFAULT_MODEL",
    "PRETRAINED_DETECTORS",
    "PRETRAINED_MODELS",
    "REALTIME_MODEL",
    "SHIPPED",
    "SHIPPED_BOX_FREE",
    "SHIPPED_PAPER",
    "BackendConfig",
    "DetectorWeights",
    "Weights",
    "get_pretrained_path",
    "replace_object_mesh",
]
