"""The pretrained models in the package: their names and their weights files."""

import os
from pathlib import Path

PRETRAINED_DIRECTORY = Path(__file__).with_name("pretrained")
PRETRAINED_MODELS = ("lcp-plus-dino", "lcp-plus-tiny", "lcp-tiny", "lcp-box-free-tiny")
PRETRAINED_DETECTORS = ("hand-detector", "hand-detector-dino")
DEFAULT_MODEL, REALTIME_MODEL = PRETRAINED_MODELS[:2]
"""`Weights.load()` returns the first, with the second as its `realtime_weights`."""


def get_pretrained_path(name: str) -> Path:
    """Return the weights file of the pretrained model or detector `name`."""
    return PRETRAINED_DIRECTORY / f"{name}.safetensors"


PLUS_TINY_PATH = get_pretrained_path(REALTIME_MODEL)
LCP_TINY_PATH = get_pretrained_path("lcp-tiny")
BOX_FREE_TINY_PATH = get_pretrained_path("lcp-box-free-tiny")
SHIPPED, SHIPPED_PAPER, SHIPPED_BOX_FREE = PLUS_TINY_PATH, LCP_TINY_PATH, BOX_FREE_TINY_PATH
"""The released aliases of these paths."""


def resolve_weights_path(name_or_path: str | os.PathLike) -> Path:
    """Return the file of a pretrained model if `name_or_path` is its name, unless that path exists."""
    path = Path(name_or_path)
    if str(path) in (*PRETRAINED_MODELS, *PRETRAINED_DETECTORS) and not path.exists():
        return get_pretrained_path(str(path))
    return path


def describe_missing_weights(path: Path) -> str:
    """Return the error message for a weights file `path` that does not exist."""
    if path.stem in (*PRETRAINED_MODELS, *PRETRAINED_DETECTORS) and path != get_pretrained_path(path.stem):
        return f"{path}: no such weights file; for the pretrained model, pass its name, {path.stem}, instead of a path"
    return f"{path}: no such weights file, nor a pretrained model ({', '.join(PRETRAINED_MODELS)})"
