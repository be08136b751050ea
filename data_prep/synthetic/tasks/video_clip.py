"""A synthetic video clip with ground-truth motion, motion blur, gain flicker and sensor noise."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from data_prep.render import Rasterizer, RenderMesh, transform_meshes
from data_prep.sample import HandLabel, ObjectLabel, Part, Sample
from data_prep.synthetic.appearance.backgrounds import sample_background
from data_prep.synthetic.appearance.clothing import build_arm_meshes
from data_prep.synthetic.appearance.lighting import sample_lighting
from data_prep.synthetic.appearance.materials import build_object_meshes
from data_prep.synthetic.appearance.skin import sample_skin_tone
from data_prep.synthetic.hand.arm import Arm, bend_wrist, pose_arm
from data_prep.synthetic.hand.gestures import sample_gesture
from data_prep.synthetic.hand.kinematics import build_skeleton, sample_hand_shape
from data_prep.synthetic.objects.catalog import get_builtin_object
from data_prep.synthetic.scene import sample_subject
from lcp_core.geometry.camera import MIRROR_X, make_intrinsics, make_transform, project_points, transform_points
from lcp_core.hand.joints import Side
from lcp_core.hand.model import rotate_pose

FOCAL_LENGTH_RATIO = 0.8
"""The focal length over the image's width: a webcam's 64° field of view."""
DEPTH_RANGE_M = (0.45, 0.75)
WRIST_MOTION_RANGE_S, FINGER_MOTION_RANGE_S, PAUSE_RANGE_S = (0.5, 1.2), (0.25, 0.6), (0.0, 0.4)
"""The durations of a transition between two keyframes, and of the pause at a keyframe."""
WRIST_ROTATION_STD_DEG = (22, 50, 25)
"""About x, y (the forearm) and z."""
TREMOR_AMPLITUDE_M, TREMOR_HZ = 0.0002, 9
EXIT_DURATION_S = 0.4
EXPOSURE_S = 1 / 100
READ_NOISE_STD, SHOT_NOISE_STD, GAIN_STD = 2.0, 3.5, 0.01
"""The noise in gray levels, with shot noise at full intensity, and the variation of the gain between frames."""


@dataclass(frozen=True)
class SyntheticClip:
    """An iterable of (time in seconds, sample). A frame depends only on these fields and on its time."""

    seed: int
    duration_s: float = 4.0
    frame_rate: float = 30.0
    size_px: tuple[int, int] = (640, 360)
    sides: tuple[Side, ...] = ("right",)
    object: str | None = None
    """A built-in object that the first hand holds, with fixed finger angles."""
    away_s: tuple[float, float] | None = None
    """The interval in which the first hand is outside the image. Exit and reentry each take `EXIT_DURATION_S`."""
    hidden_s: tuple[float, float] | None = None
    """The interval in which the first hand is not rendered, which simulates a sudden full occlusion."""

    def __iter__(self) -> Iterator[tuple[float, Sample]]:
        for time_s in takewhile(lambda x: x < self.duration_s, (index / self.frame_rate for index in count())):
            yield time_s, self.render_frame(time_s)

    @cached_property
    def K(self) -> Float[ndarray, "3 3"]:
        width, height = self.size_px
        focal_px = FOCAL_LENGTH_RATIO * width
        return make_intrinsics(focal_px, focal_px, (width - 1) / 2, (height - 1) / 2)

    def render_frame(self, time_s: float) -> Sample:
        """Render the frame at `time_s`. A hand has a label if any of its joints is inside the image."""
        image, hands, object_label = self._background.copy(), {}, None
        for index, animation in sorted(enumerate(self._animations), key=lambda x: -x[1].compute_pose(time_s)[2, 3]):
            if index == 0 and self.hidden_s and self.hidden_s[0] <= time_s < self.hidden_s[1]:
                continue
            arm, T_cam_hand = animation.compute_arm(time_s), animation.compute_pose(time_s)
            joints_cam_m = transform_points(T_cam_hand, arm.joints_m)
            joints_px = project_points(joints_cam_m, self.K)
            shutter_open_joints_m = transform_points(animation.compute_pose(time_s - EXPOSURE_S), arm.joints_m)
            motion_px = (joints_px - project_points(shutter_open_joints_m, self.K)).mean(0)
            self._composite_meshes(image, animation.build_meshes(arm, T_cam_hand), motion_px)
            if ((joints_px >= 0) & (joints_px < self.size_px)).all(1).any():
                pose_rad = rotate_pose(arm.pose_rad, T_cam_hand[:3, :3])
                hands[animation.side] = HandLabel(joints_cam_m, pose_rad, animation.shape)
                if animation.subject and self.object:
                    object_label = ObjectLabel(self.object, T_cam_hand @ animation.subject.T_hand_obj, held=True)
        rng = np.random.default_rng([self.seed, round(time_s * 1e6), 2])
        return Sample(_add_sensor_noise(image, rng), f"clip/{self.seed}/{time_s:.3f}", self.K, hands, object_label)

    @cached_property
    def _animations(self) -> list[_ArmAnimation]:
        return [_ArmAnimation(self, index) for index in range(len(self.sides))]

    @cached_property
    def _background(self) -> UInt8[ndarray, "height width 3"]:
        (width, height), rng = self.size_px, np.random.default_rng([self.seed, 0])
        return sample_background(rng, max(width, height), self._animations[0].tone)[:height, :width]

    def _composite_meshes(self, image: ndarray, meshes: list[RenderMesh], motion_px: Float[ndarray, " 2"]) -> None:
        """Render `meshes` over `image`, in place, with linear motion blur along `motion_px`."""
        points_m = np.vstack([mesh.vertices_m for mesh in meshes])
        points_px = project_points(points_m[points_m[:, 2] > 0.02], self.K)
        radius_px = int(np.abs(motion_px).max() / 2) + 2
        x1, y1 = (points_px.min(0) - radius_px).clip(0, self.size_px).astype(int)
        x2, y2 = (points_px.max(0) + radius_px + 1).clip(0, self.size_px).astype(int)
        if x2 <= x1 or y2 <= y1:
            return
        rasterizer, region = Rasterizer(make_intrinsics(1, 1, -x1, -y1) @ self.K, y2 - y1, x2 - x1), image[y1:y2, x1:x2]
        rasterizer.draw(meshes)
        foreground = rasterizer.shade(region, sample_lighting(np.random.default_rng([self.seed, 1])))
        kernel = np.zeros((2 * radius_px + 1, 2 * radius_px + 1), np.float32)
        taps = (radius_px + np.outer(motion_px[::-1], np.linspace(-0.5, 0.5, 32))).round().astype(int)
        np.add.at(kernel, tuple(taps), 1)
        alpha = cv2.dilate(np.isfinite(rasterizer.depth_m).astype(np.float32), np.ones((3, 3)))[..., None]
        layer = cv2.filter2D(np.dstack([foreground * alpha, alpha]), -1, kernel / kernel.sum())
        region[:] = (layer[..., :3] + (1 - layer[..., 3:]) * region + 0.5).clip(0, 255)


class _KeyframeTimeline:
    """Random keyframe times, with minimum-jerk interpolation, which models human limb motion."""

    def __init__(self, rng: Generator, duration_s: float, motion_range_s: tuple[float, float]) -> None:
        min_s, max_s = zip(motion_range_s, PAUSE_RANGE_S, strict=True)
        intervals_s = rng.uniform(min_s, max_s, (int((duration_s + 1) / motion_range_s[0]) + 1, 2))
        self.motion_durations_s = intervals_s[:, 0]
        self.start_times_s = np.append(0, intervals_s.sum(1).cumsum()[:-1]) - 0.2
        self.keyframe_count = len(intervals_s) + 1

    def interpolate_keyframes(self, keyframes: Float[ndarray, "keyframe ..."], time_s: float) -> ndarray:
        index = int(np.searchsorted(self.start_times_s, time_s)) - 1
        weight = _compute_minimum_jerk((time_s - self.start_times_s[index]) / self.motion_durations_s[index])
        return keyframes[index] + weight * (keyframes[index + 1] - keyframes[index])


class _ArmAnimation:
    """The motion and the appearance of the arm `index` of `clip`."""

    def __init__(self, clip: SyntheticClip, index: int) -> None:
        self.side, self.appearance_seed = clip.sides[index], [clip.seed, index, 3]
        rngs = np.random.default_rng([clip.seed, index, 4]).spawn(5)
        rng, wrist_timeline_rng, wrist_rng, finger_timeline_rng, finger_rng = rngs
        self.tone, self.subject = sample_skin_tone(np.random.default_rng([clip.seed, 5])), None
        self.shape, self.away_s = sample_hand_shape(rng), None if index else clip.away_s
        if clip.object and not index:
            self.subject = sample_subject(rng, "holding", get_builtin_object(clip.object), self.side)
            self.shape = self.subject.shape
        self.wrist_timeline = _KeyframeTimeline(wrist_timeline_rng, clip.duration_s, WRIST_MOTION_RANGE_S)
        self.finger_timeline = _KeyframeTimeline(finger_timeline_rng, clip.duration_s, FINGER_MOTION_RANGE_S)
        skeleton = build_skeleton(self.shape)
        self.finger_keyframes = np.array(
            [sample_gesture(skeleton, finger_rng) for _ in range(self.finger_timeline.keyframe_count)]
        )

        # A wrist keyframe is a normalized image point, a depth and a rotation vector. Two hands get one half each.
        self.half_extent = np.array(clip.size_px) / clip.size_px[0] / FOCAL_LENGTH_RATIO / 2
        x_range = (-0.6, 0.6) if len(clip.sides) == 1 else ((-0.7, 0.0), (0.0, 0.7))[index]
        lower, upper = np.transpose(
            [np.multiply(x_range, self.half_extent[0]), np.multiply((-0.4, 0.4), self.half_extent[1]), DEPTH_RANGE_M]
        )
        self.wrist_keyframes = np.array(
            [
                np.append(wrist_rng.uniform(lower, upper), wrist_rng.normal(0, WRIST_ROTATION_STD_DEG))
                for _ in range(self.wrist_timeline.keyframe_count)
            ]
        )
        self.R_cam_rest = Rotation.from_euler("yx", [rng.uniform(0, 360), 180 - rng.uniform(0, 35)], degrees=True)
        self.tremor_phases = rng.uniform(0, 2 * np.pi, 3)

    def compute_arm(self, time_s: float) -> Arm:
        if self.subject:
            return self.subject.arm
        angles = self.finger_timeline.interpolate_keyframes(self.finger_keyframes, time_s)
        return bend_wrist(pose_arm(angles, self.shape), np.random.default_rng(self.appearance_seed))

    def compute_pose(self, time_s: float) -> Float[ndarray, "4 4"]:
        """Return `T_cam_hand` at `time_s`."""
        x, y, depth_m, *rotvec_deg = self.wrist_timeline.interpolate_keyframes(self.wrist_keyframes, time_s)
        if self.away_s:  # the hand exits through the bottom edge
            weight = _compute_minimum_jerk(1 + min(time_s - self.away_s[0], self.away_s[1] - time_s) / EXIT_DURATION_S)
            y += weight * (self.half_extent[1] + 0.2 / depth_m - y)
        R = (self.R_cam_rest * Rotation.from_rotvec(rotvec_deg, degrees=True)).as_matrix()
        R = R @ MIRROR_X if self.side == "left" else R
        tremor_m = TREMOR_AMPLITUDE_M * np.sin(2 * np.pi * TREMOR_HZ * time_s + self.tremor_phases)
        return make_transform(R, depth_m * np.array([x, y, 1]) + tremor_m - R @ [0, 0.09, 0.02])

    def build_meshes(self, arm: Arm, T_cam_hand: ndarray) -> list[RenderMesh]:
        rng = np.random.default_rng(self.appearance_seed)
        meshes = build_arm_meshes(rng, arm, T_cam_hand, self.tone, Part.from_side(self.side), Part.FOREARM)
        if self.subject and self.subject.scene_object:
            object_meshes = build_object_meshes(rng, self.subject.scene_object, Part.OBJECT)
            meshes += transform_meshes(T_cam_hand @ self.subject.T_hand_obj, object_meshes)
        return meshes


def _compute_minimum_jerk(progress: float) -> float:
    """Return the minimum-jerk interpolation weight at `progress`, clamped to [0, 1]."""
    progress = min(max(progress, 0), 1)
    return progress**3 * (10 - 15 * progress + 6 * progress**2)


def _add_sensor_noise(image: UInt8[ndarray, "height width 3"], rng: Generator) -> UInt8[ndarray, "height width 3"]:
    std_by_level = np.sqrt(READ_NOISE_STD**2 + SHOT_NOISE_STD**2 * np.arange(256, dtype=np.float32) / 255)
    noise = rng.standard_normal(image.shape, np.float32) * cv2.LUT(image, std_by_level)
    return (np.float32(rng.normal(1, GAIN_STD)) * image + noise + 0.5).clip(0, 255).astype(np.uint8)
