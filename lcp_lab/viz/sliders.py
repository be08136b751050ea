"""A Jupyter widget that poses the hand model with sliders."""

import numpy as np
from jaxtyping import UInt8
from numpy import ndarray
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation
lazy import ipywidgets

from data_prep.io.images import encode_image
from data_prep.synthetic.hand.kinematics import compute_pose_from_angles
from lcp_core.errors import InputError, require_choice, require_in_range
from lcp_core.geometry.camera import MIRROR_X, make_intrinsics, project_points
from lcp_core.hand.joints import FINGERS, SIDES, Side
from lcp_core.hand.model import rotate_pose
from lcp_core.hand.open_hand import open_hand
from lcp_lab.viz.meshes import HAND_RGB, Mesh
from lcp_lab.viz.overlay import MAX_OVERLAY_SIZE_PX, draw_overlay

LOOK_AT_POINT_M = np.array([0, 0.1, 0])
"""The point on the camera's axis, in the hand's rest frame."""
CAMERA_DISTANCE_M, VIEW_WIDTH_M = 0.7, 0.31
SHAPE_SLIDER_COUNT = 3

# Anatomical angles, as `data_prep.synthetic.hand.kinematics` defines them: a row for each finger, thumb first.
FLAT_DEG = np.array([[15, 40, 0, 0], [3, 0, 0, 0], [0, 0, 0, 0], [-3, 0, 0, 0], [-6, 0, 0, 0]])
CURL_DEG = np.array([[38, -8, 40, 45], *[[0, 80, 95, 60]] * 4])
SPREAD_DEG = np.array([[0, 25, 0, 0], [16, 0, 0, 0], [0, 0, 0, 0], [-14, 0, 0, 0], [-28, 0, 0, 0]])


def draw_hand(
    pose_rad: ArrayLike, shape: ArrayLike, side: Side = "right", size_px: int = 384
) -> UInt8[ndarray, "size size 3"]:
    """Render the hand and its skeleton on white, at a fixed scale. A zero wrist rotation is upright, palm to camera.

    Args:
        pose_rad: θ, 16 × 3 axis-angles for this side's hand model.
        shape: β, 10 coefficients.
    """
    require_choice("side", side, SIDES)
    require_in_range("size_px", size_px, 1, MAX_OVERLAY_SIZE_PX)
    if np.shape(pose_rad) != (16, 3) or np.shape(shape) != (10,):
        raise InputError(
            f"pose_rad must be 16 × 3 and shape must have 10 values, not {np.shape(pose_rad)} and {np.shape(shape)}"
        )
    model, look_at_point_m = open_hand(side), Rotation.from_rotvec(np.array(pose_rad, float)[0]).apply(LOOK_AT_POINT_M)
    vertices_cam_m, joints_cam_m = (
        (points.numpy() - look_at_point_m) * [1, -1, -1] + [0, 0, CAMERA_DISTANCE_M]
        for points in model.pose(pose_rad, shape)
    )
    K = make_intrinsics(*[size_px * CAMERA_DISTANCE_M / VIEW_WIDTH_M] * 2, *[(size_px - 1) / 2] * 2)
    mesh = Mesh(f"{side} hand", vertices_cam_m, model.faces.numpy(), HAND_RGB)
    return draw_overlay(np.full((size_px, size_px, 3), 255, np.uint8), K, [mesh], [project_points(joints_cam_m, K)])


def hand_sliders(side: Side = "right") -> ipywidgets.HBox:
    """Return a widget with sliders for finger curl and spread, the wrist rotation and the first shape coefficients."""

    def make_slider(
        name: str, low: float, high: float, step: float, value: float = 0, readout_format: str = ".2f"
    ) -> ipywidgets.FloatSlider:
        return ipywidgets.FloatSlider(
            value, min=low, max=high, step=step, description=name, readout_format=readout_format
        )

    curl_sliders = [make_slider(finger, 0, 1, 0.02, 0.1) for finger in FINGERS]
    spread_slider = make_slider("spread", 0, 1, 0.02, 0.4)
    wrist_sliders = [make_slider(f"{name} (°)", -180, 180, 5, readout_format=".0f") for name in ("yaw", "pitch")]
    shape_sliders = [
        make_slider(f"β{i}" if i else "β0 (size)", -3, 3, 0.1, readout_format=".1f") for i in range(SHAPE_SLIDER_COUNT)
    ]
    image_widget = ipywidgets.Image(
        format="jpeg", layout={"width": "460px", "max_width": "100%", "object_fit": "contain"}
    )

    def redraw_hand(_: object = None) -> None:
        curl = np.array([[finger.value] for finger in curl_sliders])
        # The spread decreases as a finger curls.
        pose_rad = compute_pose_from_angles(
            np.radians(FLAT_DEG + curl * CURL_DEG + (1 - curl) * spread_slider.value * SPREAD_DEG)
        )
        pose_rad[0] = Rotation.from_euler("yx", [angle.value for angle in wrist_sliders], degrees=True).as_rotvec()
        shape = np.pad([coefficient.value for coefficient in shape_sliders], (0, 10 - SHAPE_SLIDER_COUNT))
        pose_rad = rotate_pose(pose_rad, MIRROR_X) if side == "left" else pose_rad
        image_widget.value = encode_image(draw_hand(pose_rad, shape, side, 690), ".jpg")

    rows = []
    for heading, sliders in {
        "Finger curl, θ": [*curl_sliders, spread_slider],
        "Wrist, θ": wrist_sliders,
        "Shape, β": shape_sliders,
    }.items():
        rows += [ipywidgets.Label(heading, style={"font_weight": "bold"}), *sliders]
        for control in sliders:
            control.observe(redraw_hand, "value")
    redraw_hand()
    return ipywidgets.HBox(
        [ipywidgets.VBox(rows), image_widget], layout={"flex_flow": "row wrap", "align_items": "center"}
    )
