"""No setting is silently ignored: each one changes the batch, loss, update or prediction, or is rejected."""

import hashlib
import inspect
import itertools
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import get_type_hints

import numpy as np
import pytest
import timm
import torch
import trimesh
from torch.utils._pytree import tree_leaves

from data_prep.sample import HandLabel
from data_prep.store.store import write_store
from data_prep.synthetic.generate import generate_store
from data_prep.synthetic.stream import RenderStream
from lcp_core.errors import InputError
from lcp_core.extensions.dinov2 import DINOV2_ENCODER
from lcp_core.geometry.camera import project_points
from lcp_lab import Estimator, ablate, train
from lcp_lab.training import batch_source
from lcp_lab.training.config import DetectorRecipe, Recipe
from lcp_lab.training.data_settings import STREAMS_WITHOUT_BACKGROUND_SAMPLES, find_settings_unused_by_data
from lcp_lab.training.recipes import RECIPES
from lcp_lab.training.run import RunDirectory
from lcp_lab.training.settings import (
    apply_overrides,
    find_changed_settings,
    find_unused_settings,
    flatten_settings,
    get_choices,
)
from lcp_lab.training.step import TrainStep

SHORT_RUN = {"pretrained": False, "batch_size": 4, "step_count": 2, "view.size_px": 64, "precision": "float32"}
SMALL_MODEL = {
    "model.encoder": "test_resnet",
    "model.dropped_blocks": 0,
    "model.stride": 8,
    "model.dim": 24,
    "model.head_count": 2,
    "model.feed_forward_dim": 16,
    "model.region_size": 2,
    "model.region_layers": 1,
}
SMALL_BUFFER = {"batch_size": 8, "echo_factor": 2, "buffer_size": 8, "patch_size_px": 64}
PROPOSED_VALUES = {
    "model.encoder": ["mobilenetv4_conv_small_035", "test_resnet", DINOV2_ENCODER],
    "model.hand_context_boxes": [("hand",)],
    "model.object_context_boxes": [("hand",)],
    "view.size_px": [96],
    "init_recipe": ["lcp-plus-tiny", "lcp-tiny"],
    "duration_minutes": [0.001],
    "max_gradient_norm": [1e-9],
    "micro_batch_size": [2, 1],
    "buffer_size": [2],
}
"""For the settings whose valid values do not follow from their type."""


@dataclass(frozen=True)
class Case:
    recipe_name: str
    store_task: str
    overrides: dict
    prefixes: tuple[str, ...] = ("",)
    """Only the settings that start with one of these are changed."""
    trained_names: tuple[str, ...] = ()
    """These are changed in a run from pretrained weights. An untrained model predicts no object pose, and boxes that
    cover the whole crop."""
    pretrained_name: str | None = None

    @property
    def recipe(self):
        return apply_overrides(RECIPES[self.recipe_name], SHORT_RUN | self.overrides).make_baseline()


CASES = {
    "hand-object": Case("lcp", "general", SMALL_MODEL, trained_names=("view.object_pose",), pretrained_name="lcp-tiny"),
    "two-hands": Case("lcp-two-hands", "two-hands", SMALL_MODEL | {"batch_size": 2}),
    "box-free": Case("lcp-box-free-tiny", "two-hands", SMALL_MODEL | {"batch_size": 2, "init_recipe": None}),
    "lcp-plus": Case(
        "lcp-plus-tiny",
        "wild",
        SMALL_MODEL | SMALL_BUFFER,
        trained_names=("view.object_pose", "model.hand_context_boxes", "model.masking"),
        pretrained_name="lcp-plus-tiny",
    ),
    "detector": Case("hand-detector", "wild", SMALL_BUFFER),
    # The remaining cases cover the settings that only some recipes of a family read.
    "stream": Case(
        "lcp-tiny",
        "general",
        SMALL_MODEL | {"stream": "classroom", "store_fraction": 0.5, "patch_size_px": 64},
        ("stream", "store_fraction", "patch_size_px"),
    ),
    "dinov2": Case(
        "lcp-plus-dino",
        "wild",
        SMALL_BUFFER | {"stream": None, "store_fraction": 0, "batch_size": 2, "step_count": 1, "pretrained": True},
        (
            "pretrained",
            "frozen",
            "model.adapter",
            "model.freeze",
            "model.shorten",
            "model.dropped",
            "model.balance",
            "model.refine",
        ),
    ),
    "frozen-hand": Case("your-object", "wild", SMALL_BUFFER | {"step_count": 1}, ("freeze_hand", "loss.")),
}


