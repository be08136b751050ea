import pytest
import torch

from lcp_core.errors import InputError
from lcp_lab.inference.runtime.device import run_probe_kernels, select_device
from lcp_lab.training.distributed import open_distributed_context

NO_KERNEL_MESSAGE = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def mock_gpu(monkeypatch):
    """Report a GPU, and allocate its tensors on the CPU."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda *shape, device: torch.full(shape, 1.0))


@pytest.fixture
def mock_gpu_without_kernels(mock_gpu, monkeypatch):
    def raise_no_kernel(*_):
        raise torch.AcceleratorError(f"{NO_KERNEL_MESSAGE}\nCUDA kernel errors might be asynchronously reported")

    monkeypatch.setattr(torch.nn.functional, "conv2d", raise_no_kernel)


@pytest.mark.parametrize(("name", "expected"), [(None, "cuda"), ("cuda:1", "cuda:1"), ("mps", "mps"), ("cpu", "cpu")])
def test_working_device_is_selected(name, expected, mock_gpu, caplog):
    assert select_device(name) == torch.device(expected) and not caplog.messages


def test_default_falls_back_to_cpu_with_reason(mock_gpu_without_kernels, caplog):
    with open_distributed_context(None) as context:
        assert context.device == torch.device("cpu")
    assert caplog.messages == [f"Using the CPU, because the GPU cannot be used: {NO_KERNEL_MESSAGE}"]


def test_named_device_without_kernels_is_rejected(mock_gpu_without_kernels):
    with pytest.raises(InputError, match=f"'cuda' cannot be used: {NO_KERNEL_MESSAGE}$"):
        select_device("cuda")


@pytest.mark.parametrize("name", ["meta", "gpu", "cuda:99", "hpu"])
def test_unusable_device_is_rejected(name):
    with pytest.raises(InputError, match=f"device '{name}' cannot be used"):
        select_device(name)


def test_probe_does_not_change_random_state():
    state = torch.get_rng_state()
    run_probe_kernels(torch.device("cpu"))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(("name", "message"), [("mps", "only one process"), (None, "'cuda:1' cannot be used")])
def test_process_group_rejects_unusable_device(name, message, mock_gpu_without_kernels, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match=message), open_distributed_context(name):
        pass
