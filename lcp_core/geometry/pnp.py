"""Perspective-n-point (Sec. 3.1): an object's pose from its 2D keypoints, by OpenCV's RANSAC and EPnP."""

import cv2
import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from lcp_core.geometry.camera import make_transform, transform_points

INLIER_FRACTION = 0.12
"""The default RANSAC threshold, as a fraction of the points' extent, so that it is independent of the resolution."""
MIN_INLIER_COUNT = 6


def is_degenerate(points_px: Float[ndarray, "*b n 2"]) -> Bool[ndarray, "*b"]:
    """Return whether `points_px` are too few, not finite, or within half a pixel of one line."""
    if (point_count := points_px.shape[-2]) < MIN_INLIER_COUNT:
        return np.ones(points_px.shape[:-2], bool)
    points_px = np.where((np.abs(points_px) < 1e9).all((-2, -1), keepdims=True), points_px, 0)
    centered_px = points_px - points_px.mean(-2, keepdims=True)
    return np.linalg.svd(centered_px, compute_uv=False)[..., 1] < 0.5 * np.sqrt(point_count)


def is_in_front(T_cam_obj: Float[ndarray, "*b 4 4"], points_obj_m: Float[ndarray, "n 3"]) -> Bool[ndarray, "*b"]:
    """Return whether `T_cam_obj` is finite and gives all of `points_obj_m` a positive depth."""
    return np.isfinite(T_cam_obj).all((-2, -1)) & (transform_points(T_cam_obj, points_obj_m)[..., 2] > 0).all(-1)


def solve_pnp(
    points_obj_m: Float[ndarray, "n 3"],
    points_px: Float[ndarray, "n 2"],
    K: Float[ndarray, "3 3"],
    inlier_px: float | None = None,
    refine: bool = True,
) -> Float[ndarray, "4 4"] | None:
    """Return T_cam_obj, or None if no pose in front of the camera projects `points_obj_m` onto `points_px`.

    `inlier_px` is the RANSAC threshold. `refine` adds Levenberg-Marquardt steps on the inliers.
    """
    points_obj_m, points_px, K = (np.array(x, float, order="C") for x in (points_obj_m, points_px, K))
    if is_degenerate(points_px):
        return None
    threshold_px = float(inlier_px or INLIER_FRACTION * np.ptp(points_px, axis=0).max())
    success, rotation_rad, translation_m, inliers = cv2.solvePnPRansac(
        points_obj_m, points_px, K, None, reprojectionError=threshold_px, flags=cv2.SOLVEPNP_EPNP
    )
    if not success or len(inliers) < MIN_INLIER_COUNT:
        return None
    if refine:
        indices = inliers.ravel().astype(int)
        rotation_rad, translation_m = cv2.solvePnPRefineLM(
            points_obj_m[indices], points_px[indices], K, None, rotation_rad, translation_m
        )
    T_cam_obj = make_transform(cv2.Rodrigues(rotation_rad)[0], translation_m.ravel())
    return T_cam_obj if is_in_front(T_cam_obj, points_obj_m) else None
