"""Collision handling: separate a hand from an object, and close its fingers until contact or self-collision."""

import numpy as np
from numba import njit
from numpy import ndarray

from data_prep.synthetic.hand.kinematics import (
    Skeleton,
    compose_transforms,
    compute_fingertip_m,
    compute_link_transforms,
)
from data_prep.synthetic.objects.sdf import SignedDistanceField, find_closest_point

CONTACT_DISTANCE_M = -0.0003  # negative, because soft tissue deforms
FINGER_WIDTH_M = 0.0145
CLOSING_STEP_COUNT = 64


@njit(cache=True)
def compute_clearance_m(skeleton: Skeleton, angles: ndarray, sdf: SignedDistanceField, T_obj_hand: ndarray) -> float:
    """Return the minimum of `sdf` over the collision vertices of the hand posed by `angles`."""
    clearance = find_closest_point(sdf, T_obj_hand, skeleton.palm_points_m)[0]
    for finger in range(5):
        for link, T in enumerate(compute_link_transforms(skeleton, finger, angles[finger])):
            points_m = skeleton.link_points_m[finger, link]
            clearance = min(clearance, find_closest_point(sdf, compose_transforms(T_obj_hand, T), points_m)[0])
    return clearance


@njit(cache=True)
def resolve_penetration(
    skeleton: Skeleton, angles: ndarray, sdf: SignedDistanceField, T_obj_hand: ndarray, step_obj_m: ndarray
) -> bool:
    """Translate `T_obj_hand` in place by `step_obj_m` until the hand is collision-free. Return False after 16 steps."""
    for _ in range(16):
        if compute_clearance_m(skeleton, angles, sdf, T_obj_hand) > CONTACT_DISTANCE_M:
            return True
        for i in range(3):
            T_obj_hand[i, 3] += step_obj_m[i]
    return False


@njit(cache=True)
def _update_sphere_centers(skeleton: Skeleton, finger: int, transforms: list[ndarray], centers: ndarray) -> None:
    """Write to `centers` the two self-collision spheres on each bone of `finger`."""
    for link, T in enumerate(transforms):
        for sphere, fraction in enumerate((0.4, 0.8)):
            for i in range(3):
                centers[link, sphere, i] = T[i, 3]
                for j in range(3):
                    start, end = skeleton.joints_m[finger, link, j], skeleton.joints_m[finger, link + 1, j]
                    centers[link, sphere, i] += T[i, j] * (start + fraction * (end - start))


@njit(cache=True)
def _has_self_collision(centers: ndarray, finger: int, link: int) -> bool:
    for sphere in range(2):
        x, y, z = centers[finger, link, sphere]
        if link == 2 and y < 0.085 and z < 0.026 and abs(x) < 0.035:  # the palm
            return True
        for other_finger in range(5):
            if other_finger == finger or link == 0:
                continue
            # Adjacent fingers slide along each other, so they use a smaller width than the thumb does.
            width = FINGER_WIDTH_M * (1.15 if finger == 0 or other_finger == 0 else 0.7)
            for n in range(6):
                ox, oy, oz = centers[other_finger, n // 2, n % 2]
                if (x - ox) ** 2 + (y - oy) ** 2 + (z - oz) ** 2 < width**2:
                    return True
    return False


@njit(cache=True)
def close_fingers(
    skeleton: Skeleton, start: ndarray, target: ndarray, sdf: SignedDistanceField, T_obj_hand: ndarray
) -> tuple[ndarray, ndarray]:
    """Interpolate the angles from `start` to `target`. A collision locks a link and the joints proximal to it.

    Return the final angles and, for each finger and link, the index of its vertex in contact with the object (or -1).
    """
    angles, contacts = start.copy(), np.full((5, 3), -1)
    first_unlocked, centers, trial_angles = np.zeros(5, np.int64), np.empty((5, 3, 2, 3)), np.empty(4)
    for finger in range(5):
        transforms = compute_link_transforms(skeleton, finger, angles[finger])
        _update_sphere_centers(skeleton, finger, transforms, centers[finger])
    for _ in range(CLOSING_STEP_COUNT):
        for finger in range(5):
            if first_unlocked[finger] == 4:
                continue
            for joint in range(4):
                step = (target[finger, joint] - start[finger, joint]) / CLOSING_STEP_COUNT
                trial_angles[joint] = angles[finger, joint] + (step if joint >= first_unlocked[finger] else 0.0)
            transforms = compute_link_transforms(skeleton, finger, trial_angles)
            _update_sphere_centers(skeleton, finger, transforms, centers[finger])
            has_collided = False
            for link in range(max(first_unlocked[finger] - 1, 0), 3):
                T_obj_link = compose_transforms(T_obj_hand, transforms[link])
                distance, point_index = find_closest_point(sdf, T_obj_link, skeleton.link_points_m[finger, link])
                if distance < CONTACT_DISTANCE_M:
                    contacts[finger, link] = point_index
                if distance < CONTACT_DISTANCE_M or _has_self_collision(centers, finger, link):
                    first_unlocked[finger], has_collided = link + 2, True
            for joint in range(0 if has_collided else 4):
                angles[finger, joint] = trial_angles[joint]
    return angles, contacts


@njit(cache=True)
def select_thumb_angles(
    skeleton: Skeleton, candidates: ndarray, sdf: SignedDistanceField, T_obj_hand: ndarray, target_m: ndarray
) -> tuple[ndarray, float]:
    """Return the collision-free row of `candidates` whose tip is nearest to `target_m`, and that distance (or 1 m)."""
    best_index, min_error_m = 0, 1.0
    for n in range(len(candidates)):
        error_m = np.sqrt(np.square(compute_fingertip_m(skeleton, 0, candidates[n]) - target_m).sum())
        if error_m < min_error_m:
            is_collision_free = True
            for link, T in enumerate(compute_link_transforms(skeleton, 0, candidates[n])):
                max_penetration_m = 0.005 if link == 0 else 0.0015  # the thenar eminence is soft
                distance_m = find_closest_point(
                    sdf, compose_transforms(T_obj_hand, T), skeleton.link_points_m[0, link]
                )[0]
                if not distance_m > -max_penetration_m:
                    is_collision_free = False
                    break
            if is_collision_free:
                best_index, min_error_m = n, error_m
    return candidates[best_index], min_error_m
