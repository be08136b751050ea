"""Dataset preparation with partial, corrupt or moved downloads, and after an interruption."""

import json
import os
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

from data_prep import cli, open_store
from data_prep.datasets.dexycb import plan_dexycb
from data_prep.datasets.interhand import plan_interhand
from data_prep.datasets.prepare import prepare_dataset
from lcp_core.errors import InputError

SCENE = "20200918-subject-06/20200918_110444"


@pytest.fixture
def run_prep(run_cli, mini_datasets, tmp_path):
    def run(dataset, root, split, *flags):
        arguments = (
            dataset,
            root,
            "--mano",
            mini_datasets / "mano",
            "--split",
            split,
            "--out",
            tmp_path / "store",
            *flags,
        )
        return run_cli(*arguments, main=cli.main)

    return run


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in [directory, *directory.rglob("*")]}


def replace_file(path, content):
    path.unlink()
    path.write_bytes(content)


def test_cli_reports_counts_and_does_not_modify_download(run_prep, run_cli, mini_datasets, tmp_path):
    before = get_modification_times(mini_datasets / "dexycb")
    result = run_prep("dexycb", mini_datasets / "dexycb", "test")
    assert result.status == 0 and "16 of 24 frames kept" in result.out and "8 dropped: no hand label" in result.out
    assert "split was test, now val" in run_prep("dexycb", mini_datasets / "dexycb", "val").err
    flags = "--mano", mini_datasets / "mano", "--split", "val", "--out", mini_datasets / "dexycb/store"
    assert "inside the download" in run_cli("dexycb", mini_datasets / "dexycb", *flags, main=cli.main).err
    assert get_modification_times(mini_datasets / "dexycb") == before and len(open_store(tmp_path / "store")) == 16


def test_all_missing_files_are_listed_with_download_url(run_prep, copy_download, tmp_path):
    root = copy_download("dexycb")
    files = ["calibration/intrinsics/839512060362_640x480.yml", f"{SCENE}/836212060125/labels_000000.npz"]
    directories = ["models/024_bowl", f"{SCENE}/932122062010"]
    for name in files:
        (root / name).unlink()
    for name in directories:
        shutil.rmtree(root / name)
    result = run_prep("dexycb", root, "test", "--skip-missing")
    listed_lines = {line.strip() for line in result.err.splitlines() if line.startswith("  ")}
    assert listed_lines == {str(root / name) for name in files} | {f"{root / name}{os.sep}" for name in directories}
    assert result.status == 1 and "https://dex-ycb.github.io" in result.err and not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("dataset", "directory", "split", "deleted_file", "expected_message"),
    [
        ("ho3d", "ho3d/v2", "train", "", "--models"),
        ("ho3d", "ho3d/v3", "train", "train.txt", "train.txt"),
        ("ho3d", "ho3d/v3", "evaluation", "evaluation_verts.json", "evaluation_verts.json"),
        ("interhand", "interhand", "test", "annotations/test/InterHand2.6M_test_camera.json", "test_camera.json"),
        ("interhand", "interhand", "train", "images/train/Capture2/0266_dh_pray/cam400042/image28237.jpg", "cam400042"),
        ("interhand", "interhand", "val", "", "no frame to keep in this split (1 one hand)"),
        ("dexycb", "interhand", "val", "", "every subject of s0 val"),
    ],
)
def test_incomplete_download_error_names_cause(
    dataset, directory, split, deleted_file, expected_message, run_prep, copy_download
):
    root = copy_download(directory)
    if deleted_file:
        (root / deleted_file).unlink()
    result = run_prep(dataset, root, split)
    assert result.status == 1 and expected_message in result.err


def test_subjects_are_optional_but_sequences_are_required(run_prep, copy_download, tmp_path):
    root = copy_download("dexycb")
    shutil.rmtree(root / "20200820-subject-03")
    (root / "20200918-subject-06/.DS_Store").touch()
    (root / "20200918-subject-06/0 notes").mkdir()
    result = run_prep("dexycb", root, "test")
    assert "16 of 24" in result.out and "only a part of s0 test" in result.out and "20200820-subject-03" in result.out
    assert open_store(tmp_path / "store")[0].ids == {}
    shutil.rmtree(min((root / "20200918-subject-06").glob("2020*")))
    assert "1 of the 100 sequence directories" in run_prep("dexycb", root, "test").err


