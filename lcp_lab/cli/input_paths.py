"""Expand the input paths of `lcp predict` into photo and video files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from data_prep.io.command_line import format_error
from data_prep.io.images import IMAGE_SUFFIXES
from lcp_lab.inference.video_files import is_video

OVERLAY_SUFFIXES = (".overlay.jpg", ".overlay.mp4")
RESULT_SUFFIXES = (*OVERLAY_SUFFIXES, ".json", ".jsonl", ".npz", ".scene.glb", ".scene.obj")


@dataclass
class InputFiles:
    paths_by_output_directory: dict[Path, list[Path]] = field(default_factory=dict)
    """The output directories mirror the subdirectories of an input directory."""
    skipped_paths: list[Path] = field(default_factory=list)
    """The files in an input directory that are neither photos nor videos."""
    error_messages: list[str] = field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        return [path for paths in self.paths_by_output_directory.values() for path in paths]


def collect_input_files(input_paths: Sequence[Path], output_directory: Path) -> InputFiles:
    """List each file of `input_paths` once.

    Hidden files and earlier results in a directory are ignored, as are the overlays in `output_directory` if several
    paths are given.
    """
    input_files, seen_paths = InputFiles(), set()
    for input_path in input_paths:
        if input_path.is_dir():
            entries = [
                (path, output_directory / path.parent.relative_to(input_path))
                for path in _iter_media_files(input_path, input_files)
            ]
            if not entries:
                input_files.error_messages.append(f"{input_path} holds no photo or video")
        else:
            # This happens when `lcp predict *.jpg --out .` is repeated.
            is_earlier_overlay = (
                len(input_paths) > 1
                and input_path.name.endswith(OVERLAY_SUFFIXES)
                and input_path.resolve().parent == output_directory.resolve()
            )
            entries = [] if is_earlier_overlay else [(input_path, output_directory)]
        for path, directory in entries:
            if (absolute_path := path.parent.resolve() / path.name) not in seen_paths:
                seen_paths.add(absolute_path)
                input_files.paths_by_output_directory.setdefault(directory, []).append(path)
    return input_files


def _iter_media_files(root: Path, input_files: InputFiles) -> Iterator[Path]:
    """Yield the photos and videos under `root`, and record the other files and any errors in `input_files`."""

    def record_error(error: OSError) -> None:
        input_files.error_messages.append(format_error(error))

    visited_directories = set()
    for directory, subdirectories, file_names in root.walk(on_error=record_error, follow_symlinks=True):
        if directory.resolve() in visited_directories:
            subdirectories.clear()
            continue
        visited_directories.add(directory.resolve())
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for path in (directory / name for name in sorted(file_names)):
            if path.name.startswith(".") or path.name.endswith(RESULT_SUFFIXES):
                continue
            if (path.suffix.lower() in IMAGE_SUFFIXES or is_video(path)) and (path.is_file() or not path.exists()):
                yield path
            else:
                input_files.skipped_paths.append(path)
