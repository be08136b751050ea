"""Temporal smoothing by Gaussian process regression: each pose becomes a weighted mean of its neighbors in time.

The weights depend on the timestamps and on the noise estimated in each window, so a static hand is smoothed more
than a moving one.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from lcp_core.extensions.numpy_skinning import skin_hand
from lcp_core.geometry.camera import compute_nearest_rotation, make_transform, project_points, transform_points
from lcp_core.hand.joints import BONES
from lcp_core.hand.model import HandModel
from lcp_core.objects import RigidObject
from lcp_lab.inference.postprocess.objects import make_object_result
from lcp_lab.inference.postprocess.result import HandResult, ObjectResult

NOISE_RATIOS = np.geomspace(1e-5, 3, 18)
"""The candidate ratios of noise variance to signal variance, which are weighted by their marginal likelihood."""


class SmoothingPrior(NamedTuple):
    length_scale_s: float
    noise_scale: float
    """A factor on the estimated noise. A network's errors are correlated in time, so the estimate is too low."""
    acceleration_penalty: float
    """The cost of residual noise in the acceleration, relative to that in the value."""


WRIST_PRIOR = FINGER_PRIOR = SmoothingPrior(0.3, 3, 0.5)
DIRECTION_PRIOR, DEPTH_PRIOR = SmoothingPrior(0.3, 2, 0.5), SmoothingPrior(0.3, 8, 0.5)


def compute_smoothing_weights(
    times_s: Float[ndarray, " n"], values: Float[ndarray, "n ..."], prior: SmoothingPrior
) -> Float[ndarray, " n"]:
    """Return the weights of `values` at `times_s` that estimate the value at time 0. They sum to 1."""
    count, values = len(times_s), values.reshape(len(times_s), -1)
    distances = np.sqrt(3) * np.abs(times_s[:, None] - np.append(times_s, 0)) / prior.length_scale_s
    kernel = (1 + distances) * np.exp(-distances) + 100  # Matérn 3/2, plus a constant for the unknown mean
    eigenvalues, eigenvectors = np.linalg.eigh(kernel[:, :-1])
    variances = eigenvalues + NOISE_RATIOS[:, None]
    energies = np.square(eigenvectors.T @ (values - values.mean(0))).sum(1)
    deviances = (count - 1) * np.log((energies / variances).sum(1) + 1e-30) + np.log(variances).sum(1)
    noise_ratio = prior.noise_scale * np.exp(softmax(-deviances) @ np.log(NOISE_RATIOS))
    second_differences = np.diff(np.eye(count), 2, prepend=np.zeros((count, 2)), append=np.zeros((count, 2)))
    noise_covariance = np.eye(count) + prior.acceleration_penalty * second_differences @ second_differences.T
    weights = np.linalg.solve(kernel[:, :-1] + noise_ratio * noise_covariance, kernel[:, -1])
    return weights / weights.sum()


def smooth_values(times_s: ndarray, values: Float[ndarray, "n ..."], prior: SmoothingPrior) -> ndarray:
    """Return the estimate at time 0 from `values` at `times_s`."""
    return np.tensordot(compute_smoothing_weights(times_s, values, prior), values, 1)


def smooth_rotations(times_s: ndarray, rotations: Float[ndarray, "n *joint 3 3"], prior: SmoothingPrior) -> ndarray:
    """Return the estimate at time 0 from the matrices `rotations` at `times_s`."""
    return compute_nearest_rotation(smooth_values(times_s, rotations, prior))


def smooth_position(times_s: ndarray, positions_cam: Float[ndarray, "n 3"]) -> Float[ndarray, " 3"]:
    """Smooth the direction and the depth of `positions_cam` separately, since depth is much noisier."""
    direction = smooth_values(times_s, positions_cam / positions_cam[:, 2:], DIRECTION_PRIOR)
    return direction * np.exp(smooth_values(times_s, np.log(positions_cam[:, 2]), DEPTH_PRIOR))


def smooth_hand[H: HandResult](
    times_s: Float[ndarray, " n"], hands: Sequence[H], shape: Float[ndarray, " 10"], model: HandModel, K: ndarray
) -> H:
    """Return the hand at time 0 with `shape`. It is skinned again, so that its pose, joints and mesh are consistent."""
    rotations = Rotation.from_rotvec(np.array([x.pose_rad for x in hands])).as_matrix()
    wrist_rotation = smooth_rotations(times_s, rotations[:, :1], WRIST_PRIOR)
    rotations = np.vstack([wrist_rotation, smooth_rotations(times_s, rotations[:, 1:], FINGER_PRIOR)])
    vertices_m, joints_m = skin_hand(model, rotations, shape)
    # The predicted depth is proportional to the predicted size, so positions are smoothed in units of that size.
    observed_m = np.array([x.joints_cam_m for x in hands])
    normalized_centers = observed_m.mean(1) / _sum_bone_lengths_m(observed_m)[:, None]
    translation_m = smooth_position(times_s, normalized_centers) * _sum_bone_lengths_m(joints_m) - joints_m.mean(0)
    return replace(
        hands[int(np.abs(times_s).argmin())],
        pose_rad=Rotation.from_matrix(rotations, assume_valid=True).as_rotvec(),
        shape=shape,
        translation_m=translation_m,
        joints_cam_m=np.add(joints_m, translation_m, order="C"),
        joints_px=project_points(joints_m + translation_m, K),
        vertices_cam_m=np.add(vertices_m, translation_m, order="C"),
    )


def smooth_object(
    times_s: Float[ndarray, " n"], results: Sequence[ObjectResult], rigid_object: RigidObject, K: ndarray
) -> ObjectResult:
    """Return the object at time 0. Rotations are smoothed about its center, wherever its mesh has its origin."""
    poses, center_m = np.array([x.T_cam_obj for x in results]), rigid_object.keypoints_m[-1:]
    R = smooth_rotations(times_s, poses[:, :3, :3], WRIST_PRIOR)
    position_m = smooth_position(times_s, transform_points(poses, center_m)[:, 0])
    score = results[int(np.abs(times_s).argmin())].score
    return make_object_result(rigid_object, make_transform(R, position_m - R @ center_m[0]), K, score)


def _sum_bone_lengths_m(joints_m: Float[ndarray, "*n 21 3"]) -> ndarray:
    return np.linalg.norm(np.diff(joints_m[..., BONES, :], axis=-2), axis=-1).sum((-2, -1))
