"""The data that one explorer displays, apart from the user's selection."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import UInt8
from numpy import ndarray
from PIL import Image

from lcp_core.errors import InputError, require_choice
from lcp_core.geometry.boxes import Box, compute_bounding_box
from lcp_lab.viz.explorer.inputs import Layer, Prediction
from lcp_lab.viz.explorer.maps import ColorScale

type QueryGroups = Mapping[str, Mapping[str, str]]
"""The query list: for each row heading, the short label of each query name."""
type RGB = tuple[int, int, int]

MAX_IMAGE_SIZE_PX = 768
OCCLUDER_GRAY = 128
CAPTION = "Attention shows where a layer reads. Alone, it does not show what the prediction depends on."


def iterate_layers(models: Mapping[str, Prediction]) -> Iterator[Layer]:
    return (layer for model in models.values() for branch in model.branches.values() for layer in branch.layers)


def occlude_image(image: UInt8[ndarray, "h w 3"], box_px: Sequence[float]) -> UInt8[ndarray, "h w 3"]:
    """Return a copy of `image` that is gray at the pixels whose centers lie in `box_px`."""
    x1, y1, x2, y2 = np.ceil(box_px).clip(0, max(image.shape)).astype(int)
    occluded_image = image.copy()
    occluded_image[y1:y2, x1:x2] = OCCLUDER_GRAY
    return occluded_image


@dataclass(frozen=True)
class ExplorerScene:
    image: UInt8[ndarray, "h w 3"]
    """Without the occluder."""
    models: Mapping[str, Prediction]
    scale: ColorScale
    parts: UInt8[ndarray, "h w"] | None
    groups: QueryGroups
    colors: Mapping[str, RGB]
    occluder_px: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.parts is not None and np.shape(self.parts) != self.image.shape[:2]:
            raise InputError(f"the image has {self.image.shape[:2]} pixels, but `parts` has {np.shape(self.parts)}")
        for names in self.groups.values():
            for name in names:
                require_choice("query", name, self.branch_by_query)
        if (self.map_view_px[2:] < 0).any() or (self.map_view_px[:2] > self.size_px - 1).any():
            raise InputError("the maps lie outside the image: H_photo_map must map (column, row) to its pixels")

    @cached_property
    def branch_by_query(self) -> dict[str, str]:
        """The branch of every query of any model."""
        branches = (pair for model in self.models.values() for pair in model.branches.items())
        return {query: name for name, branch in branches for query in branch.queries}

    @property
    def rows(self) -> QueryGroups:
        """`groups`, followed by a row for each branch's remaining queries."""
        rows = {heading: dict(names) for heading, names in self.groups.items() if names}
        grouped_names = {name for names in rows.values() for name in names}
        for name, branch in self.branch_by_query.items():
            if name not in grouped_names:
                rows.setdefault(branch, {})[name] = name
        return rows

    def get_point_color(self, point: str) -> str:
        return "#" + bytes(self.colors.get(point, (255, 255, 255))).hex()

    @property
    def size_px(self) -> ndarray:
        return np.array(self.image.shape[1::-1])

    @cached_property
    def map_view_px(self) -> Box:
        """The square that contains every map."""
        box = compute_bounding_box(np.vstack([layer.corners_px for layer in iterate_layers(self.models)]))
        return _make_square_box((box[:2] + box[2:]) / 2, np.max(box[2:] - box[:2]))

    @property
    def image_view_px(self) -> Box:
        """`map_view_px`, shifted and shrunk to lie inside the image as far as possible."""
        low, high = self.map_view_px.reshape(2, 2) + 0.5
        side = np.max(np.minimum(high, self.size_px) - np.maximum(low, 0))
        margin = np.minimum(side, self.size_px) / 2
        return _make_square_box(((low + high) / 2).clip(margin, self.size_px - margin) - 0.5, side)

    def crop_visible_image(self) -> tuple[UInt8[ndarray, "height width 3"], Box]:
        """Return the region of the image that the views show, downscaled if it is large, and its box."""
        box = compute_bounding_box(np.concatenate([self.map_view_px, self.image_view_px]).reshape(4, 2)) + 0.5
        x1, y1, x2, y2 = np.concatenate([np.floor(box[:2]).clip(0), np.ceil(box[2:]).clip(0, self.size_px)]).astype(int)
        thumbnail = Image.fromarray(self.image[y1:y2, x1:x2])
        thumbnail.thumbnail((MAX_IMAGE_SIZE_PX, MAX_IMAGE_SIZE_PX))
        return np.asarray(thumbnail), np.array([x1, y1, x2, y2]) - 0.5


def _make_square_box(center: ndarray, side: float) -> Box:
    return np.concatenate([center - side / 2, center + side / 2])
