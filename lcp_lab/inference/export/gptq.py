"""GPTQ (Frantar et al., 2023): round the weights so that their errors cancel on the calibration inputs.

Rounding each weight to the nearest of 128 levels loses more accuracy than quantizing the activations does.
"""

from typing import Any

import numpy as np
from jaxtyping import Float
from numpy import ndarray
lazy import openvino as ov

from lcp_lab.inference.runtime.openvino import get_openvino_core
from lcp_lab.inference.runtime.winograd import get_constant_input

MAX_INTEGER_WEIGHT = 63
DAMPING = 0.01
MAX_CELLS_PER_CROP = 400


def round_with_error_feedback(
    scaled_weights: Float[ndarray, "rows inputs"], second_moment: Float[ndarray, "inputs inputs"]
) -> ndarray:
    """Round `scaled_weights` to int8 one column at a time, each compensating for the errors of those before it.

    Args:
        scaled_weights: The weights in units of their quantization step.
        second_moment: E[x xᵀ] of the layer's input x.
    """
    order = np.argsort(-second_moment.diagonal(), kind="stable")
    damped_moment = second_moment[order][:, order] + np.eye(len(order)) * (
        DAMPING * second_moment.diagonal().mean() + 1e-12
    )
    upper = np.linalg.cholesky(damped_moment[::-1, ::-1])[::-1, ::-1]
    feedback = np.ascontiguousarray((upper / upper.diagonal()).T, np.float32)
    targets = np.ascontiguousarray(scaled_weights.T[order], np.float32)
    integers, errors = np.empty(targets.shape, np.int8), np.zeros_like(targets)
    for index, column in enumerate(order):
        compensated_weights = targets[index] + feedback[index, :index] @ errors[:index]
        integers[column] = compensated_weights.round().clip(-MAX_INTEGER_WEIGHT, MAX_INTEGER_WEIGHT)
        errors[index] = targets[index] - integers[column]
    return integers.T


def apply_gptq_rounding(quantized_graph: Any, float_graph: Any, calibration_inputs: list[list[ndarray]]) -> None:
    """Replace in place the integer weights of each quantized convolution of `quantized_graph`, keeping their scales."""
    float_nodes = {node.friendly_name: node for node in float_graph.get_ops()}
    layers = [
        node
        for node in quantized_graph.get_ordered_ops()
        if node.get_type_name() == "Convolution" and get_constant_input(node) is None
    ]
    layer_inputs = [float_nodes[layer.friendly_name].input_value(0) for layer in layers]
    second_moments = _compute_second_moments(float_graph, layer_inputs, calibration_inputs)
    for layer, second_moment in zip(layers, second_moments, strict=True):
        dequantize = layer.input_value(1).get_node()  # multiplies the converted integers by their scales
        float_weights, scales = get_constant_input(float_nodes[layer.friendly_name]), get_constant_input(dequantize)
        scaled_weights = np.moveaxis(float_weights / scales, 1, -1)
        integers = round_with_error_feedback(scaled_weights.reshape(-1, len(second_moment)), second_moment)
        constant = ov.opset15.constant(np.ascontiguousarray(np.moveaxis(integers.reshape(scaled_weights.shape), -1, 1)))
        dequantize.input_value(0).get_node().input(0).replace_source_output(constant.output(0))


def _compute_second_moments(graph: Any, ports: list[Any], calibration_inputs: list[list[ndarray]]) -> list[ndarray]:
    """Return, for the feature map at each of `ports`, the sum of x xᵀ over a random subset of its cells."""
    compiled_model = get_openvino_core().compile_model(
        ov.Model(ports, graph.get_parameters()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    second_moments, rng = [np.zeros((port.shape[1],) * 2) for port in ports], np.random.default_rng(0)
    for crop_inputs in calibration_inputs:
        feature_maps = compiled_model(crop_inputs, share_outputs=True)
        for index, second_moment in enumerate(second_moments):
            cells = np.moveaxis(feature_maps[index], 1, 0).reshape(len(second_moment), -1)
            sampled_cells = cells[:, rng.permutation(cells.shape[1])[:MAX_CELLS_PER_CROP]]
            second_moment += sampled_cells @ sampled_cells.T
    return second_moments
