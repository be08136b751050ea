"""Custom objects, from a mesh file or from dimensions, prepared for grasp synthesis and rendering."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from jaxtyping import Float, UInt8
from numpy import ndarray

from data_prep.io.meshes.reader import MESH_SUFFIXES, read_submeshes
from data_prep.io.meshes.submesh import MaterialSubmesh, is_uniform_gray
from data_prep.own import MODEL_POINT_COUNT
from data_prep.render import RenderMesh
from data_prep.sample import Sample
from data_prep.synthetic.objects import mesh_repair
from data_prep.synthetic.objects.catalog import OBJECT_NAMES, MeshPart, SceneObject
from data_prep.synthetic.objects.sdf import VOXEL_M, compute_mesh_sdf
from data_prep.synthetic.objects.symmetry import compute_symmetries
from lcp_core.errors import InputError, require_choice
from lcp_core.geometry.camera import make_transform, transform_points
from lcp_core.objects import RigidObject

METERS_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
MIN_LENGTH_M, MAX_LENGTH_M = 0.02, 0.5
"""The range of the longest side of an object that a hand may hold."""
TEXELS_PER_DIAMETER = 256
SOLID_FORMATS = {"box": "box:WIDTHxDEPTHxHEIGHT", "cylinder": "cylinder:DIAMETERxHEIGHT"}


@dataclass(frozen=True)
class OwnObject:
    """The specification of a custom object."""

    source: str | os.PathLike
    """A mesh file; or "box:84x40x140" or "cylinder:66x110", which are centered, with their height along z."""
    name: str | None = None
    """By default the file's stem, or "box" or "cylinder"."""
    unit: str | None = None
    """m (the default), cm, mm or in."""
    symmetry: str | None = None
    """"none", or rotations such as "z" (any angle), "x2" (180°) and "z,x2". By default an object with colors has no
    symmetry, and one without colors has the symmetries of its shape."""
    any_colour: bool = False
    """Ignore the file's colors, and draw a random material for each sample."""

    @property
    def is_solid(self) -> bool:
        return str(self.source).partition(":")[0] in SOLID_FORMATS and ":" in str(self.source)

    @property
    def resolved_name(self) -> str:
        if self.name is not None:
            return self.name
        return str(self.source).partition(":")[0] if self.is_solid else Path(self.source).stem


@dataclass(frozen=True, eq=False)
class PreparedObject:
    """A custom object in two frames: the mesh file's, for labels, and the generator's."""

    rigid_object: RigidObject
    """In the mesh file's frame, in meters."""
    shape: SceneObject
    """Centered, with its long axis along y, like the built-in objects."""
    T_shape_mesh: Float[ndarray, "4 4"]
    vertex_colors: UInt8[ndarray, "vertex 3"] | None
    """The sRGB color of each vertex of `rigid_object`, or None if its material is random in each sample."""

    @property
    def digest(self) -> str:
        """A hash of the geometry, symmetries and materials, which is independent of file paths."""
        meshes = [part.custom_mesh for part in self.shape.mesh_parts if part.custom_mesh]
        materials = [x for mesh in meshes for x in (mesh.color, mesh.texture, mesh.uv) if x is not None]
        rigid_object = self.rigid_object
        arrays = (rigid_object.vertices_m, rigid_object.faces, rigid_object.symmetries.round(4) + 0, *materials)
        return hashlib.sha256(b"".join(np.asarray(x, np.float32).tobytes() for x in arrays)).hexdigest()[:16]


def parse_object_flags(
    objects: Sequence[str], units: Sequence[str] = (), symmetries: Sequence[str] = (), ignore_colors: bool = False
) -> tuple[str | OwnObject, ...]:
    """Parse the values of --object, --unit, --symmetry and --any-colour.

    Each value may start with NAME=. One of `units` or `symmetries` without a name applies to every custom object.
    """
    specs = [text if text in OBJECT_NAMES else _parse_object(text, ignore_colors) for text in objects]
    names = [spec.resolved_name for spec in specs if isinstance(spec, OwnObject)]
    if (units or symmetries or ignore_colors) and not names:
        raise InputError("--unit, --symmetry and --any-colour apply to custom objects, and --object names none")
    for field, texts in (("unit", units), ("symmetry", symmetries)):
        value_by_name = dict(text.rpartition("=")[::2] for text in texts)
        if len(value_by_name) < len(texts):
            raise InputError(f"give one --{field} for all objects, or one NAME=VALUE for each")
        for name in filter(None, value_by_name):
            require_choice(f"object in --{field}", name, names)
        for index, spec in enumerate(specs):
            if isinstance(spec, OwnObject):
                changes: dict[str, Any] = {field: value_by_name.get(spec.resolved_name, value_by_name.get(""))}
                specs[index] = replace(spec, **changes)
    return tuple(specs)


