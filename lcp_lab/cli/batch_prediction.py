"""Run an estimator on photo and video files, and write their JSON records, overlays and meshes."""

import errno
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from data_prep.io import files
from data_prep.io.command_line import format_error
from data_prep.io.images import DecodedImage, decode_image, write_image
from lcp_core.errors import InputError
from lcp_lab.cli.input_paths import InputFiles
from lcp_lab.inference.output_names import MESH_FORMATS, OutputNames, compute_source_hash
from lcp_lab.inference.video_files import is_video
lazy from lcp_lab.inference.estimator import Estimator
lazy from lcp_lab.inference.postprocess.result import Result
lazy from lcp_lab.inference.video import write_video_outputs

type OptionalResult = Result | None
"""An alias is evaluated lazily. `dataclass` would evaluate the union itself, which imports PyTorch."""


@dataclass(frozen=True)
class PredictionJob:
    input_path: Path
    names: OutputNames


@dataclass(frozen=True)
class PredictionOutput:
    input_path: Path
    record_path: Path
    result: OptionalResult
    """None for a video."""


def predict_files(
    load_estimator: Callable[[], Estimator],
    input_files: InputFiles,
    meshes: Collection[str] = (),
    smooth: bool = True,
    **arguments: Any,
) -> Iterator[PredictionOutput | str]:
    """Yield the output, or an error message, for each of `input_files`: first the photos, and then the videos.

    Args:
        load_estimator: Called once, at the first usable input, so that a bad photo is rejected without loading PyTorch.
        meshes: The formats of the mesh files to write for each photo.
        smooth: Smooth each video's poses over time.
        arguments: For `Estimator.__call__`, and for a video's `Tracker`.
    """
    get_estimator = cache(load_estimator)
    yield from input_files.error_messages
    yield from _run_photo_jobs(get_estimator, _make_jobs(input_files, for_video=False), meshes, arguments)
    for job in _make_jobs(input_files, for_video=True):
        yield _run_video_job(get_estimator(), job, arguments | {"smooth": smooth})


def format_prediction_summary(output: PredictionOutput, object_name: str | None, meshes: Collection[str] = ()) -> str:
    """Return one line with the record's path and what was detected. `object_name` and `meshes` are as requested."""
    notes = []
    if result := output.result:
        notes.append(", ".join(f"{hand.side} hand" for hand in result.hands) or "no hand")
        if object_name:
            notes.append(object_name if result.object else f"the {object_name} is absent")
        if result.K_guessed and result.meshes:
            notes.append("intrinsics guessed")
    if meshes and output.result is None:
        notes.append("no mesh files, since --meshes applies only to photos")
    source = f" (from {output.input_path})" if output.record_path.stem != output.input_path.stem else ""
    return f"{output.record_path}{source}" + (f": {'; '.join(notes)}" if notes else "")


def _make_jobs(input_files: InputFiles, for_video: bool) -> list[PredictionJob]:
    """Return a job for each video of `input_files` if `for_video`, and otherwise for each photo."""
    jobs = []
    for output_directory, all_paths in input_files.paths_by_output_directory.items():
        paths = [path for path in all_paths if is_video(path) == for_video]
        names = OutputNames(output_directory, paths, for_video)
        jobs += [PredictionJob(path, names) for path in paths]
    return jobs


def _read_photo(path: Path) -> tuple[DecodedImage, bytes]:
    """Return the image and the source hash together, since the file may be replaced during the prediction."""
    return decode_image(path), compute_source_hash(path)


def _run_photo_jobs(
    get_estimator: Callable[[], Estimator],
    jobs: Sequence[PredictionJob],
    meshes: Collection[str],
    arguments: dict[str, Any],
) -> Iterator[PredictionOutput | str]:
    """Decode the next photo and write the previous one during each prediction, so at most three are in memory."""
    pending_write: Future[PredictionOutput | str] | None = None
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        pending_reads = deque(reader.submit(_read_photo, job.input_path) for job in jobs[:1])
        for index, job in enumerate(jobs):
            if index + 1 < len(jobs):
                pending_reads.append(reader.submit(_read_photo, jobs[index + 1].input_path))
            result: Result | str
            try:
                image, source_hash = pending_reads.popleft().result()
            except (InputError, OSError) as error:
                result, source_hash = format_error(error), b""
            else:
                estimator = get_estimator()
                try:
                    result = estimator(image, **arguments)
                except InputError as error:
                    result = f"{job.input_path}: {error}"
            if pending_write:
                yield pending_write.result()
            pending_write = writer.submit(_write_photo_outputs, job, result, source_hash, meshes)
        if pending_write:
            yield pending_write.result()


def _write_photo_outputs(
    job: PredictionJob, result: Result | str, source_hash: bytes, meshes: Collection[str]
) -> PredictionOutput | str:
    """Write the files of `result`. If it is an error message, return it unchanged."""
    if isinstance(result, str):
        return result
    names, overlay = job.names, result.overlay()
    try:
        with files.lock_output_names(names.directory):
            stem = names.choose_stem(job.input_path, source_hash)
            write_image(names.get_path(stem, ".overlay.jpg"), overlay, comment=source_hash)
            for mesh_format in MESH_FORMATS:  # the mesh files of an earlier run must not disagree with the new record
                scene_path = names.get_path(stem, f".scene.{mesh_format}")
                if not result.meshes:
                    scene_path.unlink(missing_ok=True)
                elif mesh_format in meshes or scene_path.exists():
                    result.save_scene(scene_path)
            files.write_json(record_path := names.get_path(stem, ".json"), result.to_json())
    except (InputError, OSError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EROFS):  # every later job would fail too
            raise
        return format_error(error)
    return PredictionOutput(job.input_path, record_path, result)


def _run_video_job(estimator: Estimator, job: PredictionJob, arguments: dict[str, Any]) -> PredictionOutput | str:
    try:
        record_path = write_video_outputs(estimator, job.input_path, job.names, None, arguments)
    except (InputError, OSError) as error:
        return format_error(error)
    return PredictionOutput(job.input_path, record_path, None)
