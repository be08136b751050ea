"""Small, randomly initialized models and their inputs."""

from dataclasses import replace

import torch

from lcp_core.presets import LCP, PRESETS

IMAGE = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
BOXES = {"hand": torch.tensor([[4.0, 4, 30, 30]] * 2), "object": torch.tensor([[34.0, 30, 60, 62]] * 2)}
TWO_HAND_BOXES = {"right": BOXES["hand"], "left": BOXES["object"]}


def build_small_model(preset, **changes):
    torch.manual_seed(0)
    config = replace(PRESETS[preset], encoder="mobilenetv4_conv_small_035", dim=24, feed_forward_dim=32, region_size=4)
    return LCP.from_config(replace(config, **changes), pretrained=False).eval()
