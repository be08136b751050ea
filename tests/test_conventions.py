"""Coordinate conventions that span packages: camera frames, left hands and metric position."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from data_prep.crop_config import CropConfig
from lcp_core.geometry.camera import (
    MIRROR_X,
    make_intrinsics,
    make_transform,
    project_points,
    transform_points,
    unproject,
)
from lcp_core.geometry.pnp import solve_pnp
from lcp_core.hand.model import rotate_pose
from lcp_core.hand.open_hand import open_hand
from lcp_core.objects import MIRRORED_KEYPOINTS
from lcp_lab.inference.postprocess.translation import solve_translation
from tests.grasp_samples import find_visible_grasp

POSE, SHAPE = np.random.default_rng(0).normal(0, 0.3, (16, 3)), np.linspace(-1.5, 1.5, 10)


@pytest.fixture(scope="module")
def sample(store):
    return find_visible_grasp(store)


@pytest.mark.parametrize("side", ["right", "left"])
def test_rotate_pose_commutes_with_skinning(side):
    T_b_a, wrist_a_m = make_transform(Rotation.random(rng=2).as_matrix(), [0.3, -0.2, 0.5]), np.array([0.05, 0.1, 0.6])
    mesh_a, mesh_b = (open_hand(side).pose(pose, SHAPE) for pose in (POSE, rotate_pose(POSE, T_b_a[:3, :3])))
    for a, b in zip(mesh_a, mesh_b, strict=True):
        expected_m = transform_points(T_b_a, a.numpy() + wrist_a_m)
        np.testing.assert_allclose(b.numpy() + transform_points(T_b_a, wrist_a_m[None]), expected_m, atol=1e-6)


def test_mirroring_twice_is_identity():
    hand, keypoints = open_hand(), np.arange(21)
    torch.testing.assert_close(
        hand.build_mirrored_model().build_mirrored_model().state_dict(), hand.state_dict(), rtol=0, atol=0
    )
    np.testing.assert_allclose(rotate_pose(rotate_pose(POSE, MIRROR_X), MIRROR_X), POSE, atol=1e-12)
    assert (keypoints[MIRRORED_KEYPOINTS][MIRRORED_KEYPOINTS] == keypoints).all()


def test_mirrored_image_with_off_center_principal_point_gives_opposite_hand(estimator, sample):
    box = estimator.arguments_from(sample)["hand_box"]
    focal_px, max_x = sample.K[0, 0], sample.image.shape[1] - 1
    (hand,) = estimator(sample.image, box, K=(focal_px, focal_px, 30, 140)).hands
    mirrored_box = [max_x - box[2], box[1], max_x - box[0], box[3]]
    (mirrored_hand,) = estimator(sample.image[:, ::-1], mirrored_box, K=(focal_px, focal_px, max_x - 30, 140)).hands
    assert {hand.side, mirrored_hand.side} == {"left", "right"}
    np.testing.assert_allclose(mirrored_hand.vertices_cam_m @ MIRROR_X, hand.vertices_cam_m, atol=1e-3)


@pytest.mark.parametrize("perspective_crop", [False, True])
@pytest.mark.parametrize("focal_px", [250, 600, 4000])
def test_exact_points_in_off_center_crop_give_position_within_1_mm(focal_px, perspective_crop, store):
    K, rigid_object = make_intrinsics(focal_px, focal_px, 300, 250), store.objects["mug"]
    position_m = unproject(np.array([[590.0, 40]]), K)[0] * focal_px / 600
    joints_m = open_hand("left").pose(POSE, SHAPE).joints_m.double().numpy()
    points_px = [project_points(x + position_m, K) for x in (joints_m, rigid_object.keypoints_m)]
    crop, _ = CropConfig(perspective_crop=perspective_crop).make_crop(
        dict(zip(("hand", "object"), points_px, strict=True)), K, "left"
    )
    joints_px, keypoints_px = (crop.to_photo(crop.from_photo(x).astype(np.float32)) for x in points_px)
    assert np.linalg.norm(solve_translation(joints_m, joints_px, K) - position_m) < 1e-3
    assert np.linalg.norm(solve_pnp(rigid_object.keypoints_m, keypoints_px, K)[:3, 3] - position_m) < 1e-3
