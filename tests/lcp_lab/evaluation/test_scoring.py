"""Scoring of saved predictions, which reads labels and no images."""

import json
import shutil
from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from data_prep import open_store
from data_prep.crop_config import CropConfig
from data_prep.store import shards
from lcp_core.errors import InputError
from lcp_core.extensions.numpy_skinning import skin_hand
from lcp_core.geometry.camera import project_points, transform_points
from lcp_core.hand.open_hand import open_hand
from lcp_core.presets import ModelConfig
from lcp_lab import evaluate
from lcp_lab.evaluation import PredictionMetadata, Predictions, format_scores_latex
from lcp_lab.evaluation.scoring import score_predictions
from lcp_lab.evaluation.tables import format_scores_text


@pytest.fixture
def disable_image_decoding(monkeypatch):
    return lambda: monkeypatch.delattr(shards, "decode_stored_image")


@pytest.fixture
def target_arrays(store):
    """The labels as an external method's arrays: in reverse order, and with few optional arrays."""
    labels = list(store.iter_labels())[::-1]
    return {
        "source": np.array([x.source for x in labels]),
        "joints_cam_m": np.array([hand.joints_cam_m for x in labels for hand in x.hands.values()]),
        "keypoints_px": np.array(
            [
                project_points(transform_points(x.object.T_cam_obj, store.objects[x.object.name].keypoints_m), x.K)
                if x.object
                else np.full((21, 2), np.nan)
                for x in labels
            ]
        ),
    }


def score_arrays(store, tmp_path, arrays):
    np.savez(tmp_path / "external.npz", **arrays)
    return score_predictions(store, tmp_path / "external.npz")


def test_iter_labels_matches_samples_without_decoding(store, disable_image_decoding):
    indices = [*range(3, 200, 7), -1, 0]
    samples = [asdict(store[i]) for i in indices]
    disable_image_decoding()
    for labels, sample in zip(map(asdict, store.iter_labels(indices)), samples, strict=True):
        np.testing.assert_equal(labels, {key: sample[key] for key in labels})


def test_truncated_shard_error_names_file(store, tmp_path):
    shard = shards.get_shard_path(shutil.copytree(store.path, tmp_path / "copy"), 0)
    shard.write_bytes(shard.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"shard-00000\.arrow is corrupt"):
        next(open_store(shard.parent).iter_labels())


@pytest.mark.parametrize("object_pose", ["boxed", "pnp", "pnp-in-crop"])
def test_saved_predictions_reproduce_scores(object_pose, store, paper_estimator, tmp_path, disable_image_decoding):
    view = replace(paper_estimator.weights.view, object_pose=object_pose)
    scores = evaluate(store, paper_estimator.weights, 24, view=view, save=tmp_path / "new/run.npz")
    disable_image_decoding()
    assert scores["objects_scored"] and score_predictions(store, tmp_path / "new/run.npz") == scores


def test_whole_image_predictions_reproduce_scores(store, estimator, tmp_path):
    scores = evaluate(store, estimator.weights, 2, boxes="predicted", save=tmp_path / "run.npz")
    assert scores["boxes"] == "predicted" and score_predictions(store, tmp_path / "run.npz") == scores


def test_known_errors_give_expected_scores(store, target_arrays, tmp_path):
    target_arrays["joints_cam_m"][:, 1:] += [0.003, 0.004, 0]
    with_object = np.flatnonzero(np.isfinite(target_arrays["keypoints_px"][:, 0, 0]))
    target_arrays["keypoints_px"][with_object[:10]] = np.nan
    scores = score_arrays(store, tmp_path, target_arrays)
    assert scores["mpjpe_mm"] == pytest.approx(5 * 20 / 21) and scores["mpvpe_mm"] is None
    assert scores["add_s_percent"] == pytest.approx(100 * (1 - 10 / len(with_object)))
    assert "No pose was found for 10 objects" in format_scores_text(scores)


def test_joints_only_file_scores_no_object(store, target_arrays, tmp_path):
    scores = score_arrays(
        store, tmp_path, {"source": target_arrays["source"].astype("S"), "joints_cam_m": target_arrays["joints_cam_m"]}
    )
    assert (scores["mpjpe_mm"], scores["hands"], scores["add_s_percent"]) == (0, 200, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {name: array[1:] for name, array in x.items()}, "has no row for"),
        (lambda x: x | {"keypoints_px": x["keypoints_px"] / 192}, "image pixels"),
        (lambda x: x | {"keypoints_px": x["keypoints_px"][:, :8]}, "200 × 21 × 2"),
        (lambda x: x | {"joints_cam_m": 1000 * x["joints_cam_m"]}, "meters"),
        (lambda x: x | {"side": ["R"] * 200}, '"right" or "left"'),
        (lambda x: x | {"inlier_px": 0}, "positive"),
        (lambda x: x | {"pose_rad": np.zeros((200, 16, 3))}, "lacks shape"),
        (lambda x: x | {"method": "ours"}, "corrupt"),
    ],
)
def test_invalid_array_error_names_file(change, message, store, target_arrays, tmp_path):
    with pytest.raises(InputError, match=rf"external\.npz.*{message}"):
        score_arrays(store, tmp_path, change(target_arrays))


