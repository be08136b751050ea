import os
import pickle
import shutil
import sys
import zipfile

import numpy as np
import pytest
from scipy.sparse import csc_matrix

from lcp_core.errors import InputError
from lcp_core.hand.lookup import hand_models
from lcp_core.hand.mano import load_mano, using_mano
from lcp_core.safe_io import unpickle_safely


def have_equal_arrays(a, b):
    return all(np.array_equal(x, b.arrays[side][key]) for side in a.arrays for key, x in a.arrays[side].items())


def save_modified_copy(mano, directory, modify, protocol=4):
    """Save `mano` to `directory` as Python 3 pickles without chumpy, after applying `modify` to each side."""
    directory.mkdir(exist_ok=True)
    for side, arrays in mano.arrays.items():
        parents = np.array([[2**32 - 1, 0, 1, 2, 0, 4, 5, 0, 7, 8, 0, 10, 11, 0, 13, 14], range(16)], np.uint32)
        entries = arrays | {"kintree_table": parents, "J_regressor": csc_matrix(arrays["J_regressor"])}
        (directory / f"MANO_{side.upper()}.pkl").write_bytes(pickle.dumps(modify(side, entries), protocol))
    return directory


@pytest.mark.parametrize("side", ["right", "left"])
def test_posing_matches_manopth(side, mini_datasets, mano):
    official, model = np.load(mini_datasets / "mano/expected.npz"), mano.build_model(side, fix_left=False)
    np.testing.assert_allclose(model.shape_dirs_m, official[f"{side}_shapedirs"], atol=1e-8)
    for pose, shape, trans, vertices, joints in zip(
        *(official[f"{side}_{key}"] for key in ("pose_pca", "betas", "trans", "vertices", "joints")), strict=True
    ):
        mesh = model.pose(mano.compute_full_pose(side, pose, pca=True), shape)
        wrist_m = trans + model.rest_wrist_m(model.template_m.new_tensor(shape)).numpy()
        np.testing.assert_allclose(mesh.vertices_m.numpy() + wrist_m, vertices, atol=1e-6, rtol=0)
        joints[12] = vertices[444]  # manopth takes the next vertex for a left middle tip
        np.testing.assert_allclose(mesh.joints_m.numpy() + wrist_m, joints, atol=1e-6, rtol=0)
    assert "chumpy" not in sys.modules


def test_only_fixed_left_hand_mirrors_right(mano):
    mirrored_shape_dirs_m = mano.build_model().build_mirrored_model().shape_dirs_m
    np.testing.assert_allclose(mano.build_model("left").shape_dirs_m, mirrored_shape_dirs_m, atol=1e-8)
    assert (mano.build_model("left", fix_left=False).shape_dirs_m - mirrored_shape_dirs_m).abs().max() > 1e-4


def test_load_mano_accepts_zip_and_directories(mini_datasets, mano, tmp_path):
    with zipfile.ZipFile(tmp_path / "mano_v1_2.zip", "w") as archive:
        for path in (mini_datasets / "mano").glob("*.pkl"):
            archive.write(path, f"mano_v1_2/models/{path.name}")
        archive.extractall(tmp_path / "unpacked")
    paths = ["mano_v1_2.zip", ".", "unpacked", "unpacked/mano_v1_2", "unpacked/mano_v1_2/models/MANO_LEFT.pkl"]
    assert all(have_equal_arrays(load_mano(tmp_path / path), mano) for path in paths)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, 1), (-1, -1, -1)], ids=["unmodified", "fixed", "HO3D's copy"])
def test_third_party_copies_load_as_official_files(signs, protocol, mano, tmp_path):
    def modify(side, entries):
        return entries | ({"shapedirs": entries["shapedirs"] * np.array(signs)[:, None]} if side == "left" else {})

    assert have_equal_arrays(load_mano(save_modified_copy(mano, tmp_path, modify, protocol)), mano)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_pickle_with_unknown_global_is_rejected_without_running(protocol, mini_datasets, tmp_path):
    class MakesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    directory = shutil.copytree(mini_datasets / "mano", tmp_path / "mano")
    (directory / "MANO_LEFT.pkl").write_bytes(pickle.dumps({"f": MakesDirectory()}, protocol))
    with pytest.raises(InputError, match=r"MANO_LEFT\.pkl is rejected: it names \w+\.mkdir"):
        load_mano(directory)
    assert not (tmp_path / "ran").exists()


def test_unpickler_imports_nothing_and_rejects_object_arrays():
    with pytest.raises(InputError, match=r"names colorsys2\.thing"):  # not an ImportError
        unpickle_safely(b"ccolorsys2\nthing\n.", "a.pkl")
    with pytest.raises(InputError, match="array of object"):
        unpickle_safely(pickle.dumps(np.array([{}])), "a.pkl")


def test_missing_and_corrupt_files_are_named(mini_datasets, mano, tmp_path):
    with pytest.raises(InputError, match=r"mano\.is\.tue\.mpg\.de.*--mano or LCP_MANO"):
        load_mano()
    with pytest.raises(InputError, match="no such file"):
        load_mano(tmp_path / "missing")
    shutil.copy(mini_datasets / "mano/MANO_RIGHT.pkl", tmp_path)
    with pytest.raises(InputError, match=r"lacks MANO_LEFT\.pkl: register"):
        load_mano(tmp_path)
    (tmp_path / "MANO_LEFT.pkl").write_bytes((mini_datasets / "mano/MANO_LEFT.pkl").read_bytes()[:5000])
    with pytest.raises(InputError, match=r"MANO_LEFT\.pkl is corrupt"):
        load_mano(tmp_path)
    (tmp_path / "truncated.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"truncated\.zip is corrupt"):
        load_mano(tmp_path / "truncated.zip")


def test_fingerprint_selects_only_matching_mano(mini_datasets, mano, tmp_path):
    fingerprint = mano.build_model().fingerprint
    with using_mano(mini_datasets / "mano"):
        assert len(hand_models(fingerprint, "a store")["left"].template_m) == 778
    with pytest.raises(InputError, match=r"a store uses hand model \w+, and so needs MANO"):
        hand_models(fingerprint, "a store")
    scaled_copy = save_modified_copy(
        mano, tmp_path, lambda _, entries: entries | {"v_template": entries["v_template"] * 1.1}
    )
    with using_mano(scaled_copy), pytest.raises(InputError, match=f"{fingerprint}, but"):
        hand_models(fingerprint, "a store")
