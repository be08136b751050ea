"""An exponential moving average (EMA) of a model's weights."""

import copy

import torch
from torch import nn

from lcp_lab.inference.weights.state_dict import get_unique_state_dict


class WeightAverage:
    """Averages the parameters and batch-norm statistics of `source` into `model`, a copy of it."""

    def __init__(self, source: nn.Module, decay: float) -> None:
        self.model, self.decay = copy.deepcopy(source).eval(), decay
        self.source_tensors, self.average_tensors = (
            [tensor for tensor in get_unique_state_dict(model).values() if tensor.is_floating_point()]
            for model in (source, self.model)
        )

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Add the weights after `step`. The decay warms up, so that the average spans at most a tenth of the run."""
        torch._foreach_lerp_(self.average_tensors, self.source_tensors, 1 - min(self.decay, step / (step + 10)))
