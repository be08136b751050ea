"""The explorer's input types. Positions are in image pixels, with pixel centers at integers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from numpy.typing import ArrayLike

from lcp_core.errors import InputError, require_choice
from lcp_core.geometry.boxes import get_box_corners
from lcp_core.geometry.camera import transform_pixels


@dataclass(frozen=True)
class Layer:
    """The attention maps of one decoder layer."""

    name: str
    weights: Float[ndarray, "head query height width"]
    """The explorer normalizes each map to sum to one over the allowed cells."""
    H_photo_map: Float[ndarray, "3 3"]
    """The homography from a cell's (column, row) to image pixels."""
    allowed: Bool[ndarray, "height width"] | None = None
    """The attention mask: False at masked cells."""

    def __post_init__(self) -> None:
        prefix, shape = f"layer {self.name!r}", np.shape(self.weights)
        if len(shape) != 4 or 0 in shape:
            raise InputError(f"{prefix}: `weights` must be heads × queries × height × width, not {shape}")
        if np.shape(self.H_photo_map) != (3, 3):
            raise InputError(f"{prefix}: H_photo_map must be 3 × 3, not {np.shape(self.H_photo_map)}")
        if not np.isfinite(self.H_photo_map).all() or np.linalg.matrix_rank(self.H_photo_map) < 3:
            raise InputError(f"{prefix}: H_photo_map must be finite and invertible")
        if self.attention_mask.shape != shape[2:]:
            raise InputError(
                f"{prefix}: the maps have {shape[2:]} cells, but `allowed` has {self.attention_mask.shape}"
            )
        if not np.isfinite(self.weights).all() or np.min(self.weights) < 0:
            raise InputError(f"{prefix}: `weights` must be finite and non-negative; pass them after the softmax")
        if not np.tensordot(self.weights, self.attention_mask).all():
            raise InputError(f"{prefix}: a map has no weight on any allowed cell")

    @property
    def attention_mask(self) -> Bool[ndarray, "height width"]:
        """`allowed` as a boolean array, all True by default."""
        return np.ones(np.shape(self.weights)[2:], bool) if self.allowed is None else np.asarray(self.allowed, bool)

    @property
    def corners_px(self) -> Float[ndarray, "4 2"]:
        height, width = self.attention_mask.shape
        return transform_pixels(np.asarray(self.H_photo_map), get_box_corners(np.array([0, 0, width, height]) - 0.5))


@dataclass(frozen=True)
class Attention:
    """The attention of one branch's `queries`, such as the hand's, in each of its `layers`."""

    queries: Sequence[str]
    layers: Sequence[Layer]

    def __post_init__(self) -> None:
        if not self.layers:
            raise InputError("`layers` must have at least one layer")
        for layer in self.layers:
            if (count := np.shape(layer.weights)[1]) != len(self.queries):
                raise InputError(
                    f"layer {layer.name!r} has maps for {count} queries, but {len(self.queries)} are named"
                )


@dataclass(frozen=True)
class Prediction:
    """One model's attention maps and pose for the image."""

    branches: Mapping[str, Attention]
    points_px: Mapping[str, ArrayLike] = field(default_factory=dict)
    """The pose, as (x, y) by name. Hovering over a point with a query's name selects that query."""
    lines: Sequence[tuple[str, str]] = ()
    """Pairs of point names to connect."""
    note: str = ""

    def __post_init__(self) -> None:
        if not self.branches:
            raise InputError("`branches` must have at least one branch")
        if duplicates := sorted({name for name in self.queries if self.queries.count(name) > 1}):
            raise InputError(f"query names must be unique, but {duplicates[0]!r} is used twice")
        for name, point in self.points_px.items():
            if np.shape(point) != (2,) or not np.isfinite(point).all():
                raise InputError(f"point {name!r} must be two finite numbers, x and y, not {point!r}")
        for line in self.lines:
            for name in line:
                require_choice("point", name, self.points_px)

    @property
    def queries(self) -> list[str]:
        return [name for branch in self.branches.values() for name in branch.queries]
