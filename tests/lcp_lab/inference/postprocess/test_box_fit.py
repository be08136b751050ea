import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from data_prep.synthetic.objects.catalog import OBJECT_NAMES, get_builtin_object
from lcp_core.geometry.boxes import compute_bounding_box
from lcp_core.geometry.camera import make_transform, project_points, transform_points
from lcp_lab.inference.postprocess.box_fit import compute_projected_box, fit_translation_to_box
from tests.pose_samples import SEEDS, K, sample_keypoint_frames, sample_pose


@given(SEEDS, st.sampled_from(OBJECT_NAMES), st.floats(0.7, 3))
def test_fit_translation_to_box_corrects_depth(seed, name, depth_factor):
    points_m, T_target = get_builtin_object(name).object.extreme_vertices_m, sample_pose(np.random.default_rng(seed))
    T_initial = make_transform(T_target[:3, :3], depth_factor * T_target[:3, 3])
    box_px = compute_bounding_box(project_points(transform_points(T_target, points_m), K))
    np.testing.assert_allclose(fit_translation_to_box(points_m, T_initial, box_px, K), T_target, atol=1e-3)


def test_fit_translation_to_box_accepts_batch():
    points_m, _, K_by_frame, T_target = sample_keypoint_frames("mug", 6)
    T_initial = make_transform(T_target[:, :3, :3], 1.5 * T_target[:, :3, 3])
    box_px = compute_projected_box(points_m, T_target, K_by_frame)
    np.testing.assert_allclose(fit_translation_to_box(points_m, T_initial, box_px, K_by_frame), T_target, atol=1e-3)
