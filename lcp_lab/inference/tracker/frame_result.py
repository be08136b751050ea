"""The result for one frame of a video, and its overlay."""

from dataclasses import dataclass, fields, replace
from typing import Any

import cv2
import numpy as np
from jaxtyping import UInt8
from numpy import ndarray

from lcp_core.geometry.boxes import compute_bounding_box
from lcp_core.geometry.camera import make_intrinsics, transform_pixels, unproject
from lcp_lab.inference.postprocess.result import HandResult, Result
from lcp_lab.viz.meshes import RGB_BY_SIDE, Mesh

MAX_FRAME_OVERLAY_SIZE_PX = 1920


@dataclass(frozen=True, kw_only=True)
class TrackedHand(HandResult):
    id: int
    """The track's id, which a hand keeps between frames and when it reappears."""


@dataclass(frozen=True, kw_only=True)
class FrameResult(Result):
    hands: list[TrackedHand]  # type: ignore[assignment]
    frame: int
    time_s: float

    def to_json(self) -> dict[str, Any]:
        return {"frame": self.frame, "time_s": self.time_s} | super().to_json()

    @property
    def meshes(self) -> list[Mesh]:
        """Hands are colored by side, so that a color does not change with the number of hands."""
        meshes = super().meshes
        hands = [mesh._replace(rgb=RGB_BY_SIDE[hand.side]) for hand, mesh in zip(self.hands, meshes, strict=False)]
        return hands + meshes[len(hands) :]

    def overlay(self) -> UInt8[ndarray, "h w 3"]:
        """Draw the overlay with each hand's id and side. For speed, only the window around the poses is rendered."""
        scale, camera = min(1, MAX_FRAME_OVERLAY_SIZE_PX / max(self.image.shape)), self.camera
        size_px = [max(1, round(scale * side)) for side in camera.size_px]
        image = cv2.resize(self.image, size_px, interpolation=cv2.INTER_AREA if scale <= 0.5 else cv2.INTER_LINEAR)
        H = make_intrinsics(scale, scale, *[(scale - 1) / 2] * 2)
        point_sets_cam = [hand.joints_cam_m for hand in self.hands]
        point_sets_cam += [unproject(self.object.keypoints_px, self.K)] if self.object else []
        point_sets_px = [transform_pixels(H, camera.project_to_image(x)) for x in point_sets_cam]
        if point_sets_px:
            margin_px = 8 + 0.25 * max(np.ptp(x, axis=0).max() for x in point_sets_px)  # the mesh extends past joints
            box_px = compute_bounding_box(np.vstack(point_sets_px)) + margin_px * np.array([-1, -1, 1, 1])
            (x1, y1), (x2, y2) = box_px.reshape(2, 2).clip(0, size_px).astype(int)
            if (window := image[y1:y2, x1:x2]).size:
                H, object_result = make_intrinsics(1, 1, -x1, -y1) @ H, self.object
                if object_result:
                    object_result = replace(object_result, keypoints_px=transform_pixels(H, object_result.keypoints_px))
                window[:] = Result.overlay(replace(self, image=window, K=H @ self.K, object=object_result))
        for hand, joints_px in zip(self.hands, point_sets_px, strict=False):
            _draw_label(image, f"{hand.id} {hand.side}", joints_px.min(0), RGB_BY_SIDE[hand.side])
        return image


def extend_dataclass[T](subclass: type[T], instance: Any, **extra_fields: Any) -> T:
    """Return a `subclass` with the fields of `instance` and `extra_fields`."""
    return subclass(**{field.name: getattr(instance, field.name) for field in fields(instance)} | extra_fields)


def _draw_label(image: ndarray, text: str, corner_px: ndarray, rgb: tuple[int, int, int]) -> None:
    """Draw `text` on a rectangle of color `rgb` just above `corner_px`, within `image`."""
    font = cv2.FONT_HERSHEY_SIMPLEX, max(0.45, max(image.shape) / 1800)
    (width, height), baseline = cv2.getTextSize(text, *font, 1)
    size_px = np.array([width + 6, height + baseline + 2])
    x, y = (corner_px - [0, 1.5 * size_px[1]]).clip(0, (image.shape[1::-1] - size_px).clip(0)).astype(int).tolist()
    image[y : y + size_px[1], x : x + size_px[0]] = rgb
    cv2.putText(image, text, (x + 3, y + height + 1), *font, (0, 0, 0), 1, cv2.LINE_AA)
