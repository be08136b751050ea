"""Conversion of JSON Lines records to NPZ."""

import json
import tracemalloc

import numpy as np

from lcp_lab.inference.sequence import write_npz


def test_write_npz_uses_constant_memory_and_skips_incomplete_line(tmp_path):
    hand, peak_bytes = {"id": 0, "joints_cam_m": np.ones((21, 3)).tolist(), "pose_rad": np.ones((16, 3)).tolist()}, []
    record = {"frame": 0, "time_s": 0, "K": np.eye(3).tolist(), "K_guessed": True, "hands": [hand], "object": None}
    for record_count in (1, 400, 4000):
        (tmp_path / "a.jsonl").write_text(f"{json.dumps(record)}\n" * record_count + '{"frame": 1, "ti')
        tracemalloc.start()
        write_npz(tmp_path / "a.jsonl", tmp_path / "a.npz")
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert np.array_equal(np.load(tmp_path / "a.npz")["hand_joints_cam_m"], np.ones((record_count, 21, 3)))
    assert peak_bytes[2] - peak_bytes[1] < 0.3 * 3600 * 4 * (63 + 48)  # 30% of the size of the additional rows
