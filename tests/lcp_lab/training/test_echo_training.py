"""Training from the echo buffer: the detector's targets, and resuming."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from lcp_core.extensions.hand_detector import REFERENCE_SIZE_PX, STRIDE, DetectorOutput, HandDetectorNetwork
from lcp_lab import train
from lcp_lab.inference.localization.detector import HandDetector
from lcp_lab.inference.weights.io import DetectorWeights
from lcp_lab.training.detector_loss import DetectorLoss
from lcp_lab.training.recipes import DETECTOR_RECIPE
from tests.echo_batches import SMALL_DETECTOR_RECIPE, SMALL_PLUS_RECIPE, make_echo_batch


def test_detector_output_with_zero_loss_decodes_to_the_hand_box(store):
    targets = make_echo_batch(store, DETECTOR_RECIPE.view, STRIDE, shift=0.2, hand_only_probability=1).targets
    low, high = targets.joints_px.aminmax(dim=1)
    center_px, size_px = (low + high) / 2, 1.1 * (high - low).amax(1)
    cells_px = torch.stack(torch.meshgrid(*[STRIDE * torch.arange(8) + 7.5] * 2, indexing="xy"))
    offsets = (center_px[..., None, None] - cells_px) / STRIDE
    log_sizes = (size_px / REFERENCE_SIZE_PX).log().view(-1, 1, 1, 1).expand(-1, 1, 8, 8)
    output = DetectorOutput(4 - 5 * offsets.norm(dim=1, keepdim=True), offsets, log_sizes)
    terms = DetectorLoss()(output, targets)
    assert terms["offset"] < 1e-4 and terms["size"] < 1e-4
    detector = HandDetector(DetectorWeights(HandDetectorNetwork()))
    detector.backend = lambda images: output
    (detection,) = detector._detect_level(np.zeros((128, 128, 3), np.uint8), np.ones(2), 0.5)
    expected_px = torch.cat([center_px[0] - size_px[0] / 2, center_px[0] + size_px[0] / 2])
    np.testing.assert_allclose(detection.box_px, expected_px, atol=1e-3)


@pytest.mark.parametrize("recipe", [SMALL_PLUS_RECIPE, SMALL_DETECTOR_RECIPE], ids=["lcp-plus", "detector"])
def test_echo_run_resumes_bit_identically(recipe, store, tmp_path):
    def interrupt_at_step_4(log):
        if log[-1]["step"] == 4:
            raise KeyboardInterrupt

    train(recipe, store, tmp_path / "continuous", device="cpu")
    with pytest.raises(KeyboardInterrupt):
        train(recipe, store, tmp_path / "resumed", device="cpu", checkpoint_every=2, on_log=interrupt_at_step_4)
    train(recipe, store, tmp_path / "resumed", device="cpu")
    expected, actual = (load_file(tmp_path / name / "weights.safetensors") for name in ("continuous", "resumed"))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
