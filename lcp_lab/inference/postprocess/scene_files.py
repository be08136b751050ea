"""Write a result's meshes as a GLB or OBJ file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import trimesh
from jaxtyping import Float
from numpy import ndarray
from trimesh.visual.material import PBRMaterial

from data_prep.io import files
from lcp_core.errors import InputError, require_choice
from lcp_core.geometry.camera import transform_points
from lcp_lab.viz.meshes import Mesh

T_GLTF_CAM = np.diag([1.0, -1, -1, 1])
"""In glTF y is up, and a camera looks along -z."""


def write_scene(
    path: Path,
    meshes: Sequence[Mesh],
    T_cam_meshes: Sequence[Float[ndarray, "4 4"]],
    K: Float[ndarray, "3 3"],
    size_px: tuple[int, int],
) -> None:
    """Write `meshes` to `path`. A GLB has y up, a camera, and each mesh in its own frame; an OBJ is in camera frame."""
    require_choice("mesh format", path.suffix.lower(), (".glb", ".obj"))
    if not meshes:
        raise InputError(f"{path} would be empty: no hand or object was found")
    is_glb, scene = path.suffix.lower() == ".glb", trimesh.Scene()
    for mesh, T in zip(meshes, T_cam_meshes, strict=True):
        name = mesh.name.replace(" ", "_")
        if is_glb:
            geometry = trimesh.Trimesh(
                transform_points(np.linalg.inv(T), mesh.vertices_cam_m), mesh.faces, process=False
            )
            linear_rgba = [*(np.array(mesh.rgb) / 255) ** 2.2, 1.0]
            material = PBRMaterial(
                name, baseColorFactor=linear_rgba, metallicFactor=0, roughnessFactor=0.7, doubleSided=True
            )
            geometry.visual = trimesh.visual.TextureVisuals(material=material)
            scene.add_geometry(geometry, geom_name=name, transform=T_GLTF_CAM @ T)
        else:
            scene.add_geometry(trimesh.Trimesh(mesh.vertices_cam_m, mesh.faces, process=False), geom_name=name)
    if is_glb:
        scene.camera = trimesh.scene.Camera("camera", size_px, K.diagonal()[:2], z_near=0.01)
        scene.camera_transform = np.eye(4)
        content = scene.export(file_type="glb", include_normals=True)
    else:
        content = scene.export(file_type="obj", header="meters; x right, y down, z forward").encode()
    files.write_bytes(path, content)
