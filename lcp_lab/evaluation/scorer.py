"""Per-sample errors of `Predictions` against labels, computed in batches without a network or an image."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.transform import Rotation

from data_prep.crop_config import CropConfig
from data_prep.sample import HandLabel, Sample, SampleLabels
from data_prep.store.store import Store
from lcp_core import metrics
from lcp_core.errors import InputError
from lcp_core.extensions.numpy_skinning import skin_hand
from lcp_core.geometry.camera import make_transform
from lcp_core.grouping import group_indices
from lcp_core.hand.joints import WRIST, Side
from lcp_core.hand.model import HandModel
from lcp_core.objects import RigidObject
from lcp_lab.evaluation.object_errors import POSE_CHUNK_SIZE, compute_object_errors_mm, map_in_threads
from lcp_lab.evaluation.predictions import Predictions
from lcp_lab.evaluation.protocols import EvaluationProtocol, HandGeometry, compute_target_hand
from lcp_lab.inference.postprocess.box_fit import compute_projected_box
from lcp_lab.inference.postprocess.objects import RANSAC_THRESHOLD_PX, solve_object_poses

type LabeledHand = tuple[SampleLabels | Sample, Side]
type RowLookup = Callable[[LabeledHand], int]
"""Returns the index of a labeled hand's row in a `Predictions`."""

FAILED_POSE = make_transform(np.eye(3), np.array([0, 0, 1]))
"""The pose that replaces a failed PnP solution, as in the methods that the paper compares with."""
LABEL_CHUNK_SIZE = 8192
"""The number of labeled hands in memory at a time."""
HAND_CHUNK_SIZE = 64


@dataclass(frozen=True)
class HandErrors:
    mpjpe_mm: float
    pa_mpjpe_mm: float
    mpvpe_mm: float | None
    benchmark_scores: dict[str, float]
    """From `EvaluationProtocol.compute_hand_scores`."""
    target_joints_m: Float[ndarray, "21 3"]
    """For the mean-pose baseline."""


@dataclass(frozen=True)
class ObjectErrors:
    name: str
    error_mm: float
    """ADD, or ADD-S for a symmetric object."""
    is_correct: bool
    is_correct_by_true_diameter: bool
    has_pose: bool
    """If False, `error_mm` is that of `FAILED_POSE`."""
    T_target: Float[ndarray, "4 4"]
    K: Float[ndarray, "3 3"]
    """With `T_target`, for the mean-rotation baseline."""


@dataclass(frozen=True)
class SampleErrors:
    """The errors for one labeled hand and for the object of its sample."""

    side: Side
    hand: HandErrors | None = None
    """None if some joints have no label."""
    object: ObjectErrors | None = None
    is_missed: bool = False
    has_unknown_object: bool = False


def iter_labeled_hands(samples: Iterable[SampleLabels | Sample]) -> Iterator[LabeledHand]:
    """Yield each labeled hand of `samples`, in order."""
    return ((sample, side) for sample in samples for side in sample.hands)


def build_row_lookup(predictions: Predictions, store: Store, name: str | os.PathLike) -> RowLookup:
    """Index `predictions` by source and side. Error messages refer to them as `name`."""
    has_sides = predictions.side is not None
    sides = [None] * len(predictions) if predictions.side is None else predictions.side.tolist()
    index_by_key = {key: index for index, key in enumerate(zip(predictions.source.tolist(), sides, strict=True))}

    def get_row_index(hand: LabeledHand) -> int:
        labels, side = hand
        if not has_sides and len(labels.hands) > 1:
            raise InputError(f"{name} lacks side, which is required for the two hands of {labels.source}")
        if (index := index_by_key.get((labels.source, side if has_sides else None))) is None:
            raise InputError(
                f"{name} has no row for the {side} hand of {labels.source!r} in {store.path}; "
                f"its first source is {str(predictions.source[0])!r}"
            )
        return index

    return get_row_index


def group_hands(hands: Sequence[LabeledHand], predictions: Predictions) -> list[list[int]]:
    """Split the indices of `hands` into batches with equal sides, predicted sides and label shapes."""
    posed_sides = [side for _, side in hands] if predictions.posed_side is None else predictions.posed_side.tolist()
    keys = []
    for (labels, side), posed_side in zip(hands, posed_sides, strict=True):
        label = labels.hands[side]
        shapes = (None if value is None else np.shape(value) for value in vars(label).values())
        keys.append((side, posed_side, label.has_all_joints, *shapes))
    return [indices for _, indices in group_indices(keys, HAND_CHUNK_SIZE)]


