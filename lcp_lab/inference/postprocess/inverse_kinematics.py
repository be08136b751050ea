"""Inverse kinematics (IK), which is not in the paper. A network's 2D joints are more accurate than its rotations."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.transform import Rotation

from lcp_core.geometry.camera import unproject
from lcp_core.hand.joints import JOINTS_FROM_MANO, MANO_PARENTS
from lcp_lab.inference.postprocess.config import PostprocessConfig

_PIVOTS = np.array([JOINTS_FROM_MANO.index(rotation) for rotation in range(16)])
_IS_DESCENDANT = np.array(
    [[pivot < j and (not pivot or (j - 1) // 4 == (pivot - 1) // 4) for pivot in _PIVOTS] for j in range(21)]
)
"""Whether each of the 21 joints is a descendant of each of the 16 rotations in the kinematic tree."""


def refine_hand_pose(
    pose_rad: Float[ndarray, "16 3"],
    joints_cam_m: Float[ndarray, "21 3"],
    joints_px: Float[ndarray, "21 2"],
    confidence: Float[ndarray, " 21"],
    K: Float[ndarray, "3 3"],
    config: PostprocessConfig = PostprocessConfig(),
) -> Float[ndarray, "16 3"]:
    """Return `pose_rad` after one Gauss-Newton step on the error between `joints_cam_m` and the rays of `joints_px`.

    The step has a Gaussian prior centered at `pose_rad`, and the translation is free.
    """
    ray_normals = np.concatenate([np.broadcast_to(np.eye(2), (21, 2, 2)), -unproject(joints_px, K)[:, :2, None]], 2)
    # An isotropic 2D Gaussian with standard deviation s lies within radius r with probability 1 - exp(-r² / 2s²).
    std_m = config.confidence_radius_m / np.sqrt(-2 * np.log1p(-confidence.clip(0.001, 0.999)))
    ray_normals = ray_normals / std_m[:, None, None]
    offsets_m = (joints_cam_m[:, None] - joints_cam_m[_PIVOTS]) * _IS_DESCENDANT[..., None]
    # A small rotation w about a pivot displaces a joint by w × offset, and n · (w × offset) = w · (offset × n).
    rotation_jacobian = np.cross(offsets_m[:, None], ray_normals[:, :, None]).reshape(42, 48)
    jacobian = np.hstack([rotation_jacobian, ray_normals.reshape(42, 3)])
    prior_precision = np.repeat([config.wrist_std_rad**-2, config.finger_std_rad**-2, 1e-6], [3, 45, 3])
    residuals = (ray_normals @ joints_cam_m[..., None]).ravel()
    step = np.linalg.solve(jacobian.T @ jacobian + np.diag(prior_precision), -jacobian.T @ residuals)
    steps_cam_rad = step[:48].reshape(16, 3)

    local_rotations, R_cam_parent = Rotation.from_rotvec(pose_rad), np.tile(np.eye(3), (16, 1, 1))
    matrices = local_rotations.as_matrix()
    for index, parent in enumerate(MANO_PARENTS[1:], 1):
        R_cam_parent[index] = R_cam_parent[parent] @ matrices[parent]
    return (Rotation.from_rotvec((steps_cam_rad[:, None] @ R_cam_parent)[:, 0]) * local_rotations).as_rotvec()
