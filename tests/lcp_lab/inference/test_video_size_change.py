"""Tracking through a change of the frame size."""

from pathlib import Path

import numpy as np
import pytest

from lcp_core.errors import InputError
from lcp_lab.inference.sequence import read_records
from lcp_lab.inference.video import predict_video

VIDEO_PATH = Path(__file__).parents[2] / "data/user-files/video/landscape-to-portrait.mts"


def test_hand_keeps_id_and_each_frame_has_own_intrinsics(estimator, tmp_path):
    records = list(read_records(records_path := predict_video(estimator, VIDEO_PATH, tmp_path)))
    assert [[(hand["id"], hand["side"]) for hand in x["hands"]] for x in records] == [[(0, "right")]] * 12
    with np.load(records_path.with_suffix(".npz")) as arrays:
        assert arrays["frame_K"][:, :2, 2].tolist() == [[159.5, 119.5]] * 6 + [[119.5, 159.5]] * 6
        assert (arrays["K"] == arrays["frame_K"][0]).all()


def test_given_intrinsics_are_rejected_at_size_change(estimator, tmp_path):
    with pytest.raises(InputError, match=r"portrait\.mts: .* 320 × 240 to 240 × 320 at frame 6"):
        predict_video(estimator, VIDEO_PATH, tmp_path, K=(300, 300, 160, 120))
