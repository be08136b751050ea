"""Atomic file writes and directory locks, so that a crash never leaves a partially written file."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from lcp_core.errors import InputError

PARTIAL_FILE_PREFIX = ".partial-"


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Attach `path` to any `OSError`, since errors such as a full disk do not name the file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a unique temporary path in the directory of `path`, then fsync it and rename it to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{PARTIAL_FILE_PREFIX}{secrets.token_hex(8)}{path.suffix}")
    try:
        with wrap_write_errors(path):
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def encode_json(content: object) -> bytes:
    """Return `content` as indented JSON. NaN and infinity raise `ValueError`."""
    return (json.dumps(content, indent=1, allow_nan=False) + "\n").encode()


def write_json(path: Path, content: object) -> None:
    """Write `content` to `path` atomically, as JSON. NaN and infinity raise `ValueError`."""
    write_bytes(path, encode_json(content))


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, and delete the partial files and directories of earlier writers."""
    with ExitStack() as stack:
        try:
            stack.enter_context(_hold_lock_file(directory / ".lock", blocking=False))
        except Timeout:
            raise InputError(f"{directory}: another process is writing to this directory") from None
        for partial_path in directory.glob(f"{PARTIAL_FILE_PREFIX}*"):
            if partial_path.is_dir(follow_symlinks=False):
                shutil.rmtree(partial_path)
            else:
                partial_path.unlink(missing_ok=True)
        yield


def lock_output_names(directory: Path) -> AbstractContextManager[None]:
    """Wait for the lock under which a thread or process checks file names in a shared `directory` and creates them.

    It is independent of `lock_directory`, which a training run holds for hours.
    """
    return _hold_lock_file(directory / ".names.lock", blocking=True)


@contextmanager
def _hold_lock_file(path: Path, blocking: bool) -> Iterator[None]:
    """Lock `path`, and delete it afterwards. The operating system releases the lock if the process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path).acquire(blocking=blocking, poll_interval=0.005):
        try:
            yield
        finally:
            with suppress(OSError):  # before the release: filelock retries if the file that it locked was deleted
                path.unlink()


def is_directory_empty(directory: Path) -> bool:
    """Return whether `directory` contains only hidden files, such as its lock file, and a mount point's lost+found."""
    return all(path.name.startswith(".") or path.name == "lost+found" for path in directory.iterdir())


def describe_differences(old: dict, new: dict, prefix: str = "") -> list[str]:
    """Return one message per key whose value differs between the nested dicts `old` and `new`.

    A key that is missing from `old` counts as unchanged if its value in `new` is falsy.
    """
    messages = []
    for key in old | new:
        old_value, new_value = old.get(key), new.get(key)
        if isinstance(old_value, dict) and isinstance(new_value, dict):
            messages += describe_differences(old_value, new_value, f"{prefix}{key}.")
        elif json.dumps(old_value) != json.dumps(new_value) and (key in old or new_value):
            messages.append(f"{prefix}{key} was {old_value}, now {new_value}")
    return messages