class EffectDetected(Exception):
    """Ends a run at its first difference from the unchanged run."""


@dataclass
class Trace:
    """The digests of a run's batches, losses, updates and prediction, compared with `expected` as they are added."""

    expected: list | None = None
    digests: list = field(default_factory=list)

    def add(self, stage, values):
        arrays = [x.detach().float().numpy() if isinstance(x, torch.Tensor) else x for x in tree_leaves(values)]
        self.digests.append((stage, hashlib.sha1(b"".join(np.asarray(x).tobytes() for x in arrays)).digest()))
        if self.expected is not None and self.digests != self.expected[: len(self.digests)]:
            raise EffectDetected(stage)


@pytest.fixture(scope="module")
def get_store(tmp_path_factory):
    """With seed 102, the wild store has samples with a hand and an object, with only an object, and with neither."""
    return cache(lambda task: generate_store(tmp_path_factory.mktemp(task), 12, 102, 96, task=task, workers=1))


@pytest.fixture
def trace_run(tmp_path, monkeypatch):
    """Return a function that calls `train` and returns the digests, or raises `EffectDetected`."""
    trace, run_indices = Trace(), itertools.count()
    create_model, update_parameters = timm.create_model, TrainStep.update_parameters
    accumulate_gradients = TrainStep.accumulate_gradients

    def create_model_offline(name, pretrained, **options):
        options |= {"layers": (1, 1, 1, 2)} if name == "test_resnet" else {}  # a last stage that can be shortened
        model = create_model(name, pretrained=False, **options)
        next(model.parameters()).data.add_(pretrained)
        return model

    def trace_batch(run_model):
        return lambda self, model, batch: trace.add("batch", batch) or run_model(self, model, batch)

    def trace_loss(self, source):
        trace.add("loss", sum((terms := accumulate_gradients(self, source)).values()))
        return terms

    def trace_update(self, learning_rate):
        update_parameters(self, learning_rate)
        trace.add("update", list(self.model.parameters()))

    monkeypatch.setattr("data_prep.loading.photometric.TABLE_SIZE", 64)  # the full tables take longer than a run
    monkeypatch.setattr(timm, "create_model", create_model_offline)
    for recipe_class in (Recipe, DetectorRecipe):
        monkeypatch.setattr(recipe_class, "run_model", trace_batch(recipe_class.run_model))
    monkeypatch.setattr(TrainStep, "accumulate_gradients", trace_loss)
    monkeypatch.setattr(TrainStep, "update_parameters", trace_update)

    def run(recipe, store, expected=None, predict=True, **arguments):
        trace.expected, trace.digests = expected, []
        weights = train(recipe, store, tmp_path / str(next(run_indices)), device="cpu", **arguments)
        if not predict:
            return trace.digests
        if isinstance(recipe, DetectorRecipe):
            trace.add("prediction", weights.network(torch.ones(1, 3, 64, 64)))
        else:
            estimator, sample = Estimator(weights), next(x for x in store if x.hands and (x.object or len(x.hands) > 1))
            result = estimator(sample.image, **estimator.arguments_from(sample))
            poses = [hand.joints_cam_m for hand in result.hands] + [result.object.T_cam_obj if result.object else 0]
            trace.add("prediction", poses)
        return trace.digests

    return run


def propose_values(recipe, name):
    """Return other values for the setting `name` of `recipe`, from its type."""
    section, _, key = name.rpartition(".")
    config = getattr(recipe, section) if section else recipe
    value, annotation = getattr(config, key), get_type_hints(type(config))[key]
    if name in PROPOSED_VALUES:
        values = PROPOSED_VALUES[name]
    elif choices := get_choices(annotation):
        values = choices
    elif annotation is bool:
        values = [not value]
    elif annotation in (int, int | None):
        values = [2 * value, value - 1] if value else [2, 1]
    elif annotation in (float, float | None):
        values = [0.9, 0.7, 3.0, value / 2]
    else:
        pytest.fail(f"add values for {name} to PROPOSED_VALUES")
    return [x for x in values if x != value]


