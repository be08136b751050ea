"""Weight sharing between two hands: the left hand is predicted as the right hand of the mirrored image.

A left palm has the silhouette of the back of a right hand, and a small network is slow to learn and distinguish both.
With these two modules it learns only right hands, at the cost of a second pass through the backbone.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lcp_core.model.backbones import FEATURE_MAP_BY_SIDE, FPN, FeatureMaps, SingleStream
from lcp_core.model.branch import AttentionMap, Boxes, Branch, BranchOutput


class MirrorStream(SingleStream):
    """A feature map for each hand. The left hand's is computed from the mirrored image, and mirrored back.

    Handedness is easier to decide by comparing the image with its mirror image. So each stream also receives the
    other's features, before and after the FPN's output convolution, through zero-initialized convolutions.
    """

    def __init__(self, stages: Sequence[nn.Module], fpn: FPN) -> None:
        super().__init__(stages, fpn)
        dim = fpn.output_conv.out_channels
        self.cross_stream_convs = nn.ModuleList(nn.Conv2d(dim, dim, 1, bias=False) for _ in range(2))
        for weight in self.cross_stream_convs.parameters():
            nn.init.zeros_(weight)

    def forward(self, image: Float[Tensor, "batch 3 height width"]) -> FeatureMaps:
        batch_size = image.shape[0]

        def swap_streams(features: Tensor) -> Tensor:
            return torch.cat([features[batch_size:], features[:batch_size]]).flip(-1)

        features = torch.cat([image, image.flip(-1)])
        features = self.fpn.merge_scales([features := stage(features) for stage in self.stages])
        features = features + self.cross_stream_convs[0](swap_streams(self.fpn.activation(features)))
        features = self.fpn.output_conv(self.fpn.activation(features))
        features = features + self.cross_stream_convs[1](swap_streams(features))
        return {
            FEATURE_MAP_BY_SIDE["right"]: features[:batch_size],
            FEATURE_MAP_BY_SIDE["left"]: features[batch_size:].flip(-1),
        }


class MirroredBranch(Branch):
    """Runs on horizontally flipped maps. Its points, box and attention are flipped back to the input image."""

    def forward(self, maps: FeatureMaps, boxes_px: Boxes, need_weights: bool = False) -> BranchOutput:
        max_x_px = maps[self.region_map].shape[-1] * self.stride - 1

        def mirror_points(points_px: Tensor) -> Tensor:
            return torch.stack([max_x_px - points_px[..., 0], points_px[..., 1]], -1)

        def mirror_box(box_px: Tensor) -> Tensor:
            x1, y1, x2, y2 = box_px.unbind(-1)
            return torch.stack([max_x_px - x2, y1, max_x_px - x1, y2], -1)

        def mirror_attention(layer: AttentionMap) -> AttentionMap:
            mask = None if layer.attention_mask is None else layer.attention_mask.flip(-1)
            box_px = None if layer.box_px is None else mirror_box(layer.box_px)
            return AttentionMap(layer.weights.flip(-1), box_px, mask)

        mirrored_maps = {name: maps[name].flip(-1) for name in {self.context_map, self.region_map}}
        output = super().forward(mirrored_maps, {name: mirror_box(x) for name, x in boxes_px.items()}, need_weights)
        return replace(
            output,
            box_px=mirror_box(output.box_px),
            points_px=None if output.points_px is None else mirror_points(output.points_px),
            attention=tuple(map(mirror_attention, output.attention)),
        )
