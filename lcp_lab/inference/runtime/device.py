"""Device selection, and float32 precision on a GPU."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F

from lcp_core.errors import InputError

logger = logging.getLogger(__name__)

_TF32_LOCK = threading.Lock()
_saved_tf32_settings: list[bool] = []
"""One per active `disable_tf32`, in any thread. The last to exit restores the first, since the setting is global."""


def parse_device(name: str | None) -> torch.device:
    """Return the device `name` without probing it. None means a CUDA GPU if there is one, and otherwise the CPU."""
    try:
        return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise InputError(f"device {name!r} cannot be used: {_get_first_line(error)}") from None


def select_device(name: str | None) -> torch.device:
    """Return the device `name` if it can run kernels. For None, log why a GPU cannot, and return the CPU."""
    device = parse_device(name)
    try:
        if device.type != "cpu":
            run_probe_kernels(device)
    except (RuntimeError, AssertionError, ImportError, torch.cuda.DeferredCudaCallError) as error:
        if name:
            raise InputError(f"device {name!r} cannot be used: {_get_first_line(error)}") from None
        logger.warning("Using the CPU, because the GPU cannot be used: %s", _get_first_line(error))
        return torch.device("cpu")
    return device


def run_probe_kernels(device: torch.device) -> None:
    """Run a convolution and a matrix product on `device`, and read the result, which raises asynchronous errors.

    An allocation is no test: it also succeeds on a GPU for whose architecture PyTorch has no kernels.
    """
    ones = torch.ones(2, 2, 2, 2, device=device)
    features = F.conv2d(ones, ones).flatten(1)
    (features @ features).sum().item()


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Run cuDNN convolutions in full float32. By default they round to TF32, which has 10 of its 23 mantissa bits."""
    cudnn: Any = torch.backends.cudnn
    with _TF32_LOCK:
        # Each of PyTorch's two settings is used where it cannot raise: the newer to read, and the older to write.
        _saved_tf32_settings.append(cudnn.conv.fp32_precision == "tf32")
        cudnn.allow_tf32 = False
    try:
        yield
    finally:
        with _TF32_LOCK:
            cudnn.allow_tf32 = _saved_tf32_settings.pop()
