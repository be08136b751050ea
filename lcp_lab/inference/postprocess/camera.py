"""The camera model: intrinsics from arguments, a calibration or EXIF, and lens distortion and undistortion."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray
from numpy.typing import ArrayLike

from data_prep.io.calibration import Calibration, Distortion, validate_field_of_view, validate_intrinsics
from lcp_core.errors import InputError
from lcp_core.geometry.camera import make_default_intrinsics, make_intrinsics, project_points, unproject

FILM_DIAGONAL_MM = float(np.hypot(36, 24))
SENSOR_ASPECT_RATIOS = np.array([1, 4 / 3, 3 / 2, 16 / 9])
FOCAL_PLANE_UNITS_MM = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}
MAX_VIEW_ANGLE_DEG = 70
MAX_CROP_ANGLE_DEG = 31
"""The horizontal or vertical angle from the optical axis to the image center, up to which `K` may be a crop's."""
MAX_UNDISTORTED_SIZE_PX = 4096
"""A larger image is downsampled before it is undistorted."""
MAX_UNDISTORTION_SCALE = 1.6
"""The maximum factor by which undistortion enlarges the width and height of a wide-angle image."""


@dataclass(frozen=True)
class CameraModel:
    """A camera at one image size. The network's input is `undistort_image(image)`, with intrinsics `K_undistorted`.

    Both share one camera frame, so 3D results need no conversion. Without distortion they are the image and K.
    """

    size_px: tuple[int, int]
    """Width and height."""
    K: Float[ndarray, "3 3"]
    K_guessed: bool = False
    distortion: Distortion | None = None

    @classmethod
    def from_image(
        cls,
        image: UInt8[ndarray, "height width 3"],
        K: ArrayLike | None = None,
        calibration: str | os.PathLike | Calibration | None = None,
        exif: Mapping[str, Any] | None = None,
    ) -> Self:
        """Take the intrinsics from `K` or `calibration`, else from the focal length in `exif`, else guess them."""
        size = image.shape[1], image.shape[0]
        match resolve_camera_arguments(K, calibration):
            case ndarray() as matrix:
                validate_field_of_view(matrix, *size)
                if is_for_other_resolution(matrix, *size):
                    raise InputError(
                        f"K has its principal point at ({matrix[0, 2]:g}, {matrix[1, 2]:g}), over "
                        f"{MAX_CROP_ANGLE_DEG}° from the center of this {size[0]} × {size[1]} image: scale K to it, "
                        "or for a cropped image pass calibration=Calibration.from_intrinsics(K, is_cropped=True)"
                    )
                return cls(size, matrix)
            case Calibration() as loaded:
                return cls(size, loaded.get_intrinsics(*size), distortion=loaded.distortion)
        K_default = make_default_intrinsics(*size)
        if focal_px := compute_exif_focal_px(exif or {}, *size):
            return cls(size, make_intrinsics(focal_px, focal_px, *K_default[:2, 2]))
        return cls(size, K_default, K_guessed=True)

    @property
    def K_undistorted(self) -> Float[ndarray, "3 3"]:
        return self._undistorted_geometry[0] if self.distortion else self.K

    def undistort_image(self, image: UInt8[ndarray, "height width 3"]) -> UInt8[ndarray, "h w 3"]:
        """Return the pinhole image. Reuse this object between frames, since it caches the remap table."""
        if not self.distortion:
            return image
        if self._downsampling_factor > 1:
            image = cv2.resize(
                image,
                None,
                fx=1 / self._downsampling_factor,
                fy=1 / self._downsampling_factor,
                interpolation=cv2.INTER_AREA,
            )
        return cv2.remap(image, *self._remap_tables, cv2.INTER_LINEAR)

    def undistort_points(self, points_px: Float[ndarray, "n 2"]) -> Float[ndarray, "n 2"]:
        """Map `points_px` from the original image to the undistorted one."""
        if not self.distortion:
            return points_px
        undistort = cv2.fisheye.undistortPoints if self.distortion.model == "fisheye" else cv2.undistortPoints
        points, criteria = np.array(points_px, float)[:, None], (cv2.TERM_CRITERIA_COUNT, 50, 0)
        normalized_points = undistort(
            points, self.K, np.array(self.distortion.coefficients), criteria=criteria
        ).reshape(-1, 2)
        return project_points(np.column_stack([normalized_points, np.ones(len(normalized_points))]), self.K_undistorted)

    def distort_points(self, points_cam: Float[ndarray, "n 3"]) -> Float[ndarray, "n 3"]:
        """Displace `points_cam` at constant depth, so that K projects them as the distorting camera does."""
        if not self.distortion:
            return points_cam
        normalized_points = project_points(points_cam, np.eye(3))
        normalized_points *= self._max_radius / np.linalg.norm(normalized_points, axis=1, keepdims=True).clip(
            self._max_radius
        )
        return (
            np.column_stack([self._distort_normalized(normalized_points), np.ones(len(normalized_points))])
            * points_cam[:, 2:]
        )

    def project_to_image(self, points_cam: Float[ndarray, "n 3"]) -> Float[ndarray, "n 2"]:
        """Project `points_cam` into the original, distorted image."""
        return project_points(self.distort_points(points_cam), self.K)

    def _distort_normalized(self, normalized: Float[ndarray, "n 2"]) -> Float[ndarray, "n 2"]:
        assert self.distortion
        coefficients, zeros = np.array(self.distortion.coefficients), np.zeros(3)
        if self.distortion.model == "fisheye":
            return cv2.fisheye.distortPoints(normalized[:, None], np.eye(3), coefficients).reshape(-1, 2)
        points = np.column_stack([normalized, np.ones(len(normalized))])
        return cv2.projectPoints(points, zeros, zeros, np.eye(3), coefficients)[0].reshape(-1, 2)

    @cached_property
    def _max_radius(self) -> float:
        """The normalized radius beyond which the distortion polynomial is not monotonic, and would repeat the image."""
        radii = np.tan(np.radians(np.linspace(0, MAX_VIEW_ANGLE_DEG, 281)))
        distorted_radii = self._distort_normalized(np.column_stack([radii, np.zeros_like(radii)]))[:, 0]
        return float(radii[max(1, int(np.argmin(np.append(np.diff(distorted_radii) > 0, False))))])

    @property
    def _downsampling_factor(self) -> int:
        return -(-max(self.size_px) // MAX_UNDISTORTED_SIZE_PX)

    @property
    def _K_downsampled(self) -> Float[ndarray, "3 3"]:
        scale = 1 / self._downsampling_factor
        return make_intrinsics(scale, scale, *[(scale - 1) / 2] * 2) @ self.K

    @cached_property
    def _undistorted_geometry(self) -> tuple[Float[ndarray, "3 3"], list[int]]:
        """The undistorted image's intrinsics and size. It keeps the resolution at the center, and the borders."""
        K, size = self._K_downsampled, np.array(self.size_px) / self._downsampling_factor
        steps = np.linspace(-MAX_UNDISTORTION_SCALE / 2, MAX_UNDISTORTION_SCALE / 2, 65)
        grid_px = (np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2) + 0.5) * size
        normalized_points = unproject(grid_px, K)
        distorted_px = project_points(self.distort_points(normalized_points), K)
        is_visible = (
            (distorted_px >= 0).all(1)
            & (distorted_px <= size).all(1)
            & (np.hypot(*normalized_points[:, :2].T) < self._max_radius)
        )
        if is_visible.sum() < len(steps):
            raise InputError(
                "the calibration's distortion maps no pixel into this image: check that it is for this camera"
            )
        margin = size * (steps[1] - steps[0])
        min_px, max_px = np.floor(grid_px[is_visible].min(0) - margin), np.ceil(grid_px[is_visible].max(0) + margin)
        return make_intrinsics(1, 1, *-min_px) @ K, (max_px - min_px).astype(int).tolist()

    @cached_property
    def _remap_tables(self) -> tuple[ndarray, ndarray]:
        assert self.distortion
        (K, size), coefficients = self._undistorted_geometry, np.array(self.distortion.coefficients)
        model = cv2.fisheye if self.distortion.model == "fisheye" else cv2
        integer_map, fraction_map = model.initUndistortRectifyMap(
            self._K_downsampled, coefficients, np.eye(3), K, size, cv2.CV_16SC2
        )
        x2, y2 = (np.square((np.arange(size[i], dtype=np.float32) - K[i, 2]) / K[i, i]) for i in (0, 1))
        integer_map[x2 > self._max_radius**2 - y2[:, None]] = -2
        return integer_map, fraction_map


