"""Frame-by-frame video decoding and encoding with FFmpeg, through PyAV."""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import UInt8
from numpy import ndarray
from PIL import Image, ImageOps
lazy import av
lazy from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

from data_prep.io import files
from lcp_core.errors import InputError
from lcp_lab.inference.video_color import convert_to_rgb

SUFFIXES_BY_DEMUXER = {
    "mov": (".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v"),
    "matroska": (".mkv", ".webm"),
    "avi": (".avi",),
    "mpegts": (".ts", ".mts", ".m2ts", ".m2t"),
    "mpeg": (".mpg", ".mpeg", ".vob"),
    "asf": (".wmv", ".asf"),
    "flv": (".flv",),
    "ogg": (".ogv",),
    "mxf": (".mxf",),
    "dv": (".dv",),
    "ivf": (".ivf",),
    "yuv4mpegpipe": (".y4m",),
    "h264": (".h264", ".264"),
    "hevc": (".h265", ".265", ".hevc"),
    "mpegvideo": (".m2v",),
    "mjpeg": (".mjpeg", ".mjpg"),
    "apng": (".apng",),
    "gif": (),
    "webp_anim": (),
}
VIDEO_SUFFIXES = tuple(suffix for suffixes in SUFFIXES_BY_DEMUXER.values() for suffix in suffixes)
ANIMATION_FORMATS = {".gif": "GIF", ".png": "PNG", ".webp": "WEBP"}
"""A file in one of these formats is a video if it has several frames."""
MAX_FRAME_PIXELS = 8192 * 8192
DEMUXER_ALLOWLIST = {"format_whitelist": ",".join(SUFFIXES_BY_DEMUXER), "protocol_whitelist": "none"}
"""FFmpeg detects the format from the content, so a playlist named .mp4 could otherwise make it open any URL or file."""
DEFAULT_FRAME_RATE = 30
MIN_FRAME_INTERVAL_S = 1e-5
TRUNCATION_TOLERANCE_S = 0.1
"""A file is truncated if its packets end earlier than its header's duration by more than this, and by two frames."""
TICKS_PER_S = 90_000
ASPECT_RATIO_TOLERANCE = 0.01
"""Encoders round each side to an even size, so a resolution change alters the aspect ratio by up to this fraction."""


class VideoFrame(NamedTuple):
    image: UInt8[ndarray, "height width 3"]
    time_s: float


def is_video(path: Path) -> bool:
    """Return whether `path` has a video's suffix, or is an animated image."""
    if path.suffix.lower() in ANIMATION_FORMATS and path.is_file():
        # The image decoder reports an unreadable file.
        with suppress(Exception), Image.open(path, formats=list(ANIMATION_FORMATS.values())) as image:
            return getattr(image, "is_animated", False)
    return path.suffix.lower() in VIDEO_SUFFIXES


