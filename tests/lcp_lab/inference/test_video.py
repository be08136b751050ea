"""`predict_video`: its output files, invalid input, and interruption."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from data_prep.synthetic.tasks.video_clip import SyntheticClip
from lcp_core.errors import InputError
from lcp_core.geometry.camera import project_points
from lcp_core.hand.open_hand import open_hand
from lcp_lab import Estimator
from lcp_lab.inference.sequence import read_records
from lcp_lab.inference.tracker.tracker import Tracker
from lcp_lab.inference.video import predict_video
from lcp_lab.inference.video_files import VideoReader, open_video_writer
from lcp_lab.inference.weights.catalog import LCP_TINY_PATH
from tests.video_samples import TEST_PATTERN, encode_video, make_noise_images


def test_records_arrays_and_overlay_agree(estimator, tmp_path):
    clip, path = SyntheticClip(101, duration_s=0.5, object="can"), tmp_path / "clip.mp4"
    with open_video_writer(path, crf=20) as writer:
        for time_s, sample in clip:
            writer.write(sample.image, time_s)
    output_directory = tmp_path / "out"
    records = list(read_records(predict_video(estimator, path, output_directory, "a b", object="can", K=clip.K)))
    assert sorted(x.name for x in output_directory.iterdir()) == ["a b.jsonl", "a b.npz", "a b.overlay.mp4"]
    arrays, times_s = np.load(output_directory / "a b.npz", allow_pickle=False), np.arange(15) / 30
    assert [x["frame"] for x in records] == arrays["hand_frame"].tolist() == list(range(15))
    for actual_times_s in (
        [x["time_s"] for x in records],
        [x.time_s for x in VideoReader(output_directory / "a b.overlay.mp4")],
    ):
        assert np.allclose(actual_times_s, times_s, atol=1e-6) and np.allclose(arrays["time_s"], actual_times_s)
    assert set(arrays["hand_id"]) == {0} and set(arrays["hand_side"]) == {"right"} and arrays["object_name"] == "can"
    assert np.allclose(arrays["object_T_cam_obj"], [x["object"]["T_cam_obj"] for x in records], atol=1e-6)
    reconstructed_m = open_hand().pose(arrays["hand_pose_rad"], arrays["hand_shape"]).joints_m.numpy()
    assert np.allclose(reconstructed_m + arrays["hand_translation_m"][:, None], arrays["hand_joints_cam_m"], atol=1e-5)
    assert np.allclose(project_points(arrays["hand_joints_cam_m"], arrays["K"]), arrays["hand_joints_px"], atol=0.01)
    target_px = [project_points(clip.render_frame(x).hands["right"].joints_cam_m, clip.K) for x in times_s[::7]]
    assert np.linalg.norm(arrays["hand_joints_px"][::7] - target_px, axis=2).mean() < 10


def test_invalid_input_is_reported_and_nothing_is_written(tmp_path, estimator):
    valid_path = encode_video(tmp_path / "valid.mp4", make_noise_images(5))
    contents = {
        "empty.mp4": b"",
        "text.mov": b"notes" * 100,
        "no index.mp4": valid_path.read_bytes()[:3000],
        "list.mp4": b"ffconcat version 1.0\nfile valid.mp4\n",
        "playlist.mp4": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{valid_path}\n#EXT-X-ENDLIST\n".encode(),
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=name):
            predict_video(estimator, tmp_path / name, tmp_path / "out")
    with pytest.raises(InputError, match=r"valid\.mp4.*outside"):
        predict_video(estimator, valid_path, tmp_path / "out", hand_box=(100, 100, 200, 200))
    with pytest.raises(InputError, match="LCP\\+ weights"):
        predict_video(Estimator.load(LCP_TINY_PATH), valid_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_truncated_video_writes_results_then_raises(estimator, tmp_path):
    path = encode_video(tmp_path / "partial.mkv", make_noise_images(20))
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(InputError, match=r"partial\.mkv is truncated.*partial\.jsonl"):
        predict_video(estimator, path, tmp_path)
    arrays = np.load(tmp_path / "partial.npz")
    assert len(arrays["time_s"]) == len(list(VideoReader(path))) and arrays["hand_joints_cam_m"].shape == (0, 21, 3)


def test_overlay_never_replaces_input(estimator, tmp_path):
    path = encode_video(tmp_path / "a.overlay.mp4", [TEST_PATTERN])
    with pytest.raises(InputError, match="would replace"):
        predict_video(estimator, path, tmp_path, "a")


def test_interrupted_run_keeps_partial_and_previous_results(estimator, tmp_path, monkeypatch):
    path, track = encode_video(tmp_path / "a.mp4", [TEST_PATTERN] * 20), Tracker.track

    def track_then_interrupt(self, frames):
        yield from (result for result, _ in zip(track(self, frames), range(6), strict=False))
        raise KeyboardInterrupt

    predict_video(estimator, path, tmp_path).write_text("earlier")
    monkeypatch.setattr(Tracker, "track", track_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        predict_video(estimator, path, tmp_path)
    staging_directory = tmp_path / "a.unfinished"
    assert (
        len(list(read_records(staging_directory / "a.jsonl")))
        == len(np.load(staging_directory / "a.npz")["time_s"])
        == 6
    )
    assert (
        len(list(VideoReader(staging_directory / "a.overlay.mp4"))) == 6
        and (tmp_path / "a.jsonl").read_text() == "earlier"
    )
    monkeypatch.undo()
    assert predict_video(estimator, path, tmp_path) == tmp_path / "a.jsonl" and not staging_directory.exists()


@pytest.mark.parametrize("name", ["clip.npz", "clip.jsonl", "clip.overlay.mp4", "clip.unfinished/clip.npz"])
def test_user_file_with_output_name_is_kept(name, estimator, tmp_path):
    path, user_path = encode_video(tmp_path / "clip.mp4", [TEST_PATTERN]), tmp_path / name
    user_path.parent.mkdir(exist_ok=True)
    user_path.write_text("user data")
    for _ in range(2):
        assert predict_video(estimator, path, tmp_path) == tmp_path / "clip.mp4.jsonl"
    with pytest.raises(InputError, match=f"would replace .*{name.partition('/')[0]}"):
        predict_video(estimator, path, tmp_path, "clip")
    assert user_path.read_text() == "user data"


def test_user_file_saved_after_or_during_run_is_kept(estimator, tmp_path, monkeypatch):
    path, track = encode_video(tmp_path / "a.mp4", [TEST_PATTERN]), Tracker.track

    def track_then_save(self, frames):
        yield from track(self, frames)
        np.savez(tmp_path / "a.mp4.npz", labels=2)

    predict_video(estimator, path, tmp_path)
    np.savez(tmp_path / "a.npz", labels=1)
    monkeypatch.setattr(Tracker, "track", track_then_save)
    assert predict_video(estimator, path, tmp_path) == tmp_path / "a.mp4-2.jsonl"
    assert [np.load(tmp_path / name)["labels"] for name in ("a.npz", "a.mp4.npz")] == [1, 2]


def test_other_video_at_same_path_replaces_results_only_with_given_stem(estimator, tmp_path):
    for frame_count in (1, 2):
        path = encode_video(tmp_path / "a.mp4", [TEST_PATTERN] * frame_count)
        for stem in (None, "given"):
            predict_video(estimator, path, tmp_path, stem)
    record_counts = {path.stem: len(list(read_records(path))) for path in tmp_path.glob("*.jsonl")}
    assert record_counts == {"a": 1, "a.mp4": 2, "given": 2}


KILLED_RUN_SCRIPT = """
import os, signal, sys
from pathlib import Path
import numpy as np
from lcp_lab.inference import video

class StubResult:
    def __init__(self, frame):
        self.time_s, self.to_json = frame / 30, lambda: {"frame": frame}
    def overlay(self):
        if self.time_s >= 1.5:
            os.kill(os.getpid(), signal.SIGKILL)
        return np.zeros((48, 80, 3), np.uint8)

video._write_results(map(StubResult, range(99)), *map(Path, sys.argv[1:]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGKILL")
def test_killed_run_keeps_records_and_complete_overlay_fragments(tmp_path):
    records, overlay = tmp_path / "a.jsonl", tmp_path / "a.mp4"
    assert (
        subprocess.run([sys.executable, "-c", KILLED_RUN_SCRIPT, records, overlay], check=False).returncode
        == -signal.SIGKILL
    )
    assert [x["frame"] for x in read_records(records)] == list(range(46))
    assert len(list(VideoReader(overlay))) == 30
