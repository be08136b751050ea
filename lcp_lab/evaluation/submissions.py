"""Submission files for the official scorers: DexYCB's hand joints and BOP poses, and HO3D's `pred.json`."""

import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np
import torch
from numpy import ndarray
from tqdm.auto import tqdm

from data_prep.crop_config import CropConfig
from data_prep.datasets import ycb
from data_prep.datasets.ho3d import GROUND_TRUTH_FILES, R_CAM_GL, convert_joints_from_ho3d, convert_joints_to_ho3d
from data_prep.datasets.prepare import DROP_REASON_UNREADABLE
from data_prep.io import files
from data_prep.store.store import Store, open_store
from lcp_core.errors import InputError
from lcp_core.geometry.camera import project_points, transform_points
from lcp_core.hand.lookup import hand_models
from lcp_core.safe_io import to_finite_array, wrap_read_errors
from lcp_lab.evaluation.predictions import Predictions
from lcp_lab.evaluation.protocols import HandGeometry, build_protocol, compute_target_hand
from lcp_lab.evaluation.scorer import (
    LabeledHand,
    Scorer,
    build_row_lookup,
    group_hands,
    group_objects,
    iter_labeled_hands,
    map_batches,
)
from lcp_lab.inference.postprocess.robust_pnp import compute_inlier_ratio

BOP_FRAME_STEP = 4
BOP_HEADER = "scene_id,im_id,obj_id,score,R,t,time"
HO3D_DECIMAL_COUNT = 8


def require_submittable(store: Store) -> None:
    """Raise `InputError` unless `store` is a complete split that has an official scorer."""
    origin, dropped_counts = store.manifest.origin, store.manifest.dropped or {}
    if origin["kind"] != "dexycb" and (origin["kind"], origin.get("split")) != ("ho3d", "evaluation"):
        raise InputError(f"{store.path} has no submission format: only DexYCB and HO3D's evaluation split do")
    if absent_subjects := origin.get("absent_subjects"):
        raise InputError(
            f"{store.path} lacks {', '.join(absent_subjects)}, without which the official frame numbers are unknown"
        )
    if (
        missing_count := dropped_counts.get(DROP_REASON_UNREADABLE)
        if origin["kind"] == "dexycb"
        else sum(dropped_counts.values())
    ):
        raise InputError(f"{store.path} lacks {missing_count:,} frames, and the official scorer needs all frames")


def write_submission(store: Store, predictions: Predictions, output_directory: str | os.PathLike) -> list[Path]:
    """Write the submission files for `store`, and return their paths. `predictions` may be in any order."""
    require_submittable(store)
    if len(predictions) != len(store):
        raise InputError(f"a submission needs one prediction for each of the {len(store):,} samples of {store.path}")
    hands = list(iter_labeled_hands(sorted(store.iter_labels(), key=lambda labels: labels.ids["index"])))
    predictions = predictions.select_rows(map(build_row_lookup(predictions, store, "the submission"), hands))
    crop_config = predictions.metadata.crop_config if predictions.metadata else CropConfig()
    scorer, origin = Scorer(store.objects, crop_config, build_protocol(store.manifest)), store.manifest.origin
    if origin["kind"] == "dexycb":
        return _write_dexycb(Path(output_directory), f"{origin['setup']}_{origin['split']}", scorer, hands, predictions)
    if predictions.vertices_cam_m is None and predictions.pose_rad is not None:
        scorer = replace(scorer, hand_models=hand_models(store.manifest.hand_fingerprint, store.path))
    return _write_ho3d(Path(output_directory), scorer, hands, predictions)


def score_submission(data: Store | str | os.PathLike, file: str | os.PathLike) -> dict[str, float]:
    """Return the official hand scores of `file`: DexYCB's text file, or HO3D's `pred.json` or its zip archive."""
    store, path = open_store(data), Path(file)
    require_submittable(store)
    if store.manifest.origin["kind"] == "dexycb":
        hands: Mapping[int, HandGeometry] = _read_dexycb(path)
    elif len(hands := _read_ho3d(path)) != len(store):
        raise InputError(f"{path} has {len(hands):,} frames, but {store.path} has {len(store):,}")
    protocol, frame_scores = build_protocol(store.manifest), []
    for labels in tqdm(store.iter_labels(), "scoring", len(store), disable=None, delay=1):
        (label,) = labels.hands.values()
        if not label.has_all_joints:
            raise InputError(
                f"{store.path} was prepared without {' and '.join(GROUND_TRUTH_FILES)}, so it cannot score hands"
            )
        if (index := labels.ids["index"]) not in hands:
            raise InputError(f"{path} has no line for sample {index} ({labels.source})")
        frame_scores.append(protocol.compute_hand_scores(hands[index], compute_target_hand(label)))
    return {key: float(np.mean([scores[key] for scores in frame_scores])) for key in frame_scores[0]}


def _format_numbers(values: ndarray, separator: str) -> str:
    return separator.join(f"{value:.6f}" for value in values.ravel())


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with (
        files.write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="ascii", newline="\n") as file,
    ):
        file.writelines(f"{line}\n" for line in lines)


