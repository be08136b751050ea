"""The pinhole camera and rigid transforms. `T_a_b` maps points from frame b to frame a."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from torch import Tensor

MIRROR_X = np.diag([-1.0, 1.0, 1.0])


def make_intrinsics(fx: float, fy: float, cx: float, cy: float) -> Float[ndarray, "3 3"]:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)


def make_default_intrinsics(width: int, height: int) -> Float[ndarray, "3 3"]:
    """Return intrinsics with a centered principal point and a 53° field of view along the longer side."""
    focal_px = max(width, height)
    return make_intrinsics(focal_px, focal_px, (width - 1) / 2, (height - 1) / 2)


def project_points[A: (ndarray, Tensor)](points_cam: A, K: A) -> A:
    """Project (*batch, n, 3) `points_cam` with (*batch, 3, 3) intrinsics `K` to (*batch, n, 2) pixels."""
    homogeneous = points_cam @ K.mT
    return homogeneous[..., :2] / homogeneous[..., 2:]


def transform_pixels(H_a_b: Float[ndarray, "3 3"], points_b: Float[ndarray, "*b 2"]) -> Float[ndarray, "*b 2"]:
    return project_points(np.concatenate([points_b, np.ones_like(points_b[..., :1])], -1), H_a_b)


def unproject(points_px: Float[ndarray, "*b n 2"], K: Float[ndarray, "*b 3 3"]) -> Float[ndarray, "*b n 3"]:
    """Return the points at depth 1 that project to `points_px`."""
    return np.concatenate([points_px, np.ones((*np.shape(points_px)[:-1], 1))], -1) @ np.linalg.inv(K).mT


def make_transform(R: Float[ndarray, "*b 3 3"], t: Float[ndarray, "*b 3"]) -> Float[ndarray, "*b 4 4"]:
    T = np.zeros((*np.shape(R)[:-2], 4, 4))
    T[..., :3, :3], T[..., :3, 3], T[..., 3, 3] = R, t, 1
    return T


def transform_points[A: (ndarray, Tensor)](T_a_b: A, points_b: A) -> A:
    """Apply the (*batch, 4, 4) transforms `T_a_b` to (*batch, n, 3) `points_b`."""
    return points_b @ T_a_b[..., :3, :3].mT + T_a_b[..., None, :3, 3]


def compute_look_at_rotation(direction_cam: Float[ndarray, "*b 3"]) -> Float[ndarray, "*b 3 3"]:
    """Compute the minimal rotation that maps `direction_cam`, which has positive depth, to the optical axis."""
    x, y, z = (direction_cam / np.sqrt(np.vecdot(direction_cam, direction_cam))[..., None]).T
    k = 1 / (1 + z)
    return np.array([[1 - k * x * x, -k * x * y, -x], [-k * x * y, 1 - k * y * y, -y], [x, y, z]]).T.mT


def compute_nearest_rotation(matrices: Float[ndarray, "*b 3 3"]) -> Float[ndarray, "*b 3 3"]:
    """Project `matrices` onto SO(3). This gives the chordal mean, which unlike an axis-angle one is continuous at π."""
    u, _, vh = np.linalg.svd(matrices)
    u[..., 2] *= np.linalg.det(u @ vh)[..., None]
    return u @ vh
