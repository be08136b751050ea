"""The LRU disk cache of compiled networks. A missing or corrupt entry is compiled again, so it only costs time."""

import hashlib
import os
import sys
import zlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path
from torch import nn

from data_prep.io import files

MAX_CACHE_BYTES = 2 * 10**9
SOURCE_PACKAGES = ("lcp_core", "lcp_lab.inference")
"""The packages whose code, subpackages included, determines a compiled network."""


def compute_digest(*parts: object) -> str:
    """Return the SHA-256 of the `repr` of `parts`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def compute_model_fingerprint(model: nn.Module) -> str:
    """Hash the tensors of `model`, the types of its modules and their scalar and tuple attributes."""
    digest = hashlib.sha256()
    for module in model.modules():
        settings = {key: value for key, value in vars(module).items() if isinstance(value, int | float | str | tuple)}
        digest.update(repr((type(module), settings)).encode())
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        digest.update(repr((name, tensor.shape)).encode() + tensor.detach().numpy().tobytes())
    return digest.hexdigest()


def list_source_files() -> list[Path]:
    """Return the Python files of `SOURCE_PACKAGES`."""
    directories = (Path(sys.modules[package].__path__[0]) for package in SOURCE_PACKAGES)
    return [path for directory in directories for path in sorted(directory.rglob("*.py"))]


def compute_source_fingerprint() -> str:
    return compute_digest(*(path.read_bytes() for path in list_source_files()))


def get_cache_directory() -> Path:
    """Return `LCP_CACHE`, or else `lcp` in `XDG_CACHE_HOME`, or else in the platform's cache directory."""
    if directory := os.environ.get("LCP_CACHE"):
        return Path(directory)
    if directory := os.environ.get("XDG_CACHE_HOME"):  # platformdirs does not read it on Windows
        return Path(directory) / "lcp"
    return user_cache_path("lcp", appauthor=False)


def get_blob_path(key: str) -> Path:
    return get_cache_directory() / "compiled" / f"{key}.blob"


def read_blob(key: str) -> bytes | None:
    """Return the entry `key` and mark it as recently used. Return None if it is missing or fails its checksum."""
    path = get_blob_path(key)
    with suppress(OSError):
        with path.open("rb") as file:
            checksum, content = file.read(4), file.read()
        if content and zlib.crc32(content).to_bytes(4) == checksum:
            with suppress(OSError):
                os.utime(path)
            return content
    return None


def write_blob(key: str, content: bytes) -> None:
    """Store `content` as `key`, and evict the least recently used entries beyond `MAX_CACHE_BYTES`."""
    with suppress(OSError):
        directory, remaining_bytes = get_blob_path(key).parent, MAX_CACHE_BYTES
        directory.mkdir(0o700, parents=True, exist_ok=True)
        files.write_bytes(get_blob_path(key), zlib.crc32(content).to_bytes(4) + content)
        for path in sorted(directory.glob("*.blob"), key=lambda path: -path.stat().st_mtime):
            if (remaining_bytes := remaining_bytes - path.stat().st_size) < 0:
                path.unlink()
