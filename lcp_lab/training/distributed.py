"""The device and process group of a run (distributed data parallel), and deferred handling of stop signals."""

import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lcp_core.errors import InputError
from lcp_lab.inference.runtime.device import parse_device, select_device

RENDEZVOUS_VARIABLE = "LCP_RENDEZVOUS"
"""The environment variable with the `init_method` of `launch_processes`. Without it, that of `torchrun` is used."""


class PeerProcessError(InputError):
    """Another process of the run failed, and reports the cause itself."""


@dataclass(frozen=True)
class DistributedContext:
    """One process's device and rank, with the collective operations of its group. By default it is the only one."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def has_bfloat16(self) -> bool:
        if self.device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        capabilities = torch.cpu.get_capabilities()
        return self.device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))

    @property
    def is_main_process(self) -> bool:
        """Whether this is the process that writes files and prints."""
        return self.rank == 0

    @property
    def description(self) -> dict[str, Any]:
        """The hardware, as `run.json` records it."""
        device_name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        return {
            "device": device_name,
            "bfloat16": self.has_bfloat16,
            "processes": self.world_size,
            "threads": torch.get_num_threads(),
        }

    def describe_device(self) -> str:
        """Return the device and the process count as a phrase, and whether PyTorch was built without GPU support."""
        text = str(self.device)
        if self.device.type == "cuda":
            text += f" ({self.description['device']})"
        if self.world_size > 1:
            text += f", in {self.world_size} processes"
        if self.device.type == "cpu" and not torch.backends.cuda.is_built():
            text += f"; PyTorch {torch.__version__} was built without CUDA"
        return text

    def all_reduce_mean(self, values: dict[str, float]) -> dict[str, float]:
        """Return the mean of each of `values` over all processes."""
        if self.world_size == 1:
            return values
        totals = torch.tensor(list(values.values()), dtype=torch.float64)
        dist.all_reduce(totals)
        return dict(zip(values, (totals / self.world_size).tolist(), strict=True))

    def all_reduce_any(self, flag: bool) -> bool:
        """Return whether `flag` is true in any process. It uses host memory, so it does not synchronize a GPU."""
        if self.world_size == 1:
            return flag
        true_count = torch.tensor([int(flag)])
        dist.all_reduce(true_count)
        return bool(true_count.item())

    def broadcast_from_main(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite `tensors` with those of the main process."""
        for tensor in tensors if self.world_size > 1 else ():
            dist.broadcast(tensor, 0)

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """Raise `PeerProcessError` if the block fails in another process, which would otherwise be a deadlock."""
        try:
            yield
        except InputError, OSError:
            self.all_reduce_any(True)
            raise
        if self.all_reduce_any(False):
            raise PeerProcessError("stopped, because another process of this run failed")


@contextmanager
def open_distributed_context(device: str | None) -> Iterator[DistributedContext]:
    """Select `device`, by default a GPU if there is one. Under `torchrun`, use `LOCAL_RANK`'s and join the group."""
    is_distributed = "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ
    # In a group, each process probes only its own GPU, and none falls back to the CPU without the others.
    selected_device = parse_device(device) if is_distributed else select_device(device)
    if is_distributed and selected_device.type not in ("cpu", "cuda"):
        raise InputError(f"device {device!r} supports only one process; several need cpu or cuda")
    if selected_device.type == "cuda":
        if is_distributed and selected_device.index is not None:
            raise InputError("with several processes, choose the GPUs with CUDA_VISIBLE_DEVICES and not --device")
        selected_device = select_device(
            f"cuda:{os.environ['LOCAL_RANK'] if is_distributed else selected_device.index or 0}"
        )
        torch.cuda.set_device(selected_device)
        torch.backends.cudnn.benchmark = True  # all shapes are static, so each kernel is tuned once
    if not is_distributed:
        yield DistributedContext(selected_device)
        return
    backend = "cpu:gloo,cuda:nccl" if selected_device.type == "cuda" and dist.is_nccl_available() else "gloo"
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(backend, os.environ.get(RENDEZVOUS_VARIABLE), rank=rank, world_size=world_size)
    try:
        yield DistributedContext(selected_device, rank, world_size)
    finally:
        dist.destroy_process_group()


@contextmanager
def defer_stop_signals() -> Iterator[threading.Event]:
    """Set the yielded event on SIGINT and SIGTERM, so that the current step can finish and be saved."""
    stop_requested = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield stop_requested
        return
    previous_handlers = {
        signal_number: signal.signal(signal_number, lambda *_: stop_requested.set())
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield stop_requested
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
