"""The input of the predictor: a region of an image, and what to predict in it."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray

from data_prep.crop_config import BoxPoints
from lcp_core.geometry.boxes import Box, compute_bounding_box
from lcp_core.hand.joints import Side


@dataclass(frozen=True)
class CropRegion:
    image: UInt8[ndarray, "height width 3"] = field(repr=False)
    K: Float[ndarray, "3 3"]
    box_points_px: BoxPoints
    side: Side | None = "right"
    """The crop of a left hand is mirrored. None runs both crops, and the handedness classifier selects one."""
    object: str | None = None
    branches: tuple[str, ...] | None = None
    """The branches to run, or None for every branch that has a box."""
    has_object_box: bool = True
    """Whether the object's box is a measurement to which its pose may be fitted, rather than a search region."""
    hand_score: float | None = None
    side_score: float | None = None
    """Scores from localization. They replace those that the network predicts for this crop."""

    @property
    def object_box_px(self) -> Box:
        """The object's given box, or NaN."""
        if self.has_object_box and "object" in self.box_points_px:
            return compute_bounding_box(self.box_points_px["object"])
        return np.full(4, np.nan)
