"""The wild task: at most one labeled hand and one labeled object, among distractors.

It approximates the variety of real photos, as far as a render of a few milliseconds allows.
"""

import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from data_prep.render import Rasterizer, RenderMesh, transform_meshes
from data_prep.sample import ObjectLabel, Part, Sample
from data_prep.synthetic import distractors, scene
from data_prep.synthetic.appearance.backgrounds import BackgroundLibrary, get_background_library
from data_prep.synthetic.appearance.clothing import build_wild_arm_meshes
from data_prep.synthetic.appearance.lighting import sample_wild_lighting, shade_background
from data_prep.synthetic.appearance.materials import build_wild_object_meshes
from data_prep.synthetic.appearance.skin import sample_skin_tone, sample_wild_skin_tone
from data_prep.synthetic.distractors import sample_distractor_object
from data_prep.synthetic.hand.arm import bend_wrist, is_forearm_collision_free, pose_arm
from data_prep.synthetic.hand.gestures import sample_wild_gesture
from data_prep.synthetic.hand.grasps import sample_primitive_grasp
from data_prep.synthetic.hand.kinematics import build_skeleton, sample_hand_shape
from data_prep.synthetic.objects.catalog import OBJECT_NAMES, SceneObject, sample_object
from data_prep.synthetic.objects.sdf import SignedDistanceField
from data_prep.synthetic.sampling import sample_categorical, sample_rotation, sample_uniform
from data_prep.synthetic.scene import MIN_VISIBLE_FRACTION, Subject
from data_prep.synthetic.tasks.general import rasterize_view, shade_and_label
from lcp_core.geometry.camera import transform_points
from lcp_core.hand.joints import SIDES

type ContentType = scene.Activity | Literal["object only", "empty"]

CONTENT_PROBABILITIES: dict[ContentType, float] = {
    "holding": 0.328,
    "reaching": 0.032,
    "holding unnamed": 0.25,
    "free": 0.23,
    "object only": 0.04,
    "empty": 0.12,
}
FINE_TUNING_CONTENT_PROBABILITIES: dict[ContentType, float] = {
    "holding": 0.64,
    "reaching": 0.04,
    "holding unnamed": 0.1,
    "free": 0.03,
    "object only": 0.14,
    "empty": 0.05,
}
"""Mostly labeled objects, with enough negatives for a network to keep predicting their absence."""
VIEWS_PER_POSE = 4
"""This many consecutive samples share their `PosedContent`, which is the expensive stage."""
GENERAL_APPEARANCE_PROBABILITY = 0.22
"""The probability that a hand with a labeled object is rendered as in the general task."""
OTHER_HAND_PROBABILITY, DISTANT_HAND_PROBABILITY, BODY_PROBABILITY, OCCLUDER_PROBABILITY = 0.26, 0.05, 0.38, 0.05
MAX_VIEW_ATTEMPTS, MAX_PRIMITIVE_ATTEMPTS = 24, 6
WRIST_STD_SCALE = 1.35


class PosedContent(NamedTuple):
    """A subject with its object's SDF, or an object without a hand, or neither."""

    subject: Subject | None = None
    sdf: SignedDistanceField | None = None
    standalone_object: SceneObject | None = None


