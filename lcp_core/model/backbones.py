"""Backbones: from an image to the feature maps "context", "hand" and "object", at stride 4 in the paper."""

import copy
import os
from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn
lazy import timm
lazy from huggingface_hub import constants as hub

from lcp_core.errors import InputError, require_in_range

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

type FeatureMaps = dict[str, Float[Tensor, "batch dim height width"]]
type Fusion = Literal["concat", "sum"]

MAX_HUB_TIMEOUT_S = 86_400
"""Some mirrors of the hub recommend a timeout of decades, which overflows a socket's timeout."""
STRIDES = (4, 8, 16, 32)
FEATURE_MAP_BY_SIDE = {"left": "hand", "right": "object"}
"""With two hands, the left uses the hand's row of Figure 2 and the right uses the object's (Sec. 4.4)."""


class ImageNetwork(nn.Module):
    """A network whose input is normalized by ImageNet's statistics, as the pretrained encoders expect."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406])[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225])[:, None, None], persistent=False)

    def normalize_image(self, image: Float[Tensor, "batch 3 height width"]) -> Float[Tensor, "batch 3 height width"]:
        return (image - self.mean) / self.std


class FrozenSequential(nn.Sequential):
    """Layers that keep their pretrained weights and batch-norm statistics."""

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


class DepthwiseConv2d(nn.Conv2d):
    """Stays in float32 under CPU autocast, where its bfloat16 gradient is up to 80 times slower."""

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu:
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


def build_encoder_stages(
    name: str, pretrained: bool, freeze_stem: bool = False, shorten_last_stage: bool = False, dropped_blocks: int = 0
) -> tuple[list[nn.Module], list[int]]:
    """Split timm's ResNet or MobileNet `name` into stages of stride 4, 8, 16 and 32. Also return their channels."""
    if not timm.is_model(name) or ("." in name and not timm.list_pretrained(name)):
        raise InputError(f"timm has no model named {name!r}")
    if pretrained:
        hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_S)
    network: Any = timm.create_model(name, pretrained=pretrained)
    for module in network.modules():
        if type(module) is nn.Conv2d and module.groups > 1:
            module.__class__ = DepthwiseConv2d
    stage_channels = {info["module"]: info["num_chs"] for info in network.feature_info if info["reduction"] >= 4}
    stages: list[Any] = []
    layers: list[nn.Module] = []
    for child_name, child in network.named_children():
        blocks = child.named_children() if child_name == "blocks" else None
        for path, layer in [(f"blocks.{n}", block) for n, block in blocks] if blocks else [(child_name, child)]:
            layers.append(layer)
            if path in stage_channels:
                stages.append(nn.Sequential(*layers))
                layers = []
    if len(stages) != len(STRIDES):
        raise InputError(f"{name} does not split into four stages, as timm's ResNets and MobileNets do")
    if freeze_stem:
        stages[0] = FrozenSequential(*stages[0].children()).requires_grad_(False).eval()
    channels = list(stage_channels.values())
    if dropped_blocks:
        require_in_range("dropped_blocks", dropped_blocks, 0, len(stages[-1][0]) - 1)
        del stages[-1][0][-dropped_blocks:]
    if shorten_last_stage:
        stages[-1] = stages[-1][0][:1]
        channels[-1] = [m.num_features for m in stages[-1].modules() if isinstance(m, nn.BatchNorm2d)][-1]
    return stages, channels


def build_conv_block(in_dim: int, out_dim: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(in_dim, out_dim, 3, padding=1, bias=False), nn.BatchNorm2d(out_dim), nn.ReLU())


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class FPN(nn.Module):
    """The feature pyramid network of Sec. 3.1: sums the scales from coarse to fine, and returns the one at `stride`.

    `balance` applies batch norm to each scale and ReLU to their sum. A MobileNet needs it: its stages differ a
    hundredfold in magnitude, so one would dominate the others and the positional encoding. `refine` adds a residual
    pair of convolutions at stride 16, where a MobileNet has few parameters.
    """

    def __init__(self, channels: Sequence[int], dim: int, stride: int, balance: bool, refine: bool = False) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(
            nn.Sequential(nn.Conv2d(count, dim, 1, bias=False), nn.BatchNorm2d(dim))
            if balance
            else nn.Conv2d(count, dim, 1)
            for count in channels[STRIDES.index(stride) :]
        )
        self.refine = Residual(build_conv_block(dim, dim), build_conv_block(dim, dim)) if refine else nn.Identity()
        self.activation = nn.ReLU() if balance else nn.Identity()
        self.output_conv = nn.Conv2d(dim, dim, 3, padding=1)

    def merge_scales(self, scales: Sequence[Tensor]) -> Tensor:
        merged_features = self.laterals[-1](scales[-1])
        for lateral, scale in zip(self.laterals[-2::-1], scales[-2::-1], strict=False):
            merged_features = lateral(scale) + F.interpolate(merged_features, scale.shape[-2:], mode="bilinear")
            merged_features = self.refine(merged_features) if scale is scales[STRIDES.index(16)] else merged_features
        return merged_features

    def forward(self, scales: Sequence[Tensor]) -> Tensor:
        return self.output_conv(self.activation(self.merge_scales(scales)))


class SingleStream(nn.Module):
    """ResNet-50-FPN of Figure 2: all three feature maps are the same map, F."""

    def __init__(self, stages: Sequence[nn.Module], fpn: FPN) -> None:
        super().__init__()
        self.stages, self.fpn = nn.ModuleList(stages), fpn

    def forward(self, image: Float[Tensor, "batch 3 height width"]) -> FeatureMaps:
        scales = [image := stage(image) for stage in self.stages]
        return dict.fromkeys(("context", "hand", "object"), self.fpn(scales))


class TwoStream(nn.Module):
    """Customized feature maps (Sec. 3.4, Figure 3).

    The hand and the object have separate middle stages and FPNs. The first and last stages are shared,
    which keeps the two maps in one feature space. Without a `fusion` there is no context map.
    """

    def __init__(self, stages: Sequence[nn.Module], fpns: tuple[FPN, FPN], fusion: Fusion | None) -> None:
        super().__init__()
        self.first_stage, self.last_stage = stages[0], stages[3]
        self.middle_stages: Any = nn.ModuleList(copy.deepcopy(nn.ModuleList(stages[1:3])) for _ in range(2))
        self.fpns = nn.ModuleList(fpns)
        self.fusion, dim = fusion, fpns[0].output_conv.out_channels
        self.fusion_conv = nn.Conv2d(2 * dim, dim, 1) if fusion == "concat" else None

    def forward(self, image: Float[Tensor, "batch 3 height width"]) -> FeatureMaps:
        stride4 = self.first_stage(image)
        streams = [[stride4, stride8 := second(stride4), third(stride8)] for second, third in self.middle_stages]
        # One pass for both streams, so that the shared batch norms have the same statistics in training and inference.
        stride32 = self.last_stage(torch.cat([scales[-1] for scales in streams])).chunk(2)
        hand_map, object_map = (fpn([*x, top]) for fpn, x, top in zip(self.fpns, streams, stride32, strict=True))
        maps = {"hand": hand_map, "object": object_map}  # F^h_raw and F^o_raw
        if self.fusion_conv:  # F^c
            maps["context"] = self.fusion_conv(torch.cat([hand_map, object_map], 1))
        elif self.fusion:
            maps["context"] = hand_map + object_map
        return maps
