"""One training step: batch, forward, loss, backward and update. It contains no host-device synchronization."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from lcp_core.errors import InputError
from lcp_lab.training.batch_source import BatchSource
from lcp_lab.training.config import AnyRecipe
from lcp_lab.training.distributed import DistributedContext
from lcp_lab.training.optimizers import build_optimizers

type LossFunction = Callable[[Any, Any], dict[str, Tensor]]
"""Maps the model's output and the batch's targets to named terms, each a mean over the batch. Their sum is the loss."""

CUDA_GRAPH_WARMUP_STEP_COUNT = 3


class TrainStep:
    """Holds the model, the loss and the optimizers of one process, on its device.

    Args:
        compile: Apply `torch.compile` to the model.
        find_unused_parameters: For DDP, if the loss may not depend on every trainable parameter.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: LossFunction,
        recipe: AnyRecipe,
        context: DistributedContext,
        compile: bool = False,
        find_unused_parameters: bool = False,
    ) -> None:
        self.recipe, self.context = recipe, context
        self.model = model.to(context.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.loss = loss.to(context.device) if isinstance(loss, nn.Module) else loss
        self.use_bfloat16 = context.has_bfloat16 if recipe.precision == "auto" else recipe.precision == "bfloat16"
        self.optimizers = build_optimizers(model, recipe, torch.bfloat16 if self.use_bfloat16 else torch.float32)
        self.ddp_model = None
        if context.world_size > 1:
            self.ddp_model = DistributedDataParallel(
                model, forward_sync_buffers=False, find_unused_parameters=find_unused_parameters
            )
        self.wrapped_model = torch.compile(self.ddp_model or model) if compile else self.ddp_model or model

    def __call__(self, source: BatchSource, learning_rate: float) -> dict[str, Tensor]:
        """Train on the step that `source` has prepared, and return the loss terms."""
        try:
            return self.run_step(source, learning_rate)
        except torch.OutOfMemoryError:
            size = self.recipe.batch_size // self.recipe.compute_micro_batch_count(self.context.world_size)
            raise InputError(
                f"the GPU is out of memory with {size} samples per forward pass; try --micro-batch {max(1, size // 2)}"
            ) from None

    def run_step(self, source: BatchSource, learning_rate: float | Tensor) -> dict[str, Tensor]:
        terms = self.accumulate_gradients(source)
        self.update_parameters(learning_rate)
        return terms

    def accumulate_gradients(self, source: BatchSource) -> dict[str, Tensor]:
        """Accumulate the gradients of the micro-batches of `source`, and return the mean of each loss term."""
        micro_batch_count, mean_terms = source.micro_batch_count, dict[str, Tensor]()
        for index in range(micro_batch_count):
            # DDP averages the gradients over the processes only after the last micro-batch.
            with self.ddp_model.no_sync() if self.ddp_model and index < micro_batch_count - 1 else nullcontext():
                batch = source.get_batch(index)
                with torch.autocast(self.context.device.type, torch.bfloat16, enabled=self.use_bfloat16):
                    output = self.recipe.run_model(self.wrapped_model, batch)
                terms = {name: term / micro_batch_count for name, term in self.loss(output, batch.targets).items()}
                torch.stack(list(terms.values())).sum().backward()
            mean_terms = {name: mean_terms.get(name, 0) + term.detach() for name, term in terms.items()}
            del batch, output  # free the feature maps before the next forward pass
        return mean_terms

    def update_parameters(self, learning_rate: float | Tensor) -> None:
        """Clip the gradients, step the optimizers at `learning_rate`, and reset the gradients."""
        if self.recipe.max_gradient_norm:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.max_gradient_norm)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate
            optimizer.step()
            optimizer.zero_grad()


class CudaGraphTrainStep(TrainStep):
    """Captures the whole step as one CUDA graph, since a small network's kernels take longer to launch than to run.

    It requires a source with `supports_cuda_graph`, one micro-batch per step, and a model and a loss without
    host-device synchronization. Every call must pass the same source.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.learning_rate, self.stream = torch.zeros((), device=self.context.device), torch.cuda.Stream()
        self.graph, self.call_count = torch.cuda.CUDAGraph(), 0
        self.terms: dict[str, Tensor] = {}
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["capturable"] = True

    def run_step(self, source: BatchSource, learning_rate: float | Tensor) -> dict[str, Tensor]:
        self.learning_rate.fill_(learning_rate)
        if self.call_count < CUDA_GRAPH_WARMUP_STEP_COUNT:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.terms = super().run_step(source, self.learning_rate)
            torch.cuda.current_stream().wait_stream(self.stream)
        else:
            if self.call_count == CUDA_GRAPH_WARMUP_STEP_COUNT:
                # The capture is thread-local, since the loader's thread may pin memory during it.
                with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                    self.terms = super().run_step(source, self.learning_rate)
            self.graph.replay()
        self.call_count += 1
        return self.terms
