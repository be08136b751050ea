"""Crop geometry: how an image and its boxes become the network input, in training, evaluation and prediction."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from data_prep.sample import Sample
from lcp_core.errors import InputError, require_in_range
from lcp_core.geometry.boxes import HAND_BOX_SCALE, Box, compute_bounding_box, get_box_corners
from lcp_core.geometry.camera import project_points, transform_points
from lcp_core.geometry.crop import Crop
from lcp_core.hand.joints import SIDES, Side
from lcp_core.objects import RigidObject

type BoxPoints = dict[str, Float[ndarray, "n 2"]]
"""Per branch, the image points whose bounding box is that branch's box.

Points are kept instead of the box, so that the box stays tight when the crop is rotated.
"""


@dataclass(frozen=True)
class CropConfig:
    """Crop and object pose settings. Except for `margin_mode`, the defaults match the paper's DexYCB baselines."""

    size_px: int = 256
    """Side length of the square crop: a multiple of 32, at least 64."""
    margin: float = 1.5
    """Ratio of the crop's side length to the combined extent of the hand and the object."""
    perspective_crop: bool = False
    """Rotate a virtual camera toward the hand, instead of cropping an axis-aligned square."""
    object_box: Literal["keypoints", "outline"] = "keypoints"
    """What the object's 2D box encloses: the corners of its 3D bounding box, or its silhouette, as in a drawn box."""
    object_pose: Literal["pnp", "pnp-in-crop", "boxed"] = "pnp"
    """Object pose solver: the baselines' RANSAC PnP, with its threshold in image pixels (pnp, for DexYCB) or in crop
    pixels (pnp-in-crop, for HO3D); or iteratively reweighted PnP followed by a fit to the 2D box (boxed)."""
    margin_mode: Literal["each"] | None = None
    """With "each", apply the margin to the hand box and the object box separately and clip them to the image, as
    HFL-Net does. This gives a tighter crop when the two are far apart, as before a grasp."""
    tta_rotation_count: Literal[0, 1, 2, 4] = 0
    """For LCP+: the number of rotations for test-time augmentation (TTA). The final pass uses separate hand and object
    crops, and averages the predictions over the rotations. With 0, evaluation uses one shared crop, as in the paper."""

    def __post_init__(self) -> None:
        require_in_range("margin", self.margin, 0.5, 10)
        if self.tta_rotation_count not in (0, 1, 2, 4):
            raise InputError(f"tta_rotation_count must be 0, 1, 2 or 4, not {self.tta_rotation_count}")
        if self.size_px < 64 or self.size_px % 32:
            raise InputError(f"the crop's size_px must be a multiple of 32 and at least 64, not {self.size_px}")

    def get_object_box_points_m(self, rigid_object: RigidObject) -> Float[ndarray, "n 3"]:
        """Return the object-frame points of `rigid_object` that its 2D box encloses."""
        return rigid_object.keypoints_m if self.object_box == "keypoints" else rigid_object.extreme_vertices_m

    def compute_object_box_points(
        self, rigid_object: RigidObject, T_cam_obj: Float[ndarray, "4 4"], K: Float[ndarray, "3 3"]
    ) -> Float[ndarray, "n 2"]:
        """Project the box points of `rigid_object`, at pose `T_cam_obj`, with the intrinsics `K`."""
        return project_points(transform_points(T_cam_obj, self.get_object_box_points_m(rigid_object)), K)

    def compute_box_points(self, sample: Sample, side: Side, objects: dict[str, RigidObject]) -> BoxPoints:
        """Compute the box points from the labels of `sample`. An object that is not in `objects` is omitted."""
        box_points_px = {}
        if hand := sample.hands.get(side):
            if hand.box_px is not None:
                points_px = compute_box_edge_points(hand.box_px)
            elif hand.joints_px is not None:
                points_px = hand.joints_px[np.isfinite(hand.joints_px[:, 0])]
            else:
                points_px = project_points(hand.joints_cam_m[np.isfinite(hand.joints_cam_m).all(1)], sample.K)
            box_points_px["hand"] = compute_hand_box_points(points_px)
        if (label := sample.object) and label.name in objects:
            box_points_px["object"] = self.compute_object_box_points(objects[label.name], label.T_cam_obj, sample.K)
        return box_points_px

    def compute_two_hand_box_points(self, sample: Sample) -> BoxPoints:
        """Compute the box points of both hands of `sample`, keyed by side, for a two-hand model."""
        if missing_sides := [side for side in SIDES if side not in sample.hands]:
            raise InputError(
                f"a two-hand model needs both hands in every sample, and {sample.source} has no {missing_sides[0]} "
                "hand; use InterHand's two-hands subset, or `lcp-prep synthetic --task two-hands`"
            )
        return {side: self.compute_box_points(sample, side, {})["hand"] for side in SIDES}

    def make_crop(
        self,
        box_points_px: BoxPoints,
        K: Float[ndarray, "3 3"],
        side: Side,
        zoom: float = 1.0,
        shift: tuple[float, float] = (0.0, 0.0),
        roll_rad: float = 0.0,
        image_shape: tuple[int, ...] | None = None,
    ) -> tuple[Crop, dict[str, Box]]:
        """Return the crop around `box_points_px`, and each branch's box in crop pixels.

        The crop is mirrored if `side` is "left", because the network predicts right hands only. `zoom`, `shift` and
        `roll_rad` are for augmentation. `image_shape` is used only if `margin_mode` is "each".
        """
        enclosed_points_px, margin = np.vstack(list(box_points_px.values())), self.margin
        if self.margin_mode == "each":
            enclosed_points_px, margin = self._compute_inscribed_circle(box_points_px, image_shape), 1.0
        crop = Crop.from_points(
            enclosed_points_px,
            K,
            self.size_px,
            scale=margin / zoom,
            shift=shift,
            roll_rad=roll_rad,
            mirror=side == "left",
            perspective=self.perspective_crop,
        )
        return crop, {name: compute_bounding_box(crop.from_photo(points)) for name, points in box_points_px.items()}

    frame = make_crop
    """The name under which released programs crop images for an exported network."""

    def _compute_inscribed_circle(
        self, box_points_px: BoxPoints, image_shape: tuple[int, ...] | None
    ) -> Float[ndarray, "n 2"]:
        """Return points on the circle inscribed in HFL-Net's square crop, whose extent is invariant to rotation."""
        boxes_px = [
            compute_bounding_box(points_px, self.margin / (1 if name == "object" else HAND_BOX_SCALE))
            for name, points_px in box_points_px.items()
        ]
        corners = compute_bounding_box(np.reshape(boxes_px, (-1, 2))).reshape(2, 2)
        if image_shape and np.ptp(clipped_corners := corners.clip(0, image_shape[1::-1]), axis=0).min() > 0:
            corners = clipped_corners
        angles = np.radians(np.arange(0, 360, 3))
        return corners.mean(0) + np.ptp(corners, axis=0).max() / 2 * np.column_stack([np.cos(angles), np.sin(angles)])


def compute_hand_box_points(joints_px: Float[ndarray, "n 2"], box_scale: float = 1.0) -> Float[ndarray, "n 2"]:
    """Scale `joints_px` about the center of their bounding box by `box_scale * HAND_BOX_SCALE`."""
    center_px = (joints_px.min(0) + joints_px.max(0)) / 2
    return center_px + box_scale * HAND_BOX_SCALE * (joints_px - center_px)


def compute_box_edge_points(box_px: Box) -> Float[ndarray, "4 2"]:
    """Return the edge midpoints of `box_px`, which approximate the points where its content touches it."""
    corners = get_box_corners(box_px)
    return (corners + np.roll(corners, 1, 0)) / 2
