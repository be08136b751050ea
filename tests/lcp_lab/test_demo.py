import shutil

import pytest

from lcp_core.errors import InputError
from lcp_lab import demo


@pytest.fixture(scope="module")
def demo_directory(estimator, tmp_path_factory):
    demo.write_demo(directory := tmp_path_factory.mktemp("demo"), estimator)
    return directory


def test_demo_writes_images_and_offline_page(demo_directory):
    assert all((demo_directory / f"{x}.jpg").read_bytes()[:2] == b"\xff\xd8" for x in ("overlay", "attention", "scene"))
    page = (demo_directory / "scene.html").read_text()
    assert "mesh3d" in page and "<script src=" not in page


@pytest.mark.parametrize("has_checksums", [True, False])
def test_demo_replaces_its_own_files(has_checksums, demo_directory, estimator, tmp_path, monkeypatch):
    directory = shutil.copytree(demo_directory, tmp_path / "demo")
    if not has_checksums:
        (directory / demo.CHECKSUMS_FILE).unlink()
    monkeypatch.setattr(demo, "_render_demo_files", lambda _, seed: [b"%d" % seed] * len(demo.FILE_NAMES))
    for seed in (1, 2):
        demo.write_demo(directory, estimator, seed)
        assert (directory / "photo.jpg").read_text() == str(seed)


@pytest.mark.parametrize("name", demo.FILE_NAMES)
def test_demo_keeps_user_file(name, demo_directory, estimator, tmp_path):
    (tmp_path / "mine").mkdir()
    for directory in (tmp_path / "mine", shutil.copytree(demo_directory, tmp_path / "demo")):
        (directory / name).write_text("user data")
        expected_contents = {path: path.read_bytes() for path in directory.iterdir()}
        with pytest.raises(InputError, match=f"{name} exists"):
            demo.write_demo(directory, estimator)
        assert {path: path.read_bytes() for path in directory.iterdir()} == expected_contents
