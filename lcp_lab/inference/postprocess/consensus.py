"""Merge an object's pose hypotheses. Each TTA rotation gives one from its keypoints and one from its dense map."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from data_prep.sample import Part
from lcp_core.geometry.camera import compute_nearest_rotation, make_transform, transform_points
from lcp_core.geometry.crop import Crop
from lcp_core.objects import RigidObject
from lcp_lab.inference.postprocess.config import PostprocessConfig
from lcp_lab.inference.postprocess.robust_pnp import solve_pnp_irls
from lcp_lab.inference.postprocess.tta import unrotate_points


class DenseCorrespondences(NamedTuple):
    """2D-3D correspondences for the feature map cells that LCP+ segments as the object."""

    cells_px: Float[ndarray, "n 2"]
    """The cells' centers in the image."""
    coordinates: Float[ndarray, "n 3"]
    """Object coordinates, normalized so that the object's 3D box spans -1 to 1."""


def decode_dense_correspondences(
    part_logits: Float[ndarray, "rotation part cell cell"],
    coordinates: Float[ndarray, "rotation 3 cell cell"],
    crop: Crop,
) -> list[DenseCorrespondences]:
    """Return the correspondences of each TTA rotation of `crop`."""
    rotation_count, _, cell_count, _ = part_logits.shape
    axis_px = (np.arange(cell_count) + 0.5) * crop.size_px / cell_count - 0.5
    centers_px = np.dstack(np.meshgrid(axis_px, axis_px)).reshape(-1, 2)
    (centers_px,) = crop.to_photo(
        unrotate_points(np.array([centers_px] * rotation_count), crop.size_px, rotation_count)
    )
    masks = part_logits.argmax(1).reshape(rotation_count, -1) == Part.OBJECT
    points = coordinates.reshape(rotation_count, 3, -1).mT
    return [DenseCorrespondences(centers_px[i, mask], points[i, mask].astype(float)) for i, mask in enumerate(masks)]


def solve_dense_pose(
    rigid_object: RigidObject, correspondences: DenseCorrespondences, K: Float[ndarray, "3 3"]
) -> Float[ndarray, "4 4"]:
    """Return T_cam_obj from `correspondences`, or NaN if they are too few."""
    center_m, corner_m = rigid_object.keypoints_m[[20, 7]]
    points_obj_m = center_m + correspondences.coordinates * (corner_m - center_m)
    return solve_pnp_irls(points_obj_m, correspondences.cells_px[None], K[None])[0]


def compute_consensus_pose(
    rigid_object: RigidObject,
    hypotheses: Float[ndarray, "hypothesis 4 4"],
    config: PostprocessConfig = PostprocessConfig(),
) -> Float[ndarray, "4 4"]:
    """Return the mean of the finite `hypotheses`, weighted by their angle to the mode, or NaN if there is none.

    An unweighted mean would fail: hypotheses may differ by a symmetry, and one may confuse front and back.
    """
    if not len(hypotheses := hypotheses[np.isfinite(hypotheses).all((1, 2))]):
        return np.full((4, 4), np.nan)
    equivalents, center_m = hypotheses[:, None] @ rigid_object.symmetries, rigid_object.keypoints_m[20]
    cosines = (np.einsum("aij,bsij->abs", hypotheses[:, :3, :3], equivalents[..., :3, :3]) - 1) / 2
    weights = np.exp((cosines.max(2) - 1) / config.consensus_std_rad**2)
    mode = weights.sum(1).argmax()
    mean = np.average(equivalents[np.arange(len(hypotheses)), cosines[mode].argmax(1)], axis=0, weights=weights[mode])
    R = compute_nearest_rotation(mean[:3, :3])
    return make_transform(R, transform_points(mean, center_m[None])[0] - R @ center_m)
