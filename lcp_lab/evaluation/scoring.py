"""Scoring of saved predictions (`lcp score`), which needs neither a network nor the images."""

import os
from dataclasses import replace
from typing import Any

from tqdm.auto import tqdm

from data_prep.crop_config import CropConfig
from data_prep.store.store import Store, open_store
from lcp_core.hand.lookup import hand_models, require_same_hand_model
from lcp_lab.evaluation.predictions import PredictionMetadata, Predictions
from lcp_lab.evaluation.protocols import build_protocol, load_label_hand_models
from lcp_lab.evaluation.scorer import Scorer, build_row_lookup
from lcp_lab.evaluation.summary import compute_store_scores


def score_predictions(
    data: Store | str | os.PathLike, file: str | os.PathLike, *, progress: bool = True
) -> dict[str, Any]:
    """Return the scores that `evaluate` returns, for the predictions in `file` (docs/evaluation.md).

    Args:
        data: The store with the labels.
        file: An NPZ file that `evaluate` saved or that other code wrote.
        progress: Show a progress bar on a terminal.
    """
    store, predictions = open_store(data), Predictions.load(file)
    fingerprint = store.manifest.hand_fingerprint
    metadata = predictions.metadata or PredictionMetadata(CropConfig(), list(store.objects), fingerprint)
    require_same_hand_model({store.path: fingerprint, file: metadata.hand_fingerprint})
    scorer = Scorer(store.objects, metadata.crop_config, build_protocol(store.manifest))
    if predictions.pose_rad is not None or predictions.vertices_cam_m is not None:
        scorer = replace(
            scorer, hand_models=hand_models(fingerprint, file), label_hand_models=load_label_hand_models(store)
        )
    indices = range(len(store))[: metadata.sample_limit]
    labels = tqdm(store.iter_labels(indices), "scoring", len(indices), disable=None if progress else True, delay=1)
    errors = scorer.compute_errors_in_chunks(labels, predictions, build_row_lookup(predictions, store, file))
    return compute_store_scores(store, errors, metadata)
