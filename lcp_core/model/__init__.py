"""The modules of the network of Figure 2, which `lcp_core.presets` assembles."""

lazy from lcp_core.model.backbones import FPN, SingleStream, TwoStream
lazy from lcp_core.model.branch import BoxAroundJoints, Branch, BranchOutput, LearnedQueries
lazy from lcp_core.model.decoder import DecoderLayer, Memory, MultiHeadAttention
lazy from lcp_core.model.heads import HAND_QUERIES, OBJECT_QUERIES, HandHead, ObjectHead
lazy from lcp_core.model.lcp import LCPNetwork, Output
lazy from lcp_core.model.roi import box_to_grid, compute_box_mask, compute_grid_encoding, roi_align

__all__ = [
    "FPN",
    "HAND_QUERIES",
    "OBJECT_QUERIES",
    "BoxAroundJoints",
    "Branch",
    "BranchOutput",
    "DecoderLayer",
    "HandHead",
    "LCPNetwork",
    "LearnedQueries",
    "Memory",
    "MultiHeadAttention",
    "ObjectHead",
    "Output",
    "SingleStream",
    "TwoStream",
    "box_to_grid",
    "compute_box_mask",
    "compute_grid_encoding",
    "roi_align",
]
