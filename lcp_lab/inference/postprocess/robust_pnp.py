"""PnP by iteratively reweighted least squares (IRLS), whose pose is a continuous function of the 2D points."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from lcp_core.geometry.camera import compute_look_at_rotation, make_transform, unproject
from lcp_core.geometry.pnp import INLIER_FRACTION, MIN_INLIER_COUNT, is_degenerate, is_in_front

KERNEL_SCALES = (0.5, 0.25, *[INLIER_FRACTION] * 6)
"""For each iteration, the residual at which a point has a quarter of its weight, over the points' extent."""

_IDENTITY, _RIDGE, _DAMPING = np.eye(3), 1 + 1e-9 * np.eye(6), np.diag([0.07, 0.07, 0.07, 0, 0, 0])
_SKEW = np.cross(np.eye(3)[:, None], -np.eye(3)).reshape(3, 9)
"""Maps a vector to its flattened skew-symmetric (cross product) matrix."""


def solve_pnp_irls(
    points_obj_m: Float[ndarray, "n 3"], points_px: Float[ndarray, "frame n 2"], K: Float[ndarray, "frame 3 3"]
) -> Float[ndarray, "frame 4 4"]:
    """Return T_cam_obj for each frame of `points_px`, or NaN if there is no pose.

    Every point is weighted by its residual. RANSAC accepts or rejects a point, so its pose is discontinuous.
    """
    poses, valid = np.full((len(points_px), 4, 4), np.nan), ~is_degenerate(points_px)
    if not valid.any():
        return poses
    directions, center_m = unproject(points_px[valid], K[valid]), points_obj_m.mean(0, dtype=float)
    R_view_cam, centered_m = compute_look_at_rotation(directions.mean(1)), (points_obj_m - center_m).T
    directions = R_view_cam @ directions.mT
    observed_xy = directions[:, :2] / directions[:, 2:]
    extent = np.ptp(observed_xy, axis=2).max(1)[:, None, None]

    # Initialize by weak perspective: the projection is a scale times two rows of the rotation.
    moment = centered_m @ centered_m.T
    linear_map = observed_xy @ centered_m.T @ np.linalg.inv(moment + 1e-3 * moment.trace() * np.eye(3))
    u, scales, vh = np.linalg.svd(linear_map, full_matrices=False)
    R = (u @ vh)[:, [0, 1, 0]]
    R[:, 2:] = R[:, 1:2] @ (R[:, 0] @ _SKEW).reshape(-1, 3, 3).mT
    translation_m = np.zeros((len(R), 3, 1))
    translation_m[:, 2, 0] = 1 / np.maximum(scales.mean(1), 1e-6)

    # The points' derivatives in the object's frame by 3 rotations and 3 translations. Row 6 is for the residuals.
    derivatives_obj = np.zeros((7, *centered_m.shape))
    derivatives_obj[:3], derivatives_obj[3:6] = _SKEW.reshape(3, 3, 3) @ centered_m, _IDENTITY[..., None]
    for kernel_scale in KERNEL_SCALES:
        points_view_m, depth_m = R @ centered_m + translation_m, translation_m[:, 2:]
        inverse_depth = 1 / np.maximum(points_view_m[:, 2:], 0.1 * depth_m)
        projected_xy = points_view_m[:, :2] * inverse_depth
        squared_residuals = np.square((residuals := observed_xy - projected_xy) / extent).sum(1, keepdims=True)
        derivatives = R[:, None] @ derivatives_obj
        jacobian = (derivatives[:, :, :2] - projected_xy[:, None] * derivatives[:, :, 2:]) * inverse_depth[:, None]
        jacobian[:, 6] = residuals
        weighted_jacobian = (jacobian / (kernel_scale**2 + squared_residuals)[:, None]).reshape(len(R), 7, -1)
        normal_matrix = weighted_jacobian @ weighted_jacobian.mT
        # Gauss-Newton overshoots in rotation when the residuals are large, so the damping grows with them.
        damping = np.sqrt(
            normal_matrix[:, 6:, 6:]
            * (normal_matrix[:, :1, :1] + normal_matrix[:, 1:2, 1:2] + normal_matrix[:, 2:3, 2:3])
        )
        step = np.linalg.solve(normal_matrix[:, :6, :6] * _RIDGE + damping * _DAMPING, normal_matrix[:, :6, 6:])
        step_m = R @ step[:, 3:]
        relative_depth_step = step_m[:, 2:] / depth_m  # applied along the ray, as a factor
        translation_m = (translation_m * (1 - relative_depth_step) + step_m) * np.exp(np.tanh(relative_depth_step))
        half_skew = (step[:, :3, 0] @ _SKEW).reshape(-1, 3, 3) / 2  # the Cayley transform
        R = R @ np.linalg.solve(_IDENTITY - half_skew, _IDENTITY + half_skew)

    R = R_view_cam.mT @ R
    T_cam_obj = make_transform(R, (R_view_cam.mT @ translation_m)[..., 0] - R @ center_m)
    inlier_counts = (squared_residuals <= (2 * INLIER_FRACTION) ** 2).sum((1, 2))
    is_solved = (inlier_counts >= MIN_INLIER_COUNT) & is_in_front(T_cam_obj, points_obj_m)
    poses[valid] = np.where(is_solved[:, None, None], T_cam_obj, np.nan)
    return poses


def compute_inlier_ratio(predicted_px: Float[ndarray, "n 2"], reprojected_px: Float[ndarray, "n 2"]) -> float:
    """Return the fraction of `predicted_px` that are close to `reprojected_px`. It is not a probability."""
    errors_px = np.linalg.norm(predicted_px - reprojected_px, axis=1)
    return float((errors_px <= INLIER_FRACTION / 2 * np.ptp(predicted_px, axis=0).max()).mean())
