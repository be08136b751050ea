"""The time to score saved predictions for a store with the size of DexYCB's test set.

The labels and predictions are simulated. The store's manifest names DexYCB, so that protocol scores it.
"""

import tempfile
import time
from dataclasses import asdict
from itertools import batched, product
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from numpy import ndarray
from scipy.spatial.transform import Rotation

from benchmarks.resource_usage import get_peak_memory_bytes
from benchmarks.rounds import format_ratio, time_interleaved
from data_prep.crop_config import CropConfig
from data_prep.datasets import ycb
from data_prep.io import files
from data_prep.sample import HandLabel, ObjectLabel, SampleLabels
from data_prep.store import shards
from data_prep.store.store import SHARD_SIZE, Manifest, Store, write_objects
from lcp_core import metrics
from lcp_core.extensions.numpy_skinning import skin_hand
from lcp_core.geometry.camera import make_intrinsics, make_transform, project_points, transform_points
from lcp_core.geometry.pnp import solve_pnp
from lcp_core.hand.joints import SIDES
from lcp_core.hand.open_hand import open_hand
from lcp_core.objects import RigidObject
from lcp_lab.evaluation.predictions import PredictionMetadata, Predictions
from lcp_lab.evaluation.protocols import DexYCBProtocol, HandGeometry
from lcp_lab.evaluation.scorer import FAILED_POSE
from lcp_lab.evaluation.scoring import score_predictions
from lcp_lab.inference.postprocess.objects import RANSAC_THRESHOLD_PX

K = make_intrinsics(615, 615, 320, 240)
TARGET, PREDICTED = 0, 1
"""Indices on the first axis of the simulated hand arrays."""


def load_ycb_objects(directory: Path) -> dict[str, RigidObject]:
    """Return DexYCB's twenty objects, of which four are symmetric."""
    objects = {}
    for name in (name for name in ycb.YCB_OBJECT_NAMES if name != "051_large_clamp"):
        points_m, is_symmetric = np.loadtxt(directory / f"{name}.xyz"), name in ycb.SYMMETRIC_YCB_OBJECTS
        objects[name] = RigidObject(
            name, points_m, np.zeros((1, 3), int), points_m, np.eye(4)[None], None, is_symmetric
        )
    return objects


def simulate_keypoints_px(rng: np.random.Generator, rigid_object: RigidObject, T_cam_obj: ndarray) -> ndarray:
    """Project perturbed poses with about 3 px of noise. 5% of the keypoints, and 3% of whole frames, are outliers."""
    frame_count = len(T_cam_obj)
    R_error = Rotation.from_rotvec(rng.normal(0, 0.08, (frame_count, 3))).as_matrix()
    T_perturbed = T_cam_obj @ make_transform(R_error, rng.normal(0, 0.006, (frame_count, 3)))
    keypoints_px = project_points(transform_points(T_perturbed, rigid_object.keypoints_m), K)
    keypoints_px += rng.normal(size=keypoints_px.shape) * rng.lognormal(np.log(3), 0.5, (frame_count, 1, 1))
    is_outlier = (rng.random((frame_count, 21, 1)) < 0.05) | (rng.random((frame_count, 1, 1)) < 0.03)
    return keypoints_px + is_outlier * rng.uniform(-100, 100, keypoints_px.shape)


def simulate_dataset(path: Path, objects: dict[str, RigidObject], frame_count: int) -> tuple[Store, dict[str, ndarray]]:
    """Write a store of random labels to `path`. Return it with the arrays of a predictions file."""
    rng, hand_models = np.random.default_rng(0), {side: open_hand(side) for side in SIDES}
    sides, names = rng.choice(SIDES, frame_count), rng.choice(list(objects), frame_count)
    translations_m = rng.uniform([-0.2, -0.15, 0.6], [0.2, 0.15, 1.1], (frame_count, 3))
    T_cam_obj = make_transform(Rotation.random(frame_count, rng=rng).as_matrix(), translations_m)
    keypoints_px = np.empty((frame_count, 21, 2))
    for name, rigid_object in objects.items():
        keypoints_px[names == name] = simulate_keypoints_px(rng, rigid_object, T_cam_obj[names == name])
    pose_rad, shape = rng.normal(0, 0.3, (frame_count, 16, 3)), rng.normal(0, 0.5, (frame_count, 10))
    pose_rad[:, 0] = Rotation.random(frame_count, rng=rng).as_rotvec()
    pose_rad, joints_m = np.array([pose_rad, rng.normal(pose_rad, 0.1)]), np.empty((2, frame_count, 21, 3))
    for kind, side in product((TARGET, PREDICTED), SIDES):
        rows = sides == side
        rotations = Rotation.from_rotvec(pose_rad[kind, rows].reshape(-1, 3)).as_matrix()
        joints_m[kind, rows] = skin_hand(hand_models[side], rotations, shape[rows], full_mesh=False)[1]
    joints_m += rng.normal(translations_m, 0.01, (2, frame_count, 3))[:, :, None]

    def make_labels(index: int) -> SampleLabels:
        hands = {sides[index].item(): HandLabel(joints_m[TARGET, index], pose_rad[TARGET, index], shape[index])}
        return SampleLabels(
            f"{index}.jpg", K, hands, ObjectLabel(names[index].item(), T_cam_obj[index]), {"index": index}
        )

    for shard_index, indices in enumerate(batched(range(frame_count), SHARD_SIZE, strict=False)):
        encoded_rows = [shards.encode_labels(make_labels(index)) for index in indices]
        shards.write_shard(shards.get_shard_path(path, shard_index), encoded_rows)
    origin = {"kind": "dexycb", "setup": "simulated", "split": "test"}
    manifest = Manifest(origin, frame_count, open_hand().fingerprint, list(objects))
    files.write_json(path / "manifest.json", asdict(manifest))
    write_objects(path, objects)
    arrays = {
        "joints_cam_m": joints_m[PREDICTED].astype(np.float32),
        "pose_rad": pose_rad[PREDICTED].astype(np.float32),
        "shape": shape.astype(np.float32),
        "keypoints_px": keypoints_px.astype(np.float32),
        "source": np.array([f"{index}.jpg" for index in range(frame_count)]),
    }
    return Store(path), arrays


