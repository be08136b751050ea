"""The scenes task: an uncropped image, in which a small hand is attached to an arm and a body."""

import os
from pathlib import Path

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from data_prep.render import Rasterizer, transform_meshes
from data_prep.sample import Part, Sample
from data_prep.synthetic import scene
from data_prep.synthetic.appearance.backgrounds import BackgroundLibrary, get_background_library
from data_prep.synthetic.appearance.bodies import build_body_mesh
from data_prep.synthetic.appearance.clothing import build_wild_arm_meshes
from data_prep.synthetic.appearance.lighting import sample_wild_lighting
from data_prep.synthetic.appearance.materials import build_wild_object_meshes
from data_prep.synthetic.appearance.skin import sample_wild_skin_tone
from data_prep.synthetic.distractors import sample_distractor_object, sample_wild_background
from data_prep.synthetic.objects.catalog import OBJECT_NAMES, RING_VERTEX_COUNT, SceneObject, sample_object
from data_prep.synthetic.sampling import sample_rotation
from data_prep.synthetic.tasks.wild import VIEWS_PER_POSE, get_posed_content
from lcp_core.geometry.camera import make_intrinsics, make_transform, project_points, transform_points, unproject

BODY_PROBABILITY, GLOVE_PROBABILITY, LOW_LIGHT_PROBABILITY = 0.8, 0.22, 0.15
HAND_FRACTION_RANGE = (0.11, 0.45)
"""The length of a flat hand, as a fraction of the image's side."""
HAND_LENGTH_M = 0.18
MIN_HAND_VISIBLE_FRACTION = 0.4
MAX_ROTATION_ATTEMPTS = 240


def render_whole_scene(
    seed: int,
    index: int,
    size_px: int = scene.DEFAULT_SIZE_PX,
    objects: tuple[str | SceneObject, ...] = OBJECT_NAMES,
    backgrounds: str | os.PathLike | None = None,
) -> Sample:
    """Render sample `index`, which depends only on the arguments. About one sample in six has no hand."""
    rng, source = np.random.default_rng([seed, index, 12]), f"scenes/{seed}/{index}"
    library = get_background_library(None if backgrounds is None else Path(backgrounds))
    subject = get_posed_content(seed, index // VIEWS_PER_POSE, tuple(objects), False).subject
    focal_px, tone = size_px * rng.uniform(0.9, 2.0), sample_wild_skin_tone(rng)
    K = make_intrinsics(focal_px, focal_px, (size_px - 1) / 2, (size_px - 1) / 2)
    depth_m = focal_px * HAND_LENGTH_M / (size_px * np.exp(rng.uniform(*np.log(HAND_FRACTION_RANGE))))
    center_m = depth_m * unproject(size_px * rng.uniform(0.25, 0.75, (1, 2)), K)[0]
    if subject:
        rasterizer, T_cam_hand = _rasterize_person(rng, library, subject, tone, center_m, K, size_px)
    else:
        rasterizer = Rasterizer(K, size_px, size_px, high_quality=True)
    for _ in range(rng.integers(7)):
        position_m = (depth_m + rng.uniform(0.2, 0.6)) * unproject(size_px * rng.random((1, 2)), K)[0]
        if rng.random() < 0.5:
            rasterizer.draw(sample_distractor_object(rng, library, position_m, 0, Part.UNNAMED_OBJECT))
        else:
            meshes = build_wild_object_meshes(rng, library, sample_object(rng, objects), Part.UNNAMED_OBJECT)
            rasterizer.draw([mesh.apply_transform(make_transform(sample_rotation(rng), position_m)) for mesh in meshes])
    background = sample_wild_background(rng, library, size_px, tone, rng.random() < (0.15 if subject else 0.6), 0.1)
    image = rasterizer.shade(background, sample_wild_lighting(rng))
    if rng.random() < LOW_LIGHT_PROBABILITY:
        noisy_image = image * rng.uniform(0.15, 0.5) + rng.normal(0, rng.uniform(1, 4), image.shape)
        image = noisy_image.clip(0, 255).astype(np.uint8)
    if subject:
        return scene.make_sample(image, source, rasterizer, subject, T_cam_hand)
    return Sample(image, source, K, {}, None, rasterizer.parts)


def _rasterize_person(
    rng: Generator,
    library: BackgroundLibrary,
    subject: scene.Subject,
    tone: ndarray,
    center_m: ndarray,
    K: ndarray,
    size_px: int,
) -> tuple[Rasterizer, ndarray]:
    """Rasterize `subject` at `center_m`, rotated so that the hand is visible. Return it with `T_cam_hand`."""
    hand_part, object_meshes = subject.hand_part, []
    arm_meshes = build_wild_arm_meshes(rng, library, subject.arm, tone, hand_part, Part.FOREARM, GLOVE_PROBABILITY)
    if subject.scene_object:
        object_meshes = build_wild_object_meshes(rng, library, subject.scene_object, subject.object_part)
    has_body = rng.random() < BODY_PROBABILITY
    for _ in range(MAX_ROTATION_ATTEMPTS):
        R = sample_rotation(rng, subject.side)
        T_cam_hand = make_transform(R, center_m - R @ subject.arm.joints_m.mean(0))
        shoulder_m = transform_points(T_cam_hand, arm_meshes[-1].vertices_m[:RING_VERTEX_COUNT]).mean(0)
        joints_px = project_points(transform_points(T_cam_hand, subject.arm.joints_m), K)
        if shoulder_m[2] < 0.7 * center_m[2] or joints_px.min() < 1 or joints_px.max() > size_px - 2:
            continue
        rasterizer = Rasterizer(K, size_px, size_px, high_quality=True)
        arm_cam = transform_meshes(T_cam_hand, arm_meshes)
        rasterizer.draw(arm_cam + transform_meshes(T_cam_hand @ subject.T_hand_obj, object_meshes))
        if has_body:
            rasterizer.draw([build_body_mesh(rng, tone, shoulder_m, center_m, subject.side == "left")])
        if scene.compute_hand_visible_fraction(rasterizer, hand_part, arm_cam) >= MIN_HAND_VISIBLE_FRACTION:
            return rasterizer, T_cam_hand
    return _rasterize_person(rng, library, subject, tone, center_m * [0.5, 0.5, 1.1], K, size_px)
