"""The explorer as a Jupyter widget."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import anywidget
import numpy as np
import traitlets
from jaxtyping import UInt8
from matplotlib.figure import Figure
from numpy import ndarray

from data_prep.io import files
from data_prep.io.images import ImageSource, load_rgb
from lcp_core.errors import InputError, require_choice, require_in_range
from lcp_lab.viz.explorer.inputs import Prediction
from lcp_lab.viz.explorer.maps import ColorScale
from lcp_lab.viz.explorer.page import bundle_scripts, read_web_file, render_html_page
from lcp_lab.viz.explorer.scene import RGB, ExplorerScene, QueryGroups, iterate_layers, occlude_image
from lcp_lab.viz.explorer.serialize import serialize_scene
from lcp_lab.viz.explorer.static_view import plot_static_view

SELECTION_TRAITS = ("query", "head", "layer", "model", "all_branches")


class Explorer(anywidget.AnyWidget):
    """Displays the attention maps of the hovered or pinned query, per layer and per head.

    Args:
        photo: A path, a PIL image or an RGB uint8 array.
        models: Each model's `Prediction` for it, by label.
        parts: The `Part` at each pixel, for the fractions of attention on each part.
        groups: The rows of the query list. Other queries are listed by branch.
        colors: The color of each pose point, by name. A line has the color of its second point.
        rerun: Returns new `models` for an occluded image. Without it there is no occluder.
        traits: Initial values for the traits below.
    """

    _esm = bundle_scripts()
    _css = read_web_file("explorer.css")

    query = traitlets.Unicode(None, allow_none=True, help="The pinned query; None is the mean.").tag(sync=True)
    head = traitlets.Int(None, allow_none=True, help="From 0; None is the mean.").tag(sync=True)
    layer = traitlets.Int(0, help="The layer whose heads have thumbnails, from 0.").tag(sync=True)
    model = traitlets.Unicode(help="The model whose pose is drawn on the image.").tag(sync=True)
    all_branches = traitlets.Bool(help="Show the other branches beside the query's own.").tag(sync=True)
    occluder = traitlets.Any(None, help="(x1, y1, x2, y2) in image pixels, or None.").tag(sync=True)

    _serialized_scene = traitlets.Bytes().tag(sync=True)
    _can_rerun = traitlets.Bool().tag(sync=True)
    _error_message = traitlets.Unicode().tag(sync=True)

    def __init__(
        self,
        photo: ImageSource,
        models: Mapping[str, Prediction],
        *,
        parts: UInt8[ndarray, "height width"] | None = None,
        groups: QueryGroups | None = None,
        colors: Mapping[str, RGB] | None = None,
        rerun: Callable[[UInt8[ndarray, "height width 3"]], Mapping[str, Prediction]] | None = None,
        **traits: Any,
    ) -> None:
        if not isinstance(models, Mapping) or not models or not all(isinstance(label, str) for label in models):
            raise InputError("`models` must be a dict of at least one model, with string keys")
        for name in traits:
            require_choice("trait", name, (*SELECTION_TRAITS, "occluder", "layout"))
        scale = ColorScale.from_layers(iterate_layers(models))
        self._scene = self._unoccluded_scene = ExplorerScene(
            load_rgb(photo), models, scale, parts, groups or {}, colors or {}
        )
        self._serialized_unoccluded_scene, self._rerun = serialize_scene(self._scene), rerun
        occluder = traits.pop("occluder", None)
        defaults = {"model": list(models)[-1], "all_branches": len(models) == 1}
        super().__init__(
            _serialized_scene=self._serialized_unoccluded_scene, _can_rerun=rerun is not None, **defaults | traits
        )
        self.occluder = occluder

    @property
    def queries(self) -> list[str]:
        """The valid values of `query`."""
        return list(self._scene.branch_by_query)

    @property
    def predictions(self) -> Mapping[str, Prediction]:
        """The displayed predictions, which follow the occluder."""
        return self._scene.models

    def save(self, path: str | os.PathLike) -> None:
        """Write a self-contained HTML file to `path`. It cannot run the models, so it has no occluder."""
        state = {name: getattr(self, name) for name in SELECTION_TRAITS}
        files.write_bytes(Path(path), render_html_page(self._serialized_unoccluded_scene, state).encode())

    def still(self, query: str | None = None) -> Figure:
        """Plot the current view, or that of `query`, for viewers without JavaScript."""
        if query is not None:
            require_choice("query", query, self.queries)
        return plot_static_view(self._scene, query or self.query, self.head, self.model, self.all_branches)

    @traitlets.validate("query", "model", "head", "layer")
    def _validate_selection(self, proposal: traitlets.Bunch) -> Any:
        value, models = proposal.value, self._scene.models
        match proposal.trait.name:
            case "query" if value is not None:
                require_choice("query", value, self.queries)
            case "model":
                require_choice("model", value, models)
            case "head" if value is not None:
                require_in_range("head", value, 0, max(len(layer.weights) for layer in iterate_layers(models)) - 1)
            case "layer":
                layer_count = max(len(branch.layers) for model in models.values() for branch in model.branches.values())
                require_in_range("layer", value, 0, layer_count - 1)
        return value

    @traitlets.validate("occluder")
    def _validate_occluder(self, proposal: traitlets.Bunch) -> list[float] | None:
        if proposal.value is None:
            return None
        if self._rerun is None:
            raise InputError("an occluder needs `rerun`, to run the models on the occluded image")
        box = np.asarray(proposal.value)
        if box.shape != (4,) or box.dtype.kind not in "iuf" or not np.isfinite(box).all() or any(box[2:] <= box[:2]):
            raise InputError(f"the occluder must be the corners X1 Y1 X2 Y2 of a box, not {proposal.value!r}")
        return box.tolist()

    @traitlets.observe("occluder")
    def _rerun_models(self, change: traitlets.Bunch) -> None:
        self._error_message = ""
        if change.new is None or self._rerun is None:
            self._scene, self._serialized_scene = self._unoccluded_scene, self._serialized_unoccluded_scene
            return
        try:
            models = self._rerun(occlude_image(self._scene.image, change.new))
            self._scene = replace(self._unoccluded_scene, models=models, occluder_px=change.new)
            self._serialized_scene = serialize_scene(self._scene)
        except Exception as error:
            self._error_message = f"{type(error).__name__}: {error}"  # Jupyter would only write it to its log
            raise
