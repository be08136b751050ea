"""Side-by-side comparison of methods, from estimators and from NPZ files."""

import numpy as np
import pytest

from lcp_core.errors import InputError
from lcp_lab.analysis.comparison import Comparison, select_most_occluded
from lcp_lab.analysis.grasp_set import get_single_hand
from lcp_lab.evaluation.predictions import Predictions


@pytest.fixture
def target_arrays(three_grasps):
    """The arrays of a perfect external method that puts the wrist at the origin."""
    joints_m = np.array([get_single_hand(sample)[1].joints_cam_m for sample in three_grasps.samples])
    hands = [three_grasps.build_target_meshes(sample)[0] for sample in three_grasps.samples]
    return {
        "source": [sample.source for sample in three_grasps.samples],
        "joints_cam_m": joints_m - joints_m[:, :1],
        "vertices_cam_m": np.array([hand.vertices_cam_m for hand in hands]) - joints_m[:, :1],
        "faces": hands[0].faces,
        "T_cam_obj": np.array([sample.object.T_cam_obj for sample in three_grasps.samples]),
    }


def test_select_most_occluded_takes_one_sample_per_object_first(grasps):
    for sample in (selected_samples := select_most_occluded(grasps, 3).samples):
        same_object = [other for other in grasps.samples if other.object.name == sample.object.name]
        assert grasps.compute_occlusion(sample) == max(map(grasps.compute_occlusion, same_object))
    assert len({sample.object.name for sample in selected_samples}) == 3


def test_reordered_targets_render_as_ground_truth(three_grasps, target_arrays, tmp_path):
    np.savez(tmp_path / "ihr münd.npz", **{k: v if k == "faces" else v[:0:-1] for k, v in target_arrays.items()})
    comparison = Comparison(three_grasps, {"$x_{1$ <b>": tmp_path / "ihr münd.npz"})
    figure = comparison.plot_grid()
    figure.draw_without_rendering()
    tiles = np.reshape(figure.axes, (3, 3))
    assert [axes.get_xlabel() for axes in tiles[:, 1]] == ["no prediction", *["hand 0 mm, object 0 mm"] * 2]
    for _, predicted, target in tiles[1:]:
        assert (predicted.images[0].get_array() != target.images[0].get_array()).mean() < 0.001
    assert comparison.plot_3d(1).data[2].name == "&#36;x_{1&#36; &lt;b&gt;: right hand"


def test_saved_predictions_match_estimator_errors(three_grasps, classroom_estimator, tmp_path):
    Predictions.of(classroom_estimator, three_grasps).save(tmp_path / "ours.npz")
    comparison = Comparison(three_grasps, {"saved": tmp_path / "ours.npz"})
    captions = [comparison.get_meshes_and_caption("saved", sample)[1] for sample in three_grasps.samples]
    assert [float(text.split()[1]) for text in captions] == pytest.approx(
        three_grasps.compute_mpjpe_mm(classroom_estimator), abs=0.5
    )


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("vertices_cam_m", lambda x: 1000 * x, "meters"),
        ("joints_cam_m", lambda x: x[:, :16], "3 × 21 × 3"),
        ("joints_cam_m", lambda x: x * np.nan, "not finite"),
        ("T_cam_obj", lambda x: x * [1, 1, 1, 1000], "meters"),
        ("faces", lambda x: x + 1, "zero-based"),
        ("faces", None, "lacks faces"),
        ("source", lambda x: [x[0]] * 3, "twice"),
        ("source", lambda x: np.array(x, object), "pickled"),
    ],
)
def test_invalid_array_error_names_file(three_grasps, target_arrays, tmp_path, key, change, message):
    value = target_arrays.pop(key)
    np.savez(tmp_path / "external.npz", **target_arrays, **({key: change(value)} if change else {}))
    with pytest.raises(InputError, match=rf"external\.npz.*{message}"):
        Comparison(three_grasps, {"other": tmp_path / "external.npz"})


@pytest.mark.parametrize("content", [b"", b"hello", b"PK\x03\x04 cut short"])
def test_non_npz_error_names_file(tmp_path, content):
    (tmp_path / "external.npz").write_bytes(content)
    with pytest.raises(InputError, match=r"external\.npz"):
        Predictions.load(tmp_path / "external.npz")


def test_predictions_for_other_samples_are_rejected(three_grasps, target_arrays, tmp_path):
    np.savez(tmp_path / "external.npz", **target_arrays | {"source": ["a.jpg", "b.jpg", "c.jpg"]})
    with pytest.raises(InputError, match=r"'a\.jpg'.*'classroom/101/0'"):
        Comparison(three_grasps, {"external": tmp_path / "external.npz"})
