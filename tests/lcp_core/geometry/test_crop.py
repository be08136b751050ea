import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcp_core.geometry.camera import make_intrinsics, project_points, transform_points
from lcp_core.geometry.crop import Crop
from tests.pose_samples import SEEDS, K, sample_pose


@given(SEEDS, st.booleans(), st.booleans())
def test_crop_is_pinhole_camera_centered_on_points(seed, mirror, perspective):
    rng = np.random.default_rng(seed)
    points_px = project_points(transform_points(sample_pose(rng), rng.normal(0, 0.04, (21, 3))), K)
    roll_rad = rng.uniform(0, 7)
    crop = Crop.from_points(points_px, K, 128, scale=2, roll_rad=roll_rad, mirror=mirror, perspective=perspective)
    K_crop = crop.H_crop_photo @ K @ crop.R_crop_cam.T
    np.testing.assert_allclose(K_crop, make_intrinsics(K_crop[0, 0], K_crop[0, 0], *K_crop[:2, 2]), atol=1e-8)
    assert K_crop[0, 0] > 0 and crop.mirrored == mirror
    points_crop_px = crop.from_photo(points_px)
    assert np.ptp(points_crop_px, axis=0).max() == pytest.approx(64)
    np.testing.assert_allclose(points_crop_px.min(0) + points_crop_px.max(0), 127)
    np.testing.assert_allclose(crop.to_photo(points_crop_px), points_px)


@pytest.mark.parametrize("half_side_px", [20, 90, 400])
def test_warp_matches_point_mapping(half_side_px):
    blob_center_px, std_px = np.array([500 + 0.3 * half_side_px, 450.0]), half_side_px / 12
    rows, columns = np.mgrid[:900, :1000]
    gaussian = 255 * np.exp(-((columns - blob_center_px[0]) ** 2 + (rows - blob_center_px[1]) ** 2) / (2 * std_px**2))
    corners_px = np.array([[500, 450]]) + np.array([[-1], [1]]) * half_side_px
    crop = Crop.from_points(corners_px, make_intrinsics(3000, 3000, 400, 400), 64, roll_rad=0.5, mirror=True)
    moments = cv2.moments(crop.warp(np.dstack([gaussian.round().astype(np.uint8)] * 3))[..., 0])
    centroid_px = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    np.testing.assert_allclose(centroid_px, crop.from_photo(blob_center_px), atol=0.05)


def test_warp_downsamples_without_aliasing():
    stripes = np.zeros((1200, 1200, 3), np.uint8)
    stripes[:, ::2] = 200
    crop = Crop.from_points(np.array([[100.0, 100], [1100, 1100]]), make_intrinsics(2000, 2000, 600, 600), 64)
    assert np.abs(crop.warp(stripes).astype(int) - 100).max() < 10