def render_wild_sample(
    seed: int,
    index: int,
    size_px: int = scene.DEFAULT_SIZE_PX,
    objects: tuple[str | SceneObject, ...] = OBJECT_NAMES,
    backgrounds: str | os.PathLike | None = None,
    fine_tuning: bool = False,
) -> Sample:
    """Render sample `index`, which depends only on the arguments. A process lists the directory `backgrounds` once."""
    rng, source = np.random.default_rng([seed, index, 3]), f"wild/{seed}/{index}"
    library = get_background_library(None if backgrounds is None else Path(backgrounds))
    subject, sdf, standalone_object = get_posed_content(seed, index // VIEWS_PER_POSE, tuple(objects), fine_tuning)
    if subject is None:
        return _render_without_hand(rng, library, standalone_object, size_px, source)
    if not subject.has_labeled_object:  # a labeled object may be chiral, so its grasp keeps its side
        subject = replace(subject, side=sample_uniform(rng, SIDES))
    if subject.has_labeled_object and rng.random() < GENERAL_APPEARANCE_PROBABILITY:
        return _render_with_general_appearance(rng, subject, size_px, source)
    return _render_with_distractors(rng, library, subject, sdf, size_px, source)


@lru_cache(1)
def get_posed_content(
    seed: int, pose_index: int, objects: tuple[str | SceneObject, ...], fine_tuning: bool
) -> PosedContent:
    """Return the content that the `VIEWS_PER_POSE` samples of `pose_index` share."""
    rng = np.random.default_rng([seed, pose_index, 4])
    content_type = sample_categorical(rng, FINE_TUNING_CONTENT_PROBABILITIES if fine_tuning else CONTENT_PROBABILITIES)
    if content_type == "empty":
        return PosedContent()
    if content_type == "free" or content_type == "holding unnamed":
        return _sample_hand_without_labeled_object(rng, 0 if content_type == "free" else MAX_PRIMITIVE_ATTEMPTS)
    scene_object = sample_object(rng, objects)
    if content_type == "object only":
        return PosedContent(standalone_object=scene_object)
    subject = scene.sample_subject(rng, content_type, scene_object, sample_uniform(rng, SIDES))
    return PosedContent(subject, scene_object.sdf)


def _sample_hand_without_labeled_object(rng: Generator, max_attempts: int) -> PosedContent:
    """Return a grasp of a primitive or, after `max_attempts` failures, a gesture."""
    shape = sample_hand_shape(rng)
    skeleton = build_skeleton(shape)
    for _ in range(max_attempts):
        if result := sample_primitive_grasp(skeleton, rng):
            primitive, sdf, grasp = result
            straight_arm = pose_arm(grasp.angles, shape)
            bent_arms = (bend_wrist(straight_arm, rng, WRIST_STD_SCALE) for _ in range(3))
            arm = next((x for x in bent_arms if is_forearm_collision_free(x, sdf, grasp.T_obj_hand)), straight_arm)
            T_hand_obj = np.linalg.inv(grasp.T_obj_hand)
            return PosedContent(Subject("holding unnamed", "right", shape, arm, primitive, T_hand_obj), sdf)
    arm = bend_wrist(pose_arm(sample_wild_gesture(skeleton, rng), shape), rng, WRIST_STD_SCALE)
    return PosedContent(Subject("free", "right", shape, arm, None, np.eye(4)))


def _render_with_general_appearance(rng: Generator, subject: Subject, size_px: int, source: str) -> Sample:
    tone = sample_skin_tone(rng)
    for _ in range(MAX_VIEW_ATTEMPTS):
        direction, R_view_hand = scene.sample_view_direction(rng), sample_rotation(rng, subject.side)
        view = rasterize_view(rng, subject, tone, direction, R_view_hand, size_px)
        if view.is_visible:
            break
    return shade_and_label(rng, subject, tone, view, source, Part.OTHER_HAND)


def _sample_view_rotation(rng: Generator, subject: Subject) -> ndarray:
    """Return `R_view_hand`. Without a labeled object, views from the elbow along the forearm are undersampled."""
    for _ in range(MAX_VIEW_ATTEMPTS):
        R_view_hand = sample_rotation(rng, subject.side)
        if subject.has_labeled_object or (R_view_hand @ subject.arm.R_hand_forearm)[2, 1] < rng.uniform(0.6, 1.05):
            break
    return R_view_hand


def _build_held_meshes(rng: Generator, library: BackgroundLibrary, subject: Subject, tone: ndarray) -> list[RenderMesh]:
    """Return the meshes of the object of `subject`, in the object's frame."""
    if subject.scene_object is None:
        return []
    rigid_object = subject.scene_object.object
    if not subject.has_labeled_object and rigid_object.name == "limb":  # the person's other arm
        return [RenderMesh(rigid_object.vertices_m, rigid_object.faces, tone, Part.FOREARM, 0.08, 0.3)]
    return build_wild_object_meshes(rng, library, subject.scene_object, subject.object_part)


def _render_with_distractors(
    rng: Generator,
    library: BackgroundLibrary,
    subject: Subject,
    sdf: SignedDistanceField | None,
    size_px: int,
    source: str,
) -> Sample:
    tone, points_m = sample_wild_skin_tone(rng), subject.framing_points_m
    arm_meshes = build_wild_arm_meshes(rng, library, subject.arm, tone, subject.hand_part, Part.FOREARM)
    object_meshes = _build_held_meshes(rng, library, subject, tone)
    other_meshes, T_hand_other = [], np.eye(4)
    if rng.random() < OTHER_HAND_PROBABILITY:
        other_arm, T_hand_other = distractors.sample_other_hand(rng, subject, sdf)
        other_meshes = build_wild_arm_meshes(rng, library, other_arm, tone, Part.OTHER_HAND, Part.FOREARM)

    for attempt in range(MAX_VIEW_ATTEMPTS):
        direction, R_view_hand = scene.sample_view_direction(rng), _sample_view_rotation(rng, subject)
        T_cam_hand, K = scene.sample_camera(rng, points_m, direction, R_view_hand, size_px)
        center_m = transform_points(T_cam_hand, subject.arm.joints_m).mean(0)
        arm_cam = transform_meshes(T_cam_hand, arm_meshes)
        object_cam = transform_meshes(T_cam_hand @ subject.T_hand_obj, object_meshes)
        other_cam = transform_meshes(
            T_cam_hand @ T_hand_other, other_meshes if attempt < MAX_VIEW_ATTEMPTS // 4 else []
        )
        rasterizer = Rasterizer(K, size_px, size_px, high_quality=True)
        rasterizer.draw(arm_cam + object_cam + other_cam)
        if attempt == 0 and rng.random() < OCCLUDER_PROBABILITY:
            rasterizer.draw(sample_distractor_object(rng, library, center_m, -0.14, Part.UNNAMED_OBJECT))
        if scene.compute_hand_visible_fraction(rasterizer, subject.hand_part, arm_cam) >= MIN_VISIBLE_FRACTION and (
            not subject.has_labeled_object
            or scene.compute_visible_fraction(rasterizer, Part.OBJECT, object_cam) >= MIN_VISIBLE_FRACTION
        ):
            break
    if rng.random() < 0.12:
        rasterizer.draw(sample_distractor_object(rng, library, center_m, rng.uniform(0.3, 0.5), Part.BACKGROUND))
    if rng.random() < DISTANT_HAND_PROBABILITY:
        distant_tone = tone if rng.random() < 0.5 else sample_wild_skin_tone(rng)
        rasterizer.draw(distractors.sample_distant_hand(rng, library, center_m, distant_tone))
    image = _shade_scene(rng, library, rasterizer, tone, BODY_PROBABILITY, wall_probability=0.2)
    return scene.make_sample(image, source, rasterizer, subject, T_cam_hand)


def _render_without_hand(
    rng: Generator, library: BackgroundLibrary, scene_object: SceneObject | None, size_px: int, source: str
) -> Sample:
    points_m = scene_object.object.points_m[:200] if scene_object else rng.uniform(-0.08, 0.08, (8, 3))
    T_cam_obj, K = scene.sample_camera(rng, points_m, scene.sample_view_direction(rng), sample_rotation(rng), size_px)
    tone, center_m = sample_wild_skin_tone(rng), T_cam_obj[:3, 3]
    rasterizer = Rasterizer(K, size_px, size_px, high_quality=True)
    if scene_object:
        meshes = transform_meshes(T_cam_obj, build_wild_object_meshes(rng, library, scene_object, Part.OBJECT))
        rasterizer.draw(meshes)
        if rng.random() < 0.4:
            rasterizer.draw(
                sample_distractor_object(rng, library, center_m, rng.uniform(-0.14, 0), Part.UNNAMED_OBJECT)
            )
            if scene.compute_visible_fraction(rasterizer, Part.OBJECT, meshes) < MIN_VISIBLE_FRACTION:
                rasterizer = Rasterizer(K, size_px, size_px, high_quality=True)
                rasterizer.draw(meshes)
    elif rng.random() < 0.1:
        rasterizer.draw(distractors.sample_skin_colored_rods(rng, center_m, tone))
    for _ in range(rng.choice(3, p=distractors.DISTRACTOR_COUNT_PROBABILITIES)):
        depth_offset_m, part = (rng.uniform(0.25, 0.4), Part.BACKGROUND) if scene_object else (0.0, Part.UNNAMED_OBJECT)
        rasterizer.draw(sample_distractor_object(rng, library, center_m, depth_offset_m, part))
    image = _shade_scene(rng, library, rasterizer, tone, 0.15 if scene_object else 0.4, wall_probability=0.06)
    label = ObjectLabel(scene_object.object.name, T_cam_obj, False) if scene_object else None
    return Sample(image, source, rasterizer.K, {}, label, rasterizer.parts)


def _shade_scene(
    rng: Generator,
    library: BackgroundLibrary,
    rasterizer: Rasterizer,
    tone: ndarray,
    body_probability: float,
    wall_probability: float,
) -> ndarray:
    has_body, lighting = rng.random() < body_probability, sample_wild_lighting(rng)
    size_px = len(rasterizer.parts)
    background = distractors.sample_wild_background(rng, library, size_px, tone, has_body, wall_probability)
    return rasterizer.shade(shade_background(rng, background, rasterizer.parts > 0, lighting), lighting)
