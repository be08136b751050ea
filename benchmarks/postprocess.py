"""An ablation of post-processing: the scores with each switch of `PostprocessConfig` disabled, one at a time."""

import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from tqdm.auto import tqdm

from data_prep.store.store import Store
from data_prep.synthetic.generate import generate_store
from lcp_lab import Estimator
from lcp_lab.evaluation.matching import predict_labeled_hands
from lcp_lab.evaluation.predictions import Predictions
from lcp_lab.evaluation.protocols import EvaluationProtocol
from lcp_lab.evaluation.scorer import SampleErrors, Scorer, iter_labeled_hands
from lcp_lab.evaluation.summary import compute_store_scores
from lcp_lab.inference.localization.config import DetectionConfig
from lcp_lab.inference.postprocess.config import PostprocessConfig
from lcp_lab.inference.weights.catalog import REALTIME_MODEL
from lcp_lab.inference.weights.io import Weights

VALIDATION_SEED = 1
NAME_ONLY_SWITCHES = ("fit_translation_to_mask",)
"""These have no effect if the object's box is given, so their rows pass only the object's name."""
SCORE_TITLES = {"mpjpe_mm": "MPJPE mm", "pa_mpjpe_mm": "PA-MPJPE mm", "add_s_percent": "ADD(-S) %"}


@dataclass(frozen=True)
class Variant:
    postprocess_config: PostprocessConfig = PostprocessConfig()
    detection_config: DetectionConfig = DetectionConfig()
    use_boxes: bool = True


def list_variants(detects: bool) -> dict[str, Variant]:
    """Return the table's rows by title. Box refinement and the rows without boxes need a model that `detects`."""
    defaults = PostprocessConfig()
    switches = [field.name for field in fields(defaults) if getattr(defaults, field.name) is True]
    with_boxes = {"Defaults": Variant()}
    name_only = {"Name only: defaults": Variant(use_boxes=False)}
    for name in switches:
        overrides: dict[str, Any] = {name: False}
        if name in NAME_ONLY_SWITCHES:
            name_only[f"Name only: `{name}=False`"] = Variant(replace(defaults, **overrides), use_boxes=False)
        else:
            with_boxes[f"`{name}=False`"] = Variant(replace(defaults, **overrides))
    if not detects:
        return with_boxes
    no_refinement = Variant(detection_config=DetectionConfig(max_refinement_passes=1))
    return with_boxes | {"No box refinement": no_refinement} | name_only


def compute_cache_key(value: Any) -> Any:
    """Return a hashable key for a backend's argument `value`. An array is represented by its digest."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).digest()
    if isinstance(value, Mapping):
        return tuple((name, compute_cache_key(item)) for name, item in value.items())
    return value


def memoize_backend(backend: Callable[..., Any], outputs: dict[Any, Any]) -> Callable[..., Any]:
    """Wrap `backend` so that it stores its results in `outputs`, by input, and reuses them."""

    def run_backend(*inputs: Any) -> Any:
        key = tuple(map(compute_cache_key, inputs))
        if key not in outputs:
            outputs[key] = backend(*inputs)
        return outputs[key]

    return run_backend


def score_variants(weights: Weights, variants: Mapping[str, Variant], store: Store) -> dict[str, dict[str, Any]]:
    """Return the scores on `store` for each of `variants`, which share the forward passes on equal inputs."""
    caches: dict[str, dict[Any, Any]] = defaultdict(dict)
    estimators = {}
    for title, variant in variants.items():
        estimators[title] = estimator = Estimator(
            weights, detection_config=variant.detection_config, postprocess_config=variant.postprocess_config
        )
        networks: dict[str, Any] = {"pose": estimator.predictor, "realtime": estimator.predictor.realtime_predictor}
        if not variant.use_boxes:
            networks["detector"] = estimator.localizer.hands.detector  # type: ignore[attr-defined]
        for name, network in networks.items():
            if network is not None:
                network.backend = memoize_backend(network.backend, caches[name])

    hand_models = estimator.predictor.hand_models
    scorer = Scorer(store.objects, weights.view, EvaluationProtocol(), hand_models, hand_models)
    errors: dict[str, list[SampleErrors]] = defaultdict(list)
    for index in tqdm(range(len(store)), "scoring", disable=None):
        samples = [store[index]]
        for title, estimator in estimators.items():
            matches = predict_labeled_hands(estimator, samples, variants[title].use_boxes)
            predictions = Predictions.from_matches(estimator, matches)
            errors[title] += scorer.compute_errors(list(iter_labeled_hands(samples)), predictions)
        for cache in caches.values():
            cache.clear()  # no input recurs in another sample
    assert predictions.metadata is not None
    return {title: compute_store_scores(store, errors[title], predictions.metadata) for title in variants}


def main(weights: str = REALTIME_MODEL, count: int = 300) -> None:
    """Print a Markdown table. Rows use the ground-truth boxes, except "Name only", which has no box and no side.

    Args:
        weights: A weights file or a pretrained model's name.
        count: The number of synthetic validation samples.
    """
    estimator = Estimator.load(weights)
    with tempfile.TemporaryDirectory() as directory:
        store = generate_store(Path(directory) / "store", count, VALIDATION_SEED, workers=1)
        rows = score_variants(estimator.weights, list_variants(estimator.detects), store)
    rows["Trivial baseline: mean pose"] = rows["Defaults"]["mean_pose"]
    print(f"| `{weights}`, {count} samples | {' | '.join(SCORE_TITLES.values())} |\n|---|---|---|---|")
    for title, scores in rows.items():
        cells = ("" if scores[key] is None else f"{scores[key]:.2f}" for key in SCORE_TITLES)
        print(f"| {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    tyro.cli(main)
