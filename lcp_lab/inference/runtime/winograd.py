"""Winograd convolution F(4 × 4, 3 × 3) (Lavin and Gray, 2016): wide 3 × 3 layers in a quarter of the multiplications.

OpenVINO has no such kernel for a CPU, and these convolutions are half of the paper's network.
"""

from typing import Any

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.lib.stride_tricks import sliding_window_view
lazy from openvino import opset15 as op

TILE_SIZE, PATCH_SIZE = 4, 6
"""The sides of an output tile and of the input patch that it depends on."""
INTERPOLATION_POINTS = (0, 1, -1, 0.5, -2)
"""Where the polynomials are evaluated, besides at infinity. These have less rounding error than the usual ±2."""
MIN_TILE_COUNT, MIN_CHANNEL_PRODUCT = 8, 128 * 64
"""Below either, moving the data costs more than is saved."""
CHANNELS_LAST, CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def apply_winograd(graph: Any) -> None:
    """Rewrite in place each convolution of the OpenVINO `graph` that becomes faster. Constants must be folded."""
    for node in graph.get_ordered_ops():
        if node.get_type_name() == "Convolution" and _is_winograd_faster(node):
            last_node, bias = find_bias_add(node, (1, node.get_output_shape(0)[1], 1, 1))
            convolution = _build_winograd_convolution(node.input_value(0), get_constant_input(node), bias)
            last_node.output(0).replace(convolution.output(0))
    for node in graph.get_ordered_ops():
        _remove_redundant_transposes(node)


def get_constant_input(node: Any) -> Any:
    """Return the second input of `node` as an array, or None if it is not a constant."""
    source = node.input_value(1).get_node()
    return source.get_data() if source.get_type_name() == "Constant" else None


def find_bias_add(node: Any, shape: tuple[int, ...]) -> tuple[Any, ndarray]:
    """Return the node that adds a bias of `shape` to the output of `node`, and that bias; or else `node` and zeros."""
    consumer, *other_consumers = (port.get_node() for port in node.output(0).get_target_inputs())
    bias = get_constant_input(consumer) if consumer.get_type_name() == "Add" and not other_consumers else None
    if bias is not None and bias.shape == shape:
        return consumer, bias.ravel()
    return node, np.zeros(shape, np.float32).ravel()


def _is_winograd_faster(node: Any) -> bool:
    if node.get_output_partial_shape(0).is_dynamic or get_constant_input(node) is None:
        return False
    batch_size, _, height, width = node.get_output_shape(0)
    output_channels, input_channels, *kernel_size = node.get_input_shape(1)
    attributes = node.get_attributes()
    return (
        kernel_size == [3, 3]
        and all(attributes[name] == [1, 1] for name in ("strides", "dilations", "pads_begin", "pads_end"))
        and height % TILE_SIZE == width % TILE_SIZE == 0
        and batch_size * height * width >= MIN_TILE_COUNT * TILE_SIZE**2
        and output_channels * input_channels >= MIN_CHANNEL_PRODUCT
    )


def _make_vandermonde_2d(term_count: int) -> Float[ndarray, "36 terms*terms"]:
    """Return the matrix from a polynomial's coefficients in x and y to its values at the interpolation points."""
    vandermonde = np.vstack([np.vander(INTERPOLATION_POINTS, term_count, increasing=True), np.eye(term_count)[-1]])
    return np.kron(vandermonde, vandermonde)


def _make_constant(array: ndarray) -> Any:
    return op.constant(np.ascontiguousarray(array, np.float32))


def _build_winograd_convolution(
    maps: Any, kernel: Float[ndarray, "outputs inputs 3 3"], bias: Float[ndarray, " outputs"]
) -> Any:
    (batch_size, input_channels, height, width), output_channels = maps.shape, len(kernel)
    row_count, column_count = batch_size * height // TILE_SIZE, width // TILE_SIZE

    # Input transform. Each patch is gathered by cell indices; those in the padding are arbitrary and get zero weight.
    cell_indices = np.arange(batch_size * height * width, dtype=np.int32).reshape(batch_size, height, width)
    padded_indices = np.pad(cell_indices, ((0, 0), (1, 1), (1, 1)), constant_values=-1)
    windows = sliding_window_view(padded_indices, (PATCH_SIZE, PATCH_SIZE), (1, 2))
    patches = windows[:, ::TILE_SIZE, ::TILE_SIZE].reshape(-1, PATCH_SIZE**2)
    input_transforms = np.linalg.inv(_make_vandermonde_2d(PATCH_SIZE)).T * (patches >= 0)[:, None]
    x = op.gather(_flatten_cells(maps), patches.clip(0), 0)
    x = op.matmul(_make_constant(input_transforms), x, False, False)

    # At each of the 36 points, a 1 × 1 convolution over the tiles. A bias at the point (1, 1) reaches each cell once.
    kernels = _make_vandermonde_2d(3).astype(np.float32) @ kernel.reshape(-1, 9).T
    kernels = kernels.reshape(-1, output_channels, input_channels, 1, 1)
    is_bias_point = np.arange(PATCH_SIZE**2) == INTERPOLATION_POINTS.index(1) * (PATCH_SIZE + 1)
    x = op.transpose(op.reshape(x, [1, row_count, column_count, -1], False), CHANNELS_FIRST)
    x = op.group_convolution(x, _make_constant(kernels), [1, 1], [0, 0], [0, 0], [1, 1])
    x = op.add(x, _make_constant(np.outer(is_bias_point, bias).reshape(1, -1, 1, 1)))

    # Output transform.
    x = op.reshape(op.transpose(x, CHANNELS_LAST), [-1, PATCH_SIZE**2, output_channels], False)
    x = op.matmul(_make_constant(_make_vandermonde_2d(TILE_SIZE).T), x, False, False)
    x = op.transpose(op.reshape(x, [row_count, column_count, TILE_SIZE, -1], False), [0, 2, 1, 3])
    return op.transpose(op.reshape(x, [batch_size, height, width, output_channels], False), CHANNELS_FIRST)


# OpenVINO stores a convolution's maps with the channels last, so these transposes are mostly free. The next two
# functions avoid the cases in which it would copy the maps to the other layout and back.


def _flatten_cells(maps: Any) -> Any:
    """Reshape `maps` to [cell, channel]. If it is a sum of two maps, reshape each term."""
    terms = maps.get_node().input_values()
    if maps.get_node().get_type_name() == "Add" and all(term.shape == maps.shape for term in terms):
        return op.add(*map(_flatten_cells, terms))
    return op.reshape(op.transpose(maps, CHANNELS_LAST), [-1, maps.shape[1]], False)


def _remove_redundant_transposes(node: Any) -> None:
    sources = [port.get_node() for port in node.input_values()]
    if _is_transpose(node, CHANNELS_LAST) and _is_transpose(sources[0], CHANNELS_FIRST):
        node.output(0).replace(sources[0].input_value(0))
    elif (
        node.get_type_name() == "Concat"
        and node.get_attributes()["axis"] == 1
        and all(_is_transpose(source, CHANNELS_FIRST) for source in sources)
    ):
        concat_node = op.concat([source.input_value(0) for source in sources], 3)
        node.output(0).replace(op.transpose(concat_node, CHANNELS_FIRST).output(0))


def _is_transpose(node: Any, order: list[int]) -> bool:
    return node.get_type_name() == "Transpose" and np.array_equal(get_constant_input(node), order)
