"""The dataset of the echo path: each sample as a square patch with labels of static shapes, for an `EchoBuffer`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Int, UInt8
from numpy import ndarray
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset

from data_prep.crop_config import CropConfig, compute_hand_box_points
from data_prep.loading.batch import to_float_tensor
from data_prep.loading.mixture import SampleSource
from data_prep.loading.targets import compute_box_transforms, compute_crop_rotations, render_object_coordinates
from data_prep.render import Rasterizer, RenderMesh
from data_prep.sample import HandLabel, Part, Sample
from lcp_core.errors import InputError
from lcp_core.extensions.lcp_plus import MAX_OBJECT_CLASSES
from lcp_core.geometry.boxes import HAND_BOX_SCALE, Box, compute_bounding_box, get_box_corners
from lcp_core.geometry.camera import make_intrinsics, make_transform, project_points, transform_points, unproject
from lcp_core.geometry.crop import Crop
from lcp_core.hand.joints import SIDES, Side
from lcp_core.hand.model import R_RIGHT_SIDE, HandModel
from lcp_core.targets import IGNORE_INDEX, IGNORED_REGION

PATCH_MARGIN = 1.7
OCCLUSION_SCALE = 1.25
INCOMPLETE_HAND_SCALE = 1.6
"""The maximum ratio of a hand's size to the extent of its labeled joints, if some joints are missing."""
OBJECT_COORDINATE_STRIDE = 2
NO_OBJECT = -1

_PLACEHOLDER_POSE = make_transform(np.eye(3), np.array([0, 0, 10]))


class PatchBatch(NamedTuple):
    """A batch of patches, or one without the batch axis. A left hand's is mirrored: its `T_cam_obj` is a reflection."""

    pixels: UInt8[Tensor, "batch size size 4"]
    """RGB and, as int8, the `Part`, `IGNORE_INDEX` or `IGNORED_REGION`. The labeled hand is always the right one."""
    object_coordinates: UInt8[Tensor, "batch half half 3"]
    """The visible object point, quantized to 1 to 255 across the object's box; 0 where there is none."""
    K: Float[Tensor, "batch 3 3"]
    has_hand: Bool[Tensor, " batch"]
    joints_cam_m: Float[Tensor, "batch 21 3"]
    """Without a hand, placeholder points around the patch's center."""
    rotations: Float[Tensor, "batch 16 3 3"]
    shape: Float[Tensor, "batch 10"]
    object_index: Int[Tensor, " batch"]
    """The index in the sorted object names, or `NO_OBJECT`."""
    T_cam_obj: Float[Tensor, "batch 4 4"]
    joint_mask: Bool[Tensor, "batch 21"]
    """Which of `joints_cam_m` project to a labeled joint."""
    has_3d_joints: Bool[Tensor, " batch"]
    has_pose: Bool[Tensor, " batch"]
    has_side: Bool[Tensor, " batch"]
    is_empty: Bool[Tensor, " batch"]
    """Whether it is labeled as showing no hand and no named object, and so can be another patch's background."""


