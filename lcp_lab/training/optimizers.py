"""Optimizers: AdamW, as in the paper, and Muon, which trains a small model to a lower loss in the same time."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from lcp_lab.training.config import AnyRecipe

MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_ITERATION_COUNT = 5
MIN_MUON_DIM = 16
"""A weight with fewer input or output channels, such as a depthwise filter or an output layer, is left to AdamW."""


class Muon(Optimizer):
    """Nesterov momentum with an orthogonalized update for each matrix (Jordan et al., 2024), at AdamW's scale.

    It computes the same as `torch.optim.Muon`, but also accepts convolution weights, and batches matrices of one
    shape, which is faster for a hundred small ones. `dtype` is that of the Newton-Schulz iteration.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        matrices_by_shape = defaultdict(list)
        for matrix in matrices:
            matrices_by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in matrices_by_shape.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        a, b, c = NEWTON_SCHULZ_COEFFICIENTS
        for group in self.param_groups:
            matrices = [p for p in group["params"] if p.grad is not None]
            if not matrices:
                continue
            for p in matrices:
                if not self.state[p]:
                    self.state[p]["momentum"] = torch.zeros_like(p)
            momenta, gradients = [self.state[p]["momentum"] for p in matrices], [p.grad for p in matrices]
            torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
            x = torch.stack(torch._foreach_lerp(gradients, momenta, MOMENTUM)).flatten(2)
            is_tall = x.shape[1] > x.shape[2]
            x = (x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(self.dtype)
            x = x.mT.contiguous() if is_tall else x
            for _ in range(NEWTON_SCHULZ_ITERATION_COUNT):
                gram = x @ x.mT
                x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
            updates = (x.mT if is_tall else x).float() * (group["lr"] * 0.2 * x.shape[2] ** 0.5)
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(matrices, updates.reshape(-1, *matrices[0].shape).unbind())


def build_optimizers(model: nn.Module, recipe: AnyRecipe, dtype: torch.dtype, fused: bool = True) -> list[Optimizer]:
    """Build the optimizers of `recipe` for the trainable parameters of `model`. `dtype` is Muon's."""
    parameters = [p for p in model.parameters() if p.requires_grad]
    if recipe.optimizer == "adamw":
        return [AdamW(parameters, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=fused or None)]
    weights = [m.weight for m in model.modules() if isinstance(m, nn.Linear | nn.Conv2d) and m.weight.requires_grad]
    hidden_matrices = dict.fromkeys(weight for weight in weights if min(weight.shape[:2]) >= MIN_MUON_DIM)
    other_parameters = [p for p in parameters if p not in hidden_matrices]
    return [
        Muon(hidden_matrices, recipe.learning_rate, recipe.weight_decay, dtype),
        AdamW(other_parameters, recipe.learning_rate, betas=(0.9, 0.98), weight_decay=0, fused=fused or None),
    ]
