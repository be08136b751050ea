"""From an image to a result: decode, undistort, localize, predict, and map back to the image's camera."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from data_prep.crop_config import BoxPoints, compute_box_edge_points
from data_prep.io.calibration import Calibration, parse_finite_array
from data_prep.io.images import ImageSource, decode_image
from data_prep.sample import Sample
from lcp_core.errors import InputError
from lcp_core.geometry.boxes import Box
from lcp_core.geometry.camera import unproject
from lcp_core.hand.joints import Side
from lcp_core.presets import get_family
from lcp_lab.inference.attention import compute_attention
from lcp_lab.inference.localization.config import DetectionConfig
from lcp_lab.inference.localization.localizers import LOCALIZERS, HandBox, PoseQuery
from lcp_lab.inference.postprocess.camera import (
    MAX_VIEW_ANGLE_DEG,
    CameraModel,
    is_for_other_resolution,
    resolve_camera_arguments,
)
from lcp_lab.inference.postprocess.config import PostprocessConfig
from lcp_lab.inference.postprocess.hand_length import scale_hand_to_length, validate_hand_length
from lcp_lab.inference.postprocess.region import CropRegion
from lcp_lab.inference.postprocess.result import Result
from lcp_lab.inference.predictor import PosePredictor, PoseResult
from lcp_lab.inference.runtime.backend import accelerated
from lcp_lab.inference.runtime.device import select_device
from lcp_lab.inference.runtime.fusion import assume_constant_weights
from lcp_lab.inference.weights.io import Weights
lazy from lcp_lab.inference.weights.object_meshes import replace_object_mesh

MIN_BOX_SIZE_PX = 2


class Estimator:
    """Predicts the poses of the hands and of a named object in an image.

    Args:
        detector: A hand detector's weights file or name, instead of the pretrained one that matches `weights`.
    """

    def __init__(
        self,
        weights: Weights,
        detector: str | os.PathLike | None = None,
        *,
        detection_config: DetectionConfig = DetectionConfig(),
        postprocess_config: PostprocessConfig = PostprocessConfig(),
    ) -> None:
        self.weights, self.predictor = weights, PosePredictor(weights, postprocess_config)
        self.localizer = LOCALIZERS[get_family(weights.model)](self.predictor, detection_config, detector)

    @classmethod
    def load(
        cls,
        file: str | os.PathLike | None = None,
        device: str | None = None,
        *,
        fast: bool = False,
        object_meshes: Mapping[str, str | os.PathLike] | None = None,
    ) -> Self:
        """Load a weights file, an export or a pretrained model by name, on a GPU if there is one.

        Args:
            file: By default lcp-plus-dino, with lcp-plus-tiny for video and the built-in objects.
            fast: Run the network on OpenVINO or as CUDA graphs, where possible.
            object_meshes: For each object name, a mesh file to use instead of the mesh in the weights.
        """
        weights = Weights.load(file, device=select_device(device))
        for name, mesh_file in (object_meshes or {}).items():
            weights = replace_object_mesh(weights, name, mesh_file)
        return cls(accelerated(weights) if fast else weights)

    @property
    def objects(self) -> list[str]:
        """The valid values of `object`."""
        return list(self.weights.objects)

    @property
    def detects(self) -> bool:
        """Whether the model localizes hands and objects without boxes."""
        return self.localizer.detects

    @property
    def predicts_both_hands(self) -> bool:
        """Whether the model is a two-hand network, whose every result has a right and a left hand."""
        return self.localizer.predicts_both_hands

    def __call__(
        self,
        image: ImageSource,
        hand_box: HandBox = None,
        side: Side | None = None,
        object: str | None = None,
        object_box: ArrayLike | None = None,
        K: ArrayLike | None = None,
        *,
        calibration: str | os.PathLike | Calibration | None = None,
        hand_length_m: float | None = None,
        attention: bool = False,
    ) -> Result:
        """Predict every hand, or the one in `hand_box`, and `object` if it is present.

        Only LCP+ detects hands and objects. Other models need the boxes and the side.

        Args:
            image: A path, a PIL image or an RGB uint8 array.
            hand_box: (x1, y1, x2, y2) in pixels of the upright image, from wrist to fingertips. It may extend past
                the image. A box-free model takes one box around both hands, and another two-hand model one per side.
            side: The handedness in `hand_box`, as it appears in the image. Without a box, it filters the hands.
                Two-hand models take none.
            object_box: The box of the whole object. The object is then returned regardless of its score.
            K: The 3 × 3 intrinsics, or (fx, fy, cx, cy). By default they come from the EXIF focal length, or are
                guessed. An error in the focal length barely changes the projection, but scales depth.
            calibration: A calibration file or a `Calibration`, instead of `K`. The image is undistorted by it.
            hand_length_m: From the wrist crease to the middle fingertip of the flat hand. It applies to every hand.
            attention: Also return every layer's attention, for the object and for its hand or else the first hand.
        """
        self.validate_arguments(hand_box, side, object, object_box, hand_length_m=hand_length_m)
        pixels, exif = decode_image(image)
        camera = CameraModel.from_image(pixels, K, calibration, exif)
        box_points_px = make_box_points(camera, self.localizer.collect_boxes(hand_box, side, object, object_box))
        query = PoseQuery(camera.undistort_image(pixels), camera.K_undistorted, box_points_px, side, object)
        ((poses, regions),) = self._locate_and_predict([query])
        hands, hand_models = poses.hands, self.predictor.hand_models
        if hand_length_m is not None:
            hands = [scale_hand_to_length(hand, hand_models[hand.side], query.K, hand_length_m) for hand in hands]
        layers = compute_attention(self.predictor, regions) if attention else {}
        return Result.from_undistorted(camera, pixels, hands, poses.object, layers)

    def predict_batch(self, queries: Sequence[PoseQuery]) -> list[PoseResult]:
        """Predict the poses for each of `queries`, as `__call__` does, batching their crops."""
        return [poses for poses, _ in self._locate_and_predict(queries)]

    def validate_arguments(
        self,
        hand_box: HandBox = None,
        side: Side | None = None,
        object: str | None = None,
        object_box: ArrayLike | None = None,
        K: ArrayLike | None = None,
        *,
        calibration: str | os.PathLike | Calibration | None = None,
        hand_length_m: float | None = None,
    ) -> None:
        """Raise `InputError` if these arguments of `__call__` are invalid for every image."""
        validate_hand_length(hand_length_m)
        resolve_camera_arguments(K, calibration)
        self.localizer.collect_boxes(hand_box, side, object, object_box)

    def arguments_from(self, sample: Sample, side: Side | None = None) -> dict[str, Any]:
        """Return the arguments of `__call__` from the labels of `sample`: boxes, side, object name and K.

        `side` selects the labeled hand (default: the first).
        """
        if not sample.hands:
            raise InputError(f"{sample.source} has no hand with a labeled side: pass its image instead of the sample")
        arguments = self.localizer.get_label_arguments(sample, side or next(iter(sample.hands)))
        if is_for_other_resolution(sample.K, *sample.image.shape[1::-1]):  # a labeled K is trusted
            return arguments | {"calibration": Calibration.from_intrinsics(sample.K, is_cropped=True)}
        return arguments | {"K": sample.K}

    def make_query(self, sample: Sample, side: Side, use_boxes: bool = True) -> PoseQuery:
        """Return the query for the hand `side` of `sample`. Without `use_boxes`, it has no box and no side."""
        arguments = self.localizer.get_label_arguments(sample, side)
        hand_box, query_side, name, object_box = map(arguments.get, ("hand_box", "side", "object", "object_box"))
        if not use_boxes:
            return PoseQuery(sample.image, sample.K, object=name)
        boxes = self.localizer.collect_boxes(hand_box, query_side, name, object_box)
        box_points_px = {key: compute_box_edge_points(box) for key, box in boxes.items()}
        return PoseQuery(sample.image, sample.K, box_points_px, query_side, name)

    def make_regions(self, query: PoseQuery) -> list[CropRegion]:
        """Return the regions of the given boxes of `query`, without refining them."""
        return self.localizer.make_regions(query)

    @assume_constant_weights()
    def _locate_and_predict(self, queries: Sequence[PoseQuery]) -> list[tuple[PoseResult, list[CropRegion]]]:
        regions_by_query = self.localizer.locate(queries)
        results = iter(self.predictor.predict([region for regions in regions_by_query for region in regions]))
        return [
            self._merge_results(query, regions, list(islice(results, len(regions))))
            for query, regions in zip(queries, regions_by_query, strict=True)
        ]

    def _merge_results(
        self, query: PoseQuery, regions: Sequence[CropRegion], results: Sequence[PoseResult]
    ) -> tuple[PoseResult, list[CropRegion]]:
        """Merge the `results` of one image's `regions`. Also return the regions that were used, with their sides."""
        merged_result, used_regions = PoseResult(), []
        for region, result in zip(regions, results, strict=True):
            hands = [hand for hand in result.hands if query.side in (None, hand.side)]
            merged_result = replace(merged_result, hands=merged_result.hands + hands)
            if region.object:
                score = result.object.score if result.object else 0
                if region.has_object_box or score >= self.localizer.config.min_object_score:
                    merged_result = replace(result, hands=merged_result.hands)
            if hands or region.object:
                used_regions.append(region if region.side else replace(region, side=hands[0].side))
        return merged_result, used_regions


