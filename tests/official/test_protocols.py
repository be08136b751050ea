"""Benchmark protocols: agreement with the official scorers, submission files, and comparability with the paper."""

import csv
import io
import json
import shutil
import zipfile
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from data_prep import open_store
from data_prep.datasets import ycb
from data_prep.datasets.ho3d import plan_ho3d
from data_prep.datasets.prepare import prepare_dataset
from data_prep.io import files
from lcp_core import metrics
from lcp_core.errors import InputError
from lcp_core.extensions.numpy_skinning import skin_hand
from lcp_core.geometry.camera import project_points, transform_points
from lcp_core.hand.model import rotate_pose
from lcp_core.model.branch import BranchOutput
from lcp_core.model.lcp import Output
from lcp_core.objects import MIRRORED_KEYPOINTS, RigidObject
from lcp_core.presets import PRESETS, ModelConfig, ablations
from lcp_lab import evaluate
from lcp_lab.evaluation import PredictionMetadata, Predictions, paper
from lcp_lab.evaluation.object_errors import compute_object_error
from lcp_lab.evaluation.protocols import EvaluationProtocol, HandGeometry, InterHandProtocol, build_protocol
from lcp_lab.evaluation.scorer import ObjectErrors, SampleErrors
from lcp_lab.evaluation.scoring import score_predictions
from lcp_lab.evaluation.submissions import score_submission, write_submission
from lcp_lab.evaluation.summary import aggregate_errors
from lcp_lab.evaluation.tables import format_scores_csv, format_scores_latex, format_scores_text
from lcp_lab.inference.weights.io import Weights
from lcp_lab.training.recipes import RECIPES

ARRAYS = np.load(Path(__file__).parents[1] / "data/arrays.npz")


class Oracle(torch.nn.Module):
    """Outputs the store's labels in crop coordinates. A hand without a pose gets the rest pose."""

    config = PRESETS["cfm-sum"]

    def __init__(self, store, view):
        super().__init__()
        self.mean, self.outputs = torch.zeros(1), []
        for sample in store:
            for side, hand in sample.hands.items():
                box_points_px = view.compute_box_points(sample, side, store.objects)
                crop, _ = view.make_crop(box_points_px, sample.K, side, image_shape=sample.image.shape)
                pose, shape = (
                    (np.zeros((16, 3)), np.zeros(10)) if hand.pose_rad is None else (hand.pose_rad, hand.shape)
                )
                joints_m = np.nan_to_num(hand.joints_cam_m, nan=0.5)
                object_label = sample.object
                keypoints_m = (
                    transform_points(object_label.T_cam_obj, store.objects[object_label.name].keypoints_m)
                    if object_label
                    else joints_m
                )
                keypoints_m = keypoints_m[MIRRORED_KEYPOINTS] if crop.mirrored else keypoints_m
                pixels = (crop.from_photo(project_points(points, sample.K)) for points in (joints_m, keypoints_m))
                self.outputs.append(
                    (*pixels, Rotation.from_rotvec(rotate_pose(pose, crop.R_crop_cam)).as_matrix(), shape)
                )

    def forward(self, images, boxes_px, need_weights):
        batch_outputs, self.outputs = self.outputs[: len(images)], self.outputs[len(images) :]
        joints, keypoints, rotations, shape = (
            torch.tensor(np.array(x))[None] for x in zip(*batch_outputs, strict=True)
        )
        return Output(
            {"hand": BranchOutput(None, joints, rotations, shape), "object": BranchOutput(None, keypoints)}, {}
        )


def build_oracle_weights(store, recipe="dexycb-lcp", **view_changes):
    view = replace(RECIPES[recipe].view, size_px=64, **view_changes)
    return Weights(Oracle(store, view), view, store.objects, store.manifest.hand_fingerprint)


def test_dexycb_scores_match_toolkit(run_cli, prepare_store, mini_datasets, official_scores):
    process = run_cli(
        "score", mini_datasets / "metrics/dexycb_s0_test.txt", "--data", prepare_store("dexycb", "test").path, "--json"
    )
    actual = json.loads(process.out)
    for alignment in ("absolute", "root-relative", "procrustes"):
        official, key = official_scores["dexycb"][alignment], alignment.replace("-", "_")
        assert (actual[f"{key}_mm"], actual[f"{key}_auc"]) == pytest.approx(
            (official["mpjpe"], official["auc"]), abs=1e-5
        )


