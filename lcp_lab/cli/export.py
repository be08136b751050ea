"""`lcp export`."""

from pathlib import Path

from lcp_core.errors import InputError
from lcp_lab.cli.validation import validate_mano_flag
lazy from lcp_core.hand.mano import using_mano
lazy from lcp_lab.inference.export.onnx import export as write_export
lazy from lcp_lab.inference.weights.io import Weights


def export(out: Path, weights: Path | None = None, int8: Path | None = None, mano: Path | None = None) -> None:
    """Export the network to ONNX, and optionally to int8.

    Pass the output directory to --weights or Estimator.load to run it on OpenVINO.

    Args:
        out: The output directory. It must be new or empty.
        weights: A weights file or a pretrained model's name (default: lcp-plus-tiny).
        int8: A store on which to calibrate an int8 model, which then runs instead of the float32 one.
        mano: With --int8, MANO's zip file or directory, if the weights were trained with it (default: LCP_MANO).
    """
    if mano is not None and int8 is None:
        raise InputError("--mano has no effect without --int8: an export contains no hand model")
    with using_mano(mano):
        loaded_weights = Weights.load(weights)
        validate_mano_flag(mano, loaded_weights.hand_fingerprint, weights or "the default weights")
        print(write_export(loaded_weights, out, int8))
