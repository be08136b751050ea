"""Grasp synthesis for a right hand, by rejection sampling.

`sample_grasp` works for any object. `sample_primitive_grasp` also has task-specific grips (cradle, pinch, rest and
hook), each of which positions a primitive against the fingers and then solves for the thumb.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from data_prep.synthetic.hand.contact import (
    close_fingers,
    compute_clearance_m,
    resolve_penetration,
    select_thumb_angles,
)
from data_prep.synthetic.hand.gestures import sample_abduction_deg, sample_thumb_candidates
from data_prep.synthetic.hand.kinematics import Skeleton, compute_fingertip_m, compute_link_transforms
from data_prep.synthetic.objects.catalog import SceneObject
from data_prep.synthetic.objects.primitives import PrimitiveType, sample_primitive
from data_prep.synthetic.objects.sdf import SignedDistanceField
from data_prep.synthetic.sampling import make_orthonormal_basis, normalize_vectors, sample_uniform
from lcp_core.geometry.camera import make_transform, transform_points

MAX_GRASP_ATTEMPTS, MAX_GRIP_ATTEMPTS = 400, 10
MAX_THUMB_ERROR_M = 0.018


@dataclass(frozen=True)
class Grasp:
    angles: Float[ndarray, "5 4"]
    T_obj_hand: Float[ndarray, "4 4"]


def sample_preshape(rng: Generator, is_power_grasp: bool) -> tuple[ndarray, ndarray]:
    """Return the start and the target angles for `close_fingers`, of a power grasp or else a precision grasp."""
    curl = rng.uniform(0.9, 1.1) if is_power_grasp else rng.uniform(0.15, 0.9)
    start, target = np.empty((5, 4)), np.empty((5, 4))
    start[1:, 0] = target[1:, 0] = sample_abduction_deg(rng, rng.uniform(0.05, 0.75))
    start[1:, 1:] = np.array([rng.uniform(-12, 12), rng.uniform(3, 22), 6]) + rng.normal(0, 2, (4, 3))
    target[1:, 1:] = np.array([88, 100 * curl, 62 * curl]) * rng.uniform(0.85, 1.05, (4, 3))
    opposition = rng.uniform(45, 100) if rng.random() < 0.7 else rng.uniform(5, 45)
    start[0] = opposition, rng.uniform(58, 72), rng.uniform(-8, 8), rng.uniform(-10, 10)
    target[0] = min(opposition + rng.uniform(0, 45), 105), 8, rng.uniform(15, 45), rng.uniform(0, 70)
    return np.radians(start), np.radians(target)


def sample_grasp(
    skeleton: Skeleton,
    sdf: SignedDistanceField,
    rng: Generator,
    *,
    mirror: bool = False,
    max_attempts: int = MAX_GRASP_ATTEMPTS,
    require_stable: bool = True,
) -> Grasp | None:
    """Close the hand at random surface points of `sdf` until the grasp is stable. Return None after `max_attempts`.

    With `mirror`, `T_obj_hand` is a reflection, so that the mirrored scene is a left hand on the unmirrored object.
    Without `require_stable`, one finger's contact is sufficient.
    """
    for attempt in range(max_attempts):
        if attempt % 40 == 0:  # resampling at every attempt would bias the result towards the easier grasp type
            is_power_grasp = rng.random() < 0.55
        start, target = sample_preshape(rng, is_power_grasp)
        candidates = rng.integers(len(sdf.surface_points_m), size=2)  # people hold objects near their center
        point_index = candidates[np.square(sdf.surface_points_m[candidates]).sum(1).argmin()]
        # The point faces the palm. The object's long axis is usually across the hand, with its top at the thumb.
        approach = normalize_vectors(np.array([0, 0.15 if is_power_grasp else 0.45, 1]) + rng.normal(0, 0.17, 3))
        roll = rng.normal(0.3, 0.3) + np.pi * (rng.random() < 0.15) if rng.random() < 0.75 else rng.uniform(0, 7)
        R_obj_contact = make_orthonormal_basis(-sdf.normals[point_index], np.array([0, 1, 0]) + rng.normal(0, 0.01, 3))
        R_hand_contact = make_orthonormal_basis(approach, np.array([np.cos(roll), np.sin(roll), 0]))
        R_obj_hand = R_obj_contact @ np.diag([1, -1 if mirror else 1, 1]) @ R_hand_contact.T
        mean_contact_m = [0, 0.085, 0.016] if is_power_grasp else [0.012, 0.095, rng.uniform(0.025, 0.065)]
        contact_hand_m = mean_contact_m + rng.normal(0, [0.01, 0.012, 0.001])
        T_obj_hand = make_transform(R_obj_hand, sdf.surface_points_m[point_index] - R_obj_hand @ contact_hand_m)
        if not resolve_penetration(skeleton, start, sdf, T_obj_hand, R_obj_hand @ (-0.002 * approach)):
            continue
        angles, contacts = close_fingers(skeleton, start, target, sdf, T_obj_hand)
        if _is_stable(skeleton, angles, contacts, sdf, T_obj_hand) if require_stable else (contacts[1:] >= 0).any():
            return Grasp(_relax_idle_fingers(skeleton, start, angles, contacts, sdf, T_obj_hand, rng), T_obj_hand)
    return None


def _is_stable(
    skeleton: Skeleton, angles: ndarray, contacts: ndarray, sdf: SignedDistanceField, T_obj_hand: ndarray
) -> bool:
    """Return whether the distal links of the thumb and of two or more fingers are in contact, with opposed normals."""
    has_contact = (contacts[:, 1:] >= 0).any(1)
    if not has_contact[0] or has_contact[1:].sum() < 2:
        return False
    normals = []
    for finger in np.flatnonzero(has_contact).tolist():
        link = 2 if contacts[finger, 2] >= 0 else 1
        T = T_obj_hand @ compute_link_transforms(skeleton, finger, angles[finger])[link]
        point = transform_points(T, skeleton.link_points_m[finger, link, contacts[finger, link]])
        normals.append(sdf.normals[np.square(sdf.surface_points_m - point).sum(1).argmin()])
    return bool((np.array(normals[1:]) @ normals[0]).min() < -0.45)


def _relax_idle_fingers(
    skeleton: Skeleton,
    start: ndarray,
    angles: ndarray,
    contacts: ndarray,
    sdf: SignedDistanceField,
    T_obj_hand: ndarray,
    rng: Generator,
) -> ndarray:
    """Return `angles` with each finger without contact near the others' mean flexion, instead of fully flexed."""
    is_idle = (contacts < 0).all(1)
    relaxed_angles = angles.copy()
    relaxed_angles[is_idle, 1:] = angles[1:][~is_idle[1:], 1:].mean(0) * rng.uniform(0.7, 1.4)
    relaxed_angles[is_idle, 1:] = relaxed_angles[is_idle, 1:].clip(start[is_idle, 1:], angles[is_idle, 1:])
    return relaxed_angles if compute_clearance_m(skeleton, relaxed_angles, sdf, T_obj_hand) > -0.001 else angles


