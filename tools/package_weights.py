"""Copy a run's weights into the package, as float16 or, for the DINOv2 pose model, with its large matrices as int8."""

from pathlib import Path

import tyro

from lcp_core.errors import InputError
from lcp_core.presets import Family, get_family
from lcp_lab.inference.weights.catalog import DEFAULT_MODEL, get_pretrained_path
from lcp_lab.inference.weights.io import DetectorWeights, Weights, read_weights_file
from lcp_lab.inference.weights.packaged_files import update_catalog
from lcp_lab.inference.weights.training_samples import SEEDS_KEY

MODEL_NAME_BY_FAMILY = {
    Family.HAND_OBJECT: "lcp-tiny",
    Family.BOX_FREE: "lcp-box-free-tiny",
    Family.LCP_PLUS: "lcp-plus-tiny",
}


def main(path: Path, /) -> None:
    """Replace the pretrained model or detector that has the family and the kind of encoder of the weights in `path`."""
    header = read_weights_file(path)[1]
    if "detector_config" in header:
        detector = DetectorWeights.load(path)
        packaged_path = get_pretrained_path("hand-detector-dino" if detector.uses_dinov2 else "hand-detector")
        detector.save(packaged_path, half=True)
    elif (weights := Weights.load(path)).uses_dinov2:
        weights.save(packaged_path := get_pretrained_path(DEFAULT_MODEL), half=True, int8=True)
    elif (family := get_family(weights.model)) in MODEL_NAME_BY_FAMILY:
        weights.save(packaged_path := get_pretrained_path(MODEL_NAME_BY_FAMILY[family]), half=True)
    else:
        raise InputError(f"{path} is of the family {family}, which has no pretrained model")
    update_catalog(packaged_path, header.get(SEEDS_KEY, {}))


if __name__ == "__main__":
    tyro.cli(main)