def make_box_points(camera: CameraModel, boxes: Mapping[str, Any]) -> BoxPoints:
    """Validate a user's `boxes`, and return their box points in the undistorted image."""
    return {
        name: camera.undistort_points(compute_box_edge_points(_validate_box(name, box, camera)))
        for name, box in boxes.items()
    }


def _validate_box(name: str, values: ArrayLike, camera: CameraModel) -> Box:
    box_px, (width, height) = parse_finite_array(f"the {name} box", values), camera.size_px
    description = f"the {name} box ({', '.join(f'{value:g}' for value in box_px.ravel())})"
    if box_px.shape != (4,):
        raise InputError(f"{description} must be four numbers, X1 Y1 X2 Y2")
    if (box_px[2:] - box_px[:2]).min() < MIN_BOX_SIZE_PX:
        raise InputError(f"{description} is empty: pass X1 Y1 X2 Y2 in pixels, at least {MIN_BOX_SIZE_PX} apart")
    if (box_px[2:] <= 0).any() or (box_px[:2] >= (width, height)).any():
        raise InputError(f"{description} lies outside the {width} × {height} image")
    if np.abs(unproject(box_px.reshape(2, 2), camera.K)[:, :2]).max() > np.tan(np.radians(MAX_VIEW_ANGLE_DEG)):
        raise InputError(
            f"{description} extends over {MAX_VIEW_ANGLE_DEG}° from the optical axis: "
            "the box and the intrinsics must both be in pixels"
        )
    return box_px
