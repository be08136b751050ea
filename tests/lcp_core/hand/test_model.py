import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation

from lcp_core.geometry.camera import MIRROR_X
from lcp_core.hand.joints import JOINT_NAMES, ROTATION_NAMES
from lcp_core.hand.model import HandModel, rotate_pose
from lcp_core.hand.open_hand import open_hand

rng = np.random.default_rng(0)
POSE, SHAPE = rng.normal(0, 0.3, (16, 3)), rng.normal(size=10)


def test_rest_pose_has_adult_size_and_joint_order():
    joints = open_hand().pose(np.zeros((16, 3)), np.zeros(10)).joints_m.numpy()
    assert 0.16 < np.linalg.norm(joints[JOINT_NAMES.index("middle tip")]) < 0.2
    assert (np.diff(joints[4::4, 0]) < 0).all()  # fingertips are ordered from the thumb at +x to the little finger
    assert (np.diff(joints[1:, 1].reshape(5, 4)) > 0).all()  # each finger is ordered from base to tip


@pytest.mark.parametrize("rotation_index", range(1, 16))
def test_rotation_moves_only_descendant_joints(rotation_index):
    pose = np.zeros((2, 16, 3))
    pose[1, rotation_index] = 0.5, 0, 0.3
    rest_m, posed_m = open_hand().pose(pose, np.zeros((2, 10))).joints_m
    joint_index = JOINT_NAMES.index(ROTATION_NAMES[rotation_index])
    moved_indices = ((rest_m - posed_m).norm(dim=1) > 1e-3).nonzero().flatten().tolist()
    assert moved_indices == list(range(joint_index + 1, 4 * ((joint_index + 3) // 4) + 1))


def test_shape_space_has_adult_size_variation():
    shapes = np.random.default_rng(0).normal(size=(200, 10))
    lengths = open_hand().pose(np.zeros((200, 16, 3)), shapes).joints_m[:, 12].norm(dim=1)
    assert 0.04 < lengths.std() / lengths.mean() < 0.12


@pytest.mark.parametrize("mirror", [False, True])
def test_rotate_pose_equals_rotating_mesh(mirror):
    R = Rotation.random(rng=1).as_matrix() @ (MIRROR_X if mirror else np.eye(3))
    rotated_mesh = open_hand("left" if mirror else "right").pose(rotate_pose(POSE, R), SHAPE)
    for rotated_points, original_points in zip(rotated_mesh, open_hand().pose(POSE, SHAPE), strict=True):
        np.testing.assert_allclose(rotated_points, original_points.numpy() @ R.T, atol=1e-6)
    np.testing.assert_allclose(rotate_pose(rotate_pose(POSE, R), R.T), POSE, atol=1e-9)


def test_mirroring_and_subsampling_preserve_pose_correctives():
    arrays = dict(open_hand().named_buffers())
    torch.manual_seed(0)
    model = HandModel(**arrays | {"pose_dirs_m": 1e-3 * torch.randn_like(arrays["pose_dirs_m"])})
    mesh = model.pose(POSE, SHAPE)
    mirrored_mesh = model.build_mirrored_model().pose(rotate_pose(POSE, MIRROR_X), SHAPE)
    np.testing.assert_allclose(mirrored_mesh.vertices_m, mesh.vertices_m.numpy() @ MIRROR_X, atol=1e-6)
    np.testing.assert_allclose(model.subsample_vertices(20).pose(POSE, SHAPE).joints_m, mesh.joints_m, atol=1e-6)


@pytest.mark.parametrize("side", ["right", "left"])
def test_face_normals_point_outward(side):
    model = open_hand(side)
    assert 250e-6 < trimesh.Trimesh(model.template_m, model.faces).volume < 550e-6  # a hand's volume is about 400 ml
