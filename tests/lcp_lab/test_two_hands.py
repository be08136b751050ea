"""Two hands (Table 10) end to end: synthetic data, targets, training and the pretrained box-free model."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial import KDTree
from torch.utils.data import default_collate

from data_prep.io import files
from data_prep.loading.config import Augmentation
from data_prep.sample import Part
from data_prep.synthetic.generate import generate_store
from data_prep.synthetic.tasks.two_hands import render_two_hands_sample
from lcp_core import LCP
from lcp_core.errors import InputError
from lcp_core.geometry.camera import project_points
from lcp_core.hand.joints import SIDES
from lcp_core.hand.open_hand import open_hand
from lcp_core.losses import LossWeights, TwoHandLoss
from lcp_core.model.branch import BranchOutput
from lcp_core.model.lcp import Output
from lcp_lab import Estimator, evaluate, train
from lcp_lab.explore import explore
from lcp_lab.inference.postprocess.region import CropRegion
from lcp_lab.inference.weights.catalog import BOX_FREE_TINY_PATH, LCP_TINY_PATH
from lcp_lab.inference.weights.io import Weights
from lcp_lab.training.init_weights import initialize_model
from lcp_lab.training.recipes import BOX_FREE_TINY_RECIPE
from tests.small_models import build_small_model


@pytest.fixture(scope="module")
def pair_store(tmp_path_factory):
    """A store whose seed was used for neither training nor validation of the pretrained weights."""
    return generate_store(tmp_path_factory.mktemp("pairs"), count=150, seed=78, workers=1, task="two-hands")


@pytest.fixture(scope="module")
def box_free_estimator():
    return Estimator.load(BOX_FREE_TINY_PATH, "cpu")


def compute_vertices_cam_m(sample, side):
    hand = sample.hands[side]
    return open_hand(side).pose(hand.pose_rad, hand.shape).vertices_m.numpy() + hand.joints_cam_m[0]


def compute_winding_numbers(points, triangles):
    """Return 1 inside a mesh and 0 outside, from the solid angles of its faces (van Oosterom and Strackee)."""
    a, b, c = (triangles[None, :, corner] - points[:, None] for corner in range(3))
    la, lb, lc = (np.linalg.norm(x, axis=-1) for x in (a, b, c))
    denominator = la * lb * lc + np.vecdot(a, b) * lc + np.vecdot(b, c) * la + np.vecdot(c, a) * lb
    return np.arctan2(np.vecdot(a, np.cross(b, c)), denominator).sum(1) / (2 * np.pi)


def test_labels_match_joints_and_segmentation(pair_store):
    for sample in pair_store[:10]:
        assert list(sample.hands) == ["right", "left"] and sample.object is None
        for side, hand in sample.hands.items():
            posed_m = open_hand(side).pose(hand.pose_rad, hand.shape).joints_m.numpy() + hand.joints_cam_m[0]
            np.testing.assert_allclose(posed_m, hand.joints_cam_m, atol=1e-5)
            pixels = np.argwhere(sample.parts == Part.from_side(side))[:, ::-1]
            assert KDTree(project_points(compute_vertices_cam_m(sample, side), sample.K)).query(pixels)[0].max() < 8
    repeated_sample = render_two_hands_sample(78, 3)
    np.testing.assert_array_equal(repeated_sample.parts, pair_store[3].parts)


def test_hands_are_close_without_interpenetration(pair_store):
    min_distances_mm = []
    for sample in pair_store[:20]:
        meshes = {side: compute_vertices_cam_m(sample, side) for side in SIDES}
        for side, other_side in (SIDES, SIDES[::-1]):
            distances_m = KDTree(meshes[other_side]).query(meshes[side])[0]
            # The palm is 30 mm thick, so an interior vertex is at most 15 mm from its surface.
            candidates_m = meshes[side][(distances_m > 0.005) & (distances_m < 0.016)][::3]
            assert (
                compute_winding_numbers(candidates_m, meshes[other_side][open_hand(other_side).faces.numpy()]) < 0.5
            ).all()
        min_distances_mm.append(1000 * distances_m.min())
    palm_center_m = sample.hands[other_side].joints_cam_m[[0, 9]].mean(0, keepdims=True)
    assert compute_winding_numbers(palm_center_m, meshes[other_side][open_hand(other_side).faces.numpy()]) > 0.5
    assert np.median(min_distances_mm) < 3 and max(min_distances_mm) < 25


def test_viewpoints_are_uniform(pair_store):
    """Uniform directions have a mean of 0 and a mean square of a third on each axis."""
    directions = np.array(
        [hand.joints_cam_m[9] - hand.joints_cam_m[0] for s in pair_store for hand in s.hands.values()]
    )
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    assert np.abs(directions.mean(0)).max() < 0.2 and np.abs(np.square(directions).mean(0) - 1 / 3).max() < 0.1


def build_exact_outputs(targets):
    return {
        side: BranchOutput(target.box_px, target.joints_px[None], target.rotations[None], target.shape[None])
        for side, target in targets.items()
    }


class OracleModel(LCP):
    """A stub model that returns the training targets of the first samples."""

    def __init__(self, crops):
        model = build_small_model("lcp-box-free")
        super().__init__(model.backbone, model.branches.values())
        self.crops = crops

    def forward(self, images, boxes_px, need_weights=False, branches=None):
        return Output(build_exact_outputs(default_collate([self.crops[0, i] for i in range(len(images))]).targets), {})


@pytest.mark.parametrize("perspective_crop", [True, False])
def test_targets_round_trip_through_prediction(perspective_crop, pair_store):
    recipe = replace(
        BOX_FREE_TINY_RECIPE,
        view=replace(BOX_FREE_TINY_RECIPE.view, perspective_crop=perspective_crop),
        augment=Augmentation(),
    )
    weights = Weights(
        OracleModel(recipe.build_crop_dataset([pair_store])), recipe.view, {}, pair_store.manifest.hand_fingerprint
    )
    scores = evaluate(pair_store, weights, limit=8)
    assert scores["hands"] == 16 and max(scores["mpjpe_mm"], scores["mpvpe_mm"]) < 0.01
    sample = pair_store[0]  # the oracle's 2D joints are valid only in the training crop, so use its box points
    region = CropRegion(sample.image, sample.K, recipe.view.compute_two_hand_box_points(sample), "right")
    (result,) = Estimator(weights).predictor.predict([region])
    assert [hand.side for hand in result.hands] == ["right", "left"]
    for hand in result.hands:
        np.testing.assert_allclose(hand.joints_cam_m, sample.hands[hand.side].joints_cam_m, atol=1e-4)


def test_mirror_augmentation_swaps_branches(pair_store):
    original, mirrored = (
        replace(BOX_FREE_TINY_RECIPE, augment=Augmentation(mirror_probability=probability)).build_crop_dataset(
            [pair_store]
        )[0, 0]
        for probability in (0, 1)
    )
    assert (original.images.flip(1).int() - mirrored.images).abs().float().mean() < 0.5
    for side, other_side in (SIDES, SIDES[::-1]):
        target, mirrored_target = original.targets[side], mirrored.targets[other_side]
        torch.testing.assert_close(
            mirrored_target.joints_px, target.joints_px * torch.tensor([-1, 1]) + torch.tensor([127, 0])
        )
        torch.testing.assert_close(mirrored_target.rotations, target.rotations)
        for batch in (original, mirrored):
            torch.testing.assert_close(batch.boxes_px[side], batch.targets[side].box_px, atol=1, rtol=0)


def test_heatmap_loss_needs_feature_map_for_each_hand():
    with pytest.raises(InputError, match="map for each hand"):
        replace(BOX_FREE_TINY_RECIPE, model=replace(BOX_FREE_TINY_RECIPE.model, mirror_left=False))


def test_loss_sums_hands_and_normalizes_by_target_box(pair_store):
    targets = default_collate(
        [replace(BOX_FREE_TINY_RECIPE, loss=LossWeights()).build_crop_dataset([pair_store])[0, 0]]
    ).targets
    hands = build_exact_outputs(targets)
    for side, fraction in (("right", 0.1), ("left", 0.3)):
        box_px = targets[side].box_px
        shift_px = fraction * (box_px[0, 2:] - box_px[0, :2])
        hands[side] = replace(hands[side], points_px=hands[side].points_px + shift_px, box_px=9 * box_px)
    terms = TwoHandLoss(open_hand())(Output(hands, {}), targets)
    assert terms.pop("joints_2d").item() == pytest.approx(250 * 0.4) and not any(terms.values())


@pytest.mark.parametrize("mirror_left", [True, False])
def test_one_hand_weights_initialize_both_branches(mirror_left, paper_estimator):
    loss_weights = replace(BOX_FREE_TINY_RECIPE.loss, joint_heatmap=0)
    recipe = replace(
        BOX_FREE_TINY_RECIPE, model=replace(BOX_FREE_TINY_RECIPE.model, mirror_left=mirror_left), loss=loss_weights
    )
    source = paper_estimator.weights.model
    model, _ = initialize_model(recipe, None, LCP_TINY_PATH, is_resuming=False)

    def have_equal_weights(*modules):
        return all(map(torch.equal, *(torch.nn.ModuleList(x).state_dict().values() for x in modules), strict=True))

    def list_modules(branch):
        return [branch.queries, *branch.context_layers, *branch.region_layers, *branch.heads]

    assert have_equal_weights(model.backbone.stages[3][0], source.backbone.stages[3][0][:4])
    assert have_equal_weights([model.backbone.fpn], [source.backbone.fpn])
    assert all(
        have_equal_weights(list_modules(branch), list_modules(source.branches["hand"]))
        for branch in model.branches.values()
    )


def test_pretrained_model_halves_mean_pose_error(pair_store, box_free_estimator):
    scores = evaluate(pair_store, box_free_estimator.weights)
    assert (scores["hands"], scores["boxes"]) == (300, "predicted")
    assert scores["mpjpe_mm"] <= scores["mean_pose"]["mpjpe_mm"] / 2
    assert scores["pa_mpjpe_mm"] < scores["mean_pose"]["pa_mpjpe_mm"]
    assert BOX_FREE_TINY_PATH.stat().st_size < 4_000_000


def test_predict_writes_both_hands(run_cli, pair_store, box_free_estimator, tmp_path):
    sample = pair_store[0]
    Image.fromarray(sample.image).save(image_path := tmp_path / "pair.png")
    box, K = box_free_estimator.arguments_from(sample)["hand_box"], sample.K[[0, 1, 0, 1], [0, 1, 2, 2]]
    flags = "--hand-box", *box, "--intrinsics", *K, "--cropped", "--weights", BOX_FREE_TINY_PATH, "--out", tmp_path
    assert run_cli("predict", image_path, *flags).status == 0
    record = json.loads((tmp_path / "pair.json").read_bytes())
    assert [hand["side"] for hand in record["hands"]] == ["right", "left"] and record["object"] is None
    for hand in record["hands"]:
        posed_m = open_hand(hand["side"]).pose(hand["pose_rad"], hand["shape"]).joints_m.numpy()
        np.testing.assert_allclose(posed_m + hand["translation_m"], hand["joints_cam_m"], atol=1e-5)
    assert "omit --side" in run_cli("predict", image_path, *flags, "--side", "left").err


def test_model_with_input_boxes_trains_and_needs_both_boxes(pair_store, box_free_estimator, tmp_path):
    recipe = replace(
        BOX_FREE_TINY_RECIPE, model=replace(BOX_FREE_TINY_RECIPE.model, box_free=False), step_count=2, batch_size=2
    )
    train(recipe, pair_store, tmp_path, init=LCP_TINY_PATH)
    estimator, sample = Estimator.load(tmp_path / "weights.safetensors", "cpu"), pair_store[0]
    assert [hand.side for hand in estimator(sample.image, **estimator.arguments_from(sample)).hands] == [
        "right",
        "left",
    ]
    with pytest.raises(InputError, match="a box for each hand"):
        estimator(sample.image, (10, 10, 90, 90))
    with pytest.raises(InputError, match="one box around both"):
        box_free_estimator(sample.image, **estimator.arguments_from(sample))


def test_explorer_lists_queries_of_both_hands(pair_store, box_free_estimator, paper_estimator):
    explorer = explore(pair_store[0], box_free_estimator, query="left index tip")
    assert len(explorer.queries) == 76 and {"right shape", "left wrist rotation"} < set(explorer.queries)
    explorer.occluder = 60, 60, 120, 120
    (prediction,) = explorer.predictions.values()
    assert [x.name for x in prediction.branches["left"].layers] == ["context 1", "context 2", "region 1", "region 2"]
    assert len(prediction.points_px) == 42 and prediction.note.startswith("joints moved")
    with pytest.raises(InputError, match="explore them separately"):
        explore(pair_store[0], {"two": box_free_estimator, "one": paper_estimator})


def test_single_hand_data_and_invalid_settings_are_rejected(run_cli, tmp_path):
    single_hand_path = generate_store(tmp_path / "singles", count=1, seed=0, workers=1).path
    for command in (("eval", "--weights", BOX_FREE_TINY_PATH), ("train", "lcp-box-free", "--out", tmp_path / "run")):
        (line,) = run_cli(*command, "--data", single_hand_path).err.splitlines()
        assert "needs both hands" in line and not (tmp_path / "run").exists()
    for message, action in {
        "has no objects": lambda: generate_store(tmp_path / "pairs", 1, objects=("mug",), task="two-hands"),
        "a two-hand recipe": lambda: train(
            "lcp", single_hand_path, tmp_path / "run", model=build_small_model("lcp-box-free")
        ),
    }.items():
        with pytest.raises(InputError, match=message):
            action()


def test_wsd_sqrt_schedule_values():
    learning_rate_factors = [
        BOX_FREE_TINY_RECIPE.compute_learning_rate(step, 4000) / BOX_FREE_TINY_RECIPE.learning_rate
        for step in (99, 1400, 2050, 4000)
    ]
    assert learning_rate_factors == pytest.approx([0.5, 1, 0.5, 0])


def test_setting_missing_from_old_run_matches_when_disabled():
    assert files.describe_differences({"model": {"dim": 8}}, {"model": {"dim": 8, "two_hands": False}}) == []
    assert files.describe_differences({}, {"two_hands": True}) == ["two_hands was None, now True"]