@pytest.mark.parametrize("name", ["ho3d_v2", "ho3d_v3"])
def test_ho3d_scores_match_official_scorer(name, prepare_store, mini_datasets):
    actual = score_submission(prepare_store(name, "evaluation"), mini_datasets / "metrics" / name / "pred.json")
    alignments = {
        "xyz": "joints",
        "xyz_scale_trans_al": "joints_scaled",
        "xyz_procrustes_al": "joints_procrustes",
        "mesh": "mesh",
        "mesh_al": "mesh_procrustes",
    }
    renamed_scores = {
        f"{official}_mean3d": actual[f"{alignment}_mm"] / 10 for official, alignment in alignments.items()
    }
    renamed_scores |= {f"{official}_auc3d": actual[f"{alignment}_auc"] for official, alignment in alignments.items()}
    renamed_scores |= {f"f_score_{n}": actual[f"f_at_{n}"] for n in (5, 15)}
    renamed_scores |= {f"f_al_score_{n}": actual[f"f_procrustes_at_{n}"] for n in (5, 15)}
    lines = (mini_datasets / "metrics" / name / "scores.txt").read_text().splitlines()
    assert renamed_scores == pytest.approx({key: float(x) for key, x in (line.split(": ") for line in lines)}, abs=1e-5)


def test_interhand_scores_match_intaghand(mano, official_scores):
    def load_hand(kind, frame, side):
        return HandGeometry(
            *(torch.tensor(ARRAYS[f"two_{kind}_{part}"][frame, side]) for part in ("joints", "vertices"))
        )

    rows = [
        InterHandProtocol().compute_hand_scores(load_hand("pred", *at), load_hand("true", *at))
        for at in np.ndindex(3, 2)
    ]
    for key in ("mpjpe", "mpvpe", "mpjpe_s", "mpvpe_s"):
        actual = [row[f"middle_{key}_mm"] for row in rows]
        assert actual == pytest.approx(ARRAYS[f"two_{key}"].ravel(), abs=1e-3)
        assert np.mean(actual) == pytest.approx(official_scores["interhand"][key], abs=1e-4)
    target = load_hand("true", 0, 1)
    np.testing.assert_allclose(
        mano.build_model("left").regress_joints_m(target.vertices_cam_m), target.joints_cam_m, atol=1e-6
    )


def test_object_average_matches_hfl_net(mini_datasets, official_scores):
    objects = {name: ycb.load_ycb_object(mini_datasets / "dexycb/models", name) for name in ycb.YCB_OBJECT_NAMES}
    K, errors = np.diag([600.0, 600, 1]), []
    for object_id, T_predicted, T_target in zip(ARRAYS["obj_id"], ARRAYS["obj_pred"], ARRAYS["obj_true"], strict=True):
        name = ycb.NAME_BY_ID[object_id]
        error_mm, is_correct = compute_object_error(objects[name], T_predicted, T_target)
        errors.append(SampleErrors("right", object=ObjectErrors(name, error_mm, is_correct, False, True, T_target, K)))
    assert [entry.object.error_mm for entry in errors] == pytest.approx(1000 * ARRAYS["obj_error"], abs=0.01)
    metadata = PredictionMetadata(RECIPES["lcp"].view, list(objects), "")
    scores = aggregate_errors(errors, objects, metadata, EvaluationProtocol())
    actual = {name: entry["add_s_percent"] / 100 for name, entry in scores["per_object"].items()}
    assert actual == pytest.approx(official_scores["object"]["success"])
    assert scores["add_s_average_percent"] / 100 == pytest.approx(official_scores["object"]["average"])


def test_octahedron_diameters():
    points = np.vstack([np.eye(3), -np.eye(3)]) / 10
    rigid_object = RigidObject("octahedron", points, np.zeros((0, 3)), points, np.eye(4)[None])
    assert (rigid_object.true_diameter_m, rigid_object.diameter_m) == pytest.approx((0.2, 0.2 * 3**0.5))