def find_outcome(run, recipe, expected, name):
    """Return the first stage that a new value of `name` changes; else "ignored" if any is accepted, or "rejected"."""
    outcome = "rejected"
    for value in propose_values(recipe, name):
        try:
            run(expected, **{name: value})
            outcome = "ignored"
        except EffectDetected as effect:
            return str(effect)
        except InputError as error:
            print(f"rejected {name}={value}: {error}")
    return outcome


def find_outcomes(trace_run, recipe, store, names, **arguments):
    run = partial(trace_run, recipe, store, **arguments)
    expected = run()
    assert run() == expected  # otherwise any setting would seem to have an effect
    return {name: find_outcome(run, recipe, expected, name) for name in names}


@pytest.mark.parametrize("case_name", CASES)
def test_each_setting_has_effect_or_is_rejected(case_name, trace_run, get_store):
    case = CASES[case_name]
    recipe, store = case.recipe, get_store(case.store_task)
    names = [name for name in flatten_settings(recipe) if name.startswith(case.prefixes)]
    outcomes = find_outcomes(trace_run, recipe, store, [name for name in names if name not in case.trained_names])
    if case.pretrained_name:
        recipe = replace(RECIPES[case.pretrained_name], batch_size=8, step_count=1, learning_rate=1e-6)
        outcomes |= find_outcomes(trace_run, recipe, store, case.trained_names, init=case.pretrained_name)
    print(f"{case_name}: {len(outcomes)} settings, {dict(Counter(outcomes.values()))}")
    ignored_names = [name for name, outcome in outcomes.items() if outcome == "ignored"]
    assert not ignored_names, " ".join(ignored_names)


def test_shape_symmetries_change_batch_with_scans(trace_run, get_store, tmp_path_factory):
    ycb_directory = tmp_path_factory.mktemp("ycb")
    trimesh.creation.box([0.05, 0.09, 0.17]).export(ycb_directory / "004_sugar_box.glb")
    recipe = replace(CASES["lcp-plus"].recipe, stream="mixed", store_fraction=0.25)
    expected = trace_run(recipe, get_store("wild"), ycb=ycb_directory)
    with pytest.raises(EffectDetected, match="batch"):
        trace_run(recipe, get_store("wild"), expected, ycb=ycb_directory, shape_symmetries=True)


def test_run_options_have_their_own_effects(get_store, tmp_path, monkeypatch):
    """These arguments of `train` affect the speed or the run's files, and not the weights."""
    loader_options, compiled_modules, logs = [], [], []
    create_loader = batch_source.DataLoader

    def create_loader_without_workers(dataset, batch_sampler, **options):
        loader_options.append(options)
        return create_loader(dataset, batch_sampler=batch_sampler)

    monkeypatch.setattr(batch_source, "DataLoader", create_loader_without_workers)
    monkeypatch.setattr(torch, "compile", lambda module: compiled_modules.append(module) or module)
    recipe, store = CASES["hand-object"].recipe, get_store("general")
    options = {"workers": 3, "compile": True, "checkpoint_every": 1, "val": store, "on_log": logs.append}
    weights = train(recipe, store, tmp_path, device="cpu", **options)
    assert [x["num_workers"] for x in loader_options] == [3] and compiled_modules == [weights.model]
    assert [record["step"] for record in logs[-1]] == [1, 2] and "val_mpjpe_mm" in logs[-1][0]
    with pytest.raises(InputError, match="cuda:99"):
        train(recipe, store, tmp_path, device="cuda:99")

    tested_elsewhere = {"recipe", "data", "out", "init", "ycb", "backgrounds", "model", "loss", "processes", "settings"}
    assert set(inspect.signature(train).parameters) == {*options, "device", *tested_elsewhere}


@pytest.mark.parametrize("name", RECIPES)
def test_named_recipe_has_no_changed_settings(name):
    assert not find_changed_settings(RECIPES[name])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lcp-tiny --augment.illumination-std 0.9", "augment.illumination_std (--augment.illumination-std) would have"),
        ("lcp-tiny --window 4096", "buffer_size (--window) would have no effect: there is no echo buffer"),
        ("lcp-tiny --loss.handedness 1", "only the loss of LCP+ has this term"),
        ("lcp-plus-tiny --model.hand-context-boxes object", "has only the box that it predicts"),
        ("lcp-plus-dino --no-pretrained", "always has its pretrained weights"),
        ("lcp-plus-dino --shape-symmetries", "no YCB scans are given"),
        ("lcp --images 64 --epochs 2", "one length"),
    ],
)
def test_cli_rejects_flag_with_reason(arguments, message, run_cli, get_store, tmp_path):
    result = run_cli("train", *arguments.split(), "--data", get_store("general").path, "--out", tmp_path / "run")
    assert result.status == 1 and message in result.err and not (tmp_path / "run").exists()


