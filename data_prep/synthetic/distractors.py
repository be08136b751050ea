"""Unlabeled content around the subject: its other hand, distant hands, objects and cluttered backgrounds."""

from functools import cache

import cv2
import numpy as np
from numpy import ndarray
from numpy.random import Generator
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from data_prep.render import RenderMesh, transform_meshes
from data_prep.sample import Part
from data_prep.synthetic.appearance.backgrounds import BackgroundLibrary, sample_background
from data_prep.synthetic.appearance.bodies import composite_body
from data_prep.synthetic.appearance.clothing import build_arm_meshes, build_wild_arm_meshes
from data_prep.synthetic.appearance.materials import apply_material, build_wild_object_meshes
from data_prep.synthetic.appearance.textures import SquareImage, sample_palette
from data_prep.synthetic.hand.arm import Arm, bend_wrist, pose_arm
from data_prep.synthetic.hand.gestures import sample_gesture, sample_wild_gesture
from data_prep.synthetic.hand.kinematics import build_skeleton, sample_hand_shape
from data_prep.synthetic.objects.catalog import SceneObject, sample_unnamed_object
from data_prep.synthetic.objects.primitives import HALF_SIZE_RANGES_MM, PrimitiveType, RoundedPrism, sample_primitive
from data_prep.synthetic.objects.sdf import SignedDistanceField, find_closest_point
from data_prep.synthetic.sampling import normalize_vectors, sample_rotation, sample_uniform
from data_prep.synthetic.scene import Subject
from lcp_core.geometry.camera import MIRROR_X, make_transform, transform_points
from lcp_core.hand.joints import SIDES, Side

DISTRACTOR_COUNT_PROBABILITIES = (0.65, 0.25, 0.1)
"""The probabilities of 0, 1 and 2 distractor objects."""
CACHED_ARM_COUNT, CACHED_PRIMITIVE_COUNT = 96, 120
MIN_BONE_DISTANCE_M, SEPARATION_STEP_M = 0.016, 0.008


def sample_clutter(
    rng: Generator, center_m: ndarray, tone: ndarray, hand_part: Part = Part.BACKGROUND
) -> list[RenderMesh]:
    """Return the general task's distractors, 0.3 to 0.5 m behind `center_m`: up to two objects, and perhaps a hand."""

    def sample_pose(side: Side = "right") -> ndarray:
        depth_m = center_m[2] + rng.uniform(0.3, 0.5)
        R = sample_rotation(rng, side)
        return make_transform(R, center_m * depth_m / center_m[2] + rng.normal(0, [0.13, 0.13, 0]))

    meshes = []
    for _ in range(rng.choice(3, p=DISTRACTOR_COUNT_PROBABILITIES)):
        (mesh_part,) = sample_unnamed_object(rng).mesh_parts
        meshes.append(apply_material(rng, mesh_part, Part.BACKGROUND).apply_transform(sample_pose()))
    if rng.random() < 0.15:
        shape, T_cam_hand = np.zeros(10), sample_pose(sample_uniform(rng, SIDES))
        T_cam_hand[:3, 1:3] *= -np.sign(T_cam_hand[2, 1])  # the elbow points away from the camera
        arm = pose_arm(sample_gesture(build_skeleton(shape), rng), shape)
        meshes += build_arm_meshes(rng, arm, T_cam_hand, tone, hand_part, Part.BACKGROUND)[:2]
    return meshes


@cache
def _get_cached_arm(index: int) -> Arm:
    rng = np.random.default_rng([index, 9])
    shape = sample_hand_shape(rng)
    return bend_wrist(pose_arm(sample_wild_gesture(build_skeleton(shape), rng), shape), rng)


@cache
def _get_cached_primitive(index: int) -> SceneObject:
    primitive_types: list[PrimitiveType] = [x for x in HALF_SIZE_RANGES_MM if x not in ("large", "limb")]
    return sample_primitive(np.random.default_rng([index, 10]), primitive_types[index % len(primitive_types)])[0]


def _compute_bone_points_m(arm: Arm) -> ndarray:
    """Return points inside the fingers, the palm and the forearm of `arm`."""
    fingers = arm.joints_m[1:].reshape(5, 4, 3)
    interior = [(fingers[:, 1:] + fingers[:, :-1]) / 2, fingers[:, 0] * 0.4, fingers[:, 0] * 0.7]
    forearm = np.outer(np.arange(0.02, 0.24, 0.02), -arm.R_hand_forearm[:, 1])
    return np.vstack([arm.joints_m, *(points.reshape(-1, 3) for points in interior), forearm])