class PatchDataset(Dataset[PatchBatch]):
    """Patches indexed by (epoch, index). A sample may lack a hand, an object or both, and its labels may be partial.

    A patch of a photo spans `PATCH_MARGIN` times its subject's extent, or up to `max_margin` if the photo allows.
    """

    def __init__(
        self,
        stores: Sequence[SampleSource],
        view: CropConfig,
        size_px: int,
        hand_models: Mapping[Side, HandModel],
        seed: int = 0,
        max_margin: float = PATCH_MARGIN,
    ) -> None:
        self.samples: ConcatDataset = ConcatDataset(stores)  # type: ignore[arg-type]
        self.view, self.size_px, self.hand_models, self.seed = view, size_px, hand_models, seed
        self.max_margin = max_margin
        objects = {name: store.objects[name] for store in stores for name in store.objects}
        self.objects = dict(sorted(objects.items()))
        if len(self.objects) > MAX_OBJECT_CLASSES:
            raise InputError(f"a model supports at most {MAX_OBJECT_CLASSES} objects, but the data has {len(objects)}")

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, key: tuple[int, int]) -> PatchBatch:
        sample, size, rng = self.samples[key[1]], self.size_px, np.random.default_rng([self.seed, *key])
        side, hand, is_side_known, other_boxes_px = _select_hand(sample, rng)
        crop = self._make_crop(sample, side, hand, rng)
        R, K = crop.R_crop_cam, crop.H_crop_photo @ sample.K @ crop.R_crop_cam.T
        if sample.parts is None:
            sample = replace(sample, parts=self._render_segmentation(sample))
        part_lookup = np.arange(256, dtype=np.uint8)
        part_lookup[[Part.from_side(x) for x in SIDES]] = [
            Part.RIGHT_HAND if is_side_known and x == side else Part.OTHER_HAND for x in SIDES
        ]
        parts = _mark_ignored(sample.parts, other_boxes_px)
        parts = cv2.warpPerspective(parts, crop.H_crop_photo, (size, size), flags=cv2.INTER_NEAREST)

        coordinates = np.zeros((size // OBJECT_COORDINATE_STRIDE, size // OBJECT_COORDINATE_STRIDE, 3))
        if sample.object:
            rigid_object = self.objects[sample.object.name]
            points_obj_m = render_object_coordinates(sample, rigid_object, crop, OBJECT_COORDINATE_STRIDE)
            quantized_coordinates = (128.5 + 127 * points_obj_m @ compute_box_transforms(rigid_object)[0].T).clip(
                1, 255
            )
            coordinates = (quantized_coordinates * points_obj_m[:, 3:]).reshape(coordinates.shape)
        pose_rad, shape = (hand.pose_rad, hand.shape) if hand and hand.is_fully_labeled else (None, None)
        rotations = np.tile(np.eye(3), (16, 1, 1)) if pose_rad is None else compute_crop_rotations(pose_rad, R)
        placeholder_px = np.linspace(0.22 * size, 0.78 * size, 21).repeat(2).reshape(21, 2)
        points_cam, joint_mask = _get_hand_points(hand, sample.K) if hand else (None, np.zeros(21, bool))
        T_patch_obj = make_transform(R, np.zeros(3)) @ sample.object.T_cam_obj if sample.object else _PLACEHOLDER_POSE
        return PatchBatch(
            torch.from_numpy(cv2.merge([*cv2.split(crop.warp(sample.image)), cv2.LUT(parts, part_lookup)])),
            torch.from_numpy(coordinates.astype(np.uint8)),
            to_float_tensor(K),
            torch.tensor(hand is not None),
            to_float_tensor(unproject(placeholder_px, K) if points_cam is None else points_cam @ R.T),
            to_float_tensor(rotations),
            to_float_tensor(np.zeros(10) if shape is None else shape),
            torch.tensor(list(self.objects).index(sample.object.name) if sample.object else NO_OBJECT),
            to_float_tensor(T_patch_obj),
            torch.from_numpy(joint_mask),
            torch.tensor(hand is not None and hand.has_all_joints),
            torch.tensor(pose_rad is not None),
            torch.tensor(is_side_known),
            torch.tensor(not (hand or sample.object or other_boxes_px)),
        )

    def _make_crop(self, sample: Sample, side: Side, hand: HandLabel | None, rng: Generator) -> Crop:
        """Return the crop that resizes a render, or that surrounds a photo's hand and object if it has either."""
        (height, width), size = sample.image.shape[:2], self.size_px
        if (sample.parts is not None and height == width) or not (hand or sample.object):
            scale = size / min(height, width)
            offset_px = (scale - 1) / 2 - rng.random() * (scale * np.array([width, height]) - size)
            H = make_intrinsics(scale, scale, *offset_px)
            return Crop(size, make_intrinsics(-1, 1, size - 1, 0) @ H if side == "left" else H, R_RIGHT_SIDE[side])
        subject = replace(sample, hands={side: hand} if hand else {})
        box_points = self.view.compute_box_points(subject, side, self.objects)
        points_px = np.vstack(list(box_points.values()))
        image_margin = max(height, width) / max(np.ptp(points_px, axis=0).max(), 1)
        margin = max(PATCH_MARGIN, min(self.max_margin, image_margin))
        return Crop.from_points(
            points_px, sample.K, size, scale=margin, mirror=side == "left", perspective=self.view.perspective_crop
        )

    def _render_segmentation(self, sample: Sample) -> ndarray:
        """Render the segmentation of `sample` from its labels, which include no forearm and no occluder.

        Unless there are hands and each has a pose, the remaining pixels are unlabeled and not background. So are
        the object's pixels within the convex hull of a hand that has no pose, since that hand may cover them.
        """
        meshes, posed_hands = [], {side: hand for side, hand in sample.hands.items() if hand.is_fully_labeled}
        for side, hand in posed_hands.items():
            assert hand.pose_rad is not None and hand.shape is not None
            hand_model = self.hand_models[side]
            wrist_m = hand.joints_cam_m[0] if hand.translation_m is None else hand.translation_m
            vertices_m = hand_model.pose(hand.pose_rad, hand.shape).vertices_m.numpy() + wrist_m
            meshes.append(RenderMesh(vertices_m, hand_model.faces.numpy(), np.ones(3), Part.from_side(side)))
        if sample.object:
            rigid_object = self.objects[sample.object.name]
            vertices_m = transform_points(sample.object.T_cam_obj, rigid_object.vertices_m)
            meshes.append(RenderMesh(vertices_m, rigid_object.faces, np.ones(3), Part.OBJECT))
        rasterizer = Rasterizer(sample.K, *sample.image.shape[:2])
        rasterizer.draw(meshes)
        if 0 < len(posed_hands) == len(sample.hands) and sample.hand_boxes_px is None:
            return rasterizer.parts
        is_occluded = np.zeros_like(rasterizer.parts)
        for hand in (hand for _, hand in _list_hands(sample) if not hand.is_fully_labeled):
            hull_px = cv2.convexHull(_get_hand_hull_points(hand, sample.K, OCCLUSION_SCALE).round().astype(np.int32))
            cv2.fillConvexPoly(is_occluded, hull_px, 1)
        is_object, is_background = (rasterizer.parts == int(part) for part in (Part.OBJECT, Part.BACKGROUND))
        is_unlabeled = is_background | is_object & (is_occluded > 0)
        return np.where(is_unlabeled, np.int8(IGNORE_INDEX).view(np.uint8), rasterizer.parts)


def _list_hands(sample: Sample) -> list[tuple[Side | None, HandLabel]]:
    """Return every labeled hand with its side, which is None for those in `hand_boxes_px`."""
    boxes_px = () if sample.hand_boxes_px is None else sample.hand_boxes_px
    return [*sample.hands.items(), *((None, HandLabel(box_px=box_px)) for box_px in boxes_px)]


def _get_hand_hull_points(hand: HandLabel, K: ndarray, scale: float) -> Float[ndarray, "point 2"]:
    """Return points whose convex hull covers the hand, scaled about their center by `scale`."""
    points_cam, mask = _get_hand_points(hand, K)
    points_px = project_points(points_cam, K) if hand.box_px is None else get_box_corners(hand.box_px)
    is_complete = mask.all() or hand.box_px is not None
    return compute_hand_box_points(points_px, scale / HAND_BOX_SCALE * (1 if is_complete else INCOMPLETE_HAND_SCALE))


def _select_hand(sample: Sample, rng: Generator) -> tuple[Side, HandLabel | None, bool, list[Box]]:
    """Select the patch's hand. Return its side, its label, whether the side is known, and the boxes to ignore."""
    hands = _list_hands(sample)
    side, hand = hands.pop(rng.integers(len(hands))) if hands else (None, None)
    unposed_hands = [other for _, other in hands if not other.is_fully_labeled]
    boxes_px = [compute_bounding_box(_get_hand_hull_points(other, sample.K, HAND_BOX_SCALE)) for other in unposed_hands]
    boxes_px += [] if sample.ignore_boxes_px is None else list(sample.ignore_boxes_px)
    return side or SIDES[rng.integers(len(SIDES))], hand, side is not None, boxes_px


def _get_hand_points(hand: HandLabel, K: ndarray) -> tuple[Float[ndarray, "21 3"], Bool[ndarray, " 21"]]:
    """Return 21 points that project to the hand's joints, and which of them are labels.

    Missing joints lie on the ellipse inscribed in the hand's box or, without a box, on a labeled joint.
    """
    points_cam = hand.joints_cam_m if hand.joints_px is None else unproject(hand.joints_px, K)
    mask = np.isfinite(points_cam).all(1)
    if hand.box_px is None:
        return np.where(mask[:, None], points_cam, points_cam[mask.argmax()]), mask
    angles = np.linspace(0, 2 * np.pi, 21)
    ellipse = (np.column_stack([np.cos(angles), np.sin(angles)]) + 1) / 2
    ellipse_px = hand.box_px[:2] + ellipse * (hand.box_px[2:] - hand.box_px[:2])
    return np.where(mask[:, None], points_cam, unproject(ellipse_px, K)), mask


def _mark_ignored(parts: UInt8[ndarray, "height width"], boxes_px: Sequence[Box]) -> UInt8[ndarray, "height width"]:
    """Return `parts` with the background and unlabeled pixels inside `boxes_px` set to `IGNORED_REGION`."""
    signed_parts = parts.astype(np.int8)
    for x1, y1, x2, y2 in np.round(boxes_px).clip(0).astype(int):
        region = signed_parts[y1 : y2 + 1, x1 : x2 + 1]
        region[region <= int(Part.BACKGROUND)] = IGNORED_REGION
    return signed_parts.view(np.uint8)
