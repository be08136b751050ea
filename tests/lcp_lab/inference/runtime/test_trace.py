import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from lcp_lab.inference.runtime.trace import FlatOutputNetwork, aten, trace_and_optimize
from tests.backends import BASE_CONFIG, SIZE_PX


def test_trace_removes_duplicate_projections_inner_heads_and_batch_norms(untrained_weights):
    network, dim = FlatOutputNetwork(untrained_weights["cfm"].model), BASE_CONFIG.dim
    inputs = network.make_example_inputs(1, SIZE_PX)
    traced_network, _ = trace_and_optimize(network, *inputs)
    nodes = traced_network.graph.nodes
    products = [node for node in nodes if node.target in (aten.addmm.default, aten.mm.default)]
    assert sum(node.meta["val"].shape == (16 * 16, dim) for node in products) == 2
    assert not [node for node in nodes if "batch_norm" in str(node.target) or node.target == aten.sin.default]

    def count_flops(function):
        with FlopCounterMode(display=False) as counter:
            function(*inputs)
        return counter.get_total_flops()

    # Rows through a 16 × 16 matrix: the keys and values of 256 cells; and for 59 queries, a head's two layers,
    # self-attention's four projections and cross-attention's one. The last term is that self-attention itself.
    saved_flops = 2 * dim**2 * (2 * 256 + 59 * (2 + 4 + 1)) + 4 * dim * (38**2 + 21**2)
    assert count_flops(network) - count_flops(traced_network) == saved_flops


def test_trace_rejects_data_dependent_scalars():
    with pytest.raises(NotImplementedError, match="depends on the image"):
        trace_and_optimize(lambda x: {"y": x * x.sum().item()}, torch.ones(2))


def test_trace_rejects_in_place_changes_to_views():
    with pytest.raises(NotImplementedError, match="view of a tensor"):
        trace_and_optimize(lambda x: {"y": x[:1].add_(1)}, torch.ones(2))
