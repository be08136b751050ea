"""Evaluation: metrics on a store, benchmark protocols, saved predictions, submissions and score tables."""

lazy from lcp_lab.evaluation.baseline import compute_mean_pose_errors, compute_mean_rotation_poses
lazy from lcp_lab.evaluation.evaluate import score_samples
lazy from lcp_lab.evaluation.label_pictures import draw_labels
lazy from lcp_lab.evaluation.object_errors import compute_object_error
lazy from lcp_lab.evaluation.photos import (
    LabeledImage,
    compute_false_positive_percent,
    compute_recall_percent,
    read_labeled_images,
    score_photos,
)
lazy from lcp_lab.evaluation.predictions import PredictionMetadata, Predictions
lazy from lcp_lab.evaluation.protocols import (
    DexYCBProtocol,
    EvaluationProtocol,
    HandGeometry,
    HO3DProtocol,
    InterHandProtocol,
    build_protocol,
    compute_target_hand,
)
lazy from lcp_lab.evaluation.scorer import FAILED_POSE, SampleErrors
lazy from lcp_lab.evaluation.scoring import score_predictions
lazy from lcp_lab.evaluation.submissions import score_submission, write_submission
lazy from lcp_lab.evaluation.tables import (
    format_scores_csv,
    format_scores_json,
    format_scores_latex,
    format_scores_text,
    write_scores,
)

__all__ = [
    "FAILED_POSE",
    "DexYCBProtocol",
    "EvaluationProtocol",
    "HO3DProtocol",
    "HandGeometry",
    "InterHandProtocol",
    "LabeledImage",
    "PredictionMetadata",
    "Predictions",
    "SampleErrors",
    "build_protocol",
    "compute_false_positive_percent",
    "compute_mean_pose_errors",
    "compute_mean_rotation_poses",
    "compute_object_error",
    "compute_recall_percent",
    "compute_target_hand",
    "draw_labels",
    "format_scores_csv",
    "format_scores_json",
    "format_scores_latex",
    "format_scores_text",
    "read_labeled_images",
    "score_photos",
    "score_predictions",
    "score_samples",
    "score_submission",
    "write_scores",
    "write_submission",
]
