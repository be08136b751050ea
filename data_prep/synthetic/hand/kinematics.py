"""Forward kinematics of the open right hand, as five chains of revolute joints with anatomical angles.

An array of angles has a row for each finger, thumb first, in radians:

    fingers   abduction towards the thumb, then flexion at the three joints; all zeros is a flat hand
    thumb     rotation out of the palm's plane, abduction from the fingers, then flexion at two joints
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numba import njit
from numpy import ndarray
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from data_prep.synthetic.sampling import normalize_vectors
from lcp_core.hand.joints import JOINTS_FROM_MANO
from lcp_core.hand.open_hand import load_open_hand_arrays

LINK_INDICES = np.array(JOINTS_FROM_MANO[1:]).reshape(5, 4)[:, :3]
"""For each finger, the indices of its three rotations in a pose."""
COLLISION_POINTS_PER_LINK, PALM_COLLISION_POINTS = 28, 260
SHAPE_STD = np.array([0.6, *[1.3] * 9])  # the first coefficient scales the hand, with a standard deviation of 6%


class Skeleton(NamedTuple):
    """One hand shape in the rest pose, with the wrist at the origin."""

    joints_m: Float[ndarray, "5 4 3"]
    axes: Float[ndarray, "5 4 3"]
    rest_angles: Float[ndarray, "5 4"]
    link_points_m: Float[ndarray, "5 3 point 3"]
    """The collision vertices of each link."""
    palm_points_m: Float[ndarray, "point 3"]
    """The collision vertices of the palm, the wrist and the unbent forearm."""


def sample_hand_shape(rng: Generator) -> Float[ndarray, " 10"]:
    return SHAPE_STD * rng.normal(0, 1, 10).clip(-2.5, 2.5)


def build_skeleton(shape: Float[ndarray, " 10"]) -> Skeleton:
    """Return the skeleton of the hand with the coefficients `shape`."""
    arrays, (axes, rest_angles) = load_open_hand_arrays(), _get_joint_axes()
    link_indices, palm_indices = _get_collision_vertex_indices()
    vertices = arrays["v_template"] + (arrays["shapedirs"].reshape(-1, 10) @ shape).reshape(-1, 3)
    joints = arrays["J_regressor"] @ vertices[: arrays["J_regressor"].shape[1]]
    vertices, joints = vertices - joints[0], joints - joints[0]
    finger_joints = np.concatenate([joints[LINK_INDICES], vertices[arrays["tips"], None]], 1)
    return Skeleton(finger_joints, axes, rest_angles, vertices[link_indices], vertices[palm_indices])


def compute_pose_from_angles(angles: Float[ndarray, "5 4"]) -> Float[ndarray, "16 3"]:
    """Convert the anatomical `angles` to the hand model's axis-angle pose."""
    axes, rest_angles = _get_joint_axes()
    rotvecs = axes * (angles - rest_angles)[..., None]
    pose_rad = np.zeros((16, 3))
    pose_rad[LINK_INDICES] = rotvecs[:, 1:]
    base_rotations = Rotation.from_rotvec(rotvecs[:, 0]) * Rotation.from_rotvec(rotvecs[:, 1])
    pose_rad[LINK_INDICES[:, 0]] = base_rotations.as_rotvec()
    return pose_rad


@cache
def get_rest_joints_m() -> Float[ndarray, "5 4 3"]:
    """Return the three joints and the tip of each of the template's fingers."""
    arrays = load_open_hand_arrays()
    joints = arrays["J_regressor"] @ arrays["v_template"][: arrays["J_regressor"].shape[1]]
    return np.concatenate([joints[LINK_INDICES], arrays["v_template"][arrays["tips"], None]], 1).astype(float)


