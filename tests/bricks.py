"""A test mesh: a box with a different color on each face."""

import numpy as np
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial, SimpleMaterial

from lcp_core.geometry.camera import make_transform

SIZE_MM, ORIGIN_MM = np.array([40, 70, 110]), np.array([500, -200, 90])
FACE_COLORS = np.array([[255, 0, 0], [0, 255, 255], [0, 255, 0], [255, 0, 255], [0, 0, 255], [255, 255, 0]], np.uint8)
"""The colors of the faces towards +x, -x, +y, -y, +z and -z. No rotation maps a mirrored brick onto this one."""
NORMALS = np.kron(np.eye(3), [[1], [-1]])


def make_brick(color_source="texture"):
    """Return a box in millimeters, far from its origin. Its texture has two rows of three squares."""
    mesh = trimesh.creation.box(SIZE_MM).apply_translation(ORIGIN_MM)
    mesh.unmerge_vertices()
    side = (mesh.face_normals @ NORMALS.T).argmax(1)
    if color_source == "texture":
        image = Image.fromarray(FACE_COLORS.reshape(2, 3, 3).repeat(16, 0).repeat(16, 1))
        uv = np.column_stack([(side % 3 + 0.5) / 3, 1 - (side // 3 + 0.5) / 2])[:, None] + 0.05 * np.eye(3, 2)
        mesh.visual = TextureVisuals(uv.reshape(-1, 2), SimpleMaterial(image, diffuse=[255] * 4))
    elif color_source == "vertices":
        mesh.visual.vertex_colors = FACE_COLORS[side].repeat(3, 0)
    elif color_source == "faces":
        mesh.visual.face_colors = FACE_COLORS[side]
    elif color_source == "materials":  # each face is a scene node with a transform
        scene = trimesh.Scene()
        T = make_transform(2 * Rotation.from_rotvec([1, 2, 3]).as_matrix(), np.array([5.0, 6, 7]))
        for n, color in enumerate(FACE_COLORS):
            part = mesh.submesh([side == n], append=True).apply_transform(np.linalg.inv(T))
            part.visual = TextureVisuals(np.zeros((6, 2)), PBRMaterial(f"side{n}", baseColorFactor=[*color, 255]))
            scene.add_geometry(part, transform=T)
        return scene
    return mesh


def save_mesh(mesh, path, **options):
    path.parent.mkdir(exist_ok=True)
    mesh.export(path, **options)
    return path
