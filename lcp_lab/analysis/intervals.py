"""Student's t confidence intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

CONFIDENCE_LEVEL = 0.95


class ConfidenceInterval(NamedTuple):
    mean: float
    margin: float
    """The half-width at `CONFIDENCE_LEVEL`; infinite if the variance cannot be estimated."""

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}} ± {self.margin:{spec.lstrip('+')}}"

    @property
    def excludes_zero(self) -> bool:
        return abs(self.mean) > self.margin


def compute_margin_of_error(standard_error: float, degrees_of_freedom: int) -> float:
    """Return `standard_error` times the two-sided t quantile for `degrees_of_freedom`."""
    return float(stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, degrees_of_freedom) * standard_error)


def compute_mean_interval(values: ArrayLike) -> ConfidenceInterval:
    """Return the interval for the mean of independent `values`. For a paired comparison, pass the differences."""
    array = np.asarray(values, float)
    margin = compute_margin_of_error(stats.sem(array), len(array) - 1) if len(array) > 1 else np.inf
    return ConfidenceInterval(float(array.mean()), margin)
