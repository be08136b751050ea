"""The manifest of an export directory: its file names and SHA-256 checksums (docs/export.md)."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from data_prep.io import files
from lcp_core.errors import InputError
from lcp_core.safe_io import wrap_read_errors

EXPORT_FORMAT_VERSION = 1
MANIFEST_FILE, WEIGHTS_FILE, ONNX_FILE = "export.json", "weights.safetensors", "network.onnx"
INT8_GRAPH_FILE, INT8_DATA_FILE = "int8.xml", "int8.bin"


@dataclass(frozen=True)
class ExportManifest:
    """An export whose checksums have been verified."""

    directory: Path
    checksums: dict[str, str]
    """By file name, for the files that are needed to run the export."""

    @property
    def has_int8(self) -> bool:
        return INT8_GRAPH_FILE in self.checksums


def is_export_directory(path: Path) -> bool:
    return (path / MANIFEST_FILE).is_file()


def write_export_manifest(directory: Path) -> None:
    """Write the manifest of the files in `directory`."""
    checksums = {path.name: _compute_sha256(path) for path in sorted(directory.iterdir())}
    files.write_json(directory / MANIFEST_FILE, {"format_version": EXPORT_FORMAT_VERSION, "sha256": checksums})


def read_export_manifest(directory: Path) -> ExportManifest:
    """Read the manifest in `directory`. Verify the weights, and the int8 graph if there is one or else the ONNX."""
    with wrap_read_errors(directory / MANIFEST_FILE):
        manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
        if (format_version := manifest["format_version"]) > EXPORT_FORMAT_VERSION:
            raise InputError(f"{directory} has format {format_version}, which needs a newer release of LCP")
        graph_files = (INT8_GRAPH_FILE, INT8_DATA_FILE) if INT8_GRAPH_FILE in manifest["sha256"] else (ONNX_FILE,)
        checksums = {name: manifest["sha256"][name] for name in (WEIGHTS_FILE, *graph_files)}
    for name, expected in checksums.items():
        with wrap_read_errors(directory / name):
            if _compute_sha256(directory / name) != expected:
                raise ValueError(f"its checksum is not the one in {MANIFEST_FILE}")
    return ExportManifest(directory.resolve(), checksums)


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
