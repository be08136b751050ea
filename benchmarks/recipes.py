"""Training recipes for the benchmarks."""

from dataclasses import replace

from lcp_core.errors import InputError
from lcp_lab.training.config import Recipe
from lcp_lab.training.recipes import get_recipe


def get_pose_recipe(name: str) -> Recipe:
    """Return the recipe `name`, which must train a pose network."""
    if not isinstance(recipe := get_recipe(name), Recipe):
        raise InputError(f"the recipe {name} trains a detector, not a pose network")
    return recipe


def shrink_recipe(recipe: Recipe) -> Recipe:
    """Return `recipe` at a size at which the GPU checks can run on a CPU."""
    model = replace(recipe.model, encoder="resnet10t", dim=32, feed_forward_dim=64, region_size=8)
    return replace(recipe, model=model, view=replace(recipe.view, size_px=64), batch_size=4)
