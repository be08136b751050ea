"""A single-machine process launcher: the equivalent of `torchrun` for callers without a shell, such as notebooks."""

import copy
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.queues import SimpleQueue
from pathlib import Path

from data_prep.workers import initialize_child_process
from lcp_core.errors import InputError
from lcp_lab.training.distributed import RENDEZVOUS_VARIABLE, PeerProcessError, defer_stop_signals

POLL_INTERVAL_S = 1
JOIN_TIMEOUT_AFTER_FAILURE_S = 10


def launch_processes(target: Callable[[], object], world_size: int, on_poll: Callable[[], None]) -> None:
    """Run `target` in each of `world_size` new processes, and call `on_poll` periodically until they exit."""
    spawn = multiprocessing.get_context("spawn")
    errors, (stop_receiver, stop_sender) = spawn.SimpleQueue(), spawn.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as directory, defer_stop_signals() as stop_requested:
        arguments = target, world_size, Path(directory, "rendezvous").as_uri(), errors, stop_receiver
        children = [spawn.Process(target=_run_child, args=(rank, *arguments)) for rank in range(world_size)]
        for child in children:
            child.start()
        try:
            while not stop_requested.is_set() and (sentinels := [x.sentinel for x in children if x.is_alive()]):
                wait(sentinels, timeout=POLL_INTERVAL_S)
                on_poll()
                if any(child.exitcode for child in children):
                    break
        finally:
            has_failed = any(child.exitcode for child in children)
            stop_sender.close()  # makes the children save a checkpoint and exit
            for child in children:
                child.join(JOIN_TIMEOUT_AFTER_FAILURE_S if has_failed else None)
                child.kill()
    if not errors.empty():
        raise errors.get()
    if stop_requested.is_set():
        raise KeyboardInterrupt
    if has_failed:
        raise RuntimeError("a training process failed; its traceback is above")


def _run_child(
    rank: int,
    target: Callable[[], object],
    world_size: int,
    rendezvous_uri: str,
    errors: SimpleQueue,
    stop_receiver: Connection,
) -> None:
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(world_size)}
    os.environ[RENDEZVOUS_VARIABLE] = rendezvous_uri
    initialize_child_process(thread_count=max(1, (os.process_cpu_count() or 1) // world_size))

    def forward_stop_request() -> None:  # Windows cannot send another process a signal that it can handle
        wait([stop_receiver])
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=forward_stop_request, daemon=True).start()
    try:
        copy.deepcopy(target)()  # the tensors of a pickled model are in memory that all the processes share
    except PeerProcessError:
        pass
    except (InputError, OSError, KeyboardInterrupt) as error:
        errors.put(error)
        raise SystemExit(1) from None
