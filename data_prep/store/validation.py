"""Validation of user-supplied labels: units, axes, joint order and array shapes. Each error names the likely cause."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray

from data_prep.io.images import load_rgb
from data_prep.sample import HandLabel, ObjectLabel, Part, Sample
from data_prep.store.shards import BOX_COLUMNS, HAND_SHAPES
from lcp_core.errors import InputError, require_choice
from lcp_core.geometry.boxes import compute_bounding_box
from lcp_core.geometry.camera import make_intrinsics, project_points, transform_points
from lcp_core.hand.joints import BONES, JOINTS_FROM_INTERHAND, JOINTS_FROM_MANO, SIDES, Side
from lcp_core.hand.model import HandModel
from lcp_core.objects import RigidObject

MIN_HAND_SIZE_M, MAX_HAND_SIZE_M = 0.05, 0.35
"""Limits of the largest distance between two joints: from a child's fist to a large open hand."""
MIN_OBJECT_SIZE_M, MAX_OBJECT_SIZE_M = 0.005, 3.0
MAX_CAMERA_DISTANCE_M = 20.0
MIN_2D_JOINTS, MIN_EXTENT_PX = 5, 2
MAX_POSE_RESIDUAL_M = 0.012
"""Mean distance between the labeled joints and the posed model's. InterHand2.6M's fits have about 5 mm."""
MAX_BONE_LENGTH_RESIDUAL = 0.2
"""L1 distance between the labeled and the model's bone lengths, each normalized to sum to 1. Against the open hand,
seven real hands measured 0.07 to 0.14, and at least 0.24 with a wrong joint order."""

_FOREIGN_JOINT_ORDERS = {"MANO's": JOINTS_FROM_MANO, "InterHand2.6M's": JOINTS_FROM_INTERHAND}
_FIELDS_REQUIRING_3D_JOINTS = ("pose_rad", "shape", "translation_m", "vertices_cam_m")


def validate_object(rigid_object: RigidObject) -> None:
    """Raise `InputError` unless the mesh and model points of `rigid_object` have a plausible size in meters."""
    for name, points in (("mesh", rigid_object.vertices_m), ("model points", rigid_object.points_m)):
        points_m = _parse_array(f"the {name} of {rigid_object.name}", points, (-1, 3))
        size_m = np.linalg.norm(np.ptp(points_m, axis=0))
        if not MIN_OBJECT_SIZE_M <= size_m <= MAX_OBJECT_SIZE_M:
            raise InputError(f"{rigid_object.name} is {size_m:.3g} m across: give its {name} in meters")


def validate_sample(sample: Sample, hand_models: Mapping[Any, HandModel], objects: Mapping[str, RigidObject]) -> Sample:
    """Return `sample` with an RGB image and its labels as arrays of the expected shapes, or raise `InputError`."""
    image, K = load_rgb(sample.image), _parse_array("K", sample.K, (3, 3))
    if not np.allclose(K, make_intrinsics(K[0, 0], K[1, 1], K[0, 2], K[1, 2])) or min(K[0, 0], K[1, 1]) < 10:
        raise InputError(f"K must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], in pixels, not {K.tolist()}")
    hands, label = {}, sample.object
    for side, hand in sample.hands.items():
        require_choice("side", side, SIDES)
        hands[side] = _validate_hand(side, hand, hand_models[side], K, image)
    if label:
        require_choice("object", label.name, objects)
        label = _validate_object_label(label, objects[label.name], K, image)
    if not all(isinstance(key, str) and isinstance(value, int | np.integer) for key, value in sample.ids.items()):
        raise InputError(f"ids must map names to integers, not {sample.ids}")
    parts = None if sample.parts is None else _parse_array("parts", sample.parts, image.shape[:2])
    if parts is not None and not np.isin(parts, list(Part)).all():
        raise InputError(f"parts must hold only the values of `Part`, 0 to {max(Part)}")
    parts = None if parts is None else parts.astype(np.uint8)
    boxes: dict[str, Any] = {name: _validate_boxes(name, getattr(sample, name), image) for name in BOX_COLUMNS}
    return replace(sample, image=image, source=str(sample.source), K=K, hands=hands, object=label, parts=parts, **boxes)


def _parse_array(name: str, values: Any, shape: tuple[int, ...], allow_nan: bool = False) -> ndarray:
    """Convert `values` to a finite array of `shape`. Flat arrays and singleton axes are accepted, a transpose isn't."""
    message = f"{name} must be {' × '.join(str(length) if length > 0 else 'n' for length in shape)} finite numbers"
    try:
        squeezed_values = np.asarray(values, float).squeeze()
        array = squeezed_values.reshape(shape)
    except TypeError, ValueError, RuntimeError:
        raise InputError(message) from None
    is_valid = np.isfinite(array) | (allow_nan & np.isnan(array))
    if (squeezed_values.ndim > 1 and squeezed_values.shape != array.shape) or not array.size or not is_valid.all():
        raise InputError(message)
    return array


