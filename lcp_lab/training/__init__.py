"""Training: recipes, batch sources, the training loop and its checkpoints.

The entry points are `lcp_lab.train` and `lcp_lab.ablate`.
"""

lazy from lcp_lab.training.batch_source import BatchSource, build_batch_source
lazy from lcp_lab.training.config import DetectorRecipe, Recipe
lazy from lcp_lab.training.distributed import DistributedContext, open_distributed_context
lazy from lcp_lab.training.live import LiveView, compute_seconds_per_step
lazy from lcp_lab.training.recipes import RECIPES, get_recipe
lazy from lcp_lab.training.run import RunDirectory
lazy from lcp_lab.training.step import TrainStep

__all__ = [
    "RECIPES",
    "BatchSource",
    "DetectorRecipe",
    "DistributedContext",
    "LiveView",
    "Recipe",
    "RunDirectory",
    "TrainStep",
    "build_batch_source",
    "compute_seconds_per_step",
    "get_recipe",
    "open_distributed_context",
]
