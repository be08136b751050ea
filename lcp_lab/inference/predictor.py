"""The three stages from image regions to poses: preprocess, forward and postprocess.

`Estimator`, `evaluate`, the tracker and int8 calibration all use `PosePredictor`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import batched

import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray

from data_prep.crop_config import BoxPoints
from lcp_core.geometry.crop import Crop
from lcp_core.grouping import group_indices
from lcp_core.hand.joints import SIDES
from lcp_core.hand.lookup import hand_models
from lcp_core.model.lcp import Output
from lcp_lab.inference.postprocess.config import PostprocessConfig
from lcp_lab.inference.postprocess.hands import HandCandidate, decode_hand, select_side, solve_hands
from lcp_lab.inference.postprocess.objects import ObjectCandidate, ObjectKeypoints, decode_object, solve_objects
from lcp_lab.inference.postprocess.region import CropRegion
from lcp_lab.inference.postprocess.result import HandResult, ObjectResult
from lcp_lab.inference.postprocess.tta import merge_hand_predictions, rotate_images
from lcp_lab.inference.runtime.backend import build_backend
from lcp_lab.inference.runtime.trace import BRANCH_OUTPUT_FIELDS, EXPORTED_MAPS
from lcp_lab.inference.weights.io import Weights


@dataclass(frozen=True)
class CropBatch:
    """The network's input for `regions`. A region has one crop, or two if its side is unknown."""

    regions: Sequence[CropRegion]
    crops: Sequence[Crop]
    region_indices: Sequence[int]
    """The region of each crop."""
    rotation_count: int
    images: UInt8[ndarray, "crop*rotation size size 3"]
    boxes_px: dict[str, Float[ndarray, "crop 4"]]
    branches: tuple[str, ...] | None


@dataclass(frozen=True)
class RawPrediction:
    batch: CropBatch
    output: Output

    def get_branch_outputs(self, branch: str) -> dict[str, ndarray]:
        """Return the last layer's outputs of `branch`, with a row for each image of the batch."""
        tensors = {key: getattr(self.output[branch], key) for key in BRANCH_OUTPUT_FIELDS}
        return {key: x[-1].cpu().double().numpy() for key, x in tensors.items() if x is not None}


@dataclass(frozen=True)
class PoseResult:
    """The poses in one region or one image, in the undistorted camera."""

    hands: list[HandResult] = field(default_factory=list)
    object: ObjectResult | None = None
    object_keypoints: ObjectKeypoints | None = None
    """The input of PnP, if the object's pose was solved from one set of keypoints."""