def _validate_boxes(name: str, values: Any, image: ndarray) -> ndarray | None:
    """Return `values` as an n × 4 array of boxes that overlap `image`, or None if there are none."""
    if values is None or not len(values):
        return None
    boxes_px = _parse_array(name, values, (-1, 4))
    if (boxes_px[:, 2:] <= boxes_px[:, :2]).any() or np.ptp(boxes_px.reshape(-1, 2, 2), axis=1).max() <= MIN_EXTENT_PX:
        raise InputError(f"{name} must be corners X1 Y1 X2 Y2 in pixels, not X Y WIDTH HEIGHT or image fractions")
    if (boxes_px[:, 2:] < 0).any() or (boxes_px[:, :2] > image.shape[1::-1]).any():
        raise InputError(f"{name} lies outside the image: is it in this image's pixels?")
    return boxes_px


def _validate_position(name: str, points_cam_m: ndarray, K: ndarray, image: ndarray) -> None:
    """Raise `InputError` unless `points_cam_m` are in front of the camera, near it, and project close to `image`."""
    if (points_cam_m[:, 2] <= 0).any():
        raise InputError(
            f"{name} is not in front of the camera. Use OpenCV's axes (x right, y down, z forward): "
            "negate y and z of OpenGL coordinates, and add the wrist position to wrist-relative joints"
        )
    if (distance_m := np.linalg.norm(points_cam_m.mean(0))) > MAX_CAMERA_DISTANCE_M:
        raise InputError(f"{name} is {distance_m:.0f} m from the camera: give its position in meters")
    box_px, size_px = compute_bounding_box(project_points(points_cam_m, K)), np.array(image.shape[1::-1])
    if (box_px[2:] < -size_px / 2).any() or (box_px[:2] > 1.5 * size_px).any():
        raise InputError(f"{name} lies far outside the image: is it in the camera frame, and is K for this image?")


def _validate_hand(side: Side, hand: HandLabel, model: HandModel, K: ndarray, image: ndarray) -> HandLabel:
    """Return `hand` with its fields as arrays, after checking them against `model`, `K` and each other."""
    name = f"the {side} hand"
    if np.isnan(_parse_array(f"joints_cam_m of {name}", hand.joints_cam_m, (21, 3), allow_nan=True)).all():
        return _validate_2d_hand(name, hand, image)
    if hand.joints_px is not None:
        raise InputError(f"{name} has both joints_cam_m and joints_px: give one, since K projects the 3D joints")
    arrays = {
        key: _parse_array(f"{key} of {name}", values, HAND_SHAPES[key])
        for key, values in vars(hand).items()
        if values is not None
    }
    hand = HandLabel(**arrays | ({"visible": arrays["visible"] > 0} if "visible" in arrays else {}))
    joints_m = hand.joints_cam_m
    size_m = np.linalg.norm(joints_m[:, None] - joints_m, axis=2).max()
    if not MIN_HAND_SIZE_M <= size_m <= MAX_HAND_SIZE_M:
        raise InputError(f"{name} is {size_m:.3g} m across: give its joints in meters")
    _validate_position(name, joints_m, K, image)
    _validate_joint_order(name, joints_m, model)
    for key in ("vertices_cam_m", "translation_m"):
        if key in arrays and np.linalg.norm(arrays[key] - joints_m[0], axis=-1).mean() > size_m:
            raise InputError(f"{key} of {name} lies far from its joints: give it in meters, in the camera frame")
    if hand.box_px is not None:
        center_px = project_points(joints_m, K).mean(0)
        if (center_px < hand.box_px[:2]).any() or (center_px > hand.box_px[2:]).any():
            raise InputError(f"{name} projects outside its box (X1 Y1 X2 Y2): check K, and that x is right and y down")
    if (hand.pose_rad is None) != (hand.shape is None):
        raise InputError(f"{name} needs both pose_rad and shape, or neither")
    if hand.pose_rad is not None and hand.shape is not None:
        _validate_pose(name, joints_m, model.pose(hand.pose_rad, hand.shape).joints_m.numpy())
    return hand