@pytest.mark.parametrize("side", ["right", "left"])
def test_numpy_skinning_matches_smplx(side):
    rng, model = np.random.default_rng(0), open_hand(side)
    pose_rad, shape = rng.normal(0, 0.5, (16, 3)), rng.normal(size=10)
    actual = skin_hand(model, Rotation.from_rotvec(pose_rad).as_matrix(), shape)
    np.testing.assert_allclose(np.vstack(actual), np.vstack(model.pose(pose_rad, shape)), atol=1e-6)


@pytest.fixture
def format_1_metadata(store):
    """The `method` of a file without `format_version`."""
    return {
        "view": {"size_px": 128, "aim": True, "object_box": "outline", "object_pose": "boxed", "hand_turns": 4},
        "objects": ["mug"],
        "hand_fingerprint": store.manifest.hand_fingerprint,
        "config": {"trunk": "resnet10t", "heads": 2, "hidden": 48},
        "boxes": "predicted",
        "unboxed": True,
        "limit": 10,
    }


def test_format_1_metadata_is_migrated(store, target_arrays, format_1_metadata, tmp_path):
    scores = score_arrays(store, tmp_path, target_arrays | {"method": json.dumps(format_1_metadata)})
    assert scores["hands"] == 10 and scores["boxes"] == "predicted"
    predictions = Predictions.load(tmp_path / "external.npz")
    assert predictions.metadata == PredictionMetadata(
        CropConfig(128, perspective_crop=True, object_box="outline", object_pose="boxed", tta_rotation_count=4),
        ["mug"],
        store.manifest.hand_fingerprint,
        ModelConfig(encoder="resnet10t", head_count=2, feed_forward_dim=48),
        "predicted",
        whole_image=True,
        sample_limit=10,
    )
    predictions.save(tmp_path / "format-2.npz")
    assert np.load(tmp_path / "format-2.npz")["format_version"] == 2
    assert Predictions.load(tmp_path / "format-2.npz").metadata == predictions.metadata
    assert score_predictions(store, tmp_path / "format-2.npz") == scores


@pytest.mark.parametrize("section", [None, "view", "config"])
def test_unknown_metadata_key_is_rejected(section, store, target_arrays, format_1_metadata, tmp_path):
    (format_1_metadata[section] if section else format_1_metadata)["unknown_key"] = 1
    with pytest.raises(InputError, match=r"external\.npz.*unknown_key"):
        score_arrays(store, tmp_path, target_arrays | {"method": json.dumps(format_1_metadata)})


@pytest.mark.parametrize(("version", "message"), [(3, "newer release"), (0, "positive"), ("2", "integer")])
def test_invalid_format_version_is_rejected(version, message, store, target_arrays, tmp_path):
    with pytest.raises(InputError, match=rf"external\.npz.*{message}"):
        score_arrays(store, tmp_path, target_arrays | {"format_version": version})


@pytest.mark.parametrize(("header", "expected_percent"), [({}, 100), ({"format_version": 2}, 0)])
def test_keypoints_override_pose_only_in_format_1(header, expected_percent, store, target_arrays, tmp_path):
    arrays = target_arrays | header | {"T_cam_obj": np.full((len(store), 4, 4), np.nan)}
    assert score_arrays(store, tmp_path, arrays)["add_s_percent"] == expected_percent


def test_tables_escape_user_text(store, target_arrays, tmp_path):
    scores, name = score_arrays(store, tmp_path, target_arrays), r"[1e3] \input{a_b} & 5% ~^#$"
    scores["per_object"] = {name: scores["per_object"]["mug"], "007": scores["per_object"]["mug"]}
    scores["title"] = "first line\n\\input{title}"
    text, latex = format_scores_text(scores), format_scores_latex(scores)
    assert f"\n{name} " in text and "\n007 " in text
    assert r"{[}1e3] \textbackslash{}input\{a\_b\} \& 5\% \textasciitilde{}\^{}\#\$" in latex
    assert all(line.startswith("%") for line in latex.splitlines() if r"\input" in line)