def compute_plain_scores(store: Store, arrays: dict[str, ndarray], frame_count: int) -> dict[str, float]:
    """Score the first `frame_count` frames one at a time, with OpenCV's PnP. It omits the trivial baselines."""
    hand_models, rows = {side: open_hand(side) for side in SIDES}, []
    for index, labels in enumerate(store.iter_labels(range(frame_count))):
        assert labels.object
        ((side, label),), rigid_object = labels.hands.items(), store.objects[labels.object.name]
        assert label.pose_rad is not None and label.shape is not None
        predicted = hand_models[side].pose(arrays["pose_rad"][index], arrays["shape"][index])
        target = hand_models[side].pose(label.pose_rad, label.shape)
        joints = torch.tensor(arrays["joints_cam_m"][index]).double(), torch.tensor(label.joints_cam_m)
        DexYCBProtocol().compute_hand_scores(*map(HandGeometry, joints))
        keypoints_px = arrays["keypoints_px"][index]
        T_predicted = solve_pnp(rigid_object.keypoints_m, keypoints_px, labels.K, RANSAC_THRESHOLD_PX, refine=False)
        inputs = rigid_object.points_m, FAILED_POSE if T_predicted is None else T_predicted, labels.object.T_cam_obj
        compute_error = metrics.add_s_mm if rigid_object.symmetric else metrics.add_mm
        error_mm = compute_error(*(torch.tensor(x).float() for x in inputs))
        row: dict[str, torch.Tensor | int] = {
            "mpjpe_mm": metrics.mpjpe_mm(*joints),
            "pa_mpjpe_mm": metrics.pa_mpjpe_mm(*joints),
            "mpvpe_mm": metrics.mpvpe_mm(
                predicted.vertices_m, target.vertices_m, predicted.joints_m[0], target.joints_m[0]
            ),
            "add_s_percent": 100 * metrics.is_pose_correct(error_mm, rigid_object.diameter_m),
            "objects_without_pose": frame_count * (T_predicted is None),  # the mean over the rows is then a count
        }
        rows.append({key: float(value) for key, value in row.items()})
    return {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}


def main(points: Path, /, frames: int = 78_000, subset: int = 1_000) -> None:
    """Time `lcp score` on saved predictions, and a plain loop on the first of them.

    Args:
        points: A directory with each YCB object's model points, as NAME.xyz.
        frames: The number of frames in the store.
        subset: The number of frames for the plain loop. The batched scores on those frames are also printed.
    """
    with tempfile.TemporaryDirectory() as directory:
        store, arrays = simulate_dataset(Path(directory, "store"), load_ycb_objects(points), frames)
        full_path, subset_path = Path(directory, "full.npz"), Path(directory, "subset.npz")
        np.savez(full_path, allow_pickle=False, **arrays)
        fingerprint = store.manifest.hand_fingerprint
        metadata = PredictionMetadata(CropConfig(), list(store.objects), fingerprint, sample_limit=subset)
        subset_arrays: dict[str, Any] = {name: array[:subset] for name, array in arrays.items()}
        Predictions(**subset_arrays, metadata=metadata).save(subset_path)
        subset_scores = score_predictions(store.path, subset_path, progress=False)  # also compiles the ADD-S kernel

        start_s, start_cpu_s = time.perf_counter(), time.process_time()
        scores = score_predictions(store.path, full_path)
        wall_s, cpu_s = time.perf_counter() - start_s, time.process_time() - start_cpu_s
        plain_scores = compute_plain_scores(store, arrays, subset)
        jobs = {
            "plain": lambda _: compute_plain_scores(store, arrays, subset),
            "batched": lambda _: score_predictions(store.path, subset_path, progress=False),
        }
        speedup = format_ratio(*time_interleaved(jobs, 3, 1).values())

    add_s_fraction = sum(x["samples"] for x in scores["per_object"].values() if x["metric"] == "ADD-S") / frames
    peak_gib, thread_count = get_peak_memory_bytes() / 2**30, torch.get_num_threads()
    print(f"{frames:,} simulated frames, {add_s_fraction:.0%} by ADD-S, {thread_count} threads, {peak_gib:.1f} GiB")
    print(f"batched: {wall_s:.1f} s ({cpu_s:.1f} s of CPU); speedup over the plain loop on {subset:,}: {speedup}")
    print(f"{'':<22}{'all':>10}{f'first {subset:,}':>14}{'plain loop':>12}")
    for key, value in plain_scores.items():
        print(f"{key:<22}{scores[key]:>10.3f}{subset_scores[key]:>14.3f}{value:>12.3f}")


if __name__ == "__main__":
    tyro.cli(main)