def test_auc_and_f_score_known_values():
    assert metrics.auc(torch.tensor([[0.0], [25.0], [51.0]])).tolist() == pytest.approx([1, 0.5, 0])
    target, predicted = torch.tensor([[0.0, 0, 0], [1, 0, 0]]), torch.tensor([[0.0, 0, 0], [0.004, 0, 0]])
    assert metrics.f_scores(predicted, target, [3, 5]).tolist() == pytest.approx([0.5, 2 / 3])


def build_target_predictions(store):
    """Return the labels of `store` as predictions, in reverse order."""
    samples = list(store.iter_labels())[::-1]
    hands = [hand for sample in samples for hand in sample.hands.values()]
    return Predictions(
        np.array([sample.source for sample in samples]),
        np.array([hand.joints_cam_m for hand in hands]),
        vertices_cam_m=None if hands[0].vertices_cam_m is None else np.array([hand.vertices_cam_m for hand in hands]),
        T_cam_obj=np.array([x.object.T_cam_obj if x.object else np.full((4, 4), np.nan) for x in samples]),
    )


def test_dexycb_submission_of_labels_matches_dataset(prepare_store, expected, mini_datasets, tmp_path):
    store = prepare_store("dexycb", "test")
    hands, poses = write_submission(store, build_target_predictions(store), tmp_path)
    assert score_submission(store, hands)["absolute_mm"] < 1e-5
    lines = np.loadtxt(hands, delimiter=",")
    np.testing.assert_array_equal(lines[:, 0], ARRAYS["hand_index"])
    np.testing.assert_allclose(lines[:, 1:].reshape(-1, 21, 3), 1000 * ARRAYS["hand_true"], atol=1e-3)

    # BOP takes every fourth frame, and a scene is one camera of one of the split's sequences.
    subject = mini_datasets / "dexycb/20200918-subject-06"
    sequence = 3 * 20 + sorted(path.name for path in subject.iterdir()).index("20200918_110444") // 5
    frames = [frame for source, frame in expected["dexycb"].items() if source.startswith(subject.name)]
    rows = list(csv.DictReader(poses.read_text().splitlines()))
    for camera, (row, frame) in enumerate(zip(rows, frames, strict=True)):
        assert (int(row["scene_id"]), row["im_id"], row["obj_id"]) == (8 * sequence + camera, "0", "13")
        R, t_mm = (np.array(row[key].split(), float) for key in "Rt")
        np.testing.assert_allclose(np.c_[R.reshape(3, 3), t_mm / 1000], frame["object"]["pose"][:3], atol=2e-6)


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_ho3d_submission_of_labels_matches_ground_truth_files(version, prepare_store, mini_datasets, tmp_path):
    store = prepare_store(f"ho3d_{version}", "evaluation")
    json_path, zip_path = write_submission(store, build_target_predictions(store), tmp_path)
    assert zipfile.Path(zip_path, "pred.json").read_bytes() == json_path.read_bytes()
    for actual, name in zip(json.loads(json_path.read_bytes()), ("xyz", "verts"), strict=True):
        official = json.loads((mini_datasets / f"ho3d/{version}/evaluation_{name}.json").read_bytes())
        np.testing.assert_allclose(actual, official, atol=1e-7, rtol=0)
    scores = score_submission(store, zip_path)
    assert max(x for key, x in scores.items() if key.endswith("_mm")) < 1e-3 and scores["f_at_5"] == 1


def test_invalid_submission_errors(prepare_store, mini_datasets, tmp_path):
    store, lines = (
        prepare_store("dexycb", "test"),
        (mini_datasets / "metrics/dexycb_s0_test.txt").read_text().splitlines(),
    )
    invalid_files = {
        "no line for sample 0": lines[1:],
        "line 17 of": lines + lines[:1],
        "line 1 of": [lines[0].replace(",", ";"), *lines[1:]],
    }
    for message, content in invalid_files.items():
        (tmp_path / "a.txt").write_text("\n".join(content))
        with pytest.raises(InputError, match=message):
            score_submission(store, tmp_path / "a.txt")
    with pytest.raises(InputError, match="has 3 frames"):
        score_submission(prepare_store("ho3d_v2", "evaluation"), mini_datasets / "metrics/ho3d_v3/pred.json")
    with pytest.raises(InputError, match="one prediction for each"):
        write_submission(store, build_target_predictions(store).select_rows(range(1, len(store))), tmp_path)
    with pytest.raises(InputError, match="no submission format"):
        evaluate(prepare_store("interhand", "test"), submission=tmp_path)


