"""One real DexYCB frame and four of InterHand2.6M, inserted into dataset directories and prepared as usual."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml

from data_prep import write_samples
from data_prep.datasets.dexycb import plan_dexycb
from data_prep.datasets.interhand import plan_interhand
from data_prep.datasets.prepare import prepare_dataset
from data_prep.sample import HandLabel
from lcp_core import metrics
from lcp_core.errors import InputError
from lcp_core.geometry.boxes import compute_bounding_box
from lcp_core.geometry.camera import project_points, transform_points
from lcp_core.geometry.pnp import solve_pnp
from lcp_core.geometry.procrustes import align_procrustes
from lcp_core.hand.joints import JOINTS_FROM_INTERHAND, JOINTS_FROM_MANO
from lcp_core.hand.model import R_RIGHT_SIDE
from lcp_lab import Estimator
from lcp_lab.evaluation.object_errors import compute_object_error
from lcp_lab.inference.weights.catalog import BOX_FREE_TINY_PATH
from lcp_lab.training.recipes import RECIPES

SEQUENCE, SERIAL, BOTTLE = "20200813-subject-02/20200813_103439", "836212060125", "006_mustard_bottle"


@pytest.fixture
def dexycb(real_data, copy_download, mini_datasets, tmp_path):
    root = copy_download("dexycb")
    meta = yaml.safe_load((root / SEQUENCE / "meta.yml").read_bytes()) | {"ycb_ids": [5, 6, 13, 18], "ycb_grasp_ind": 0}
    contents = {
        f"{SEQUENCE}/meta.yml": yaml.safe_dump(meta).encode(),
        f"{SEQUENCE}/{SERIAL}/color_000000.jpg": (real_data / "dexycb/color.jpg").read_bytes(),
        f"{SEQUENCE}/{SERIAL}/labels_000000.npz": (real_data / "dexycb/labels.npz").read_bytes(),
        f"calibration/intrinsics/{SERIAL}_640x480.yml": (real_data / f"dexycb/{SERIAL}_640x480.yml").read_bytes(),
        f"models/{BOTTLE}/points.xyz": (real_data.parent / f"ycb/points/{BOTTLE}.xyz").read_bytes(),
    }
    for name, content in contents.items():
        (root / name).unlink()
        (root / name).write_bytes(content)
    return prepare_dataset(plan_dexycb(root, "val", mano=mini_datasets / "mano"), tmp_path / "store")


def test_dexycb_3d_labels_project_to_2d_labels(dexycb, real_data):
    sample, bottle = dexycb[0], dexycb.objects[BOTTLE]
    joints_px = project_points(sample.hands["right"].joints_cam_m, sample.K)
    assert np.abs(joints_px - np.load(real_data / "dexycb/labels.npz")["joint_2d"][0]).max() < 0.01
    box_px = compute_bounding_box(project_points(transform_points(sample.object.T_cam_obj, bottle.points_m), sample.K))
    np.testing.assert_allclose(box_px, (280, 277, 358, 440), atol=2)
    assert (1000 * bottle.diameter_m, 1000 * bottle.true_diameter_m) == pytest.approx((224.4, 196.3), abs=0.05)


@pytest.mark.parametrize("side", ["right", "left"], ids=["unmirrored", "mirrored"])
def test_pnp_recovers_pose_through_crop_and_mirror(side, dexycb):
    sample, bottle, view = dexycb[0], dexycb.objects[BOTTLE], RECIPES["dexycb-lcp"].view
    box_points_px = view.compute_box_points(sample, "right", dexycb.objects)
    crop, _ = view.make_crop(box_points_px, sample.K, side, image_shape=sample.image.shape)
    in_crop_px = crop.from_photo(box_points_px["object"]).astype(np.float32)
    T_cam_obj = solve_pnp(bottle.keypoints_m, crop.to_photo(in_crop_px), sample.K, 8, refine=False)
    assert crop.mirrored == (side == "left") and compute_object_error(bottle, T_cam_obj, sample.object.T_cam_obj)[0] < 1


@pytest.fixture
def interhand(real_data, mini_datasets, tmp_path):
    root = tmp_path / "interhand"
    shutil.copytree(real_data / "interhand", root / "images/test", copy_function=shutil.copyfile)
    (root / "annotations/test").mkdir(parents=True)
    for part in ("data", "camera", "joint_3d"):
        target = root / f"annotations/test/InterHand2.6M_test_{part}.json"
        shutil.copyfile(real_data / f"interhand/test_interhand2.6m_{part}.json", target)
    return prepare_dataset(plan_interhand(root, "test", mini_datasets / "mano", "all", "annotated"), tmp_path / "pairs")


def test_interhand_joints_project_onto_hands(interhand, real_data):
    annotations = json.loads((real_data / "interhand/test_interhand2.6m_data.json").read_bytes())["annotations"]
    for sample, annotation in zip(interhand, annotations, strict=True):
        kind = annotation["hand_type"]
        assert list(sample.hands) == (["right", "left"] if kind == "interacting" else [kind])
        joints_px = np.vstack([project_points(hand.joints_cam_m, sample.K) for hand in sample.hands.values()])
        joints_px = joints_px[np.isfinite(joints_px).all(1)]
        x, y, width, height = annotation["bbox"]
        assert (joints_px >= (x, y)).all() and (joints_px <= (x + width, y + height)).all()
        # The skin is brighter than the studio background.
        gray, (columns, rows) = sample.image.mean(2), joints_px.round().astype(int).T
        assert (gray[rows, columns] > np.median(gray)).mean() > 0.9


def test_box_free_weights_outperform_crop_center_baseline(interhand):
    estimator, errors_px, baseline_errors_px = Estimator.load(BOX_FREE_TINY_PATH, "cpu"), [], []
    for sample in (sample for sample in interhand if len(sample.hands) == 2):
        arguments = estimator.arguments_from(sample)
        for hand in estimator(sample.image, **arguments).hands:
            target_px = project_points(sample.hands[hand.side].joints_cam_m, sample.K)
            errors_px.append(np.linalg.norm(hand.joints_px - target_px, axis=1))
            baseline_errors_px.append(np.linalg.norm(arguments["hand_box"].reshape(2, 2).mean(0) - target_px, axis=1))
    assert len(errors_px) == 4 and np.nanmean(errors_px) < np.nanmean(baseline_errors_px)


def test_pretrained_weights_outperform_synthetic_mean_pose(interhand, estimator, store):
    """The baseline is fitted to other hands, because fitting it to these few would leak the labels."""
    pairs = [(x, side) for x in interhand for side, hand in x.hands.items() if hand.has_all_joints]
    target = torch.tensor(np.array([x.hands[side].joints_cam_m @ R_RIGHT_SIDE[side] for x, side in pairs]))
    results = estimator.predict_batch([estimator.make_query(*pair) for pair in pairs])
    hands = [hand for result in results for hand in result.hands]
    predicted = torch.tensor(np.array([hand.joints_cam_m @ R_RIGHT_SIDE[hand.side] for hand in hands]))
    synthetic_joints = torch.tensor(np.array([x.hands["right"].joints_cam_m for x in store if "right" in x.hands]))
    mean_pose = (
        align_procrustes(synthetic_joints, synthetic_joints[0].expand_as(synthetic_joints)).mean(0).expand_as(target)
    )
    model_mm, mean_mm = (metrics.pa_mpjpe_mm(x, target).mean().item() for x in (predicted, mean_pose))
    print(
        len(pairs), "hands: PA-MPJPE", model_mm, "against", mean_mm, "MPJPE", metrics.mpjpe_mm(predicted, target).mean()
    )
    assert len(pairs) >= 3 and model_mm < mean_mm


def test_write_samples_detects_wrong_joint_order(dexycb, interhand, tmp_path):
    def reorder_joints(sample, order):
        hands = {side: HandLabel(hand.joints_cam_m[np.argsort(order)]) for side, hand in sample.hands.items()}
        return replace(sample, hands=hands, object=None)

    samples = [dexycb[0], *interhand]
    assert len(write_samples(tmp_path / "own", (reorder_joints(sample, range(21)) for sample in samples))) == 5
    for sample in samples:
        for order, message in ((JOINTS_FROM_MANO, "in MANO's order"), (JOINTS_FROM_INTERHAND, "in InterHand")):
            with pytest.raises(InputError, match=message):
                write_samples(tmp_path / "wrong", [reorder_joints(sample, order)])
