"""End-to-end runs of each dataset's recipe, with a small model, from a miniature download to a prediction."""

import json

import numpy as np
import pytest

from lcp_lab.inference.weights.io import read_weights_file
from lcp_lab.training.recipes import RECIPES

SMALL_MODEL_FLAGS = (
    "--no-pretrained --steps 2 --batch 2 --view.size-px 64 --precision float32 "
    "--model.encoder mobilenetv4_conv_small_035 --model.dim 16 --model.feed-forward-dim 16 --model.region-size 4"
)


@pytest.fixture
def run_training(run_cli, mini_datasets, tmp_path):
    def train_recipe(recipe, store, *flags):
        directory = tmp_path / recipe
        paths = "--data", store.path, "--out", directory, "--mano", mini_datasets / "mano"
        result = run_cli("train", recipe, *paths, *SMALL_MODEL_FLAGS.split(), *flags)
        assert result.status == 0, result.err
        return directory / "weights.safetensors"

    return train_recipe


def test_recipes_match_paper_hyperparameters():
    def get_hyperparameters(name):
        recipe = RECIPES[name]
        return recipe.view.size_px, recipe.epoch_count, recipe.batch_size, recipe.learning_rate, recipe.model.cfm

    assert get_hyperparameters("dexycb-lcp") == (256, 40, 64, 2e-4, "off")
    assert get_hyperparameters("dexycb-lcp-cfm") == (256, 40, 64, 2e-4, "concat")
    for name in ("ho3d-lcp-cfm", "ho3d-lcp-cfm-after-dexycb"):
        assert get_hyperparameters(name) == (512, 60, 64, 2e-4, "concat")


def test_dexycb_trains_scores_predicts_and_initializes_ho3d(
    run_training, run_cli, prepare_store, mini_datasets, mano, tmp_path
):
    mano_flags, test_store = ("--mano", mini_datasets / "mano"), prepare_store("dexycb", "test")
    weights = run_training(
        "dexycb-lcp-cfm", prepare_store("dexycb", "train"), "--val", prepare_store("dexycb", "val").path
    )
    output_flags = "--out", tmp_path / "scores", "--submission", tmp_path / "scores"
    result = run_cli("eval", "--data", test_store.path, "--weights", weights, *mano_flags, *output_flags)
    scores = json.loads((tmp_path / "scores/scores.json").read_bytes())
    assert "scored as in Tables 6 and 7" in result.out and (scores["hands"], len(scores["per_side"])) == (16, 2)
    assert 0 < scores["table"]["ours"]["PA-MPJPE mm"] < scores["table"]["ours"]["MPJPE mm"]
    names = {"hpe_s0_test.txt", "bop_s0_test.csv", *(f"scores.{suffix}" for suffix in ("txt", "json", "csv", "tex"))}
    assert {path.name for path in (tmp_path / "scores").iterdir()} == names

    image_path = mini_datasets / "dexycb" / test_store[-1].source
    predict = ["predict", image_path, "--hand-box", 200, 100, 400, 300, "--side", "left"]
    predict += ["--weights", weights, "--out", tmp_path]
    assert "needs MANO" in run_cli(*predict).err and run_cli(*predict, *mano_flags).status == 0
    (hand,) = json.loads((tmp_path / f"{image_path.stem}.json").read_bytes())["hands"]
    joints_cam_m = (
        mano.build_model("left").pose(hand["pose_rad"], hand["shape"]).joints_m.numpy() + hand["translation_m"]
    )
    np.testing.assert_allclose(joints_cam_m, hand["joints_cam_m"], atol=1e-5)

    for path in (weights, weights.with_name("checkpoint.safetensors")):  # no MANO data
        assert not any({778, 778 * 3, 1538} & set(tensor.shape) for tensor in read_weights_file(path)[0].values())

    ho3d = prepare_store("ho3d_v2", "train")
    assert "--init" in run_cli("train", "ho3d-lcp-cfm-after-dexycb", "--data", ho3d.path, "--out", tmp_path / "x").err
    tuned_path = run_training("ho3d-lcp-cfm-after-dexycb", ho3d, "--init", weights)
    assert set(ho3d.objects) == {
        name.split("/")[1] for name in read_weights_file(tuned_path)[0] if name.startswith("objects/")
    }


