"""The record of the samples that a model was trained on, in memory and in a weights file (docs/formats.md).

It is an attribute of the module, so that it follows the parameters into copies, fine-tuning and other `Weights`.
"""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from data_prep.store.sample_set import SampleSet

SEEDS_KEY, FINGERPRINTS_KEY = "training_seeds", "training_fingerprints"
_ATTRIBUTE_NAME = "_training_samples"


def get_training_samples(model: nn.Module) -> SampleSet:
    """Return the samples that `model` is known to have been trained on."""
    return getattr(model, _ATTRIBUTE_NAME, SampleSet())


def set_training_samples(model: nn.Module, samples: SampleSet) -> None:
    setattr(model, _ATTRIBUTE_NAME, samples)


def encode_training_samples(samples: SampleSet) -> dict[str, Any]:
    """Return the header entries that store `samples`."""
    fingerprints = base64.b64encode(samples.fingerprints.astype("<i8").tobytes()).decode()
    return {SEEDS_KEY: dict(samples.synthetic_counts), FINGERPRINTS_KEY: fingerprints}


def decode_training_samples(header: Mapping[str, Any]) -> SampleSet:
    """Return the samples that a file with `header` records. Earlier files record none."""
    fingerprints = np.frombuffer(base64.b64decode(header.get(FINGERPRINTS_KEY, "")), "<i8")
    return SampleSet(header.get(SEEDS_KEY, {}), fingerprints)
