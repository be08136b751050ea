"""The checksums and training seeds of the packaged weights files, for those that do not hold their own.

A file is recognized by its content, so that a copy is verified too. Its blocks have separate checksums, which
distinguishes a corrupt copy from other weights with the same architecture.
"""

import json
import zlib
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

from data_prep.io import files
from lcp_core.safe_io import wrap_read_errors
from lcp_lab.inference.weights.catalog import PRETRAINED_DIRECTORY

CATALOG_PATH = PRETRAINED_DIRECTORY / "catalog.json"
PACKAGE_DIRECTORY = Path(__file__).resolve().parents[2]
BLOCK_COUNT, MIN_MATCHING_BLOCK_COUNT = 16, 12


def verify_packaged_file(path: Path, content: bytes) -> dict[str, int]:
    """Return the training seeds of the packaged file that has `content`, or {} for any other file.

    Raises:
        ValueError: If `path` is a packaged file or a copy of one, and `content` differs from the catalog's entry.
    """
    checksums, path = compute_block_checksums(content), path.resolve()
    for name, entry in read_catalog().items():
        matching_count = sum(x == y for x, y in zip(checksums, entry["crc32"].split(), strict=True))
        if matching_count == BLOCK_COUNT:
            return entry["training_seeds"]
        if matching_count >= MIN_MATCHING_BLOCK_COUNT or path == PACKAGE_DIRECTORY / name:
            raise ValueError(f"its checksum is not that of the released {Path(name).name}")
    return {}


def update_catalog(path: Path, training_seeds: Mapping[str, int]) -> None:
    """Record the checksums and the `training_seeds` of `path`, which is a weights file in the package."""
    entry = {"crc32": " ".join(compute_block_checksums(path.read_bytes())), "training_seeds": dict(training_seeds)}
    files.write_json(CATALOG_PATH, read_catalog() | {path.resolve().relative_to(PACKAGE_DIRECTORY).as_posix(): entry})


def read_catalog() -> dict[str, dict]:
    """Return the entry of each packaged file, by its path relative to `PACKAGE_DIRECTORY`."""
    with wrap_read_errors(CATALOG_PATH):
        return json.loads(CATALOG_PATH.read_bytes())


def compute_block_checksums(content: bytes) -> list[str]:
    offsets = [len(content) * index // BLOCK_COUNT for index in range(BLOCK_COUNT + 1)]
    return [f"{zlib.crc32(memoryview(content)[start:end]):08x}" for start, end in pairwise(offsets)]