def test_dexycb_oracle_errs_only_in_left_hand_shape(mano_environment, prepare_store, tmp_path):
    store = prepare_store("dexycb", "test")
    scores = evaluate(store, build_oracle_weights(store), submission=tmp_path)
    right, left = (scores["per_side"][side] for side in ("right", "left"))
    assert max(right["mpjpe_mm"], right["mpvpe_mm"], right["benchmark"]["absolute_mm"]) < 0.01 < left["mpjpe_mm"] < 10
    assert scores["add_s_average_percent"] == scores["add_s_average_true_diameter_percent"] == 100
    assert all(entry["median_mm"] < 0.01 for entry in scores["per_object"].values())
    assert score_submission(store, scores["submission"][0]) == pytest.approx(scores["benchmark"], abs=1e-3)


def test_ho3d_oracle_errs_only_in_fingertips(mano_environment, prepare_store):
    store = prepare_store("ho3d_v2", "train")
    scores = evaluate(store, build_oracle_weights(store, "ho3d-lcp-cfm"))
    actual = scores["benchmark"]
    assert max(actual["mesh_mm"], actual["same_tips_mm"], actual["same_tips_scaled_mm"]) < 0.01 < actual["joints_mm"]
    assert scores["table"]["ours"]["MPJPE mm"] == actual["joints_scaled_mm"] and scores["add_s_percent"] == 100


def test_interhand_oracle_has_zero_error(mano_environment, prepare_store):
    store = prepare_store("interhand", "test")
    scores = evaluate(store, build_oracle_weights(store))
    assert scores["hands"] == 6 and len(scores["table"]["ours"]) == 4 and max(scores["table"]["ours"].values()) < 0.01


def test_ho3d_excludes_pitcher_and_submits_without_ground_truth(
    mano_environment, prepare_store, copy_download, mini_datasets, tmp_path
):
    complete, root = prepare_store("ho3d_v2", "evaluation"), copy_download("ho3d/v2")
    for path in root.glob("evaluation_*.json"):
        path.unlink()
    unlabeled_store = prepare_dataset(
        plan_ho3d(root, "evaluation", models=mini_datasets / "ho3d/models"), tmp_path / "store"
    )
    trained_objects = {name: rigid_object for name, rigid_object in complete.objects.items() if "pitcher" not in name}
    scores = evaluate(complete, replace(build_oracle_weights(complete, "ho3d-lcp-cfm"), objects=trained_objects))
    assert (scores["hands"], scores["objects_scored"]) == (5, 4)
    assert not scores["per_object"]["019_pitcher_base"]["in_average"] and "trained" not in format_scores_text(scores)

    unlabeled_scores = evaluate(
        unlabeled_store, build_oracle_weights(unlabeled_store, "ho3d-lcp-cfm"), submission=tmp_path / "out"
    )
    assert (unlabeled_scores["mpjpe_mm"], unlabeled_scores["add_s_percent"]) == (
        None,
        100,
    ) and "5 hands were not scored" in format_scores_text(unlabeled_scores)
    assert score_submission(complete, tmp_path / "out/pred.zip") == pytest.approx(scores["benchmark"], abs=1e-3)


@pytest.mark.parametrize(
    ("dataset", "split", "recipe"),
    [("dexycb", "test", "dexycb-lcp"), ("ho3d_v2", "evaluation", "ho3d-lcp-cfm"), ("interhand", "test", "dexycb-lcp")],
)
def test_saved_predictions_reproduce_protocol_scores(dataset, split, recipe, mano_environment, prepare_store, tmp_path):
    store = prepare_store(dataset, split)
    scores = evaluate(store, build_oracle_weights(store, recipe), save=tmp_path / "saved.npz")
    assert scores["benchmark"] and score_predictions(store, tmp_path / "saved.npz") == scores


