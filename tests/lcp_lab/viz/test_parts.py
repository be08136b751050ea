import numpy as np
import pytest

from data_prep.sample import Part
from lcp_core.geometry.camera import make_intrinsics
from lcp_lab.viz.parts import compute_part_coverage, compute_part_fractions


def test_cell_is_split_among_parts_by_area():
    parts = np.zeros((4, 6), np.uint8)
    parts[:, 0], parts[:, 4:] = Part.LEFT_HAND, Part.RIGHT_HAND
    parts[:2, 1:4], parts[2:, 1:3] = Part.FOREARM, Part.OBJECT
    # Half of the second cell lies outside the mask.
    coverage = compute_part_coverage(parts, make_intrinsics(4, 4, 1.5, 1.5), (1, 2))
    assert pytest.approx(np.array([[4, 6, 4, 2], [8, 0, 0, 8]])) == coverage[:, 0].T * 16
    assert compute_part_coverage(parts, make_intrinsics(-4, 4, 5.5, 1.5), (1, 2)) == pytest.approx(coverage[..., ::-1])
    assert compute_part_fractions(np.array([[0.25, 0.75]]), coverage) * 16 == pytest.approx([7, 1.5, 1, 6.5])
    assert compute_part_fractions(np.array([[False, True]]), coverage) == pytest.approx([0.5, 0, 0, 0.5])
