"""Cameras, crops, boxes and pose solvers. The axes are OpenCV's, and pixel centers are at integer coordinates."""

lazy from lcp_core.geometry.boxes import compute_bounding_box, compute_iou, denormalize_points, get_box_corners
lazy from lcp_core.geometry.camera import make_intrinsics, make_transform, project_points, transform_points, unproject
lazy from lcp_core.geometry.crop import Crop
lazy from lcp_core.geometry.pnp import solve_pnp
lazy from lcp_core.geometry.procrustes import align_procrustes

__all__ = [
    "Crop",
    "align_procrustes",
    "compute_bounding_box",
    "compute_iou",
    "denormalize_points",
    "get_box_corners",
    "make_intrinsics",
    "make_transform",
    "project_points",
    "solve_pnp",
    "transform_points",
    "unproject",
]
