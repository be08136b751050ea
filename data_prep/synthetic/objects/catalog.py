"""The built-in procedural objects. Each has its long axis along y, is centered on its box and is symmetric in x."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

import numpy as np
import trimesh
from jaxtyping import Float, Int
from numpy import ndarray
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from data_prep.render import RenderMesh, compute_box_uv
from data_prep.synthetic.objects.sdf import SignedDistanceField, get_object_sdf
from data_prep.synthetic.sampling import sample_uniform
from lcp_core.geometry.camera import make_transform
from lcp_core.objects import RigidObject

type MaterialType = Literal["print", "paint", "dark", "metal", "wood", "screen", "peel", "random", "custom"]

RANDOM_MATERIALS: tuple[MaterialType, ...] = (*("print",) * 3, *("paint",) * 3, "dark", "metal", "wood")
"""The material "random" is drawn uniformly from these."""
RING_VERTEX_COUNT = 24
CONTINUOUS_SYMMETRY_ORDER = 36
"""A continuous rotational symmetry is discretized in steps of 10°."""
BEVEL_MM = 1.2
UNNAMED_OBJECT_COUNT = 24


@dataclass(frozen=True, eq=False)
class MeshPart:
    """The part of an object that has one material."""

    vertices_m: Float[ndarray, "vertex 3"]
    faces: Int[ndarray, "face 3"]
    material: MaterialType
    custom_mesh: RenderMesh | None = None
    """The colors and texture of the material "custom"."""

    @cached_property
    def uv(self) -> Float[ndarray, "face 3 2"]:
        return compute_box_uv(self.vertices_m, self.faces, tile_m=0.16)


@dataclass(frozen=True, eq=False)
class SceneObject:
    """A rigid object with the mesh parts that render it."""

    object: RigidObject
    mesh_parts: tuple[MeshPart, ...]
    custom_sdf: SignedDistanceField | None = None
    """Set for a custom object, for which one finger's contact is accepted if it is too large to grasp."""

    @property
    def sdf(self) -> SignedDistanceField:
        return self.custom_sdf or get_object_sdf(self.object)


