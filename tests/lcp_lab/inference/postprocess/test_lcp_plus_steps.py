"""The post-processing steps of LCP+: inverse kinematics, TTA, pose consensus, and fitting to a box or a mask."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from data_prep.loading.targets import compute_box_transforms, render_object_coordinates
from data_prep.sample import Part
from lcp_core.geometry.camera import MIRROR_X, make_intrinsics, make_transform, project_points, transform_points
from lcp_core.geometry.crop import Crop
from lcp_core.hand.open_hand import open_hand
from lcp_lab.demo import demo_samples
from lcp_lab.inference.postprocess.box_fit import compute_projected_box, fit_rotation_to_box
from lcp_lab.inference.postprocess.consensus import (
    compute_consensus_pose,
    decode_dense_correspondences,
    solve_dense_pose,
)
from lcp_lab.inference.postprocess.inverse_kinematics import refine_hand_pose
from lcp_lab.inference.postprocess.objects import fit_translation_to_mask
from lcp_lab.inference.postprocess.tta import merge_hand_predictions, rotate_images

T_TARGET = make_transform(Rotation.from_rotvec([1, 0.5, 0.2]).as_matrix(), [0.05, 0, 0.5])


def make_x_rotation(angle_rad, center_m):
    R = Rotation.from_rotvec([angle_rad, 0, 0]).as_matrix()
    return make_transform(R, center_m - R @ center_m)


@pytest.mark.parametrize("side", ["right", "left"])
def test_refine_hand_pose_reduces_reprojection_error(side):
    rng, model, K = np.random.default_rng(0), open_hand(side), make_intrinsics(600, 600, 300, 200)
    target_pose_rad, translation_m = rng.normal(0, 0.3, (16, 3)), np.array([0.1, -0.05, 0.5])

    def compute_joints_m(pose_rad):
        return model.pose(pose_rad, np.zeros(10)).joints_m.double().numpy() + translation_m

    def compute_error_px(pose_rad):
        residuals_px = project_points(compute_joints_m(pose_rad), K) - target_px
        return np.linalg.norm(residuals_px - residuals_px.mean(0), axis=1).mean()

    def refine_pose(pose_rad, confidence):
        return refine_hand_pose(pose_rad, compute_joints_m(pose_rad), target_px, np.full(21, confidence), K)

    target_px = project_points(compute_joints_m(target_pose_rad), K)
    np.testing.assert_allclose(refine_pose(target_pose_rad, 1.0), target_pose_rad, atol=1e-9)
    noise = Rotation.from_rotvec(rng.normal(0, 0.08, (16, 3)))
    noisy_pose_rad = (noise * Rotation.from_rotvec(target_pose_rad)).as_rotvec()
    confident_px, unconfident_px = (compute_error_px(refine_pose(noisy_pose_rad, x)) for x in (1.0, 0.0))
    initial_px = compute_error_px(noisy_pose_rad)
    assert confident_px < initial_px / 3 and confident_px < unconfident_px < initial_px


@pytest.mark.parametrize("mirror", [False, True])
def test_tta_inverts_rotations_and_cancels_opposite_errors(mirror):
    (sample,) = demo_samples(1, seed=78)
    joints_px = project_points(next(iter(sample.hands.values())).joints_cam_m, sample.K)
    crops = [Crop.from_points(joints_px, sample.K, 128, roll_rad=-k * np.pi / 2, mirror=mirror) for k in range(4)]
    images = np.stack([crop.warp(sample.image) for crop in crops])
    assert np.abs(rotate_images(images[:1], 4).astype(int) - images).mean() < 0.5

    wrist, reflection = Rotation.from_rotvec([0.3, 2.9, -0.5]), MIRROR_X if mirror else np.eye(3)
    rotations = np.tile(np.eye(3), (4, 16, 1, 1))
    for row, sign in enumerate((1, -1, -1, 1)):
        noisy_wrist = wrist * Rotation.from_rotvec([0.2 * sign, 0, 0])
        rotations[row, 0] = crops[row].R_crop_cam @ noisy_wrist.as_matrix() @ reflection
    points_px = np.array([crop.from_photo(joints_px) + 3 for crop in crops])  # the same offset in every crop
    mean = merge_hand_predictions({"rotations": rotations, "points_px": points_px}, 128, 4)
    np.testing.assert_allclose(mean["rotations"][0, 0], crops[0].R_crop_cam @ wrist.as_matrix() @ reflection, atol=1e-9)
    np.testing.assert_allclose(crops[0].to_photo(mean["points_px"][0]), joints_px, atol=1e-6)


def test_consensus_pose_handles_symmetries_and_outliers(estimator):
    can, drill = (estimator.weights.objects[name] for name in ("can", "drill"))
    equivalent_poses = T_TARGET @ can.symmetries[[0, 5, 11, 17]]
    assert np.abs(equivalent_poses - compute_consensus_pose(can, equivalent_poses)).max((1, 2)).min() < 1e-6
    angles_rad = np.pi, 0.1, 0, -0.1, np.nan
    hypotheses = np.array([T_TARGET @ make_x_rotation(angle_rad, drill.keypoints_m[20]) for angle_rad in angles_rad])
    np.testing.assert_allclose(compute_consensus_pose(drill, hypotheses), T_TARGET, atol=1e-3)
    assert np.isnan(compute_consensus_pose(drill, hypotheses[-1:])).all()


def test_target_coordinates_give_target_pose_in_every_rotation(estimator, store):
    sample, stride = store[0], 8
    rigid_object = store.objects[sample.object.name]
    box_points_px = estimator.weights.view.compute_object_box_points(rigid_object, sample.object.T_cam_obj, sample.K)
    crops = [Crop.from_points(box_points_px, sample.K, 128, roll_rad=-k * np.pi / 2) for k in range(4)]
    surface_obj_m = np.array([render_object_coordinates(sample, rigid_object, crop, stride) for crop in crops])
    part_logits = np.eye(7)[(surface_obj_m[..., 3] * Part.OBJECT).astype(int)].mT.reshape(4, 7, 16, 16)
    coordinates = (compute_box_transforms(rigid_object)[0] @ surface_obj_m.mT).reshape(4, 3, 16, 16)
    for correspondences in decode_dense_correspondences(part_logits, coordinates, crops[0]):
        T_cam_obj = solve_dense_pose(rigid_object, correspondences, sample.K)
        np.testing.assert_allclose(T_cam_obj, sample.object.T_cam_obj, atol=2e-3)


@pytest.mark.parametrize("tilt_rad", [0.3, 1.0])
def test_box_aspect_ratio_corrects_observable_tilt(tilt_rad):
    """At a large distance, a plate's box has log(width / height) = -log cos(tilt), whose derivative is tan(tilt)."""
    plate_m, K = 0.05 * np.array([[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]]), make_intrinsics(6e4, 6e4, 300, 200)
    T_target = make_transform(Rotation.from_rotvec([tilt_rad, 0, 0]).as_matrix(), [0, 0, 50])
    box_px = compute_projected_box(plate_m, T_target, K)

    def compute_residual_rad(error_rad, box_px=box_px):
        T = fit_rotation_to_box(plate_m, T_target @ make_x_rotation(error_rad, np.zeros(3)), box_px, K)
        return Rotation.from_matrix(T[:3, :3].T @ T_target[:3, :3]).magnitude()

    residual_fraction = 0.03**2 / (0.03**2 + (0.12 * np.tan(tilt_rad)) ** 2)
    assert compute_residual_rad(0) < 1e-6
    assert compute_residual_rad(0.005) == pytest.approx(0.005 * residual_fraction, abs=1.5e-4)
    assert compute_residual_rad(0, box_px + np.array([-900, 0, 900, 0])) == pytest.approx(3 * 0.12, abs=0.01)


def test_fit_translation_to_mask_only_reduces_depth(estimator):
    view, rigid_object, K = estimator.weights.view, estimator.weights.objects["box"], make_intrinsics(500, 500, 0, 0)
    T_near, T_far = (make_transform(np.eye(3), np.array([0, 0, depth_m])) for depth_m in (0.5, 1.0))
    mask_px = project_points(transform_points(T_near, rigid_object.vertices_m), K)
    np.testing.assert_allclose(fit_translation_to_mask(view, rigid_object, T_far, mask_px, K), T_near, atol=1e-3)
    np.testing.assert_allclose(fit_translation_to_mask(view, rigid_object, T_near, mask_px / 2, K), T_near, atol=1e-6)
