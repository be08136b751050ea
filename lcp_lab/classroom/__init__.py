"""Shared inputs of the notebooks: the classroom task's samples, two models trained on it, and its ablation results."""

lazy from lcp_lab.classroom.loaders import (
    CLASSROOM_DIRECTORY,
    PRETRAINED_ROWS,
    TEST_SEED,
    get_ablation_store,
    load_ablation_estimator,
    load_ablation_results,
    load_grasps,
)

__all__ = [
    "CLASSROOM_DIRECTORY",
    "PRETRAINED_ROWS",
    "TEST_SEED",
    "get_ablation_store",
    "load_ablation_estimator",
    "load_ablation_results",
    "load_grasps",
]
