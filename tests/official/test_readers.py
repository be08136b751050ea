"""Compare every frame of the miniature downloads with the outputs of the official toolkits."""

import json
import shutil
from itertools import product

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from data_prep.crop_config import CropConfig
from data_prep.datasets import ycb
from data_prep.datasets.dexycb import CAMERA_SERIALS, SPLITS, plan_dexycb
from data_prep.datasets.ho3d import plan_ho3d
from data_prep.datasets.interhand import plan_interhand
from data_prep.datasets.prepare import prepare_dataset
from data_prep.io.images import load_rgb
from lcp_core.geometry.boxes import compute_bounding_box
from lcp_lab.evaluation.protocols import compute_target_hand


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=0)


def check_image_and_object(sample, frame, root):
    assert list(sample.image.shape[1::-1]) == frame["size"]
    assert np.abs(sample.image.astype(int) - load_rgb(root / sample.source)).mean() < 1
    np.testing.assert_allclose(sample.K, frame["K"], atol=1e-3)
    if expected_object := frame.get("object"):
        assert sample.object.name == expected_object["name"]
        assert_close(sample.object.T_cam_obj, expected_object["pose"])
    else:
        assert sample.object is None


def check_mesh(label, hand, model, expected):
    assert_close(compute_target_hand(label, model).vertices_cam_m[expected["vertex_ids"]], hand["vertices"])
    if "pose" in hand:
        actual_rotations, expected_rotations = (
            Rotation.from_rotvec(np.reshape(x, (16, 3))) for x in (label.pose_rad, hand["pose"])
        )
        assert_close(actual_rotations.as_matrix(), expected_rotations.as_matrix())
        assert_close(label.shape, hand["betas"])


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_dexycb_matches_toolkit(split, prepare_store, expected, mano, mini_datasets):
    frames = {source: frame for source, frame in expected["dexycb"].items() if frame["split"] == split}
    store, labeled_sources = (
        prepare_store("dexycb", split),
        [source for source, frame in frames.items() if frame["hands"]],
    )
    assert [sample.source for sample in store] == labeled_sources
    assert store.manifest.dropped.get("no hand label", 0) == len(frames) - len(labeled_sources)
    for sample in store:
        frame = frames[sample.source]
        check_image_and_object(sample, frame, mini_datasets / "dexycb")
        assert sample.ids["index"] == frame["index"] and list(sample.hands) == [frame["side"]]
        label, hand = sample.hands[frame["side"]], frame["hands"][frame["side"]]
        assert_close(label.joints_cam_m, hand["joints"])
        check_mesh(label, hand, mano.build_model(frame["side"], fix_left=False), expected)


@pytest.mark.parametrize("setup", ["s1", "s2", "s3"])
def test_dexycb_other_setups_match_official_frame_order(setup, expected, mini_datasets):
    frame_indices = {}
    for split in SPLITS[setup]:
        plan = plan_dexycb(mini_datasets / "dexycb", split, setup, mini_datasets / "mano")
        frame_indices |= {
            (frame := plan.get_frame(i)).source: [split, frame.ids["index"]] for i in range(plan.frame_count)
        }
    assert frame_indices == {source: frame["other_setups"][setup] for source, frame in expected["dexycb"].items()}


def test_dexycb_splits_partition_recordings():
    for splits in SPLITS.values():
        selected_keys = [
            key for split in splits.values() for key in product(split.subjects, split.sequences, split.cameras)
        ]
        assert len(selected_keys) == len(set(selected_keys)) == 10 * 100 * len(CAMERA_SERIALS)


def test_ycb_keypoints_and_diameters(expected, mini_datasets):
    for name, reference in expected["objects"].items():
        rigid_object = ycb.load_ycb_object(mini_datasets / "dexycb/models", name)
        assert_close(rigid_object.keypoints_m, reference["keypoints"])
        assert_close(rigid_object.diameter_m, reference["diameter"])
        assert ycb.ID_BY_NAME[name] == reference["id"] and rigid_object.symmetric == (
            reference["id"] in (13, 16, 20, 21)
        )


def test_stored_object_keeps_box_and_symmetry_flag(prepare_store, expected):
    objects = prepare_store("dexycb", "test").objects
    assert {name: rigid_object.symmetric for name, rigid_object in objects.items()} == {
        "009_gelatin_box": False,
        "024_bowl": True,
    }
    assert_close(objects["024_bowl"].keypoints_m, expected["objects"]["024_bowl"]["keypoints"])


