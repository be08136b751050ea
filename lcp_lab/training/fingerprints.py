"""Fingerprints of a run's initial weights, custom model and custom loss, which must not change when it resumes."""

import hashlib
from pathlib import Path

from safetensors.torch import load_file
from torch import nn

from lcp_core.extensions.quantization import dequantize_tensors
from lcp_lab.inference.weights.io import read_weights_file
from lcp_lab.inference.weights.state_dict import get_unique_state_dict


def compute_fingerprint(value: object) -> str | None:
    """Return the fingerprint of a weights file's path, a module or a function, or None if `value` is None."""
    match value:
        case None:
            return None
        case Path():
            read_weights_file(value)  # validates the file
            # The order is that of the stored names, so that a migration of the names does not change the digest.
            tensors = dequantize_tensors(load_file(value))
            return _compute_digest(b"".join(tensors[name].numpy().tobytes() for name in sorted(tensors)))
        case nn.Module():
            return f"{type(value).__name__} {_compute_digest(describe_architecture(value).encode())}"
    return getattr(value, "__qualname__", type(value).__name__)


def describe_architecture(model: nn.Module) -> str:
    """Return the class and the scalar attributes of each module of `model`, and the name and shape of each tensor."""

    def get_scalar_attributes(module: nn.Module) -> dict[str, object]:
        return {
            name: value
            for name, value in vars(module).items()
            if name not in ("training", "config") and name[0] != "_"
            if isinstance(value, str | int | float | tuple | None)
        }

    modules = [
        (name, type(module).__qualname__, module.extra_repr(), get_scalar_attributes(module))
        for name, module in model.named_modules()
    ]
    return repr((modules, [(name, tensor.shape) for name, tensor in get_unique_state_dict(model).items()]))


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
