import runpy
import shutil
from pathlib import Path

import pytest

from lcp_core.errors import InputError
from lcp_lab.inference.weights import catalog, packaged_files
from lcp_lab.inference.weights.io import Weights, read_weights_file
from lcp_lab.inference.weights.packaged_files import PACKAGE_DIRECTORY, read_catalog, verify_packaged_file
from lcp_lab.inference.weights.training_samples import get_training_samples


@pytest.mark.parametrize("path", sorted(PACKAGE_DIRECTORY.rglob("*.safetensors")), ids=lambda path: path.stem)
def test_corrupt_packaged_file_or_copy_is_rejected(path, tmp_path):
    read_weights_file(path)
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = bytes(4096)
    (tmp_path / "copy.safetensors").write_bytes(content)
    with pytest.raises(InputError, match=r"copy\.safetensors is corrupt \(its checksum"):
        read_weights_file(tmp_path / "copy.safetensors")


def test_packaged_path_with_any_other_content_is_rejected():
    with pytest.raises(ValueError, match="checksum"):
        verify_packaged_file(catalog.LCP_TINY_PATH, bytes(1000))


def test_copy_of_packaged_file_has_its_training_seeds(tmp_path):
    weights = Weights.load(shutil.copy(catalog.BOX_FREE_TINY_PATH, tmp_path / "copy.safetensors"))
    assert get_training_samples(weights.model).synthetic_counts == {"general/2024001": 120_000, "two-hands/200": 10_000}


def test_packaging_tool_updates_catalog(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "PRETRAINED_DIRECTORY", tmp_path)
    monkeypatch.setattr(packaged_files, "PACKAGE_DIRECTORY", tmp_path.resolve())
    monkeypatch.setattr(packaged_files, "CATALOG_PATH", Path(shutil.copy(packaged_files.CATALOG_PATH, tmp_path)))
    runpy.run_path(str(PACKAGE_DIRECTORY.parent / "tools/package_weights.py"))["main"](catalog.LCP_TINY_PATH)
    path = tmp_path / "lcp-tiny.safetensors"
    assert path.name in read_catalog() and verify_packaged_file(path, path.read_bytes()) == {"general/2024001": 120_000}
