"""Model analysis: attention and occlusion tests, ablation reports, method comparisons and tracking metrics."""

lazy from lcp_lab.analysis.ablation_report import (
    format_ablation_changes,
    format_ablation_report,
    format_ablation_scores,
    plot_ablations,
)
lazy from lcp_lab.analysis.ablation_results import AblationResults, AblationRun
lazy from lcp_lab.analysis.comparison import Comparison, select_most_occluded
lazy from lcp_lab.analysis.context import (
    build_occlusion_conditions,
    measure_attention_fractions,
    occlude_distant_forearm,
)
lazy from lcp_lab.analysis.grasp_set import GraspSet, get_single_hand
lazy from lcp_lab.analysis.intervals import ConfidenceInterval, compute_mean_interval
lazy from lcp_lab.analysis.motion import (
    MotionScores,
    compute_motion_scores,
    compute_reacquisition_delays,
    stack_target_joints_m,
    stack_tracked_joints_m,
)
lazy from lcp_lab.analysis.paper_ablations import PAPER_ABLATIONS
lazy from lcp_lab.evaluation.predictions import Predictions

__all__ = [
    "PAPER_ABLATIONS",
    "AblationResults",
    "AblationRun",
    "Comparison",
    "ConfidenceInterval",
    "GraspSet",
    "MotionScores",
    "Predictions",
    "build_occlusion_conditions",
    "compute_mean_interval",
    "compute_motion_scores",
    "compute_reacquisition_delays",
    "format_ablation_changes",
    "format_ablation_report",
    "format_ablation_scores",
    "get_single_hand",
    "measure_attention_fractions",
    "occlude_distant_forearm",
    "plot_ablations",
    "select_most_occluded",
    "stack_target_joints_m",
    "stack_tracked_joints_m",
]
