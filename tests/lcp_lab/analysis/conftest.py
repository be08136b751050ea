"""Classroom samples and weights for the analysis tests."""

from dataclasses import replace

import pytest

from lcp_lab import classroom


@pytest.fixture(scope="module")
def grasps():
    return classroom.load_grasps(24)


@pytest.fixture(scope="module")
def three_grasps(grasps):
    return replace(grasps, samples=grasps.samples[:3])


@pytest.fixture(scope="module")
def classroom_estimator():
    return classroom.load_ablation_estimator("lcp", device="cpu")
