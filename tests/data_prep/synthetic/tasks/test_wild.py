from collections import Counter

import numpy as np
import pytest
from scipy.ndimage import binary_dilation

from data_prep.render import Rasterizer, RenderMesh
from data_prep.sample import Part
from data_prep.synthetic.objects.catalog import get_builtin_object
from data_prep.synthetic.tasks.wild import VIEWS_PER_POSE, render_wild_sample
from lcp_core.geometry.camera import transform_points
from lcp_core.hand.open_hand import open_hand

SIZE_PX = 64


@pytest.fixture(scope="module")
def samples():
    """Return the first view of each of 100 poses."""
    return [render_wild_sample(3, VIEWS_PER_POSE * n, SIZE_PX) for n in range(100)]


def get_content_type(sample):
    if sample.object:
        return "hand and object" if sample.hands else "object only"
    return "hand" if sample.hands else "empty"


def test_sample_depends_only_on_seed_and_index(samples):
    render_wild_sample(4, 8, SIZE_PX)
    assert np.array_equal(render_wild_sample(3, 8, SIZE_PX).image, samples[2].image)
    assert not any(
        np.array_equal(render_wild_sample(*key, SIZE_PX).image, samples[2].image) for key in [(4, 8), (3, 9)]
    )


def test_content_frequencies_match_probabilities(samples):
    counts = Counter(map(get_content_type, samples))
    for content_type, probability in {
        "hand and object": 0.36,
        "hand": 0.48,
        "object only": 0.04,
        "empty": 0.12,
    }.items():
        assert counts[content_type] and abs(counts[content_type] - 100 * probability) < 3 * np.sqrt(
            100 * probability * (1 - probability)
        )
    assert min(Counter(side for sample in samples for side in sample.hands).values()) > 25
    assert sum((sample.parts == Part.OTHER_HAND).any() for sample in samples) > 10
    assert sum((sample.parts == Part.UNNAMED_OBJECT).any() for sample in samples) > 15


def test_fine_tuning_samples_mostly_contain_object():
    counts = Counter(
        get_content_type(render_wild_sample(3, VIEWS_PER_POSE * n, 32, ("can",), fine_tuning=True)) for n in range(50)
    )
    assert counts["hand and object"] + counts["object only"] >= 35 and counts["object only"] and counts["hand"]


def test_part_masks_match_label_silhouettes(samples):
    models = {side: open_hand(side) for side in ("right", "left")}
    for sample in samples:
        meshes = {}
        for side, hand in sample.hands.items():
            vertices, joints = (x.numpy() + hand.joints_cam_m[0] for x in models[side].pose(hand.pose_rad, hand.shape))
            np.testing.assert_allclose(joints, hand.joints_cam_m, atol=1e-5)
            meshes[Part.from_side(side)] = vertices, models[side].faces.numpy()
        if sample.object:
            rigid_object = get_builtin_object(sample.object.name).object
            assert np.linalg.det(sample.object.T_cam_obj) == pytest.approx(1)
            meshes[Part.OBJECT] = transform_points(sample.object.T_cam_obj, rigid_object.vertices_m), rigid_object.faces
        for part in (Part.RIGHT_HAND, Part.LEFT_HAND, Part.OBJECT):
            part_mask = sample.parts == part
            assert part_mask.any() == (part in meshes)
            if part in meshes:
                vertices, faces = meshes[part]
                two_sided_mesh = RenderMesh(vertices, np.vstack([faces, faces[:, ::-1]]), np.ones(3))
                silhouette = np.isfinite(Rasterizer(sample.K, SIZE_PX, SIZE_PX).render_depth([two_sided_mesh]))
                allowed_region = silhouette if part == Part.OBJECT else binary_dilation(silhouette, iterations=3)
                assert allowed_region[part_mask].mean() > 0.99
                assert part_mask[silhouette].mean() > 0.15
