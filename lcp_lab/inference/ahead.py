"""Prefetching on a background thread, so that video decoding overlaps with inference."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

QUEUE_SIZE = 3
"""The number of frames buffered before the network, and again after it."""


def read_ahead[T](source: Iterable[T], count: int = QUEUE_SIZE) -> Generator[T]:
    """Yield the elements of `source`, prefetching `count` of them on another thread. No element may be None."""
    with closing(element for element in source) as elements, ThreadPoolExecutor(1) as executor:
        futures = deque(executor.submit(next, elements, None) for _ in range(count))
        while (element := futures.popleft().result()) is not None:
            futures.append(executor.submit(next, elements, None))
            yield element
