"""Resolve the scale ambiguity between a small, near hand and a large, far one by a measured hand length."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from lcp_core.errors import InputError
from lcp_core.geometry.camera import project_points
from lcp_core.hand.joints import JOINT_NAMES
from lcp_core.hand.model import HandModel
from lcp_lab.inference.postprocess.result import HandResult

MIN_LENGTH_M, MAX_LENGTH_M = 0.08, 0.30
MIDDLE_FINGER_CHAIN = [index for index, name in enumerate(JOINT_NAMES) if name.startswith(("wrist", "middle"))]


def compute_hand_length_m(joints_m: Float[ndarray, "21 3"]) -> float:
    """Return the summed bone lengths from the wrist to the middle fingertip: the length of the flat hand."""
    return float(np.linalg.norm(np.diff(joints_m[MIDDLE_FINGER_CHAIN], axis=0), axis=1).sum())


def validate_hand_length(hand_length_m: float | None) -> None:
    """Raise `InputError` if `hand_length_m` is outside the range of human hands."""
    if hand_length_m is not None and not MIN_LENGTH_M <= hand_length_m <= MAX_LENGTH_M:
        raise InputError(
            f"the hand length must be in meters, from {MIN_LENGTH_M} to {MAX_LENGTH_M}, not {hand_length_m}: "
            "18.5 cm is 0.185"
        )


def scale_hand_to_length[H: HandResult](hand: H, model: HandModel, K: Float[ndarray, "3 3"], hand_length_m: float) -> H:
    """Scale `hand` about the camera's center to `hand_length_m`, which preserves its projection.

    The scale is applied through `shape`, so that pose, shape and translation still reproduce the mesh.
    """
    template_m, shape_dirs_m, wrist_regressor = (
        x.double().numpy() for x in (model.template_m, model.shape_dirs_m, model.joint_regressor[0])
    )
    template_m = template_m - wrist_regressor @ template_m
    shape_dirs_m = shape_dirs_m - np.tensordot(wrist_regressor, shape_dirs_m, 1)
    scale_direction = np.linalg.lstsq(shape_dirs_m.reshape(-1, 10), (template_m + shape_dirs_m @ hand.shape).ravel())[0]
    shape, joints_m, initial_length_m = hand.shape, hand.joints_cam_m, compute_hand_length_m(hand.joints_cam_m)
    for _ in range(3):  # the shape space contains a uniform scaling only approximately
        shape = shape + scale_direction * (hand_length_m - compute_hand_length_m(joints_m)) / initial_length_m
        vertices_m, joints_m = (x.double().numpy() for x in model.pose(hand.pose_rad, shape))
    translation_m = hand.joints_cam_m.mean(0) * hand_length_m / initial_length_m - joints_m.mean(0)
    return replace(
        hand,
        shape=shape,
        translation_m=translation_m,
        joints_cam_m=joints_m + translation_m,
        joints_px=project_points(joints_m + translation_m, K),
        vertices_cam_m=vertices_m + translation_m,
    )
