"""Evaluation of a model on a store (`lcp eval`). By default the boxes come from the labels, as in the paper."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import batched, count
from pathlib import Path
from typing import Any, Literal

import torch.distributed as dist
from torch import nn
from tqdm.auto import tqdm

from data_prep.crop_config import CropConfig
from data_prep.sample import Sample
from data_prep.store.store import Store, open_store
from lcp_core.errors import InputError, require_choice
from lcp_core.hand.lookup import require_same_hand_model
from lcp_core.objects import RigidObject
from lcp_core.presets import LCP
from lcp_lab.evaluation.matching import predict_labeled_hands
from lcp_lab.evaluation.predictions import EVALUATION_BATCH_SIZE, Predictions
from lcp_lab.evaluation.protocols import EvaluationProtocol, build_protocol, load_label_hand_models
from lcp_lab.evaluation.scorer import SampleErrors, Scorer, iter_labeled_hands
from lcp_lab.evaluation.submissions import require_submittable, write_submission
from lcp_lab.evaluation.summary import compute_store_scores
from lcp_lab.inference.ahead import read_ahead
from lcp_lab.inference.estimator import Estimator
from lcp_lab.inference.runtime.device import select_device
from lcp_lab.inference.weights.io import Weights
from lcp_lab.inference.weights.training_samples import get_training_samples

type _PartialResult = tuple[list[SampleErrors], Predictions] | None
"""The errors and predictions of one process, or None if its samples have no labeled hand."""


def evaluate(
    data: Store | str | os.PathLike,
    weights: Weights | LCP | str | os.PathLike | None = None,
    limit: int | None = None,
    *,
    boxes: Literal["true", "predicted"] = "true",
    view: CropConfig | None = None,
    device: str | None = None,
    progress: bool = True,
    distributed: bool = False,
    submission: str | os.PathLike | None = None,
    save: str | os.PathLike | None = None,
) -> dict[str, Any]:
    """Return the scores of `weights` on the store `data`, by the store's protocol (docs/evaluation.md).

    Args:
        weights: The result of `train`, a file, a pretrained model's name or a bare model. None is the default model.
        limit: Score only this many of the first samples.
        boxes: With "predicted", the model receives the whole image, K and the object's name, but no box or side.
        view: Overrides the weights' crop and object pose settings. A bare model requires it.
        device: The device for weights that are loaded from a file.
        progress: Show a progress bar on a terminal.
        distributed: Split the samples among the processes of a `torch.distributed` group, which must all call this.
        submission: A directory for the files that the official scorer reads.
        save: An .npz file for the predictions, which `score_predictions` scores again without the network.
    """
    store = open_store(data)
    require_choice("boxes", boxes, ("true", "predicted"))
    _validate_outputs(store, limit, submission, save)
    weights_name = weights if isinstance(weights, str | os.PathLike) else "the weights"
    weights = _resolve_weights(weights, view, store, device)
    require_same_hand_model({store.path: store.manifest.hand_fingerprint, weights_name: weights.hand_fingerprint})
    protocol, use_boxes = build_protocol(store.manifest), boxes == "true"
    # A benchmark's crop includes the object, even if the weights were not trained on it.
    estimator = Estimator(replace(weights, objects=store.objects) if protocol.paper_tables and use_boxes else weights)
    if not use_boxes and not estimator.detects:
        raise InputError(f"only LCP+ detects hands and objects, so {weights_name} cannot use predicted boxes")
    if view and view.tta_rotation_count and not estimator.detects:
        raise InputError(f"view.tta_rotation_count={view.tta_rotation_count} has no effect: only LCP+ supports TTA")
    scorer = Scorer(
        store.objects, weights.view, protocol, estimator.predictor.hand_models, load_label_hand_models(store)
    )
    for directory in (submission, save and Path(save).parent):
        if directory is not None:
            Path(directory).mkdir(parents=True, exist_ok=True)  # fail before the network runs

    samples_trained_on = get_training_samples(weights.model).count_overlap(store, limit)
    indices = range(len(store))[:limit]
    if distributed:
        indices = indices[dist.get_rank() :: dist.get_world_size()]
    local_result: _PartialResult | InputError
    try:
        local_result = _predict_and_score(estimator, scorer, store, indices, use_boxes, progress)
    except InputError as error:
        local_result = error  # raised after the gather, so that no other process waits for this one
    errors, predictions = _merge_results(store, local_result, distributed)

    assert predictions.metadata is not None
    metadata = replace(
        predictions.metadata,
        trained_objects=list(weights.objects),
        sample_limit=limit,
        samples_trained_on=samples_trained_on,
    )
    predictions, scores = replace(predictions, metadata=metadata), compute_store_scores(store, errors, metadata)
    if not distributed or dist.get_rank() == 0:
        if save is not None:
            predictions.save(save)
        if submission is not None:
            scores["submission"] = list(map(str, write_submission(store, predictions, submission)))
    return scores


def score_samples(
    estimator: Estimator, samples: Sequence[Sample], objects: Mapping[str, RigidObject]
) -> list[SampleErrors]:
    """Return the errors for each labeled hand of `samples`, given its boxes. `objects` are the labels' models."""
    hand_models = estimator.predictor.hand_models
    scorer = Scorer(objects, estimator.weights.view, EvaluationProtocol(), hand_models, hand_models)
    errors = []
    for batch in batched(samples, EVALUATION_BATCH_SIZE, strict=False):
        if matches := predict_labeled_hands(estimator, batch):
            predictions = Predictions.from_matches(estimator, matches)
            errors += scorer.compute_errors(list(iter_labeled_hands(batch)), predictions)
    return errors