def sample_other_hand(rng: Generator, subject: Subject, sdf: SignedDistanceField | None) -> tuple[Arm, ndarray]:
    """Return an arm and `T_hand_other`. It is translated until it intersects neither `subject` nor the held `sdf`."""
    arm, selector = _get_cached_arm(int(rng.integers(CACHED_ARM_COUNT))), rng.random()
    R_jitter = Rotation.from_rotvec(rng.normal(0, [0.3, 0.3, 0.8])).as_matrix()
    center_m, T_obj_hand = subject.arm.joints_m.mean(0), np.linalg.inv(subject.T_hand_obj)
    if sdf is not None and selector < 0.45:  # the subject's grasp, mirrored across the object
        arm, T = subject.arm, subject.T_hand_obj @ make_transform(MIRROR_X, rng.normal(0, 0.006, 3)) @ T_obj_hand
        direction = normalize_vectors(transform_points(T, center_m)[0] - center_m + rng.normal(0, 0.01, 3))
    else:
        if selector < 0.65:  # palm to palm
            R, direction = R_jitter @ np.diag([1.0, 1, -1]), normalize_vectors(rng.normal([0, 0.2, 1], 0.35))
        elif selector < 0.8:  # palm to back
            R, direction = R_jitter @ MIRROR_X, normalize_vectors(rng.normal([0, 0, rng.choice([-1, 1])], 0.4))
        else:  # fingers first, from a random direction
            R = sample_rotation(rng, "left" if rng.random() < 0.8 else "right")
            direction = normalize_vectors(rng.normal(-R[:, 1], 0.4))
        T = make_transform(R, center_m + rng.normal(0, 0.015, 3) - R @ arm.joints_m.mean(0))
    subject_points_m, points_m = _compute_bone_points_m(subject.arm), transform_points(T, _compute_bone_points_m(arm))
    for _ in range(40):
        if cdist(subject_points_m, points_m).min() > MIN_BONE_DISTANCE_M and (
            not sdf or find_closest_point(sdf, T_obj_hand, points_m)[0] > 0.003
        ):
            break
        points_m += SEPARATION_STEP_M * direction
        T[:3, 3] += SEPARATION_STEP_M * direction
    T[:3, 3] += direction * (rng.uniform(0, 0.05) if rng.random() < 0.3 else 0)
    return arm, T


def _sample_distractor_pose(rng: Generator, center_m: ndarray, depth_offset_m: float, lateral_std_m: float) -> ndarray:
    position_m = center_m * (1 + depth_offset_m / center_m[2]) + rng.normal(0, [lateral_std_m, lateral_std_m, 0])
    return make_transform(sample_rotation(rng, "left" if rng.random() < 0.5 else "right"), position_m)


def sample_distant_hand(
    rng: Generator, library: BackgroundLibrary, center_m: ndarray, tone: ndarray
) -> list[RenderMesh]:
    """Return an arm with the skin color `tone`, 0.3 to 0.7 m behind `center_m`."""
    T_cam_hand = _sample_distractor_pose(rng, center_m, rng.uniform(0.3, 0.7), 0.15)
    T_cam_hand[:3, 1:3] *= -1 if T_cam_hand[2, 1] > 0 else 1  # the elbow points away from the camera
    arm = _get_cached_arm(int(rng.integers(CACHED_ARM_COUNT)))
    return transform_meshes(
        T_cam_hand, build_wild_arm_meshes(rng, library, arm, tone, Part.OTHER_HAND, Part.BACKGROUND)
    )


def sample_distractor_object(
    rng: Generator, library: BackgroundLibrary, center_m: ndarray, depth_offset_m: float, part: Part
) -> list[RenderMesh]:
    """Return a primitive `depth_offset_m` behind `center_m`. A negative offset makes it an occluder."""
    T_cam_obj = _sample_distractor_pose(rng, center_m, depth_offset_m, 0.06 + 0.15 * max(depth_offset_m, 0))
    primitive = _get_cached_primitive(int(rng.integers(CACHED_PRIMITIVE_COUNT)))
    return transform_meshes(T_cam_obj, build_wild_object_meshes(rng, library, primitive, part))


def sample_skin_colored_rods(rng: Generator, center_m: ndarray, tone: ndarray) -> list[RenderMesh]:
    """Return hard negatives that resemble fingers: rods with the color `tone`, parallel or randomly rotated."""
    radius_m, T = rng.uniform(0.007, 0.02), _sample_distractor_pose(rng, center_m, 0.05, 0.04)
    half_size_m = np.array([radius_m, rng.uniform(0.03, 0.12), radius_m])
    rod = RoundedPrism(half_size_m, radius_m, 0.9 * radius_m, upright=True).build_mesh_part("paint")
    mesh, std_rad, rods = RenderMesh(rod.vertices_m, rod.faces, tone, Part.BACKGROUND, 0.15, 0.3), rng.random() ** 2, []
    for _ in range(rng.integers(2, 8)):
        R = Rotation.from_rotvec(rng.normal(0, std_rad, 3)).as_matrix()
        T = T @ make_transform(R, np.array([2.2 * radius_m, 0, 0]))
        rods.append(mesh.apply_transform(T))
    return rods


def sample_wild_background(
    rng: Generator, library: BackgroundLibrary, size_px: int, tone: ndarray, has_body: bool, wall_probability: float
) -> SquareImage:
    """Return a photo, a texture or a nearly uniform wall, perhaps with cutouts, and with a body if `has_body`."""
    selector = rng.random()
    if selector < wall_probability:  # its color is the skin's, off-white or random
        colors = (255 * tone.clip(0, 1) ** (1 / 2.2), np.full(3, 225), sample_palette(rng, 1)[0])
        wall = np.tile((0.88 * sample_uniform(rng, colors)).astype(np.uint8), (size_px, size_px, 1))
        image = cv2.addWeighted(library.sample_crop(rng, size_px), 0.25 * rng.random() ** 2, wall, 1, 0)
    elif selector < wall_probability + 0.08:
        image = sample_background(rng, size_px, tone)
    else:
        image = library.sample_crop(rng, size_px)
    if rng.random() < 0.25:
        image = library.composite_cutouts(rng, image, int(rng.integers(1, 3)))
    if has_body:
        image = composite_body(rng, library, image, tone)
    return cv2.GaussianBlur(image, (0, 0), size_px / 192 * rng.uniform(0.7, 2.8)) if rng.random() < 0.3 else image
