"""Convert timm's DINOv2 ViT-S/14 (Apache-2.0) to the encoder file of `lcp_core.extensions.dinov2`."""

from typing import Any

import numpy as np
import timm
import torch
from huggingface_hub import constants as hub

from data_prep.io import files
from lcp_core.extensions.dinov2 import BLOCK_COUNT, ENCODER_FILE, PATCH_SIZE_PX
from lcp_core.extensions.quantization import quantize_rows
from lcp_core.model.backbones import MAX_HUB_TIMEOUT_S

TIMM_NAME = "vit_small_patch14_dinov2.lvd142m"
POSITION_GRID_SIZE = 16
LEVELS_PER_STD = 12
"""The quantization step is a row's standard deviation divided by this. A weight then compresses to about six bits."""


def load_timm_model(grid_size: int = POSITION_GRID_SIZE) -> Any:
    """Load timm's model, with its patch and position embeddings resampled to `PATCH_SIZE_PX` and `grid_size`."""
    hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_S)
    image_size_px = grid_size * PATCH_SIZE_PX
    return timm.create_model(TIMM_NAME, pretrained=True, patch_size=PATCH_SIZE_PX, img_size=image_size_px).eval()


@torch.no_grad()
def main() -> None:
    model = load_timm_model()
    position = model.pos_embed[:, 1:].unflatten(1, (POSITION_GRID_SIZE, -1)).permute(0, 3, 1, 2)
    tensors = {
        "embedding.weight": model.patch_embed.proj.weight.half(),
        "embedding.bias": model.patch_embed.proj.bias,
        "embedding.class_token": (model.cls_token + model.pos_embed[:, :1]),
        "embedding.position": position.half().contiguous(),
    }
    for index, block in enumerate(model.blocks[:BLOCK_COUNT]):
        prefix = f"blocks.{index}"
        tensors |= {f"{prefix}.attention_scale": block.ls1.gamma, f"{prefix}.mlp_scale": block.ls2.gamma}
        for name, linear, norm in (
            ("qkv", block.attn.qkv, block.norm1),
            ("proj", block.attn.proj, None),
            ("fc1", block.mlp.fc1, block.norm2),
            ("fc2", block.mlp.fc2, None),
        ):
            tensors |= quantize_rows(
                f"{prefix}.{name}.weight", linear.weight * (norm.weight if norm else 1), 1 / LEVELS_PER_STD
            )
            tensors[f"{prefix}.{name}.bias"] = linear.bias + (linear.weight @ norm.bias if norm else 0)
    with files.write_atomically(ENCODER_FILE) as temporary_path:
        np.savez_compressed(temporary_path, allow_pickle=False, **{name: x.numpy() for name, x in tensors.items()})


if __name__ == "__main__":
    main()
