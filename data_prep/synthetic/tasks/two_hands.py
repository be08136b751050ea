"""The two-hands task: one person's hands, in contact or nearly, from any viewpoint.

One hand is fixed. The other is translated towards it until contact, and may then close its fingers on it.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from data_prep.render import Rasterizer
from data_prep.sample import Part, Sample
from data_prep.synthetic import scene
from data_prep.synthetic.appearance.clothing import build_arm_meshes
from data_prep.synthetic.appearance.skin import sample_skin_tone
from data_prep.synthetic.hand.arm import Arm, bend_wrist, pose_arm
from data_prep.synthetic.hand.contact import CONTACT_DISTANCE_M, close_fingers
from data_prep.synthetic.hand.gestures import sample_gesture
from data_prep.synthetic.hand.grasps import sample_preshape
from data_prep.synthetic.hand.kinematics import build_skeleton, sample_hand_shape
from data_prep.synthetic.objects.sdf import SignedDistanceField, compute_narrow_band_sdf, find_closest_point
from data_prep.synthetic.sampling import normalize_vectors, sample_categorical, sample_rotation
from data_prep.synthetic.tasks.general import shade_with_clutter
from lcp_core.geometry.camera import MIRROR_X, make_transform, transform_points
from lcp_core.hand.joints import SIDES
from lcp_core.hand.open_hand import load_open_hand_arrays

type ContactType = Literal["palm to palm", "palm to back", "random"]

CONTACT_PROBABILITIES: dict[ContactType, float] = {"palm to palm": 0.35, "palm to back": 0.25, "random": 0.4}
CLASP_PROBABILITY, GAP_PROBABILITY = 0.35, 0.3
MAX_GAP_M, MAX_PENETRATION_M = 0.02, 0.002
APPROACH_DISTANCE_M, APPROACH_STEP_M = 0.2, 0.002


@dataclass(frozen=True)
class ArmPair:
    """Two right arms. `T_fixed_moving` is a reflection, which gives them opposite handedness."""

    shape: Float[ndarray, " 10"]
    fixed: Arm
    moving: Arm
    T_fixed_moving: Float[ndarray, "4 4"]


def render_two_hands_sample(seed: int, index: int, size_px: int = scene.DEFAULT_SIZE_PX) -> Sample:
    """Render sample `index`, which depends only on the arguments."""
    rng = np.random.default_rng([seed, index, 2])
    (fixed_side, moving_side), tone, pair = SIDES[:: rng.choice([1, -1])], sample_skin_tone(rng), _sample_arm_pair(rng)
    arms = {fixed_side: pair.fixed, moving_side: pair.moving}
    points_m = np.vstack([pair.fixed.joints_m, transform_points(pair.T_fixed_moving, pair.moving.joints_m)])
    while True:
        direction, R_view_hand = scene.sample_view_direction(rng), sample_rotation(rng, fixed_side)
        T_cam_fixed, K = scene.sample_camera(rng, points_m, direction, R_view_hand, size_px)
        T_cam_hand = {fixed_side: T_cam_fixed, moving_side: T_cam_fixed @ pair.T_fixed_moving}
        meshes = {
            side: build_arm_meshes(rng, arms[side], T_cam_hand[side], tone, Part.from_side(side), Part.FOREARM)
            for side in SIDES
        }
        rasterizer = Rasterizer(K, size_px, size_px)
        rasterizer.draw(meshes["right"] + meshes["left"])
        fractions = (scene.compute_hand_visible_fraction(rasterizer, Part.from_side(x), meshes[x]) for x in SIDES)
        if all(fraction >= scene.MIN_VISIBLE_FRACTION for fraction in fractions):
            break
    image = shade_with_clutter(rng, rasterizer, transform_points(T_cam_fixed, points_m).mean(0), tone)
    hands = {side: scene.make_hand_label(rasterizer, arms[side], pair.shape, side, T_cam_hand[side]) for side in SIDES}
    return Sample(image, f"two-hands/{seed}/{index}", K, hands, None, rasterizer.parts)


def _sample_arm_pair(rng: Generator) -> ArmPair:
    shape = sample_hand_shape(rng)
    skeleton = build_skeleton(shape)
    fixed_arm = bend_wrist(pose_arm(sample_gesture(skeleton, rng), shape), rng)
    sdf = compute_narrow_band_sdf(fixed_arm.vertices_m, load_open_hand_arrays()["f"])
    contact_type, is_clasp = sample_categorical(rng, CONTACT_PROBABILITIES), rng.random() < CLASP_PROBABILITY
    gap_m = rng.uniform(0, MAX_GAP_M) if not is_clasp and rng.random() < GAP_PROBABILITY else 0.0
    while True:
        angles, closed_angles = (
            sample_preshape(rng, rng.random() < 0.5) if is_clasp else (sample_gesture(skeleton, rng), None)
        )
        moving_arm = pose_arm(angles, shape)
        T_fixed_moving = _translate_to_contact(rng, contact_type, fixed_arm, sdf, moving_arm, gap_m)
        if T_fixed_moving is None:
            continue
        if closed_angles is not None:
            target = angles + rng.uniform(0.4, 1) * (closed_angles - angles)
            moving_arm = pose_arm(close_fingers(skeleton, angles, target, sdf, T_fixed_moving)[0], shape)
        moving_arm = bend_wrist(moving_arm, rng)
        distance_m = find_closest_point(sdf, T_fixed_moving, moving_arm.vertices_m)[0]
        # Closing the fingers can also break the contact.
        if distance_m > -MAX_PENETRATION_M and (distance_m < APPROACH_STEP_M or not is_clasp):
            return ArmPair(shape, fixed_arm, moving_arm, T_fixed_moving)


def _translate_to_contact(
    rng: Generator, contact_type: ContactType, fixed: Arm, sdf: SignedDistanceField, moving: Arm, gap_m: float
) -> Float[ndarray, "4 4"] | None:
    """Translate a joint of `moving` towards one of `fixed`, until `gap_m` before contact.

    Return `T_fixed_moving`, or None if the first contact is on a forearm.
    """
    if contact_type == "random":
        R, direction = sample_rotation(rng, "left"), normalize_vectors(rng.normal(0, 1, 3))
    else:  # z is the palm's normal, so a reflection in z gives palm to palm, and one in x gives palm to back
        reflection = np.diag([1.0, 1, -1]) if contact_type == "palm to palm" else MIRROR_X
        R = (Rotation.from_rotvec(rng.normal(0, 0.3, 3)) * Rotation.from_euler("z", rng.normal(0, 1))).as_matrix()
        R = R @ reflection
        direction = -R[:, 2]
    fixed_joint, moving_joint = rng.integers(1, 21, 2)
    start_m = fixed.joints_m[fixed_joint] - R @ moving.joints_m[moving_joint] + APPROACH_DISTANCE_M * direction
    T = make_transform(R, start_m)
    for step in range(round(APPROACH_DISTANCE_M / APPROACH_STEP_M)):
        distance_m, vertex_index = find_closest_point(sdf, T, moving.vertices_m)
        if distance_m < CONTACT_DISTANCE_M:
            contact_m = moving.vertices_m[vertex_index]
            is_on_hands = min(contact_m[1], transform_points(T, contact_m)[0, 1]) > 0
            T[:3, 3] += (APPROACH_STEP_M / 2 + gap_m) * direction
            return T if step and is_on_hands else None
        T[:3, 3] -= APPROACH_STEP_M * direction
    return None
