"""Runs estimators on a photo and opens the attention explorer on their attention maps."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from numpy import ndarray

from data_prep.io.images import ImageSource, load_rgb
from data_prep.sample import Sample
from lcp_core import metrics
from lcp_core.errors import InputError
from lcp_core.geometry.boxes import HAND_BOX_SCALE, compute_bounding_box
from lcp_core.geometry.camera import project_points
from lcp_core.hand.joints import BONES, FINGERS, JOINT_NAMES, SIDES
from lcp_core.model.branch import Branch
from lcp_core.model.heads import HAND_QUERIES, OBJECT_QUERIES
from lcp_core.objects import BOX_EDGES, KEYPOINT_NAMES, MIRRORED_KEYPOINTS
from lcp_lab.inference.estimator import Estimator
from lcp_lab.inference.postprocess.result import HandResult, Result
from lcp_lab.viz.explorer.inputs import Attention, Layer, Prediction
from lcp_lab.viz.explorer.widget import Explorer
from lcp_lab.viz.meshes import OBJECT_RGB
from lcp_lab.viz.overlay import FINGER_RGB

POINT_COLORS = {
    f"{prefix}{name}": FINGER_RGB[i // 4]
    for prefix in ("", *(f"{side} " for side in SIDES))
    for i, name in enumerate(JOINT_NAMES[1:])
} | dict.fromkeys(KEYPOINT_NAMES, OBJECT_RGB)


def explore(
    photo: Sample | ImageSource, models: Estimator | Mapping[str, Estimator], query: str | None = None, **arguments: Any
) -> Explorer:
    """Return the attention explorer for `photo`, with an occluder that reruns `models`.

    Args:
        photo: A labeled sample, which supplies the boxes and the part mask, or anything that an `Estimator` takes.
        models: An `Estimator`, or several by label.
        query: The initially pinned query. The default is a fingertip, an occluded one if the labels have any.
            With two hands each name starts with its side, as in "left index tip".
        arguments: For the estimators: `hand_box`, `side` and so on. They override a sample's. If one of the
            models is LCP+, it detects the missing ones, for the most confident hand.
    """
    estimators = models if isinstance(models, Mapping) else {"": models}
    if not estimators or not all(isinstance(estimator, Estimator) for estimator in estimators.values()):
        raise InputError("`models` must be one Estimator, or a dict of them by label")
    if len({estimator.predicts_both_hands for estimator in estimators.values()}) > 1:
        raise InputError("two-hand and one-hand models have different queries: explore them separately")
    sample = photo if isinstance(photo, Sample) else None
    image = photo.image if isinstance(photo, Sample) else load_rgb(photo)
    inputs = {
        label: (estimator.arguments_from(sample) if sample else {}) | arguments
        for label, estimator in estimators.items()
    }
    for label in [label for label, estimator in estimators.items() if estimator.detects][:1]:
        detected_inputs = _detect_missing_inputs(estimators[label], image, inputs[label])
        inputs = {label: model_inputs | detected_inputs for label, model_inputs in inputs.items()}

    def predict_all(image: ndarray) -> dict[str, Result]:
        return {label: estimator(image, **inputs[label], attention=True) for label, estimator in estimators.items()}

    def rerun(image: ndarray) -> dict[str, Prediction]:
        return {
            label: replace(
                _build_prediction(estimators[label], result),
                note=_describe_displacement(unoccluded_results[label], result),
            )
            for label, result in predict_all(image).items()
        }

    unoccluded_results = predict_all(image)
    predictions = {label: _build_prediction(estimators[label], result) for label, result in unoccluded_results.items()}
    names = [set(prediction.queries) for prediction in predictions.values()]
    first_result = next(iter(unoccluded_results.values()))
    prefixes = [_get_name_prefix(first_result, hand) for hand in first_result.hands]
    hand_label = sample.hands.get(first_result.hands[0].side) if sample else None
    if query is None:
        query = _select_initial_query(set.intersection(*names), hand_label.visible if hand_label else None, prefixes[0])
    return Explorer(
        image,
        predictions,
        parts=sample.parts if sample else None,
        groups=_build_query_groups(set.union(*names), prefixes),
        colors=POINT_COLORS,
        rerun=rerun,
        query=query,
    )


def _detect_missing_inputs(estimator: Estimator, image: ndarray, inputs: dict[str, Any]) -> dict[str, Any]:
    """Detect the boxes and the side that `inputs` lacks, so that all models use one hand, with or without occluder."""
    required_names = ("hand_box", "side", "object_box") if inputs.get("object") else ("hand_box", "side")
    if not (missing := [name for name in required_names if inputs.get(name) is None]):
        return {}
    result = estimator(image, **inputs)
    if not result.hands:
        raise InputError("no hand was detected in this photo: pass its `hand_box`")
    detected_inputs = {
        "hand_box": compute_bounding_box(result.hands[0].joints_px, HAND_BOX_SCALE),
        "side": result.hands[0].side,
    }
    if "object_box" in missing:
        if result.object is None:
            raise InputError(f"the {inputs['object']} was not detected in this photo: pass its `object_box`")
        detected_inputs["object_box"] = compute_bounding_box(project_points(result.object.vertices_cam_m, result.K))
    return {name: detected_inputs[name] for name in missing}


def _get_name_prefix(result: Result, hand: HandResult) -> str:
    """Return the prefix of the query and joint names of `hand`."""
    return f"{hand.side} " if len(result.hands) > 1 else ""


def _build_prediction(estimator: Estimator, result: Result) -> Prediction:
    branches = {}
    for name, layers in result.attention.items():
        context_layer_count = len(cast(Branch, estimator.weights.model.branches[name]).context_layers)
        titles = ["context"] if context_layer_count == 1 else [f"context {i + 1}" for i in range(context_layer_count)]
        titles += [f"region {i + 1}" for i in range(len(layers) - context_layer_count)]
        queries = OBJECT_QUERIES if name == "object" else HAND_QUERIES[: layers[0].weights.shape[1]]
        queries = tuple(f"{name} {query}" for query in queries) if name in SIDES else queries
        # In a left hand's mirrored crop, each keypoint is predicted by the query of its mirrored keypoint.
        order = MIRRORED_KEYPOINTS if name == "object" and np.linalg.det(layers[0].H_photo_map) < 0 else slice(None)
        explorer_layers = [
            Layer(title, layer.weights[:, order], layer.H_photo_map, layer.allowed)
            for title, layer in zip(titles, layers, strict=True)
        ]
        branches[name] = Attention(queries, explorer_layers)

    points_px: dict[str, ndarray] = {}
    lines = []
    if result.object:
        points_px |= dict(zip(KEYPOINT_NAMES, result.object.keypoints_px, strict=True))
        lines += [(KEYPOINT_NAMES[a], KEYPOINT_NAMES[b]) for a, b in BOX_EDGES]
    for hand in result.hands:
        joints = [_get_name_prefix(result, hand) + name for name in JOINT_NAMES]
        points_px |= dict(zip(joints, hand.joints_px, strict=True))
        lines += [(joints[a], joints[b]) for a, b in BONES]
    return Prediction(branches, points_px, lines)


def _describe_displacement(before: Result, after: Result) -> str:
    """Describe the MPJPE between `before` and `after`, and the mean displacement of the object's 2D keypoints."""
    joints_m = (torch.tensor(np.array([hand.joints_cam_m for hand in result.hands])) for result in (before, after))
    note = f"joints moved {metrics.mpjpe_mm(*joints_m).mean().item():.1f} mm"
    if before.object and after.object:
        note += f", box {np.linalg.norm(before.object.keypoints_px - after.object.keypoints_px, axis=1).mean():.1f} px"
    return note


