from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.data import default_collate

from lcp_core.hand.open_hand import open_hand
from lcp_lab.training.batch_source import LoaderBatchSource
from lcp_lab.training.distributed import DistributedContext
from lcp_lab.training.recipes import RECIPES
from lcp_lab.training.step import TrainStep


class HostOperationRecorder(TorchDispatchMode):
    """Records the operations that read or produce a non-scalar CPU tensor."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if any(isinstance(x, torch.Tensor) and x.is_cpu and x.ndim for x in tree_leaves((args, kwargs, result))):
            self.operations.append(operation)
        return result


@pytest.mark.parametrize("name", ["lcp-tiny", "lcp-cfm"])
def test_step_has_no_host_device_transfer(name, store, monkeypatch):
    """Meta tensors have shapes and no values, so a host-device synchronization raises."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # autocast rejects the meta device
    recipe, context = RECIPES[name], DistributedContext(torch.device("meta"))
    model, source = recipe.build_model(False), LoaderBatchSource(recipe, recipe.build_crop_dataset([store]), context)
    train_step = TrainStep(model, recipe.build_loss(model, open_hand()), recipe, context)
    source.prepare_step(0, [default_collate([source.dataset[0, 0], source.dataset[0, 1]])])
    batch = source.get_batch(0)  # the step's only transfer to the device
    monkeypatch.setattr(source, "get_batch", lambda index: batch)
    with HostOperationRecorder() as recorder:
        terms = train_step.accumulate_gradients(source)
    assert not recorder.operations and all(term.is_meta for term in terms.values())


def test_model_compiles_to_one_graph(small_recipe):
    model, boxes_px = small_recipe.build_model(pretrained=False).eval(), torch.tensor([[5.0, 5, 50, 50]])
    inputs = torch.rand(1, 3, 64, 64), {"hand": boxes_px, "object": boxes_px}
    output = torch.compile(model, backend="eager", fullgraph=True)(*inputs)
    torch.testing.assert_close(output["object"].points_px, model(*inputs)["object"].points_px)
