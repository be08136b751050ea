"""Worker processes: their number, thread limits, signal handling, and exit with the parent."""

import multiprocessing
import os
import signal
import sys
import threading

import cv2
import torch
from threadpoolctl import threadpool_limits

MAX_WINDOWS_WORKER_COUNT = 61
"""On Windows, `ProcessPoolExecutor` rejects a larger `max_workers`."""


def limit_worker_count(worker_count: int) -> int:
    """Return `worker_count`, capped at the largest process pool that this platform supports."""
    return min(worker_count, MAX_WINDOWS_WORKER_COUNT) if sys.platform == "win32" else worker_count


def initialize_child_process(thread_count: int) -> None:
    """Limit this process to `thread_count` threads, and make it exit when its parent process does."""
    torch.set_num_threads(thread_count)
    cv2.setNumThreads(thread_count)
    threadpool_limits(thread_count)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def initialize_worker(_worker_id: int = 0, thread_count: int = 1) -> None:
    """Initialize a pool worker. It ignores SIGINT, which reaches the whole process group and the parent handles."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    initialize_child_process(thread_count)


def initialize_loader_worker(worker_id: int) -> None:
    """Initialize a DataLoader worker, which also ignores SIGTERM.

    Job schedulers send SIGTERM to every process, and the worker must run until the training loop saves a checkpoint.
    """
    initialize_worker(worker_id)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
