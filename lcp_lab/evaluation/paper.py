"""The results that the paper reports. This code measured none of them."""

from typing import NamedTuple

from data_prep.datasets import ycb


class PaperRow(NamedTuple):
    label: str
    values: tuple[float, ...]
    """In the order of the protocol's columns."""
    per_object: dict[str, float] | None = None


def _map_table_7_percents(*percents: float) -> dict[str, float]:
    return dict(zip((name for name in ycb.YCB_OBJECT_NAMES if name != "051_large_clamp"), percents, strict=True))


def _map_table_9_percents(cleanser: float, bottle: float, can: float) -> dict[str, float]:
    return {"021_bleach_cleanser": cleanser, "006_mustard_bottle": bottle, "010_potted_meat_can": can}


# fmt: off
DEXYCB = (
    PaperRow("LCP", (5.33, 12.50, 49.6), _map_table_7_percents(
        50.6, 92.9, 70.1, 26.4, 69.3, 19.6, 56.9, 48.1, 37.4, 35.1,
        60.3, 67.0, 53.0, 31.0, 70.8, 64.8, 28.7, 9.5, 52.0, 48.0,
    )),
    PaperRow("LCP†", (5.14, 11.81, 50.6), _map_table_7_percents(
        50.8, 91.6, 67.9, 30.6, 70.8, 21.8, 57.8, 50.2, 41.1, 33.3,
        66.6, 70.0, 55.0, 27.6, 76.3, 63.9, 28.3, 8.6, 52.5, 47.1,
    )),
)
# fmt: on

DEXYCB_ABLATIONS = {
    "baseline": PaperRow("Table 1, baseline", (5.51, 13.37, 47.6)),
    "with-context": PaperRow("Table 1, with context", (5.35, 12.72, 48.0)),
    "with-mask": PaperRow("Table 1, with mask", (5.37, 12.66, 48.3)),
    "context-in-hand-box": PaperRow("Table 2, variant 1", (5.34, 12.95, 48.8)),
    "context-in-both-boxes": PaperRow("Table 2, variant 2", (5.35, 12.84, 49.5)),
    "no-joint-queries": PaperRow("Table 3, no 2D joints", (5.77, 13.94, 49.0)),
    "cfm-separate": PaperRow("Table 4, variant 1", (5.22, 11.97, 49.6)),
    "cfm-sum": PaperRow("Table 4, variant 2", (5.18, 11.95, 50.5)),
    "layers-1-1-1": PaperRow("Table 5, 1/1/1", (5.58, 13.23, 42.3)),
    "layers-1-5-5": PaperRow("Table 5, 1/5/5", (5.20, 12.36, 52.2)),
    "layers-2-3-3": PaperRow("Table 5, 2/3/3", (5.32, 12.52, 49.8)),
    "layers-3-3-3": PaperRow("Table 5, 3/3/3", (5.31, 12.43, 50.1)),
    "hand-on-whole-map": PaperRow("supplement, variant 2", (5.65, 13.52, 47.9)),
    "shared-region-layers": PaperRow("supplement, variant 3", (5.40, 12.76, 46.9)),
}
"""By preset name."""

HO3D = (
    PaperRow("LCP†", (8.9, 23.7, 82.4), _map_table_9_percents(95.4, 92.0, 60.0)),
    PaperRow("LCP† after DexYCB", (8.5, 21.5, 85.4), _map_table_9_percents(93.8, 92.9, 69.5)),
)

INTERHAND = (PaperRow("LCP", (8.09, 8.46, 7.10, 7.33)), PaperRow("LCP◇", (8.39, 8.74, 7.41, 7.63)))