class PosePredictor:
    def __init__(self, weights: Weights, config: PostprocessConfig = PostprocessConfig()) -> None:
        self.weights, self.config, self.backend = weights, config, build_backend(weights)
        self.hand_models = hand_models(weights.hand_fingerprint, "the weights file")
        self.realtime_predictor = None
        if realtime := weights.realtime_weights:  # with the objects of `weights`, whose meshes a user may replace
            objects = {name: weights.objects.get(name, default) for name, default in realtime.objects.items()}
            self.realtime_predictor = PosePredictor(replace(realtime, objects=objects), config)

    def predict(self, regions: Sequence[CropRegion], use_tta: bool = True) -> list[PoseResult]:
        """Run all three stages, and return a result for each of `regions`."""
        results: dict[int, PoseResult] = {}
        for (predictor, _), indices in group_indices((self.select_predictor(x), x.branches) for x in regions):
            batch = predictor.preprocess([regions[i] for i in indices], use_tta)
            results |= zip(indices, predictor.postprocess(predictor.forward(batch)), strict=True)
        return [results[i] for i in range(len(regions))]

    def predict_candidates(self, regions: Sequence[CropRegion]) -> list[HandCandidate]:
        """Return the network's prediction for the hand in each of `regions`, without TTA, skinning or IK."""
        return self.decode_hands(self.forward(self.preprocess(regions)), "hand") if regions else []

    def preprocess(self, regions: Sequence[CropRegion], use_tta: bool = False) -> CropBatch:
        """Crop `regions`, which must all run the same branches. `use_tta` applies to regions with one branch."""
        view, branches = self.weights.view, regions[0].branches
        rotation_count = max(1, view.tta_rotation_count) if use_tta and self.config.tta and branches else 1
        crops, boxes, region_indices = [], [], []
        for index, region in enumerate(regions):
            points_px, side = self._select_box_points(region), region.side
            if view.tta_rotation_count and branches == ("object",):
                side = "right"  # not mirrored, since an object may differ from its mirror image
            for crop_side in (side,) if side else SIDES:
                crop, crop_boxes_px = view.make_crop(points_px, region.K, crop_side, image_shape=region.image.shape)
                crops.append(crop)
                boxes.append(crop_boxes_px)
                region_indices.append(index)
        images = np.stack([crop.warp(regions[i].image) for crop, i in zip(crops, region_indices, strict=True)])
        # A region without an object shares the batch by using its hand's box. Its object output is not read.
        names = dict.fromkeys(name for row in boxes for name in row if not self._predicts_box(name))
        boxes_px = {name: np.array([row[name if name in row else "hand"] for row in boxes]) for name in names}
        images = rotate_images(images, rotation_count)
        return CropBatch(regions, crops, region_indices, rotation_count, images, boxes_px, branches)

    def forward(self, batch: CropBatch, need_weights: bool = False) -> RawPrediction:
        """Run the network on `batch`. `need_weights` also returns every layer's attention weights."""
        return RawPrediction(batch, self.backend(batch.images, batch.boxes_px, batch.branches, need_weights))

    def postprocess(self, raw: RawPrediction) -> list[PoseResult]:
        """Merge the TTA rotations of `raw`, and solve the hands and the object of each of its regions."""
        hands = [self.solve_hands(self.decode_hands(raw, name)) for name in raw.output.branches if name != "object"]
        results = [PoseResult([branch[i] for branch in hands]) for i in range(len(raw.batch.regions))]
        candidates = self._decode_objects(raw)
        for name, indices in group_indices(x.region.object if x else None for x in candidates):
            group = [candidate for i in indices if (candidate := candidates[i])]
            objects = solve_objects(self.weights.objects[name], group, self.weights.view, self.config)
            for i, candidate, object_result in zip(indices, group, objects, strict=True):
                results[i] = replace(results[i], object=object_result, object_keypoints=candidate.keypoints)
        return results

    def decode_hands(self, raw: RawPrediction, branch: str) -> list[HandCandidate]:
        """Return the prediction of the hand branch `branch` for each region of `raw`."""
        batch, outputs = raw.batch, raw.get_branch_outputs(branch)
        if batch.rotation_count > 1:
            outputs = merge_hand_predictions(outputs, self.weights.view.size_px, batch.rotation_count)
        by_region: list[list[HandCandidate]] = [[] for _ in batch.regions]
        for row, (crop, index) in enumerate(zip(batch.crops, batch.region_indices, strict=True)):
            row_outputs = {key: x[row] for key, x in outputs.items()}
            by_region[index].append(decode_hand(row_outputs, branch, crop, batch.regions[index]))
        return [select_side(*candidates) if len(candidates) == 2 else candidates[0] for candidates in by_region]

    def solve_hands(self, candidates: Sequence[HandCandidate]) -> list[HandResult]:
        """Skin each of `candidates`, and solve its translation and IK."""
        hands: dict[int, HandResult] = {}
        for side, indices in group_indices(x.side for x in candidates):
            side_hands = solve_hands(self.hand_models[side], [candidates[i] for i in indices], self.config)
            hands |= zip(indices, side_hands, strict=True)
        return [hands[i] for i in range(len(candidates))]

    def select_predictor(self, region: CropRegion) -> PosePredictor:
        """Return the real-time model's predictor for the region of an object that it knows, and otherwise this one."""
        realtime = self.realtime_predictor if region.branches == ("object",) else None
        return realtime if realtime and region.object in realtime.weights.objects else self

    def _decode_objects(self, raw: RawPrediction) -> list[ObjectCandidate | None]:
        batch = raw.batch
        candidates: list[ObjectCandidate | None] = [None] * len(batch.regions)
        if "object" not in raw.output.branches:
            return candidates
        outputs = raw.get_branch_outputs("object")
        if "class_logits" in outputs:
            outputs |= {key: raw.output.maps[key].cpu().numpy() for key in EXPORTED_MAPS}
        crop_rows = batched(range(len(batch.images)), batch.rotation_count, strict=True)
        for rows, crop, index in zip(crop_rows, batch.crops, batch.region_indices, strict=True):
            if name := (region := batch.regions[index]).object:
                crop_outputs = {key: x[list(rows)] for key, x in outputs.items()}
                class_index = sorted(self.weights.objects).index(name)
                candidates[index] = decode_object(crop_outputs, class_index, crop, region, self.weights.view)
        return candidates

    def _select_box_points(self, region: CropRegion) -> BoxPoints:
        """Return the boxes that the crop encloses. A model that uses TTA crops each branch separately."""
        if self.weights.view.tta_rotation_count and region.branches:
            return {name: region.box_points_px[name] for name in region.branches}
        return region.box_points_px

    def _predicts_box(self, branch: str) -> bool:
        branches = getattr(self.weights.model, "branches", {})
        return branch in branches and branches[branch].box_predictor is not None
