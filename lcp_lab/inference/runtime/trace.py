"""Graph tracing: run the model's own code once, and record an optimized FX graph of its inference outputs."""

import copy
import operator
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, cast

import torch
from jaxtyping import Float, UInt8
from numpy import ndarray
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from lcp_core.model.branch import Branch, BranchOutput
from lcp_core.model.lcp import Output
from lcp_core.presets import LCP

type BoxArrays = Mapping[str, Float[ndarray, "batch 4"]]
"""The boxes in crop pixels, by branch name."""

aten = torch.ops.aten

COMPILE_LOCK = threading.RLock()
"""Held while a network is traced and compiled, since PyTorch's tracing and OpenVINO's conversion use global state."""

BRANCH_OUTPUT_FIELDS = ("rotations", "shape", "points_px", "confidence_logits", "class_logits")
"""The fields of `BranchOutput` that have a value per layer. They are also output names in exported graphs."""
EXPORTED_MAPS = {"parts": "parts", "object coordinates": "object_coordinates"}
"""The dense maps of LCP+ that a graph outputs with the object branch: the key in `Output.maps`, and the output name."""


class FlatOutputNetwork(nn.Module):
    """A copy of a model that takes uint8 crops, and returns its last layers' predictions as `branch.field`.

    Args:
        box_names: The boxes that `forward` takes, in order. By default, all that the model reads.
        branches: The branches to run. By default, all that can run on those boxes.
    """

    def __init__(
        self, model: LCP, box_names: Sequence[str] | None = None, branches: Collection[str] | None = None
    ) -> None:
        super().__init__()
        self.model, self.branches = copy.deepcopy(model).requires_grad_(False), branches
        self.box_names = get_box_input_names(model) if box_names is None else box_names
        for branch in self.model.branches.values():
            cast(Branch, branch).output_all_layers = False
        self.eval()

    def make_example_inputs(self, batch_size: int, size_px: int) -> tuple[Tensor, ...]:
        """Return `batch_size` black crops of side `size_px`, and boxes that cover them."""
        images = self.model.mean.new_zeros(batch_size, size_px, size_px, 3, dtype=torch.uint8)
        return images, *(self.model.mean.new_tensor([[0, 0, size_px, size_px]] * batch_size) for _ in self.box_names)

    def forward(
        self, images: UInt8[Tensor, "batch height width 3"], *boxes_px: Float[Tensor, "batch 4"]
    ) -> dict[str, Tensor]:
        boxes = dict(zip(self.box_names, boxes_px, strict=True))
        output = self.model(to_float_images(images), boxes, branches=self.branches)
        outputs = {}
        for name, branch in output.branches.items():
            for field in BRANCH_OUTPUT_FIELDS:
                if (layers := getattr(branch, field)) is not None:
                    outputs[f"{name}.{field}"] = layers[-1]
            if name not in boxes:
                outputs[f"{name}.box_px"] = branch.box_px
            if name == "object" and EXPORTED_MAPS.keys() <= output.maps.keys():
                outputs |= {f"{name}.{output_name}": output.maps[key] for key, output_name in EXPORTED_MAPS.items()}
        return outputs


def to_float_images(images: UInt8[Tensor, "batch height width 3"]) -> Float[Tensor, "batch 3 height width"]:
    """Convert uint8 `images` to a network's input: channels first, from 0 to 1."""
    return images.permute(0, 3, 1, 2).float() / 255


def get_box_input_names(model: LCP) -> tuple[str, ...]:
    """Return the names of the branches of `model` that do not predict their own box."""
    return tuple(name for name, branch in model.branches.items() if not branch.box_predictor)


def unflatten_output(outputs: Mapping[str, Tensor], boxes_px: BoxArrays) -> Output:
    """Convert the `outputs` of a `FlatOutputNetwork` that was given `boxes_px` to an `Output` with one layer."""
    map_keys = {output_name: key for key, output_name in EXPORTED_MAPS.items()}
    fields_by_branch: dict[str, dict[str, Any]] = {}
    maps = {}
    for name, tensor in outputs.items():
        branch, field = name.split(".")
        if field in map_keys:
            maps[map_keys[field]] = tensor
        else:
            fields_by_branch.setdefault(branch, {})[field] = tensor if field == "box_px" else tensor[None]
    for branch, fields in fields_by_branch.items():
        if "box_px" not in fields:
            fields["box_px"] = torch.tensor(boxes_px[branch], dtype=torch.float32)
    return Output({branch: BranchOutput(**fields) for branch, fields in fields_by_branch.items()}, maps)