def _validate_outputs(
    store: Store, limit: int | None, submission: str | os.PathLike | None, save: str | os.PathLike | None
) -> None:
    if submission is not None:
        require_submittable(store)
        if limit is not None:
            raise InputError("a submission needs every sample, so it cannot have a limit")
    if save is not None and (Path(save).suffix != ".npz" or Path(save).is_dir()):
        raise InputError(f"{save}: predictions are saved in a file whose name ends in .npz")


def _resolve_weights(
    weights: Weights | LCP | str | os.PathLike | None, view: CropConfig | None, store: Store, device: str | None
) -> Weights:
    """Convert the `weights` argument of `evaluate` to `Weights`, with `view` if it is given."""
    if isinstance(weights, nn.Module):
        if view is None:
            raise InputError("to score a bare model, also pass the `view` of the recipe that trained it")
        return Weights(weights, view, store.objects, store.manifest.hand_fingerprint)
    if not isinstance(weights, Weights):
        weights = Weights.load(weights, device=select_device(device))
    return replace(weights, view=view or weights.view)


def _predict_and_score(
    estimator: Estimator, scorer: Scorer, store: Store, indices: range, use_boxes: bool, progress: bool
) -> _PartialResult:
    """Predict the samples at `indices` in eval mode, decoding one batch ahead, and then compute their errors."""
    index_batches = batched(
        tqdm(indices, "scoring", disable=None if progress else True), EVALUATION_BATCH_SIZE, strict=False
    )
    model, parts = estimator.weights.model, []
    was_training = model.training
    model.eval()
    try:
        for samples in read_ahead(([store[index] for index in batch] for batch in index_batches), 1):
            if matches := predict_labeled_hands(estimator, samples, use_boxes):
                parts.append(Predictions.from_matches(estimator, matches))
    finally:
        model.train(was_training)
    if not parts:
        return None
    predictions, row_indices = Predictions.concatenate(parts), count()  # the rows are in the order of the labels
    errors = scorer.compute_errors_in_chunks(store.iter_labels(indices), predictions, lambda _: next(row_indices))
    return errors, predictions


def _merge_results(
    store: Store, local_result: _PartialResult | InputError, distributed: bool
) -> tuple[list[SampleErrors], Predictions]:
    """Return the errors and predictions of all processes, or raise the first process's `InputError`."""
    results = [local_result] * (dist.get_world_size() if distributed else 1)
    if distributed:
        dist.all_gather_object(results, local_result)
    errors, parts = [], []
    for result in results:
        if isinstance(result, InputError):
            raise result
        if result is not None:
            errors += result[0]
            parts.append(result[1])
    if not parts:
        raise InputError(f"{store.path} has no labeled hand to score")
    return errors, Predictions.concatenate(parts).drop_empty_keypoints()