def _validate_2d_hand(name: str, hand: HandLabel, image: ndarray) -> HandLabel:
    """Return `hand`, which has no 3D joints, with its 2D joints and its box as arrays."""
    for key in _FIELDS_REQUIRING_3D_JOINTS:
        if getattr(hand, key) is not None:
            raise InputError(f"{key} of {name} needs joints_cam_m")
    box_px = None if hand.box_px is None else _parse_array(f"box_px of {name}", hand.box_px, (4,))
    _validate_boxes(f"box_px of {name}", box_px, image)
    if hand.joints_px is None:
        if box_px is None:
            raise InputError(f"{name} has no label: give joints_cam_m, joints_px or box_px")
        return HandLabel(box_px=box_px)
    joints_px = _parse_array(f"joints_px of {name}", hand.joints_px, (21, 2), allow_nan=True)
    joints_px = np.where(np.isnan(joints_px).any(1, keepdims=True), np.nan, joints_px)
    labeled_px = joints_px[np.isfinite(joints_px[:, 0])]
    if len(labeled_px) < MIN_2D_JOINTS:
        raise InputError(f"joints_px of {name} has {len(labeled_px)} labeled joints and needs {MIN_2D_JOINTS}")
    if np.ptp(labeled_px, axis=0).max() <= MIN_EXTENT_PX:
        raise InputError(f"joints_px of {name} must be in pixels, not in fractions of the image")
    if (labeled_px == 0).all(1).sum() > 1:
        raise InputError(f"joints_px of {name} has several joints at (0, 0): mark unlabeled joints with NaN")
    if not ((labeled_px > -1) & (labeled_px < image.shape[1::-1])).all(1).any():
        raise InputError(f"joints_px of {name} lies outside the image: is it (x, y), in this image's pixels?")
    visible = None if hand.visible is None else _parse_array(f"visible of {name}", hand.visible, (21,)) > 0
    return HandLabel(visible=visible, box_px=box_px, joints_px=joints_px)


def _compute_bone_length_fractions(joints_m: ndarray) -> ndarray:
    lengths_m = np.linalg.norm(np.diff(joints_m[list(BONES), :], axis=1), axis=2)
    return lengths_m / lengths_m.sum()


def _validate_joint_order(name: str, joints_m: ndarray, model: HandModel) -> None:
    """Raise `InputError` unless the bone proportions of `joints_m` match the rest pose of `model`."""
    rest_fractions = _compute_bone_length_fractions(model.pose(np.zeros((16, 3)), np.zeros(10)).joints_m.numpy())

    def matches_rest_pose(candidate_m: ndarray) -> bool:
        residual = np.abs(_compute_bone_length_fractions(candidate_m) - rest_fractions).sum()
        return bool(residual < MAX_BONE_LENGTH_RESIDUAL)

    if matches_rest_pose(joints_m):
        return
    matching_orders = (
        f"in {convention} order"
        for convention, order in _FOREIGN_JOINT_ORDERS.items()
        if matches_rest_pose(joints_m[list(order)])
    )
    raise InputError(
        f"the joints of {name} are {next(matching_orders, 'not in the expected order')}: "
        "give the wrist, then thumb to little finger, each from base to tip"
    )


def _validate_pose(name: str, joints_m: ndarray, posed_joints_m: ndarray) -> None:
    """Raise `InputError` unless `joints_m`, relative to the wrist, match the posed model's `posed_joints_m`."""
    relative_m = joints_m - joints_m[0]
    if (residual_m := np.linalg.norm(posed_joints_m - relative_m, axis=1).mean()) <= MAX_POSE_RESIDUAL_M:
        return
    # Orthogonal Procrustes alignment, with reflections, distinguishes a wrong coordinate frame from a wrong pose.
    U, _, Vt = np.linalg.svd(posed_joints_m.T @ relative_m)
    if np.linalg.norm(posed_joints_m @ U @ Vt - relative_m, axis=1).mean() > MAX_POSE_RESIDUAL_M:
        cause = "pose_rad must be full axis-angles, mean pose included, of this hand model (see `mano`) and side"
    elif np.linalg.det(U @ Vt) < 0:
        cause = "they are its mirror image, so an axis is negated or the side is wrong"
    else:
        cause = "they differ by a rotation, so the first row of pose_rad is not in the camera frame"
    raise InputError(f"the joints of {name} lie {1000 * residual_m:.0f} mm from those of its pose: {cause}")


def _validate_object_label(label: ObjectLabel, rigid_object: RigidObject, K: ndarray, image: ndarray) -> ObjectLabel:
    T_cam_obj = _parse_array("T_cam_obj", label.T_cam_obj, (4, 4))
    R = T_cam_obj[:3, :3]
    if not np.allclose(R @ R.T, np.eye(3), atol=1e-3) or np.linalg.det(R) < 0 or (T_cam_obj[3] != (0, 0, 0, 1)).any():
        raise InputError("T_cam_obj must be [[R, t], [0, 0, 0, 1]] with a rotation R, without scale or reflection")
    _validate_position(f"the {label.name}", transform_points(T_cam_obj, rigid_object.keypoints_m), K, image)
    return replace(label, T_cam_obj=T_cam_obj)