@cache
def _get_joint_axes() -> tuple[ndarray, ndarray]:
    """Return the axis of each angle, and its value in the template's slightly flexed rest pose."""
    arrays, joints, (_, y, z) = load_open_hand_arrays(), get_rest_joints_m(), np.eye(3)
    bones, directions = normalize_vectors(np.diff(joints, axis=1)), normalize_vectors(joints[:, 3] - joints[:, 0])
    axes, rest_angles = np.empty((5, 4, 3)), np.empty((5, 4))
    axes[:, 0], axes[:, 1:] = -z, normalize_vectors(np.cross(directions, z))[:, None]
    rest_angles[:, 0] = np.arctan2(directions[:, 0], directions[:, 1])
    rest_angles[:, 1:] = np.diff(np.arcsin(bones[..., 2]), prepend=0)

    # The thumb flexes away from its nail.
    nail = arrays["v_template"][(arrays["nails"] > 0.5) & (arrays["weights"][:, LINK_INDICES[0, 2]] > 0.5)].mean(0)
    flexion_axis = normalize_vectors(np.cross(nail - joints[0, 2], bones[0, 2]))
    axes[0] = -y, normalize_vectors(np.cross(y, directions[0])), flexion_axis, flexion_axis
    rest_angles[0] = np.arctan2(directions[0, 2], directions[0, 0]), np.arccos(directions[0, 1]), 0.15, 0.1
    return axes, rest_angles


@cache
def _get_collision_vertex_indices() -> tuple[ndarray, ndarray]:
    """Return the vertices of each link and of the palm at which contact is tested."""
    arrays = load_open_hand_arrays()
    vertex_links = arrays["weights"].argmax(1)

    def sample_farthest_points(link: int, count: int) -> ndarray:
        indices = np.flatnonzero(vertex_links == link)
        points, distances, selection = arrays["v_template"][indices], np.full(len(indices), np.inf), []
        for _ in range(count):
            selection.append(distances.argmax())
            distances = np.minimum(distances, np.linalg.norm(points - points[selection[-1]], axis=1))
        return indices[selection]

    link_indices = [[sample_farthest_points(link, COLLISION_POINTS_PER_LINK) for link in x] for x in LINK_INDICES]
    return np.array(link_indices), sample_farthest_points(0, PALM_COLLISION_POINTS)


@njit(cache=True)
def compose_transforms(T_a_b: ndarray, T_b_c: ndarray) -> ndarray:
    """Return `T_a_b @ T_b_c`. For 4 × 4 matrices this loop is several times faster than a BLAS call."""
    T_a_c = np.zeros((4, 4))
    for i in range(4):
        for j in range(4):
            for k in range(4):
                T_a_c[i, j] += T_a_b[i, k] * T_b_c[k, j]
    return T_a_c


@njit(cache=True)
def compute_link_transforms(skeleton: Skeleton, finger: int, angles: ndarray) -> list[ndarray]:
    """Return the transform from the rest pose of each of the three links of `finger`, given its four `angles`."""
    T, transforms = np.eye(4), []
    for joint in range(4):
        axis, pivot = skeleton.axes[finger, joint], skeleton.joints_m[finger, max(joint - 1, 0)]
        angle, T_joint = angles[joint] - skeleton.rest_angles[finger, joint], np.eye(4)
        cos, sin = np.cos(angle), np.sin(angle)
        for i in range(3):  # Rodrigues' formula, about the pivot
            j, k = (i + 1) % 3, (i + 2) % 3
            T_joint[i, i] = axis[i] * axis[i] * (1 - cos) + cos
            T_joint[i, j] = axis[i] * axis[j] * (1 - cos) - axis[k] * sin
            T_joint[i, k] = axis[i] * axis[k] * (1 - cos) + axis[j] * sin
            T_joint[i, 3] = pivot[i] - T_joint[i, 0] * pivot[0] - T_joint[i, 1] * pivot[1] - T_joint[i, 2] * pivot[2]
        T = compose_transforms(T, T_joint)
        transforms.append(T)
    return transforms[1:]


@njit(cache=True)
def compute_fingertip_m(skeleton: Skeleton, finger: int, angles: ndarray) -> ndarray:
    """Return the position of the tip of `finger`, given its four `angles`."""
    T, tip = compute_link_transforms(skeleton, finger, angles)[2], skeleton.joints_m[finger, 3]
    return T[:3, 0] * tip[0] + T[:3, 1] * tip[1] + T[:3, 2] * tip[2] + T[:3, 3]