def trace_and_optimize(
    network: Callable[..., dict[str, Tensor]], *example_inputs: Tensor
) -> tuple[fx.GraphModule, list[str]]:
    """Return a graph of `network` for inputs of the shapes of `example_inputs`, and the names of its outputs.

    - Constant folding computes the positional encodings and the first layer's self-attention ahead of time.
    - Common subexpression elimination computes the context layer's keys and values once for both query sets.
    - Each batch norm is fused into the convolution before it.
    - Dead code elimination drops the heads of the inner layers.
    """
    with torch.no_grad(), _GraphTracer(example_inputs) as tracer:
        outputs = network(*example_inputs)
    tracer.graph.output(tuple(map(tracer.get_node, outputs.values())))
    tracer.graph.eliminate_dead_code()
    constants = {str(node.target): tracer.constants[node] for node in tracer.graph.nodes if node.op == "get_attr"}
    return fx.GraphModule(constants, tracer.graph), list(outputs)


class _GraphTracer(TorchDispatchMode):
    """Records each ATen operation as it runs. It takes a tenth of the time of `torch.export`."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.graph, self.node_by_tensor = fx.Graph(), WeakIdKeyDictionary()
        self.constants: dict[fx.Node, Tensor] = {}
        self.nodes_by_call: dict[str, list[fx.Node]] = {}
        for index, tensor in enumerate(inputs):
            self.node_by_tensor[tensor] = _set_metadata(self.graph.placeholder(f"input{index}"), tensor)

    def get_node(self, tensor: Tensor) -> fx.Node:
        """Return the node that computes `tensor`. A tensor that no recorded operation produced becomes a constant."""
        if tensor not in self.node_by_tensor:
            node = _set_metadata(self.graph.get_attr(f"constant{len(self.constants)}"), tensor)
            self.node_by_tensor[tensor], self.constants[node] = node, tensor
        return self.node_by_tensor[tensor]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        node_args, node_kwargs = tree_map_only(Tensor, self.get_node, (args, kwargs or {}))
        input_nodes = [leaf for leaf in tree_leaves((node_args, node_kwargs)) if isinstance(leaf, fx.Node)]
        is_constant = all(node in self.constants for node in input_nodes)
        functional_op = op
        if op._schema.is_mutable:  # the graph gets the out-of-place variant
            if args[0]._is_view():
                raise NotImplementedError(f"{op} modifies a view of a tensor in place")
            functional_op = getattr(getattr(aten, op.overloadpacket.__name__.removesuffix("_")), op._overloadname)
            if node_args[0] in self.constants:
                self.constants[node_args[0]] = args[0].clone()
        result = op(*args, **(kwargs or {}))
        outputs = list(result) if isinstance(result, list | tuple) else [result]
        if not is_constant and not any(isinstance(output, Tensor) for output in outputs):
            raise NotImplementedError(f"{op} reads a value that depends on the image")
        if (call := repr((functional_op, node_args, node_kwargs))) not in self.nodes_by_call:
            self.nodes_by_call[call] = (
                self._add_constants(outputs)
                if is_constant
                else self._add_call(functional_op, node_args, node_kwargs, result)
            )
        for output, node in zip(outputs, self.nodes_by_call[call], strict=False):
            if isinstance(output, Tensor):
                self.node_by_tensor[output] = node
        return result

    def _add_constants(self, outputs: list[Any]) -> list[Any]:
        return [self.get_node(output.detach()) if isinstance(output, Tensor) else None for output in outputs]

    def _add_call(self, op: Any, node_args: Any, node_kwargs: Any, result: Any) -> list[Any]:
        is_batch_norm = op in (aten.native_batch_norm.default, aten.cudnn_batch_norm.default)
        if is_batch_norm and (fused_node := self._fuse_batch_norm(*node_args)):
            return [_set_metadata(fused_node, result[0])]
        node = self.graph.call_function(op, tuple(node_args), node_kwargs)
        if isinstance(result, Tensor):
            return [_set_metadata(node, result)]
        return [
            _set_metadata(self.graph.call_function(operator.getitem, (node, index)), output)
            for index, output in enumerate(result)
        ]

    def _fuse_batch_norm(self, source: Any, *norm_args: Any) -> fx.Node | None:
        """Add a node for `source` and its batch norm, if it is a plain convolution with constant weights."""
        if source.target != aten.convolution.default or source.args[1] not in self.constants or source.args[6]:
            return None
        weight, bias, scale, shift, mean, variance = map(self.constants.get, (*source.args[1:3], *norm_args[:4]))
        fused_parameters = fuse_conv_bn_weights(weight, bias, mean, variance, norm_args[-1], scale, shift)  # type: ignore[arg-type]
        return self.graph.call_function(
            source.target,
            (source.args[0], *(self.get_node(tensor.data) for tensor in fused_parameters), *source.args[3:]),
        )


def _set_metadata(node: fx.Node, value: Any) -> fx.Node:
    """Record the shape and dtype of `value` in `node`, and return `node`."""
    if isinstance(value, Tensor):
        node.meta["val"] = torch.empty(value.shape, dtype=value.dtype, device="meta")
    return node
