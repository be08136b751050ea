import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lcp_lab.inference.runtime.openvino import get_openvino_core
from lcp_lab.inference.runtime.winograd import apply_winograd

ov = pytest.importorskip("openvino")


def test_winograd_matches_conv2d():
    rng, op = np.random.default_rng(0), ov.opset15
    x, kernel, bias = (rng.standard_normal(shape, np.float32) for shape in ((2, 64, 8, 12), (128, 64, 3, 3), (128,)))
    parameter = op.parameter(x.shape, np.float32)
    convolution = op.convolution(parameter, op.constant(kernel), [1, 1], [1, 1], [1, 1], [1, 1])
    graph = ov.Model([op.add(convolution, op.constant(bias.reshape(1, -1, 1, 1)))], [parameter])
    apply_winograd(graph)
    assert "Convolution" not in {node.get_type_name() for node in graph.get_ops()}
    expected = F.conv2d(*map(torch.from_numpy, (x, kernel, bias)), padding=1).numpy()
    actual = get_openvino_core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]
    np.testing.assert_allclose(actual, expected, atol=1e-4 * expected.std())
