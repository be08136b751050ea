import pytest

from data_prep.io.meshes.resources import find_material_file
from data_prep.io.meshes.submesh import MaterialError


def test_sibling_directory_is_searched_unless_parent_is_home(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    (texture_path := tmp_path / "private.png").touch()
    assert find_material_file("../private.png", tmp_path / "models/a.obj") == texture_path.resolve()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    with pytest.raises(MaterialError, match=r"private\.png"):
        find_material_file("../private.png", tmp_path / "models/a.obj")
