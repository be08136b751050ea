"""The square crop that the network reads, and the homography between it and the source image."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray

from lcp_core.geometry.boxes import compute_bounding_box
from lcp_core.geometry.camera import (
    MIRROR_X,
    compute_look_at_rotation,
    make_intrinsics,
    project_points,
    transform_pixels,
    unproject,
)


@dataclass(frozen=True)
class Crop:
    """A virtual camera at the optical center of the source camera."""

    size_px: int
    H_crop_photo: Float[ndarray, "3 3"]
    """The homography from the source image's pixels to the crop's."""
    R_crop_cam: Float[ndarray, "3 3"]
    """The matching rotation of 3D labels. Its determinant is -1 in a mirrored crop."""

    @classmethod
    def from_points(
        cls,
        points_px: Float[ndarray, "n 2"],
        K: Float[ndarray, "3 3"],
        size_px: int,
        *,
        scale: float = 1.0,
        shift: tuple[float, float] = (0.0, 0.0),
        roll_rad: float = 0.0,
        mirror: bool = False,
        perspective: bool = True,
    ) -> Self:
        """Build the square around `points_px`, of `scale` times their extent, translated by `shift` times its side.

        With `perspective`, the virtual camera rotates to face the points (H = K' R K⁻¹). Otherwise the crop is affine,
        and a hand 20° off axis looks the same as one on axis although its label differs by a 20° rotation.
        """
        cos, sin = np.cos(roll_rad), np.sin(roll_rad)
        R = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ (MIRROR_X if mirror else np.eye(3))
        directions = unproject(points_px, K)
        if perspective:
            R = R @ compute_look_at_rotation((directions.min(0) + directions.max(0)) / 2)
        box = compute_bounding_box(project_points(directions, R))
        side = scale * max(*(box[2:] - box[:2]), 1 / K[0, 0])
        center = (box[:2] + box[2:]) / 2 + side * np.array(shift)
        focal_px = size_px / side
        K_crop = make_intrinsics(focal_px, focal_px, *((size_px - 1) / 2 - focal_px * center))
        return cls(size_px, K_crop @ R @ np.linalg.inv(K), R)

    @property
    def mirrored(self) -> bool:
        return bool(np.linalg.det(self.R_crop_cam) < 0)

    @property
    def zoom(self) -> float:
        """Crop pixels per source pixel, at the crop's center."""
        center_px = (self.size_px - 1) / 2
        a, b = self.to_photo(np.array([[center_px - 0.5, center_px], [center_px + 0.5, center_px]]))
        return float(1 / np.linalg.norm(b - a))

    def from_photo(self, points_px: Float[ndarray, "*b 2"]) -> Float[ndarray, "*b 2"]:
        return transform_pixels(self.H_crop_photo, points_px)

    def to_photo(self, points_px: Float[ndarray, "*b 2"]) -> Float[ndarray, "*b 2"]:
        return transform_pixels(np.linalg.inv(self.H_crop_photo), points_px)

    def warp(self, image: UInt8[ndarray, "h w 3"]) -> UInt8[ndarray, "size size 3"]:
        """Resample `image` to the crop, with zero padding. A large region is downsampled first, to prevent aliasing."""
        H, max_px = self.H_crop_photo, self.size_px - 1
        corners_px = self.to_photo(np.array([[0, 0], [max_px, 0], [max_px, max_px], [0, max_px]], float))
        factor = round(np.linalg.norm(corners_px[2] - corners_px[0]) / (np.sqrt(2) * max_px))
        if factor > 1:
            image_size = np.array(image.shape[1::-1])
            x, y = low = (corners_px.min(0) - factor).clip(0, image_size).astype(int)
            width, height = ((corners_px.max(0) + 2 * factor).clip(0, image_size).astype(int) - low) // factor
            if width and height:
                region = image[y : y + height * factor, x : x + width * factor]
                image = cv2.resize(region, (width, height), interpolation=cv2.INTER_AREA)
                H = H @ make_intrinsics(factor, factor, *(low + (factor - 1) / 2))
        return cv2.warpPerspective(image, H, (self.size_px, self.size_px))
