"""Prediction on a video file, written as JSON Lines records, an NPZ file and an overlay video."""

import json
import os
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from tqdm import tqdm

from data_prep.io import files
from lcp_core.errors import InputError
from lcp_lab.inference.ahead import QUEUE_SIZE, read_ahead
from lcp_lab.inference.estimator import Estimator
from lcp_lab.inference.output_names import STAGING_HASH_FILE, STAGING_SUFFIX, OutputNames, compute_source_hash
from lcp_lab.inference.sequence import write_npz
from lcp_lab.inference.tracker.frame_result import FrameResult
from lcp_lab.inference.tracker.tracker import Tracker
from lcp_lab.inference.video_files import VideoReader, open_video_writer


def predict_video(
    estimator: Estimator, path: str | os.PathLike, out: str | os.PathLike, stem: str | None = None, **arguments: Any
) -> Path:
    """Track the video at `path`, and write `<stem>.jsonl`, `<stem>.overlay.mp4` and `<stem>.npz` to directory `out`.

    Return the path of the JSON Lines file. `arguments` are passed to `Tracker`. The files are first written to the
    directory `<stem>.unfinished`, where an interrupted run leaves them. For a truncated or corrupt video, the results
    of all decodable frames are written before the `InputError` is raised.

    By default, `stem` is chosen as in `lcp predict`, and only this video's earlier results are replaced. A given `stem`
    replaces any video's results, and raises `InputError` if it would replace another file.
    """
    names = OutputNames(Path(out), [Path(path)], for_video=True)
    return write_video_outputs(estimator, Path(path), names, stem, arguments)


def write_video_outputs(
    estimator: Estimator, path: Path, names: OutputNames, stem: str | None, arguments: dict[str, Any]
) -> Path:
    """Run `predict_video` on `path`, one of the inputs of `names`."""
    reader = VideoReader(path)
    source_hash = compute_source_hash(path)

    def choose_stem() -> str:
        return names.validate_stem(path, stem) if stem else names.choose_stem(path, source_hash)

    with closing(read_ahead(reader)) as frames, ExitStack() as staging_lock:
        first_frame = next(frames)
        try:
            results = Tracker(estimator, **arguments).track(chain([first_frame], frames))
            results = chain([next(results)], results)  # invalid arguments raise here, before anything is written
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        with files.lock_output_names(names.directory):
            staging_directory = names.get_path(staged_stem := choose_stem(), STAGING_SUFFIX)
            staging_lock.enter_context(files.lock_directory(staging_directory))
            files.write_bytes(staging_directory / STAGING_HASH_FILE, source_hash)
        staged_paths = [staging_directory / f"{staged_stem}{suffix}" for suffix in names.suffixes]
        npz_path, records_path, overlay_path = staged_paths
        npz_path.unlink(missing_ok=True)
        try:
            with tqdm(results, path.name, reader.frame_count, False, unit="frame", disable=None) as progress:
                _write_results(progress, records_path, overlay_path)
        except InputError as error:
            raise InputError(f"{path}: {str(error).removeprefix(str(path)).lstrip()}") from None
        finally:
            write_npz(records_path, npz_path, comment=source_hash)
        for staged_path in staged_paths:
            with staged_path.open("rb+") as file:
                os.fsync(file.fileno())
        with files.lock_output_names(names.directory):
            final_stem = choose_stem()  # another program may have used the staged stem during the run
            for staged_path, suffix in zip(staged_paths, names.suffixes, strict=True):
                staged_path.replace(names.get_path(final_stem, suffix))
            (staging_directory / STAGING_HASH_FILE).unlink()
            staging_lock.close()
            with suppress(OSError):  # it may hold other files
                staging_directory.rmdir()
    final_records_path = names.get_path(final_stem, ".jsonl")
    if reader.read_error:
        raise InputError(f"{reader.read_error}. The results for the decodable frames are in {final_records_path}")
    return final_records_path


def _write_results(results: Iterable[FrameResult], records_path: Path, overlay_path: Path) -> None:
    """Write `results` to `records_path` and `overlay_path`, drawing and encoding on a background thread."""
    with (
        records_path.open("wb") as records_file,
        open_video_writer(overlay_path) as writer,
        ThreadPoolExecutor(1) as executor,
    ):

        def write_result(result: FrameResult) -> None:
            with files.wrap_write_errors(records_path):
                line = json.dumps(result.to_json(), allow_nan=False, separators=(",", ":"))
                records_file.write(line.encode() + b"\n")
                records_file.flush()
            writer.write(result.overlay(), result.time_s)

        futures: deque[Future[None]] = deque()
        for result in results:
            futures.append(executor.submit(write_result, result))
            if len(futures) > QUEUE_SIZE:
                futures.popleft().result()
        for future in futures:
            future.result()