def _parse_object(text: str, ignore_colors: bool) -> OwnObject:
    name, source = text.split("=", 1) if re.match(r"[^/\\]*=", text) and not Path(text).is_file() else (None, text)
    spec = OwnObject(source, name, any_colour=ignore_colors)
    if not (spec.is_solid or Path(source).suffix or Path(source).exists()):
        choices = ", ".join([*OBJECT_NAMES, "a mesh file", *SOLID_FORMATS.values()])
        raise InputError(f"unknown object {source!r}; choose from: {choices}")
    return spec


def prepare_object(spec: OwnObject) -> PreparedObject:
    """Load, validate, repair and scale the mesh of `spec`, and compute its symmetries and its SDF."""
    name = spec.resolved_name
    if not name.strip() or not name.isprintable():
        raise InputError(f"{name!r} cannot name an object: a name must be printable and not blank")
    submeshes = _build_solid(str(spec.source)) if spec.is_solid else _read_mesh_file(spec)
    if not any(np.ptp(submesh.vertices[submesh.faces], axis=(0, 1)).any() for submesh in submeshes):
        raise InputError(f"{spec.source} has no size: all its vertices coincide")
    vertices, submeshes = mesh_repair.weld_and_decimate(submeshes)
    faces = np.vstack([submesh.faces for submesh in submeshes] or [np.zeros((1, 3), int)])
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    if np.ptp(mesh.triangles, axis=(0, 1)).min() <= 1e-4 * mesh.scale or mesh.area <= 1e-6 * mesh.scale**2:
        raise InputError(f"{spec.source} is flat: the mesh needs a nonzero thickness")
    T_shape_mesh = _compute_canonical_transform(mesh)
    length = np.ptp(transform_points(T_shape_mesh, mesh.triangles.reshape(-1, 3)), axis=0).max()
    scale = _get_meters_per_unit(spec, length)
    T_shape_mesh[:3, 3] *= scale

    is_inverted, is_open = mesh_repair.find_inverted_faces(vertices, faces)
    face_masks = np.split(is_inverted, np.cumsum([len(submesh.faces) for submesh in submeshes]))
    submeshes = [mesh_repair.flip_faces(x, mask) for x, mask in zip(submeshes, face_masks, strict=False)]
    mesh = trimesh.Trimesh(scale * vertices, np.vstack([submesh.faces for submesh in submeshes]), process=False)
    mesh.remove_unreferenced_vertices()
    is_colorless = _is_colorless(submeshes)
    if is_open:  # the renderer culls back faces
        submeshes += [mesh_repair.flip_faces(submesh, np.ones(len(submesh.faces), bool)) for submesh in submeshes]
    T_shape_file, texel_size = (
        T_shape_mesh @ np.diag([scale, scale, scale, 1]),
        mesh.scale / scale / TEXELS_PER_DIAMETER,
    )
    render_meshes = [mesh_repair.build_render_mesh(x, texel_size).apply_transform(T_shape_file) for x in submeshes]

    stored_mesh, vertex_colors = mesh, None
    if not is_colorless:
        stored_mesh = mesh_repair.subdivide_mesh(mesh)
        stored_vertices_m = transform_points(T_shape_mesh, stored_mesh.vertices)
        vertex_colors = mesh_repair.bake_vertex_colors(stored_vertices_m, render_meshes)
    rigid_object = RigidObject(
        name,
        np.array(stored_mesh.vertices, np.float32),
        np.array(
            np.vstack([stored_mesh.faces, stored_mesh.faces[:, ::-1]]) if is_open else stored_mesh.faces, np.int32
        ),
        np.array(trimesh.sample.sample_surface(mesh, MODEL_POINT_COUNT, seed=0)[0], np.float32),
        compute_symmetries(mesh, spec.symmetry or (None if is_colorless else "none"), name).astype(np.float32),
    )
    vertices_m, points_m = (
        transform_points(T_shape_mesh, x.astype(float)) for x in (mesh.vertices, rigid_object.points_m)
    )
    scene_object = SceneObject(
        RigidObject(name, vertices_m, mesh.faces, points_m, np.eye(4)[None]),
        _build_mesh_parts(render_meshes, is_colorless),
        compute_mesh_sdf(vertices_m, mesh.faces, dilation_m=VOXEL_M / 2),
    )
    return PreparedObject(rigid_object, scene_object, T_shape_mesh, vertex_colors)