def sample_pregrasp(skeleton: Skeleton, grasp: Grasp, sdf: SignedDistanceField, rng: Generator) -> Grasp:
    """Return a pose just before `grasp`: the hand is partly open, and a few centimeters from the object."""
    angles = grasp.angles + rng.uniform(0.3, 0.9) * (sample_preshape(rng, True)[0] - grasp.angles)
    R = Rotation.from_rotvec(rng.normal(0, 0.25, 3)).as_matrix()
    T_obj_hand = grasp.T_obj_hand @ make_transform(R, np.zeros(3))
    T_step = make_transform(np.eye(3), np.array([0, -0.006, -0.008]))
    for _ in range(rng.integers(1, 6)):
        T_obj_hand = T_obj_hand @ T_step
    while compute_clearance_m(skeleton, angles, sdf, T_obj_hand) < 1:  # until every vertex is outside the SDF's grid
        T_obj_hand = T_obj_hand @ T_step
    return Grasp(angles, T_obj_hand)


@dataclass(frozen=True)
class GripProposal:
    """An object pose that puts `contact_obj_m` at `contact_hand_m`, with the angles of the four fingers."""

    start_deg: Float[ndarray, "4 4"]
    target_deg: Float[ndarray, "4 4"]
    R_hand_obj: Float[ndarray, "3 3"]
    contact_obj_m: Float[ndarray, " 3"]
    contact_hand_m: Float[ndarray, " 3"]
    approach: Float[ndarray, " 3"]
    """The unit vector from the hand towards the object, in the hand's frame."""
    thumb_obj_m: Float[ndarray, " 3"] | None
    """The thumb tip's target, or None if the thumb is idle."""


def _sample_finger_angles_deg(rng: Generator, flexion_deg: ndarray, splay: float) -> ndarray:
    return np.column_stack([sample_abduction_deg(rng, splay), flexion_deg + rng.normal(0, 3, (4, 3))])


def _make_object_rotation(normal: ndarray, long_axis: ndarray) -> ndarray:
    """Return the rotation that maps z to `normal`, and y as close as possible to `long_axis`."""
    return make_orthonormal_basis(normal, long_axis)[:, [1, 0, 2]] * [-1, 1, 1]


