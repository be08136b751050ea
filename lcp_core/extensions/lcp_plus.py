"""LCP+: each query is initialized from the image, at the position that a heatmap predicts for its point.

The decoder layers, the shared context layer, the mask of Eq. 2 and ROIAlign are LCP's. The boxes are computed from
the heatmaps.
"""

import copy
from collections.abc import Collection, Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lcp_core.geometry.boxes import compute_box_size_px, denormalize_points, normalize_points
from lcp_core.hand.joints import JOINT_NAMES, MIDDLE_BASE, ROTATION_NAMES
from lcp_core.model.backbones import FeatureMaps, build_conv_block
from lcp_core.model.branch import Boxes, Branch, BranchOutput, build_attention_map, build_memory
from lcp_core.model.heads import FFN, HandHead, ObjectHead, RotationForm
from lcp_core.model.roi import box_to_grid, compute_cell_centers, compute_sine_encoding, roi_align
from lcp_core.targets import HAND_CLASSES

MAX_OBJECT_CLASSES = 32
"""An object's class is its index among the sorted names. The class with this index means no known object."""
PART_COUNT = 7
CONFIDENCE_RADIUS = 0.05
"""A joint's confidence is the probability that its error is less than this fraction of the hand's size."""
BOX_STD_MULTIPLE = 1.4
"""A box also covers this many standard deviations of the mixture of its heatmaps. Their means are not sufficient:
while the network confuses an object's corners, all the means lie near its center."""

DENSE_MAPS = {
    "hand": {"hand heatmaps": 21, "parts": PART_COUNT},
    "object": {"object heatmaps": 21, "object coordinates": 3},
}
"""The dense outputs that are predicted from each feature map, with their channel counts."""

HAND_ANCHORS = (*(JOINT_NAMES.index(name) for name in ROTATION_NAMES), MIDDLE_BASE, *range(21))
"""The joint that initializes each hand query: a rotation's own joint, and the middle finger's base for the shape."""
OBJECT_ANCHORS = tuple(range(21))


