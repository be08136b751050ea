"""The metrics of Sec. 4.1. Inputs are in meters. Each returns one value per sample, with errors in millimeters."""

from collections.abc import Sequence

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lcp_core.geometry.camera import transform_points
from lcp_core.geometry.procrustes import align_procrustes

type Points = Float[Tensor, "*batch n 3"]
type Pose = Float[Tensor, "*batch 4 4"]
type PerSample = Float[Tensor, "*batch"]

ADD_THRESHOLD_FRACTION = 0.1
AUC_LIMIT_MM, AUC_THRESHOLDS = 50, 100


def distances_mm(a: Points, b: Points) -> Float[Tensor, "*batch n"]:
    return 1000 * (a - b).norm(dim=-1)


def _compute_mean_distance_mm(a: Points, b: Points) -> PerSample:
    return distances_mm(a, b).mean(-1)


def mpjpe_mm(predicted: Points, target: Points) -> PerSample:
    """Compute the mean per-joint position error, with both wrists (joint 0) at the origin."""
    return _compute_mean_distance_mm(predicted - predicted[..., :1, :], target - target[..., :1, :])


def pa_mpjpe_mm(predicted: Points, target: Points) -> PerSample:
    """Compute the mean joint error after Procrustes alignment: scale, rotation and translation, but no reflection."""
    return _compute_mean_distance_mm(align_procrustes(predicted, target), target)


def mpvpe_mm(
    predicted: Points, target: Points, predicted_root: Float[Tensor, "*batch 3"], target_root: Float[Tensor, "*batch 3"]
) -> PerSample:
    """Compute the mean per-vertex position error, with each mesh relative to its root joint."""
    return _compute_mean_distance_mm(predicted - predicted_root[..., None, :], target - target_root[..., None, :])


def auc(errors_mm: Float[Tensor, "*batch n"]) -> PerSample:
    """Compute the area under the PCK curve of `errors_mm`, for thresholds of 0 to 50 mm. The maximum is 1."""
    thresholds_mm = torch.linspace(0, AUC_LIMIT_MM, AUC_THRESHOLDS, dtype=errors_mm.dtype, device=errors_mm.device)
    step_count = AUC_THRESHOLDS - 1  # by the trapezoid rule, a point counts from half a step before its first threshold
    first_index = torch.searchsorted(thresholds_mm, errors_mm.contiguous()).to(errors_mm.dtype)
    return ((step_count + 0.5 - first_index) / step_count).clamp(0, 1).mean(-1)


def f_scores(predicted: Points, target: Points, thresholds_mm: Sequence[float]) -> Float[Tensor, "*batch n"]:
    """Compute the harmonic mean of nearest-neighbor precision and recall, at each of `thresholds_mm`."""
    if predicted.dim() > 2 and len(predicted):  # one sample at a time, since a pair of meshes has 600,000 distances
        return torch.stack([f_scores(*pair, thresholds_mm) for pair in zip(predicted, target, strict=True)])
    center, limits_mm = target.mean(-2, keepdim=True), predicted.new_tensor(thresholds_mm)
    distances_mm = 1000 * torch.cdist(predicted - center, target - center)
    precision, recall = ((distances_mm.amin(i)[..., None] < limits_mm).to(predicted.dtype).mean(-2) for i in (-1, -2))
    return 2 * precision * recall / (precision + recall).clamp(min=1e-30)


def add_mm(points: Points, T_pred: Pose, T_target: Pose) -> PerSample:
    """Compute ADD: the mean distance between corresponding model `points` under the two poses."""
    return _compute_mean_distance_mm(transform_points(T_pred, points), transform_points(T_target, points))


def add_s_mm(points: Points, T_pred: Pose, T_target: Pose) -> PerSample:
    """Compute ADD-S, which is invariant to symmetry: the mean distance to the nearest of `points` under `T_target`."""
    predicted, target = torch.broadcast_tensors(transform_points(T_pred, points), transform_points(T_target, points))
    center, count = target.mean(-2, keepdim=True), predicted.shape[-2]  # centering preserves float32 precision
    pairs = zip((predicted - center).reshape(-1, count, 3), (target - center).reshape(-1, count, 3), strict=True)
    errors = [_compute_mean_distance_mm(a, b[torch.cdist(a, b).argmin(1)]) for a, b in pairs]
    return torch.stack(errors).view(predicted.shape[:-2]) if errors else predicted.new_empty(predicted.shape[:-2])


def is_pose_correct(error_mm: PerSample, diameter_m: Tensor | float) -> Bool[Tensor, "*batch"]:
    """Return whether `error_mm`, an ADD or ADD-S, is at most 10% of `diameter_m`."""
    return error_mm <= ADD_THRESHOLD_FRACTION * 1000 * diameter_m