def _propose_cradle(rng: Generator, _skeleton: Skeleton, half_m: ndarray, *, wrapped: bool) -> GripProposal:
    """Propose a slab on the fingers, which curl around its far edge if `wrapped`, and else support its back."""
    flexion = rng.uniform((0, 5, 3), (22, 20, 12)) if wrapped else rng.uniform((5, 12, 5), (45, 50, 28))
    flexion = flexion + np.arange(4)[:, None] * rng.uniform(0, [7, 4, 2])
    start = _sample_finger_angles_deg(rng, flexion, rng.uniform(0, 0.7))
    target = start + np.r_[0, rng.uniform((10, 65, 30), (45, 85, 55)) if wrapped else rng.uniform(5, 35, 3)]
    if rng.random() < 0.4:  # the index finger stays behind the slab
        target[0] = start[0] + [0, 15, 10, 5]
    roll = rng.uniform(0.2, 1.0) if wrapped else rng.uniform(0.1, 1.5)
    approach = normalize_vectors(np.array([0, -0.1 if wrapped else -0.4, 1]) + rng.normal(0, [0.22, 0.15, 0]))
    R = _make_object_rotation(approach, np.array([np.cos(roll), np.sin(roll), 0]))  # its +x edge faces the wrist
    contact_hand = rng.normal([-0.012, 0.112, 0.014] if wrapped else [-0.005, 0.115, 0.022], [0.006, 0.008, 0])
    inset_m = rng.uniform(0, 0.015) if wrapped else rng.uniform(0.01, 0.05)
    contact = np.array([min(inset_m, half_m[0]) - half_m[0], -half_m[1] * rng.uniform(0, 0.75), -half_m[2]])
    thumb = np.array([half_m[0] * rng.uniform(-0.4, 0.9), contact[1] + rng.uniform(0.01, 0.06), half_m[2] + 0.009])
    if rng.random() < 0.45:
        thumb[0], thumb[2] = half_m[0] + 0.006, 0.003
    if not wrapped and rng.random() < 0.25:  # landscape orientation
        R, contact = R[:, [1, 0, 2]] * [1, -1, 1], half_m * [rng.uniform(-0.6, 0), -rng.uniform(0.3, 0.9), -1]
        thumb = contact * [0, 1, -1] + [0.01, 0, 0.008]
    return GripProposal(start, target, R, contact, contact_hand, approach, thumb)


def _propose_pinch(rng: Generator, skeleton: Skeleton, half_m: ndarray, *, on_edges: bool = False) -> GripProposal:
    """Propose a pinch between the thumb and one to four fingertips, on the object's faces or, if `on_edges`, edges."""
    axis, finger_count = 0 if on_edges else 2, int(rng.choice([1, 2, 2, 3, 4]))
    narrowness = 1 - min(half_m[axis] / 0.055, 0.85)
    flexion = rng.uniform((20, 15, 5), (65, 60, 30)) * (0.35 + 0.65 * narrowness)
    start = _sample_finger_angles_deg(rng, flexion, rng.uniform(0, 0.45))
    target, idle = start + np.array([0, 20, 15, 8]), slice(finger_count, None)
    if (selector := rng.random()) < 0.5:  # idle fingers are flexed
        target[idle, 1:] = rng.uniform((50, 75, 35), (85, 100, 60))
        start[idle, 1:] += 0.8 * (target - start)[idle, 1:]
    elif selector < 0.8:  # idle fingers are extended and abducted
        flexion = start[0, 1:] * np.c_[[0.8, 0.7, 0.45, 0.2]]
        start[idle] = target[idle] = _sample_finger_angles_deg(rng, flexion, 0.7)[idle]
    tips_m = [compute_fingertip_m(skeleton, i + 1, np.radians(start[i])) for i in range(min(finger_count, 2))]
    contact_hand = np.mean(tips_m, 0)
    approach = normalize_vectors(rng.normal([0.036, 0.055, 0.075], 0.012) - contact_hand)
    R = _make_object_rotation(approach, np.array([0.5, 0.5, 0.6]) + rng.normal(0, 0.45, 3))
    contact = half_m * rng.uniform([-0.6, -0.9, -0.6], [0.6, -0.1, 0.6])
    if on_edges:
        R = R[:, [2, 1, 0]] * [1, 1, -1]
    if half_m[0] < 0.01 and rng.random() < 0.6:  # a pen rests on the thumb's web space
        R, contact[1] = _make_object_rotation(approach, np.array([0.7, -0.2, -0.7])), 0.025 - half_m[1]
    if half_m[0] > 0.04 and not on_edges:
        contact[1] = rng.uniform(0.01, 0.035) - half_m[1]
    contact[axis] = -half_m[axis]
    thumb = contact.copy()
    thumb[axis] = half_m[axis] + 0.005
    return GripProposal(start, target, R, contact, contact_hand, approach, thumb)


