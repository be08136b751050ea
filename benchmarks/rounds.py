"""Timing in interleaved rounds, so that drift in the machine's speed affects every job equally."""

import time
from collections.abc import Callable, Mapping

import numpy as np
from numpy import ndarray


def time_interleaved(
    jobs: Mapping[str, Callable[[int], object]],
    round_count: int,
    call_count: int,
    statistic: Callable[..., ndarray] = np.median,
) -> dict[str, ndarray]:
    """Return each job's seconds per call in each round: the `statistic` of `call_count` calls.

    A job receives the index of the call, counted over all rounds.
    """
    durations_s = {name: np.zeros((round_count, call_count)) for name in jobs}
    for round_index in range(round_count):
        for name, job in jobs.items():
            job(0)  # untimed: it reloads the CPU caches while the previous job's threads become idle
            for call_index in range(call_count):
                start_s = time.perf_counter()
                job(round_index * call_count + call_index)
                durations_s[name][round_index, call_index] = time.perf_counter() - start_s
    return {name: statistic(values, axis=1) for name, values in durations_s.items()}


def format_ratio(numerators: ndarray, denominators: ndarray) -> str:
    """Return the median and the range of the per-round ratios `numerators / denominators`."""
    ratios = numerators / denominators
    return f"{np.median(ratios):.2f}× ({ratios.min():.2f} to {ratios.max():.2f})"
