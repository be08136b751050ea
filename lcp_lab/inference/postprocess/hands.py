"""Decode a hand branch's outputs into the image's camera frame, and solve the hand's mesh and translation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.transform import Rotation
from scipy.special import expit, logit

from lcp_core.extensions.numpy_skinning import skin_hand
from lcp_core.geometry.boxes import HAND_BOX_SCALE, compute_bounding_box
from lcp_core.geometry.camera import MIRROR_X, project_points
from lcp_core.geometry.crop import Crop
from lcp_core.hand.joints import Side
from lcp_core.hand.model import R_RIGHT_SIDE, HandModel
from lcp_lab.inference.postprocess.config import PostprocessConfig
from lcp_lab.inference.postprocess.inverse_kinematics import refine_hand_pose
from lcp_lab.inference.postprocess.region import CropRegion
from lcp_lab.inference.postprocess.result import HandResult
from lcp_lab.inference.postprocess.robust_pnp import compute_inlier_ratio
from lcp_lab.inference.postprocess.translation import solve_translation

MAX_LOGIT = 30
"""Logits are clipped to this magnitude, so that `logit` can invert every probability."""


@dataclass(frozen=True)
class HandCandidate:
    """The network's prediction for one hand, before skinning. Box refinement, NMS and tracking need no more."""

    region: CropRegion
    side: Side
    rotations: Float[ndarray, "16 3 3"]
    shape: Float[ndarray, " 10"]
    joints_px: Float[ndarray, "point 2"]
    """The predicted 2D joints in the image. The ablation without them has the two corners of their box."""
    joint_confidence: Float[ndarray, " 21"] | None = None
    score: float | None = None
    side_score: float | None = None
    """As in `HandResult`. These three are None if the network does not predict them."""


def decode_hand(outputs: Mapping[str, ndarray], branch: str, crop: Crop, region: CropRegion) -> HandCandidate:
    """Undo `crop` on one row of the `outputs` of `branch`, which is "hand" or, for two hands, a side."""
    branch_side: Side = "left" if branch == "left" else "right"
    R_pose_cam = R_RIGHT_SIDE[branch_side] @ crop.R_crop_cam
    mirror = MIRROR_X if np.linalg.det(R_pose_cam) < 0 else np.eye(3)
    rotations = mirror @ outputs["rotations"] @ mirror
    rotations[0] = R_pose_cam.T @ mirror @ rotations[0]
    if "points_px" in outputs:
        joints_px = crop.to_photo(outputs["points_px"])
    else:
        joints_px = compute_bounding_box(region.box_points_px[branch], 1 / HAND_BOX_SCALE).reshape(2, 2)
    candidate = HandCandidate(region, "left" if crop.mirrored else branch_side, rotations, outputs["shape"], joints_px)
    if "class_logits" not in outputs:
        return candidate
    right_logit, left_logit, no_hand_logit = outputs["class_logits"]
    score, side_score = (
        float(expit(min(max(x, -MAX_LOGIT), MAX_LOGIT)))
        for x in (np.logaddexp(right_logit, left_logit) - no_hand_logit, right_logit - left_logit)
    )
    return replace(
        candidate,
        joint_confidence=expit(outputs["confidence_logits"]),
        score=score if region.hand_score is None else region.hand_score,
        side_score=side_score if region.side_score is None else region.side_score,
    )


def select_side(right: HandCandidate, left: HandCandidate) -> HandCandidate:
    """Return the candidate whose crop more likely shows a right hand. Its `side_score` combines both crops."""
    rejected_hand, selected_hand = sorted((right, left), key=lambda x: x.side_score or 0)
    return replace(
        selected_hand, side_score=float(expit((logit(selected_hand.side_score) - logit(rejected_hand.side_score)) / 2))
    )


def solve_hands(model: HandModel, candidates: Sequence[HandCandidate], config: PostprocessConfig) -> list[HandResult]:
    """Skin `candidates`, which have the side of `model`, and fit them to their 2D joints."""
    rotations = Rotation.from_matrix(np.concatenate([x.rotations for x in candidates]), assume_valid=True)
    pose_rad, shape = rotations.as_rotvec().reshape(-1, 16, 3), np.array([x.shape for x in candidates])
    predicted_px, K = np.array([x.joints_px for x in candidates]), np.array([x.region.K for x in candidates])
    has_confidence = candidates[0].joint_confidence is not None
    confidence = np.array([x.joint_confidence for x in candidates]) if has_confidence else None
    use_ik = has_confidence and config.inverse_kinematics
    vertices_m, joints_m = skin_hand(model, rotations.as_matrix(), shape, full_mesh=not use_ik)
    if predicted_px.shape[1] == 2:  # box corners: stretch the 3D joints' orthographic projection to that box
        planar_m = joints_m[..., :2] - joints_m[..., :2].min(1, keepdims=True)
        min_px, max_px = predicted_px[:, :1], predicted_px[:, 1:]
        predicted_px = min_px + planar_m / planar_m.max(1, keepdims=True) * (max_px - min_px)
    translation_m = solve_translation(joints_m, predicted_px, K, confidence)
    if use_ik and confidence is not None:
        rows = zip(pose_rad, joints_m + translation_m[:, None], predicted_px, confidence, K, strict=True)
        pose_rad = np.array([refine_hand_pose(*row, config) for row in rows])
        vertices_m, joints_m = skin_hand(model, Rotation.from_rotvec(pose_rad.reshape(-1, 3)).as_matrix(), shape)
        translation_m = solve_translation(joints_m, predicted_px, K, confidence)
    joints_cam_m = np.add(joints_m, translation_m[:, None], order="C")  # OpenCV requires C order
    joints_px, faces = project_points(joints_cam_m, K), model.faces.numpy()
    return [
        HandResult(
            side=candidate.side,
            score=compute_inlier_ratio(predicted_px[i], joints_px[i]) if candidate.score is None else candidate.score,
            side_score=candidate.side_score,
            joint_confidence=candidate.joint_confidence,
            joints_px=joints_px[i],
            joints_cam_m=joints_cam_m[i],
            pose_rad=pose_rad[i],
            shape=shape[i],
            translation_m=translation_m[i],
            vertices_cam_m=np.add(vertices_m[i], translation_m[i], order="C"),
            faces=faces,
        )
        for i, candidate in enumerate(candidates)
    ]