def group_objects(hands: Sequence[LabeledHand], predictions: Predictions) -> list[list[int]]:
    """Split the indices of the `hands` that have a scorable object into batches of one object each."""
    if predictions.T_cam_obj is None and predictions.keypoints_px is None:
        return []
    names = (
        labels.object.name if labels.object and is_known else None
        for (labels, _), is_known in zip(hands, _list_flags(predictions.object_known, len(hands), True), strict=True)
    )
    return [indices for _, indices in group_indices(names, POSE_CHUNK_SIZE)]


def map_batches[Value](
    function: Callable[[Sequence[LabeledHand], Predictions], Iterable[Value]],
    batches: Iterable[list[int]],
    hands: Sequence[LabeledHand],
    predictions: Predictions,
) -> dict[int, Value]:
    """Call `function` on each of `batches` in a thread pool, and return its values by index in `hands`."""

    def run_batch(indices: list[int]) -> list[tuple[int, Value]]:
        values = function([hands[index] for index in indices], predictions.select_rows(indices))
        return list(zip(indices, values, strict=True))

    return {index: value for pairs in map_in_threads(run_batch, batches) for index, value in pairs}


@dataclass(frozen=True)
class Scorer:
    """Compares predictions with labels. In every method, row `i` of `predictions` belongs to `hands[i]`."""

    objects: Mapping[str, RigidObject]
    crop_config: CropConfig
    protocol: EvaluationProtocol
    hand_models: Mapping[Side, HandModel] | None = None
    """For skinning predictions that have `pose_rad` and no vertices."""
    label_hand_models: Mapping[Side, HandModel] | None = None
    """For skinning the labels."""

    def compute_errors_in_chunks(
        self, labels: Iterable[SampleLabels], all_predictions: Predictions, get_row_index: RowLookup
    ) -> list[SampleErrors]:
        """Return the errors for each hand in `labels`, holding at most `LABEL_CHUNK_SIZE` labels in memory."""
        errors = []
        for hands in batched(iter_labeled_hands(labels), LABEL_CHUNK_SIZE, strict=False):
            errors += self.compute_errors(hands, all_predictions.select_rows(map(get_row_index, hands)))
        return errors

    def compute_errors(self, hands: Sequence[LabeledHand], predictions: Predictions) -> list[SampleErrors]:
        """Return the errors for each of `hands`."""
        hand_errors = map_batches(self._compute_hand_errors, group_hands(hands, predictions), hands, predictions)
        object_errors = map_batches(self._compute_object_errors, group_objects(hands, predictions), hands, predictions)
        missed_flags = _list_flags(predictions.missed, len(hands), False)
        object_known = _list_flags(predictions.object_known, len(hands), True)
        return [
            SampleErrors(
                side,
                hand_errors.get(index),
                object_errors.get(index),
                is_missed=missed_flags[index],
                has_unknown_object=labels.object is not None and not object_known[index],
            )
            for index, (labels, side) in enumerate(hands)
        ]

    def build_hands(self, hands: Sequence[LabeledHand], predictions: Predictions) -> tuple[HandGeometry, HandGeometry]:
        """Return the predictions, adapted to the protocol, and the targets for one batch of `group_hands`."""
        side = hands[0][1]
        label_model = self.label_hand_models[side] if self.label_hand_models else None
        target = compute_target_hand(_stack_hand_labels(hands), label_model)
        joints_m, vertices_m = predictions.joints_cam_m.astype(float), predictions.vertices_cam_m
        if vertices_m is None and self.hand_models and predictions.pose_rad is not None:
            assert predictions.shape is not None
            model = self.hand_models[side if predictions.posed_side is None else predictions.posed_side[0].item()]
            rotations = Rotation.from_rotvec(predictions.pose_rad.reshape(-1, 3).astype(float)).as_matrix()
            vertices_m = skin_hand(model, rotations, predictions.shape)[0] + joints_m[:, None, WRIST]
        vertices = None if vertices_m is None else torch.from_numpy(vertices_m.astype(float, copy=False))
        if vertices is not None and target.vertices_cam_m is not None and vertices.shape != target.vertices_cam_m.shape:
            vertices = None  # a mesh with another topology has no vertex correspondences
        prediction = HandGeometry(torch.from_numpy(joints_m), vertices)
        return self.protocol.adapt_prediction(prediction, target, label_model), target

    def solve_poses(self, hands: Sequence[LabeledHand], predictions: Predictions) -> Float[ndarray, "n 4 4"]:
        """Return `T_cam_obj` for one batch of `group_objects`, solving PnP if the predictions have only keypoints."""
        if predictions.T_cam_obj is not None:
            return predictions.T_cam_obj.astype(float)
        assert predictions.keypoints_px is not None
        rigid_object, T_target, K = self._stack_object_labels(hands)
        inlier_px = np.full(len(K), RANSAC_THRESHOLD_PX) if predictions.inlier_px is None else predictions.inlier_px
        boxes_px = compute_projected_box(self.crop_config.get_object_box_points_m(rigid_object), T_target, K)
        keypoints_px = predictions.keypoints_px.astype(float)
        return solve_object_poses(self.crop_config, rigid_object, keypoints_px, K, inlier_px.astype(float), boxes_px)

    def _stack_object_labels(self, hands: Sequence[LabeledHand]) -> tuple[RigidObject, ndarray, ndarray]:
        """Return the object, its ground-truth poses and the intrinsics for one batch of `group_objects`."""
        object_labels = [labels.object for labels, _ in hands if labels.object]
        T_target = np.array([label.T_cam_obj for label in object_labels])
        return self.objects[object_labels[0].name], T_target, np.array([labels.K for labels, _ in hands])

    def _compute_hand_errors(self, hands: Sequence[LabeledHand], predictions: Predictions) -> list[HandErrors | None]:
        first_labels, side = hands[0]
        if not first_labels.hands[side].has_all_joints:
            return [None] * len(hands)
        prediction, target = self.build_hands(hands, predictions)
        (joints, vertices), (target_joints, target_vertices) = prediction, target
        mpjpe_mm = metrics.mpjpe_mm(joints, target_joints).tolist()
        pa_mpjpe_mm = metrics.pa_mpjpe_mm(joints, target_joints).tolist()
        mpvpe_mm = [None] * len(hands)
        if vertices is not None and target_vertices is not None:
            mpvpe_mm = metrics.mpvpe_mm(vertices, target_vertices, joints[:, WRIST], target_joints[:, WRIST]).tolist()
        benchmark_scores = self.protocol.compute_hand_scores(prediction, target)
        return [
            HandErrors(
                mpjpe_mm[index],
                pa_mpjpe_mm[index],
                mpvpe_mm[index],
                {key: values[index] for key, values in benchmark_scores.items()},
                target_joints_m,
            )
            for index, target_joints_m in enumerate(target_joints.numpy())
        ]

    def _compute_object_errors(self, hands: Sequence[LabeledHand], predictions: Predictions) -> list[ObjectErrors]:
        rigid_object, T_target, K = self._stack_object_labels(hands)
        T_predicted = self.solve_poses(hands, predictions)
        has_pose = np.isfinite(T_predicted).all((1, 2))
        T_predicted = np.where(has_pose[:, None, None], T_predicted, FAILED_POSE)
        errors_mm = torch.from_numpy(compute_object_errors_mm(rigid_object, T_predicted, T_target))
        columns = (
            errors_mm.tolist(),
            metrics.is_pose_correct(errors_mm, rigid_object.diameter_m).tolist(),
            metrics.is_pose_correct(errors_mm, rigid_object.true_diameter_m).tolist(),
            has_pose.tolist(),
            T_target,
            K,
        )
        return [ObjectErrors(rigid_object.name, *values) for values in zip(*columns, strict=True)]


def _list_flags(flags: ndarray | None, row_count: int, default: bool) -> list[bool]:
    return [default] * row_count if flags is None else flags.tolist()


def _stack_hand_labels(hands: Sequence[LabeledHand]) -> HandLabel:
    """Return one `HandLabel` whose arrays have a leading batch dimension."""
    columns = zip(*(vars(labels.hands[side]).values() for labels, side in hands), strict=True)
    return HandLabel(*(None if values[0] is None else np.array(values) for values in columns))  # type: ignore[arg-type]
