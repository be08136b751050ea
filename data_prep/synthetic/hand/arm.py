"""The geometry of a posed hand with its forearm."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from data_prep.synthetic.hand.kinematics import compute_pose_from_angles
from data_prep.synthetic.objects.sdf import SignedDistanceField, find_closest_point
from lcp_core.hand.open_hand import load_open_hand_arrays, open_hand

WRIST_BEND_STD_DEG = (22, 6, 11)  # about x (flexion), y (twist) and z (deviation)
WRIST_BLEND_LENGTH_M = 0.03

_get_arm_model = cache(lambda: open_hand(forearm=True))


@dataclass(frozen=True)
class Arm:
    """A right arm in its hand's frame."""

    pose_rad: Float[ndarray, "16 3"]
    joints_m: Float[ndarray, "21 3"]
    vertices_m: Float[ndarray, "vertex 3"]
    R_hand_forearm: Float[ndarray, "3 3"]


def pose_arm(angles: Float[ndarray, "5 4"], shape: Float[ndarray, " 10"]) -> Arm:
    """Return the arm with the anatomical finger `angles` and the coefficients `shape`, with an unbent wrist."""
    pose_rad = compute_pose_from_angles(angles)
    vertices, joints = (x.numpy().astype(float) for x in _get_arm_model().pose(pose_rad, shape))
    return Arm(pose_rad, joints, vertices, np.eye(3))


def bend_wrist(arm: Arm, rng: Generator, std_scale: float = 1.0) -> Arm:
    """Rotate the forearm of `arm` at random. The hand's vertices are unchanged, so they still match its label."""
    bend_deg = rng.normal(0, 1, 3).clip(-2, 2) * WRIST_BEND_STD_DEG * std_scale
    R = Rotation.from_rotvec(bend_deg, degrees=True).as_matrix()
    vertices, hand_vertex_count = arm.vertices_m.copy(), load_open_hand_arrays()["J_regressor"].shape[1]
    forearm = vertices[hand_vertex_count:]
    forearm += (-forearm[:, 1:2] / WRIST_BLEND_LENGTH_M).clip(0, 1) * (forearm @ R.T - forearm)
    return replace(arm, vertices_m=vertices, R_hand_forearm=R)


def is_forearm_collision_free(arm: Arm, sdf: SignedDistanceField, T_obj_hand: Float[ndarray, "4 4"]) -> bool:
    return find_closest_point(sdf, T_obj_hand, arm.vertices_m[arm.vertices_m[:, 1] < 0])[0] > 0
