"""Attention fractions and occlusion sensitivity."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from data_prep.sample import Part
from lcp_lab import Estimator
from lcp_lab.analysis.context import (
    build_occlusion_conditions,
    compute_attention_fractions,
    inpaint_region,
    measure_attention_fractions,
    occlude_distant_forearm,
    sample_background_patch,
)


def test_uniform_attention_matches_uniform_baseline(three_grasps, classroom_estimator):
    uniform_estimator = Estimator(copy.deepcopy(classroom_estimator.weights))
    query = uniform_estimator.weights.model.branches["hand"].context_layers[0].cross_attention.query
    torch.nn.init.zeros_(query.weight), torch.nn.init.zeros_(query.bias)
    fractions = measure_attention_fractions(uniform_estimator, three_grasps)
    for attention, uniform, _ in fractions.values():
        assert attention == pytest.approx(uniform, abs=1e-5) and uniform.sum(1) == pytest.approx(1)
    assert (
        fractions["object"].uniform[:, 2] > fractions["hand"].uniform[:, 2]
    ).all()  # the mask leaves less background


def test_mean_map_baseline_separates_fixed_from_tracking_attention():
    left, right, attention_mask = [[1.0, 0]], [[0, 1.0]], np.ones((2, 1, 2), bool)
    hand_left, hand_right = ([hand, [[0, 0]], [[0, 0]], rest] for hand, rest in ((left, right), (right, left)))
    fixed_fractions = compute_attention_fractions(
        np.array([left, left]), attention_mask, np.array([hand_left, hand_left])
    )
    tracking_fractions = compute_attention_fractions(
        np.array([left, right]), attention_mask, np.array([hand_left, hand_right])
    )
    assert np.array(fixed_fractions)[:, 0, 0] == pytest.approx([1, 0.5, 1], abs=1e-6)
    assert np.array(tracking_fractions)[:, 0, 0] == pytest.approx([1, 0.5, 0], abs=1e-6)


def test_forearm_is_occluded_only_beyond_margin(three_grasps, classroom_estimator):
    def find_changed_pixels(cells):
        occluded_samples = occlude_distant_forearm(three_grasps, classroom_estimator, cells).samples
        return np.array(
            [(new.image != old.image).any(2) for new, old in zip(occluded_samples, three_grasps.samples, strict=True)]
        )

    near, far, forearm = (
        find_changed_pixels(0),
        find_changed_pixels(1),
        np.array([sample.parts == Part.FOREARM for sample in three_grasps.samples]),
    )
    assert 0 < (far & forearm).sum() < (near & forearm).sum() and not find_changed_pixels(12).any()
    x1, y1, x2, y2 = classroom_estimator.arguments_from(three_grasps.samples[1])["hand_box"].round().astype(int)
    assert not far[1, y1:y2, x1:x2].any()


def test_conditions_omit_unlabeled_part(three_grasps):
    unmasked_grasps = replace(three_grasps, samples=[replace(sample, parts=None) for sample in three_grasps.samples])
    assert list(build_occlusion_conditions(unmasked_grasps)) == ["object", "object control"]


def test_inpainting_removes_only_selected_part():
    parts = np.zeros((128, 128), np.uint8)
    parts[40:80, 30:60], parts[50:70, 60:] = Part.RIGHT_HAND, Part.FOREARM
    image = np.where(parts[..., None] > 0, (230, 170, 140), (20, 90, 40)).astype(np.uint8)
    inpainted_image = inpaint_region(image, parts, parts == Part.FOREARM).astype(int)
    assert (inpainted_image[parts == Part.RIGHT_HAND] == (230, 170, 140)).all()
    assert np.abs(inpainted_image[parts != Part.RIGHT_HAND] - (20, 90, 40)).max() <= 8


def test_control_occludes_equal_background_area(three_grasps):
    conditions = build_occlusion_conditions(three_grasps)
    versions = three_grasps.samples, conditions["object"].samples, conditions["object control"].samples
    for sample, occluded_sample, control in zip(*versions, strict=True):
        area = int((sample.parts == Part.OBJECT).sum())
        patch = sample_background_patch(sample.parts, area, np.random.default_rng(0))
        assert patch.sum() == area and (sample.parts[patch] == Part.BACKGROUND).all()
        assert set(sample.parts[(control.image != sample.image).any(2)]) == {Part.BACKGROUND}
        assert set(sample.parts[(occluded_sample.image != sample.image).any(2)]) == {Part.BACKGROUND, Part.OBJECT}
