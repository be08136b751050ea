"""Overlays of hand and object poses on an image."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray

from lcp_core.geometry.camera import make_intrinsics, project_points, transform_pixels
from lcp_core.geometry.crop import Crop
from lcp_core.hand.joints import BONES
from lcp_core.objects import BOX_EDGES
from lcp_lab.viz.meshes import OBJECT_RGB, Mesh, draw_meshes

MAX_OVERLAY_SIZE_PX = 2048
MESH_OPACITY = 0.7
FINGER_RGB = ((230, 60, 60), (250, 220, 40), (50, 200, 90), (30, 80, 230), (200, 80, 220))  # thumb first


def draw_overlay(
    image: UInt8[ndarray, "height width 3"],
    K: Float[ndarray, "3 3"],
    meshes: Sequence[Mesh] = (),
    joints_px: Sequence[Float[ndarray, "21 2"]] = (),
    keypoints_px: Float[ndarray, "21 2"] | None = None,
) -> UInt8[ndarray, "h w 3"]:
    """Draw `meshes`, skeletons and an object's 3D box on a copy of `image`, downscaled to at most 2048 px a side."""
    scale = min(1, MAX_OVERLAY_SIZE_PX / max(image.shape))
    size = [max(1, round(scale * side)) for side in image.shape[1::-1]]
    canvas = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    H = make_intrinsics(scale, scale, *[(scale - 1) / 2] * 2)
    if meshes:
        _blend_meshes(canvas, H @ K, meshes)
    if keypoints_px is not None:
        _draw_lines(canvas, transform_pixels(H, keypoints_px), BOX_EDGES, OBJECT_RGB, 0.004)
    for joints in joints_px:
        for finger, rgb in enumerate(FINGER_RGB):
            _draw_lines(canvas, transform_pixels(H, joints), BONES[4 * finger : 4 * finger + 4], rgb, 0.011)
    return canvas


def crop_around_meshes(
    image: UInt8[ndarray, "height width 3"], K: Float[ndarray, "3 3"], meshes: Sequence[Mesh], size_px: int
) -> tuple[UInt8[ndarray, "size size 3"], Float[ndarray, "3 3"]]:
    """Return the square crop of `image` around `meshes`, and its intrinsics."""
    points_px = project_points(np.vstack([mesh.vertices_cam_m for mesh in meshes]), K)
    crop = Crop.from_points(points_px, K, size_px, scale=1.3, perspective=False)
    return crop.warp(image), crop.H_crop_photo @ K


def _blend_meshes(canvas: ndarray, K: ndarray, meshes: Sequence[Mesh]) -> None:
    """Blend `meshes` into `canvas` in place, rendering only their bounding box."""
    vertices_m, size = np.vstack([mesh.vertices_cam_m for mesh in meshes]), canvas.shape[1::-1]
    points_px = project_points(vertices_m.clip([-np.inf, -np.inf, 1e-3]), K)
    x1, y1 = (points_px.min(0) - 4).clip(0, size).astype(int)
    x2, y2 = (points_px.max(0) + 5).clip(0, size).astype(int)
    if (region := canvas[y1:y2, x1:x2]).size:
        region[:] = cv2.addWeighted(
            draw_meshes(region, make_intrinsics(1, 1, -x1, -y1) @ K, meshes), MESH_OPACITY, region, 1 - MESH_OPACITY, 0
        )


def _draw_lines(
    canvas: ndarray,
    points_px: ndarray,
    pairs: Iterable[tuple[int, int]],
    rgb: tuple[int, int, int],
    relative_thickness: float,
) -> None:
    """Draw the segments between `pairs` of points, except those with a NaN end."""
    is_finite = np.isfinite(points_px).all(1)
    fixed_point = np.round(16 * np.nan_to_num(points_px).clip(-1e4, 1e4)).astype(np.int32)
    thickness = int(np.clip(round(relative_thickness * np.ptp(points_px[is_finite], axis=0).max()), 1, 12))
    segments = [fixed_point[[a, b]] for a, b in pairs if is_finite[a] and is_finite[b]]
    cv2.polylines(canvas, segments, False, rgb, thickness, cv2.LINE_AA, shift=4)
