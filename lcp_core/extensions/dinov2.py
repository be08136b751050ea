"""A frozen DINOv2 ViT-S encoder with low-rank adapters (LoRA), and a backbone built on it.

The encoder's tensors are non-persistent buffers, loaded from the package. A weights file therefore stores only the
adapters and the heads, and every model shares one copy of the encoder. `tools/make_dinov2.py` writes that file.
"""

from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from lcp_core.extensions.quantization import dequantize_tensors
from lcp_core.model.backbones import FeatureMaps, Residual, build_conv_block
from lcp_core.model.decoder import compute_attention

DINOV2_ENCODER = "dinov2-small"
ENCODER_FILE = Path(__file__).with_name("dinov2-small.npz")
"""Users' weights files depend on its values, so a different encoder needs a new file and a new name."""
BLOCK_COUNT, WIDTH, HEAD_COUNT, PATCH_SIZE_PX = 9, 384, 6, 16
OUTPUT_BLOCKS = (2, 5, 8)
FEATURE_DIM = len(OUTPUT_BLOCKS) * WIDTH
ADAPTER_SCALE = 0.5


@cache
def load_encoder_tensors() -> dict[str, Tensor]:
    """Return the encoder's tensors in float32."""
    with np.load(ENCODER_FILE) as archive:
        return dequantize_tensors({name: torch.from_numpy(archive[name]).float() for name in archive})


class FrozenModule(nn.Module):
    """Holds the encoder tensors `prefix.name`, for each of `names`, outside the state dict."""

    def __init__(self, prefix: str, *names: str) -> None:
        super().__init__()
        for name in names:
            self.register_buffer(name, load_encoder_tensors()[f"{prefix}.{name}"], persistent=False)


class LoRALinear(FrozenModule):
    """A frozen linear layer whose weight has a learned update of rank `rank`. The update starts at zero."""

    weight: Tensor
    bias: Tensor

    def __init__(self, prefix: str, rank: int) -> None:
        super().__init__(prefix, "weight", "bias")
        self.rank = rank
        if rank:
            output_dim, input_dim = self.weight.shape
            self.down, self.up = nn.Linear(input_dim, rank, bias=False), nn.Linear(rank, output_dim, bias=False)
            nn.init.normal_(self.down.weight, std=input_dim**-0.5)
            nn.init.zeros_(self.up.weight)

    def forward(self, x: Float[Tensor, "token input_dim"]) -> Float[Tensor, "token output_dim"]:
        if not self.rank:
            return F.linear(x, self.weight, self.bias)
        if self.training and x.is_cpu:  # avoids the gradient of the full matrix, a third of the arithmetic
            return torch.addmm(F.linear(x, self.weight, self.bias), self.down(x), ADAPTER_SCALE * self.up.weight.T)
        return F.linear(x, self.weight + ADAPTER_SCALE * (self.up.weight @ self.down.weight), self.bias)


class TransformerBlock(FrozenModule):
    """A pre-norm block. The affine parameters of its layer norms are folded into `qkv` and `fc1`."""

    attention_scale: Tensor
    mlp_scale: Tensor

    def __init__(self, index: int, adapter_rank: int) -> None:
        super().__init__(f"blocks.{index}", "attention_scale", "mlp_scale")
        self.qkv, self.proj, self.fc1, self.fc2 = (
            LoRALinear(f"blocks.{index}.{name}", adapter_rank) for name in ("qkv", "proj", "fc1", "fc2")
        )

    def forward(self, tokens: Float[Tensor, "batch token width"]) -> Float[Tensor, "batch token width"]:
        x, token_count = tokens.flatten(0, 1), tokens.shape[1]
        qkv = self.qkv(normalize_tokens(x)).view(-1, token_count, 3, HEAD_COUNT, WIDTH // HEAD_COUNT)
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))
        attention_output, _ = compute_attention(q, k, v)
        x = x + self.proj(attention_output.transpose(1, 2).reshape(-1, WIDTH)) * self.attention_scale.to(x.dtype)
        x = x + self.fc2(F.gelu(self.fc1(normalize_tokens(x)))) * self.mlp_scale.to(x.dtype)
        return x.view(-1, token_count, WIDTH)


def normalize_tokens(tokens: Tensor) -> Tensor:
    return F.layer_norm(tokens, (WIDTH,), eps=1e-6)


class DinoEncoder(FrozenModule):
    """Maps a normalized image to the concatenated outputs of `OUTPUT_BLOCKS`, at stride `PATCH_SIZE_PX`.

    The last `adapter_blocks` blocks have adapters of rank `adapter_rank`. Earlier blocks need no backward pass.
    """

    weight: Tensor
    bias: Tensor
    class_token: Tensor
    position: Tensor

    def __init__(self, adapter_rank: int = 0, adapter_blocks: int = 0) -> None:
        super().__init__("embedding", "weight", "bias", "class_token", "position")
        self.blocks = nn.ModuleList(
            TransformerBlock(index, adapter_rank if index >= BLOCK_COUNT - adapter_blocks else 0)
            for index in range(BLOCK_COUNT)
        )

    def forward(self, image: Float[Tensor, "batch 3 height width"]) -> Float[Tensor, "batch feature rows columns"]:
        patches = F.conv2d(image, self.weight, self.bias, PATCH_SIZE_PX)
        grid_size = patches.shape[2:]
        patches = patches + F.interpolate(self.position, grid_size, mode="bilinear").to(patches.dtype)
        class_token = self.class_token.to(patches.dtype).expand(patches.shape[0], 1, WIDTH)
        tokens, outputs = torch.cat([class_token, patches.flatten(2).mT], 1), []
        for index, block in enumerate(self.blocks):
            tokens = block(tokens)
            if index in OUTPUT_BLOCKS:
                outputs.append(normalize_tokens(tokens[:, 1:]))
        return torch.cat(outputs, -1).unflatten(1, grid_size).permute(0, 3, 1, 2)


class DinoBackbone(nn.Module):
    """One feature map at stride 8: each token is projected to 2 × 2 cells, which two convolutions then refine."""

    def __init__(self, dim: int, adapter_rank: int, adapter_blocks: int) -> None:
        super().__init__()
        self.encoder = DinoEncoder(adapter_rank, adapter_blocks)
        self.project = nn.Sequential(nn.BatchNorm2d(FEATURE_DIM, affine=False), nn.Conv2d(FEATURE_DIM, 4 * dim, 1))
        self.refine = Residual(build_conv_block(dim, dim // 2), build_conv_block(dim // 2, dim))

    def forward(self, image: Float[Tensor, "batch 3 height width"]) -> FeatureMaps:
        cells = F.pixel_shuffle(self.project(self.encoder(image)), 2).contiguous(memory_format=torch.channels_last)
        return dict.fromkeys(("context", "hand", "object"), self.refine(cells))
