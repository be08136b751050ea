"""Checks that several commands share, which reject a flag that would have no effect."""

from pathlib import Path

from lcp_core.errors import InputError
lazy from lcp_core.hand.open_hand import open_hand
lazy from lcp_lab.inference.weights.export_manifest import is_export_directory


def validate_mano_flag(mano: Path | None, hand_fingerprint: str, source: object) -> None:
    """Reject `--mano` if `source`, whose hand model is `hand_fingerprint`, uses the built-in open hand."""
    if mano is not None and hand_fingerprint == open_hand().fingerprint:
        raise InputError(f"--mano has no effect: the hand model of {source} is the built-in open hand, not MANO")


def validate_device_flag(device: str | None, weights: Path | None) -> None:
    """Reject a `--device` other than the CPU if `weights` is an export directory."""
    if device and device.partition(":")[0] != "cpu" and weights is not None and is_export_directory(weights):
        raise InputError(f"--device {device} has no effect: {weights} is an export, which runs on the CPU")