def test_numpy_mano_skinning_matches_smplx(mano):
    rng, model = np.random.default_rng(0), mano.build_model("left")
    pose_rad, shape = rng.normal(0, 0.5, (3, 16, 3)), rng.normal(size=(3, 10))
    rotations, (vertices_m, joints_m) = Rotation.from_rotvec(pose_rad).as_matrix(), model.pose(pose_rad, shape)
    np.testing.assert_allclose(skin_hand(model, rotations, shape)[0], vertices_m, atol=1e-6)
    np.testing.assert_allclose(skin_hand(model, rotations, shape, full_mesh=False)[1], joints_m, atol=1e-6)


@pytest.fixture
def full_size_store(prepare_store, tmp_path):
    """The miniature test split, whose manifest claims the real one's frame count."""
    path = shutil.copytree(prepare_store("dexycb", "test").path, tmp_path / "whole")
    files.write_json(path / "manifest.json", asdict(replace(open_store(path).manifest, listed=93_264, shard_size=7772)))
    return open_store(path)


def test_paper_rows_appear_in_each_format(mano_environment, full_size_store):
    scores = evaluate(full_size_store, build_oracle_weights(full_size_store))
    assert list(scores["table"]["paper"]) == ["LCP", "LCP†", "Table 4, variant 2"]
    assert "the paper: LCP† 5.14 11.81 50.6" in " ".join(format_scores_text(scores).split())
    assert r"the paper: LCP$^\dagger$ & 5.14 & 11.81 & 50.6 \\" in " ".join(format_scores_latex(scores).split())
    assert r"024\_bowl & 8 & ADD-S & 0.00 & 100.0 & 100.0 & 53.0 & 55.0 \\" in " ".join(
        format_scores_latex(scores).split()
    )
    cells = {
        (r["table"], r["row"], r["column"]): r["value"] for r in csv.DictReader(io.StringIO(format_scores_csv(scores)))
    }
    assert float(cells["paper", "these weights", "MPJPE mm"]) == scores["mpjpe_mm"]
    assert float(cells["paper", "the paper: LCP", "MPJPE mm"]) == 12.5


def test_differences_hide_paper_rows(mano_environment, prepare_store, full_size_store):
    small = prepare_store("dexycb", "test")
    cases = {
        "24 frames, not 93,264": evaluate(small, build_oracle_weights(small)),
        "only 4 of its 16": evaluate(full_size_store, build_oracle_weights(full_size_store), 4),
        "fitted to the ground-truth box": evaluate(
            full_size_store, build_oracle_weights(full_size_store, object_pose="boxed")
        ),
        "not trained on 009_gelatin_box": evaluate(
            full_size_store, replace(build_oracle_weights(full_size_store), objects={})
        ),
    }
    for message, scores in cases.items():
        assert (
            not scores["table"]["paper"]
            and message in format_scores_text(scores)
            and "the paper:" not in format_scores_latex(scores)
        )


@pytest.mark.parametrize(
    ("dataset", "split", "listed", "changes"),
    [
        ("dexycb", "test", 93_264, {"setup": "s1", "split": "val"}),
        ("ho3d_v2", "evaluation", 11_524, {"version": "v3", "split": "train"}),
        ("interhand", "test", 849_160, {"subset": "all", "joints": "annotated", "split": "val"}),
    ],
)
def test_only_complete_paper_split_is_comparable(dataset, split, listed, changes, prepare_store):
    complete = replace(prepare_store(dataset, split).manifest, listed=listed)
    assert not build_protocol(complete).list_differences()
    others = [replace(complete, origin=complete.origin | {key: value}) for key, value in changes.items()]
    others += [replace(complete, listed=listed - 1000), replace(complete, dropped={"missing or damaged": 1})]
    assert all(build_protocol(other).list_differences() for other in others)


def test_paper_averages_and_recipes_are_consistent():
    for row in (*paper.DEXYCB, *paper.HO3D):
        assert np.mean(list(row.per_object.values())) == pytest.approx(row.values[2], abs=0.1)
    names = {*paper.DEXYCB_ABLATIONS, "lcp", "lcp-cfm"}
    assert {name: RECIPES[f"dexycb-{name}"].model for name in names} == ablations(ModelConfig())
