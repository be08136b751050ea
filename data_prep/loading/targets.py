"""Training targets in a crop's frame, for both loading paths."""

from collections.abc import Iterable

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.spatial.transform import Rotation
from torch import Tensor

from data_prep.render import Rasterizer, RenderMesh
from data_prep.sample import Part, Sample
from lcp_core.geometry.camera import make_intrinsics, make_transform, transform_points, unproject
from lcp_core.geometry.crop import Crop
from lcp_core.hand.model import rotate_pose
from lcp_core.model.roi import pixels_to_grid
from lcp_core.objects import RigidObject
from lcp_core.targets import DenseTargets


def count_symmetries(objects: Iterable[RigidObject]) -> int:
    """Return the length of the targets' symmetry axis. An object with fewer symmetries repeats its own."""
    return max((len(rigid_object.symmetries) for rigid_object in objects), default=1)


def compute_symmetric_keypoints(rigid_object: RigidObject, symmetry_count: int) -> Float[ndarray, "symmetry 21 3"]:
    """Return the keypoints of `rigid_object` in its own frame, under each of `symmetry_count` symmetries."""
    return np.resize(transform_points(rigid_object.symmetries, rigid_object.keypoints_m), (symmetry_count, 21, 3))


def compute_box_transforms(rigid_object: RigidObject, symmetry_count: int = 1) -> Float[ndarray, "symmetry 3 4"]:
    """Return, for each symmetry, the transform from the object's frame to the one in which its box spans -1 to 1."""
    center_m = rigid_object.keypoints_m[20]
    half_extent_m = rigid_object.keypoints_m[7] - center_m
    T_box_obj = make_transform(np.diag(1 / half_extent_m), -center_m / half_extent_m)
    return np.resize((T_box_obj @ np.linalg.inv(rigid_object.symmetries))[:, :3], (symmetry_count, 3, 4))


def compute_crop_rotations(pose_rad: ndarray, R_crop_cam: ndarray) -> Float[ndarray, "16 3 3"]:
    """Convert the axis-angle `pose_rad` to rotation matrices in the crop's frame."""
    return Rotation.from_rotvec(rotate_pose(pose_rad, R_crop_cam)).as_matrix()


def render_object_coordinates(
    sample: Sample, rigid_object: RigidObject, crop: Crop, stride: int
) -> Float[ndarray, "cell 4"]:
    """Return the visible object point of each cell at `stride`, in homogeneous coordinates; zeros where none is."""
    assert sample.object is not None
    grid_size = crop.size_px // stride
    T_crop_obj = make_transform(crop.R_crop_cam, np.zeros(3)) @ sample.object.T_cam_obj
    H_grid_crop = make_intrinsics(1 / stride, 1 / stride, *pixels_to_grid(np.zeros(2), stride))
    K_grid = H_grid_crop @ crop.H_crop_photo @ sample.K @ crop.R_crop_cam.T
    mesh = RenderMesh(rigid_object.vertices_m, rigid_object.faces, np.ones(3)).apply_transform(T_crop_obj)
    depth_m = Rasterizer(K_grid, grid_size, grid_size).render_depth([mesh])
    row, column = np.nonzero(np.isfinite(depth_m))
    cells = np.column_stack([column, row])
    if sample.parts is not None:
        height, width = sample.parts.shape
        x, y = crop.to_photo((cells + 0.5) * stride - 0.5).round().astype(int).T
        cells = cells[sample.parts[y.clip(0, height - 1), x.clip(0, width - 1)] == int(Part.OBJECT)]
    column, row = cells.T
    points_crop_m = unproject(cells, K_grid) * depth_m[row, column, None]
    coordinates = np.zeros((grid_size, grid_size, 4))
    coordinates[row, column, :3] = transform_points(np.linalg.inv(T_crop_obj), points_crop_m)
    coordinates[row, column, 3] = 1
    return coordinates.reshape(-1, 4)


def build_keypoint_targets(
    keypoints_px: Float[Tensor, "*batch symmetry 21 2"],
    is_reflected: Bool[Tensor, "*batch"],
    mirrored_indices: Int[Tensor, " 21"],
) -> Float[Tensor, "*batch symmetry 21 2"]:
    """Reorder `keypoints_px` by `mirrored_indices` where the crop reflects the object, so that a rotation fits them."""
    return torch.where(is_reflected[..., None, None, None], keypoints_px[..., mirrored_indices, :], keypoints_px)


def build_dense_targets(
    joints_px: Float[Tensor, "*batch 21 2"],
    object_coordinates: Float[Tensor, "*batch cell 4"],
    box_transforms: Float[Tensor, "*batch symmetry 3 4"],
    is_reflected: Bool[Tensor, "*batch"],
    stride: int,
) -> DenseTargets:
    """Build the dense targets at `stride`. Where `is_reflected`, the box's x axis is negated to match the keypoints."""
    x_sign = torch.where(is_reflected[..., None, None, None], -1, 1)
    box_transforms = torch.cat([x_sign * box_transforms[..., :1, :], box_transforms[..., 1:, :]], -2)
    return DenseTargets(pixels_to_grid(joints_px, stride).float(), object_coordinates, box_transforms)
