"""The samples and figures of `make demo` and the quickstart."""

import hashlib
import io
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import count, islice
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from data_prep.io import files
from data_prep.io.images import encode_image
from data_prep.sample import Sample
from data_prep.synthetic.tasks.general import render_general_sample
from lcp_core.errors import InputError, require_in_range
from lcp_lab.inference.estimator import Estimator
from lcp_lab.inference.postprocess.result import Result
from lcp_lab.viz.attention import AttentionFigureRow, AttentionHeatmap, plot_attention_figure
from lcp_lab.viz.scene import plot_scene, render_orbit_views

SIZE_PX = 384
FILE_NAMES = ("photo.jpg", "overlay.jpg", "scene.jpg", "photo.json", "scene.html", "attention.jpg")
CHECKSUMS_FILE = ".demo-checksums"
"""The SHA-256 of each file that the demo wrote to its directory. It replaces no other file."""


def demo_samples(sample_count: int = 4, seed: int = 0) -> list[Sample]:
    """Return the first `sample_count` renders of `seed` with a hand holding a named object, unfiltered by accuracy."""
    require_in_range("seed", seed, 0, 2**63)
    renders = (render_general_sample(seed, index, SIZE_PX) for index in count())
    return list(islice((sample for sample in renders if sample.object and sample.object.held), sample_count))


def plot_context_attention(results: Sequence[Result]) -> Figure:
    """Plot Figure 1 for `results` made with `attention=True`: the first layer, averaged over heads and queries."""

    def compute_mean_heatmap(result: Result, branch: str) -> AttentionHeatmap:
        layer = result.attention[branch][0]
        return AttentionHeatmap(layer.weights.mean((0, 1)), layer.allowed, layer.H_photo_map)

    rows = []
    for result in results:
        object_heatmap = compute_mean_heatmap(result, "object") if "object" in result.attention else None
        rows.append(
            AttentionFigureRow(result.image, compute_mean_heatmap(result, "hand"), object_heatmap, result.overlay())
        )
    return plot_attention_figure(rows)


def write_demo(output_directory: Path, estimator: Estimator, seed: int = 0) -> None:
    """Run `estimator` on the demo samples of `seed`, and write the results and figures to `output_directory`.

    Raises:
        InputError: One of `FILE_NAMES` exists and is not an earlier demo's output. Nothing is written.
    """
    _verify_existing_files(output_directory)
    contents = _render_demo_files(estimator, seed)
    with files.lock_output_names(output_directory):
        # The old checksums are kept, so that the files of an interrupted run are all recognized.
        checksums = _verify_existing_files(output_directory) + list(map(_compute_checksum, contents))
        files.write_bytes(output_directory / CHECKSUMS_FILE, b"\n".join(checksums))
        for name, content in zip(FILE_NAMES, contents, strict=True):
            files.write_bytes(output_directory / name, content)


def _render_demo_files(estimator: Estimator, seed: int) -> list[bytes]:
    """Return the content of each of `FILE_NAMES`."""
    samples = demo_samples(seed=seed)
    results = [estimator(sample.image, **estimator.arguments_from(sample), attention=True) for sample in samples]
    result, attention_jpeg = results[0], io.BytesIO()
    plot_context_attention(results).savefig(attention_jpeg, format="jpg", dpi=110, pil_kwargs={"quality": 90})
    return [
        *(encode_image(image, ".jpg") for image in (result.image, result.overlay(), render_orbit_views(result.meshes))),
        files.encode_json(result.to_json()),
        plot_scene(result.meshes).to_html().encode(),
        attention_jpeg.getvalue(),
    ]


def _verify_existing_files(directory: Path) -> list[bytes]:
    """Return the checksums of the `FILE_NAMES` in `directory`. Raise `InputError` for one that no demo wrote."""
    paths = [directory / name for name in FILE_NAMES if os.path.lexists(directory / name)]
    checksums = [_compute_checksum(path.read_bytes()) if path.is_file() else b"" for path in paths]
    if (directory / CHECKSUMS_FILE).exists():
        known_checksums = (directory / CHECKSUMS_FILE).read_bytes().split()
    else:
        known_checksums = checksums if _is_demo_without_checksums(directory) else []
    for path, checksum in zip(paths, checksums, strict=True):
        if checksum not in known_checksums:
            raise InputError(f"{path} exists and was not written by the demo: move it, or choose another --out")
    return checksums


def _is_demo_without_checksums(directory: Path) -> bool:
    """Return whether `directory` holds the complete output of a release that wrote no `CHECKSUMS_FILE`."""
    with suppress(OSError), Image.open(directory / "photo.jpg") as photo:
        return photo.size == (SIZE_PX, SIZE_PX) and all((directory / name).is_file() for name in FILE_NAMES)
    return False


def _compute_checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