def test_corrupt_frames_are_reported_and_added_after_restore(copy_download, mini_datasets, prepare_store, tmp_path):
    root = copy_download("dexycb")
    names = [f"{SCENE}/836212060125/color_000000.jpg", f"{SCENE}/839512060362/labels_000000.npz"]
    for name in names:
        replace_file(root / name, (root / name).read_bytes()[:-500])
    plan = plan_dexycb(root, "test", mano=mini_datasets / "mano")
    store = prepare_dataset(plan, tmp_path / "store", 1, shard_size=2)
    assert len(store) == 14 and store.manifest.dropped["missing or damaged"] == 2
    assert all(str(root / name) in error for name, error in zip(names, store.contents.faults, strict=True))

    before = get_modification_times(store.path)
    for name in names:
        replace_file(root / name, (mini_datasets / "dexycb" / name).read_bytes())
    store = prepare_dataset(plan, store.path, 1, shard_size=2)
    assert store.manifest == prepare_store("dexycb", "test").manifest
    after = get_modification_times(store.path)
    assert [path.name for path in after if path.suffix == ".arrow" and after[path] != before[path]] == [
        "shard-00000.arrow"
    ]


def test_ho3d_reports_unsafe_pickle_truncated_png_and_missing_frame(run_prep, copy_download, mini_datasets, tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    root, models = copy_download("ho3d/v2"), ("--models", mini_datasets / "ho3d/models")
    replace_file(root / "train/MC1/meta/0008.pkl", pickle.dumps(CreatesDirectory()))
    replace_file(image := root / "train/ABF10/rgb/0048.png", image.read_bytes()[:4000])
    replace_file(
        root / "train.txt", b"\xef\xbb\xbf" + (root / "train.txt").read_bytes().replace(b"\n", b"\r\n") + b"\r\n\r\n"
    )
    (root / "train/GPMF12/rgb/0332.png").unlink()
    assert "With --skip-missing" in run_prep("ho3d", root, "train", *models).err
    result = run_prep("ho3d", root, "train", *models, "--skip-missing")
    assert all(
        text in result.out for text in ("2 of 5", "0008.pkl is rejected", "0048.png is corrupt", "0332.png is missing")
    )
    assert not (tmp_path / "executed").exists()


def test_ho3d_rejects_ground_truth_of_another_version(run_prep, copy_download, mini_datasets):
    root = copy_download("ho3d/v2")
    replace_file(root / "evaluation_xyz.json", (mini_datasets / "ho3d/v3/evaluation_xyz.json").read_bytes())
    assert (
        "has 3 frames, but evaluation.txt has 5"
        in run_prep("ho3d", root, "test", "--models", mini_datasets / "ho3d/models").err
    )


def test_resumed_parallel_preparation_matches_serial(mini_datasets, prepare_store, tmp_path):
    plan, requested_indices = plan_dexycb(mini_datasets / "dexycb", "test", mano=mini_datasets / "mano"), []

    def get_frame(index):
        if (
            requested_indices.append(index) or len(requested_indices) == plan.frame_count + 9
        ):  # the first pass over the frames only hashes them
            raise KeyboardInterrupt
        return plan.get_frame(index)

    with pytest.raises(KeyboardInterrupt):
        prepare_dataset(replace(plan, get_frame=get_frame), tmp_path, 1, shard_size=2)
    with pytest.raises(InputError, match="8 of 12 shards are missing"):
        open_store(tmp_path)
    requested_indices.clear()
    prepare_dataset(
        replace(plan, get_frame=lambda index: requested_indices.append(index) or plan.get_frame(index)),
        tmp_path,
        2,
        shard_size=2,
    )
    assert requested_indices[plan.frame_count :] == list(range(8, 24))
    assert read_files(tmp_path) == read_files(prepare_store("dexycb", "test").path)


def test_store_relocates_download_or_copies_images(run_prep, run_cli, copy_download, mini_datasets, tmp_path):
    root = copy_download("interhand")
    run_prep("interhand", root, "test")
    flags = "--mano", mini_datasets / "mano", "--split", "test", "--out", tmp_path / "copied", "--copy-images"
    run_cli("interhand", root, *flags, main=cli.main)
    manifest = open_store(tmp_path / "store").manifest
    root.rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"image43962\.jpg is missing.*has moved"):
        open_store(tmp_path / "store")[0]
    assert run_prep("interhand", tmp_path / "moved", "test").status == 0
    store = open_store(tmp_path / "store")
    np.testing.assert_array_equal(store[0].image, open_store(tmp_path / "copied")[0].image)
    assert store.manifest == manifest  # so a training run on this store can still resume


def test_interhand_nan_fit_is_absent_not_corrupt(copy_download, mini_datasets, tmp_path):
    root = copy_download("interhand")
    path = root / "annotations/test/InterHand2.6M_test_MANO_NeuralAnnot.json"
    captures = json.loads(path.read_bytes())
    for fits in (fits for frames in captures.values() for fits in frames.values() if fits and fits.get("left")):
        fits["left"]["trans"] = [float("nan")] * 3
    replace_file(path, json.dumps(captures).encode())
    store = prepare_dataset(
        plan_interhand(root, "test", mini_datasets / "mano", subset="all"), tmp_path / "store", workers=1
    )
    assert not store.contents.faults and all(list(sample.hands) == ["right"] for sample in store)
