"""Run the network again to read its attention weights, and map them onto the image."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lcp_core.geometry.camera import make_intrinsics
from lcp_core.geometry.crop import Crop
from lcp_core.model.branch import AttentionMap
from lcp_lab.inference.postprocess.region import CropRegion
from lcp_lab.inference.postprocess.result import LayerAttention
from lcp_lab.inference.predictor import PosePredictor


def compute_attention(predictor: PosePredictor, regions: Sequence[CropRegion]) -> dict[str, list[LayerAttention]]:
    """Return every layer's attention for each branch, from the first of `regions` in which that branch runs.

    The object's region comes first, so that the hand is the one that holds it, in a crop around both.
    """
    attention: dict[str, list[LayerAttention]] = {}
    for region in sorted(regions, key=lambda x: x.object is None):
        object_predictor = predictor.select_predictor(region)
        backbone = getattr(object_predictor.weights.model, "backbone", None)
        if region.object and getattr(backbone, "object_backbone", None):
            # A separate object backbone is trained only on unmirrored crops of the object alone.
            object_region = replace(region, side="right", box_points_px={"object": region.box_points_px["object"]})
            attention |= _compute_region_attention(object_predictor, object_region)
        elif object_predictor is not predictor:
            attention["object"] = _compute_region_attention(object_predictor, region)["object"]
        if not region.box_points_px.keys() <= attention.keys():
            attention = _compute_region_attention(predictor, region) | attention
    return attention


def _compute_region_attention(predictor: PosePredictor, region: CropRegion) -> dict[str, list[LayerAttention]]:
    """Run every branch on one crop of `region`, and return the attention of those that apply to it."""
    batch = predictor.preprocess([replace(region, branches=None)])
    return {
        name: [_map_to_image(layer, batch.crops[0]) for layer in output.attention]
        for name, output in predictor.forward(batch, need_weights=True).output.branches.items()
        if region.branches is None or name in region.box_points_px
    }


def _map_to_image(layer: AttentionMap, crop: Crop) -> LayerAttention:
    crop_box_px = np.array([0, 0, crop.size_px, crop.size_px]) - 0.5
    box_px = crop_box_px if layer.box_px is None else layer.box_px[0].cpu().numpy()
    cell_size_px = (box_px[2:] - box_px[:2]) / layer.weights.shape[:-3:-1]
    H_photo_map = np.linalg.inv(crop.H_crop_photo) @ make_intrinsics(*cell_size_px, *(box_px[:2] + cell_size_px / 2))
    mask = layer.attention_mask
    attention_mask = np.ones(layer.weights.shape[-2:], bool) if mask is None else mask[0].cpu().numpy()
    return LayerAttention(layer.weights[0].float().cpu().numpy(), attention_mask, H_photo_map)
