"""Data echoing (Choi et al., 2019): batches cropped on the training device from a ring buffer of recent patches.

A small network on a GPU is faster than any loader. So the loader supplies only a few new patches per step, and each
patch is sampled several times with different augmentation. Nothing here synchronizes with the host and every shape is
static, so a whole step can be captured as one CUDA graph.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, UInt8
from torch import Tensor, nn

from data_prep.crop_config import CropConfig
from data_prep.loading.batch import Batch, supports_async_copy, to_float_tensor
from data_prep.loading.batch_random import BatchRandom
from data_prep.loading.config import Augmentation
from data_prep.loading.geometric import sample_crop_transforms
from data_prep.loading.patch_dataset import NO_OBJECT, PatchBatch
from data_prep.loading.photometric import Images, PhotometricAugmenter, compute_bounds_mask, sample_image_bounds
from data_prep.loading.targets import (
    build_dense_targets,
    build_keypoint_targets,
    compute_box_transforms,
    compute_symmetric_keypoints,
    count_symmetries,
)
from data_prep.sample import Part
from lcp_core.errors import InputError
from lcp_core.extensions.lcp_plus import MAX_OBJECT_CLASSES
from lcp_core.geometry.boxes import HAND_BOX_SCALE
from lcp_core.geometry.camera import project_points, transform_points
from lcp_core.model.roi import compute_cell_centers
from lcp_core.objects import MIRRORED_KEYPOINTS, RigidObject
from lcp_core.targets import HAND_CLASSES, IGNORE_INDEX, IGNORED_REGION, ClassTargets, LabelMasks, Targets

BOX_POINT_COUNT = 400
MIN_RAY_DEPTH, OUTSIDE_GRID = 1e-3, 2.0
MIN_JOINT_COUNT, MIN_OBJECT_CELL_COUNT = 12, 4
"""In a crop with fewer joints or object cells, but not none, the loss ignores that hand or object."""

type PatchPixels = UInt8[Tensor, "batch patch patch 4"]


class CropCameras(NamedTuple):
    """A batch of `Crop`s. Each spans `side_length` around `center`, on the plane at depth 1 of its rotated camera."""

    R_crop_cam: Float[Tensor, "batch 3 3"]
    center: Float[Tensor, "batch 1 2"]
    side_length: Float[Tensor, "batch 1 1"]

    def project_normalized(self, points_cam: Float[Tensor, "batch n 3"]) -> Float[Tensor, "batch n 2"]:
        """Project `points_cam` to coordinates in which the crop spans 0 to 1."""
        return (project_points(points_cam, self.R_crop_cam) - self.center) / self.side_length + 0.5

    def compute_sampling_grid(
        self, K: Float[Tensor, "batch 3 3"], patch_size_px: int, size: int
    ) -> Float[Tensor, "batch size size 2"]:
        """Return the `grid_sample` coordinates of the crop's `size` × `size` cells, in a patch with intrinsics `K`.

        A wide crop has rays that are parallel to the patch or point away from it. Those map outside the patch.
        """
        cell_offsets = compute_cell_centers(size, size, K.device) - 0.5
        x, y = (self.center + self.side_length * cell_offsets)[..., None].unbind(2)
        x_axis, y_axis, z_axis = (K @ self.R_crop_cam.mT)[:, None].unbind(-1)
        homogeneous = x * x_axis + y * y_axis + z_axis
        depth = homogeneous[..., 2:]
        grid = (2 * homogeneous[..., :2] / depth.clamp(min=MIN_RAY_DEPTH) + 1) / patch_size_px - 1
        grid = grid.where(depth > MIN_RAY_DEPTH, OUTSIDE_GRID).clamp(-OUTSIDE_GRID, OUTSIDE_GRID)
        return grid.unflatten(1, (size, size))


class EchoBuffer(nn.Module):
    """Holds the last `buffer_size` patches and crops batches from them. `stride` is that of the dense targets."""

    box_points_m: Float[Tensor, "object point 3"]
    keypoints_m: Float[Tensor, "object symmetry*21 3"]
    T_box_box: Float[Tensor, "object symmetry 3 4"]
    """From the box coordinates that a patch stores to those of each symmetry."""
    mirrored_indices: Tensor
    filled_count: Tensor

    def __init__(
        self,
        buffer_size: int,
        objects: Mapping[str, RigidObject],
        view: CropConfig,
        augmentation: Augmentation,
        stride: int,
        symmetries: bool = True,
    ) -> None:
        super().__init__()
        self.buffer_size, self.view, self.augmentation, self.stride = buffer_size, view, augmentation, stride
        self.photometric, self.added_count = PhotometricAugmenter(augmentation, view.size_px), 0
        self.patches: PatchBatch | None = None
        count = count_symmetries(objects.values()) if symmetries else 1
        shapes = {"box_points_m": (BOX_POINT_COUNT, 3), "keypoints_m": (count * 21, 3), "T_box_box": (count, 3, 4)}
        rows = [_compute_object_arrays(rigid_object, view, count) for rigid_object in objects.values()]
        rows = rows or [dict.fromkeys(shapes, np.zeros(1))]
        for name, shape in shapes.items():
            self.register_buffer(name, to_float_tensor(np.stack([np.resize(row[name], shape) for row in rows])))
        self.register_buffer("mirrored_indices", torch.tensor(MIRRORED_KEYPOINTS))
        self.register_buffer("filled_count", torch.tensor(0))

    def compile_rendering(self) -> None:
        """Compile the per-pixel part of `forward` with `torch.compile`."""
        self._render_images = torch.compile(self._render_images)  # type: ignore[method-assign]

    def rewind_to_step(self, step: int, patches_per_step: int) -> int:
        """Return the step from which patches must be added again, to restore the contents as of before `step`."""
        first_step = max(0, step - self.buffer_size // patches_per_step)
        self.added_count = first_step * patches_per_step
        return first_step

    def add_patches(self, patches: PatchBatch) -> None:
        """Overwrite the oldest patches. `buffer_size` must be a multiple of the number of `patches`."""
        device, start = self.filled_count.device, self.added_count % self.buffer_size
        if self.patches is None:
            try:
                self.patches = PatchBatch(
                    *(x.new_empty(self.buffer_size, *x.shape[1:], device=device) for x in patches)
                )
            except RuntimeError:
                raise InputError(
                    f"{device} is out of memory for a buffer of {self.buffer_size:,} samples; try a smaller --window"
                ) from None
        for storage, values in zip(self.patches, patches, strict=True):
            storage[start : start + len(values)].copy_(values, non_blocking=supports_async_copy(device))
        self.added_count += len(patches.K)
        self.filled_count.fill_(min(self.added_count, self.buffer_size))

    def sample_batch(self, batch_size: int) -> Batch:
        """Return `batch_size` augmented crops of random patches, drawn with torch's generator."""
        return self(*self.sample_patches(batch_size))

    def sample_patches(self, count: int) -> tuple[PatchBatch, PatchPixels, Bool[Tensor, ""]]:
        """Return `count` random patches, the pixels of `count` empty patches, and whether any empty patch exists."""
        assert self.patches is not None
        random = BatchRandom(count, self.filled_count.device)
        indices = random.randint(self.filled_count)
        is_filled = torch.arange(self.buffer_size, device=random.device) < self.filled_count
        empty_counts = (self.patches.is_empty & is_filled).cumsum(0)
        empty_indices = torch.searchsorted(empty_counts, random.randint(empty_counts[-1]) + 1)
        backgrounds = self.patches.pixels[empty_indices.minimum(self.filled_count - 1)]
        return PatchBatch(*(storage[indices] for storage in self.patches)), backgrounds, empty_counts[-1] > 0

    def forward(self, patches: PatchBatch, backgrounds: PatchPixels, has_backgrounds: Bool[Tensor, ""]) -> Batch:
        """Return one augmented crop of each of `patches`. The arguments are the results of `sample_patches`."""
        random, size = BatchRandom(len(patches.K), patches.K.device), self.view.size_px
        object_points_cam_m = transform_points(patches.T_cam_obj, self.box_points_m[patches.object_index])
        is_mirrored = random.bernoulli(self.augmentation.mirror_probability)
        includes_hand, includes_object = self._sample_subjects(patches, random)
        x_axis, y_axis, z_axis = patches.T_cam_obj[:, :3, :3].unbind(-1)
        is_patch_mirrored = (torch.linalg.cross(x_axis, y_axis) * z_axis).sum(-1) < 0
        if self.augmentation.chiral_objects:
            is_mirrored = torch.where(includes_hand, is_mirrored, is_patch_mirrored)
        directions = _select_directions(patches.joints_cam_m, object_points_cam_m, includes_hand, includes_object)
        cameras = self._sample_cameras(directions, is_mirrored, random)
        bounds = sample_image_bounds(self.augmentation, random)

        # A crop that downscales its patch is supersampled 2 × 2, against aliasing.
        grid_size = size * (2 if self.view.margin > 2 else 1)
        grid = cameras.compute_sampling_grid(patches.K, patches.pixels.shape[1], grid_size)
        images = self._render_images(patches.pixels, grid, bounds, backgrounds, has_backgrounds)
        targets = self._build_targets(patches, cameras, bounds, is_mirrored, is_mirrored != is_patch_mirrored)
        box_points_px = {
            "hand": _scale_to_hand_box(targets.joints_px),
            "object": size * cameras.project_normalized(object_points_cam_m) - 0.5,
        }
        boxes_px = {name: torch.cat([points.amin(1), points.amax(1)], 1) for name, points in box_points_px.items()}
        return Batch(images, boxes_px, targets)

    def _sample_subjects(self, patches: PatchBatch, random: BatchRandom) -> tuple[Tensor, Tensor]:
        """Return whether each crop is fitted to the hand, and whether to the object."""
        augmentation, has_object, value = self.augmentation, patches.object_index != NO_OBJECT, random.uniform(0, 1)
        includes_hand = ~has_object | patches.has_hand & (value < 1 - augmentation.object_only_probability)
        return includes_hand, has_object & (~patches.has_hand | (value >= augmentation.hand_only_probability))

    def _sample_cameras(
        self, directions: Float[Tensor, "batch n 3"], is_mirrored: Bool[Tensor, " batch"], random: BatchRandom
    ) -> CropCameras:
        """Sample a crop around the `directions` of each sample: `Crop.from_points` for a batch."""
        scale, max_shift, relative_shift, roll_rad = sample_crop_transforms(self.augmentation, random)
        cos, sin, flip, zero = roll_rad.cos(), roll_rad.sin(), 1 - 2 * is_mirrored.float(), 0 * roll_rad
        R = torch.stack([flip * cos, -sin, zero, flip * sin, cos, zero, zero, zero, zero + 1], 1).view(-1, 3, 3)
        if self.view.perspective_crop:
            x, y, z = F.normalize(directions.amin(1) + directions.amax(1), dim=-1).unbind(-1)
            k = 1 / (1 + z)
            R = R @ torch.stack([1 - k * x * x, -k * x * y, -x, -k * x * y, 1 - k * y * y, -y, x, y, z], 1).view_as(R)
        points = project_points(directions, R)
        low, high = points.amin(1), points.amax(1)
        side_length = (self.view.margin * scale * (high - low).amax(1))[:, None]
        center = (low + high) / 2 + side_length * max_shift[:, None] * relative_shift
        return CropCameras(R, center[:, None], side_length[:, None])

    def _render_images(
        self, pixels: PatchPixels, grid: Tensor, bounds: Tensor, backgrounds: PatchPixels, has_backgrounds: Tensor
    ) -> Images:
        """Sample `pixels` at `grid`, composite them over `backgrounds`, and apply the photometric augmentation."""
        random, size = BatchRandom(len(pixels), pixels.device), self.view.size_px
        background = _sample_background(backgrounds, size, random) * has_backgrounds
        is_swapped = has_backgrounds & random.bernoulli(self.augmentation.background_swap_probability, 1, 1, 1)
        foreground = _sample_foreground(pixels, grid, is_swapped, self.augmentation.illumination_std, random)
        if grid.shape[1] > size:
            foreground = F.avg_pool2d(foreground, grid.shape[1] // size)
        return self.photometric(foreground[:, :3] + (1 - foreground[:, 3:]) * background, random, bounds, background)

    def _build_targets(
        self, patches: PatchBatch, cameras: CropCameras, bounds: Tensor, is_mirrored: Tensor, is_reflected: Tensor
    ) -> Targets:
        """Build the targets. `is_mirrored` is relative to the patch, and `is_reflected` to the original image."""
        size, grid_size = self.view.size_px, self.view.size_px // self.stride
        grid = cameras.compute_sampling_grid(patches.K, patches.pixels.shape[1], grid_size)
        parts = _sample_nearest(patches.pixels[..., 3:], grid)[..., 0].view(torch.int8)
        parts = parts * compute_bounds_mask(bounds, grid_size)
        quantized_coordinates = _sample_nearest(patches.object_coordinates, grid)
        is_visible = ((parts == int(Part.OBJECT)) & (quantized_coordinates[..., 0] > 0)).flatten(1)[..., None]
        coordinates = torch.cat(
            [(quantized_coordinates.flatten(1, 2).float() - 128) / 127 * is_visible, is_visible], -1
        )

        joints = cameras.project_normalized(patches.joints_cam_m)
        joint_count = ((joints > bounds[:, :1]) & (joints < bounds[:, 1:])).all(-1).sum(1) * patches.has_hand
        no_hand, no_object = HAND_CLASSES.index("no hand"), MAX_OBJECT_CLASSES
        hand_class = _select_class(joint_count, MIN_JOINT_COUNT, is_mirrored.long(), no_hand)
        object_class = _select_class(is_visible.sum((1, 2)), MIN_OBJECT_CELL_COUNT, patches.object_index, no_object)
        # Unlabeled pixels may show a known object, and an ignored region may show a hand.
        has_unlabeled, has_ignored = (parts < 0).flatten(1).any(1), (parts == IGNORED_REGION).flatten(1).any(1)
        object_class = object_class.masked_fill((object_class == no_object) & has_unlabeled, IGNORE_INDEX)
        hand_class = hand_class.masked_fill((joint_count == 0) & has_ignored, IGNORE_INDEX)

        has_object = (object_class != IGNORE_INDEX) & (object_class != no_object)
        keypoints_cam_m = transform_points(patches.T_cam_obj, self.keypoints_m[patches.object_index])
        keypoints_px = size * cameras.project_normalized(keypoints_cam_m).unflatten(1, (-1, 21)) - 0.5
        joints_px, R_crop_cam, T_box_box = size * joints - 0.5, cameras.R_crop_cam, self.T_box_box[patches.object_index]
        return Targets(
            torch.cat([R_crop_cam[:, None] @ patches.rotations[:, :1], patches.rotations[:, 1:]], 1),
            patches.shape,
            joints_px,
            build_keypoint_targets(keypoints_px, is_reflected, self.mirrored_indices),
            has_object & ~is_reflected if self.augmentation.chiral_objects else has_object,
            build_dense_targets(joints_px, coordinates, T_box_box, is_reflected, self.stride),
            ClassTargets(hand_class, object_class, parts.long()),
            LabelMasks(patches.joint_mask, patches.has_3d_joints, patches.has_pose, patches.has_side),
            (patches.joints_cam_m - patches.joints_cam_m[:, :1]) @ R_crop_cam.mT,
        )


def _compute_object_arrays(rigid_object: RigidObject, view: CropConfig, symmetry_count: int) -> dict[str, np.ndarray]:
    T_box_obj = compute_box_transforms(rigid_object, symmetry_count)
    return {
        "box_points_m": view.get_object_box_points_m(rigid_object),
        "keypoints_m": compute_symmetric_keypoints(rigid_object, symmetry_count),
        "T_box_box": T_box_obj @ np.linalg.inv(np.vstack([T_box_obj[0], [0, 0, 0, 1]])),
    }


def _scale_to_hand_box(joints: Tensor) -> Tensor:
    center = (joints.amin(1, keepdim=True) + joints.amax(1, keepdim=True)) / 2
    return center + HAND_BOX_SCALE * (joints - center)


def _select_directions(
    joints_cam_m: Tensor, object_points_cam_m: Tensor, includes_hand: Tensor, includes_object: Tensor
) -> Float[Tensor, "batch n 3"]:
    """Return the rays that each crop must contain. An excluded subject's rays repeat one of the other subject's."""
    hand_rays = _scale_to_hand_box(joints_cam_m / joints_cam_m[..., 2:])
    object_rays = object_points_cam_m / object_points_cam_m[..., 2:]
    return torch.cat(
        [
            hand_rays.where(includes_hand[:, None, None], object_rays[:, :1]),
            object_rays.where(includes_object[:, None, None], hand_rays[:, :1]),
        ],
        1,
    )


def _sample_foreground(
    pixels: PatchPixels, grid: Tensor, is_swapped: Tensor, illumination_std: float, random: BatchRandom
) -> Float[Tensor, "batch 4 size size"]:
    """Return premultiplied RGBA at `grid`, with random gains for the object and for the rest of the foreground."""
    colors, parts = (pixels[..., :3] / 255).permute(0, 3, 1, 2), pixels[:, None, :, :, 3]
    gains = (illumination_std * (0.6 * random.normal(2, 1, 1, 1) + 0.15 * random.normal(2, 3, 1, 1))).exp()
    is_object = (parts == int(Part.OBJECT)) | (parts == int(Part.UNNAMED_OBJECT))
    is_background = parts == int(Part.BACKGROUND)
    colors = colors * torch.where(is_background, 1, torch.where(is_object, gains[:, 0], gains[:, 1]))
    alpha = (~(is_swapped & is_background)).float()
    return F.grid_sample(torch.cat([colors * alpha, alpha], 1), grid, align_corners=False)


def _sample_background(backgrounds: PatchPixels, size_px: int, random: BatchRandom) -> Images:
    """Resample `backgrounds` to `size_px` under a random similarity transform, with reflection padding."""
    x, y = (2 * compute_cell_centers(size_px, size_px, random.device) - 1).unbind(-1)
    angle_rad, scale = random.uniform(0, 2 * np.pi, 1), random.uniform(-0.7, 0.1, 1).exp()
    cos, sin = scale * angle_rad.cos(), scale * angle_rad.sin()
    grid = torch.stack([cos * x - sin * y, sin * x + cos * y], -1) + random.uniform(-0.3, 0.3, 1, 2)
    colors = (backgrounds[..., :3] / 255).permute(0, 3, 1, 2)
    return F.grid_sample(colors, grid.unflatten(1, (size_px, -1)), "bilinear", "reflection", False)


def _sample_nearest(pixels: Tensor, grid: Tensor) -> Tensor:
    """Sample channels-last `pixels` at `grid` with nearest-neighbor interpolation and zero padding."""
    column, row = ((grid + 1) * (pixels.shape[1] / 2)).long().clamp(0, pixels.shape[1] - 1).unbind(-1)
    batch_index = torch.arange(len(pixels), device=pixels.device)[:, None, None]
    return pixels[batch_index, row, column] * (grid.abs() < 1).all(-1, keepdim=True)


def _select_class(count: Tensor, min_count: int, present_class: Tensor, absent_class: int) -> Tensor:
    """Return `present_class` from `min_count` on, `absent_class` at a `count` of 0, and `IGNORE_INDEX` between."""
    return torch.where(count >= min_count, present_class, torch.where(count > 0, IGNORE_INDEX, absent_class))
