"""Video decoding and encoding."""

import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from lcp_core.errors import InputError
from lcp_lab.inference.video_files import VideoReader, is_video, open_video_writer
from tests.live_notebook import CHROMIUM, NO_CHROMIUM, launch_chromium
from tests.video_samples import QUADRANT_COLORS, TEST_PATTERN, encode_video, make_noise_images

USER_FILES = Path(__file__).parents[2] / "data/user-files/video"


def matches_test_pattern(image):
    return image.shape == TEST_PATTERN.shape and np.abs(image[12::24, 20::40].astype(int) - QUADRANT_COLORS).max() <= 6


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("hd.mp4", {}),
        ("sd.mp4", {"color_space": "ITU601"}),
        ("ten bits.MOV", {"pixel_format": "yuv420p10le"}),
        ("видео: 100%d.mkv", {"pixel_format": "yuv444p"}),
        ("screen.webm", {"codec": "libvpx-vp9"}),
        ("webcam.avi", {"codec": "mjpeg", "pixel_format": "yuvj420p", "color_space": "ITU601"}),
        ("reordered.avi", {}),
        ("camcorder.mts", {}),
        ("broadcast.ts", {}),
        ("stream.flv", {}),
        ("raw.h264", {}),
        ("raw.hevc", {"codec": "libx265"}),
        ("raw.m2v", {"codec": "mpeg2video", "color_space": "ITU601"}),
        ("raw.mjpeg", {"codec": "mjpeg", "pixel_format": "yuvj420p", "color_space": "ITU601"}),
        ("raw.y4m", {"codec": "rawvideo", "color_space": "ITU601"}),
        ("raw.ivf", {"codec": "libvpx-vp9"}),
    ],
)
def test_common_encodings_give_same_colors_and_timestamps(tmp_path, name, settings):
    video = VideoReader(
        encode_video(tmp_path / f"a{Path(name).suffix}", [TEST_PATTERN] * 5, **settings).rename(tmp_path / name)
    )
    frames = list(video)
    assert [x.time_s for x in frames] == [0, 0.04, 0.08, 0.12, 0.16] and video.read_error is None
    assert all(matches_test_pattern(x.image) for x in frames)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation_count", range(4))
def test_display_rotation_is_applied(tmp_path, rotation_count, mirrored):
    stored_image = np.rot90(TEST_PATTERN[:, ::-1] if mirrored else TEST_PATTERN, -rotation_count)
    path = encode_video(
        tmp_path / "a.mov",
        [stored_image],
        configure_stream=lambda x: x.set_display_rotation(90 * rotation_count, mirrored),
    )
    (frame,) = VideoReader(path)
    assert matches_test_pattern(frame.image)


def test_pixel_aspect_ratio_is_applied_before_rotation(tmp_path):
    def configure_stream(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(90)

    (frame,) = VideoReader(
        encode_video(tmp_path / "a.mp4", [np.rot90(TEST_PATTERN, -1)[:, ::2]], configure_stream=configure_stream)
    )
    assert matches_test_pattern(frame.image)


def test_variable_frame_rate_timestamps_round_trip(tmp_path):
    frames = list(VideoReader(encode_video(tmp_path / "a.mkv", [TEST_PATTERN] * 5, timestamps=[10, 11, 15, 16, 40])))
    with open_video_writer(tmp_path / "b.mp4") as writer:
        for frame in frames:
            writer.write(*frame)
    reread_frames = list(VideoReader(tmp_path / "b.mp4"))
    assert [x.time_s for x in frames] == [x.time_s for x in reread_frames] == [0, 0.04, 0.2, 0.24, 1.2]
    assert matches_test_pattern(reread_frames[-1].image)


def test_concatenated_recordings_use_first_size_and_continuous_time(tmp_path):
    recordings = [
        encode_video(tmp_path / f"{i}.mts", [x] * 3).read_bytes()
        for i, x in enumerate((TEST_PATTERN, TEST_PATTERN[::2, ::2]))
    ]
    (tmp_path / "concatenated.mts").write_bytes(b"".join(recordings))
    frames = list(VideoReader(tmp_path / "concatenated.mts"))
    assert np.allclose([x.time_s for x in frames], np.arange(6) / 25) and matches_test_pattern(frames[-1].image)


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})])
@pytest.mark.parametrize("kept_fraction", [0.6, 0.93])
def test_truncated_file_yields_frames_and_sets_read_error(tmp_path, name, options, kept_fraction):
    path = encode_video(tmp_path / name, make_noise_images(50), **options)
    os.truncate(path, int(kept_fraction * path.stat().st_size))
    video = VideoReader(path)
    assert 20 < len(list(video)) < 50 and name in video.read_error


@pytest.mark.parametrize(
    ("name", "interval_s"),
    [("hand.ts", 1 / 30), ("hand.flv", 1 / 30), ("hand.h264", 1 / 30), ("animated.gif", 0.04), ("ycgco.mp4", 1 / 30)],
)
def test_user_files_give_twelve_frames(name, interval_s):
    frames = list(video := VideoReader(USER_FILES / name))
    assert is_video(video.path) and video.read_error is None
    assert [x.time_s for x in frames] == pytest.approx(np.arange(12) * interval_s, abs=1e-3)
    assert all(x.image.shape == (240, 320, 3) for x in frames)
    assert np.median(frames[0].image, (0, 1)) == pytest.approx((70, 95, 120), abs=4)


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_image_is_video_only_if_animated(suffix, tmp_path):
    images = [Image.fromarray(x) for x in (TEST_PATTERN[::-1], TEST_PATTERN)]
    images[0].save(still_path := tmp_path / f"still{suffix}")
    images[0].save(path := tmp_path / f"a{suffix}", append_images=images[1:], save_all=True, duration=50, lossless=True)
    frames = list(VideoReader(path))
    assert is_video(path) and not is_video(still_path)
    assert [x.time_s for x in frames] == [0, 0.05] and matches_test_pattern(frames[1].image)


