"""Datasets that crop each sample in the loader. A sample's augmentation depends only on (seed, epoch, index)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from numpy.random import Generator
from torch.utils.data import ConcatDataset, Dataset

from data_prep.crop_config import CropConfig
from data_prep.loading.batch import RawBatch, to_float_tensor
from data_prep.loading.config import Augmentation
from data_prep.loading.geometric import jitter_box_points, sample_crop_transform
from data_prep.loading.mixture import SampleSource
from data_prep.loading.photometric import RANDOM_VALUE_COUNT
from data_prep.loading.targets import (
    build_dense_targets,
    build_keypoint_targets,
    compute_box_transforms,
    compute_crop_rotations,
    compute_symmetric_keypoints,
    count_symmetries,
    render_object_coordinates,
)
from data_prep.sample import HandLabel, Sample
from lcp_core.errors import InputError
from lcp_core.geometry.boxes import HAND_BOX_SCALE, Box, compute_bounding_box
from lcp_core.geometry.camera import project_points, transform_points
from lcp_core.geometry.crop import Crop
from lcp_core.hand.joints import SIDES, Side
from lcp_core.hand.model import R_RIGHT_SIDE
from lcp_core.model.roi import pixels_to_grid
from lcp_core.objects import MIRRORED_KEYPOINTS
from lcp_core.targets import DenseTargets, HandTargets, JointHeatmapTargets, Targets

_MIRRORED_INDICES = torch.tensor(MIRRORED_KEYPOINTS)


class CropDataset(Dataset[RawBatch]):
    """Crops of one hand and its object, indexed by (epoch, index).

    With `symmetries`, the targets hold an object's keypoints under each of its symmetries. `dense_target_stride` adds
    dense targets for feature maps of that stride.
    """

    def __init__(
        self,
        stores: Sequence[SampleSource],
        view: CropConfig,
        augmentation: Augmentation,
        seed: int = 0,
        symmetries: bool = True,
        dense_target_stride: int | None = None,
    ) -> None:
        for store in stores:
            store.require_full_labels()
        self.samples: ConcatDataset = ConcatDataset(stores)  # type: ignore[arg-type]
        self.view, self.augmentation, self.seed = view, augmentation, seed
        self.dense_target_stride = dense_target_stride
        self.objects = {name: store.objects[name] for store in stores for name in store.objects}
        self.symmetry_count = count_symmetries(self.objects.values()) if symmetries else 1
        self.keypoints_m: dict[str, ndarray] = {}
        self.box_transforms: dict[str, ndarray] = {}
        for name, rigid_object in self.objects.items():
            self.keypoints_m[name] = compute_symmetric_keypoints(rigid_object, self.symmetry_count)
            self.box_transforms[name] = compute_box_transforms(rigid_object, self.symmetry_count)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, key: tuple[int, int]) -> RawBatch:
        sample, rng = self.samples[key[1]], np.random.default_rng([self.seed, *key])
        crop, boxes_px, targets = self._crop_sample(sample, rng)
        return RawBatch(
            torch.from_numpy(crop.warp(sample.image)),
            torch.from_numpy(rng.random(RANDOM_VALUE_COUNT, np.float32)),
            {branch: to_float_tensor(box_px) for branch, box_px in boxes_px.items()},
            targets,
        )

    def _crop_sample(self, sample: Sample, rng: Generator) -> tuple[Crop, dict[str, Box], Any]:
        """Return a random crop of `sample`, each branch's box in it, and its targets."""
        if not sample.hands:
            raise InputError(f"{sample.source} has no hand, which needs a recipe with --echo, such as lcp-plus-tiny")
        augmentation, side = self.augmentation, list(sample.hands)[rng.integers(len(sample.hands))]
        box_points = self.view.compute_box_points(sample, side, self.objects)
        if rng.random() < augmentation.hand_only_probability:
            box_points.pop("object", None)
        jitters = {"hand": augmentation.hand_box_jitter, "object": augmentation.object_box_jitter}
        box_points = {name: jitter_box_points(points, jitters[name], rng) for name, points in box_points.items()}
        transform = sample_crop_transform(augmentation, rng)
        crop, boxes_px = self.view.make_crop(box_points, sample.K, side, *transform, sample.image.shape)
        targets = self._build_targets(sample, sample.hands[side], crop, has_object="object" in boxes_px)
        # Without an object, its branch runs on the hand's box and the loss masks it.
        return crop, {name: boxes_px.get(name, boxes_px["hand"]) for name in ("hand", "object")}, targets

    def _build_targets(self, sample: Sample, hand: HandLabel, crop: Crop, has_object: bool) -> Targets:
        assert hand.pose_rad is not None and hand.shape is not None
        keypoints_px = np.zeros((self.symmetry_count, 21, 2))
        if sample.object and has_object:
            keypoints_cam_m = transform_points(sample.object.T_cam_obj, self.keypoints_m[sample.object.name])
            keypoints_px = crop.from_photo(project_points(keypoints_cam_m, sample.K))
        joints_px = crop.from_photo(project_points(hand.joints_cam_m, sample.K))
        is_reflected, stride = torch.tensor(crop.mirrored), self.dense_target_stride
        return Targets(
            to_float_tensor(compute_crop_rotations(hand.pose_rad, crop.R_crop_cam)),
            to_float_tensor(hand.shape),
            to_float_tensor(joints_px),
            build_keypoint_targets(to_float_tensor(keypoints_px), is_reflected, _MIRRORED_INDICES),
            torch.tensor(has_object),
            self._build_dense_targets(sample, crop, joints_px, is_reflected, stride) if stride else (),
        )

    def _build_dense_targets(
        self, sample: Sample, crop: Crop, joints_px: ndarray, is_reflected: torch.Tensor, stride: int
    ) -> DenseTargets:
        coordinates = np.zeros(((crop.size_px // stride) ** 2, 4))
        box_transforms = np.zeros((self.symmetry_count, 3, 4))
        if sample.object:
            coordinates = render_object_coordinates(sample, self.objects[sample.object.name], crop, stride)
            box_transforms = self.box_transforms[sample.object.name]
        return build_dense_targets(
            torch.from_numpy(joints_px),
            to_float_tensor(coordinates),
            to_float_tensor(box_transforms),
            is_reflected,
            stride,
        )


class TwoHandCropDataset(CropDataset):
    """One crop around both hands. In a mirrored crop each hand is the target of the opposite side's branch."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.objects = {}  # two-hand networks have no object branch

    def _crop_sample(self, sample: Sample, rng: Generator) -> tuple[Crop, dict[str, Box], Any]:
        augmentation = self.augmentation
        is_mirrored = rng.random() < augmentation.mirror_probability
        box_points = {
            side: jitter_box_points(points_px, augmentation.hand_box_jitter, rng)
            for side, points_px in self.view.compute_two_hand_box_points(sample).items()
        }
        transform = sample_crop_transform(augmentation, rng)
        crop_side: Side = "left" if is_mirrored else "right"
        crop, boxes_px = self.view.make_crop(box_points, sample.K, crop_side, *transform, sample.image.shape)
        side_by_branch = dict(zip(SIDES, SIDES[::-1] if is_mirrored else SIDES, strict=True))
        targets = {
            branch: self._build_hand_targets(sample.hands[side], sample.K, crop, branch)
            for branch, side in side_by_branch.items()
        }
        return crop, {branch: boxes_px[side] for branch, side in side_by_branch.items()}, targets

    def _build_hand_targets(self, hand: HandLabel, K: ndarray, crop: Crop, branch: Side) -> HandTargets:
        assert hand.pose_rad is not None and hand.shape is not None
        joints_px, stride = crop.from_photo(project_points(hand.joints_cam_m, K)), self.dense_target_stride
        return HandTargets(
            to_float_tensor(compute_crop_rotations(hand.pose_rad, R_RIGHT_SIDE[branch] @ crop.R_crop_cam)),
            to_float_tensor(hand.shape),
            to_float_tensor(joints_px),
            to_float_tensor(compute_bounding_box(joints_px, HAND_BOX_SCALE)),
            JointHeatmapTargets(to_float_tensor(pixels_to_grid(joints_px, stride))) if stride else (),
        )
