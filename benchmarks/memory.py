"""An estimate, computed on a CPU, of the GPU memory for one micro-batch of `lcp-cfm` at 512 px."""

import torch
from torch import Tensor

from lcp_core import LCP

MICRO_BATCH_SIZE = 8


def count_saved_bytes(model: LCP, batch_size: int) -> int:
    """Return the size of the tensors that a bfloat16 forward pass saves for the backward pass."""
    storages = {}

    def record_storage(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    boxes_px = torch.tensor([[100.0, 100, 400, 400]] * batch_size)
    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda x: x), torch.autocast("cpu", torch.bfloat16):
        model(torch.rand(batch_size, 3, 512, 512), {"hand": boxes_px, "object": boxes_px})
    return sum(storage.nbytes() for storage in storages.values())


def main() -> None:
    model = LCP.from_preset("lcp-cfm", pretrained=False).to(memory_format=torch.channels_last)
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    first_image_gb = count_saved_bytes(model, 1) / 1e9
    per_image_gb = count_saved_bytes(model, 2) / 1e9 - first_image_gb
    micro_batch_gb = first_image_gb + (MICRO_BATCH_SIZE - 1) * per_image_gb
    print(f"saved activations: {per_image_gb:.2f} GB per image, {micro_batch_gb:.1f} GB for {MICRO_BATCH_SIZE}")
    state_gb = 16 * parameter_count / 1e9
    print(f"weights, gradients and AdamW's two moments: {state_gb:.1f} GB ({parameter_count:,} parameters)")


if __name__ == "__main__":
    main()