def _build_query_groups(query_names: Collection[str], prefixes: Sequence[str]) -> dict[str, dict[str, str]]:
    """Group `query_names` in one row per finger, with each joint followed by its rotation."""
    groups: dict[str, dict[str, str]] = {prefix + row: {} for prefix in prefixes for row in ("hand", *FINGERS)}
    for prefix in prefixes:
        for joint in JOINT_NAMES:
            finger, _, part = joint.rpartition(" ")
            rotation_label = "↻" if prefix + joint in query_names else f"{part} ↻"
            groups[prefix + (finger or "hand")] |= {prefix + joint: part, f"{prefix}{joint} rotation": rotation_label}
        groups[f"{prefix}hand"][f"{prefix}shape"] = "shape"
    for name in KEYPOINT_NAMES:
        groups.setdefault("edges" if "edge" in name else "corners", {})[name] = name.split()[-1]
    return {row: {name: text for name, text in names.items() if name in query_names} for row, names in groups.items()}


def _select_initial_query(shared_queries: Collection[str], visible: ndarray | None, prefix: str) -> str:
    """Select a fingertip, occluded if possible; for a model without joint queries, that finger's distal rotation."""
    fingers = (*FINGERS[1:], FINGERS[0])
    finger = prefix + min(fingers, key=lambda name: visible is not None and visible[JOINT_NAMES.index(f"{name} tip")])
    return f"{finger} tip" if f"{finger} tip" in shared_queries else f"{finger} distal rotation"
