"""Decode the object branch's outputs into the image's pixels, and solve the object's pose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.special import softmax

from data_prep.crop_config import CropConfig
from lcp_core.geometry.boxes import compute_bounding_box
from lcp_core.geometry.camera import project_points, transform_points
from lcp_core.geometry.crop import Crop
from lcp_core.geometry.pnp import solve_pnp
from lcp_core.objects import MIRRORED_KEYPOINTS, RigidObject
from lcp_lab.inference.postprocess.box_fit import fit_rotation_to_box, fit_translation_to_box
from lcp_lab.inference.postprocess.config import PostprocessConfig
from lcp_lab.inference.postprocess.consensus import (
    DenseCorrespondences,
    compute_consensus_pose,
    decode_dense_correspondences,
    solve_dense_pose,
)
from lcp_lab.inference.postprocess.region import CropRegion
from lcp_lab.inference.postprocess.result import ObjectResult
from lcp_lab.inference.postprocess.robust_pnp import compute_inlier_ratio, solve_pnp_irls
from lcp_lab.inference.postprocess.tta import unrotate_points

RANSAC_THRESHOLD_PX, RANSAC_IMAGE_SIZE_PX = 8, 640
"""The RANSAC threshold of the benchmark protocol, and the image size for which it is defined."""


class ObjectKeypoints(NamedTuple):
    """The input of PnP, which saved predictions keep."""

    keypoints_px: Float[ndarray, "21 2"]
    inlier_px: float


@dataclass(frozen=True)
class ObjectCandidate:
    """The network's prediction for one object, before PnP."""

    region: CropRegion
    keypoints_px: Float[ndarray, "rotation 21 2"]
    """In the image, for each TTA rotation."""
    inlier_px: float
    score: float | None = None
    correspondences: Sequence[DenseCorrespondences] = ()
    """For each TTA rotation, if the network predicts dense maps."""

    @property
    def keypoints(self) -> ObjectKeypoints | None:
        """None with TTA, whose pose is not a function of one set of keypoints."""
        return ObjectKeypoints(self.keypoints_px[0], self.inlier_px) if len(self.keypoints_px) == 1 else None


def decode_object(
    outputs: Mapping[str, ndarray], class_index: int, crop: Crop, region: CropRegion, view: CropConfig
) -> ObjectCandidate:
    """Undo `crop` on the object branch's `outputs`, which have a row for each TTA rotation."""
    (keypoints_px,) = unrotate_points(outputs["points_px"], crop.size_px, len(outputs["points_px"]))
    keypoints_px = crop.to_photo(keypoints_px)[:, MIRRORED_KEYPOINTS if crop.mirrored else slice(None)]
    in_crop = view.object_pose == "pnp-in-crop"
    scale = 1 / crop.zoom if in_crop else max(1, max(region.image.shape) / RANSAC_IMAGE_SIZE_PX)
    candidate = ObjectCandidate(region, keypoints_px, RANSAC_THRESHOLD_PX * scale)
    if "class_logits" not in outputs:
        return candidate
    return replace(
        candidate,
        score=float(softmax(outputs["class_logits"], axis=1)[:, class_index].mean()),
        correspondences=decode_dense_correspondences(outputs["parts"], outputs["object coordinates"], crop),
    )


def solve_object_poses(
    view: CropConfig,
    rigid_object: RigidObject,
    keypoints_px: Float[ndarray, "frame 21 2"],
    K: Float[ndarray, "frame 3 3"],
    inlier_px: Float[ndarray, " frame"],
    box_px: Float[ndarray, "frame 4"],
) -> Float[ndarray, "frame 4 4"]:
    """Return T_cam_obj for each frame of `keypoints_px` by the method `view.object_pose`, or NaN if PnP fails.

    Only the method "boxed" reads `box_px`, and it skips the rows that are NaN.
    """
    if view.object_pose != "boxed":
        frames = zip(keypoints_px, K, inlier_px, strict=True)
        solutions = (solve_pnp(rigid_object.keypoints_m, *frame, refine=False) for frame in frames)
        return np.array([np.full((4, 4), np.nan) if T_cam_obj is None else T_cam_obj for T_cam_obj in solutions])
    poses = solve_pnp_irls(rigid_object.keypoints_m, keypoints_px, K)
    if (has_box := np.isfinite(poses[:, 0, 0] + box_px[:, 0])).any():
        points_m = view.get_object_box_points_m(rigid_object)
        poses[has_box] = fit_translation_to_box(points_m, poses[has_box], box_px[has_box], K[has_box])
    return poses


