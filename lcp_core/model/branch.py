"""One row of Figure 2: a set of queries that attends to the context, then to its region of interest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from lcp_core.errors import InputError
from lcp_core.geometry.boxes import HAND_BOX_SCALE, compute_box_size_px, denormalize_points
from lcp_core.model.backbones import FeatureMaps
from lcp_core.model.decoder import Memory
from lcp_core.model.roi import box_to_grid, compute_box_mask, compute_grid_encoding, roi_align

type Boxes = Mapping[str, Float[Tensor, "batch 4"]]


@dataclass(frozen=True)
class AttentionMap:
    """One layer's cross-attention. Each query's weights sum to one over the map."""

    weights: Float[Tensor, "batch head query height width"]
    box_px: Float[Tensor, "batch 4"] | None
    """The extent of the map; None is the whole image."""
    attention_mask: Bool[Tensor, "batch height width"] | None


@dataclass(frozen=True)
class BranchOutput:
    """Every layer's prediction, context layers first. The last is the final prediction."""

    box_px: Float[Tensor, "batch 4"]
    points_px: Float[Tensor, "layer batch 21 2"] | None = None
    rotations: Float[Tensor, "layer batch 16 3 3"] | None = None
    shape: Float[Tensor, "layer batch 10"] | None = None
    attention: tuple[AttentionMap, ...] = ()
    confidence_logits: Float[Tensor, "layer batch 21"] | None = None
    class_logits: Float[Tensor, "layer batch class"] | None = None
    """The paper's heads predict neither kind of logits."""


class LearnedQueries(nn.Module):
    """Returns Q, which is the same for every image, and D_0 = 0."""

    def __init__(self, count: int, dim: int) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(count, dim))

    def forward(self, maps: FeatureMaps) -> tuple[Tensor, Tensor]:
        batch_size = next(iter(maps.values())).shape[0]
        return self.embedding[None], self.embedding.new_zeros(batch_size, *self.embedding.shape)


class BoxAroundJoints(nn.Module):
    """LCP◇ (Sec. 4.4): a hand's box encloses the 2D joints that its last context layer predicts.

    The box is detached. Untrained joints collapse to a point, so it spans at least `min_size_fraction` of the image.
    """

    def __init__(self, min_size_fraction: float = 1 / 8) -> None:
        super().__init__()
        self.min_size_fraction = min_size_fraction

    def forward(
        self, joints_px: Float[Tensor, "batch point 2"], image_box_px: Float[Tensor, "batch 4"]
    ) -> Float[Tensor, "batch 4"]:
        low, high = joints_px.detach().aminmax(dim=1)
        min_size_px = self.min_size_fraction * compute_box_size_px(image_box_px)[:, 0]
        size_px = torch.maximum(HAND_BOX_SCALE * (high - low), min_size_px)
        return torch.cat([low + high - size_px, low + high + size_px], 1) / 2


def build_memory(features: Float[Tensor, "batch dim height width"], attention_mask: Tensor | None = None) -> Memory:
    _, dim, height, width = features.shape
    encoding = compute_grid_encoding(height, width, dim, features.device).to(features.dtype)
    return Memory(features.permute(0, 2, 3, 1).flatten(1, 2), encoding, attention_mask)


def build_attention_map(weights: Tensor, features: Tensor, box_px: Tensor | None, mask: Tensor | None) -> AttentionMap:
    size = features.shape[-2:]
    return AttentionMap(weights.unflatten(-1, size), box_px, None if mask is None else mask.unflatten(-1, size))


