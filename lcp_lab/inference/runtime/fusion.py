"""Operator fusion for eager inference on a CPU: a convolution, its batch norm and its ReLU run as one kernel.

The model is not modified, and no copy of it can become stale: each call fuses a shallow copy of its current modules.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from lcp_core.model.backbones import DepthwiseConv2d

STATELESS_PACKAGES = ("lcp_core.", "timm.", "torch.")
"""Their modules assign no attribute in `forward`, so a shallow copy behaves like the original."""
SEQUENTIAL_BLOCK_MODULES = ("timm.layers.conv_bn_act", "timm.models._efficientnet_blocks", "timm.models.resnet")
"""In their blocks, as in `nn.Sequential`, a batch norm that follows a convolution is its only consumer."""
BATCH_NORM_CLASSES = ("BatchNorm2d", "BatchNormAct2d")
ONEDNN_ACTIVATIONS: dict[type, tuple[str, list[float]]] = {
    nn.Identity: ("none", []),
    nn.ReLU: ("relu", []),
    nn.ReLU6: ("hardtanh", [0.0, 6.0]),
}

_IDENTITY = nn.Identity()
_fused_networks: ContextVar[dict[nn.Module, Any] | None] = ContextVar("fused_networks", default=None)


@contextmanager
def assume_constant_weights() -> Iterator[None]:
    """Check each network for changes only at its first forward pass in this block, instead of at every one."""
    with _fused_networks.set({}):
        yield


class FusedConv(nn.Module):
    """Computes `norm(conv(x))` as one convolution."""

    def __init__(self, conv: Any, norm: Any) -> None:
        super().__init__()
        self.layers, self.fingerprint = (conv, norm), tuple[Any, ...]()
        self.views: tuple[list[int], list[ndarray]] = [], []
        self.fused_parameters: tuple[Tensor, Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        (conv, norm), (weight, bias) = self.layers, self.fused_parameters or self._fuse_parameters(x)
        activation = norm._modules.get("act", _IDENTITY)
        if not weight.is_mkldnn:
            return activation(F.conv2d(x, weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups))
        post_op = ONEDNN_ACTIVATIONS.get(type(activation))
        geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        x = torch.ops.mkldnn._convolution_pointwise.default(x, weight, bias, *geometry, *(post_op or ("none", [])), "")
        return x if post_op else activation(x)

    def invalidate_if_changed(self) -> None:
        """Discard the fused parameters if a tensor of either layer has changed."""
        if (fingerprint := self._compute_fingerprint()) != self.fingerprint:
            self.fused_parameters, self.fingerprint = None, fingerprint

    def _fuse_parameters(self, x: Tensor) -> tuple[Tensor, Tensor]:
        conv, norm = self.layers
        statistics = norm.running_mean, norm.running_var, norm.eps
        parameters = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics, norm.weight, norm.bias)
        weight, bias = (parameter.detach() for parameter in parameters)
        if torch.backends.mkldnn.is_available():
            # `F.conv2d` converts the weight to oneDNN's blocked layout on every call.
            geometry = conv.padding, conv.stride, conv.dilation, conv.groups
            weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, x.shape)
        self.fused_parameters = weight, bias
        return weight, bias

    def _compute_fingerprint(self) -> tuple:
        """Return a fingerprint of the tensors' content. Version counters would miss a write through `.data`."""
        conv, norm = self.layers
        candidates = (*conv._parameters.values(), *norm._parameters.values(), *norm._buffers.values())
        tensors = [tensor for tensor in candidates if tensor is not None]
        pointers = [tensor.data_ptr() for tensor in tensors]
        if pointers != self.views[0]:
            self.views = pointers, [tensor.detach().numpy() for tensor in tensors]
        weight, *vectors = self.views[1]
        checksum = np.add.reduce(weight.ravel("K").view(np.uint32), dtype=np.uint32)
        return pointers, checksum, norm.eps, [vector.tobytes() for vector in vectors]


class BatchNormFuser:
    """Keeps the `FusedConv` of each pair of layers between calls."""

    def __init__(self) -> None:
        self.fused_convs: dict[tuple[nn.Module, nn.Module], FusedConv] = {}

    def __reduce__(self) -> tuple[type, tuple]:
        """Omit the cache from copies, since oneDNN's tensors cannot be pickled."""
        return type(self), ()

    def fuse_backbone[M: nn.Module](self, network: M) -> M:
        """Return a shallow copy of `network`, with each batch norm of its backbone fused if it is in eval mode."""
        if (backbone := network._modules.get("backbone")) is None or not _is_stateless(network):
            return network
        fused_networks = {} if (scope := _fused_networks.get()) is None else scope
        if network not in fused_networks:
            fused_networks[network] = _copy_module(
                network, network._modules | {"backbone": self._fuse_module(backbone)}
            )
        return fused_networks[network]

    def _fuse_module(self, module: Any) -> Any:
        if module is None or not module._modules or not _is_stateless(module):
            return module
        children = {name: self._fuse_module(child) for name, child in module._modules.items()}
        if isinstance(module, nn.Sequential) or type(module).__module__ in SEQUENTIAL_BLOCK_MODULES:
            for (conv_name, conv), (norm_name, norm) in pairwise(module._modules.items()):
                if _can_fuse(conv, norm):
                    if (conv, norm) not in self.fused_convs:
                        self.fused_convs[conv, norm] = FusedConv(conv, norm)
                    self.fused_convs[conv, norm].invalidate_if_changed()
                    children[conv_name], children[norm_name] = self.fused_convs[conv, norm], _IDENTITY
        return _copy_module(module, children)


def _is_stateless(module: nn.Module) -> bool:
    return type(module).__module__.startswith(STATELESS_PACKAGES)


def _can_fuse(conv: Any, norm: Any) -> bool:
    """Return whether `conv` and `norm` are plain float32 CPU layers in eval mode, whose outputs no hook observes."""
    if type(conv) not in (nn.Conv2d, DepthwiseConv2d) or type(norm).__name__ not in BATCH_NORM_CLASSES:
        return False
    if (weight := conv._parameters.get("weight")) is None or not weight.is_cpu or weight.dtype != torch.float32:
        return False
    has_hooks = conv._forward_pre_hooks or conv._forward_hooks or norm._forward_pre_hooks or norm._forward_hooks
    has_zero_padding = conv.padding_mode == "zeros" and not isinstance(conv.padding, str)
    return has_zero_padding and norm.track_running_stats and not norm.training and not has_hooks


def _copy_module[M: nn.Module](module: M, children: dict[str, Any]) -> M:
    shallow_copy = object.__new__(type(module))
    vars(shallow_copy).update(vars(module), _modules=children)
    return shallow_copy