class DenseHeads(nn.Module):
    """A backbone that also returns `DENSE_MAPS`.

    The decoder layers receive RMS-normalized features. The heads' batch norms leave their magnitude unconstrained, and
    as it grows it dominates the positional encodings and narrows attention to two or three cells.

    With `object_apart`, a separate copy of the backbone and heads computes the object's maps and the segmentation.
    """

    def __init__(self, backbone: nn.Module, dim: int, object_apart: bool = False) -> None:
        super().__init__()
        self.features = backbone
        self.heads = nn.ModuleDict(
            {
                source: nn.Sequential(build_conv_block(dim, dim // 2), nn.Conv2d(dim // 2, sum(channels.values()), 1))
                for source, channels in DENSE_MAPS.items()
                if not (object_apart and source == "object")
            }
        )
        self.object_backbone = DenseHeads(copy.deepcopy(backbone), dim) if object_apart else None

    def forward(
        self, image: Float[Tensor, "batch 3 height width"], sources: Collection[str] = tuple(DENSE_MAPS)
    ) -> FeatureMaps:
        """Compute the feature maps of `image`, and the dense outputs of the branches named in `sources`."""
        if self.object_backbone and "object" in sources:
            hand_maps, object_maps = self(image, ["hand"]) if "hand" in sources else {}, self.object_backbone(image)
            return hand_maps | {name: object_maps[name] for name in ("object", "parts", *DENSE_MAPS["object"])}
        raw_maps = self.features(image)
        maps = {name: x * (x.square().mean(1, keepdim=True) + 1e-4).rsqrt().to(x.dtype) for name, x in raw_maps.items()}
        for source in dict.fromkeys(["hand", *sources]):  # the hand's head also predicts the segmentation
            channels = DENSE_MAPS[source]
            dense_outputs = self.heads[source](raw_maps[source]).float().split(list(channels.values()), 1)
            maps = maps | dict(zip(channels, dense_outputs, strict=True))
        return maps


class AdaptiveQueries(nn.Module):
    """D_0 is the features pooled by each point's heatmap. Q is a learned embedding plus a positional encoding."""

    anchors: Tensor

    def __init__(self, source: str, anchors: Sequence[int], dim: int) -> None:
        super().__init__()
        self.source = source
        self.register_buffer("anchors", torch.tensor(anchors), persistent=False)
        self.embedding = nn.Parameter(torch.randn(len(anchors), dim))
        self.state_projection = nn.Sequential(nn.Linear(dim, dim), nn.LayerNorm(dim))

    def forward(
        self, maps: FeatureMaps
    ) -> tuple[Float[Tensor, "batch query dim"], Float[Tensor, "batch 21 2"], Float[Tensor, "batch 2 2"]]:
        """Return D_0 and, normalized to the image, the soft-argmax points and two corners of the heatmaps' extent.

        The heatmaps are detached, so only their own loss trains them.
        """
        logits = maps[f"{self.source} heatmaps"].detach()
        heatmaps = logits.flatten(2).softmax(-1)
        positions = compute_cell_centers(logits.shape[2], logits.shape[3], logits.device) - 0.5
        points = (heatmaps[..., None] * positions).sum(2)
        center = points.mean(1, keepdim=True)
        variance = (heatmaps.mean(1)[..., None] * (positions - center).square()).sum(1, keepdim=True)
        half_size = BOX_STD_MULTIPLE * variance.sqrt()
        hidden_states = self.state_projection(heatmaps @ maps[self.source].flatten(2).mT)[:, self.anchors]
        return hidden_states, points, torch.cat([center - half_size, center + half_size], 1)

    def encode_positions(self, points: Float[Tensor, "batch 21 2"]) -> Float[Tensor, "batch query dim"]:
        """Compute Q for `points`, which are normalized to the layer's map. The layer's keys use the same encoding."""
        return self.embedding + compute_sine_encoding(points + 0.5, self.embedding.shape[1])[:, self.anchors]


class AdaptiveBranch(Branch):
    """A branch that needs no box. Each layer predicts offsets from the initial points, and updates the next queries.

    If the offsets were cumulative, the shared head would learn to predict zero after the first layer.
    """

    def forward(self, maps: FeatureMaps, boxes_px: Boxes, need_weights: bool = False) -> BranchOutput:
        assert isinstance(self.queries, AdaptiveQueries) and self.box_predictor and self.region_size
        image_box_px = self._make_image_box(maps[self.context_map])
        hidden_states, points, corners = self.queries(maps)
        points_px = initial_points_px = denormalize_points(points, image_box_px)
        box_px = self.box_predictor(denormalize_points(torch.cat([points, corners], 1), image_box_px), image_box_px)
        region = roi_align(maps[self.region_map], box_to_grid(box_px, self.stride), self.region_size)
        stages = (
            (self.context_layers, *self._mask_context(maps[self.context_map], {self.name: box_px})),
            (self.region_layers, region, box_px, None),
        )
        predictions: list[dict[str, Tensor]] = []
        attention_maps = []
        for layers, features, extent_px, mask in stages:
            memory = build_memory(features, mask)
            for layer in layers:
                positions = normalize_points(points_px.detach(), image_box_px if extent_px is None else extent_px)
                queries = self.queries.encode_positions(positions)
                hidden_states, weights = layer(queries, hidden_states, memory, need_weights)
                outputs = self.heads[len(predictions)](hidden_states)
                points_px = initial_points_px + outputs.pop("points") * compute_box_size_px(box_px)
                predictions.append(outputs | {"points_px": points_px})
                if need_weights:
                    attention_maps.append(build_attention_map(weights, features, extent_px, mask))
        return self._build_output(box_px, predictions, attention_maps)


class HandHeadWithScores(HandHead):
    """Also predicts each joint's confidence, and the logits of `HAND_CLASSES`."""

    def __init__(self, dim: int, rotation: RotationForm = "6d") -> None:
        super().__init__(dim, rotation, joints_2d=False)
        self.points, self.classifier = FFN(dim, 21, 3), FFN(dim, 1, len(HAND_CLASSES))

    def forward(self, hidden_states: Float[Tensor, "batch query dim"]) -> dict[str, Tensor]:
        outputs = super().forward(hidden_states)
        return outputs | {
            "points": outputs["points"][..., :2],
            "confidence_logits": outputs["points"][..., 2],
            "class_logits": self.classifier(hidden_states.mean(1, keepdim=True))[:, 0],
        }


class ObjectHeadWithClassifier(ObjectHead):
    """Also classifies the object as one of the known objects, or none."""

    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        self.classifier = FFN(dim, 1, MAX_OBJECT_CLASSES + 1)

    def forward(self, hidden_states: Float[Tensor, "batch 21 dim"]) -> dict[str, Tensor]:
        outputs = super().forward(hidden_states)
        return outputs | {"class_logits": self.classifier(hidden_states.mean(1, keepdim=True))[:, 0]}
