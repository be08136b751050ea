"""The names of a photo's or video's output files, chosen so that they replace only results of the same content."""

import errno
import hashlib
import os
import secrets
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from PIL import Image

from lcp_core.errors import InputError

MESH_FORMATS = ("glb", "obj")
PHOTO_OUTPUT_SUFFIXES = (".overlay.jpg", ".json", *(f".scene.{mesh_format}" for mesh_format in MESH_FORMATS))
VIDEO_OUTPUT_SUFFIXES = (".npz", ".jsonl", ".overlay.mp4")
"""The first file of each kind stores the source hash in its JPEG or ZIP comment, so it is written first."""
STAGING_SUFFIX, STAGING_HASH_FILE = ".unfinished", ".source"


def compute_source_hash(path: Path) -> bytes:
    """Return a hash of the content of `path`. A pipe cannot be read twice, so it gets a random value."""
    if not path.is_file():
        return secrets.token_hex(12).encode()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(b"%d" % path.stat().st_size))
    return digest.hexdigest()[:24].encode()


class OutputNames:
    """Chooses the output stems in `directory` for one command's `input_paths`, which are all photos or all videos.

    Hold `files.lock_output_names(directory)` from the choice of a stem until its first file exists.
    """

    def __init__(self, directory: Path, input_paths: Sequence[Path], for_video: bool) -> None:
        self.directory, self.for_video = directory, for_video
        self.suffixes = VIDEO_OUTPUT_SUFFIXES if for_video else PHOTO_OUTPUT_SUFFIXES
        self.resolved_inputs = {path.resolve() for path in input_paths}
        self.stem_counts = Counter(_make_collision_key(path.stem) for path in input_paths)
        self.input_by_key: dict[str, Path] = {}

    def get_path(self, stem: str, suffix: str) -> Path:
        return self.directory / f"{stem}{suffix}"

    def choose_stem(self, path: Path, source_hash: bytes) -> str:
        """Return the stem of the earlier results with `source_hash`, or else an unused stem for the input `path`.

        The candidates are `a`, `a.jpg`, `a.jpg-2` and so on. The first is skipped if several inputs share it.
        """
        unused_base_stem = None
        for attempt in count():
            stem = (path.stem, path.name, f"{path.name}-{attempt}")[min(attempt, 2)]
            if self.input_by_key.get(key := _make_collision_key(stem), path) != path:
                continue
            if hash_sets := self._read_source_hashes(stem):
                if all(source_hash in hashes for hashes in hash_sets):
                    break
            elif attempt:
                stem = unused_base_stem or stem
                break
            elif self.stem_counts[key] == 1:
                unused_base_stem = stem
        self._validate_length(path, stem)
        self.input_by_key[_make_collision_key(stem)] = path
        return stem

    def validate_stem(self, path: Path, stem: str) -> str:
        """Return the caller's `stem` for the input `path`, unless it would replace a file that is not a result."""
        self._validate_length(path, stem)
        if not all(self._read_source_hashes(stem)):
            existing_paths = self._list_existing_paths(stem) or [self.get_path(stem, STAGING_SUFFIX)]
            raise InputError(
                f"{path}: its results would replace {', '.join(map(str, existing_paths))}, not known to be earlier "
                f"results; choose another output directory, or a stem other than {stem!r}"
            )
        return stem

    def _validate_length(self, path: Path, stem: str) -> None:
        suffix = max(self.suffixes, key=len)
        try:
            self.get_path(stem, suffix).lstat()
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise InputError(f"{path}: its name is too long to add {suffix} to") from None

    def _list_existing_paths(self, stem: str) -> list[Path]:
        return [path for suffix in self.suffixes if os.path.lexists(path := self.get_path(stem, suffix))]

    def _read_source_hashes(self, stem: str) -> list[set[bytes]]:
        """Return the source hashes of the finished outputs `stem` and of the unfinished ones, for those that exist."""
        hash_sets = []
        if existing_paths := self._list_existing_paths(stem):
            if any(path.resolve() in self.resolved_inputs for path in existing_paths):
                return [set()]
            hash_sets.append(_read_hash_file(self.get_path(stem, self.suffixes[0])))
        if self.for_video and os.path.lexists(staging_directory := self.get_path(stem, STAGING_SUFFIX)):
            hash_sets.append(_read_hash_file(staging_directory / STAGING_HASH_FILE))
        return hash_sets


def _read_hash_file(path: Path) -> set[bytes]:
    """Return the source hashes in `path`. A missing, corrupt or unrelated file has none."""
    with suppress(Exception):
        if path.suffix == ".jpg":
            with Image.open(path, formats=["JPEG"]) as overlay:
                return set(overlay.info["comment"].split())
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                return set(archive.comment.split())
        return set(path.read_bytes().split())
    return set()


def _make_collision_key(stem: str) -> str:
    """Return a key that is equal for stems that collide on a case-insensitive or Unicode-normalizing file system."""
    return unicodedata.normalize("NFC", stem).casefold()
