"""From the network's outputs to poses in the image's camera, in NumPy."""

lazy from lcp_lab.inference.postprocess.box_fit import (
    compute_projected_box,
    fit_rotation_to_box,
    fit_translation_to_box,
)
lazy from lcp_lab.inference.postprocess.camera import CameraModel
lazy from lcp_lab.inference.postprocess.config import PostprocessConfig
lazy from lcp_lab.inference.postprocess.hand_length import compute_hand_length_m
lazy from lcp_lab.inference.postprocess.hands import HandCandidate
lazy from lcp_lab.inference.postprocess.inverse_kinematics import refine_hand_pose
lazy from lcp_lab.inference.postprocess.objects import solve_object_poses
lazy from lcp_lab.inference.postprocess.region import CropRegion
lazy from lcp_lab.inference.postprocess.result import HandResult, LayerAttention, ObjectResult, Result
lazy from lcp_lab.inference.postprocess.robust_pnp import solve_pnp_irls
lazy from lcp_lab.inference.postprocess.translation import solve_translation

__all__ = [
    "CameraModel",
    "CropRegion",
    "HandCandidate",
    "HandResult",
    "LayerAttention",
    "ObjectResult",
    "PostprocessConfig",
    "Result",
    "compute_hand_length_m",
    "compute_projected_box",
    "fit_rotation_to_box",
    "fit_translation_to_box",
    "refine_hand_pose",
    "solve_object_poses",
    "solve_pnp_irls",
    "solve_translation",
]
