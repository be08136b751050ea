"""Trivial baselines that ignore the image: the mean hand pose and the mean object rotation."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.transform import Rotation

from lcp_core import metrics
from lcp_core.geometry.camera import compute_look_at_rotation, make_transform
from lcp_core.geometry.procrustes import align_procrustes
from lcp_lab.evaluation.object_errors import POSE_CHUNK_SIZE
from lcp_lab.inference.postprocess.box_fit import compute_projected_box, fit_translation_to_box

PROCRUSTES_ITERATION_COUNT = 3


def compute_mean_pose_errors(joints_by_side: Sequence[Float[ndarray, "sample 21 3"]]) -> dict[str, float]:
    """Return the MPJPE and PA-MPJPE of predicting each side's mean over `joints_by_side`.

    The mean is fitted to the scored samples, which favors the baseline. MPJPE uses the plain mean, which collapses
    toward the wrist if the orientations vary. PA-MPJPE therefore uses the generalized Procrustes mean.
    """
    errors_mm, aligned_errors_mm = [], []
    for side_joints in joints_by_side:
        joints = torch.tensor(side_joints)
        errors_mm.append(metrics.mpjpe_mm(joints.mean(0), joints))
        aligned_mean = joints[0]
        for _ in range(PROCRUSTES_ITERATION_COUNT):
            aligned_mean = align_procrustes(joints, aligned_mean.expand_as(joints)).mean(0)
        aligned_errors_mm.append(metrics.pa_mpjpe_mm(aligned_mean.expand_as(joints), joints))
    return {"mpjpe_mm": torch.cat(errors_mm).mean().item(), "pa_mpjpe_mm": torch.cat(aligned_errors_mm).mean().item()}


def compute_mean_rotation_poses(
    box_points_m: Float[ndarray, "n 3"], T_cam_obj: Float[ndarray, "sample 4 4"], K: Float[ndarray, "sample 3 3"]
) -> Float[ndarray, "sample 4 4"]:
    """Return poses with the mean allocentric rotation of `T_cam_obj`, each translated to fit its ground-truth 2D box.

    Their score is what the box alone achieves. The box is that of the projected `box_points_m`.
    """
    R_view_cam = compute_look_at_rotation(T_cam_obj[:, :3, 3])
    R_view_obj = Rotation.from_matrix(R_view_cam @ T_cam_obj[:, :3, :3]).mean().as_matrix()
    poses = make_transform(R_view_cam.mT @ R_view_obj, T_cam_obj[:, :3, 3])
    for start in range(0, len(poses), POSE_CHUNK_SIZE):
        chunk = slice(start, start + POSE_CHUNK_SIZE)
        box_px = compute_projected_box(box_points_m, T_cam_obj[chunk], K[chunk])
        poses[chunk] = fit_translation_to_box(box_points_m, poses[chunk], box_px, K[chunk])
    return poses
