"""Fit an object's pose to a 2D bounding box.

An uncertain network regresses its keypoints towards their centroid, which PnP interprets as a greater depth.
"""

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.transform import Rotation

from lcp_core.geometry.boxes import Box
from lcp_core.geometry.camera import compute_look_at_rotation, make_transform, transform_points
from lcp_lab.inference.postprocess.config import PostprocessConfig

MAX_ITERATIONS, TOLERANCE_M = 10, 1e-6


def compute_projected_box(
    points_obj_m: Float[ndarray, "n 3"], T_cam_obj: Float[ndarray, "*b 4 4"], K: Float[ndarray, "*b 3 3"]
) -> Float[ndarray, "*b 4"]:
    """Return the 2D bounding box of `points_obj_m` at the pose `T_cam_obj`."""
    points_cam_m = T_cam_obj[..., :3, :3] @ points_obj_m.T + T_cam_obj[..., :3, 3:]
    return np.concatenate(_compute_bounds_px(K @ points_cam_m), -1)


def fit_translation_to_box(
    points_obj_m: Float[ndarray, "n 3"],
    T_cam_obj: Float[ndarray, "*b 4 4"],
    box_px: Float[ndarray, "*b 4"],
    K: Float[ndarray, "*b 3 3"],
) -> Float[ndarray, "*b 4 4"]:
    """Translate `T_cam_obj` until `points_obj_m` fill `box_px`. The rotation relative to the viewing ray is kept."""
    center_m = (points_obj_m.min(0) + points_obj_m.max(0)) / 2
    centered_m, position_m = (points_obj_m - center_m).T, transform_points(T_cam_obj, center_m[None])[..., 0, :]
    points_view_m = (R_view_obj := compute_look_at_rotation(position_m) @ T_cam_obj[..., :3, :3]) @ centered_m
    min_depth_m, K_inverse = 1.2 * np.linalg.norm(centered_m, axis=0).max(), np.linalg.inv(K)
    box_center_px, size_px = (box_px[..., :2] + box_px[..., 2:]) / 2, box_px[..., 2:] - box_px[..., :2]
    diagonal_px, homogeneous = np.hypot(size_px[..., :1], size_px[..., 1:]), np.matvec(K, position_m)
    center_px, depth_m = homogeneous / homogeneous[..., 2:], position_m[..., 2:]
    for _ in range(MAX_ITERATIONS):
        R_cam_view = compute_look_at_rotation(position_m).mT
        min_px, max_px = _compute_bounds_px(K @ R_cam_view @ points_view_m + (center_px * depth_m)[..., None])
        size_px = max_px - min_px
        ratio = np.hypot(size_px[..., :1], size_px[..., 1:]) / diagonal_px
        center_px[..., :2] = box_center_px + (center_px[..., :2] - (min_px + max_px) / 2) / ratio
        depth_m = np.maximum(depth_m * ratio, min_depth_m)
        previous_m, position_m = position_m, np.matvec(K_inverse, center_px) * depth_m
        if (np.abs(position_m - previous_m) < TOLERANCE_M).all():
            break
    R = compute_look_at_rotation(position_m).mT @ R_view_obj
    return make_transform(R, position_m - R @ center_m)


def fit_rotation_to_box(
    points_obj_m: Float[ndarray, "n 3"],
    T_cam_obj: Float[ndarray, "4 4"],
    box_px: Box,
    K: Float[ndarray, "3 3"],
    config: PostprocessConfig = PostprocessConfig(),
) -> Float[ndarray, "4 4"]:
    """Rotate `T_cam_obj` by one Gauss-Newton step towards the aspect ratio of `box_px`, and fit its translation."""
    T_cam_obj, center_m = fit_translation_to_box(points_obj_m, T_cam_obj, box_px, K), points_obj_m.mean(0)
    std_rad = config.object_rotation_std_rad

    def rotate_about_center(rotations_rad: ndarray) -> ndarray:
        R = Rotation.from_rotvec(rotations_rad).as_matrix()
        return T_cam_obj @ make_transform(R, center_m - R @ center_m)

    perturbations_rad = std_rad / 2 * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    aspects = _compute_log_aspect(compute_projected_box(points_obj_m, rotate_about_center(perturbations_rad), K))
    jacobian = aspects[1:4] - aspects[4:]  # by central differences, in units of `std_rad`
    step = jacobian * (_compute_log_aspect(box_px) - aspects[0]) / (jacobian @ jacobian + config.box_aspect_std**2)
    step_rad = std_rad * step / max(1, np.linalg.norm(step) / 3)  # clipped, since a box may be truncated or wrong
    return fit_translation_to_box(points_obj_m, rotate_about_center(step_rad), box_px, K)


def _compute_log_aspect(box_px: Float[ndarray, "*b 4"]) -> Float[ndarray, "*b"]:
    return np.log((box_px[..., 2] - box_px[..., 0]) / (box_px[..., 3] - box_px[..., 1]))


def _compute_bounds_px(homogeneous: Float[ndarray, "*b 3 n"]) -> tuple[Float[ndarray, "*b 2"], Float[ndarray, "*b 2"]]:
    points_px = homogeneous[..., :2, :] / homogeneous[..., 2:, :]
    return points_px.min(-1), points_px.max(-1)
