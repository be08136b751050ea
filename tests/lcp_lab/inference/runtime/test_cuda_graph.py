import pytest

from lcp_lab.inference.runtime.backend import LazyCompiledBackend
from lcp_lab.inference.runtime.cuda_graph import CudaGraphBackend
from tests.backends import assert_matches_eager


@pytest.mark.parametrize(
    ("name", "batch_size", "graph_batch_sizes"), [("cfm", 10, [8, 2]), ("box-free", 3, [4]), ("plus", 3, [4])]
)
def test_uncaptured_graph_matches_eager(untrained_weights, name, batch_size, graph_batch_sizes):
    weights = untrained_weights[name]
    cuda_backend = CudaGraphBackend(weights.model)
    assert_matches_eager(LazyCompiledBackend(weights.model, cuda_backend, warmup_s=0), weights, batch_size)
    assert [key.batch_size for key in cuda_backend.graphs] == graph_batch_sizes