def test_ho3d_trains_and_scores_with_mano_from_environment(mano_environment, run_training, run_cli, prepare_store):
    weights = run_training("ho3d-lcp-cfm", prepare_store("ho3d_v3", "train"))
    result = run_cli("eval", "--data", prepare_store("ho3d_v3", "evaluation").path, "--weights", weights, "--json")
    table = json.loads(result.out)["table"]
    assert (
        0 < table["ours"]["PA-MPJPE mm"] < table["ours"]["MPJPE mm"]
        and "the version is v3, not v2" in table["differences"]
    )


def test_one_hand_model_trains_and_scores_on_interhand(mano_environment, run_training, run_cli, prepare_store):
    weights = run_training("lcp", prepare_store("interhand", "train"))
    for options, hands in (({}, 6), ({"subset": "all", "joints": "annotated"}, 13)):
        result = run_cli(
            "eval", "--data", prepare_store("interhand", "test", **options).path, "--weights", weights, "--json"
        )
        scores = json.loads(result.out)
        assert scores["hands"] == hands and all(value > 0 for value in scores["table"]["ours"].values())


@pytest.mark.parametrize(("name", "boxes"), [("lcp-two-hands", "true"), ("lcp-box-free", "predicted")])
def test_interhand_recipes_are_scored_as_table_10(name, boxes, mano_environment, run_training, run_cli, prepare_store):
    weights = run_training(f"interhand-{name}", prepare_store("interhand", "train"))
    test_store = prepare_store("interhand", "test")
    scores = json.loads(run_cli("eval", "--data", test_store.path, "--weights", weights, "--json").out)
    table = scores["table"]
    assert (table["title"], scores["boxes"], scores["hands"]) == ("Table 10", boxes, 2 * len(test_store))
    assert list(table["ours"]) == ["MPJPE mm", "MPVPE mm", "MPJPE-S mm", "MPVPE-S mm"]
    assert all(0 < value < 300 for value in table["ours"].values()) and not table["paper"]
    full_store = prepare_store("interhand", "test", subset="all", joints="annotated")
    assert "needs both hands" in run_cli("eval", "--data", full_store.path, "--weights", weights).err


def test_dense_targets_cover_ycb_object(prepare_store):
    store = prepare_store("dexycb", "train")
    crops, visible_count = RECIPES["lcp-tiny"].build_crop_dataset([store]), 0
    for index in range(len(store)):
        dense_targets = crops[0, index].targets.dense_targets
        points = dense_targets.surface_obj_m[dense_targets.surface_obj_m[:, 3] > 0]
        assert ((dense_targets.T_box_obj @ points.T).abs() < 1.05).all()
        visible_count += len(points)
    assert visible_count > 100


def test_ablate_accepts_mano(run_cli, prepare_store, mini_datasets, tmp_path):
    stores = "--data", prepare_store("dexycb", "train").path, "--test", prepare_store("dexycb", "val").path
    flags = "--rows", "baseline", "--seeds", 0, "--mano", mini_datasets / "mano", "--out", tmp_path
    assert run_cli("ablate", "dexycb-lcp", *stores, *flags, *SMALL_MODEL_FLAGS.split()).status == 0
    assert json.loads((tmp_path / "results.json").read_bytes())["runs"][0]["scores"]["title"] == "DexYCB s0 val"


def test_mixed_hand_models_missing_mano_and_withheld_poses_are_rejected(run_cli, prepare_store, store, tmp_path):
    dexycb, withheld = prepare_store("dexycb", "val").path, prepare_store("ho3d_v2", "evaluation").path
    train_command = "train", "dexycb-lcp", "--out", tmp_path / "run", "--data"
    cases = [
        ("the open hand", ("eval", "--data", dexycb, "--weights", "lcp-plus-tiny")),
        ("the hand models differ", (*train_command, dexycb, store.path)),
        ("needs MANO", (*train_command, dexycb)),
        ("can be scored but not trained on", (*train_command, withheld)),
    ]
    assert all(message in run_cli(*command).err for message, command in cases) and not (tmp_path / "run").exists()
