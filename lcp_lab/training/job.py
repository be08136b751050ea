"""A training job: the validated arguments of `lcp_lab.train`, and the components that one process builds from them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from data_prep.loading.mixture import SampleSource, StreamMixture
from data_prep.store.sample_set import SampleSet
from data_prep.store.store import Store
from data_prep.synthetic.stream import RenderStream
from lcp_core.errors import InputError
from lcp_core.hand.joints import Side
from lcp_core.hand.lookup import hand_models, require_same_hand_model
from lcp_core.hand.model import HandModel
from lcp_core.hand.open_hand import open_hand
from lcp_core.objects import RigidObject
from lcp_lab.inference.weights.io import read_weights_file
from lcp_lab.inference.weights.training_samples import decode_training_samples, get_training_samples
from lcp_lab.training.averaging import WeightAverage
from lcp_lab.training.batch_source import BatchSource, build_batch_source
from lcp_lab.training.config import AnyRecipe
from lcp_lab.training.data_settings import find_settings_unused_by_data
from lcp_lab.training.distributed import DistributedContext
from lcp_lab.training.fine_tune import freeze_parameters
from lcp_lab.training.fingerprints import compute_fingerprint
from lcp_lab.training.run import RunDirectory, TrainingState
from lcp_lab.training.settings import find_unused_settings
from lcp_lab.training.step import CudaGraphTrainStep, LossFunction, TrainStep

TWO_HAND_PROBE_COUNT = 200
"""How many samples of each store are checked for both hands before a two-hand run starts."""


@dataclass(frozen=True)
class TrainingData:
    sources: Sequence[SampleSource]
    hand_models: dict[Side, HandModel]
    object_names: list[str]


@dataclass(frozen=True)
class TrainingComponents:
    batch_source: BatchSource
    train_step: TrainStep
    average: WeightAverage | None
    state: TrainingState


@dataclass(frozen=True)
class TrainingJob:
    """The arguments of `lcp_lab.train`. It is pickled for each process of a distributed run."""

    recipe: AnyRecipe
    stores: list[Store]
    run: RunDirectory
    stream: RenderStream | None = None
    validation_store: Store | None = None
    init_path: Path | None = None
    custom_model: nn.Module | None = None
    custom_loss: LossFunction | None = None
    checkpoint_interval: int = 500
    device: str | None = None
    worker_count: int | None = None
    compile: bool = False
    names_unused_by_arguments: tuple[str, ...] = ()
    """The settings from `find_settings_unused_by_arguments`."""

    def find_unused_names(self) -> set[str]:
        """Return the settings that have no effect on this job, and so may differ when the run resumes."""
        unused_by_data = find_settings_unused_by_data(self.recipe, self.stores, self.stream)
        return {*find_unused_settings(self.recipe), *self.names_unused_by_arguments, *unused_by_data}

    def get_settings(self) -> dict[str, Any]:
        """Return everything that determines the result, and so must be unchanged when the run resumes."""
        data = {str(index): asdict(store.manifest) for index, store in enumerate(self.stores)}
        data |= {"stream": self.stream.origin} if self.stream else {}
        inputs = {"init": self.init_path, "custom_model": self.custom_model, "custom_loss": self.custom_loss}
        return asdict(self.recipe) | {"data": data} | {name: compute_fingerprint(x) for name, x in inputs.items()}

    def collect_training_samples(self, model: nn.Module) -> SampleSet:
        """Return the samples of the stores, and those that `model` and the initial weights were already trained on.

        A stream adds none, since no store has its seeds.
        """
        samples = SampleSet.from_stores(self.stores) | get_training_samples(model)
        return samples | decode_training_samples(read_weights_file(self.init_path)[1]) if self.init_path else samples

    def open_data(self) -> TrainingData:
        """Validate the stores and the stream against the recipe and each other, and load their hand models."""
        recipe, all_stores = self.recipe, [*self.stores, *filter(None, [self.validation_store])]
        if not recipe.supports_partial_labels:
            for store in self.stores:
                store.require_full_labels()
        fingerprints: dict[Any, str] = {"the stream": open_hand().fingerprint} if self.stream else {}
        fingerprints |= {store.path: store.manifest.hand_fingerprint for store in all_stores}
        require_same_hand_model(fingerprints)
        if recipe.loading_path == "two-hand-crop":
            for store in all_stores:
                for index in range(0, len(store), 1 + len(store) // TWO_HAND_PROBE_COUNT):
                    recipe.view.compute_two_hand_box_points(store[index])  # raises if a hand is missing
        object_names = collect_object_names(self.stores, self.stream)
        sources: Sequence[SampleSource] = self.stores
        if self.stream:
            sources = [StreamMixture(self.stream, self.stores, recipe.store_fraction, recipe.seed)]
        source_name, fingerprint = next(iter(fingerprints.items()))
        return TrainingData(sources, hand_models(fingerprint, source_name), object_names)

    def build_components(self, model: nn.Module, data: TrainingData, context: DistributedContext) -> TrainingComponents:
        """Build this process's batch source, train step and moving average for the initialized `model`."""
        recipe, hand_model = self.recipe, data.hand_models["right"]
        freeze_parameters(model, recipe)
        stride = recipe.get_stride(model)
        source = build_batch_source(recipe, data.sources, data.hand_models, stride, context, self.compile)

        # The built-in models and losses use every parameter and never synchronize with the host; custom ones may.
        is_custom = self.custom_model is not None or self.custom_loss is not None
        is_single_pass = recipe.compute_micro_batch_count(context.world_size) == 1
        is_capturable = context.device.type == "cuda" and source.supports_cuda_graph and is_single_pass
        step_class = CudaGraphTrainStep if is_capturable and not is_custom else TrainStep
        loss = recipe.build_loss(model, hand_model) if self.custom_loss is None else self.custom_loss
        train_step = step_class(model, loss, recipe, context, self.compile, find_unused_parameters=is_custom)

        average = WeightAverage(model, recipe.ema_decay) if recipe.ema_decay else None
        output_model = average.model if average else model
        weights = recipe.build_weights(
            output_model,
            lambda: source.dataset.objects | (self.stream.solids if self.stream else {}),
            hand_model.fingerprint,
        )
        state = TrainingState(model, train_step.optimizers, output_model, weights)
        return TrainingComponents(source, train_step, average, state)


def collect_object_names(stores: Sequence[Store], stream: RenderStream | None = None) -> list[str]:
    """Return the sorted object names of `stores` and `stream`. Different objects of one name are an `InputError`."""
    objects_by_source = [(str(store.path), store.objects) for store in stores]
    objects_by_source += [("the stream", stream.objects)] if stream else []
    first_occurrences: dict[str, tuple[str, RigidObject]] = {}
    for source, objects in objects_by_source:
        for name, rigid_object in objects.items():
            first_source, first_object = first_occurrences.setdefault(name, (source, rigid_object))
            if not np.allclose(rigid_object.keypoints_m, first_object.keypoints_m, atol=1e-3):
                raise InputError(f"{first_source} and {source} have different objects named {name}; rename one")
    return sorted(first_occurrences)
