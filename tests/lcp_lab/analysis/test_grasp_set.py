"""Occlusion and part masks computed from labels, and the mean-rotation baseline."""

from dataclasses import replace

import numpy as np
import pytest

from data_prep.sample import ObjectLabel, Part
from lcp_core.geometry.camera import make_intrinsics, make_transform
from lcp_core.objects import RigidObject
from lcp_lab.evaluation.baseline import compute_mean_rotation_poses


def test_mean_rotation_baseline_is_exact_for_constant_rotation(grasps):
    sample = grasps.samples[0]
    T, points_m = sample.object.T_cam_obj, grasps.objects[sample.object.name].extreme_vertices_m
    poses = np.array([T, make_transform(T[:3, :3], 2 * T[:3, 3])])
    assert compute_mean_rotation_poses(points_m, poses, np.array([sample.K] * 2)) == pytest.approx(poses, abs=1e-4)


def test_occlusion_by_planar_wall(grasps):
    sample = grasps.samples[0]
    corners = np.array([(0, -9, 0), (9, -9, 0), (9, 9, 0), (0, 9, 0)], np.float32) / 100
    wall = RigidObject("wall", corners, np.array([(0, 2, 1), (0, 3, 2)], np.int32), corners, np.eye(4)[None])
    label = replace(sample.hands["right"], joints_cam_m=np.tile([0.0, 0, 1], (21, 1)))
    scene = replace(grasps, objects={"wall": wall})

    def add_wall(x_m, depth_m):
        object_label = ObjectLabel("wall", make_transform(np.eye(3), np.array([x_m, 0, depth_m])), False)
        return replace(
            sample, K=make_intrinsics(400, 400, 95.5, 95.5), hands={"right": label}, object=object_label, parts=None
        )

    silhouette = scene.get_part_mask(add_wall(5, 0.2)) == Part.RIGHT_HAND
    assert scene.compute_occlusion(add_wall(0, 0.2)) == pytest.approx(silhouette[:, 96:].sum() / silhouette.sum())
    assert scene.compute_occlusion(add_wall(-0.045, 0.1)) == 1
    assert scene.compute_occlusion(add_wall(-0.045, 2)) == 0


def test_part_mask_from_labels_matches_renderer(three_grasps):
    for sample in three_grasps.samples:
        rendered_parts, not_forearm = (
            three_grasps.get_part_mask(replace(sample, parts=None)),
            sample.parts != Part.FOREARM,
        )
        assert (rendered_parts == sample.parts)[not_forearm].mean() > 0.99