def build_loft(rings_mm: Sequence[Sequence[float]] | ndarray, material: MaterialType, exponent: float = 2) -> MeshPart:
    """Return a closed surface through superelliptic cross-sections.

    Each row of `rings_mm` is (center y, center z, half-width in x, half-depth, rotation about x in degrees).
    A ring is an ellipse at `exponent` 2, and nearly a rectangle at 20.
    """
    rings = np.array(rings_mm, float)
    # Repeating each end ring and then collapsing it to a point closes the surface and keeps the caps' normals flat.
    caps = [[ring * [1, 1, scale, scale, 1] for scale in (0.92, 0)] for ring in (rings[0], rings[-1])]
    y, z, half_x, half_z, tilt = np.vstack([caps[0][::-1], rings, caps[1]]).T[..., None]
    angle = np.arange(RING_VERTEX_COUNT) * 2 * np.pi / RING_VERTEX_COUNT
    unit_x, unit_z = (np.sign(w) * np.abs(w) ** (2 / exponent) for w in np.round([np.cos(angle), np.sin(angle)], 9))
    depth, tilt = half_z * unit_z, np.radians(tilt)
    vertices = np.stack([half_x * unit_x, y - depth * np.sin(tilt), z + depth * np.cos(tilt)], -1)
    grid = np.arange(vertices.size // 3, dtype=np.int32).reshape(-1, RING_VERTEX_COUNT)
    a, b, c, d = grid[:-1], grid[1:], np.roll(grid[1:], -1, 1), np.roll(grid[:-1], -1, 1)
    faces = np.concatenate([np.stack([a, b, c], -1)[:-1], np.stack([a, c, d], -1)[1:]]).reshape(-1, 3)
    return MeshPart(vertices.reshape(-1, 3) / 1000, faces, material)


def revolve_profile(profile_mm: Sequence[tuple[float, float]], material: MaterialType) -> MeshPart:
    """Return the surface of revolution of `profile_mm`, a sequence of (y, radius), about the y axis."""
    return build_loft([(y, 0, radius, radius, 0) for y, radius in profile_mm], material)


def build_bar(
    start_mm: tuple[float, float],
    end_mm: tuple[float, float],
    half_size_mm: tuple[float, float],
    material: MaterialType,
    exponent: float = 2,
) -> MeshPart:
    """Return a straight, beveled bar between the (y, z) points `start_mm` and `end_mm`."""
    start, end = np.array(start_mm, float), np.array(end_mm, float)
    length = float(np.linalg.norm(end - start))
    direction, bevel = (end - start) / length, min(BEVEL_MM, length / 5, min(half_size_mm) / 2)
    tilt = np.degrees(np.arctan2(direction[1], direction[0]))
    sections = [(0, bevel), (bevel, 0), (2 * bevel, 0), (length - 2 * bevel, 0), (length - bevel, 0), (length, bevel)]
    rings = [
        (*(start + offset * direction), half_size_mm[0] - inset, half_size_mm[1] - inset, tilt)
        for offset, inset in sections
    ]
    return build_loft(rings, material, exponent)


def build_arc(
    center_mm: tuple[float, float],
    radius_mm: float,
    half_angle_deg: float,
    half_sizes_mm: ndarray,
    material: MaterialType,
) -> MeshPart:
    """Return a tube that is convex towards +z. `half_sizes_mm` has a row of (half-width, half-depth) for each ring."""
    angle = np.linspace(-half_angle_deg, half_angle_deg, len(half_sizes_mm))
    path = center_mm + radius_mm * np.column_stack([np.sin(np.radians(angle)), np.cos(np.radians(angle))])
    return build_loft(np.column_stack([path, half_sizes_mm, -angle]), material)


def _build_banana() -> list[MeshPart]:
    radii = np.array([3, 11, 16, 18, 18.5, 18.5, 18, 17, 14, 8, 5])
    return [
        build_arc((0, 0), 115, 44, np.column_stack([radii, radii]), "peel"),
        build_bar((78, 84), (97, 65), (5, 5), "dark"),
    ]


def _build_bottle() -> list[MeshPart]:
    return [
        revolve_profile([(0, 28), (4, 32), (30, 32), (115, 32), (130, 29), (150, 18), (162, 13), (172, 13)], "paint"),
        revolve_profile([(35, 32.4), (37, 32.4), (103, 32.4), (105, 32.4)], "print"),
        build_bar((170, 0), (188, 0), (15, 15), "paint"),
    ]


def _build_bowl() -> list[MeshPart]:
    profile = [(0, 30), (4, 32), (12, 47), (30, 61), (54, 68), (56, 66), (54, 63), (31, 56), (15, 43), (7, 25)]
    return [revolve_profile(profile, "paint")]


def _build_box() -> list[MeshPart]:
    return [build_bar((0, 0), (140, 0), (42, 20), "print", 20)]


def _build_can() -> list[MeshPart]:
    return [build_bar((3, 0), (107, 0), (33, 33), "print"), build_bar((0, 0), (110, 0), (31, 31), "metal")]


def _build_carton() -> list[MeshPart]:
    profile = [(0, 35), (2, 35), (128, 35), (130, 35), (132, 33), (156, 3), (158, 2), (170, 2)]
    return [
        build_loft([(y, 0, 35, half_z, 0) for y, half_z in profile], "print", 20),
        build_bar((142, 16), (152, 29), (13, 13), "paint"),
    ]


def _build_drill() -> list[MeshPart]:
    return [
        build_bar((0, 8), (30, 8), (28, 42), "dark", 6),
        build_bar((28, -8), (125, 4), (16, 20), "paint", 3),
        build_bar((142, -45), (142, 65), (24, 25), "paint", 3),
        build_bar((142, 64), (142, 100), (15, 15), "dark"),
        build_bar((142, 99), (142, 125), (4, 4), "metal"),
    ]


def _build_hammer() -> list[MeshPart]:
    claw_rings = [(186, -58, 13, 2, 70), (197, -35, 13, 8, 80), (198, -14, 14, 14, 90), (198, 18, 14, 14, 90)]
    return [
        build_bar((0, 0), (200, 0), (11, 15), "wood", 2.5),
        build_bar((198, 14), (198, 52), (15, 15), "metal"),
        build_loft(claw_rings, "metal", 8),
    ]


def _build_mug() -> list[MeshPart]:
    profile = [(0, 35), (3, 39), (8, 40), (88, 40), (92, 39.5), (92, 36), (88, 35), (10, 34), (7, 31)]
    return [revolve_profile(profile, "paint"), build_arc((47, 42), 27, 100, np.tile([7.0, 4.5], (11, 1)), "paint")]


def _build_phone() -> list[MeshPart]:
    return [
        build_bar((0, 0), (145, 0), (35, 5), "paint", 10),
        build_bar((8, 4.6), (139, 4.6), (32, 0.8), "screen", 20),
        build_bar((118, -5), (138, -5), (22, 2), "dark", 10),
    ]


_NO_SYMMETRY = Rotation.identity(1)
_BOX_SYMMETRY = Rotation.from_rotvec(np.pi * np.vstack([np.zeros(3), np.eye(3)]))
_AXIAL_SYMMETRY = Rotation.from_rotvec(
    np.outer(np.arange(CONTINUOUS_SYMMETRY_ORDER), [0, 2 * np.pi / CONTINUOUS_SYMMETRY_ORDER, 0])
)
_CYLINDER_SYMMETRY = Rotation.concatenate([_AXIAL_SYMMETRY, _AXIAL_SYMMETRY * _BOX_SYMMETRY[1]])

_CATALOG: dict[str, tuple[Rotation, Callable[[], list[MeshPart]]]] = {
    "banana": (_NO_SYMMETRY, _build_banana),
    "bottle": (_AXIAL_SYMMETRY, _build_bottle),
    "bowl": (_AXIAL_SYMMETRY, _build_bowl),
    "box": (_BOX_SYMMETRY, _build_box),
    "can": (_CYLINDER_SYMMETRY, _build_can),
    "carton": (_NO_SYMMETRY, _build_carton),
    "drill": (_NO_SYMMETRY, _build_drill),
    "hammer": (_NO_SYMMETRY, _build_hammer),
    "mug": (_NO_SYMMETRY, _build_mug),
    "phone": (_NO_SYMMETRY, _build_phone),
}

OBJECT_NAMES = tuple(_CATALOG)


def _assemble_object(name: str, parts: list[MeshPart], symmetries: Rotation) -> SceneObject:
    vertices, faces = trimesh.util.append_faces([part.vertices_m for part in parts], [part.faces for part in parts])
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    center = mesh.bounds.mean(0)
    points = trimesh.sample.sample_surface(mesh, 1000, seed=0)[0]
    rigid_object = RigidObject(
        name,
        (mesh.vertices - center).astype(np.float32),
        mesh.faces.astype(np.int32),
        (points - center).astype(np.float32),
        np.array([make_transform(R, np.zeros(3)) for R in symmetries.as_matrix()], np.float32),
    )
    return SceneObject(rigid_object, tuple(MeshPart(p.vertices_m - center, p.faces, p.material) for p in parts))


@cache
def get_builtin_object(name: str) -> SceneObject:
    """Return the object `name`, one of `OBJECT_NAMES`."""
    symmetries, build_parts = _CATALOG[name]
    return _assemble_object(name, build_parts(), symmetries)


def get_builtin_rigid_objects() -> dict[str, RigidObject]:
    """Return the `RigidObject` of every built-in object, by name."""
    return {name: get_builtin_object(name).object for name in OBJECT_NAMES}


def sample_object(rng: Generator, objects: Sequence[str | SceneObject]) -> SceneObject:
    """Return one of `objects`, in which a string is the name of a built-in object."""
    choice = sample_uniform(rng, objects)
    return get_builtin_object(choice) if isinstance(choice, str) else choice


def sample_unnamed_object(rng: Generator) -> SceneObject:
    """Return an unlabeled slab, rod, ball or block, since real hands mostly hold objects outside the catalog."""
    return _get_unnamed_object(int(rng.integers(UNNAMED_OBJECT_COUNT)))


@cache
def _get_unnamed_object(index: int) -> SceneObject:
    rng = np.random.default_rng(index)
    material: MaterialType = "print" if index % 8 < 4 else "paint"
    match index % 4:
        case 0:
            half_size, length = (rng.uniform(22, 40), rng.uniform(4, 11)), rng.uniform(80, 140)
            part = build_bar((0, 0), (length, 0), half_size, "screen" if index % 8 else "dark", 8)
        case 1:
            radius = rng.uniform(5, 18)
            part = build_bar((0, 0), (rng.uniform(90, 180), 0), (radius, radius), material)
        case 2:
            radius, elongation = rng.uniform(20, 42), rng.uniform(0.8, 1.6)
            latitudes = np.linspace(-1.4, 1.4, 10)
            part = revolve_profile([(elongation * radius * np.sin(a), radius * np.cos(a)) for a in latitudes], material)
        case _:
            half_size = (rng.uniform(15, 50), rng.uniform(12, 28))
            part = build_bar((0, 0), (rng.uniform(40, 100), 0), half_size, material, rng.uniform(3, 12))
    return _assemble_object(f"unnamed {index}", [part], _NO_SYMMETRY)
