"""Evaluation on whole real frames that have 3D hand joints and object poses (docs/evaluation.md)."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.distance import pdist

from data_prep.sample import ObjectLabel
from lcp_core import metrics
from lcp_core.geometry.boxes import compute_bounding_box
from lcp_core.geometry.camera import project_points, transform_points
from lcp_lab.evaluation.photos import LabeledImage
from lcp_lab.inference.estimator import Estimator

MAX_DETECTION_ERROR, MAX_JOINT_ERROR = 0.35, 0.2
"""In hand sizes: the maximum mean error of a detected hand, and the maximum error of a correct joint."""
RESAMPLE_COUNT = 2000

type RecordingScores = tuple[str, dict[str, float]]
"""A recording's name, and the scores of one hand or object in it."""


class LabeledFrame(NamedTuple):
    path: Path
    recording: str
    K: Float[ndarray, "3 3"]
    hands: list[tuple[LabeledImage, Float[ndarray, "21 3"]]]
    """The 2D label and `joints_cam_m` of each."""
    objects: list[ObjectLabel]


class BootstrapInterval(NamedTuple):
    mean: float
    low: float
    high: float


def read_frames(file: Path, split: str) -> list[LabeledFrame]:
    """Return the frames of `split` in a JSON list of `file`, `split`, `sequence`, `K`, `hands` and `objects`."""
    frames = []
    for record in json.loads(file.read_bytes()):
        path, hands = file.parent / record["file"], []
        for hand in record["hands"]:
            joints_px = np.where(np.array(hand["visible"])[:, None], hand["joints_px"], np.nan)
            hands.append((LabeledImage(path, hand["side"], joints_px, False), np.array(hand["joints_cam_m"])))
        objects = [ObjectLabel(x["name"], np.array(x["T_cam_obj"]), x["held"]) for x in record["objects"]]
        if record["split"] == split:
            recording = record["sequence"].partition("/")[0]  # its cameras record the same grasp
            frames.append(LabeledFrame(path, recording, np.array(record["K"]), hands, objects))
    return frames


def score_whole_images(estimator: Estimator, frames: Sequence[LabeledFrame]) -> Iterator[RecordingScores]:
    """Yield a row for each labeled hand, given only the intrinsics. Every joint of a missed hand is incorrect."""
    for frame in frames:
        predictions = estimator(frame.path, K=frame.K).hands if frame.hands else []
        for label, _ in frame.hands:
            errors = min(
                (label.compute_normalized_errors(x.joints_px) for x in predictions),
                key=np.mean,
                default=np.array([np.inf]),
            )
            is_detected = bool(errors.mean() < MAX_DETECTION_ERROR)
            correct_percent = 100 * is_detected * float((errors <= MAX_JOINT_ERROR).mean())
            yield frame.recording, {"found_percent": 100.0 * is_detected, "joints_within_0.2_percent": correct_percent}


def score_boxed_hands(estimator: Estimator, frames: Sequence[LabeledFrame]) -> Iterator[RecordingScores]:
    """Yield a row for each labeled hand, given its box and the intrinsics but not its side."""
    for frame in frames:
        for label, joints_cam_m in frame.hands:
            (hand,) = estimator(frame.path, label.box_px, K=frame.K).hands
            predicted_m, target_m = torch.tensor(hand.joints_cam_m), torch.tensor(joints_cam_m)
            scores = {
                "mpjpe_mm": metrics.mpjpe_mm(predicted_m, target_m).item(),
                "pa_mpjpe_mm": metrics.pa_mpjpe_mm(predicted_m, target_m).item(),
                "side_correct_percent": 100.0 * (hand.side == label.side),
            }
            yield frame.recording, scores


def score_held_objects(
    estimator: Estimator, frames: Sequence[LabeledFrame], points_m: Mapping[str, ndarray], with_box: bool
) -> Iterator[RecordingScores]:
    """Yield a row for each held object, given its name, the intrinsics and, `with_box`, the box of its `points_m`."""
    for frame in frames:
        for label in (x for x in frame.objects if x.held):
            box_px = compute_bounding_box(
                project_points(transform_points(label.T_cam_obj, points_m[label.name]), frame.K)
            )
            result = estimator(frame.path, object=label.name, object_box=box_px if with_box else None, K=frame.K)
            T_cam_obj = result.object.T_cam_obj if result.object else None
            yield frame.recording, score_object_pose(points_m[label.name], T_cam_obj, label.T_cam_obj)


def score_object_pose(points_m: ndarray, T_predicted: ndarray | None, T_target: ndarray) -> dict[str, float]:
    """Return whether ADD-S and ADD are within a tenth of the largest distance between two of `points_m`."""
    if T_predicted is None:
        return {"add_s_percent": 0.0, "add_percent": 0.0}
    tensors, diameter_m = [torch.tensor(x) for x in (points_m, T_predicted, T_target)], pdist(points_m).max()
    return {
        key: 100.0 * metrics.is_pose_correct(compute_error(*tensors), diameter_m).item()
        for key, compute_error in (("add_s_percent", metrics.add_s_mm), ("add_percent", metrics.add_mm))
    }


def summarize_rows(rows: Sequence[RecordingScores]) -> dict[str, BootstrapInterval]:
    """Return each score's mean, and its 95% bootstrap interval over recordings, whose frames are correlated."""
    names, recording_indices = np.unique([recording for recording, _ in rows], return_inverse=True)
    resample_counts = np.random.default_rng(0).multinomial(
        len(names), np.full(len(names), 1 / len(names)), RESAMPLE_COUNT
    )
    row_weights, summary = resample_counts[:, recording_indices], {}
    for key in rows[0][1]:
        values = np.array([scores[key] for _, scores in rows])
        low, high = np.percentile(row_weights @ values / row_weights.sum(1), [2.5, 97.5])
        summary[key] = BootstrapInterval(float(values.mean()), float(low), float(high))
    return summary