def resolve_camera_arguments(
    K: ArrayLike | None, calibration: str | os.PathLike | Calibration | None
) -> Float[ndarray, "3 3"] | Calibration | None:
    """Validate and return whichever of `K` and `calibration` is given."""
    if K is not None and calibration is not None:
        raise InputError("pass the intrinsics (--intrinsics) or a calibration file (--calibration), not both")
    if K is not None:
        return validate_intrinsics(K)
    return None if calibration is None else Calibration.load(calibration)


def is_for_other_resolution(K: Float[ndarray, "3 3"], width: int, height: int) -> bool:
    """Return whether `K` is more likely that of a larger or smaller image than that of a crop of this size."""
    center_direction = unproject(np.array([[width / 2, height / 2]]), K)[0, :2]
    return bool(K[:2, 2].min() > 0 and np.abs(center_direction).max() > np.tan(np.radians(MAX_CROP_ANGLE_DEG)))


def compute_sensor_diagonal_px(short_px: int, long_px: int, crop_factor: float) -> float:
    """Return the diagonal of the whole sensor, of which a camera crops only one dimension to change the aspect ratio.

    `crop_factor` is the 35 mm equivalent divided by the focal length, or 0 if it is unknown.
    """
    is_full_frame_or_aps_c = 0.9 < crop_factor < 1.8
    may_be_one_inch = not crop_factor or 2.4 < crop_factor < 3
    is_three_by_two = is_full_frame_or_aps_c or (may_be_one_inch and abs(long_px / short_px - 3 / 2) < 0.05)
    aspect_ratio = 3 / 2 if is_three_by_two else 4 / 3  # phones, compacts, Four Thirds and medium format are 4:3
    return max(long_px, short_px * aspect_ratio) * float(np.hypot(1, 1 / aspect_ratio))


