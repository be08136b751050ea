from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from torch.utils.data import default_collate

from data_prep.loading import Augmentation, PhotometricAugmenter
from lcp_core.geometry.camera import project_points
from lcp_core.hand.open_hand import open_hand
from lcp_core.model.branch import BranchOutput
from lcp_core.model.lcp import Output
from lcp_lab import Estimator, evaluate
from lcp_lab.inference.weights.io import Weights
from lcp_lab.training.recipes import LCP_TINY_RECIPE, RECIPES


class OracleNetwork(torch.nn.Module):
    """Asserts that its inputs are the samples of `dataset` in order, and predicts their targets."""

    def __init__(self, dataset):
        super().__init__()
        self.dataset, self.sample_count, self.mean = dataset, 0, torch.zeros(1)
        self.augmenter = PhotometricAugmenter(dataset.augmentation, dataset.view.size_px)

    def forward(self, images, boxes_px, *_, **__):
        raw_batch = default_collate([self.dataset[0, self.sample_count + index] for index in range(len(images))])
        batch = self.augmenter.augment_batch(raw_batch)
        self.sample_count += len(images)
        torch.testing.assert_close(batch.images, images)
        torch.testing.assert_close(batch.boxes_px, boxes_px)
        targets = batch.targets
        hand = BranchOutput(boxes_px["hand"], targets.joints_px[None], targets.rotations[None], targets.shape[None])
        return Output({"hand": hand, "object": BranchOutput(boxes_px["object"], targets.keypoints_px[None, :, -1])}, {})


@pytest.mark.parametrize("name", ["lcp", "lcp-tiny"])
def test_predicting_the_targets_scores_zero_error(name, store, monkeypatch):
    """Cropping and postprocessing are inverses for both sides, with and without the perspective crop."""
    recipe = replace(RECIPES[name], augment=Augmentation())
    make_query = Estimator.make_query

    def make_training_query(estimator, sample, side, *arguments, **options):
        """Crop by the projected labels as training does, rather than by their axis-aligned boxes."""
        box_points_px = recipe.view.compute_box_points(sample, side, store.objects)
        return replace(make_query(estimator, sample, side, *arguments, **options), box_points_px=box_points_px)

    monkeypatch.setattr(Estimator, "make_query", make_training_query)
    network = OracleNetwork(recipe.build_crop_dataset([store]))
    scores = evaluate(store, Weights(network, recipe.view, store.objects, store.manifest.hand_fingerprint), limit=64)
    assert max(scores[key] for key in ("mpjpe_mm", "pa_mpjpe_mm", "mpvpe_mm")) < 0.01
    assert scores["add_s_percent"] == 100 and len(scores["per_side"]) == 2
    assert all(row["median_mm"] < 0.01 for row in scores["per_object"].values() if row["metric"] == "ADD")


def test_augmented_targets_are_consistent(store):
    dataset, hand_model = LCP_TINY_RECIPE.build_crop_dataset([store]), open_hand()
    for index in range(40):
        targets = dataset[3, index].targets
        joints_m = hand_model(targets.rotations, targets.shape).joints_m.double().numpy()
        # The crop's camera faces the hand, so the projection is nearly a scale and an offset.
        centered_px = targets.joints_px.numpy() - targets.joints_px.numpy().mean(0)
        centered_m = joints_m[:, :2] - joints_m[:, :2].mean(0)
        assert (centered_px * centered_m).sum() / np.linalg.norm(centered_px) / np.linalg.norm(centered_m) > 0.95
        _, coordinates, T_box_obj = targets.dense_targets
        if len(points_m := coordinates[coordinates[:, 3] > 0]):
            assert KDTree(store.objects[store[index].object.name].points_m).query(points_m[:, :3])[0].max() < 0.015
            assert (T_box_obj @ points_m.T).abs().max() < 1.01


def test_object_coordinates_match_keypoints_under_each_symmetry(store):
    dataset, cell_count = LCP_TINY_RECIPE.build_crop_dataset([store]), 0
    corners = np.array([[x, y, z, 1] for z in (-1, 1) for y in (-1, 1) for x in (-1, 1)], float)
    for index in range(40):
        targets = dataset[0, index].targets
        if not targets.has_object:
            continue
        _, coordinates, T_box_obj = targets.dense_targets
        cells = coordinates[:, 3].nonzero()[:, 0].numpy()
        for symmetry in (0, 1, 41):
            # The 3 × 4 camera that maps the box's corners to the keypoints must map the coordinates to their cells.
            u, v = targets.keypoints_px[symmetry, :8].double().numpy().T[..., None]
            equations = np.block([[corners, 0 * corners, -u * corners], [0 * corners, corners, -v * corners]])
            P = np.linalg.svd(equations)[2][-1].reshape(3, 4)
            points_box = np.column_stack([(coordinates[cells] @ T_box_obj[symmetry].T).numpy(), np.ones(len(cells))])
            centers_px = 8 * np.column_stack([cells % 16, cells // 16]) + 3.5
            np.testing.assert_allclose(project_points(points_box, P), centers_px, atol=0.05)
            cell_count += len(cells)
    assert cell_count > 1000


def test_sample_depends_only_on_seed_epoch_and_index(store):
    dataset = LCP_TINY_RECIPE.build_crop_dataset([store])
    first, next_epoch, repeated_sample = (dataset[key] for key in [(0, 1), (1, 1), (0, 1)])
    other_seed = replace(LCP_TINY_RECIPE, seed=1).build_crop_dataset([store])[0, 1]
    torch.testing.assert_close(first, repeated_sample, rtol=0, atol=0)
    for other in (next_epoch, other_seed):
        assert not torch.equal(first.images, other.images)
        assert not torch.equal(first.random_values, other.random_values)
