"""The result types. All geometry is in the image's OpenCV camera frame, in meters."""

import os
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from numpy import ndarray

from data_prep.io.calibration import Distortion
from data_prep.io.images import encode_image
from lcp_core.geometry.camera import make_transform, project_points, unproject
from lcp_core.hand.joints import Side
from lcp_lab.inference.postprocess.camera import CameraModel
from lcp_lab.viz.meshes import HAND_RGB, OBJECT_RGB, RGB_BY_SIDE, Mesh
from lcp_lab.viz.overlay import draw_overlay
lazy from lcp_lab.inference.postprocess.scene_files import write_scene

DISTORTION_KEYS = ("distortion", "joints_photo_px", "keypoints_photo_px")
"""The JSON has these keys only if the camera has distortion."""


@dataclass(frozen=True)
class HandResult:
    side: Side
    score: float
    """LCP+: the probability that this is a hand. Other models: the inlier ratio of the predicted 2D joints."""
    joints_px: Float[ndarray, "21 2"]
    """`joints_cam_m` projected by K."""
    joints_cam_m: Float[ndarray, "21 3"]
    pose_rad: Float[ndarray, "16 3"]
    shape: Float[ndarray, " 10"]
    translation_m: Float[ndarray, " 3"]
    """The wrist position. Adding it to the hand model at `pose_rad` and `shape` gives the joints and the mesh."""
    vertices_cam_m: Float[ndarray, "vertex 3"] = field(repr=False)
    faces: Int[ndarray, "face 3"] = field(repr=False)
    side_score: float | None = None
    """LCP+: the probability that `side` is correct."""
    joint_confidence: Float[ndarray, " 21"] | None = None
    """LCP+: the probability that each 2D joint's error is below 5% of the hand size."""
    joints_photo_px: Float[ndarray, "21 2"] | None = None
    """With distortion: the joints' positions in the original image."""


@dataclass(frozen=True)
class ObjectResult:
    name: str
    score: float
    """LCP+: the probability that this object is present. Other models: the inlier ratio of the predicted keypoints."""
    keypoints_px: Float[ndarray, "21 2"]
    """The box keypoints at `T_cam_obj`, projected by K."""
    T_cam_obj: Float[ndarray, "4 4"]
    vertices_cam_m: Float[ndarray, "vertex 3"] = field(repr=False)
    faces: Int[ndarray, "face 3"] = field(repr=False)
    keypoints_photo_px: Float[ndarray, "21 2"] | None = None
    """With distortion: the keypoints' positions in the original image."""


@dataclass(frozen=True)
class LayerAttention:
    weights: Float[ndarray, "head query height width"]
    allowed: Bool[ndarray, "height width"]
    """The attention mask of Eq. 2: False for a masked cell."""
    H_photo_map: Float[ndarray, "3 3"]
    """The homography from a cell's (column, row) to K's pixels. It undoes the mirroring of a left hand."""


@dataclass(frozen=True)
class Result:
    K: Float[ndarray, "3 3"]
    K_guessed: bool
    hands: list[HandResult]
    object: ObjectResult | None
    image: UInt8[ndarray, "height width 3"] = field(repr=False)
    attention: dict[str, list[LayerAttention]] = field(repr=False)
    """If requested: each branch's layers, context first."""
    distortion: Distortion | None = None

    @classmethod
    def from_undistorted(
        cls,
        camera: CameraModel,
        image: UInt8[ndarray, "height width 3"],
        hands: list[HandResult],
        object_result: ObjectResult | None,
        attention: dict[str, list[LayerAttention]] | None = None,
    ) -> Self:
        """Build the result from predictions on `camera.undistort_image(image)`."""
        attention = attention or {}
        if camera.distortion:
            K, H = camera.K, camera.K @ np.linalg.inv(camera.K_undistorted)
            hands = [
                replace(
                    x,
                    joints_px=project_points(x.joints_cam_m, K),
                    joints_photo_px=camera.project_to_image(x.joints_cam_m),
                )
                for x in hands
            ]
            if object_result:
                directions = unproject(object_result.keypoints_px, camera.K_undistorted)
                object_result = replace(
                    object_result,
                    keypoints_px=project_points(directions, K),
                    keypoints_photo_px=camera.project_to_image(directions),
                )
            attention = {
                name: [replace(x, H_photo_map=H @ x.H_photo_map) for x in layers] for name, layers in attention.items()
            }
        return cls(camera.K, camera.K_guessed, hands, object_result, image, attention, camera.distortion)

    @property
    def camera(self) -> CameraModel:
        return CameraModel((self.image.shape[1], self.image.shape[0]), self.K, self.K_guessed, self.distortion)

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON types, without the image, the meshes and the attention."""
        return _to_json_value(self)

    @property
    def meshes(self) -> list[Mesh]:
        colors = RGB_BY_SIDE if len(self.hands) > 1 else dict.fromkeys(RGB_BY_SIDE, HAND_RGB)
        hands = [Mesh(f"{hand.side} hand", hand.vertices_cam_m, hand.faces, colors[hand.side]) for hand in self.hands]
        object_result = self.object
        return hands + (
            [Mesh(object_result.name, object_result.vertices_cam_m, object_result.faces, OBJECT_RGB)]
            if object_result
            else []
        )

    def overlay(self) -> UInt8[ndarray, "h w 3"]:
        """Draw the meshes, the skeletons and the object's 3D box over the image."""
        camera = self.camera
        return draw_overlay(
            self.image,
            self.K,
            [mesh._replace(vertices_cam_m=camera.distort_points(mesh.vertices_cam_m)) for mesh in self.meshes],
            [camera.project_to_image(hand.joints_cam_m) for hand in self.hands],
            camera.project_to_image(unproject(self.object.keypoints_px, self.K)) if self.object else None,
        )

    def save_scene(self, path: str | os.PathLike) -> None:
        """Write the meshes to `path`, a .glb or .obj file."""
        transforms = [make_transform(np.eye(3), hand.translation_m) for hand in self.hands]
        transforms += [self.object.T_cam_obj] if self.object else []
        write_scene(Path(path), self.meshes, transforms, self.K, self.camera.size_px)

    def _repr_jpeg_(self) -> bytes:
        return encode_image(self.overlay(), ".jpg")


def _to_json_value(value: Any) -> Any:
    match value:
        case ndarray():
            return value.tolist()
        case list():
            return [_to_json_value(x) for x in value]
        case Result() | HandResult() | ObjectResult():
            values = {f.name: getattr(value, f.name) for f in fields(value) if f.repr}
            return {
                name: _to_json_value(x) for name, x in values.items() if x is not None or name not in DISTORTION_KEYS
            }
        case Distortion():
            return asdict(value) | {"coefficients": list(value.coefficients)}
    return value
