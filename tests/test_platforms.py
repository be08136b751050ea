"""The constraints of Windows, macOS and `mps` that can be checked on any platform."""

import ast
import sys
import tomllib
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import pytest
import torch
from packaging.requirements import Requirement
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from data_prep.store import shards
from lcp_core.hand.open_hand import open_hand
from lcp_lab.training.batch_source import build_batch_source, get_loader_options
from lcp_lab.training.distributed import DistributedContext
from lcp_lab.training.step import TrainStep
from tests.echo_batches import SMALL_DETECTOR_RECIPE, SMALL_PLUS_RECIPE

ROOT = Path(__file__).parents[1]
UNIX_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios"}


def test_no_module_imports_unix_module_unconditionally():
    directories = ("lcp_core", "data_prep", "lcp_lab", "benchmarks", "tools", "tests")
    for path in (path for directory in directories for path in (ROOT / directory).rglob("*.py")):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                assert UNIX_MODULES.isdisjoint(names), path


@pytest.mark.parametrize(("platform", "expected_count"), [("win32", 61), ("linux", 128)])
def test_process_pool_respects_windows_limit(platform, expected_count, monkeypatch):
    monkeypatch.setattr("data_prep.workers.sys", mock.Mock(sys, platform=platform))
    monkeypatch.setattr(shards, "ProcessPoolExecutor", executor_class := mock.MagicMock())
    shards.write_shards(print, [Path(str(index)) for index in range(200)], range(200), 128, print)
    assert executor_class.call_args.args[0] == expected_count


@pytest.mark.parametrize(
    ("platform", "release", "expected"),
    [("darwin", "23.6.0", "5.0.0.93"), ("darwin", "24.0.0", "5.1.0.95"), ("linux", "6.8.0-23.generic", "5.1.0.95")],
)
def test_opencv_requirement_selects_wheel_for_macos_14(platform, release, expected):
    """The wheels of 5.1 need macOS 15, so on macOS 14 (Darwin 23) an installer would compile it."""
    environment = {"sys_platform": platform, "platform_release": release}
    versions = ["5.0.0.93", "5.1.0.95"]
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    for requirement in map(Requirement, dependencies):
        is_active = not requirement.marker or requirement.marker.evaluate(environment)
        if requirement.name == "opencv-python-headless" and is_active:
            versions = list(requirement.specifier.filter(versions))
    assert versions[-1] == expected


def test_mps_uses_float32_and_unpinned_loader_workers(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 4)
    context = DistributedContext(torch.device("mps"))
    options = get_loader_options(context, None)
    assert (context.has_bfloat16, options["pin_memory"], options["num_workers"]) == (False, False, 3)


class MpsConstraintChecker(TorchDispatchMode):
    """Fails if a tensor on the meta device is float64, or is copied there without blocking."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        assert not any(torch.is_tensor(x) and x.is_meta and x.dtype == torch.float64 for x in tree_leaves(result))
        assert not (kwargs or {}).get("non_blocking") and not (operation is torch.ops.aten.copy_.default and args[2:])
        return result


@pytest.mark.parametrize("name", ["paper", "lcp-plus", "detector"])
def test_training_step_meets_mps_constraints(name, small_recipe, store, monkeypatch):
    """The meta device substitutes for `mps`: `clip_grad_norm_(foreach=True)` also rejects both."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # autocast rejects the meta device
    monkeypatch.setattr("lcp_lab.training.step.build_optimizers", lambda *_: [])  # as does fused AdamW
    recipe = {"paper": small_recipe, "lcp-plus": SMALL_PLUS_RECIPE, "detector": SMALL_DETECTOR_RECIPE}[name]
    model, context = recipe.build_model(False), DistributedContext(torch.device("meta"))
    hand_models = {side: open_hand(side) for side in ("left", "right")}
    with MpsConstraintChecker():
        source = build_batch_source(recipe, [store], hand_models, recipe.get_stride(model), context)
        train_step = TrainStep(model, recipe.build_loss(model, hand_models["right"]), recipe, context)
        with source.open_loader(range(1), 0) as loader:
            source.prepare_step(0, next(loader))
        assert all(term.is_meta for term in train_step(source, 1e-3).values())
