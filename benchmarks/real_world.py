"""The accuracy tables of docs/model-card.md: real frames, real photos, photos without a hand, and synthetic grasps."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import tyro
from numpy import ndarray

from data_prep.io.images import load_rgb
from data_prep.synthetic.generate import generate_store
from lcp_core.hand.joints import BONES
from lcp_lab import Estimator, evaluate
from lcp_lab.evaluation import frames, photos
from lcp_lab.evaluation.baseline import compute_mean_pose_errors, compute_mean_rotation_poses
from tools.import_photos import is_held_out

SYNTHETIC_SEEDS, SYNTHETIC_COUNT = {"validation": 1, "test": 60_2027}, 400
DARKENING_GAIN, GLOVE_RGB = 0.2, (60, 110, 220)
PARTS_WITHOUT_DETECTION = ("photos", "synthetic")
"""The parts that can give a model the boxes and the side."""

type Split = Literal["validation", "test"]
type Part = Literal["frames", "objects", "photos", "edited-photos", "no-hands", "synthetic"]


def read_split_frames(data: Path, split: Split) -> list[frames.LabeledFrame]:
    return frames.read_frames(data / "real/frames/labels.json", split)


def select_split[Item](items: Sequence[Item], split: Split) -> Sequence[Item]:
    """Return the `items` at even indices for validation, and those at odd indices for test."""
    return items[int(split == "test") :: 2]


def read_split_photos(data: Path, split: Split) -> Sequence[photos.LabeledImage]:
    return select_split(photos.read_labeled_images(data / "real/hands/labels.json"), split)


def print_summary(title: str, score_rows: Iterable[frames.RecordingScores]) -> None:
    rows = list(score_rows)
    scores = (f"{key} {x.mean:.1f} ({x.low:.1f} to {x.high:.1f})" for key, x in frames.summarize_rows(rows).items())
    print(f"{title}, n = {len(rows)}:", ", ".join(scores), flush=True)


def score_mean_rotations(
    labeled_frames: Sequence[frames.LabeledFrame], points_m: Mapping[str, ndarray]
) -> list[frames.RecordingScores]:
    """Score the trivial baseline: each object's mean rotation over `labeled_frames`, fitted to its ground-truth box."""
    rows = []
    for name, points in points_m.items():
        targets = [(frame, x.T_cam_obj) for frame in labeled_frames for x in frame.objects if x.held and x.name == name]
        if targets:
            poses = compute_mean_rotation_poses(
                points, np.array([T for _, T in targets]), np.array([frame.K for frame, _ in targets])
            )
            pairs = zip(targets, poses, strict=True)
            rows += [(frame.recording, frames.score_object_pose(points, pose, T)) for (frame, T), pose in pairs]
    return rows


def report_frames(estimator: Estimator, data: Path, split: Split) -> None:
    labeled_frames = read_split_frames(data, split)
    print_summary("real frames, whole image", frames.score_whole_images(estimator, labeled_frames))
    print_summary("real frames, hand box", frames.score_boxed_hands(estimator, labeled_frames))
    hands = [hand for frame in labeled_frames for hand in frame.hands]
    by_side = [[joints for label, joints in hands if label.side == side] for side in ("right", "left")]
    print("real frames, mean pose:", compute_mean_pose_errors([np.array(joints) for joints in by_side if joints]))


def report_objects(estimator: Estimator, data: Path, split: Split) -> None:
    labeled_frames = read_split_frames(data, split)
    points_m = {path.stem: np.loadtxt(path) for path in sorted((data / "ycb/points").glob("*.xyz"))}
    if set(points_m) <= set(estimator.objects):
        print_summary("held objects, object box", frames.score_held_objects(estimator, labeled_frames, points_m, True))
        print_summary("held objects, name only", frames.score_held_objects(estimator, labeled_frames, points_m, False))
    print_summary("held objects, mean rotation in the box", score_mean_rotations(labeled_frames, points_m))


def report_photos(estimator: Estimator, data: Path, split: Split) -> None:
    labels = read_split_photos(data, split)
    print("real photos, hand box:", photos.score_photos(estimator, labels), flush=True)
    if estimator.detects:
        print(f"real photos, no box: found_percent {photos.compute_recall_percent(estimator, labels):.1f}", flush=True)


