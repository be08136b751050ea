"""A live display of a training run, for notebooks."""

import copy
import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from IPython.display import Image, display
from matplotlib.figure import Figure

from data_prep.io.images import encode_image
from data_prep.sample import Sample
from lcp_core.presets import LCP
from lcp_lab.inference.estimator import Estimator
from lcp_lab.inference.weights.io import Weights
from lcp_lab.training.run import LogRecord, RunDirectory
from lcp_lab.viz.curves import plot_training_curves


def compute_seconds_per_step(log: Sequence[LogRecord]) -> float:
    """Return the median of the last eight records of `log`, which excludes start-up, validation and checkpoints."""
    return float(np.median([record["data_s"] + record["step_s"] for record in log[-8:]]))


class LiveView:
    """An `on_log` callback that redraws the training curves, and the latest checkpoint's predictions on `samples`.

    Args:
        run_directory: The `out` argument of `train`.
        model: The custom model, if the run trains one.
    """

    def __init__(
        self, run_directory: str | os.PathLike, samples: Sequence[Sample] = (), model: LCP | None = None
    ) -> None:
        self.model, self.samples = copy.deepcopy(model), samples
        self.checkpoint_path, self.checkpoint_mtime_ns = RunDirectory(Path(run_directory)).checkpoint_path, 0
        self.curves_display, self.poses_display = display(display_id=True), display(display_id=True)

    def __call__(self, log: list[LogRecord]) -> None:
        self.curves_display.update(_render_figure(plot_training_curves(log)))
        if not (self.samples and self.checkpoint_path.exists()):
            return
        if (mtime_ns := self.checkpoint_path.stat().st_mtime_ns) != self.checkpoint_mtime_ns:
            self.checkpoint_mtime_ns, estimator = mtime_ns, Estimator(Weights.load(self.checkpoint_path, self.model))
            overlays = [estimator(x.image, **estimator.arguments_from(x)).overlay() for x in self.samples]
            self.poses_display.update(Image(encode_image(np.hstack(overlays), ".jpg")))


def _render_figure(figure: Figure) -> Image:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=90)
    return Image(content.getvalue())
