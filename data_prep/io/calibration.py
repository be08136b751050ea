"""A camera's calibration (intrinsics and lens distortion), and its validation against an image."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.typing import ArrayLike

from data_prep.io.calibration_formats import Entries, get_matrix_entry, read_camera_entries
from lcp_core.errors import InputError
from lcp_core.geometry.camera import make_intrinsics
from lcp_core.safe_io import to_finite_array, wrap_read_errors

DISTORTION_KEYS = (
    *("distortioncoefficients", "distortioncoeffs", "distcoeffs", "distcoeff", "distcoefs"),
    *("distortion", "dist", "coeffs", "d"),
)
FISHEYE_MODELS = ("equidistant", "equi", "fisheye", "opencv_fisheye", "kannala_brandt4")
PINHOLE_MODELS = (
    *("plumb_bob", "rational_polynomial", "opencv", "radtan", "radial_tangential"),
    *("brown_conrady", "modified_brown_conrady", "inverse_brown_conrady"),
)
"""librealsense projects with the forward polynomial in all three of its Brown-Conrady models."""
REALSENSE_MODELS = (
    "none",
    "modified_brown_conrady",
    "inverse_brown_conrady",
    "ftheta",
    "brown_conrady",
    "kannala_brandt4",
)
"""In the order of the enum `rs2_distortion`."""
MAX_PRINCIPAL_POINT_OFFSET = 0.08
"""Distance from the image center, as a fraction of the image size. It applies to intrinsics without an image size."""
MAX_FIELD_OF_VIEW_DEG = 150
"""Of a camera without distortion. A wider one implies a focal length in other units than pixels."""
MAX_SKEW_SHIFT_PX = 0.5
"""A skew is dropped if it displaces no pixel by more than this."""


@dataclass(frozen=True)
class Distortion:
    model: str
    """Either "opencv" (k1 k2 p1 p2 k3 ...) or "fisheye" (k1 k2 k3 k4)."""
    coefficients: tuple[float, ...]


@dataclass(frozen=True)
class Calibration:
    source: str
    K: Float[ndarray, "3 3"]
    distortion: Distortion | None
    size_px: tuple[int, int] | None
    """Width and height of the calibration images."""
    is_cropped: bool = False
    """Whether `K` is that of a cropped image, whose principal point can be anywhere."""

    @classmethod
    def from_intrinsics(cls, K: ArrayLike, is_cropped: bool = False) -> Self:
        """Return the calibration of `K`, a 3 × 3 matrix or (fx, fy, cx, cy), which is never rescaled."""
        return cls("--intrinsics", validate_intrinsics(K), None, None, is_cropped)

    @classmethod
    def load(cls, file: str | os.PathLike | Self) -> Self:
        """Read the calibration at the path `file`. A `Calibration` is returned unchanged."""
        if not isinstance(file, str | os.PathLike):
            return file
        with wrap_read_errors(file):
            try:
                cameras = read_camera_entries(Path(file))
                if not cameras:
                    raise InputError(
                        "it has no camera_matrix, and its layout is not recognized: pass --intrinsics FX FY CX CY"
                    )
                parsed_cameras = [_parse_camera(entries) for entries in cameras.values()]
                if len({(K.tobytes(), *others) for K, *others in parsed_cameras}) > 1:
                    raise InputError(
                        f"it has {len(cameras)} cameras that differ, such as {' and '.join(list(cameras)[:2])}: "
                        "keep only this image's camera in a copy of the file, or pass --intrinsics FX FY CX CY"
                    )
                return cls(str(file), *parsed_cameras[0])
            except InputError as error:
                raise InputError(f"{file}: {error}") from None

    def get_intrinsics(self, width: int, height: int) -> Float[ndarray, "3 3"]:
        """Return `K` rescaled to an image of `width` × `height`, measured after its EXIF orientation is applied.

        A different aspect ratio raises `InputError`, because it implies an unknown crop or rotation.
        """
        size = np.array([width, height])
        if self.size_px is None:
            if not self.is_cropped and _compute_center_offset(self.K, size) > MAX_PRINCIPAL_POINT_OFFSET:
                raise InputError(
                    f"{self.source} has its principal point at ({self.K[0, 2]:g}, {self.K[1, 2]:g}), far from the "
                    f"center of this {width} × {height} image. Intrinsics must be in pixels of the upright image: "
                    "scale them to it, or add their image_width and image_height to a calibration file. If they are "
                    "those of a cropped image, pass --cropped"
                )
            if not self.distortion:
                validate_field_of_view(self.K, width, height)
            return self.K
        scale = size / self.size_px
        if np.ptp(scale) / scale.max() > 1 / min(*size, *self.size_px):
            raise InputError(
                f"{self.source} is for {self.size_px[0]} × {self.size_px[1]} images, and this one is {width} × "
                f"{height} when upright: calibrate with the same camera settings and orientation"
            )
        return make_intrinsics(*scale, *(scale - 1) / 2) @ self.K


def parse_finite_array(name: str, values: ArrayLike) -> ndarray:
    """Convert `values` to a float array, or raise an `InputError` that names the argument `name`."""
    try:
        array = np.array(values, float)
    except TypeError, ValueError:
        raise InputError(f"{name} must be numbers, not {values!r}") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, not {array.tolist()}")
    return array


def validate_intrinsics(values: ArrayLike) -> Float[ndarray, "3 3"]:
    """Return the intrinsic matrix for `values`, which is a 3 × 3 matrix or (fx, fy, cx, cy)."""
    K = parse_finite_array("the intrinsics", values)
    K = make_intrinsics(*K) if K.shape == (4,) else K
    is_pinhole = K.shape == (3, 3) and np.allclose([K[1, 0], *K[2]], [0, 0, 0, 1], rtol=0, atol=1e-9)
    if not is_pinhole or min(K[0, 0], K[1, 1]) <= 0:
        raise InputError(
            f"the intrinsics must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] with fx, fy > 0, not {K.tolist()}"
        )
    # The skew displaces a pixel by skew * (y - cy) / fy, and |y - cy| is at most about cy.
    if (shift_px := abs(K[0, 1] * K[1, 2] / K[1, 1])) > MAX_SKEW_SHIFT_PX:
        raise InputError(
            f"the intrinsics have a skew of {K[0, 1]:g}, which displaces pixels by up to {shift_px:.1f} px: "
            "calibrate with the skew fixed at zero"
        )
    return make_intrinsics(K[0, 0], K[1, 1], K[0, 2], K[1, 2])


def validate_field_of_view(K: Float[ndarray, "3 3"], width: int, height: int) -> None:
    """Raise `InputError` if no camera without distortion has the focal lengths of `K` at this image size."""
    field_of_view_deg = 2 * np.degrees(np.arctan(max(width / K[0, 0], height / K[1, 1]) / 2))
    if field_of_view_deg > MAX_FIELD_OF_VIEW_DEG:
        raise InputError(
            f"the focal lengths ({K[0, 0]:g}, {K[1, 1]:g}) give this {width} × {height} image a field of view of "
            f"{field_of_view_deg:.0f}°: the intrinsics must be in pixels of this image"
        )


def _compute_center_offset(K: Float[ndarray, "3 3"], size_px: ArrayLike) -> float:
    """Return the larger offset of the principal point from the image center, as a fraction of `size_px`."""
    return float(np.abs(K[:2, 2] / np.asarray(size_px) - 0.5).max())


def _parse_camera(entries: Entries) -> tuple[Float[ndarray, "3 3"], Distortion | None, tuple[int, int] | None]:
    K = _parse_matrix(entries)
    return K, _parse_distortion(entries), _parse_image_size(entries, K)


def _get_first_entry(entries: Entries, keys: tuple[str, ...]) -> Any:
    return next((entries[key] for key in keys if entries.get(key) is not None), None)


def _get_name(entries: Entries, key: str) -> str:
    """Return the string at `key` in lowercase with underscores, or an empty string."""
    return re.sub("[ -]", "_", str(entries.get(key, "")).strip('" \n').casefold())


def _parse_array(entry: Any) -> Float[ndarray, " n"]:
    entry = entry["data"] if isinstance(entry, dict) else entry
    return to_finite_array(entry.split() if isinstance(entry, str) else entry, -1)


def _parse_matrix(entries: Entries) -> Float[ndarray, "3 3"]:
    values, model = _parse_array(get_matrix_entry(entries)), _get_name(entries, "cameramodel")
    if model in ("omni", "ds", "eucm"):  # Kalibr's
        raise InputError(f"its camera_model is {model}, which has no equivalent in OpenCV: calibrate as pinhole")
    if len(values) == 16 and (values[3::4] == (0, 0, 0, 1)).all():
        values = values.reshape(4, 4)[:3, :3].ravel()
    if len(values) not in (4, 9):
        raise InputError(
            f"its intrinsics are {len(values)} numbers, not a 3 × 3 matrix or four: pass --intrinsics FX FY CX CY"
        )
    if len(values) == 4:
        return validate_intrinsics(values)
    K = values.reshape(3, 3)
    return validate_intrinsics(K if K[:2, 2].any() else K.T)  # Open3D's is column-major


def _parse_image_size(entries: Entries, K: Float[ndarray, "3 3"]) -> tuple[int, int] | None:
    dimensions = [_get_first_entry(entries, (f"image{name}", name)) for name in ("width", "height")]
    size = dimensions if any(dimensions) else _get_first_entry(entries, ("cameraresolution", "imagesize", "resolution"))
    if size is None:
        return None
    width, height = map(int, _parse_array(size))
    if min(width, height) < 1:
        raise InputError(f"its image size is {width} × {height}")
    # A pair has no standard order: Kalibr's starts with the width, and MegaPose's with the height.
    offset, swapped_offset = (_compute_center_offset(K, pair) for pair in ((width, height), (height, width)))
    is_swapped = not any(dimensions) and offset > max(swapped_offset, MAX_PRINCIPAL_POINT_OFFSET)
    return (height, width) if is_swapped else (width, height)


def _parse_distortion_model(entries: Entries) -> str:
    """Return the name of the distortion model, or an empty string if `entries` do not state it."""
    model = _get_name(entries, "distortionmodel")
    if not model and "coeffs" in entries:  # rs2_intrinsics
        model = _get_name(entries, "model").removeprefix("distortion.").removeprefix("rs2_distortion_")
        model = {str(index): name for index, name in enumerate(REALSENSE_MODELS)}.get(model, model)
    if not model and _get_name(entries, "cameramodel") in FISHEYE_MODELS:
        return "fisheye"
    match flag := _get_name(entries, "fisheyemodel") or _get_name(entries, "fisheye"):
        case "1" | "1.0" | "true" | "yes" | "on":
            return "fisheye"
        case "0" | "0.0" | "false" | "no" | "off":
            return model or "opencv"
        case "" | "none" | "null":
            return model
    raise InputError(f"its fisheye_model is {flag}, not true or false")


def _parse_distortion(entries: Entries) -> Distortion | None:
    entry, model = _get_first_entry(entries, DISTORTION_KEYS), _parse_distortion_model(entries)
    if entry is None:
        unrecognized_keys = [x for x in entries if re.search(r"dist|coef|^[kp]\d$", x) and entries[x] is not None]
        if sorted(unrecognized_keys) in (["k1", "k2", "p1", "p2"], ["k1", "k2", "k3", "p1", "p2"]):
            entry = [entries.get(key, 0) for key in ("k1", "k2", "p1", "p2", "k3")]
        elif unrecognized_keys and model != "none":
            raise InputError(f"it has {unrecognized_keys[0]}, but no distortion_coefficients")
        else:
            return None
    coefficients, is_fisheye = _parse_array(entry), model in FISHEYE_MODELS
    if not coefficients.any() and not is_fisheye and model != "ftheta":
        return None
    if model and model not in FISHEYE_MODELS + PINHOLE_MODELS:
        raise InputError(f"its distortion_model is {model}, not one of: {', '.join(PINHOLE_MODELS + FISHEYE_MODELS)}")
    if is_fisheye and not coefficients[4:].any():  # zero padding
        coefficients = coefficients[:4]
    if len(coefficients) not in ((4,) if is_fisheye else (4, 5, 8, 12, 14)):
        raise InputError(f"it has {len(coefficients)} distortion coefficients, which matches no OpenCV model")
    if len(coefficients) == 4 and not model and coefficients[2:].any():
        raise InputError("four coefficients may be a fisheye model: set distortion_model to equidistant or plumb_bob")
    return Distortion("fisheye" if is_fisheye else "opencv", tuple(coefficients.tolist()))