class Branch(nn.Module):
    """The queries, decoder layers and heads of a hand or an object. To share a layer, pass it to two branches.

    Args:
        name: The key of this branch's box, and of its output.
        heads: One prediction head for each layer.
        box_predictor: Computes the box from the last context layer's points, which are then predicted relative to
            the whole image. Without it, the box is an input.
        context_boxes: The names of the boxes whose union masks the context layers. If empty, nothing is masked.
        masking: "keys" gives cells outside those boxes zero attention weight. "product" is the literal Eq. 2: their
            features become zero, and can still receive attention.
        region_size: The side of the ROIAlign grid. With None, the region layers attend to the whole map.
    """

    output_all_layers = True
    """The losses read every layer's prediction. An export sets this to False, which prunes the intermediate heads."""

    def __init__(
        self,
        name: str,
        queries: nn.Module,
        context_layers: Sequence[nn.Module],
        region_layers: Sequence[nn.Module],
        heads: Sequence[nn.Module],
        *,
        box_predictor: nn.Module | None = None,
        context_map: str = "context",
        context_boxes: tuple[str, ...] = (),
        masking: Literal["keys", "product"] = "keys",
        region_map: str | None = None,
        region_size: int | None = 32,
        stride: int = 4,
    ) -> None:
        super().__init__()
        self.name, self.queries, self.heads = name, queries, nn.ModuleList(heads)
        self.context_layers, self.region_layers = nn.ModuleList(context_layers), nn.ModuleList(region_layers)
        self.context_map, self.context_boxes, self.masking = context_map, context_boxes, masking
        self.region_map, self.region_size, self.stride = region_map or name, region_size, stride
        self.box_predictor = box_predictor

    def forward(self, maps: FeatureMaps, boxes_px: Boxes, need_weights: bool = False) -> BranchOutput:
        if len(self.heads) != len(self.context_layers) + len(self.region_layers):  # layers may be added after __init__
            raise InputError(f"the {self.name} branch has {len(self.heads)} heads, and needs one for each layer")
        queries, hidden_states = self.queries(maps)
        box_px = self._make_image_box(maps[self.context_map]) if self.box_predictor else boxes_px[self.name]
        layer_states, attention_maps = [], []
        predictions: list[dict[str, Tensor]] = []

        def run_layers(layers: nn.ModuleList, features: Tensor, extent_px: Tensor | None, mask: Tensor | None) -> None:
            nonlocal hidden_states
            memory = build_memory(features, mask)
            for layer in layers:
                hidden_states, weights = layer(queries, hidden_states, memory, need_weights)
                layer_states.append(hidden_states)
                if need_weights:
                    attention_maps.append(build_attention_map(weights, features, extent_px, mask))

        def run_pending_heads(reference_box_px: Tensor) -> None:
            for head, states in list(zip(self.heads, layer_states, strict=False))[len(predictions) :]:
                outputs = head(states)
                if "points" in outputs:
                    outputs["points_px"] = denormalize_points(outputs.pop("points"), reference_box_px)
                predictions.append(outputs)

        if self.context_layers:  # Eqs. 1 and 2: D_c = f_c(Q, D_0, F ⊙ M, E_pos)
            run_layers(self.context_layers, *self._mask_context(maps[self.context_map], boxes_px))
        if self.box_predictor:
            run_pending_heads(box_px)
            box_px = self.box_predictor(predictions[-1]["points_px"], box_px)
        if self.region_size:  # Eqs. 3 and 4: D_cl = f(Q, D_c, ROIAlign(F), E_pos)
            region = roi_align(maps[self.region_map], box_to_grid(box_px, self.stride), self.region_size)
            run_layers(self.region_layers, region, box_px, None)
        else:
            run_layers(self.region_layers, maps[self.region_map], None, None)

        run_pending_heads(box_px)
        return self._build_output(box_px, predictions, attention_maps)

    def _build_output(self, box_px: Tensor, predictions: list[dict], attention: list[AttentionMap]) -> BranchOutput:
        predictions = predictions if self.output_all_layers else predictions[-1:]
        stacked_outputs = {key: torch.stack([layer[key] for layer in predictions]) for key in predictions[0]}
        return BranchOutput(box_px, **stacked_outputs, attention=tuple(attention))

    def _make_image_box(self, features: Float[Tensor, "batch dim height width"]) -> Float[Tensor, "batch 4"]:
        batch_size, _, height, width = features.shape
        edges = (0, 0, width * self.stride, height * self.stride)
        return torch.stack([torch.full((batch_size,), edge - 0.5, device=features.device) for edge in edges], 1)

    def _mask_context(self, features: Tensor, boxes_px: Boxes) -> tuple[Tensor, None, Tensor | None]:
        """Return the context layers' features, their extent (None, the whole image) and their attention mask."""
        boxes = [box_to_grid(boxes_px[name], self.stride) for name in self.context_boxes if name in boxes_px]
        if not boxes:
            return features, None, None
        mask = torch.stack([compute_box_mask(box, *features.shape[-2:]) for box in boxes]).any(0)
        if self.masking == "product":
            return features * mask.view(-1, 1, *features.shape[-2:]), None, None
        return features, None, mask
