"""The switches and thresholds of post-processing. `python -m benchmarks.postprocess` scores each switch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PostprocessConfig:
    tta: bool = True
    """Average over the crop rotations of `CropConfig.tta_rotation_count` (test-time augmentation)."""
    inverse_kinematics: bool = True
    """Refine the joint rotations towards the 2D joints, if the network predicts their confidence."""
    dense_correspondences: bool = True
    """With TTA, add a pose hypothesis from each rotation's object coordinate map."""
    fit_rotation_to_box: bool = True
    """With TTA and `fit_translation_to_box`, also rotate the object towards the aspect ratio of its given box."""
    fit_translation_to_box: bool = True
    """Translate the object until it fills its given box, if `CropConfig.object_pose` is "boxed"."""
    fit_translation_to_mask: bool = True
    """Without a given box, translate the object until it covers its predicted mask."""

    wrist_std_rad: float = 0.08
    finger_std_rad: float = 0.15
    """The priors of inverse kinematics: the expected errors of the network's wrist and finger rotations."""
    confidence_radius_m: float = 0.009
    """A joint's confidence is the probability that its error at the hand's depth is below about this distance."""
    consensus_std_rad: float = 0.6
    """The width of the Gaussian kernel that weights one pose hypothesis by its angle to another."""
    object_rotation_std_rad: float = 0.12
    box_aspect_std: float = 0.03
    """For `fit_rotation_to_box`: the expected errors of a pose about each axis, and of a box's log aspect ratio."""
