"""A full-size untrained network with a trained one's activation scales, for timing and for comparing backends."""

import numpy as np
import torch
from PIL import Image
from torch import nn

from data_prep.crop_config import CropConfig
from data_prep.store.store import Store
from lcp_core.model.heads import FFN
from lcp_core.presets import LCP, ModelConfig
from lcp_lab.inference.runtime.backend import TorchBackend
from lcp_lab.inference.weights.io import Weights


@torch.no_grad()
def make_untrained_weights(
    config: ModelConfig, view: CropConfig, store: Store, pretrained: bool = False, device: str | torch.device = "cpu"
) -> Weights:
    """Return weights with the batch statistics of the first images of `store`, and outputs that depend on the image."""
    torch.manual_seed(0)
    model = LCP.from_config(config, pretrained).to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train().momentum = 1.0
            module.weight.copy_(module.weight if module.weight.any() else torch.full_like(module.weight, 0.2))
        elif isinstance(module, nn.Conv2d):  # the two streams start as copies, which a compiler would run only once
            module.weight.mul_(1 + 0.01 * torch.randn_like(module.weight))
        elif isinstance(module, FFN):
            module.weight.mul_(10)
    images = [Image.fromarray(sample.image).resize((view.size_px,) * 2) for sample in store[:4]]
    TorchBackend(model)(np.array(images), {})
    return Weights(model.eval(), view, store.objects, store.manifest.hand_fingerprint)
