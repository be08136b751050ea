"""Aggregation of per-sample errors into the scores of a store (docs/evaluation.md)."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from data_prep.crop_config import CropConfig
from data_prep.store.store import Store
from lcp_core import metrics
from lcp_core.errors import InputError
from lcp_core.grouping import group_indices
from lcp_core.hand.joints import SIDES, Side
from lcp_core.objects import RigidObject
from lcp_lab.evaluation.baseline import compute_mean_pose_errors, compute_mean_rotation_poses
from lcp_lab.evaluation.object_errors import compute_object_errors_mm, map_in_threads
from lcp_lab.evaluation.predictions import PredictionMetadata
from lcp_lab.evaluation.protocols import EvaluationProtocol, build_protocol
from lcp_lab.evaluation.scorer import HandErrors, ObjectErrors, SampleErrors


def compute_store_scores(store: Store, errors: Sequence[SampleErrors], metadata: PredictionMetadata) -> dict[str, Any]:
    """Return the result of `evaluate` for `errors`, which has an entry for each scored hand of `store`."""
    if not errors:
        raise InputError(f"{store.path} has no labeled hand to score")
    manifest, protocol = store.manifest, build_protocol(store.manifest)
    title, scored_count = protocol.title, len(range(len(store))[: metadata.sample_limit])
    if metadata.samples_trained_on:  # every output format shows the title
        title += f" (NOT A TEST SCORE: {metadata.samples_trained_on:,} of {scored_count:,} samples were trained on)"
    scores = {
        "data": manifest.origin["kind"],
        "title": title,
        "samples_trained_on": metadata.samples_trained_on,
        "boxes": metadata.boxes,
        "frames": {
            "listed": manifest.listed or len(store),
            "kept": len(store),
            "scored": scored_count,
            "dropped": manifest.dropped or {},
        },
        **aggregate_errors(errors, store.objects, metadata, protocol),
        "hands_missed": sum(entry.is_missed for entry in errors),
    }
    return scores | {"table": build_paper_table(scores, metadata, protocol), "submission": []}


def aggregate_errors(
    errors: Sequence[SampleErrors],
    objects: Mapping[str, RigidObject],
    metadata: PredictionMetadata,
    protocol: EvaluationProtocol,
) -> dict[str, Any]:
    """Return the means of `errors` overall, per side and per object, and the scores of the trivial baselines."""
    hand_errors = [entry.hand for entry in errors if entry.hand]
    hand_errors_by_side = {
        side: side_errors
        for side in SIDES
        if (side_errors := [entry.hand for entry in errors if entry.hand and entry.side == side])
    }
    errors_by_object: dict[str, list[ObjectErrors]] = {}
    for entry in errors:
        if entry.object:
            errors_by_object.setdefault(entry.object.name, []).append(entry.object)
    per_object: dict[str, dict[str, Any]] = {
        name: {
            "samples": len(object_errors),
            "metric": "ADD-S" if objects[name].symmetric else "ADD",
            "median_mm": float(np.median([entry.error_mm for entry in object_errors])),
            **_compute_success_rates(object_errors),
            "diameter_mm": 1000 * objects[name].diameter_m,
            "true_diameter_mm": 1000 * objects[name].true_diameter_m,
            "trained_on": name in metadata.trained_objects,
            "in_average": name not in protocol.excluded_objects,
        }
        for name, object_errors in sorted(errors_by_object.items())
    }
    class_scores = [scores for scores in per_object.values() if scores["in_average"]]
    included_objects = [
        (entry.side, entry.object)
        for entry in errors
        if entry.object and entry.object.name not in protocol.excluded_objects
    ]
    joints_by_side = [
        np.array([entry.target_joints_m for entry in side_errors]) for side_errors in hand_errors_by_side.values()
    ]
    mean_pose = compute_mean_pose_errors(joints_by_side) if hand_errors else dict.fromkeys(("mpjpe_mm", "pa_mpjpe_mm"))
    mean_rotation_percent = _compute_mean_rotation_percent(included_objects, objects, metadata.crop_config)
    return {
        **_aggregate_hand_errors(hand_errors),
        **_compute_success_rates([entry for _, entry in included_objects]),
        "add_s_average_percent": _compute_mean(scores["add_s_percent"] for scores in class_scores),
        "add_s_average_true_diameter_percent": _compute_mean(
            scores["add_s_true_diameter_percent"] for scores in class_scores
        ),
        "mean_pose": {**mean_pose, "add_s_percent": mean_rotation_percent},
        "hands_without_truth": len(errors) - len(hand_errors),
        "objects_scored": len(included_objects),
        "objects_without_pose": sum(not entry.has_pose for _, entry in included_objects),
        "objects_unknown_to_weights": sum(entry.has_unknown_object for entry in errors),
        "per_side": {side: _aggregate_hand_errors(side_errors) for side, side_errors in hand_errors_by_side.items()},
        "per_object": per_object,
    }


def build_paper_table(
    scores: dict[str, Any], metadata: PredictionMetadata, protocol: EvaluationProtocol
) -> dict[str, Any] | None:
    """Return `scores` in the paper's columns, with the paper's rows only if the two are comparable."""
    if protocol.paper_tables is None:
        return None
    differences = protocol.list_differences() + _list_method_differences(scores, metadata)
    rows = () if differences else protocol.get_paper_rows(metadata.model_config)
    return {
        "title": protocol.paper_tables,
        "ours": {heading: (scores | scores["benchmark"]).get(key) for heading, key in protocol.columns.items()},
        "paper": {row.label: dict(zip(protocol.columns, row.values, strict=True)) for row in rows},
        "paper_per_object": {row.label: row.per_object for row in rows if row.per_object},
        "differences": differences,
    }


def _list_method_differences(scores: dict[str, Any], metadata: PredictionMetadata) -> list[str]:
    """List the ways in which this evaluation run differs from the paper's."""
    differences, frames, per_object = [], scores["frames"], scores["per_object"]
    if frames["scored"] < frames["kept"]:
        differences.append(f"only {frames['scored']:,} of its {frames['kept']:,} samples were scored")
    if metadata.samples_trained_on:
        differences.append(f"the weights were trained on {metadata.samples_trained_on:,} of its samples")
    if scores["hands_without_truth"]:
        differences.append(f"{scores['hands_without_truth']:,} hands have no ground truth")
    if metadata.whole_image:
        differences.append("the boxes and the side were predicted")
    elif per_object and metadata.crop_config.object_pose == "boxed":
        differences.append("object poses were fitted to the ground-truth box, not solved by PnP alone")
    if rotation_count := metadata.crop_config.tta_rotation_count:
        differences.append(f"each hand had a separate crop, with {rotation_count} test-time rotation(s)")
    if unseen_names := [name for name, entry in per_object.items() if entry["in_average"] and not entry["trained_on"]]:
        differences.append(f"the weights were not trained on {', '.join(unseen_names)}")
    return differences


