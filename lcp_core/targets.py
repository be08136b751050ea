"""Training targets: the ground truth of a batch, in each crop's frame."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from jaxtyping import Bool, Float, Int
from torch import Tensor

HAND_CLASSES = ("right", "left", "no hand")
IGNORE_INDEX = -1
IGNORED_REGION = -2
"""In a segmentation mask: a region that may contain an unlabeled hand."""


class DenseTargets(NamedTuple):
    """The targets of losses on feature maps."""

    joints_cells: Float[Tensor, "batch 21 2"]
    """Column and row, with cell centers at integers."""
    surface_obj_m: Float[Tensor, "batch cell 4"]
    """The object point that is visible in each cell, in homogeneous coordinates; all zero where none is visible."""
    T_box_obj: Float[Tensor, "batch symmetry 3 4"]
    """For each symmetry, the transform to coordinates in which the object's box spans -1 to 1."""


class JointHeatmapTargets(NamedTuple):
    """The dense targets of a hand without an object."""

    joints_cells: Float[Tensor, "batch 21 2"]


class ClassTargets(NamedTuple):
    """Classification targets. A class is `IGNORE_INDEX` if too little of the hand or object is inside the crop."""

    hand_class: Int[Tensor, " batch"]
    object_class: Int[Tensor, " batch"]
    segmentation: Int[Tensor, "batch height width"]

    def is_hand_class(self, hand_class: str) -> Bool[Tensor, " batch"]:
        return self.hand_class == HAND_CLASSES.index(hand_class)


class LabelMasks(NamedTuple):
    """Which labels each sample has. The targets of a missing label are placeholders."""

    joints_2d: Bool[Tensor, "batch 21"]
    joints_3d: Bool[Tensor, " batch"]
    pose: Bool[Tensor, " batch"]
    handedness: Bool[Tensor, " batch"]


class Targets(NamedTuple):
    """The targets of a right hand and an object. The paper uses the first five fields; an absent field is `()`."""

    rotations: Float[Tensor, "batch 16 3 3"]
    shape: Float[Tensor, "batch 10"]
    joints_px: Float[Tensor, "batch 21 2"]
    keypoints_px: Float[Tensor, "batch symmetry 21 2"]
    """The object keypoints of each symmetry-equivalent pose. The paper has only one set."""
    has_object: Bool[Tensor, " batch"]
    dense_targets: DenseTargets | tuple[()] = ()
    class_targets: ClassTargets | tuple[()] = ()
    label_masks: LabelMasks | tuple[()] = ()
    joints_m: Float[Tensor, "batch 21 3"] | tuple[()] = ()
    """Relative to the wrist. Present with `label_masks`, for samples that have 3D joints and no pose."""


class HandTargets(NamedTuple):
    """The targets of one of two hands. A left hand's pose is that of its mirror image."""

    rotations: Float[Tensor, "batch 16 3 3"]
    shape: Float[Tensor, "batch 10"]
    joints_px: Float[Tensor, "batch 21 2"]
    box_px: Float[Tensor, "batch 4"]
    dense_targets: JointHeatmapTargets | tuple[()] = ()


type TwoHandTargets = Mapping[Literal["right", "left"], HandTargets]
