"""Confidence intervals."""

import numpy as np
import pytest

from lcp_lab.analysis.intervals import compute_mean_interval


def test_mean_interval_uses_t_distribution():
    assert compute_mean_interval([1, 2, 3]) == pytest.approx((2, 4.302653 / np.sqrt(3)))  # the tabulated t quantile
    assert f"{compute_mean_interval([1, 2, 3]):+.1f}" == "+2.0 ± 2.5"
