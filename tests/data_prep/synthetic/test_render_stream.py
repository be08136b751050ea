"""Streamed renders, their mixture with stores, YCB scans and whole scenes."""

import numpy as np
import pytest
import trimesh

from data_prep.loading.mixture import StreamMixture
from data_prep.sample import Part
from data_prep.synthetic.stream import RenderStream
from data_prep.synthetic.tasks.whole_scene import render_whole_scene
from data_prep.synthetic.ycb_objects import build_simple_solid, prepare_scan
from lcp_core.geometry.camera import project_points


def test_stream_sample_depends_only_on_index_and_seed(store):
    first, second = RenderStream("general", 77, 192), RenderStream("general", 77, 192)
    images = [first[index].image for index in (5, 0)]
    assert np.array_equal(second[0].image, images[1]) and np.array_equal(second[5].image, images[0])
    assert not np.array_equal(RenderStream("general", 78, 192)[0].image, images[1])
    assert not np.allclose(first[0].K, store[0].K)


def test_mixture_takes_store_fraction_without_repeats(store):
    mixture = StreamMixture(RenderStream("general", 0, 32), [store], 0.25, seed=0)
    sources = [mixture[index].source for index in range(40)]
    assert len(set(sources)) == 40 and sum(source.startswith("synthetic/77/") for source in sources) == 10


def test_simple_solid_of_cylinder_has_same_volume(tmp_path):
    trimesh.creation.cylinder(0.034, 0.1, 64).export(path := tmp_path / "can.glb")
    solid = build_simple_solid(prepare_scan("005_tomato_soup_can", path))
    assert trimesh.Trimesh(solid.vertices_m, solid.faces).volume == pytest.approx(np.pi * 0.034**2 * 0.1, rel=0.05)


def test_whole_scenes_have_small_labeled_hands_or_none():
    samples = [render_whole_scene(0, 4 * index, 160) for index in range(30)]
    with_hand = [sample for sample in samples if sample.hands]
    assert 18 <= len(with_hand) < 30
    for sample in with_hand:
        ((side, hand),) = sample.hands.items()
        joints_px = project_points(hand.joints_cam_m, sample.K)
        hand_px = np.argwhere(sample.parts == Part.from_side(side))[:, ::-1]
        assert np.ptp(joints_px, axis=0).max() < 0.6 * 160
        assert (hand_px > joints_px.min(0) - 16).all() and (hand_px < joints_px.max(0) + 16).all() and len(hand_px)
    body_areas, hand_areas = np.array([[(x.parts == 3).sum(), np.isin(x.parts, (1, 2)).sum()] for x in with_hand]).T
    assert np.median(body_areas / hand_areas) > 4
