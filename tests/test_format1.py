"""Files written by commit 16f70cf open with the results that it gave (tools/make_format1_fixtures.py)."""

import io
import json
import runpy
import shutil
import sys
import tarfile
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from safetensors.numpy import load_file

from data_prep import cli as prep_cli
from data_prep import open_store
from lcp_lab import Estimator
from lcp_lab.inference.postprocess import CropRegion
from lcp_lab.inference.weights import Weights

DATA_DIRECTORY = Path(__file__).parent / "data"
EXPECTED = json.loads((DATA_DIRECTORY / "format1/expected.json").read_bytes())
DEXYCB_TEST_FRAME_COUNT = 93_264


def extract_files(directory, run_name=None):
    """Extract the run `run_name`, or by default everything but the runs, which end the archive."""
    with tarfile.open(DATA_DIRECTORY / "format1/files.tar.xz") as archive:
        has_extracted = False
        for member in archive:
            if member.name.startswith(f"runs/{run_name}/") if run_name else not member.name.startswith("runs/"):
                archive.extract(member, directory, filter="data")
                has_extracted = True
            elif has_extracted:
                break


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    directory = tmp_path / "files"
    extract_files(directory)
    with monkeypatch.context() as patch:
        patch.chdir(directory)
        yield directory
    shutil.rmtree(directory, ignore_errors=True)  # the ResNet-50 run takes 450 MB


def run_command(command, main=None):
    """Run `python -m lcp_lab`, or the entry point `main`, in this process. Return its standard output."""
    with mock.patch.object(sys, "argv", ["lcp", *command.split()]), redirect_stdout(io.StringIO()) as stdout:
        if main:
            main()
        else:
            runpy.run_module("lcp_lab", run_name="__main__")
    return stdout.getvalue()


