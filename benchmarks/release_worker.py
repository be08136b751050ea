"""The subprocess of `benchmarks.release`. It uses only names that every release has, so it runs on any checkout.

Arguments: BACKEND IMAGE... For each image index on stdin, it predicts that image and prints the number of hands.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import lcp_lab
from lcp_lab.inference import runtime, weights


def main(backend_name: str, *image_paths: str) -> None:
    if not Path(lcp_lab.__file__).resolve().is_relative_to(Path.cwd().resolve()):
        sys.exit(f"imported {lcp_lab.__file__}, which is outside the checkout {Path.cwd()}")
    responses, sys.stdout = sys.stdout, sys.stderr  # library output must not mix with the responses
    # In a checkout without REALTIME_MODEL, lcp-plus-tiny is the default model.
    loaded_weights = weights.Weights.load(getattr(weights, "REALTIME_MODEL", None))
    estimator = lcp_lab.Estimator(
        runtime.accelerated(loaded_weights, 0) if backend_name == "OpenVINO" else loaded_weights
    )
    images = [np.array(ImageOps.exif_transpose(Image.open(path)).convert("RGB")) for path in image_paths]
    for line in sys.stdin:
        print(len(estimator(images[int(line)]).hands), file=responses, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
