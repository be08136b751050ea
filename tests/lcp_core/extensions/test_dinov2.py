import hashlib

import numpy as np
import torch
from PIL import Image

from lcp_core.extensions.dinov2 import ENCODER_FILE, WIDTH, DinoEncoder, LoRALinear, normalize_tokens
from lcp_lab.demo import demo_samples
from tools.make_dinov2 import load_timm_model


def test_encoder_file_is_unchanged():
    """Users' weights files depend on its values."""
    assert hashlib.sha256(ENCODER_FILE.read_bytes()).hexdigest()[:16] == "c437e90d26f13ab9"


@torch.no_grad()
def test_encoder_matches_timm():
    (sample,) = demo_samples(1, seed=78)
    pixels = torch.tensor(np.array(Image.fromarray(sample.image).resize((256, 256))))
    image = (pixels.permute(2, 0, 1)[None] - 115) / 58
    (expected,) = load_timm_model().forward_intermediates(image, [8], output_fmt="NLC", intermediates_only=True)
    actual = DinoEncoder(8, 9)(image)[:, -WIDTH:].flatten(2).mT
    assert torch.cosine_similarity(actual, normalize_tokens(expected), -1).mean() > 0.97  # allows quantization error


def test_merged_and_unmerged_adapters_agree():
    torch.manual_seed(0)
    layer, x = LoRALinear("blocks.0.fc1", 4), torch.randn(5, WIDTH)
    torch.nn.init.normal_(layer.up.weight)
    torch.testing.assert_close(layer.train()(x), layer.eval()(x), atol=1e-4, rtol=0)
    assert (layer(x) - LoRALinear("blocks.0.fc1", 0)(x)).abs().mean() > 0.1
