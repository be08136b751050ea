"""The stages that the tasks share: pose a hand and an object, sample a camera, measure occlusion, and label."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from data_prep.render import Rasterizer, RenderMesh
from data_prep.sample import HandLabel, ObjectLabel, Part, Sample
from data_prep.synthetic.hand.arm import Arm, bend_wrist, is_forearm_collision_free, pose_arm
from data_prep.synthetic.hand.gestures import sample_gesture
from data_prep.synthetic.hand.grasps import sample_grasp, sample_pregrasp
from data_prep.synthetic.hand.kinematics import build_skeleton, sample_hand_shape
from data_prep.synthetic.objects.catalog import SceneObject
from lcp_core.geometry.boxes import compute_bounding_box
from lcp_core.geometry.camera import (
    compute_look_at_rotation,
    make_intrinsics,
    make_transform,
    project_points,
    transform_points,
)
from lcp_core.hand.joints import Side
from lcp_core.hand.model import rotate_pose

type Activity = Literal["holding", "reaching", "holding unnamed", "free"]

LABELED_OBJECT_ACTIVITIES = ("holding", "reaching")
DEFAULT_SIZE_PX = 192
MAX_CUSTOM_GRASP_ATTEMPTS = 160
DISTANCE_RANGE_M = (0.35, 1.5)
OFF_AXIS_STD_RAD = 0.2
MIN_VISIBLE_FRACTION = 0.25
"""A view in which less of the hand or of the object is visible is resampled."""
MAX_JOINT_DEPTH_M = np.array([0.04, 0.03, 0.02, 0.016, 0.01, *[0.026, 0.016, 0.014, 0.01] * 4])
"""For each joint, the maximum depth behind the visible skin at which it counts as visible."""


@dataclass(frozen=True)
class Subject:
    """The labeled hand and its object, in the frame of a right hand."""

    activity: Activity
    side: Side
    shape: ndarray
    arm: Arm
    scene_object: SceneObject | None
    T_hand_obj: ndarray

    @property
    def has_labeled_object(self) -> bool:
        return self.activity in LABELED_OBJECT_ACTIVITIES

    @property
    def hand_part(self) -> Part:
        return Part.from_side(self.side)

    @property
    def object_part(self) -> Part:
        return Part.OBJECT if self.has_labeled_object else Part.UNNAMED_OBJECT

    @property
    def framing_points_m(self) -> ndarray:
        """The points that an image must contain: the joints, and the surface of a labeled object."""
        if not (self.scene_object and self.has_labeled_object):
            return self.arm.joints_m
        object_points_m = transform_points(self.T_hand_obj, self.scene_object.object.points_m[:200])
        return np.vstack([self.arm.joints_m, object_points_m])


def sample_subject(rng: Generator, activity: Activity, scene_object: SceneObject | None, side: Side) -> Subject:
    """Return a hand of random shape that grasps or reaches for `scene_object` or, if that is None, gestures."""
    shape = sample_hand_shape(rng)
    skeleton = build_skeleton(shape)
    if scene_object is None:
        arm = bend_wrist(pose_arm(sample_gesture(skeleton, rng), shape), rng)
        return Subject(activity, side, shape, arm, None, np.eye(4))
    sdf, mirror = scene_object.sdf, side == "left"
    if scene_object.custom_sdf:
        grasp = sample_grasp(skeleton, sdf, rng, mirror=mirror, max_attempts=MAX_CUSTOM_GRASP_ATTEMPTS)
        grasp = grasp or sample_grasp(skeleton, sdf, rng, mirror=mirror, require_stable=False)
    else:
        grasp = sample_grasp(skeleton, sdf, rng, mirror=mirror)
    if grasp is None:  # this hand shape is too small for the object
        return sample_subject(rng, activity, scene_object, side)
    if activity == "reaching":
        grasp = sample_pregrasp(skeleton, grasp, sdf, rng)
    straight_arm = pose_arm(grasp.angles, shape)
    bent_arm = bend_wrist(straight_arm, rng)
    arm = bent_arm if is_forearm_collision_free(bent_arm, sdf, grasp.T_obj_hand) else straight_arm
    return Subject(activity, side, shape, arm, scene_object, np.linalg.inv(grasp.T_obj_hand))


def sample_view_direction(rng: Generator) -> ndarray:
    """Return the ray to the subject. The image is a crop of a wider one, so its principal point is off-center."""
    return np.array([*rng.normal(0, OFF_AXIS_STD_RAD, 2).clip(-0.5, 0.5), 1])


def sample_camera(
    rng: Generator, points_m: ndarray, direction: ndarray, R_view_hand: ndarray, size_px: int
) -> tuple[ndarray, ndarray]:
    """Return `T_cam_hand` and `K` for an image that contains `points_m`, which are in the hand's frame.

    `R_view_hand` is the hand's rotation relative to a camera that looks along `direction`.
    """
    R = compute_look_at_rotation(direction).T @ R_view_hand
    center_m = direction * np.exp(rng.uniform(*np.log(DISTANCE_RANGE_M)))
    T_cam_hand = make_transform(R, center_m - R @ (points_m.min(0) + points_m.max(0)) / 2)
    box = compute_bounding_box(project_points(transform_points(T_cam_hand, points_m), np.eye(3)))
    focal_px = size_px / (max(box[2:] - box[:2]) * rng.uniform(1.45, 1.75))
    principal_point_px = size_px * rng.uniform(0.47, 0.53, 2) - focal_px * (box[:2] + box[2:]) / 2
    return T_cam_hand, make_intrinsics(focal_px, focal_px, *principal_point_px)


def compute_visible_fraction(rasterizer: Rasterizer, part: Part, meshes: list[RenderMesh]) -> float:
    """Return the fraction of the silhouette of `meshes` that has the value `part` in the part mask."""
    pixel_count = np.isfinite(rasterizer.render_depth(meshes)).sum()
    return float(np.count_nonzero(rasterizer.parts == int(part)) / pixel_count) if pixel_count else 1.0


def compute_hand_visible_fraction(rasterizer: Rasterizer, hand_part: Part, arm_meshes: list[RenderMesh]) -> float:
    """Return the unoccluded fraction of the hand's silhouette. The first of `arm_meshes` is the skin."""
    skin_mesh = arm_meshes[0]
    hand_mesh = replace(skin_mesh, faces=skin_mesh.faces[np.equal(skin_mesh.part, hand_part)])
    return compute_visible_fraction(rasterizer, hand_part, [hand_mesh])


