from collections import Counter

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from data_prep.sample import Part
from data_prep.synthetic.objects.catalog import OBJECT_NAMES
from data_prep.synthetic.tasks.general import render_general_sample
from lcp_core.geometry.camera import project_points, transform_points
from lcp_core.hand.open_hand import open_hand
from lcp_lab.evaluation.baseline import compute_mean_pose_errors

HAND_MODELS = {side: open_hand(side) for side in ("right", "left")}


@pytest.fixture(scope="module")
def hands(store):
    """Return (sample, side, label, vertices posed by the label) for each sample of `store`."""
    records = []
    for sample in store:
        ((side, label),) = sample.hands.items()
        vertices, joints = (
            x.numpy() + label.joints_cam_m[0] for x in HAND_MODELS[side].pose(label.pose_rad, label.shape)
        )
        np.testing.assert_allclose(joints, label.joints_cam_m, atol=1e-5)
        records.append((sample, side, label, vertices))
    return records


def test_samples_cover_sides_objects_and_activities(hands):
    assert min(Counter(side for _, side, *_ in hands).values()) > 70
    labels = [sample.object for sample, *_ in hands]
    assert {label.name for label in labels if label} == set(OBJECT_NAMES)
    held_counts = Counter(label and label.held for label in labels)
    assert held_counts[True] > 100 and held_counts[False] > 3 and held_counts[None] > 40
    assert np.mean([(sample.parts == Part.FOREARM).any() for sample, *_ in hands]) > 0.9


def test_poses_and_viewpoints_vary(hands):
    joints_by_side = [np.array([label.joints_cam_m for _, s, label, _ in hands if s == side]) for side in HAND_MODELS]
    assert compute_mean_pose_errors(joints_by_side)["pa_mpjpe_mm"] >= 10
    wrist_rotations = Rotation.from_rotvec([label.pose_rad[0] for _, _, label, _ in hands]).as_matrix()
    assert np.abs(wrist_rotations.mean(0)).max() < 0.2  # the mean of all rotations is zero


def test_part_masks_are_within_projected_bounds(hands, store):
    for sample, side, _, vertices in hands:
        points_by_part = {Part.from_side(side): vertices}
        if sample.object:
            assert np.linalg.det(sample.object.T_cam_obj) == pytest.approx(1)
            points_by_part[Part.OBJECT] = transform_points(
                sample.object.T_cam_obj, store.objects[sample.object.name].vertices_m
            )
        for part, points in points_by_part.items():
            pixels, projected_px = np.argwhere(sample.parts == part)[:, ::-1], project_points(points, sample.K)
            assert (
                len(pixels)
                and (pixels >= projected_px.min(0) - 0.01).all()
                and (pixels <= projected_px.max(0) + 0.01).all()
            )


def test_grasps_have_contact_and_bounded_penetration(hands, store):
    surfaces = {}
    for name, rigid_object in store.objects.items():
        mesh = trimesh.Trimesh(rigid_object.vertices_m, rigid_object.faces)
        points, faces = trimesh.sample.sample_surface(mesh, 40_000, seed=0)
        surfaces[name] = KDTree(points), mesh.face_normals[faces]
    vertex_fingers = (HAND_MODELS["right"].skin_weights.argmax(1).numpy() + 2) // 3  # 0 is the palm, 5 the thumb
    penetrations_m = []
    for sample, _, _, vertices in hands:
        if sample.object is None:
            continue
        (tree, normals), points = (
            surfaces[sample.object.name],
            transform_points(np.linalg.inv(sample.object.T_cam_obj), vertices),
        )
        distances_m, nearest_indices = tree.query(points, distance_upper_bound=0.015)
        contact_fingers = set(vertex_fingers[distances_m < 0.003])
        assert (5 in contact_fingers and len(contact_fingers - {0}) >= 3) if sample.object.held else not contact_fingers
        is_near = np.isfinite(distances_m)
        is_inside = ((points[is_near] - tree.data[nearest_indices[is_near]]) * normals[nearest_indices[is_near]]).sum(
            1
        ) < -0.9 * distances_m[is_near]
        penetrations_m.append(distances_m[is_near][is_inside].max(initial=0))
    assert np.median(penetrations_m) < 0.003 and np.percentile(penetrations_m, 90) < 0.006


def test_joint_visibility_matches_part_mask(hands):
    for sample, _, label, _ in hands:
        column, row = project_points(label.joints_cam_m, sample.K).round().astype(int).T
        is_occluded = np.isin(sample.parts[row, column], [Part.OBJECT, Part.UNNAMED_OBJECT])
        is_occluded[4::4] = False  # a fingertip lies on the silhouette's edge
        assert not label.visible[is_occluded].any()
    assert 0.4 < np.mean([label.visible for _, _, label, _ in hands]) < 0.8


def test_sample_depends_only_on_seed_and_index():
    first, other, repeated_image = (render_general_sample(*key, size_px=48).image for key in [(1, 2), (2, 1), (1, 2)])
    assert np.array_equal(first, repeated_image) and not np.array_equal(first, other)
