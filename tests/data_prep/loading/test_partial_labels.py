"""Samples with only 3D joints, only 2D joints or only a box, from `write_samples` to the loss."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from data_prep import write_samples
from data_prep.loading.config import Augmentation
from data_prep.loading.echo_buffer import CropCameras, EchoBuffer
from data_prep.loading.patch_dataset import PatchDataset
from data_prep.sample import HandLabel, Part, Sample
from data_prep.store.store import open_store
from lcp_core.errors import InputError
from lcp_core.extensions.hand_detector import STRIDE, DetectorOutput
from lcp_core.extensions.lcp_plus import MAX_OBJECT_CLASSES
from lcp_core.extensions.lcp_plus_loss import LCPPlusLoss, project_weak_perspective
from lcp_core.geometry.boxes import compute_bounding_box
from lcp_core.geometry.camera import compute_look_at_rotation, make_intrinsics, project_points
from lcp_core.hand.lookup import hand_models
from lcp_core.hand.open_hand import open_hand
from lcp_core.model.branch import BranchOutput
from lcp_core.model.lcp import Output
from lcp_core.targets import IGNORE_INDEX, IGNORED_REGION
from lcp_lab import Estimator, evaluate, train
from lcp_lab.evaluation.label_pictures import draw_labels
from lcp_lab.training.detector_loss import DetectorLoss
from lcp_lab.training.recipes import DETECTOR_DINO_RECIPE, PLUS_TINY_RECIPE
from tests.echo_batches import SMALL_DETECTOR_RECIPE, SMALL_PLUS_RECIPE

LABEL_KINDS = ("3d", "2d", "box", "box without side")
MISSING_JOINTS = [3, 4, 20]


def reduce_labels(sample, kind):
    ((side, hand),) = sample.hands.items()
    joints_px, source = project_points(hand.joints_cam_m, sample.K), f"{sample.source}/{kind}"
    if kind == "3d":
        return Sample(sample.image, source, sample.K, {side: HandLabel(hand.joints_cam_m)}, None)
    if kind == "2d":
        joints_px[MISSING_JOINTS] = np.nan
        return Sample.from_image(sample.image, source, {side: HandLabel(joints_px=joints_px)})
    if kind == "box":
        return Sample.from_image(sample.image, source, {side: HandLabel(box_px=compute_bounding_box(joints_px))})
    return Sample.from_image(sample.image, source, {}, hand_boxes_px=[compute_bounding_box(joints_px)])


def make_batch(store, view=PLUS_TINY_RECIPE.view, stride=8, seed=0):
    hands = hand_models(open_hand().fingerprint, "")
    dataset = PatchDataset([store], view, 192, hands, seed, max_margin=2 * view.margin if view.margin > 2 else 0)
    patches = default_collate([dataset[0, index] for index in range(len(store))])
    return patches, EchoBuffer(1, {}, view, Augmentation(), stride)(patches, patches.pixels, torch.tensor(False))


def compute_loss(targets, rotations, points_px):
    """Return the unweighted terms of a one-sample prediction whose class logits and maps are zero."""
    zeros, box = torch.zeros(1, 1, MAX_OBJECT_CLASSES + 1), torch.zeros(1, 4)
    hand = BranchOutput(box, points_px[None], rotations[None], targets.shape[None], (), zeros[..., :21], zeros[..., :3])
    object_output = BranchOutput(box, points_px[None], class_logits=zeros)
    channel_counts = {"hand heatmaps": 21, "object heatmaps": 21, "parts": 7, "object coordinates": 3}
    output = Output(
        {"hand": hand, "object": object_output}, {k: torch.zeros(1, n, 16, 16) for k, n in channel_counts.items()}
    )
    terms = LCPPlusLoss(open_hand(), PLUS_TINY_RECIPE.loss, 8)(output, targets)
    return {name: term.item() / getattr(PLUS_TINY_RECIPE.loss, name) for name, term in terms.items()}


@pytest.fixture(scope="module")
def partial_store(store, tmp_path_factory):
    samples = [reduce_labels(sample, kind) for sample in store[:2] for kind in LABEL_KINDS]
    return write_samples(tmp_path_factory.mktemp("partial"), [*samples, Sample.from_image(store[0].image, "empty", {})])


def test_partial_labels_round_trip_as_format_2(partial_store, store, tmp_path):
    reopened_store, ((side, hand),) = open_store(partial_store.path), store[0].hands.items()
    expected_px = project_points(hand.joints_cam_m, store[0].K)
    np.testing.assert_allclose(reopened_store[3].hand_boxes_px, [compute_bounding_box(expected_px)], atol=1e-4)
    expected_px[MISSING_JOINTS] = np.nan
    for labels in (reopened_store[1], next(reopened_store.iter_labels([1]))):
        np.testing.assert_allclose(labels.hands[side].joints_px, expected_px, atol=1e-4)
    assert reopened_store.manifest.format_version == 2
    assert write_samples(tmp_path, store[:2], store.objects.values()).manifest.format_version == 1


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("kind", LABEL_KINDS)
def test_label_kind_selects_loss_terms(kind, side, store, tmp_path):
    sample = next(x for x in store if side in x.hands)
    targets = make_batch(write_samples(tmp_path, [reduce_labels(sample, kind)]))[1].targets
    terms = compute_loss(targets, targets.rotations, targets.joints_px + 5)
    expected = {"3d": {"joints"}, "2d": set()}.get(kind)
    expected = (
        {"handedness"} if expected is None else expected | {"handedness", "joints_2d", "confidence", "joint_heatmap"}
    )
    assert {name for name, value in terms.items() if value and name != "segmentation"} == expected
    assert terms["handedness"] == pytest.approx(math.log(3 / 2) if kind == "box without side" else math.log(3))
    if kind == "2d":
        assert terms["joint_heatmap"] == pytest.approx(math.log(256) * 18 / 21)


@pytest.mark.parametrize("side", ["right", "left"])
def test_ground_truth_pose_has_zero_loss_with_only_3d_joints(side, store, tmp_path):
    sample = replace(next(x for x in store if side in x.hands), object=None, parts=None)
    full = make_batch(write_samples(tmp_path / "full", [sample]))[1].targets
    partial = make_batch(write_samples(tmp_path / "partial", [reduce_labels(sample, "3d")]))[1].targets
    partial = partial._replace(shape=full.shape)
    assert compute_loss(partial, full.rotations, partial.joints_px)["joints"] < 1e-4
    assert compute_loss(partial, partial.rotations, partial.joints_px)["joints"] > 0.01


def test_weak_perspective_fits_only_labeled_joints():
    joints_m = 0.05 * torch.randn(1, 1, 21, 3, generator=torch.Generator().manual_seed(0))
    expected_px, mask = 700 * joints_m[0, ..., :2] + torch.tensor([40, 90]), torch.arange(21)[None] < 9
    actual_px = project_weak_perspective(joints_m, expected_px * mask[..., None], mask)
    torch.testing.assert_close(actual_px[0], expected_px, atol=0.05, rtol=0)


def test_ignored_region_is_neither_negative_nor_background(tmp_path):
    image = np.full((192, 192, 3), 99, np.uint8)
    ignored_sample = Sample.from_image(image, "ignored", {}, ignore_boxes_px=[[66, 66, 126, 126]])
    store = write_samples(tmp_path, [ignored_sample, Sample.from_image(image, "empty", {})])
    patches, batch = make_batch(store, DETECTOR_DINO_RECIPE.view, STRIDE)
    class_targets, logits = batch.targets.class_targets, torch.zeros(2, 1, 12, 12, requires_grad=True)
    assert patches.is_empty.tolist() == [False, True] and class_targets.hand_class.tolist() == [IGNORE_INDEX, 2]
    output = DetectorOutput(logits, torch.zeros(2, 2, 12, 12), torch.zeros(2, 1, 12, 12))
    DetectorLoss()(output, batch.targets)["center"].backward()
    is_ignored = class_targets.segmentation[0] == IGNORED_REGION
    assert is_ignored.any() and not logits.grad[0, 0][is_ignored].any()
    assert logits.grad[0, 0, 0, 0] > 0 and (logits.grad[1] > 0).all()


def test_second_hand_without_pose_is_ignored(tmp_path):
    boxes_px = [[50, 76, 90, 116], [100, 76, 140, 116]]
    sample = Sample.from_image(np.zeros((192, 192, 3), np.uint8), "two", {}, hand_boxes_px=boxes_px)
    targets = make_batch(write_samples(tmp_path, [sample]), DETECTOR_DINO_RECIPE.view, 1)[1].targets
    hand_area_px = np.ptp(targets.joints_px[0].numpy(), axis=0).prod()
    assert (targets.class_targets.segmentation == IGNORED_REGION).sum() == pytest.approx(
        1.1**2 * hand_area_px, rel=0.15
    )


def test_rays_that_miss_the_patch_plane_sample_outside_it():
    """The crop faces a subject 35° off axis, and is wide enough for some rays to point behind the camera."""
    K, direction = torch.tensor(make_intrinsics(271.8, 271.8, -31.8, 228.4)).float()[None], np.array([0.47, -0.49, 1])
    R = torch.tensor(compute_look_at_rotation(direction)).float()[None]
    for rotation in (R, torch.tensor([[[0.0, 0, -1], [0, 1, 0], [1, 0, 0]]])):  # the second has rays of depth zero
        cameras = CropCameras(rotation, torch.zeros(1, 1, 2), torch.full((1, 1, 1), 6.0))
        grid, offsets = cameras.compute_sampling_grid(K, 192, 33)[0], (torch.arange(33) - 16) * 6 / 33
        depth = offsets * rotation[0, 0, 2] + offsets[:, None] * rotation[0, 1, 2] + rotation[0, 2, 2]
        assert grid.isfinite().all() and (depth <= 0).any() and (grid[depth <= 0].abs() > 1).all()


@pytest.mark.parametrize("recipe", [SMALL_PLUS_RECIPE, SMALL_DETECTOR_RECIPE], ids=["lcp-plus", "detector"])
def test_training_on_partial_labels_reduces_the_loss(recipe, partial_store, tmp_path):
    train(replace(recipe, step_count=75, buffer_size=8), partial_store, tmp_path, device="cpu")
    first, *_, last = (json.loads(line)["loss"] for line in (tmp_path / "log.jsonl").read_text().splitlines())
    assert last < first


def test_partial_labels_in_evaluation_and_crop_recipes(partial_store, small_recipe, tmp_path):
    scores = evaluate(partial_store, "lcp-plus-tiny")
    assert (scores["hands"], scores["hands_without_truth"]) == (2, 4)
    with pytest.raises(InputError, match="partial labels"):
        train(small_recipe, partial_store, tmp_path)


JOINTS_PX = np.random.default_rng(0).uniform(20, 150, (21, 2))
INVALID_LABELS = {
    "has no label": HandLabel(),
    "in pixels, not in fractions": HandLabel(joints_px=JOINTS_PX / 192),
    "21 × 2": HandLabel(joints_px=JOINTS_PX.T),
    "outside the image": HandLabel(joints_px=JOINTS_PX + 400),
    "mark unlabeled joints with NaN": HandLabel(joints_px=JOINTS_PX * (np.arange(21) > 3)[:, None]),
    "has 2 labeled joints": HandLabel(joints_px=np.where(np.arange(21)[:, None] < 2, JOINTS_PX, np.nan)),
    "not X Y WIDTH HEIGHT": HandLabel(box_px=[100, 100, 40, 40]),
    "needs joints_cam_m": HandLabel(pose_rad=np.zeros((16, 3)), joints_px=JOINTS_PX),
    "both joints_cam_m and joints_px": HandLabel(np.ones((21, 3)), joints_px=JOINTS_PX),
}


@pytest.mark.parametrize("message", INVALID_LABELS)
def test_invalid_2d_label_error_names_the_sample(message, tmp_path):
    sample = Sample.from_image(np.zeros((192, 192, 3), np.uint8), "a.jpg", {"right": INVALID_LABELS[message]})
    with pytest.raises(InputError, match=rf"a\.jpg.*{message}"):
        write_samples(tmp_path / "store", [sample])


def test_posed_hand_is_other_hand_when_subject_has_no_side(store, tmp_path):
    sample = replace(store[0], object=None, parts=None, hand_boxes_px=[[40, 40, 150, 150]])
    mixed_store = write_samples(tmp_path, [sample])
    patches = [make_batch(mixed_store, seed=seed)[0] for seed in range(8)]
    boxed_parts = [patch.pixels[..., 3] for patch in patches if not patch.has_side]
    assert boxed_parts and all((x == Part.OTHER_HAND).any() and (x != Part.RIGHT_HAND).all() for x in boxed_parts)


def test_unposed_hand_pixels_are_not_labeled_as_object(store, tmp_path):
    grasps = [x for x in store[:30] if x.object and x.object.held][:8]
    samples = [replace(x, hands=reduce_labels(x, "box").hands, parts=None) for x in grasps]
    partial = write_samples(tmp_path, samples, store.objects.values())
    dataset = PatchDataset([partial], PLUS_TINY_RECIPE.view, 192, hand_models(open_hand().fingerprint, ""))
    object_masks = [dataset._render_segmentation(sample) == Part.OBJECT for sample in partial]
    ground_truth_parts = np.concatenate([x.parts[mask] for x, mask in zip(grasps, object_masks, strict=True)])
    assert len(ground_truth_parts) > 1000 and not np.isin(ground_truth_parts, (Part.RIGHT_HAND, Part.LEFT_HAND)).any()


def test_incomplete_joints_give_the_detector_no_box_target(store, tmp_path):
    for kind, has_target in (("2d", False), ("box", True)):
        partial = write_samples(tmp_path / kind, [reduce_labels(store[0], kind)])
        output = DetectorOutput(*torch.zeros(1, 4, 12, 12).split([1, 2, 1], 1))
        terms = DetectorLoss()(output, make_batch(partial, DETECTOR_DINO_RECIPE.view, STRIDE)[1].targets)
        assert (terms["offset"] > 0) == (terms["size"] > 0) == has_target


def test_partial_labels_in_draw_labels_and_arguments_from(partial_store):
    images, overlays = draw_labels(partial_store, [0, 1, 2, 3, 8], 64).reshape(2, 64, 5, 64, 3)
    assert (images != overlays).any((0, 2, 3)).tolist() == [True] * 4 + [False]
    with pytest.raises(InputError, match="empty has no hand"):
        Estimator.load("lcp-plus-tiny", "cpu").arguments_from(partial_store[8])