def _propose_rest(rng: Generator, _skeleton: Skeleton, half_m: ndarray) -> GripProposal:
    """Propose a flat or arched hand that rests on the object, or supports it."""
    start = _sample_finger_angles_deg(rng, rng.random() ** 2 * rng.uniform((0, 10, 5), (35, 55, 30)), rng.uniform(0, 1))
    target = start + np.r_[0, rng.uniform((10, 5, 0), (45, 45, 25))]
    approach = normalize_vectors(np.array([0, -start[:, 1:3].mean() / 70, 1]) + rng.normal(0, 0.08, 3))
    contact = half_m * np.r_[rng.uniform(-0.7, 0.7, 2), -1]
    R = _make_object_rotation(approach, rng.normal(0, 1, 3))
    return GripProposal(start, target, R, contact, np.array([0, 0.1, 0.016]), approach, None)


def _propose_hook(rng: Generator, _skeleton: Skeleton, half_m: ndarray) -> GripProposal:
    """Propose fingers that curl around a handle, without the thumb."""
    start = _sample_finger_angles_deg(rng, np.array([5, 10, 5]), 0.1)
    target = start + np.r_[0, rng.uniform(5, 75), 90, 55]
    approach, contact_hand = np.array([0.0, 0, 1]), np.array([0, rng.uniform(0.09, 0.12), 0.015])
    R = _make_object_rotation(approach, np.array([1, rng.normal(0.25, 0.15), 0]))
    return GripProposal(start, target, R, half_m * [0, rng.uniform(-0.6, 0.3), -1], contact_hand, approach, None)


GRIPS: tuple[tuple[float, Callable[..., GripProposal] | None, tuple[PrimitiveType, ...]], ...] = (
    (0.16, partial(_propose_cradle, wrapped=True), ("phone",)),
    (0.17, partial(_propose_cradle, wrapped=False), ("phone", "phone", "phone", "phone", "card", "block")),
    (0.1, partial(_propose_pinch, on_edges=True), ("phone", "phone", "block", "card")),
    (0.25, _propose_pinch, ("small", "small", "small", "pen", "pen", "card", "phone", "tablet", "ball", "rod")),
    (0.13, _propose_rest, ("tablet", "large", "large", "limb", "limb", "ball", "small")),
    (0.04, _propose_hook, ("pen", "rod")),
    (0.15, None, ("rod", "rod", "ball", "block", "phone")),
)
"""Each grip's probability, proposal function and primitive types. None selects `sample_grasp`."""


def _solve_grip(rng: Generator, skeleton: Skeleton, sdf: SignedDistanceField, proposal: GripProposal) -> Grasp | None:
    """Close the fingers and solve for the thumb. Return None if `proposal` is infeasible."""
    R_obj_hand = proposal.R_hand_obj.T
    T_obj_hand = make_transform(R_obj_hand, proposal.contact_obj_m - R_obj_hand @ proposal.contact_hand_m)
    start, target = (np.radians(np.vstack([(10, 65, 0, 0), x])) for x in (proposal.start_deg, proposal.target_deg))
    link_points_m = skeleton.link_points_m.copy()
    link_points_m[0] = 10  # outside the SDF's grid, which disables the thumb's collisions until it is solved
    without_thumb = skeleton._replace(link_points_m=link_points_m)
    if not resolve_penetration(without_thumb, start, sdf, T_obj_hand, R_obj_hand @ (-0.002 * proposal.approach)):
        return None
    angles, contacts = close_fingers(without_thumb, start, target, sdf, T_obj_hand)
    if (contacts < 0).all():
        return None
    if proposal.thumb_obj_m is None:
        thumb_m, max_error_m = rng.uniform([0.05, 0.06, 0.005], [0.11, 0.12, 0.03]), 0.06
    else:
        thumb_m, max_error_m = transform_points(np.linalg.inv(T_obj_hand), proposal.thumb_obj_m)[0], MAX_THUMB_ERROR_M
    angles[0], error_m = select_thumb_angles(skeleton, sample_thumb_candidates(rng), sdf, T_obj_hand, thumb_m)
    return Grasp(angles, T_obj_hand) if error_m < max_error_m else None


def sample_primitive_grasp(skeleton: Skeleton, rng: Generator) -> tuple[SceneObject, SignedDistanceField, Grasp] | None:
    """Return a random primitive, its SDF and a grasp of it, or None after `MAX_GRIP_ATTEMPTS`."""
    _, propose_grip, primitive_types = GRIPS[rng.choice(len(GRIPS), p=[probability for probability, *_ in GRIPS])]
    scene_object, prism = sample_primitive(rng, sample_uniform(rng, primitive_types))
    sdf = prism.compute_sdf(rng, scene_object.mesh_parts[0])
    for _ in range(MAX_GRIP_ATTEMPTS):
        if propose_grip is None:
            grasp = sample_grasp(skeleton, sdf, rng, max_attempts=3)
        else:
            grasp = _solve_grip(rng, skeleton, sdf, propose_grip(rng, skeleton, prism.half_size_m))
        if grasp:
            return scene_object, sdf, grasp
    return None