@pytest.mark.parametrize("split", ["train", "evaluation"])
@pytest.mark.parametrize("version", ["v2", "v3"])
def test_ho3d_matches_toolkit(version, split, prepare_store, expected, mano, mini_datasets):
    frames = {source: frame for source, frame in expected[f"ho3d_{version}"].items() if frame["split"] == split}
    store = prepare_store(f"ho3d_{version}", split)
    assert {sample.source: sample.ids["index"] for sample in store} == {
        source: frame["index"] for source, frame in frames.items()
    }
    assert store.manifest.origin["version"] == version
    for sample in store:
        frame, label = frames[sample.source], sample.hands["right"]
        check_image_and_object(sample, frame, mini_datasets / "ho3d" / version)
        assert_close(label.joints_cam_m, frame["hands"]["right"]["joints"])
        check_mesh(label, frame["hands"]["right"], mano.build_model(), expected)
        if split == "evaluation":
            np.testing.assert_allclose(
                compute_bounding_box(CropConfig().compute_box_points(sample, "right", {})["hand"], 1 / 1.1),
                frame["hand_box"],
            )


def test_ho3d_without_ground_truth_keeps_wrist_and_box(copy_download, prepare_store, mini_datasets, tmp_path):
    root = copy_download("ho3d/v2")
    for path in root.glob("evaluation_*.json"):
        path.unlink()
    store = prepare_dataset(
        plan_ho3d(root, "test", mini_datasets / "mano", mini_datasets / "ho3d/models"), tmp_path / "store"
    )
    for sample, full_sample in zip(store, prepare_store("ho3d_v2", "evaluation"), strict=True):
        label, full_label = sample.hands["right"], full_sample.hands["right"]
        assert_close(label.joints_cam_m[0], full_label.joints_cam_m[0])
        assert np.isnan(label.joints_cam_m[1:]).all() and (label.box_px == full_label.box_px).all()


@pytest.mark.parametrize("split", ["train", "test"])
def test_interhand_two_hand_subset(split, prepare_store, expected, mano, mini_datasets):
    frames = {source: frame for source, frame in expected["interhand"].items() if frame["split"] == split}
    store = prepare_store("interhand", split)
    assert {sample.source for sample in store} == {
        source for source, frame in frames.items() if frame["two_hand_subset"]
    }
    for sample in store:
        check_image_and_object(sample, frames[sample.source], mini_datasets / "interhand")
        assert list(sample.hands) == ["right", "left"]
        for side, label in sample.hands.items():
            hand = frames[sample.source]["hands"][side]
            assert_close(label.joints_cam_m, hand["regressed_joints"])
            assert_close(label.translation_m, hand["mano_joints"][0])
            check_mesh(label, hand, mano.build_model(side), expected)
    if split == "test":
        reasons = ["a hand without a MANO fit", "hand type not valid", "one hand", "too dark"]
        assert store.manifest.dropped == dict.fromkeys(reasons, 1)


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_interhand_all_frames_with_annotated_joints(split, prepare_store, expected, mano, mini_datasets):
    frames = {source: frame for source, frame in expected["interhand"].items() if frame["split"] == split}
    store = prepare_store("interhand", split, subset="all", joints="annotated")
    assert {sample.source for sample in store} == set(frames)
    for sample in store:
        check_image_and_object(sample, frames[sample.source], mini_datasets / "interhand")
        assert sample.hands.keys() == frames[sample.source]["hands"].keys()
        for side, label in sample.hands.items():
            hand = frames[sample.source]["hands"][side]
            assert_close(
                label.joints_cam_m, np.where(np.array(hand["joint_valid"], bool)[:, None], hand["joints"], np.nan)
            )
            assert (label.pose_rad is not None) == ("pose" in hand)
            if "pose" in hand:
                check_mesh(label, hand, mano.build_model(side), expected)


def test_interhand_batch_directory_and_nan_fit(copy_download, mini_datasets, tmp_path):
    root = copy_download("interhand")
    (root / "InterHand2.6M_5fps_batch1").mkdir()
    shutil.move(root / "images", root / "InterHand2.6M_5fps_batch1")
    path = root / "annotations/test/InterHand2.6M_test_MANO_NeuralAnnot.json"
    fits = json.loads(path.read_bytes())
    fits["5"]["38425"]["left"]["trans"][0] = float("nan")
    path.unlink()
    path.write_text(json.dumps(fits, indent=4))
    store = prepare_dataset(plan_interhand(root, "test", mini_datasets / "mano"), tmp_path / "store")
    assert [sample.source[:26] for sample in store] == ["InterHand2.6M_5fps_batch1/"] * 2
    assert (
        not store.contents.faults and store.manifest.dropped["a hand without a MANO fit"] == 2
    )  # one frame already lacked a fit


def test_margin_mode_each_expands_boxes_and_clips_to_image():
    box_points_px = {"hand": np.array([[89.0, 189], [111, 211]]), "object": np.array([[500.0, 180], [620, 220]])}
    # The joints span x = 90 to 110, so the hand box starts at 85. The object box ends at 650, clipped to 640.
    for roll_rad in (0, 1):
        crop, _ = CropConfig(margin_mode="each").make_crop(
            box_points_px, np.diag([600.0, 600, 1]), "right", 1, (0, 0), roll_rad, (480, 640, 3)
        )
        np.testing.assert_allclose(crop.to_photo(np.array([[127.5, 127.5]])), [[362.5, 200]], atol=1e-6)
        assert crop.zoom == pytest.approx(256 / 555, rel=1e-3)
