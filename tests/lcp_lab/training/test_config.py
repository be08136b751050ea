from dataclasses import replace

import pytest

from lcp_lab.training.config import Recipe
from lcp_lab.training.recipes import LCP_TINY_RECIPE, RECIPES


def test_step_decay_schedule():
    learning_rates = [RECIPES["lcp"].compute_learning_rate(step, 40) for step in (0, 9, 10, 39)]
    assert learning_rates == pytest.approx([2e-4, 2e-4, 1.4e-4, 6.86e-5])


def test_warmup_stable_decay_schedule():
    learning_rates = [LCP_TINY_RECIPE.compute_learning_rate(step, 8000) for step in (0, 199, 4000, 6000)]
    assert learning_rates == pytest.approx([1e-5, 2e-3, 2e-3, 1e-3])


def test_constant_schedule():
    recipe = Recipe(schedule="constant", learning_rate=1)
    assert [recipe.compute_learning_rate(step, 9000) for step in (99, 8999)] == [0.5, 1]


def test_time_budget_decays_learning_rate_by_elapsed_time():
    recipe = Recipe(duration_minutes=10, schedule="wsd-linear", learning_rate=1)
    step_count = recipe.compute_step_count(1)
    assert [recipe.compute_learning_rate(500, step_count, time_s) for time_s in (100, 300, 450, 600)] == [1, 1, 0.5, 0]


def test_compute_step_count():
    assert RECIPES["lcp"].compute_step_count(406_888) == 254_305
    lengths = {}, {"epoch_count": 2}, {"step_count": 3}
    assert [replace(LCP_TINY_RECIPE, **length).compute_step_count(640) for length in lengths] == [8000, 20, 3]