def solve_objects(
    rigid_object: RigidObject, candidates: Sequence[ObjectCandidate], view: CropConfig, config: PostprocessConfig
) -> list[ObjectResult | None]:
    """Solve the poses of `candidates`, which are one batch of `rigid_object`. A result is None if PnP fails."""
    if candidates[0].keypoints is None:
        poses = np.array([_solve_consensus_pose(rigid_object, x, view, config) for x in candidates])
    else:
        keypoints_px, K = np.array([x.keypoints_px[0] for x in candidates]), np.array([x.region.K for x in candidates])
        inlier_px = np.array([x.inlier_px for x in candidates])
        box_px = np.array([x.region.object_box_px for x in candidates])
        if not config.fit_translation_to_box:
            box_px[:] = np.nan
        poses = solve_object_poses(view, rigid_object, keypoints_px, K, inlier_px, box_px)
    return [
        _finalize_object(rigid_object, candidate, T_cam_obj, view, config) if np.isfinite(T_cam_obj).all() else None
        for candidate, T_cam_obj in zip(candidates, poses, strict=True)
    ]


def make_object_result(
    rigid_object: RigidObject, T_cam_obj: Float[ndarray, "4 4"], K: Float[ndarray, "3 3"], score: float
) -> ObjectResult:
    """Return the result with the keypoints and the mesh of `rigid_object` at `T_cam_obj`."""
    keypoints_px = project_points(transform_points(T_cam_obj, rigid_object.keypoints_m), K)
    vertices_cam_m = transform_points(T_cam_obj, rigid_object.vertices_m)
    return ObjectResult(rigid_object.name, score, keypoints_px, T_cam_obj, vertices_cam_m, rigid_object.faces)


def fit_translation_to_mask(
    view: CropConfig,
    rigid_object: RigidObject,
    T_cam_obj: Float[ndarray, "4 4"],
    mask_px: Float[ndarray, "n 2"],
    K: Float[ndarray, "3 3"],
) -> Float[ndarray, "4 4"]:
    """Translate `T_cam_obj` towards the camera, if necessary, until its projected box contains the points `mask_px`."""
    box_px = compute_bounding_box(np.vstack([view.compute_object_box_points(rigid_object, T_cam_obj, K), mask_px]))
    return fit_translation_to_box(view.get_object_box_points_m(rigid_object), T_cam_obj, box_px, K)


def _solve_consensus_pose(
    rigid_object: RigidObject, candidate: ObjectCandidate, view: CropConfig, config: PostprocessConfig
) -> Float[ndarray, "4 4"]:
    K, box_px = candidate.region.K, candidate.region.object_box_px
    K_by_rotation = np.array([K] * len(candidate.keypoints_px))
    hypotheses = list(solve_pnp_irls(rigid_object.keypoints_m, candidate.keypoints_px, K_by_rotation))
    if config.dense_correspondences:
        hypotheses += [solve_dense_pose(rigid_object, x, K) for x in candidate.correspondences]
    T_cam_obj = compute_consensus_pose(rigid_object, np.array(hypotheses), config)
    if view.object_pose != "boxed" or not config.fit_translation_to_box or np.isnan(T_cam_obj[0, 0] + box_px[0]):
        return T_cam_obj
    points_m = view.get_object_box_points_m(rigid_object)
    if config.fit_rotation_to_box:
        return fit_rotation_to_box(points_m, T_cam_obj, box_px, K, config)
    return fit_translation_to_box(points_m, T_cam_obj, box_px, K)


def _finalize_object(
    rigid_object: RigidObject,
    candidate: ObjectCandidate,
    T_cam_obj: Float[ndarray, "4 4"],
    view: CropConfig,
    config: PostprocessConfig,
) -> ObjectResult:
    region = candidate.region
    if config.fit_translation_to_mask and candidate.correspondences and not region.has_object_box:
        mask_px = candidate.correspondences[0].cells_px
        T_cam_obj = fit_translation_to_mask(view, rigid_object, T_cam_obj, mask_px, region.K)
    if candidate.score is not None:
        return make_object_result(rigid_object, T_cam_obj, region.K, candidate.score)
    result = make_object_result(rigid_object, T_cam_obj, region.K, np.nan)
    return replace(result, score=compute_inlier_ratio(candidate.keypoints_px[0], result.keypoints_px))
