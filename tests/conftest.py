import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from data_prep.synthetic.generate import generate_store
from lcp_lab import Estimator
from lcp_lab.cli.main import main as lcp_main
from lcp_lab.inference.weights.catalog import LCP_TINY_PATH
from lcp_lab.training.recipes import LCP_TINY_RECIPE

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    """Point LCP_CACHE at a temporary directory, so that no test reads or writes the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LCP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """200 default samples, from a seed that no pretrained model was trained on."""
    return generate_store(tmp_path_factory.mktemp("data") / "störe 1", count=200, seed=77, workers=1)


@pytest.fixture(scope="session")
def estimator():
    """lcp-plus-tiny, the fastest model that runs the code that all LCP+ models share."""
    return Estimator.load("lcp-plus-tiny", "cpu")


@pytest.fixture(scope="session")
def default_estimator():
    return Estimator.load(device="cpu")


@pytest.fixture(scope="session")
def paper_estimator():
    """lcp-tiny, the pretrained model with the paper's architecture."""
    return Estimator.load(LCP_TINY_PATH, "cpu")


@pytest.fixture(scope="session")
def small_recipe():
    """lcp-tiny's recipe with a smaller model, crop and batch, and without a pretrained backbone to download."""
    model = replace(LCP_TINY_RECIPE.model, dim=24, feed_forward_dim=32, region_layers=1, region_size=4, dropout=0.1)
    return replace(
        LCP_TINY_RECIPE,
        model=model,
        view=replace(LCP_TINY_RECIPE.view, size_px=64),
        pretrained=False,
        batch_size=4,
        step_count=6,
    )


@pytest.fixture(scope="session")
def real_data():
    directory = Path(__file__).parents[2] / "shared/data/real"
    if not directory.is_dir():
        pytest.skip("third-party photos are not distributed with this repository")
    return directory


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """A function that runs `lcp` in this process, and returns its exit `status`, stdout (`out`) and stderr (`err`).

    Any exception but `SystemExit` propagates, since a user would see it as a traceback.
    """

    def run_command(*arguments, main=lcp_main):
        monkeypatch.setattr(sys, "argv", ["lcp", *map(str, arguments)])
        exit_code = 0
        try:
            main()
        except SystemExit as system_exit:
            exit_code = system_exit.code
        stdout, stderr = capsys.readouterr()
        message = exit_code if isinstance(exit_code, str) else ""
        return SimpleNamespace(status=1 if message else exit_code, out=stdout, err=stderr + message)

    return run_command
