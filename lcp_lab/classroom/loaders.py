"""Loaders for the notebooks' samples, weights and ablation results: the packaged ones, or those of `lcp ablate`."""

import json
import os
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np

from data_prep.sample import Sample
from data_prep.store.store import open_store
from data_prep.synthetic.objects.catalog import get_builtin_object
from data_prep.synthetic.tasks.classroom import CLASSROOM_OBJECTS, render_classroom_sample
from lcp_core.errors import InputError
from lcp_core.geometry.camera import project_points
from lcp_core.hand.joints import SIDES
from lcp_core.hand.open_hand import open_hand
from lcp_core.safe_io import wrap_read_errors
from lcp_lab.analysis.ablation_results import STORES_FILE, AblationResults, get_ablation_run_directory
from lcp_lab.analysis.grasp_set import GraspSet, get_single_hand
from lcp_lab.evaluation.protocols import load_label_hand_models
from lcp_lab.inference.estimator import Estimator

type OptionalPath = str | os.PathLike | None

CLASSROOM_DIRECTORY = Path(__file__).parent
PRETRAINED_ROWS = ("baseline", "lcp")
TEST_SEED = 101


def load_grasps(
    count: int, store: OptionalPath = None, size_px: int = 192, require_pose_parameters: bool = False
) -> GraspSet:
    """Render the first `count` classroom test samples, or select `count` grasps from `store` with a fixed seed.

    Args:
        size_px: The size of the rendered images.
        require_pose_parameters: Reject a `store` whose hands have meshes but no θ and β.
    """
    if store is None:
        return GraspSet(
            [render_classroom_sample(TEST_SEED, index, size_px) for index in range(count)],
            {side: open_hand(side) for side in SIDES},
            {name: get_builtin_object(name).object for name in CLASSROOM_OBJECTS},
            "synthetic classroom",
        )
    dataset = open_store(store)
    if require_pose_parameters and dataset.manifest.untrainable_hands:
        raise InputError(f"this notebook needs pose parameters, which {store} lacks: use a training split")
    hand_models = load_label_hand_models(dataset)
    shuffled_samples = (dataset[int(index)] for index in np.random.default_rng(0).permutation(len(dataset)))
    samples = list(islice(filter(_is_grasp, shuffled_samples), count)) if dataset.objects else []
    if not samples:
        raise InputError(f"{store} has no sample of one fully labeled hand in view with an object")
    grasps = GraspSet(samples, hand_models, dataset.objects, dataset.manifest.origin["kind"])
    return replace(grasps, samples=[replace(sample, parts=grasps.get_part_mask(sample)) for sample in samples])


def _is_grasp(sample: Sample) -> bool:
    if sample.object is None or len(sample.hands) != 1:
        return False
    _, hand = get_single_hand(sample)
    if not hand.has_all_joints or (hand.pose_rad is None and hand.vertices_cam_m is None):
        return False
    center_px = project_points(hand.joints_cam_m, sample.K).mean(0)  # DexYCB has frames whose hand is out of view
    return bool(((center_px >= 0) & (center_px < sample.image.shape[1::-1])).all())


def get_ablation_store(runs: OptionalPath, role: Literal["data", "test"] = "test") -> Path | None:
    """Return the test or training ("data") store of the `lcp ablate` directory `runs`; None for the packaged runs."""
    if runs is None:
        return None
    with wrap_read_errors(path := Path(runs, STORES_FILE)):
        return Path(json.loads(path.read_bytes())[role])


def load_ablation_estimator(row: str, runs: OptionalPath = None, seed: int = 0, device: str | None = None) -> Estimator:
    """Load the weights of `row` and `seed` from the `lcp ablate` directory `runs`, or else from the package."""
    if runs is not None:
        return Estimator.load(get_ablation_run_directory(Path(runs), row, seed) / "weights.safetensors", device)
    if row not in PRETRAINED_ROWS or seed:
        raise InputError(
            f"only seed 0 of {' and '.join(PRETRAINED_ROWS)} is pretrained: train other rows with `lcp ablate`"
        )
    return Estimator.load(CLASSROOM_DIRECTORY / f"{row}.safetensors", device)


def load_ablation_results(runs: OptionalPath = None) -> AblationResults:
    """Load `results.json` from the `lcp ablate` directory `runs`, or else from the package."""
    return AblationResults.load(Path(runs or CLASSROOM_DIRECTORY, "results.json"))