def render_in_mesh_frame(
    render_sample: Callable[[int], Sample], T_shape_mesh: Mapping[str, ndarray], index: int
) -> Sample:
    """Return `render_sample(index)`, with the pose of an object in `T_shape_mesh` converted to its mesh's frame."""
    sample = render_sample(index)
    if (label := sample.object) and label.name in T_shape_mesh:
        return replace(sample, object=replace(label, T_cam_obj=label.T_cam_obj @ T_shape_mesh[label.name]))
    return sample


def _read_mesh_file(spec: OwnObject) -> list[MaterialSubmesh]:
    path = Path(spec.source).expanduser()
    if path.suffix.lower() not in MESH_SUFFIXES:
        raise InputError(f"{path} is not a mesh file: give one of {', '.join(MESH_SUFFIXES)}")
    return read_submeshes(path, not spec.any_colour)


def _build_solid(text: str) -> list[MaterialSubmesh]:
    solid_type, _, dimensions = text.partition(":")
    dimension_texts = re.split("[xX×]", dimensions)
    if len(dimension_texts) != (3 if solid_type == "box" else 2) or not all(
        re.fullmatch(r"\d*\.?\d+", x) and float(x) for x in dimension_texts
    ):
        raise InputError(f"{text} should be {SOLID_FORMATS[solid_type]}, in positive decimal numbers, with --unit")
    size = np.array(dimension_texts, float)
    mesh = trimesh.creation.box(size) if solid_type == "box" else trimesh.creation.cylinder(size[0] / 2, size[1], 72)
    return [MaterialSubmesh(np.array(mesh.vertices), np.array(mesh.faces))]


def _get_meters_per_unit(spec: OwnObject, length: float) -> float:
    """Return the scale of `spec.unit`. Raise `InputError` if it makes `length`, in file units, implausible."""
    if spec.unit is not None:
        require_choice("unit", spec.unit, METERS_PER_UNIT)
    valid_lengths_m = {
        unit: length * scale
        for unit, scale in METERS_PER_UNIT.items()
        if MIN_LENGTH_M <= round(length * scale, 4) <= MAX_LENGTH_M
    }
    if (spec.unit or "m") in valid_lengths_m:
        return METERS_PER_UNIT[spec.unit or "m"]
    suggestions = " or ".join(f"--unit {unit} ({100 * x:.3g} cm)" for unit, x in valid_lengths_m.items())
    raise InputError(
        f"{spec.source} is {length:.4g} {spec.unit or 'units'} long, and the supported range is {100 * MIN_LENGTH_M:g} "
        f"to {100 * MAX_LENGTH_M:g} cm. " + (f"Give {suggestions}" if suggestions else "Scale it to its physical size")
    )


def _compute_canonical_transform(mesh: trimesh.Trimesh) -> Float[ndarray, "4 4"]:
    """Return the rigid transform that centers `mesh` and aligns its long axis with y."""
    points = trimesh.sample.sample_surface(mesh, 20_000, seed=0)[0]
    minor_axis, _, major_axis = np.linalg.eigh(np.cov(points.T))[1].T
    R = np.array([np.cross(major_axis, minor_axis), major_axis, minor_axis])
    if np.ptp(points, axis=0).prod() <= np.ptp(points @ R.T, axis=0).prod():  # the file's axes give a smaller box
        R = np.roll(np.eye(3), 1 - np.ptp(points, axis=0).argmax(), 0)
    return make_transform(R, -((points @ R.T).min(0) + (points @ R.T).max(0)) / 2)


def _is_colorless(submeshes: Sequence[MaterialSubmesh]) -> bool:
    """Return whether `submeshes` have no color, or the uniform gray that modeling tools write by default."""
    colors = [submesh.color for submesh in submeshes if submesh.color is not None]
    if any(submesh.texture is not None and np.ptp(submesh.texture) for submesh in submeshes):
        return False
    return not colors or is_uniform_gray(np.concatenate([color.ravel() for color in colors]))


def _build_mesh_parts(meshes: Sequence[RenderMesh], is_colorless: bool) -> tuple[MeshPart, ...]:
    """Return a part for each of `meshes` or, if `is_colorless`, one merged part with a random material."""
    if not is_colorless:
        return tuple(MeshPart(mesh.vertices_m, mesh.faces, "custom", mesh) for mesh in meshes)
    vertices_m, faces = trimesh.util.append_faces([x.vertices_m for x in meshes], [x.faces for x in meshes])
    return (MeshPart(vertices_m, faces, "random"),)
