"""Localize a named object with LCP+'s object classifier, near the hands and at the image's center."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray

from data_prep.crop_config import compute_box_edge_points
from lcp_core.geometry.boxes import compute_bounding_box, compute_iou
from lcp_lab.inference.localization.config import DetectionConfig
from lcp_lab.inference.localization.hands import has_converged, scale_box_points
from lcp_lab.inference.postprocess.region import CropRegion
from lcp_lab.inference.predictor import PosePredictor

IMAGE_SEARCH_SCALES = (1, 0.6)
"""The sides of the centered search crops, as fractions of the image's."""


class ObjectLocalizer:
    def __init__(self, predictor: PosePredictor, config: DetectionConfig) -> None:
        self.predictor, self.config = predictor, config

    def locate_object(
        self,
        image: UInt8[ndarray, "height width 3"],
        K: Float[ndarray, "3 3"],
        name: str,
        hand_regions: Sequence[CropRegion],
        box_points_px: Float[ndarray, "n 2"] | None = None,
    ) -> CropRegion | None:
        """Return the region of the object `name`, or None if it is absent. Without `box_points_px`, search for it.

        The region also has the box and the side of the one of `hand_regions` that overlaps the object most.
        """
        has_box = box_points_px is not None
        points_px = box_points_px if has_box else self._search_object(image, K, name, hand_regions)
        if points_px is None:
            return None
        region = CropRegion(image, K, {"object": points_px}, "right", name, ("object",), has_box)
        box_px = compute_bounding_box(points_px)
        ious = [compute_iou(box_px, compute_bounding_box(x.box_points_px["hand"])) for x in hand_regions]
        if max(ious, default=0) == 0:
            return region
        hand_region = hand_regions[int(np.argmax(ious))]
        return replace(region, box_points_px=hand_region.box_points_px | region.box_points_px, side=hand_region.side)

    def _search_object(
        self, image: ndarray, K: ndarray, name: str, hand_regions: Sequence[CropRegion]
    ) -> Float[ndarray, "n 2"] | None:
        """Return the box points of the object `name`, if it is near a hand or fills much of `image`."""
        config, view, (height, width) = self.config, self.predictor.weights.view, image.shape[:2]
        image_points_px = compute_box_edge_points(np.array([0, 0, width, height]) - 0.5)
        hand_scales = 1, config.object_search_scale
        proposals_px = [scale_box_points(x.box_points_px["hand"], scale) for x in hand_regions for scale in hand_scales]
        proposals_px += [scale_box_points(image_points_px, scale / view.margin) for scale in IMAGE_SEARCH_SCALES]
        best_score, best_points_px = config.min_object_search_score, None
        for _ in range(config.max_refinement_passes):
            regions = [CropRegion(image, K, {"object": x}, "right", name, ("object",), False) for x in proposals_px]
            objects = [x.object for x in self.predictor.predict(regions, use_tta=False) if x.object]
            # A poor pose gives a poor crop, so a refined crop replaces the previous one only if its score is higher.
            if not objects or (best := max(objects, key=lambda x: x.score)).score <= best_score:
                break
            best_score = best.score
            best_points_px = view.compute_object_box_points(self.predictor.weights.objects[name], best.T_cam_obj, K)
            if len(proposals_px) == 1 and has_converged(proposals_px[0], best_points_px, config):
                break
            proposals_px = [best_points_px]
        return best_points_px