class VideoReader:
    """Yields frames as a player displays them: 8-bit RGB, rotated, with square pixels, and timestamps from zero."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path)
        self.frame_count: int | None = None
        """The frame count in the header, if it has one. Set when the first frame is read."""
        self.read_error: str | None = None
        """The error message if only part of the file could be decoded. Set after the last frame."""

    def __iter__(self) -> Generator[VideoFrame]:
        with self.path.open("rb") as file:
            try:
                container = av.open(file, "r", None, {"max_pixels": MAX_FRAME_PIXELS}, DEMUXER_ALLOWLIST)
            except av.FFmpegError, OSError:
                raise InputError(f"{self.path} is not a video, or was truncated before its index was written") from None
            with container:
                yield from self._read_frames(container)

    def _read_frames(self, container: av.container.InputContainer) -> Iterator[VideoFrame]:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.cctx is None:
            raise InputError(f"{self.path} has no video stream that can be decoded")
        _validate_frame_size(self.path, stream.cctx.width, stream.cctx.height)
        stream.cctx.options, stream.cctx.thread_type = {"max_pixels": MAX_FRAME_PIXELS}, "AUTO"
        self.frame_count, self.read_error = stream.frames or None, None
        interval_s = 1 / float(stream.guessed_rate or DEFAULT_FRAME_RATE)
        converter, origin_s, time_s = None, 0.0, -interval_s
        for frame in self._decode_packets(container, stream, interval_s):
            ticks = frame.dts if container.format.name == "avi" else frame.best_effort_timestamp  # AVI has no PTS
            timestamp_s = None if ticks is None else ticks * float(stream.time_base or 0)
            if timestamp_s is not None and (
                converter is None or timestamp_s - origin_s < time_s + MIN_FRAME_INTERVAL_S
            ):
                origin_s = timestamp_s - (time_s + interval_s)  # timestamps restart in concatenated recordings
            time_s = time_s + interval_s if timestamp_s is None else timestamp_s - origin_s
            converter = converter or _FrameConverter(stream, self.path)
            yield VideoFrame(converter(frame), round(time_s, 6) + 0.0)
        if converter is None:
            raise InputError(f"{self.path} has no frame that can be decoded")

    def _decode_packets(
        self, container: av.container.InputContainer, stream: av.VideoStream, interval_s: float
    ) -> Iterator[av.VideoFrame]:
        """Yield the frames of `stream`, skipping corrupt packets, and then set `read_error`."""
        end_s, has_frames, has_decode_error, is_last_packet_corrupt = None, False, False, False
        try:
            for packet in container.demux():
                if packet.size:
                    is_last_packet_corrupt = packet.is_corrupt
                if packet.pts is not None and packet.time_base:
                    end_s = max(end_s or 0, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is stream:
                    try:
                        frames = stream.decode(packet)
                    except av.FFmpegError:
                        frames, has_decode_error = [], has_frames  # a broadcast stream may start between keyframes
                    has_frames = has_frames or bool(frames)
                    has_decode_error = has_decode_error or any(frame.is_corrupt for frame in frames)
                    yield from frames
        except av.FFmpegError:
            has_decode_error = True
        has_header_duration = container.duration_estimation_method == "stream"
        duration_s = (container.duration or 0) / av.time_base if has_header_duration else 0
        if end_s is not None and end_s < duration_s - max(TRUNCATION_TOLERANCE_S, 2 * interval_s):
            self.read_error = f"{self.path} is truncated: it ends after {end_s:.1f} of {duration_s:.1f} s"
        elif has_decode_error or is_last_packet_corrupt:
            self.read_error = f"{self.path} is corrupt: some frames are missing or have decoding errors"


def _validate_frame_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise InputError(f"{path} has frames of over {MAX_FRAME_PIXELS // 10**6} megapixels")


class _FrameConverter:
    """Converts the frames of `stream` to RGB, in their display size and orientation.

    After a change of resolution alone, frames keep the previous size, so that the intrinsics remain valid.
    """

    def __init__(self, stream: av.VideoStream, path: Path) -> None:
        self.stream, self.path, self.reformatter = stream, path, VideoReformatter()
        self.coded_size: tuple[int, int] | None = None
        self.size = 0, 0
        self.display_matrix = [1, 0, 0, 0, 1]

    def __call__(self, frame: av.VideoFrame) -> UInt8[ndarray, "height width 3"]:
        if (frame.width, frame.height) != self.coded_size:
            self._update_size(frame)
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            self.display_matrix = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        try:
            image: ndarray = convert_to_rgb(frame, self.reformatter, *self.size)
        except av.FFmpegError:
            raise InputError(
                f"{self.path} cannot be converted to RGB from {frame.format.name} with color matrix "
                f"{frame.colorspace} of ITU-T H.273: encode it with BT.709"
            ) from None
        a, b, _, c, d = self.display_matrix
        is_transposed = abs(b) > abs(a)  # the pixel at (x, y) is displayed at (ax + cy, bx + dy)
        x_scale, y_scale = (c, b) if is_transposed else (a, d)
        flip_code = {(True, False): 1, (False, True): 0, (True, True): -1}.get((x_scale < 0, y_scale < 0))
        image = cv2.transpose(image) if is_transposed else image
        return np.ascontiguousarray(image if flip_code is None else cv2.flip(image, flip_code), np.uint8)

    def _update_size(self, frame: av.VideoFrame) -> None:
        # The container's pixel aspect ratio describes the first frame, and the decoder's the current one.
        source = self.stream.cctx if self.coded_size else self.stream
        pixel_aspect_ratio = float(source.sample_aspect_ratio or 1)
        width = round(frame.width * max(1, pixel_aspect_ratio))
        height = round(frame.height / min(1, pixel_aspect_ratio))
        _validate_frame_size(self.path, width, height)
        if not self.coded_size or abs(width * self.size[1] / (height * self.size[0]) - 1) > ASPECT_RATIO_TOLERANCE:
            self.size = width, height
        self.coded_size = frame.width, frame.height


class VideoWriter:
    """Encodes H.264 in MP4, which browsers can play."""

    def __init__(self, container: av.container.OutputContainer, crf: int) -> None:
        options = {"preset": "ultrafast", "tune": "zerolatency", "crf": str(crf), "g": str(DEFAULT_FRAME_RATE)}
        self.container, self.last_pts = container, -1
        self.size: tuple[int, int] | None = None
        self.stream = container.add_stream("libx264", DEFAULT_FRAME_RATE, options, time_base=Fraction(1, TICKS_PER_S))
        self.reformatter = VideoReformatter()

    def write(self, image: UInt8[ndarray, "height width 3"], time_s: float) -> None:
        """Append `image` with the timestamp `time_s`, letterboxed if its size differs from that of the first image.

        An odd width or height is padded, as YUV 4:2:0 requires.
        """
        width, height = self.size = self.size or (image.shape[1], image.shape[0])
        if image.shape[:2] != (height, width):
            image = np.array(ImageOps.pad(Image.fromarray(image), self.size))
        if height % 2 or width % 2:
            image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image))
        frame = self.reformatter.reformat(frame, format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")
        if self.last_pts < 0:
            codec = self.stream.cctx
            codec.width, codec.height, codec.thread_count = frame.width, frame.height, 1
            codec.colorspace, codec.color_range = frame.colorspace, frame.color_range
            codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        frame.pts = self.last_pts = max(self.last_pts + 1, round(time_s * TICKS_PER_S))
        frame.time_base = Fraction(1, TICKS_PER_S)
        self.container.mux(self.stream.encode(frame))


@contextmanager
def open_video_writer(path: Path, crf: int = 25) -> Iterator[VideoWriter]:
    """Open `path` as a fragmented MP4, which stays playable if the process is killed.

    `crf` is x264's constant rate factor: lower values give higher quality.
    """
    options = {"movflags": "hybrid_fragmented+frag_keyframe+empty_moov", "flush_packets": "1"}
    with files.wrap_write_errors(path), av.open(f"file:{path}", "w", "mp4", container_options=options) as container:
        yield VideoWriter(container, crf)  # with zerolatency the encoder buffers no frames, so it needs no flush
