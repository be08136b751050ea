from dataclasses import replace

import numpy as np
import pytest
import trimesh

from data_prep.own import object_from_mesh, write_samples
from data_prep.sample import HandLabel
from lcp_core.errors import InputError
from lcp_core.hand.joints import JOINTS_FROM_INTERHAND, JOINTS_FROM_MANO
from lcp_lab import evaluate


@pytest.fixture(scope="module")
def sample(store):
    return next(sample for sample in store if sample.object and "right" in sample.hands)


def replace_hand(sample, **changes):
    return replace(sample, hands={"right": replace(sample.hands["right"], **changes)})


def transform_joints(sample, transform, **changes):
    return replace_hand(sample, joints_cam_m=transform(sample.hands["right"].joints_cam_m), **changes)


def transform_object_pose(sample, transform):
    return replace(sample, object=replace(sample.object, T_cam_obj=transform(sample.object.T_cam_obj)))


def test_valid_labels_round_trip(store, tmp_path):
    custom_store = write_samples(tmp_path, iter(store), store.objects.values())
    assert len(custom_store) == 200 and list(custom_store.objects) == list(store.objects)
    for side, hand in store[199].hands.items():
        np.testing.assert_array_equal(custom_store[199].hands[side].joints_cam_m, hand.joints_cam_m)
    custom_store.require_full_labels()


def test_joints_only_store_can_be_scored_but_lacks_full_labels(sample, estimator, tmp_path):
    hands = {"right": HandLabel(sample.hands["right"].joints_cam_m.tolist())}
    custom_store = write_samples(tmp_path / "own", [replace(sample, hands=hands, object=None)])
    scores = evaluate(custom_store, estimator.weights)
    assert scores["data"] == "own" and scores["mpjpe_mm"] > 0 and scores["mpvpe_mm"] is None
    with pytest.raises(InputError, match="not trained on"):
        custom_store.require_full_labels()


NO_POSE = {"pose_rad": None, "shape": None}
# Maps the expected error message to a function that makes the sample `s` invalid.
INVALID_SAMPLE_FACTORIES = {
    "joints in meters": lambda s: transform_joints(s, lambda x: 1000 * x),
    "OpenGL": lambda s: transform_joints(s, lambda x: x * [1, -1, -1]),
    "wrist-relative": lambda s: transform_joints(s, lambda x: x - x[0]),
    "far outside the image": lambda s: transform_joints(s, lambda x: x + np.array([3, 0, 0])),
    "mirror image": lambda s: transform_joints(s, lambda x: (x - x.mean(0)) * [1, -1, 1] + x.mean(0)),
    "in MANO's order": lambda s: transform_joints(s, lambda x: x[np.argsort(JOINTS_FROM_MANO)], **NO_POSE),
    "in InterHand2.6M's order": lambda s: transform_joints(
        s, lambda x: x[np.argsort(JOINTS_FROM_INTERHAND)], **NO_POSE
    ),
    "21 × 3 finite": lambda s: transform_joints(s, np.transpose),
    "first row of pose_rad": lambda s: replace_hand(s, pose_rad=s.hands["right"].pose_rad * ([[0]] + [[1]] * 15)),
    "full axis-angles": lambda s: replace_hand(s, pose_rad=np.degrees(s.hands["right"].pose_rad)),
    "both pose_rad and shape": lambda s: replace_hand(s, shape=None),
    "outside its box": lambda s: replace_hand(s, box_px=[0, 0, 5, 5]),
    "from those of its pose": lambda s: replace(s, hands={"left": s.hands["right"]}),
    "unknown side 'Right'": lambda s: replace(s, hands={"Right": s.hands["right"]}),
    "K must be": lambda s: replace(s, K=s.K.T),
    "uint8": lambda s: replace(s, image=s.image / 255),
    "position in meters": lambda s: transform_object_pose(s, lambda T: T * ([[1, 1, 1, 1000]] * 3 + [[1] * 4])),
    "with a rotation R": lambda s: transform_object_pose(s, lambda T: T * [-1, 1, 1, 1]),
    "translation_m .* in meters": lambda s: replace_hand(s, translation_m=1000 * s.hands["right"].joints_cam_m[0]),
    "vertices_cam_m .* in meters": lambda s: replace_hand(s, vertices_cam_m=1000 * s.hands["right"].joints_cam_m),
    "parts must be 192 × 192": lambda s: replace(s, parts=s.parts[::2, ::2]),
    "values of `Part`": lambda s: replace(s, parts=255 * (s.parts > 0)),
    "names to integers": lambda s: replace(s, ids={"sequence": "a"}),
    "sample 0 has the same source": lambda s: s,
    "unknown object 'cup'": lambda s: replace(s, object=replace(s.object, name="cup")),
}


@pytest.mark.parametrize("expected_message", INVALID_SAMPLE_FACTORIES)
def test_invalid_sample_is_reported_and_nothing_is_written(expected_message, sample, store, tmp_path):
    with pytest.raises(InputError, match=rf"sample 1 \({sample.source}\): .*{expected_message}"):
        write_samples(
            tmp_path / "own", [sample, INVALID_SAMPLE_FACTORIES[expected_message](sample)], store.objects.values()
        )
    assert not any(tmp_path.iterdir())


def test_millimeter_mesh_and_nonempty_directory_are_rejected(sample, tmp_path):
    trimesh.creation.box((30, 40, 120)).export(tmp_path / "brick.ply")
    assert object_from_mesh("brick", tmp_path / "brick.ply", 0.001).diameter_m == pytest.approx(0.13)
    with pytest.raises(InputError, match="brick is 130 m across"):
        write_samples(tmp_path / "own", [sample], [object_from_mesh("brick", tmp_path / "brick.ply")])
    with pytest.raises(InputError, match="not empty"):
        write_samples(tmp_path, [sample])