def make_hand_label(rasterizer: Rasterizer, arm: Arm, shape: ndarray, side: Side, T_cam_hand: ndarray) -> HandLabel:
    """Return the label of `arm` in the camera frame, with each joint's visibility in `rasterizer`."""
    joints_cam_m, pose_rad = transform_points(T_cam_hand, arm.joints_m), rotate_pose(arm.pose_rad, T_cam_hand[:3, :3])
    is_visible = _compute_joint_visibility(rasterizer, joints_cam_m, Part.from_side(side))
    return HandLabel(joints_cam_m, pose_rad, shape, is_visible)


def make_sample(image: ndarray, source: str, rasterizer: Rasterizer, subject: Subject, T_cam_hand: ndarray) -> Sample:
    """Return `image` with the labels of `subject`, and the intrinsics and part mask of `rasterizer`."""
    hand_label, object_label = make_hand_label(rasterizer, subject.arm, subject.shape, subject.side, T_cam_hand), None
    if subject.scene_object and subject.has_labeled_object:
        T_cam_obj = T_cam_hand @ subject.T_hand_obj
        object_label = ObjectLabel(subject.scene_object.object.name, T_cam_obj, subject.activity == "holding")
    return Sample(image, source, rasterizer.K, {subject.side: hand_label}, object_label, rasterizer.parts)


def _compute_joint_visibility(rasterizer: Rasterizer, joints_cam_m: ndarray, hand_part: Part) -> ndarray:
    # A fingertip lies on the silhouette's edge, so it is tested 20% of the way towards its parent joint.
    points = joints_cam_m.copy()
    points[4::4] += 0.2 * (joints_cam_m[3::4] - joints_cam_m[4::4])
    column, row = project_points(points, rasterizer.K).round().astype(int).T
    parts = rasterizer.parts[row, column]
    is_on_skin = (parts == hand_part) | ((parts == Part.FOREARM) & (np.arange(21) == 0))
    return is_on_skin & (points[:, 2] - rasterizer.depth_m[row, column] < MAX_JOINT_DEPTH_M)