def test_hlg_ramp_is_not_clipped():
    levels = next(iter(VideoReader(USER_FILES / "hlg-ramp.mp4"))).image[120, 8::16].astype(int)
    assert (np.diff(levels, axis=0) > 0).all() and levels.shape == (20, 3) and np.ptp(levels, axis=1).max() <= 2


@pytest.mark.parametrize("transfer_id", [18, 16], ids=["HLG", "PQ"])
def test_hdr_gray_card_has_reference_luminance(transfer_id, tmp_path):
    def configure_stream(stream):
        stream.cctx.color_trc, stream.cctx.color_primaries = transfer_id, 9

    image = np.full((48, 80, 3), round(255 * 0.38), np.uint8)
    path = encode_video(tmp_path / "a.mp4", [image], pixel_format="yuv420p10le", configure_stream=configure_stream)
    # ITU-R BT.2408: a signal of 38% is 26 of the reference white's 203 nits, which is level 100 in sRGB.
    assert next(iter(VideoReader(path))).image[24, 40].tolist() == pytest.approx([100] * 3, abs=5)  # 2 levels of PQ


def test_limited_range_ycgco_is_converted(tmp_path):
    red, green, blue = 16 + np.array([200, 40, 90]) * 219 / 255
    planes = np.round([(red + 2 * green + blue) / 4, (2 * green - red - blue) / 4 + 128, (red - blue) / 2 + 128])
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=16, height=16, pix_fmt="yuv444p")
        stream.cctx.colorspace, stream.cctx.color_range = 8, 1
        frame = av.VideoFrame.from_ndarray(np.tile(planes.astype(np.uint8)[:, None, None], (1, 16, 16)), "yuv444p")
        container.mux(stream.encode(frame) + stream.encode())
    assert next(iter(VideoReader(tmp_path / "a.mkv"))).image[8, 8].tolist() == pytest.approx([200, 40, 90], abs=2)


def test_unsupported_color_matrix_names_file(tmp_path):
    path = encode_video(
        tmp_path / "a.mp4", [TEST_PATTERN], configure_stream=lambda x: setattr(x.cctx, "colorspace", 14)
    )
    with pytest.raises(InputError, match=r"a\.mp4 .* color matrix 14"):
        list(VideoReader(path))


def test_change_of_aspect_ratio_is_kept_and_letterboxed_on_writing(tmp_path):
    frames = list(VideoReader(USER_FILES / "landscape-to-portrait.mts"))
    assert [x.image.shape[:2] for x in frames] == [(240, 320)] * 6 + [(320, 240)] * 6
    with open_video_writer(tmp_path / "a.mp4") as writer:
        for frame in frames:
            writer.write(*frame)
    last_image = list(VideoReader(tmp_path / "a.mp4"))[-1].image
    assert (last_image[5].max(1) > 50).sum() == pytest.approx(240 * 240 / 320, abs=2)


def test_oversized_frames_are_rejected(tmp_path, monkeypatch):
    path = encode_video(tmp_path / "large.mp4", [TEST_PATTERN])
    monkeypatch.setattr("lcp_lab.inference.video_files.MAX_FRAME_PIXELS", 3000)
    with pytest.raises(InputError, match=r"large\.mp4 has frames of over"):
        list(VideoReader(path))


@pytest.mark.skipif(CHROMIUM is None and not os.environ.get("CI"), reason=NO_CHROMIUM)
def test_browser_plays_odd_sized_and_unfinished_video(tmp_path):
    with open_video_writer(tmp_path / "finished.mp4") as writer:
        for index in range(75):
            writer.write(TEST_PATTERN[:47, :79], index / 30)
        (tmp_path / "unfinished.mp4").write_bytes((tmp_path / "finished.mp4").read_bytes())
    play_script = """async (bytes) => {
      const video = document.createElement("video"), context = document.createElement("canvas").getContext("2d");
      video.src = URL.createObjectURL(new Blob([new Uint8Array(bytes)]));
      Object.assign(video, { muted: true, playbackRate: 8 });
      await video.play();
      await new Promise((resolve, reject) => Object.assign(video, { onended: resolve, onerror: reject }));
      context.drawImage(video, 0, 0);
      return [video.videoWidth, video.videoHeight, video.currentTime, ...context.getImageData(60, 12, 1, 1).data];
    }"""
    with launch_chromium() as browser:
        page = browser.new_page()
        for name, duration_s in (("finished.mp4", 2.5), ("unfinished.mp4", 2.0)):
            width, height, end_s, *rgba = page.evaluate(play_script, list((tmp_path / name).read_bytes()))
            assert (width, height) == (80, 48) and end_s == pytest.approx(duration_s, abs=0.05)
            assert np.abs(rgba[:3] - QUADRANT_COLORS[0, 1].astype(int)).max() <= 8
