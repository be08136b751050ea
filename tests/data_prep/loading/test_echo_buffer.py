import numpy as np
import pytest
import torch

from data_prep.sample import Part
from lcp_core.extensions.lcp_plus import MAX_OBJECT_CLASSES
from lcp_core.geometry.camera import project_points, transform_points
from lcp_core.geometry.pnp import solve_pnp
from lcp_core.hand.open_hand import open_hand
from tests.echo_batches import SAMPLE_COUNT, make_echo_batch


@pytest.mark.parametrize("mirror_probability", [0, 1])
def test_hand_targets_match_segmentation_and_pose(mirror_probability, store):
    targets = make_echo_batch(store, stride=2, mirror_probability=mirror_probability).targets
    classes, object_names = targets.class_targets, sorted(store.objects)
    assert classes.hand_class.tolist() == [mirror_probability] * SAMPLE_COUNT
    is_on_hand = []
    for index, sample in enumerate(store[:SAMPLE_COUNT]):
        (hand,), joints_px = sample.hands.values(), targets.joints_px[index].double().numpy()
        column, row = (joints_px[hand.visible][1:] / 2).astype(int).T
        is_on_hand += (classes.segmentation[index, row, column] == int(Part.RIGHT_HAND)).tolist()
        expected_class = object_names.index(sample.object.name) if sample.object else MAX_OBJECT_CLASSES
        assert classes.object_class[index] == expected_class
        if not mirror_probability:  # the crop's camera faces the hand, so the projection is nearly orthographic
            joints_m = open_hand()(targets.rotations[index], targets.shape[index]).joints_m.numpy()[:, :2]
            centered_m, centered_px = joints_m - joints_m.mean(0), joints_px - joints_px.mean(0)
            assert np.corrcoef(centered_m.ravel(), centered_px.ravel())[0, 1] > 0.95
    assert np.mean(is_on_hand) > 0.85


def test_chiral_objects_have_no_pose_target_in_reflected_crops(store):
    is_left = torch.tensor(["left" in sample.hands for sample in store[:SAMPLE_COUNT]])
    targets = make_echo_batch(store, chiral_objects=True, object_only_probability=1, mirror_probability=0.5).targets
    has_object = targets.has_object
    assert (has_object & is_left).any() and (has_object & ~is_left).any()
    assert not (has_object & is_left & targets.class_targets.is_hand_class("right")).any()
    assert not (has_object & ~is_left & targets.class_targets.is_hand_class("left")).any()
    achiral, chiral = (make_echo_batch(store, chiral_objects=value).targets.has_object for value in (False, True))
    assert (achiral & is_left).any() and chiral.tolist() == (achiral & ~is_left).tolist()


@pytest.mark.parametrize("mirror_probability", [0, 1])
def test_object_coordinates_match_keypoints(mirror_probability, store):
    """For either side, mirrored or not, the pose from the keypoints projects each cell's 3D point to that cell."""
    targets = make_echo_batch(store, mirror_probability=mirror_probability).targets
    (_, coordinates, box_transforms), object_names = targets.dense_targets, sorted(store.objects)
    K, errors_px = np.array([[400, 0, 79.5], [0, 400, 79.5], [0, 0, 1]]), []
    for index in np.flatnonzero(targets.has_object):
        keypoints_m = store.objects[object_names[targets.class_targets.object_class[index]]].keypoints_m
        cells = np.flatnonzero(coordinates[index, :, 3])
        points_box = (coordinates[index] @ box_transforms[index, 0].T).numpy()[cells]
        points_m = keypoints_m[20] + points_box * (keypoints_m[7] - keypoints_m[20])
        T_cam_obj = solve_pnp(keypoints_m, targets.keypoints_px[index, 0].numpy(), K, 40)
        projected_px = project_points(transform_points(T_cam_obj, points_m), K)
        centers_px = 8 * np.column_stack([cells % 20, cells // 20]) + 3.5
        errors_px.append(np.median(np.linalg.norm(projected_px - centers_px, axis=1)))
    assert len(errors_px) > 10 and np.median(errors_px) < 3