def compute_exif_focal_px(exif: Mapping[str, Any], width: int, height: int) -> float | None:
    """Return the focal length from `exif`, or None if it is absent or implausible, or if the image seems cropped."""

    def read_positive_tag(name: str, default: float = 0) -> float:
        try:
            return value if 0 < (value := float(exif[name])) < np.inf else default
        except KeyError, TypeError, ValueError:
            return default

    short_px, long_px = sorted((width, height))
    exif_short_px, exif_long_px = sorted(
        (read_positive_tag("ExifImageWidth", width), read_positive_tag("ExifImageHeight", height))
    )
    is_aspect_changed = abs(exif_short_px / exif_long_px * long_px - short_px) > 1.5
    is_aspect_unusual = np.abs(long_px / short_px / SENSOR_ASPECT_RATIOS - 1).min() > 0.02
    is_zoomed = (
        read_positive_tag("DigitalZoomRatio") > 1.01 and exif.get("Make") != "Apple"
    )  # Apple counts it in the focal length
    if is_aspect_changed or is_aspect_unusual or is_zoomed:
        return None
    equivalent_mm = read_positive_tag("FocalLengthIn35mmFilm")
    crop_factor = equivalent_mm / read_positive_tag("FocalLength", np.inf)
    diagonal_px = compute_sensor_diagonal_px(short_px, long_px, crop_factor)
    focal_px = equivalent_mm * diagonal_px / FILM_DIAGONAL_MM
    # An editor that resizes may rewrite the image's size, and leave the sensor's resolution as it was.
    if not focal_px and (exif_long_px != long_px or "Software" not in exif):
        unit_mm = FOCAL_PLANE_UNITS_MM.get(int(read_positive_tag("FocalPlaneResolutionUnit", 2)), np.inf)
        focal_px = (
            read_positive_tag("FocalLength")
            * read_positive_tag("FocalPlaneXResolution")
            / unit_mm
            * long_px
            / exif_long_px
        )
    return focal_px if 10 <= round(focal_px / diagonal_px * FILM_DIAGONAL_MM) <= 1200 else None
