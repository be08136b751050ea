"""Anchor-free hand detectors. For each cell they predict a hand-center logit, an offset and a log size."""

from dataclasses import dataclass
from typing import NamedTuple

from jaxtyping import Float
from torch import Tensor, nn

from lcp_core.errors import require_choice
from lcp_core.extensions.dinov2 import DINOV2_ENCODER, FEATURE_DIM, DinoEncoder
from lcp_core.model.backbones import FPN, ImageNetwork, Residual, build_conv_block, build_encoder_stages

MOBILE_ENCODER = "mobilenetv4_conv_small.e2400_r224_in1k"
STRIDE = 16
REFERENCE_SIZE_PX = 48
"""The hand size whose log size is zero."""
MOBILE_DIM, DINO_DIM = 64, 80


@dataclass(frozen=True)
class DetectorConfig:
    encoder: str = MOBILE_ENCODER
    """MobileNetV4-small (the default), or "dinov2-small": the frozen DINOv2 encoder in the package."""

    def __post_init__(self) -> None:
        require_choice("detector encoder", self.encoder, (MOBILE_ENCODER, DINOV2_ENCODER))


class DetectorOutput(NamedTuple):
    center_logits: Float[Tensor, "batch 1 rows columns"]
    offsets: Float[Tensor, "batch 2 rows columns"]
    """From each cell's center to the hand's center, in cells."""
    log_sizes: Float[Tensor, "batch 1 rows columns"]
    """The logarithm of the hand's size divided by `REFERENCE_SIZE_PX`."""


class MobileCenterMaps(nn.Module):
    """MobileNetV4-small and an FPN."""

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        stages, channels = build_encoder_stages(MOBILE_ENCODER, pretrained, freeze_stem=True, shorten_last_stage=True)
        self.stages, self.fpn = nn.ModuleList(stages), FPN(channels, MOBILE_DIM, STRIDE, balance=True, refine=True)
        self.head = nn.Sequential(nn.ReLU(), nn.Conv2d(MOBILE_DIM, 4, 1))

    def forward(self, images: Float[Tensor, "batch 3 height width"]) -> Float[Tensor, "batch 4 rows columns"]:
        return self.head(self.fpn([images := stage(images) for stage in self.stages]))


class DinoCenterMaps(nn.Module):
    """A convolutional head on the frozen DINOv2 encoder."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = DinoEncoder()
        self.head = nn.Sequential(
            nn.BatchNorm2d(FEATURE_DIM, affine=False),
            nn.Conv2d(FEATURE_DIM, DINO_DIM, 1),
            *(Residual(build_conv_block(DINO_DIM, DINO_DIM), build_conv_block(DINO_DIM, DINO_DIM)) for _ in range(2)),
            nn.Conv2d(DINO_DIM, 4, 1),
        )

    def forward(self, images: Float[Tensor, "batch 3 height width"]) -> Float[Tensor, "batch 4 rows columns"]:
        return self.head(self.encoder(images))


class HandDetectorNetwork(ImageNetwork):
    """The detector of `config`. `pretrained` initializes a MobileNet from timm's ImageNet weights."""

    def __init__(self, config: DetectorConfig = DetectorConfig(), pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        self.backbone = DinoCenterMaps() if config.encoder == DINOV2_ENCODER else MobileCenterMaps(pretrained)

    def forward(self, images: Float[Tensor, "batch 3 height width"]) -> DetectorOutput:
        """Predict the maps of `images`, RGB from 0 to 1, at `STRIDE`."""
        return DetectorOutput(*self.backbone(self.normalize_image(images)).float().split([1, 2, 1], 1))
