from dataclasses import replace

import pytest
import torch

from lcp_core import LCP
from lcp_core.errors import InputError
from lcp_core.presets import TINY
from lcp_lab.inference.weights.catalog import LCP_TINY_PATH
from lcp_lab.inference.weights.io import Weights


def test_round_trip_preserves_tensors_and_shared_layers(paper_estimator, tmp_path):
    original = paper_estimator.weights
    original.save(path := tmp_path / "weights.safetensors")
    loaded_weights = Weights.load(path)
    torch.testing.assert_close(loaded_weights.model.state_dict(), original.model.state_dict(), rtol=0, atol=0)
    assert (
        loaded_weights.model.branches["hand"].context_layers[0]
        is loaded_weights.model.branches["object"].context_layers[0]
    )
    assert (loaded_weights.view, loaded_weights.model.config, list(loaded_weights.objects)) == (
        original.view,
        TINY,
        paper_estimator.objects,
    )


def test_loading_into_another_architecture_is_rejected():
    with pytest.raises(InputError, match="does not fit"):
        Weights.load(LCP_TINY_PATH, LCP.from_config(replace(TINY, region_layers=2), pretrained=False))
