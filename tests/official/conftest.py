"""Fixtures for the miniature dataset downloads (tests/data/README.md), and for stores prepare_store from them."""

import json
import shutil
from functools import cache
from pathlib import Path

import pytest

from data_prep.datasets.dexycb import plan_dexycb
from data_prep.datasets.ho3d import plan_ho3d
from data_prep.datasets.interhand import plan_interhand
from data_prep.datasets.prepare import prepare_dataset
from lcp_core.hand.mano import load_mano

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


@pytest.fixture(scope="session")
def mini_datasets(tmp_path_factory):
    directory = tmp_path_factory.mktemp("downloads") / "mïni 1"
    shutil.unpack_archive(DATA_DIRECTORY / "miniatures.tar.xz", directory, filter="data")
    return directory


@pytest.fixture(scope="session")
def expected(mini_datasets):
    return json.loads((mini_datasets / "expected.json").read_bytes())


@pytest.fixture(scope="session")
def official_scores():
    return json.loads((DATA_DIRECTORY / "scores.json").read_bytes())


@pytest.fixture(scope="session")
def mano(mini_datasets):
    return load_mano(mini_datasets / "mano")


@pytest.fixture(autouse=True)
def clear_mano_environment(monkeypatch):
    monkeypatch.delenv("LCP_MANO", raising=False)


@pytest.fixture
def mano_environment(mini_datasets, monkeypatch):
    monkeypatch.setenv("LCP_MANO", str(mini_datasets / "mano"))


@pytest.fixture(scope="session")
def prepare_store(mini_datasets, tmp_path_factory):
    """Return a cached factory that takes a dataset's key in `expected`. Shards are small, so that some are empty."""

    @cache
    def prepare(dataset, split, **options):
        if dataset.startswith("ho3d"):
            plan = plan_ho3d(
                mini_datasets / dataset.replace("_", "/"), split, mini_datasets / "mano", mini_datasets / "ho3d/models"
            )
        else:
            make_plan = {"dexycb": plan_dexycb, "interhand": plan_interhand}[dataset]
            plan = make_plan(mini_datasets / dataset, split, mano=mini_datasets / "mano", **options)
        return prepare_dataset(plan, tmp_path_factory.mktemp("store"), workers=1, shard_size=2)

    return prepare


@pytest.fixture
def copy_download(mini_datasets, tmp_path):
    """Return a function that copies a download with hard links: replace its files, but never write to them."""
    return lambda name: shutil.copytree(
        mini_datasets / name,
        tmp_path / "download",
        copy_function=lambda source, target: Path(target).hardlink_to(source),
    )


@pytest.fixture(scope="session")
def mini(mini_datasets):
    return mini_datasets


@pytest.fixture(scope="session")
def prepared(prepare_store):
    return prepare_store


@pytest.fixture
def copy_of(copy_download):
    return copy_download


@pytest.fixture
def with_mano(mano_environment):
    pass
