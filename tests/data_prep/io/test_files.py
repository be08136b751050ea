import subprocess
import sys

import pytest

from data_prep.io import files

INCREMENT_SCRIPT = """
import sys
from pathlib import Path
from data_prep.io import files

path = Path(sys.argv[1])
for _ in range(100):
    with files.lock_output_names(path.parent):
        path.write_text(str(int(path.read_text()) + 1))
"""


def test_failed_write_keeps_old_file_and_removes_temporary_file(tmp_path):
    files.write_bytes(tmp_path / "a.txt", b"old")
    with pytest.raises(OSError, match=r"a\.txt"), files.write_atomically(tmp_path / "a.txt") as temporary_path:
        temporary_path.write_bytes(b"partial")
        raise OSError(28, "No space left on device")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a.txt": b"old"}


def test_overlapping_writes_use_distinct_temporary_files(tmp_path):
    with files.write_atomically(tmp_path / "a.txt") as temporary_path:
        temporary_path.write_bytes(b"a")
        files.write_bytes(tmp_path / "b.txt", b"b")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a.txt": b"a", "b.txt": b"b"}


def test_lock_directory_deletes_partial_files_and_directories(tmp_path):
    (tmp_path / ".partial-1/export").mkdir(parents=True)
    (tmp_path / ".partial-2.json").touch()
    with files.lock_directory(tmp_path), files.lock_output_names(tmp_path):
        pass
    assert list(tmp_path.iterdir()) == []


def test_lock_output_names_excludes_other_processes(tmp_path):
    (path := tmp_path / "count.txt").write_text("0")
    processes = [subprocess.Popen([sys.executable, "-c", INCREMENT_SCRIPT, path]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0] and path.read_text() == "300"
