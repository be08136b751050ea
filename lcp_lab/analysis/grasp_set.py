"""`GraspSet`: labeled hand-object samples in memory, with the models that convert their labels to meshes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray

from data_prep.render import Rasterizer, RenderMesh
from data_prep.sample import HandLabel, Part, Sample
from lcp_core.geometry.camera import transform_points
from lcp_core.hand.joints import Side
from lcp_core.hand.model import HandModel
from lcp_core.objects import RigidObject
from lcp_lab.evaluation.evaluate import score_samples
from lcp_lab.evaluation.protocols import compute_target_hand
from lcp_lab.inference.estimator import Estimator
from lcp_lab.viz.meshes import HAND_RGB, OBJECT_RGB, Mesh


def get_single_hand(sample: Sample) -> tuple[Side, HandLabel]:
    """Return the side and the label of the hand in `sample`, which must have exactly one."""
    ((side, hand),) = sample.hands.items()
    return side, hand


@dataclass(frozen=True)
class GraspSet:
    """Samples that each have one object, and one hand with all its joints and a pose or a mesh."""

    samples: Sequence[Sample]
    hand_models: Mapping[Side, HandModel]
    objects: dict[str, RigidObject]
    origin: str
    """For captions, such as "synthetic classroom"."""

    def __str__(self) -> str:
        return f"{len(self.samples)} {self.origin} samples"

    def build_object_mesh(self, name: str, T_cam_obj: Float[ndarray, "4 4"]) -> Mesh:
        """Return the mesh of object `name` at the pose `T_cam_obj`."""
        rigid_object = self.objects[name]
        return Mesh(name, transform_points(T_cam_obj, rigid_object.vertices_m), rigid_object.faces, OBJECT_RGB)

    def build_target_meshes(self, sample: Sample) -> list[Mesh]:
        """Return the ground-truth meshes of `sample`: the hand, then the object."""
        assert sample.object is not None
        side, hand = get_single_hand(sample)
        hand_model = self.hand_models[side]
        vertices_cam_m = np.asarray(compute_target_hand(hand, hand_model).vertices_cam_m)
        return [
            Mesh(f"{side} hand", vertices_cam_m, hand_model.faces.numpy(), HAND_RGB),
            self.build_object_mesh(sample.object.name, sample.object.T_cam_obj),
        ]

    def _render_depths_m(self, sample: Sample) -> list[Float[ndarray, "height width"]]:
        rasterizer = Rasterizer(sample.K, *sample.image.shape[:2])
        return [
            rasterizer.render_depth([RenderMesh(mesh.vertices_cam_m, mesh.faces, np.ones(3))])
            for mesh in self.build_target_meshes(sample)
        ]

    def compute_occlusion(self, sample: Sample) -> float:
        """Return the fraction of the hand's silhouette that the object occludes; 0 for a hand outside the image."""
        hand_depth_m, object_depth_m = self._render_depths_m(sample)
        silhouette = np.isfinite(hand_depth_m)
        return float((silhouette & (object_depth_m < hand_depth_m)).sum() / max(1, silhouette.sum()))

    def get_part_mask(self, sample: Sample) -> UInt8[ndarray, "height width"]:
        """Return the part mask of `sample`. If it has none, render one from its labels, which have no forearm."""
        if sample.parts is not None:
            return sample.parts
        hand_depth_m, object_depth_m = self._render_depths_m(sample)
        nearest_part = np.where(object_depth_m < hand_depth_m, Part.OBJECT, Part.from_side(get_single_hand(sample)[0]))
        is_foreground = np.isfinite(np.minimum(hand_depth_m, object_depth_m))
        return np.where(is_foreground, nearest_part, Part.BACKGROUND).astype(np.uint8)

    def replace_images(self, images: Sequence[UInt8[ndarray, "height width 3"]]) -> Self:
        """Return a copy whose samples have `images` and the same labels."""
        samples = [replace(sample, image=image) for sample, image in zip(self.samples, images, strict=True)]
        return replace(self, samples=samples)

    def compute_mpjpe_mm(self, estimator: Estimator) -> Float[ndarray, " sample"]:
        """Return the MPJPE of `estimator` on each sample, given the ground-truth boxes."""
        errors = score_samples(estimator, self.samples, self.objects)
        return np.array([entry.hand.mpjpe_mm if entry.hand else np.nan for entry in errors])
