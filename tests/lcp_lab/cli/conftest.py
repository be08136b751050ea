import pytest

from tests.image_samples import render_landscape_grasp


@pytest.fixture(scope="module")
def image():
    return render_landscape_grasp().image


@pytest.fixture
def preloaded_estimator(estimator, monkeypatch):
    """Make `Estimator.load` return `estimator`, so that no command loads or compiles weights."""
    monkeypatch.setattr("lcp_lab.Estimator.load", lambda *_, **__: estimator)