def _write_dexycb(
    directory: Path, split_name: str, scorer: Scorer, hands: Sequence[LabeledHand], predictions: Predictions
) -> list[Path]:
    joints_path, poses_path = directory / f"hpe_{split_name}.txt", directory / f"bop_{split_name}.csv"
    joint_lines = (
        f"{labels.ids['index']},{_format_numbers(1000 * joints_m.astype(float), ',')}"
        for (labels, _), joints_m in zip(hands, predictions.joints_cam_m, strict=True)
    )
    _write_lines(joints_path, joint_lines)
    bop_indices = [index for index, (labels, _) in enumerate(hands) if labels.ids["image"] % BOP_FRAME_STEP == 0]
    hands, predictions = [hands[index] for index in bop_indices], predictions.select_rows(bop_indices)
    pose_lines = map_batches(partial(_format_bop_lines, scorer), group_objects(hands, predictions), hands, predictions)
    _write_lines(poses_path, [BOP_HEADER, *(line for _, line in sorted(pose_lines.items()) if line)])
    return [joints_path, poses_path]


def _format_bop_lines(scorer: Scorer, hands: Sequence[LabeledHand], predictions: Predictions) -> Iterator[str | None]:
    """Yield a CSV line for each row, or None if it has no pose. A time of -1 means "not measured".

    The poses are in the frame of DexYCB's object models; its toolkit converts them to BOP's.
    """
    for index, T_cam_obj in enumerate(scorer.solve_poses(hands, predictions)):
        labels, _ = hands[index]
        if not np.isfinite(T_cam_obj).all():
            yield None
            continue
        assert labels.object is not None
        name, score = labels.object.name, 1.0
        if predictions.object_score is not None and np.isfinite(predictions.object_score[index]):
            score = float(predictions.object_score[index])
        elif predictions.keypoints_px is not None:
            projected_px = project_points(transform_points(T_cam_obj, scorer.objects[name].keypoints_m), labels.K)
            score = compute_inlier_ratio(predictions.keypoints_px[index], projected_px)
        pose = f"{_format_numbers(T_cam_obj[:3, :3], ' ')},{_format_numbers(1000 * T_cam_obj[:3, 3], ' ')}"
        yield f"{labels.ids['scene']},{labels.ids['image']},{ycb.ID_BY_NAME[name]},{score:.4f},{pose},-1"


def _write_ho3d(directory: Path, scorer: Scorer, hands: Sequence[LabeledHand], predictions: Predictions) -> list[Path]:
    def build_meshes(batch: Sequence[LabeledHand], batch_predictions: Predictions) -> Iterable[tuple[ndarray, ndarray]]:
        (joints, vertices), _ = scorer.build_hands(batch, batch_predictions)
        if vertices is None:
            raise InputError("an HO3D submission needs the MANO vertices of each hand")
        return zip(joints.numpy(), vertices.float().numpy(), strict=True)

    meshes_by_index = map_batches(build_meshes, group_hands(hands, predictions), hands, predictions)
    meshes = [meshes_by_index[index] for index in range(len(hands))]
    json_path, zip_path = directory / "pred.json", directory / "pred.zip"
    with files.write_atomically(json_path) as temporary_path, temporary_path.open("wb") as file:
        file.write(b"[")
        _write_json_list(file, (convert_joints_to_ho3d(joints_m) for joints_m, _ in meshes))
        file.write(b",")
        _write_json_list(file, (vertices_m @ R_CAM_GL for _, vertices_m in meshes))
        file.write(b"]")
    with (
        files.write_atomically(zip_path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.write(json_path, json_path.name)
    return [json_path, zip_path]


def _write_json_list(file: BinaryIO, arrays: Iterable[ndarray]) -> None:
    """Encode one of `arrays` at a time, because a whole split as Python lists takes gigabytes."""
    for index, array in enumerate(arrays):
        file.write((b"," if index else b"[") + msgspec.json.encode(array.round(HO3D_DECIMAL_COUNT).tolist()))
    file.write(b"]")


def _read_dexycb(path: Path) -> dict[int, HandGeometry]:
    with wrap_read_errors(path):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    hands = {}
    for line_number, line in enumerate(lines, 1):
        if line.strip():
            with wrap_read_errors(f"line {line_number} of {path}"):
                index, *values = line.split(",")
                if len(values) != 63 or int(index) in hands:
                    raise ValueError("expected a unique sample index and 63 numbers, separated by commas")
                hands[int(index)] = HandGeometry(torch.tensor(to_finite_array(values, 21, 3) / 1000))
    return hands


def _read_ho3d(path: Path) -> dict[int, HandGeometry]:
    with wrap_read_errors(path):
        content = (zipfile.Path(path, "pred.json") if zipfile.is_zipfile(path) else path).read_bytes()
        columns = msgspec.json.decode(content, type=tuple[list[msgspec.Raw], list[msgspec.Raw]])
        return {
            index: HandGeometry(
                torch.tensor(convert_joints_from_ho3d(msgspec.json.decode(joints))),
                torch.tensor(to_finite_array(msgspec.json.decode(vertices), 778, 3) @ R_CAM_GL),
            )
            for index, (joints, vertices) in enumerate(zip(*columns, strict=True))
        }