def test_python_rejects_replaced_and_unknown_settings(get_store, tmp_path):
    recipe = CASES["hand-object"].recipe
    for changed_recipe, arguments, message in [
        (replace(recipe, augment=replace(recipe.augment, illumination_std=0.9)), {}, "illumination_std .* no effect"),
        (replace(RECIPES["lcp"], image_count=64), {}, "image_count .* no effect: epoch_count"),
        (Recipe(buffer_size=8), {}, "buffer_size .* no effect"),
        (recipe, {"model": recipe.build_model(False), "model.dim": 8}, "a custom model replaces"),
        (recipe, {"loss": dict, "loss.pose": 1}, "a custom loss replaces"),
        (recipe, {"learning_rat": 1}, "no setting learning_rat; did you mean learning_rate"),
        (recipe, {"steps": 1, "step_count": 2}, "given twice"),
        (recipe, {"optimizer": "sgd"}, "optimizer must be one of adamw, muon, not 'sgd'"),
        (recipe, {"model.masking": "values"}, "masking"),
    ]:
        with pytest.raises(InputError, match=message):
            train(changed_recipe, get_store("general"), tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


def test_init_without_matching_tensors_is_rejected(get_store, tmp_path):
    with pytest.raises(InputError, match="none of its tensors matches"):
        train(CASES["hand-object"].recipe, get_store("general"), tmp_path, init="hand-detector-dino")


def test_length_flag_replaces_recipe_length(run_cli, get_store, tmp_path):
    flags = [part for name, value in SMALL_MODEL.items() for part in (f"--{name.replace('_', '-')}", value)]
    flags += ["--data", get_store("general").path, "--no-pretrained", "--view.size-px", 64, "--batch", 16]
    assert run_cli("train", "lcp", "--images", 64, "--out", tmp_path, *flags).status == 0
    assert RunDirectory(tmp_path).read_log()[-1]["step"] == 4


def test_ablate_rejects_only_settings_unused_by_all_rows(get_store, tmp_path):
    recipe = apply_overrides(CASES["hand-object"].recipe, {"model.region_layers": 3, "model.masking": "product"})
    assert "model.masking" in find_unused_settings(apply_overrides(recipe, {"model.context_layers": 0}))
    arguments = recipe, get_store("general"), get_store("classroom"), tmp_path / "out"
    for settings, message in [
        ({"rows": ["baseline"]}, "model.masking .* no effect"),
        ({"window": 8}, "buffer_size .* no effect"),
        ({"seed": 0}, "--seeds"),
        ({"model.context_layers": 2}, "the rows set model.context_layers"),
    ]:
        with pytest.raises(InputError, match=message):
            ablate(*arguments, **settings)
    with pytest.raises(InputError, match="trains a detector"):
        ablate("hand-detector", *arguments[1:])
    assert not (tmp_path / "out").exists()
    assert len(ablate(*arguments, rows=["baseline", "lcp"], seeds=[0], step_count=1).runs) == 2


def write_modified_store(path, store, modify_sample):
    samples = [modify_sample(sample) for sample in store]
    manifest = replace(store.manifest, format_version=2, untrainable_hands=1)
    return write_store(path, manifest, store.objects, samples.__getitem__)


def keep_2d_joints(sample):
    hands = {side: HandLabel(joints_px=project_points(x.joints_cam_m, sample.K)) for side, x in sample.hands.items()}
    return replace(sample, hands=hands, object=None)


@pytest.mark.parametrize(
    ("modify_sample", "expected_names"),
    [
        (lambda sample: sample, {"augment.background_swap_probability"}),
        (keep_2d_joints, {"augment.hand_only_probability", "symmetries", "loss.keypoints_2d", "loss.joints"}),
        (lambda sample: replace(sample, hands={}), {"loss.pose", "loss.joints_2d", "loss.confidence"}),
    ],
    ids=["no-backgrounds", "2d-hands-only", "objects-only"],
)
def test_setting_unused_by_data_is_rejected(modify_sample, expected_names, trace_run, get_store, tmp_path_factory):
    store = write_modified_store(tmp_path_factory.mktemp("store"), get_store("general"), modify_sample)
    recipe = CASES["lcp-plus"].recipe
    unused_names = find_settings_unused_by_data(recipe, [store]).keys()
    assert expected_names <= unused_names
    changes = {name: 0.05 if "probability" in name else propose_values(recipe, name)[0] for name in unused_names}
    # The values that a recipe holds are accepted, and these have no effect.
    traces = [trace_run(x, store, predict=False) for x in (recipe, apply_overrides(recipe, changes))]
    expected, actual = ([digest for stage, digest in trace if stage != "batch"] for trace in traces)
    assert actual == expected
    for name in unused_names:
        with pytest.raises(InputError, match=f"{name} .* no effect: .*training"):
            trace_run(recipe, store, **{name: changes[name] or True})


def test_data_check_covers_all_stores_and_stream(get_store):
    recipe, name = CASES["lcp-plus"].recipe, "augment.background_swap_probability"
    assert not find_settings_unused_by_data(recipe, [get_store("general"), get_store("wild")])
    for stream_name in ("wild", *STREAMS_WITHOUT_BACKGROUND_SAMPLES):
        stream = RenderStream(stream_name, 0, 64)
        unused_settings = find_settings_unused_by_data(replace(recipe, stream=stream_name), [], stream)
        assert (name in unused_settings) == (stream_name != "wild")


def test_symmetries_without_symmetric_object_are_rejected(get_store, tmp_path):
    store = get_store("general")
    objects = {name: replace(x, symmetries=x.symmetries[:1]) for name, x in store.objects.items()}
    store = write_store(tmp_path / "store", store.manifest, objects, store.__getitem__)
    for run in (partial(train, "lcp", store), partial(ablate, "lcp", store, get_store("classroom"))):
        with pytest.raises(InputError, match="no object in the training data has symmetry transforms"):
            run(tmp_path / "run", symmetries=True)


@pytest.mark.parametrize(
    "ignored_setting",
    [{"shape_symmetries": True}, {"store_fraction": 0.5}, {"augment.background_swap_probability": 0.9}],
    ids=lambda setting: next(iter(setting)),
)
def test_run_resumes_after_ignored_setting_is_removed(ignored_setting, tmp_path, capsys):
    recipe = replace(CASES["lcp-plus"].recipe, stream="classroom", step_count=1)
    train(apply_overrides(recipe, ignored_setting), None, tmp_path, device="cpu")
    with pytest.raises(InputError, match="no effect"):
        train(recipe, None, tmp_path, device="cpu", **ignored_setting)
    train(recipe, None, tmp_path, device="cpu")
    assert "resumed at step 1" in capsys.readouterr().out
    with pytest.raises(InputError, match="holds another run"):
        train(recipe, None, tmp_path, device="cpu", seed=1)


def test_mano_flag_is_rejected_for_open_hand(run_cli, get_store, tmp_path, monkeypatch):
    data_flags = "--data", get_store("general").path
    commands = [
        ("train", "classroom", *data_flags),
        ("train", "lcp-plus-dino"),
        ("train", "classroom", "--stream", "classroom"),
        ("ablate", "classroom", *data_flags, "--test", get_store("classroom").path),
    ]
    for command in commands:
        result = run_cli(*command, "--out", tmp_path / "run", "--mano", tmp_path)
        assert result.status == 1 and "--mano has no effect" in result.err and not (tmp_path / "run").exists()
    monkeypatch.setenv("LCP_MANO", str(tmp_path))
    flags = "--no-pretrained", "--steps", 1, "--batch", 2, "--out", tmp_path / "run"
    assert run_cli(*commands[0], *flags).status == 0


@pytest.mark.parametrize("name", ["symmetries", "init_recipe", "frozen_stage_count", "freeze_hand"])
def test_detector_constants_are_not_settings(name):
    assert not getattr(RECIPES["hand-detector"], name)
    with pytest.raises(InputError, match=f"has no setting {name}"):
        apply_overrides(RECIPES["hand-detector"], {name: 1})
