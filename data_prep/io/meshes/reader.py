"""Reading a mesh file of any format, with errors that name the file and the cause."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import trimesh

from data_prep.io.meshes.gltf import read_gltf
from data_prep.io.meshes.obj import read_obj
from data_prep.io.meshes.off import read_off
from data_prep.io.meshes.ply import read_ply
from data_prep.io.meshes.stl import read_stl
from data_prep.io.meshes.submesh import (
    MaterialError,
    MaterialSubmesh,
    UnsupportedMeshError,
    build_submesh,
    validate_triangle_count,
)
from lcp_core.errors import InputError
from lcp_core.safe_io import wrap_read_errors

MAX_MESH_BYTES = 2_000_000_000
MAX_TRANSPARENT_FRACTION = 0.02
"""Up to this fraction of the surface may be transparent, as at the borders of a texture atlas. It is drawn opaque."""
MESH_SUFFIXES = (".obj", ".ply", ".glb", ".gltf", ".stl")
"""The formats whose colors are read."""
READERS: dict[str, Callable[[bytes, Path, bool], list[MaterialSubmesh]]] = {
    ".obj": read_obj,
    ".ply": read_ply,
    ".glb": read_gltf,
    ".gltf": read_gltf,
    ".stl": read_stl,
    ".off": read_off,
}


def read_mesh(path: Path) -> trimesh.Trimesh:
    """Read only the geometry of `path`, merging the vertices that texture seams duplicate."""
    submeshes = read_submeshes(path, with_colors=False)
    vertices, faces = trimesh.util.append_faces([x.vertices for x in submeshes], [x.faces for x in submeshes])
    return trimesh.Trimesh(vertices, faces)


def read_submeshes(path: Path, with_colors: bool = True) -> list[MaterialSubmesh]:
    """Read every mesh in `path`, with its scene graph transform applied."""
    with wrap_read_errors(path):
        if path.stat().st_size > MAX_MESH_BYTES:
            raise InputError(f"{path} is too large: the limit is {MAX_MESH_BYTES // 10**9} GB; simplify the mesh")
        if not (content := path.read_bytes()):
            raise InputError(f"{path} is empty")
        try:
            read_format = READERS.get(path.suffix.lower(), _read_with_trimesh)
            submeshes = [submesh for submesh in read_format(content, path, with_colors) if len(submesh.faces)]
            validate_triangle_count(sum(len(submesh.faces) for submesh in submeshes))
            _validate_opacity(submeshes)
        except MaterialError as error:
            raise InputError(f"{path} {error}. To use only its shape, pass --any-colour") from None
        except UnsupportedMeshError as error:
            raise InputError(f"{path} {error}") from None
    if not submeshes:
        raise InputError(f"{path} has no faces: if it is a point cloud, reconstruct a surface from it first")
    return submeshes


def _read_with_trimesh(content: bytes, path: Path, with_colors: bool) -> list[MaterialSubmesh]:
    """Read the geometry of a format that has no entry in `READERS`."""
    file_type = path.suffix[1:].lower()
    if file_type not in trimesh.available_formats():
        raise UnsupportedMeshError(f"is not a mesh file: give one of {', '.join(READERS)}")
    try:
        mesh = trimesh.load_scene(io.BytesIO(content), file_type, process=False, skip_materials=True).to_mesh()
    except ImportError as error:
        raise UnsupportedMeshError(f"needs another package ({error}): export it as GLB, OBJ or PLY") from None
    return [build_submesh(np.array(mesh.vertices), np.array(mesh.faces))] if len(mesh.faces) else []


def _validate_opacity(submeshes: Sequence[MaterialSubmesh]) -> None:
    fractions = np.array([submesh.transparent_fraction for submesh in submeshes])
    if fractions.any():
        areas = np.array([trimesh.triangles.area(x.vertices[x.faces]).sum() for x in submeshes])
        if fractions @ areas > MAX_TRANSPARENT_FRACTION * areas.sum():
            raise MaterialError(
                f"is transparent on {fractions @ areas / areas.sum():.0%} of its surface, and only opaque surfaces are "
                "rendered: make its materials opaque (alphaMode, transmission, d, map_d), or delete those faces"
            )
