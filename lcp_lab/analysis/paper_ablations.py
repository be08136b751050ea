"""The paper's ablation results on DexYCB, in the order of its tables."""

from typing import NamedTuple

from lcp_lab.evaluation.paper import DEXYCB, DEXYCB_ABLATIONS


class PaperAblation(NamedTuple):
    table: str
    """S1 is the supplement's Table 1."""
    reference_row: str | None
    """The row from which this one differs by one change."""
    pa_mpjpe_mm: float
    mpjpe_mm: float
    add_s_percent: float


_TABLES_AND_REFERENCE_ROWS = {
    "baseline": ("1", None),
    "with-context": ("1", "baseline"),
    "with-mask": ("1", "with-context"),
    "lcp": ("1", "with-mask"),
    "lcp-cfm": ("1", "lcp"),
    "context-in-hand-box": ("2", "lcp"),
    "context-in-both-boxes": ("2", "lcp"),
    "no-joint-queries": ("3", "lcp"),
    "cfm-separate": ("4", "lcp-cfm"),
    "cfm-sum": ("4", "lcp-cfm"),
    "layers-1-1-1": ("5", "lcp"),
    "layers-1-5-5": ("5", "lcp"),
    "layers-2-3-3": ("5", "lcp"),
    "layers-3-3-3": ("5", "lcp"),
    "hand-on-whole-map": ("S1", "baseline"),
    "shared-region-layers": ("S1", "lcp"),
}
_SCORES = DEXYCB_ABLATIONS | dict(zip(("lcp", "lcp-cfm"), DEXYCB, strict=True))

PAPER_ABLATIONS = {
    row: PaperAblation(*fields, *_SCORES[row].values) for row, fields in _TABLES_AND_REFERENCE_ROWS.items()
}
