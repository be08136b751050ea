"""The general task: one hand, usually with an object, in front of clutter. It is the synthetic benchmark."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from data_prep.render import Rasterizer, transform_meshes
from data_prep.sample import Part, Sample
from data_prep.synthetic import scene
from data_prep.synthetic.appearance.backgrounds import sample_background
from data_prep.synthetic.appearance.clothing import build_arm_meshes
from data_prep.synthetic.appearance.lighting import sample_lighting
from data_prep.synthetic.appearance.materials import build_object_meshes
from data_prep.synthetic.appearance.skin import sample_skin_tone
from data_prep.synthetic.distractors import sample_clutter
from data_prep.synthetic.objects.catalog import OBJECT_NAMES, SceneObject, sample_object, sample_unnamed_object
from data_prep.synthetic.sampling import sample_categorical, sample_rotation, sample_uniform
from lcp_core.geometry.camera import transform_points
from lcp_core.hand.joints import SIDES

ACTIVITY_PROBABILITIES: dict[scene.Activity, float] = {
    "holding": 0.62,
    "reaching": 0.06,
    "holding unnamed": 0.12,
    "free": 0.2,
}


@dataclass(frozen=True)
class RasterizedView:
    """One view of a subject, before clutter and shading."""

    rasterizer: Rasterizer
    T_cam_hand: ndarray
    hand_visible_fraction: float
    object_visible_fraction: float

    @property
    def is_visible(self) -> bool:
        return min(self.hand_visible_fraction, self.object_visible_fraction) >= scene.MIN_VISIBLE_FRACTION


def render_general_sample(
    seed: int, index: int, size_px: int = scene.DEFAULT_SIZE_PX, objects: tuple[str | SceneObject, ...] = OBJECT_NAMES
) -> Sample:
    """Render sample `index`, which depends only on the arguments."""
    rng = np.random.default_rng([seed, index])
    side, activity = sample_uniform(rng, SIDES), sample_categorical(rng, ACTIVITY_PROBABILITIES)
    scene_object = sample_object(rng, objects) if activity in scene.LABELED_OBJECT_ACTIVITIES else None
    if activity == "holding unnamed":
        scene_object = sample_unnamed_object(rng)
    tone, subject = sample_skin_tone(rng), scene.sample_subject(rng, activity, scene_object, side)
    while True:
        view = rasterize_view(rng, subject, tone, scene.sample_view_direction(rng), sample_rotation(rng, side), size_px)
        if view.is_visible:
            return shade_and_label(rng, subject, tone, view, f"synthetic/{seed}/{index}")


def rasterize_view(
    rng: Generator,
    subject: scene.Subject,
    tone: ndarray,
    direction: ndarray,
    R_view_hand: ndarray,
    size_px: int,
    material_rng: Generator | None = None,
) -> RasterizedView:
    """Rasterize `subject` with the camera of `sample_camera`. `material_rng` replaces `rng` for the object's colors."""
    T_cam_hand, K = scene.sample_camera(rng, subject.framing_points_m, direction, R_view_hand, size_px)
    arm_meshes, object_meshes = (
        build_arm_meshes(rng, subject.arm, T_cam_hand, tone, subject.hand_part, Part.FOREARM),
        [],
    )
    if subject.scene_object:
        object_meshes = build_object_meshes(material_rng or rng, subject.scene_object, subject.object_part)
        object_meshes = transform_meshes(T_cam_hand @ subject.T_hand_obj, object_meshes)
    rasterizer = Rasterizer(K, size_px, size_px)
    rasterizer.draw(arm_meshes + object_meshes)
    return RasterizedView(
        rasterizer,
        T_cam_hand,
        scene.compute_hand_visible_fraction(rasterizer, subject.hand_part, arm_meshes),
        scene.compute_visible_fraction(rasterizer, subject.object_part, object_meshes),
    )


def shade_with_clutter(
    rng: Generator, rasterizer: Rasterizer, center_m: ndarray, tone: ndarray, clutter_hand_part: Part = Part.BACKGROUND
) -> ndarray:
    """Draw clutter behind `center_m` into `rasterizer`, and return its image with a random background and lighting."""
    rasterizer.draw(sample_clutter(rng, center_m, tone, clutter_hand_part))
    return rasterizer.shade(sample_background(rng, len(rasterizer.parts), tone), sample_lighting(rng))


def shade_and_label(
    rng: Generator,
    subject: scene.Subject,
    tone: ndarray,
    view: RasterizedView,
    source: str,
    clutter_hand_part: Part = Part.BACKGROUND,
) -> Sample:
    """Return the sample of `view`. A hand in the clutter has the value `clutter_hand_part` in the part mask."""
    center_m = transform_points(view.T_cam_hand, subject.arm.joints_m).mean(0)
    image = shade_with_clutter(rng, view.rasterizer, center_m, tone, clutter_hand_part)
    return scene.make_sample(image, source, view.rasterizer, subject, view.T_cam_hand)
