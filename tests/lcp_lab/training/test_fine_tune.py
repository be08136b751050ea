"""Initialization from a weights file, and the recipe your-object."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from data_prep.synthetic.generate import generate_store
from data_prep.synthetic.own_objects import OwnObject
from lcp_core.errors import InputError
from lcp_core.hand.open_hand import open_hand
from lcp_lab import Estimator, train
from lcp_lab.inference.weights.catalog import get_pretrained_path
from lcp_lab.inference.weights.io import Weights
from lcp_lab.inference.weights.state_dict import get_unique_state_dict
from lcp_lab.training.fine_tune import reassign_object_classes
from lcp_lab.training.init_weights import initialize_model
from lcp_lab.training.recipes import FINE_TUNING_BASE, RECIPES
from tests.bricks import make_brick, save_mesh

BASE_PATH = get_pretrained_path(FINE_TUNING_BASE)


def test_init_accepts_other_size_objects_and_hand_model(paper_estimator, tmp_path, capsys):
    replace(paper_estimator.weights, hand_fingerprint="another hand").save(init_path := tmp_path / "init.safetensors")
    stores = [generate_store(tmp_path / name, 6, 0, size, (name,)) for name, size in (("can", 64), ("mug", 80))]
    settings = {"model.region_layers": 4, "view.size_px": 96, "step_count": 1, "batch_size": 12, "learning_rate": 0}
    weights = train("lcp-tiny", stores, tmp_path / "run", init=init_path, **settings)
    names = [f"branches.{branch}.{name}.*" for branch in ("hand", "object") for name in ("heads.4", "region_layers.3")]
    assert f"not loaded: {', '.join(names)}\n" in capsys.readouterr().out
    assert list(weights.objects) == ["can", "mug"] and weights.hand_fingerprint == open_hand().fingerprint
    state = get_unique_state_dict(weights.model)
    assert all(torch.equal(state[name], tensor) for name, tensor in paper_estimator.weights.model.named_parameters())


def test_your_object_keeps_hand_and_frozen_stages(tmp_path, monkeypatch):
    brick = OwnObject(save_mesh(make_brick(), tmp_path / "mesh/brick.obj"), "brick", "mm")
    store = generate_store(tmp_path / "store", 40, 7, 96, [brick], workers=1)
    monkeypatch.setattr("socket.socket", lambda *_: pytest.fail("fine-tuning opened a connection"))
    train("your-object", store, tmp_path / "run", step_count=2, batch_size=4, device="cpu")
    base_weights, tuned_weights = Weights.load(BASE_PATH), Weights.load(tmp_path / "run/weights.safetensors")
    assert list(tuned_weights.objects) == ["brick"] and tuned_weights.view == base_weights.view

    object_backbone = tuned_weights.model.backbone.object_backbone
    old, new = base_weights.model.backbone.state_dict(), object_backbone.state_dict()
    stages = {name.split(".")[2] for name in old if ".stages." in name and not torch.equal(old[name], new[name])}
    assert stages == {"2", "3"}
    assert max((old[name] - tensor).abs().max() for name, tensor in object_backbone.named_parameters()) < 0.02
    old, parameters = base_weights.model.branches.state_dict(), tuned_weights.model.branches.named_parameters()
    assert max((old[name] - tensor).abs().max() for name, tensor in parameters if "classifier" not in name) < 0.02

    image = next(sample.image for sample in store if sample.hands)
    (expected,), (actual,) = (
        Estimator(weights)(image, (10, 10, 86, 86)).hands for weights in (base_weights, tuned_weights)
    )
    assert np.array_equal(expected.joints_cam_m, actual.joints_cam_m) and expected.score == actual.score
    attention = Estimator(tuned_weights)(
        image, (10, 10, 86, 86), "left", "brick", (20, 20, 70, 70), attention=True
    ).attention
    assert np.linalg.det(attention["hand"][0].H_photo_map) < 0 < np.linalg.det(attention["object"][0].H_photo_map)

    other_store = generate_store(tmp_path / "other", 1, objects=[OwnObject("box:2x3x4", "brick", "cm")], workers=1)
    with pytest.raises(InputError, match="different objects named brick"):
        train("your-object", [store, other_store], tmp_path / "mixed")


def test_your_object_initializes_from_base_or_previous_fine_tune(tmp_path):
    base_weights, recipe = Weights.load(BASE_PATH), RECIPES["your-object"]
    images = torch.rand(2, 3, 128, 128, generator=torch.Generator().manual_seed(0))
    first_model, report = initialize_model(recipe, None, BASE_PATH, False, base_weights.objects)
    assert "not " not in report
    with torch.no_grad():
        actual, expected = first_model.eval()(images), base_weights.model(images)
        for branch in ("hand", "object"):
            torch.testing.assert_close(actual[branch].points_px, expected[branch].points_px, atol=0.01, rtol=0)
        for module in (first_model.backbone.object_backbone, first_model.branches["object"].context_layers):
            next(module.parameters()).add_(1)
    replace(base_weights, model=first_model).save(path := tmp_path / "first.safetensors")
    second_model, report = initialize_model(recipe, None, path, False, base_weights.objects)
    assert "not " not in report
    torch.testing.assert_close(second_model.state_dict(), first_model.state_dict())
    for layer_count in (1, 3):
        other_recipe = replace(recipe, model=replace(recipe.model, region_layers=layer_count))
        with pytest.raises(InputError, match="the hand cannot be frozen"):
            initialize_model(other_recipe, None, BASE_PATH, False)


def test_reassign_object_classes_moves_rows_by_name():
    model = Weights.load(BASE_PATH).model
    rows = model.branches["object"].heads[0].classifier.weight[0]
    old_rows = rows.detach().clone()
    reassign_object_classes(model, ["can", "banana", "mug"], ["mug", "awl"])
    for index, expected in {0: old_rows[:3].mean(0), 1: old_rows[2], 2: old_rows[31], 32: old_rows[32]}.items():
        assert torch.equal(rows[index], expected)
