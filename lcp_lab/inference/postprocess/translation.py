"""Solve a hand's translation from its wrist-relative 3D joints and its 2D joints."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from lcp_core.geometry.camera import unproject

MAX_ITERATIONS, TOLERANCE_M = 8, 1e-7
MIN_WEIGHT = 0.02


def solve_translation(
    points_m: Float[ndarray, "*b n 3"],
    points_px: Float[ndarray, "*b n 2"],
    K: Float[ndarray, "*b 3 3"],
    confidence: Float[ndarray, "*b n"] | None = None,
) -> Float[ndarray, "*b 3"]:
    """Return the translation that best projects `points_m`, which have the camera's orientation, onto `points_px`.

    `confidence` weights each point's squared error. The result is always in front of the camera.
    """
    point_count = points_m.shape[-2]
    observed_rays, center_m = unproject(points_px, K).mT, points_m.mT.sum(-1, keepdims=True) / point_count
    centered_m, observed_center = points_m.mT - center_m, observed_rays.sum(-1, keepdims=True) / point_count
    squares = centered_m * centered_m
    radius_m = np.sqrt(squares.sum(-2).max(-1))
    # Initialize at the depth where both sets have the same variance, then minimize the error by Gauss-Newton.
    observed_norm = np.maximum(np.sqrt(np.square(observed_rays - observed_center).sum((-2, -1))), 1 / K[..., 0, 0])
    depth_m = np.sqrt(squares[..., :2, :].sum((-2, -1))) / observed_norm
    min_depth_m, max_depth_m = 1.1 * radius_m, np.maximum(2 * depth_m, 4 * radius_m)
    position_m = np.maximum(depth_m, 2 * radius_m)[..., None, None] * observed_center
    weights = 1 if confidence is None else np.sqrt(confidence[..., None, :] + MIN_WEIGHT)
    jacobian = np.zeros((*observed_rays.shape[:-2], 4, 2, point_count))  # by x, y and z; row 3 holds the residuals
    ridge = 1e-12 * np.eye(3)
    for _ in range(MAX_ITERATIONS):
        points_cam_m = centered_m + position_m
        projected_xy, scale = points_cam_m[..., :2, :] / points_cam_m[..., 2:, :], weights / points_cam_m[..., 2:, :]
        jacobian[..., 0, :1, :] = jacobian[..., 1, 1:, :] = scale
        jacobian[..., 2, :, :] = -projected_xy * scale
        jacobian[..., 3, :, :] = weights * (observed_rays[..., :2, :] - projected_xy)
        rows = jacobian.reshape(*observed_rays.shape[:-2], 4, -1)
        normal = rows[..., :3, :] @ rows.mT
        step_m = np.linalg.solve(normal[..., :3] + ridge, normal[..., 3:])
        depth_m = position_m[..., 2, 0] + step_m[..., 2, 0]
        active = (min_depth_m < depth_m) & (depth_m < max_depth_m) & (np.abs(step_m).max((-2, -1)) > TOLERANCE_M)
        if not active.any():
            break
        position_m = position_m + step_m * active[..., None, None]
    return (position_m - center_m)[..., 0]
