"""Post-training quantization: int8 convolutions, calibrated on a store's crops. The decoders stay in float32."""

import io
import logging
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from numpy import ndarray
lazy import nncf
lazy from openvino import opset15 as op

from data_prep.store.store import Store
from lcp_core.errors import InputError
from lcp_lab.inference.estimator import Estimator
from lcp_lab.inference.export.gptq import apply_gptq_rounding
from lcp_lab.inference.runtime.openvino import make_graph_inputs
from lcp_lab.inference.runtime.winograd import CHANNELS_FIRST, CHANNELS_LAST, find_bias_add, get_constant_input
from lcp_lab.inference.weights.io import Weights

CALIBRATION_SAMPLE_COUNT = 128
MIN_QUANTIZED_STRIDE = 8
MIN_PROJECTION_MULTIPLICATIONS = 50e6
"""A linear layer with fewer stays in float32. The full-size network's key and value projections have more."""


def collect_calibration_inputs(
    weights: Weights, store: Store, sample_count: int = CALIBRATION_SAMPLE_COUNT
) -> list[list[ndarray]]:
    """Return the graph's inputs for each crop of `sample_count` evenly spaced samples of `store`."""
    estimator, inputs = Estimator(weights), []
    for index in np.linspace(0, len(store) - 1, min(len(store), sample_count)).round().astype(int):
        sample = store[index]
        sides = list(sample.hands)[:1] if estimator.predicts_both_hands else sample.hands
        for side in sides:
            for region in estimator.make_regions(estimator.make_query(sample, side)):
                batch = estimator.predictor.preprocess([region])
                branches = weights.model.get_runnable_branches(batch.boxes_px, batch.branches)
                inputs.append(make_graph_inputs(weights.model, batch.images, batch.boxes_px, branches))
    if not inputs:
        raise InputError(f"{store.path} has no labeled hand to calibrate on")
    return inputs


def quantize_graph(graph: Any, calibration_inputs: list[list[ndarray]]) -> Any:
    """Return an int8 copy of the OpenVINO `graph`. The large linear layers of `graph` become convolutions in place."""
    selected_nodes = _select_backbone_nodes(graph, calibration_inputs[0][0].shape[1])
    for node in graph.get_ordered_ops():
        if (convolution := _replace_projection(node)) is not None:
            selected_nodes.add(convolution)
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # importing NNCF searches for CUDA
    nncf.set_log_level(logging.ERROR)
    # Seven bits per weight, since AVX2 without VNNI adds pairs of products in 16 bits, which saturate.
    parameters = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE, disable_bias_correction=True)
    ignored_names = [node.friendly_name for node in graph.get_ops() if node not in selected_nodes]
    with redirect_stdout(io.StringIO()):
        quantized_graph = nncf.quantize(
            graph.clone(),
            nncf.Dataset(calibration_inputs),
            subset_size=len(calibration_inputs),
            preset=nncf.QuantizationPreset.MIXED,
            ignored_scope=nncf.Scope(ignored_names, validate=False),
            advanced_parameters=parameters,
        )
    apply_gptq_rounding(quantized_graph, graph, calibration_inputs)
    return quantized_graph


def _select_backbone_nodes(graph: Any, size_px: int) -> set[Any]:
    """Return the nodes to quantize.

    A MobileNet's first stage, depthwise layers and sums are left out: they would lose much accuracy and save little.
    """
    nodes = graph.get_ordered_ops()
    if any(node.get_type_name() == "GroupConvolution" for node in nodes):
        convolutions = (node for node in nodes if node.get_type_name() == "Convolution")
        return {node for node in convolutions if node.get_input_shape(0)[2] * MIN_QUANTIZED_STRIDE <= size_px}
    selected_nodes = set()
    for node in reversed(nodes):
        if node.get_type_name() == "Convolution" or node in selected_nodes:
            selected_nodes |= {node, *(port.get_node() for port in node.input_values())}
    return selected_nodes


def _replace_projection(node: Any) -> Any:
    """Replace `node`, if it is a large linear layer, by a 1 × 1 convolution, and return that; otherwise return None.

    The convolution's int8 kernel is twice as fast on AVX2.
    """
    if node.get_type_name() != "MatMul" or (matrix := get_constant_input(node)) is None or matrix.ndim != 2:
        return None
    matrix = matrix.T if node.get_attributes()["transpose_b"] else matrix
    multiplication_count = np.prod(node.get_output_shape(0)) * len(matrix)
    if multiplication_count < MIN_PROJECTION_MULTIPLICATIONS or node.get_attributes()["transpose_a"]:
        return None
    last_node, bias = find_bias_add(node, matrix.shape[1:])
    maps = op.transpose(op.reshape(node.input_value(0), [1, -1, 1, len(matrix)], False), CHANNELS_FIRST)
    convolution = op.convolution(maps, matrix.T[..., None, None].copy(), [1, 1], [0, 0], [0, 0], [1, 1])
    maps = op.transpose(op.add(convolution, bias.reshape(1, -1, 1, 1)), CHANNELS_LAST)
    last_node.output(0).replace(op.reshape(maps, list(node.get_output_shape(0)), False).output(0))
    return convolution