def paint_glove(image: ndarray, label: photos.LabeledImage) -> ndarray:
    """Return `image` with the hand recolored to `GLOVE_RGB`, keeping its shading. The mask is drawn from the joints."""
    joints_px, mask = label.joints_px.round().astype(np.int32), np.zeros(image.shape[:2], np.uint8)
    thickness_px = max(1, round(0.14 * np.ptp(joints_px, axis=0).max()))
    cv2.fillConvexPoly(mask, cv2.convexHull(joints_px[[0, 1, 2, 5, 9, 13, 17]]), 1)
    cv2.polylines(mask, list(joints_px[np.array(BONES)]), False, 1, thickness_px)
    gray = image.mean(2, keepdims=True)
    return np.where(mask[..., None], (gray / gray[mask > 0].mean() * GLOVE_RGB).clip(0, 255), image).astype(np.uint8)


def report_edited_photos(estimator: Estimator, data: Path, split: Split) -> None:
    labels = [label for label in read_split_photos(data, split) if np.isfinite(label.joints_px).all()][::2]
    edits: dict[str, Callable[[ndarray, photos.LabeledImage], ndarray]] = {
        "unchanged": lambda image, _: image,
        "darkened": lambda image, _: (DARKENING_GAIN * image).astype(np.uint8),
        "painted gloves": paint_glove,
    }
    with tempfile.TemporaryDirectory() as directory:
        edited_labels = [label._replace(path=Path(directory, f"{index}.png")) for index, label in enumerate(labels)]
        for name, edit_image in edits.items():
            for label, edited_label in zip(labels, edited_labels, strict=True):
                cv2.imwrite(edited_label.path, edit_image(load_rgb(label.path), label)[..., ::-1])
            recall_percent = photos.compute_recall_percent(estimator, edited_labels)
            print(f"{len(labels)} real photos, {name}: found_percent {recall_percent:.1f}", flush=True)


def report_false_positives(estimator: Estimator, data: Path, split: Split) -> None:
    records = [x for x in json.loads((data / "real-train/labels.json").read_bytes()) if is_held_out(x)]
    paths = [data / "real-train" / record["file"] for record in select_split(records, split)]
    paths += [frame.path for frame in read_split_frames(data, split) if not frame.hands]
    percent = photos.compute_false_positive_percent(estimator, paths)
    print(f"{len(paths)} photos without a hand: false_positive_percent {percent:.1f}", flush=True)


def report_synthetic(estimator: Estimator, _data: Path, split: Split) -> None:
    keys = "mpjpe_mm", "pa_mpjpe_mm", "add_s_percent", "hands_missed", "objects_without_pose"
    with tempfile.TemporaryDirectory() as directory:
        store = generate_store(Path(directory) / "store", SYNTHETIC_COUNT, SYNTHETIC_SEEDS[split], workers=1)
        for boxes in ("true", "predicted") if estimator.detects else ("true",):
            scores = evaluate(store, estimator.weights, boxes=boxes, progress=False)
            print(f"synthetic, {boxes} boxes:", {key: round(scores[key], 1) for key in keys})
            print("  add_s_percent:", {name: round(x["add_s_percent"]) for name, x in scores["per_object"].items()})
            print(
                "  median_mm:", {name: round(x["median_mm"], 1) for name, x in scores["per_object"].items()}, flush=True
            )
    print("synthetic, mean pose:", scores["mean_pose"])


REPORTS: dict[Part, Callable[[Estimator, Path, Split], None]] = {
    "frames": report_frames,
    "objects": report_objects,
    "photos": report_photos,
    "edited-photos": report_edited_photos,
    "no-hands": report_false_positives,
    "synthetic": report_synthetic,
}


def main(data: Path, /, weights: str | None = None, split: Split = "test", parts: tuple[Part, ...] = ()) -> None:
    """Print the scores of a hand-object model, through the `Estimator` that `lcp predict` calls.

    Args:
        data: A directory with real/frames, real/hands, real-train and ycb/points (docs/model-card.md).
        weights: A file or a pretrained model's name (default: that of `lcp predict`).
        split: Choose recipes and thresholds on validation, and report on test.
        parts: The parts to run (default: all that apply). A model that does not detect hands, such as lcp-tiny, has
            only photos and synthetic, where it receives the boxes and the side.
    """
    estimator = Estimator.load(weights, fast=True)
    if estimator.predicts_both_hands:
        sys.exit(f"{weights} is a two-hand model, to which no part applies")
    supported_parts = [part for part in REPORTS if estimator.detects or part in PARTS_WITHOUT_DETECTION]
    if unsupported_parts := [part for part in parts if part not in supported_parts]:
        sys.exit(f"{weights} does not detect hands, so it cannot run --parts {' '.join(unsupported_parts)}")
    for part in parts or supported_parts:
        REPORTS[part](estimator, data, split)


if __name__ == "__main__":
    tyro.cli(main)