def assert_close(actual, expected, rel, abs, path=""):
    """Compare nested JSON values. `actual` may have additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_close(actual[key], value, rel, abs, f"{path}/{key}")
    elif isinstance(expected, list) and expected:
        np.testing.assert_allclose(np.array(actual, float), np.array(expected, float), rel, abs, err_msg=path)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=rel, abs=abs), path
    else:
        assert actual == expected, path


def assert_store_has_expected_samples(store):
    for index, expected in enumerate(EXPECTED["samples"]):
        sample = store[index]
        assert sample.hands.keys() == expected["hands"].keys()
        actual = {
            "source": sample.source,
            "mean_color": sample.image.mean((0, 1)),
            "part_pixel_counts": np.bincount(sample.parts.ravel()),
            "K": sample.K,
            "hands": {
                side: {key: getattr(hand, key)[::10] for key in expected["hands"][side]}
                for side, hand in sample.hands.items()
            },
            "object": sample.object and {"name": sample.object.name, "T_cam_obj": sample.object.T_cam_obj},
        }
        assert_close(actual, expected, rel=1e-3, abs=1e-6)


def test_store_has_same_samples():
    store = open_store("store")
    assert len(store) == len(EXPECTED["samples"])
    assert_store_has_expected_samples(store)


def test_store_is_extended_by_original_command_with_larger_count():
    run_command(EXPECTED["store_command"].replace("--count 4", "--count 5"), main=prep_cli.main)
    store = open_store("store")
    assert len(store) == 5
    assert_store_has_expected_samples(store)


def predict_label_crops(estimator, sample):
    """Yield each hand's outputs for the crops of `lcp eval` at 16f70cf, which enclosed the labels' own points."""
    weights, predictor = estimator.weights, estimator.predictor
    if estimator.predicts_both_hands:
        region = CropRegion(sample.image, sample.K, weights.view.compute_two_hand_box_points(sample))
        hands = {hand.side: hand for hand in predictor.predict([region])[0].hands}
        yield from (vars(hands[side]) for side in sample.hands)
        return
    for side in sample.hands:
        points_px = weights.view.compute_box_points(sample, side, weights.objects)
        name = sample.object.name if "object" in points_px else None
        region = CropRegion(sample.image, sample.K, points_px, side, name)
        regions = [replace(region, branches=(x,)) for x in points_px] if weights.view.tta_rotation_count else [region]
        results = predictor.predict(regions)
        keypoints = results[-1].object_keypoints or results[-1].object
        yield vars(results[0].hands[0]) | {"keypoints_px": keypoints.keypoints_px if name else np.full((21, 2), np.nan)}


@pytest.mark.parametrize("path", EXPECTED["networks"])
def test_weights_and_exports_give_same_outputs(path):
    expected, estimator = EXPECTED["networks"][path], Estimator.load(path, "cpu")
    rows = [row for sample in open_store(expected["store"]) for row in predict_label_crops(estimator, sample)]
    for key, values in expected["outputs"].items():
        stride = {"pose_rad": 8, "shape": 5, "keypoints_px": 10}[key]
        assert_close([row[key][::stride] for row in rows], values, rel=1e-3, abs=2e-3, path=key)


@pytest.mark.parametrize(("name", "object_pose"), [("paper", "pnp-in-crop"), ("plus", "boxed")])
def test_weights_keep_object_pose_method(name, object_pose):
    assert Weights.load(f"weights/{name}.safetensors").view.object_pose == object_pose


def test_saved_predictions_give_same_scores():
    scores = json.loads(run_command("score predictions/lcp-tiny.npz --data store --json"))
    expected = {key: value for key, value in EXPECTED["scores"].items() if key != "title"}
    # The PnP solver is iterative. Another `object_pose` or `object_box` changes the errors by about 5% or more.
    assert_close(scores["per_object"], expected.pop("per_object"), rel=0.01, abs=0)
    assert_close(scores, expected, rel=1e-4, abs=0)


def test_saved_view_and_model_config_select_same_paper_rows():
    shutil.unpack_archive(DATA_DIRECTORY / "miniatures.tar.xz", "downloads", filter="data")
    run_command(
        "dexycb downloads/dexycb --split test --mano downloads/mano --workers 1 --out dexycb", main=prep_cli.main
    )
    manifest_path = Path("dexycb/manifest.json")  # the paper's rows are shown only for a whole split
    whole_split = dict.fromkeys(("listed", "shard_size"), DEXYCB_TEST_FRAME_COUNT)
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | whole_split))
    for path, expected_rows in EXPECTED["paper_rows"].items():
        table = json.loads(run_command(f"score {path} --data dexycb --json"))["table"]
        assert [list(row.values()) for row in table["paper"].values()] == expected_rows, path


@pytest.mark.parametrize("name", EXPECTED["train_commands"])
def test_checkpoint_resumes_to_same_weights(name, working_directory):
    extract_files(working_directory, name)
    assert "resumed at step 2" in run_command(EXPECTED["train_commands"][name])
    log = [json.loads(line) for line in Path(f"runs/{name}/log.jsonl").read_text().splitlines()]
    assert [record["step"] for record in log] == [2, 4]

    # Tensor names may change, so a parameter is identified by its size and its first three values.
    tensors = [tensor for tensor in load_file(f"runs/{name}/weights.safetensors").values() if tensor.size >= 3]
    sizes, values = np.array([tensor.size for tensor in tensors]), np.array([tensor.flat[:3] for tensor in tensors])
    for size, update, *expected_values in np.load(f"resumed/{name}.npy"):
        error = np.abs(values[sizes == size] - expected_values).max(1).min()
        assert error <= 0.02 * update + 1e-6, f"no tensor of {size:.0f} elements starts with {expected_values}"


def test_checkpoint_loads_as_weights(working_directory):
    extract_files(working_directory, "classroom")
    assert set(Estimator.load("runs/classroom/checkpoint.safetensors", device="cpu").objects) == {"box", "mug"}


def test_checkpoint_is_rejected_with_other_settings(working_directory):
    extract_files(working_directory, "classroom")
    with pytest.raises(SystemExit, match=r"0\.004"):
        run_command(EXPECTED["train_commands"]["classroom"].replace("--rate 0.004", "--rate 0.005"))


def read_ablation_scores():
    runs = json.loads(Path("ablation/results.json").read_bytes())["runs"]
    return {run["row"]: (run["seed"], run["training_s"], run["scores"]) for run in runs}


def test_finished_ablation_rows_are_reused():
    expected = read_ablation_scores()
    run_command(EXPECTED["ablate_command"])
    assert read_ablation_scores() == expected
    assert not list(Path("ablation").rglob("*.safetensors"))

    run_command(f"{EXPECTED['ablate_command']} lcp")
    scores = read_ablation_scores()
    assert scores.keys() == {*expected, "lcp"} and {row: scores[row] for row in expected} == expected
    assert {path.parts[1] for path in Path("ablation").rglob("*.safetensors")} == {"lcp"}


def test_ablation_is_rejected_with_other_settings():
    with pytest.raises(SystemExit, match=r"0\.004"):
        run_command(EXPECTED["ablate_command"].replace("--rate 0.004", "--rate 0.005"))
