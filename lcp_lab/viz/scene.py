"""3D views of posed meshes: an interactive Plotly scene, and static renders for viewers without JavaScript."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import UInt8
from numpy import ndarray
from scipy.spatial.transform import Rotation
lazy import plotly.graph_objects as go

from lcp_core.geometry.camera import compute_look_at_rotation, make_intrinsics
from lcp_lab.viz.escaping import escape_plotly
from lcp_lab.viz.meshes import Mesh, draw_meshes


def plot_scene(meshes: Sequence[Mesh]) -> go.Figure:
    """Plot `meshes` in the camera frame. The initial viewpoint is slightly to the side of the camera."""
    traces = [
        go.Mesh3d(
            **dict(zip("xyzijk", (*mesh.vertices_cam_m.T.astype(np.float32), *mesh.faces.T), strict=True)),
            name=escape_plotly(mesh.name),
            color=f"rgb{mesh.rgb}",
            showlegend=True,
            lighting={"ambient": 0.55, "diffuse": 0.6, "vertexnormalsepsilon": 1e-20, "facenormalsepsilon": 1e-20},
        )
        for mesh in meshes
    ]
    axes = {
        f"{axis}axis_title": f"{axis} {direction} (m)"
        for axis, direction in zip("xyz", ("right", "down", "ahead"), strict=True)
    }
    camera = {"eye": {"x": 1.3, "y": -0.6, "z": -2.3}, "up": {"x": 0, "y": -1, "z": 0}}
    layout = {"aspectmode": "data", "camera": camera, "dragmode": "orbit", **axes}
    figure = go.Figure(traces).update_layout(modebar_remove=["sendChartToCloud"])  # that button would upload the scene
    return figure.update_layout(scene=layout, margin=dict.fromkeys("lrtb", 0), legend={"x": 0}, height=520)


def render_orbit_views(
    meshes: Sequence[Mesh],
    azimuths_deg: Sequence[float] = (0, 90, 180, 270),
    size_px: int = 300,
    reference_meshes: Sequence[Mesh] = (),
) -> UInt8[ndarray, "size size*view 3"]:
    """Render `meshes` from each of `azimuths_deg`, side by side. 0 is the camera's direction and 90 is to its right.

    The orbit is centered on `reference_meshes` if given, and else on `meshes`.
    """
    vertices_m = np.vstack([mesh.vertices_cam_m for mesh in reference_meshes or meshes])
    center_m = (vertices_m.min(0) + vertices_m.max(0)) / 2
    distance_m, images = 6 * np.linalg.norm(vertices_m - center_m, axis=1).max(), []
    K = make_intrinsics(2.9 * size_px, 2.9 * size_px, size_px / 2, size_px / 2)
    for azimuth_deg in azimuths_deg:
        R = Rotation.from_euler("y", azimuth_deg, degrees=True).as_matrix() @ compute_look_at_rotation(center_m)
        rotated_meshes = [
            mesh._replace(vertices_cam_m=(mesh.vertices_cam_m - center_m) @ R.T + [0, 0, distance_m]) for mesh in meshes
        ]
        images.append(draw_meshes(np.full((size_px, size_px, 3), 255, np.uint8), K, rotated_meshes))
    return np.hstack(images)
