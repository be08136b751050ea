"""One localizer for each model family. It validates the required boxes, and converts a query to crop regions."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray
from numpy.typing import ArrayLike

from data_prep.crop_config import BoxPoints
from data_prep.sample import Sample
from lcp_core.errors import InputError, require_choice
from lcp_core.geometry.boxes import compute_bounding_box
from lcp_core.hand.joints import SIDES, Side
from lcp_core.presets import Family
from lcp_lab.inference.localization.config import DetectionConfig
from lcp_lab.inference.localization.hands import HandLocalizer, make_hand_region
from lcp_lab.inference.localization.objects import ObjectLocalizer
from lcp_lab.inference.postprocess.region import CropRegion
from lcp_lab.inference.predictor import PosePredictor

type HandBox = ArrayLike | Mapping[Side, ArrayLike] | None


@dataclass(frozen=True)
class PoseQuery:
    """An undistorted image, its intrinsics, and optionally boxes, a side and an object name."""

    image: UInt8[ndarray, "height width 3"] = field(repr=False)
    K: Float[ndarray, "3 3"]
    box_points_px: BoxPoints = field(default_factory=dict)
    side: Side | None = None
    object: str | None = None


class Localizer:
    """For the paper's hand-object network, which needs the boxes and the side. The other localizers extend it."""

    detects = False
    """Whether it localizes hands and objects without boxes."""
    predicts_both_hands = False

    def __init__(
        self, predictor: PosePredictor, config: DetectionConfig, detector_file: str | os.PathLike | None = None
    ) -> None:
        if detector_file is not None and not self.detects:
            raise InputError(f"detector={detector_file} has no effect: only LCP+ weights use a hand detector")
        self.predictor, self.config = predictor, config

    def collect_boxes(
        self, hand_box: HandBox, side: Side | None, object: str | None, object_box: ArrayLike | None
    ) -> dict[str, Any]:
        """Return the given boxes by name. Raise `InputError` if the model cannot use these `Estimator` arguments."""
        names = list(self.predictor.weights.objects)
        if side is not None:
            require_choice("side", side, SIDES)
        if object is not None:
            require_choice("object", object, names)
        elif object_box is not None:
            raise InputError(f"--object-box needs the object's name (--object), one of: {', '.join(names)}")
        if not self.detects:
            if hand_box is None:
                raise InputError("pass the hand's box (--hand-box X1 Y1 X2 Y2): these weights do not detect hands")
            if object is not None and object_box is None:
                raise InputError(
                    f"pass the {object}'s box (--object-box X1 Y1 X2 Y2): these weights do not detect objects"
                )
            if side is None:
                raise InputError("pass --side left or --side right: these weights do not classify handedness")
        return {name: box for name, box in (("hand", hand_box), ("object", object_box)) if box is not None}

    def get_label_arguments(self, sample: Sample, side: Side) -> dict[str, Any]:
        """Return the arguments of `collect_boxes` for the hand `side` of `sample`. An unknown object is omitted."""
        weights = self.predictor.weights
        points_px = weights.view.compute_box_points(sample, side, weights.objects)
        boxes = {f"{name}_box": compute_bounding_box(x) for name, x in points_px.items()}
        return boxes | {"side": side, "object": sample.object.name if sample.object and "object" in points_px else None}

    def make_regions(self, query: PoseQuery) -> list[CropRegion]:
        """Return the regions of the given boxes of `query`, without running a network."""
        return [CropRegion(query.image, query.K, query.box_points_px, query.side or "right", query.object)]

    def locate(self, queries: Sequence[PoseQuery]) -> list[list[CropRegion]]:
        """Return the regions of the final pass for each of `queries`."""
        return [self.make_regions(query) for query in queries]


class TwoHandLocalizer(Localizer):
    """For the two-hand network, which needs a box for each hand."""

    predicts_both_hands = True

    def collect_boxes(
        self, hand_box: HandBox, side: Side | None, object: str | None, object_box: ArrayLike | None
    ) -> dict[str, Any]:
        if side is not None or object is not None or object_box is not None:
            raise InputError("these weights predict both hands and no object: omit --side, --object and --object-box")
        return self._collect_hand_boxes(hand_box)

    def get_label_arguments(self, sample: Sample, side: Side) -> dict[str, Any]:
        points_px = self.predictor.weights.view.compute_two_hand_box_points(sample)
        return {"hand_box": {name: compute_bounding_box(x) for name, x in points_px.items()}}

    def _collect_hand_boxes(self, hand_box: HandBox) -> dict[str, Any]:
        if not isinstance(hand_box, Mapping) or set(hand_box) != set(SIDES):
            raise InputError(
                'these weights need a box for each hand: from Python, pass hand_box={"right": ..., "left": ...}'
            )
        return {side: hand_box[side] for side in SIDES}


class BoxFreeLocalizer(TwoHandLocalizer):
    """For the box-free two-hand network, which predicts each hand's box within one crop around both."""

    def get_label_arguments(self, sample: Sample, side: Side) -> dict[str, Any]:
        points_px = self.predictor.weights.view.compute_two_hand_box_points(sample)
        return {"hand_box": compute_bounding_box(np.vstack(list(points_px.values())))}

    def _collect_hand_boxes(self, hand_box: HandBox) -> dict[str, Any]:
        if hand_box is None or isinstance(hand_box, Mapping):
            raise InputError("pass one box around both hands (--hand-box X1 Y1 X2 Y2): it defines the crop")
        return {"hand": hand_box}


class DetectingLocalizer(Localizer):
    """For LCP+, which detects hands and objects, classifies handedness and refines hand boxes."""

    detects = True

    def __init__(
        self, predictor: PosePredictor, config: DetectionConfig, detector_file: str | os.PathLike | None = None
    ) -> None:
        super().__init__(predictor, config, detector_file)
        self.hands, self.objects = HandLocalizer(predictor, config, detector_file), ObjectLocalizer(predictor, config)
        realtime = predictor.realtime_predictor
        self.realtime_hands = HandLocalizer(realtime, config, detector_file) if realtime else None
        """The localizer that tracks video, if the weights have a separate real-time model."""

    def locate(self, queries: Sequence[PoseQuery]) -> list[list[CropRegion]]:
        box_regions = {
            index: make_hand_region(query.image, query.K, query.box_points_px["hand"], query.side)
            for index, query in enumerate(queries)
            if "hand" in query.box_points_px
        }
        box_candidates = dict(zip(box_regions, self.hands.refine_boxes(list(box_regions.values())), strict=True))
        regions_by_query = []
        for index, query in enumerate(queries):
            candidates = (
                [box_candidates[index]] if index in box_candidates else self.hands.detect_hands(query.image, query.K)
            )
            is_side_known = index in box_candidates and query.side is not None
            regions = [self.hands.make_final_region(x, is_side_known) for x in candidates]
            if query.object:
                hand_regions = [replace(x.region, side=x.side) for x in candidates]
                box_points_px = query.box_points_px.get("object")
                if region := self.objects.locate_object(
                    query.image, query.K, query.object, hand_regions, box_points_px
                ):
                    regions.append(region)
            regions_by_query.append(regions)
        return regions_by_query


LOCALIZERS: dict[Family, type[Localizer]] = {
    Family.HAND_OBJECT: Localizer,
    Family.TWO_HANDS: TwoHandLocalizer,
    Family.BOX_FREE: BoxFreeLocalizer,
    Family.LCP_PLUS: DetectingLocalizer,
}
