"""Sample and label types. 3D labels are in the OpenCV camera frame, in meters; left hands are not mirrored."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, UInt8
from numpy import ndarray

from lcp_core.geometry.camera import make_default_intrinsics
from lcp_core.hand.joints import Side


class Part(IntEnum):
    """The class indices of a segmentation mask."""

    BACKGROUND = 0
    RIGHT_HAND = 1
    LEFT_HAND = 2
    FOREARM = 3
    OBJECT = 4
    UNNAMED_OBJECT = 5
    OTHER_HAND = 6

    @classmethod
    def from_side(cls, side: Side) -> Part:
        return cls.RIGHT_HAND if side == "right" else cls.LEFT_HAND


@dataclass(frozen=True)
class HandLabel:
    joints_cam_m: Float[ndarray, "21 3"] = field(default_factory=lambda: np.full((21, 3), np.nan))
    """NaN for an unlabeled joint."""
    pose_rad: Float[ndarray, "16 3"] | None = None
    """Full axis-angle vectors for this side's hand model. The first is the global orientation in the camera frame."""
    shape: Float[ndarray, " 10"] | None = None
    visible: Bool[ndarray, " 21"] | None = None
    """Whether the skin over each joint is unoccluded. Only synthetic samples have it."""
    translation_m: Float[ndarray, " 3"] | None = None
    """The wrist position of the posed hand model, if it differs from the first joint."""
    vertices_cam_m: Float[ndarray, "vertex 3"] | None = None
    """The ground-truth mesh, if the dataset provides it instead of pose parameters."""
    box_px: Float[ndarray, " 4"] | None = None
    """The bounding box of the joints, if the dataset provides it. It then determines the crop."""
    joints_px: Float[ndarray, "21 2"] | None = None
    """2D joints, for a hand that has no 3D joints. NaN for an unlabeled joint."""

    @property
    def has_3d_joints(self) -> bool:
        return bool(np.isfinite(self.joints_cam_m).any())

    @property
    def has_all_joints(self) -> bool:
        return bool(np.isfinite(self.joints_cam_m).all())

    @property
    def is_fully_labeled(self) -> bool:
        return self.has_all_joints and self.pose_rad is not None


@dataclass(frozen=True)
class ObjectLabel:
    name: str
    T_cam_obj: Float[ndarray, "4 4"]
    held: bool | None = None
    """Whether a hand grasps the object. Only synthetic samples have it."""


@dataclass(frozen=True)
class Sample:
    """One image with its camera intrinsics and labels."""

    image: UInt8[ndarray, "height width 3"]
    """RGB."""
    source: str
    K: Float[ndarray, "3 3"]
    hands: dict[Side, HandLabel]
    object: ObjectLabel | None
    parts: UInt8[ndarray, "height width"] | None = None
    """The segmentation mask: one `Part` per pixel."""
    ids: dict[str, int] = field(default_factory=dict)
    """The identifiers of this frame in a benchmark's submission files."""
    hand_boxes_px: Float[ndarray, "hand 4"] | None = None
    """Bounding boxes of the joints of additional hands, whose handedness is unknown."""
    ignore_boxes_px: Float[ndarray, "region 4"] | None = None
    """Regions that may contain unlabeled hands. Training never treats them as background."""

    @classmethod
    def from_image(
        cls, image: UInt8[ndarray, "height width 3"], source: str, hands: dict[Side, HandLabel], **fields: Any
    ) -> Self:
        """Build a sample with 2D labels only, whose intrinsics are unknown and are estimated from the image size."""
        return cls(image, source, make_default_intrinsics(*image.shape[1::-1]), hands, None, **fields)


@dataclass(frozen=True)
class SampleLabels:
    """The labels of a sample, without its image."""

    source: str
    K: Float[ndarray, "3 3"]
    hands: dict[Side, HandLabel]
    object: ObjectLabel | None
    ids: dict[str, int] = field(default_factory=dict)