def _compute_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the `values` that are not None, or None if there are none."""
    present_values = [value for value in values if value is not None]
    return float(np.mean(present_values)) if present_values else None


def _aggregate_hand_errors(errors: Sequence[HandErrors]) -> dict[str, Any]:
    benchmark_keys = dict.fromkeys(key for entry in errors for key in entry.benchmark_scores)
    return {
        "hands": len(errors),
        "mpjpe_mm": _compute_mean(entry.mpjpe_mm for entry in errors),
        "pa_mpjpe_mm": _compute_mean(entry.pa_mpjpe_mm for entry in errors),
        "mpvpe_mm": _compute_mean(entry.mpvpe_mm for entry in errors),
        "benchmark": {
            key: _compute_mean(entry.benchmark_scores.get(key) for entry in errors) for key in benchmark_keys
        },
    }


def _compute_success_rates(errors: Sequence[ObjectErrors]) -> dict[str, float | None]:
    return {
        "add_s_percent": _compute_mean(100 * entry.is_correct for entry in errors),
        "add_s_true_diameter_percent": _compute_mean(100 * entry.is_correct_by_true_diameter for entry in errors),
    }


def _compute_mean_rotation_percent(
    errors: Sequence[tuple[Side, ObjectErrors]], objects: Mapping[str, RigidObject], crop_config: CropConfig
) -> float | None:
    """Return the ADD(-S) success rate of the mean rotation of each object and hand side."""

    def score_group(indices: list[int]) -> list[bool]:
        entries = [errors[index][1] for index in indices]
        rigid_object = objects[entries[0].name]
        T_target, K = np.array([entry.T_target for entry in entries]), np.array([entry.K for entry in entries])
        T_baseline = compute_mean_rotation_poses(crop_config.get_object_box_points_m(rigid_object), T_target, K)
        errors_mm = torch.from_numpy(compute_object_errors_mm(rigid_object, T_baseline, T_target))
        return metrics.is_pose_correct(errors_mm, rigid_object.diameter_m).tolist()

    groups = [indices for _, indices in group_indices((entry.name, side) for side, entry in errors)]
    return _compute_mean(100 * is_correct for flags in map_in_threads(score_group, groups) for is_correct in flags)
