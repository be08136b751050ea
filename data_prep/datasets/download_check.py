"""Completeness check of a dataset download. It runs before conversion, and reports all missing files at once."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tqdm.auto import tqdm

from lcp_core.errors import InputError

MAX_LISTED_LINES = 30


class DownloadCheck:
    """Collects the files that are missing from the download in `root`, grouped by where to obtain them."""

    def __init__(self, root: str | os.PathLike, dataset_name: str, download_url: str) -> None:
        self.root, self.dataset_name, self.download_url = Path(root).expanduser(), dataset_name, download_url
        if not self.root.is_dir():
            raise InputError(
                f"{self.root} is not a directory. Download {dataset_name} from {download_url}, and extract it"
            )
        self.missing_by_source: dict[str, dict[str, None]] = defaultdict(dict)
        self.only_frames_missing = True

    def add_missing(self, description: str, download_source: str | None = None) -> None:
        """Record a required item as missing. `download_source` defaults to the dataset's URL."""
        self.missing_by_source[download_source or self.download_url][description] = None
        self.only_frames_missing = False

    def check_path(self, path: Path, download_source: str | None = None) -> bool:
        """Return whether `path` exists. If not, record it, or its outermost missing parent directory."""
        if not (exists := path.exists()):
            self.add_missing(_find_outermost_missing_path(path), download_source)
        return exists

    def check_frames(self, relative_paths: Iterable[str]) -> None:
        """Record the missing `relative_paths`: per-frame files that conversion can skip. There may be millions."""
        root, last_missing = str(self.root), ""
        for relative_path in tqdm(relative_paths, "checking", unit=" files", disable=None, delay=1, leave=False):
            path = os.path.normpath(f"{root}/{relative_path}")
            is_in_missing_directory = last_missing.endswith(os.sep) and path.startswith(last_missing)
            if not is_in_missing_directory and not os.access(path, os.F_OK):
                last_missing = _find_outermost_missing_path(Path(path))
                self.missing_by_source[self.download_url][last_missing] = None

    def require_complete(self, skip_missing: bool = False) -> None:
        """Raise `InputError` if anything is missing. `skip_missing` tolerates missing per-frame files."""
        if not self.missing_by_source or (skip_missing and self.only_frames_missing):
            return
        lines = [f"the {self.dataset_name} download in {self.root} is incomplete."]
        for download_source, descriptions in self.missing_by_source.items():
            lines += [f"Missing, from {download_source}:", *format_list_lines(list(descriptions))]
        if self.only_frames_missing:
            lines.append("With --skip-missing, those frames are dropped.")
        raise InputError("\n".join(lines))


def format_list_lines(lines: list[str]) -> list[str]:
    """Indent `lines`, truncating the list after `MAX_LISTED_LINES` entries."""
    overflow = [f"and {len(lines) - MAX_LISTED_LINES:,} more"] if len(lines) > MAX_LISTED_LINES else []
    return [f"  {line}" for line in lines[:MAX_LISTED_LINES] + overflow]


def _find_outermost_missing_path(path: Path) -> str:
    directory = next((parent for parent in reversed(path.parents) if not parent.exists()), None)
    return f"{directory}{os.sep}" if directory else str(path)
