"""Unlabeled objects of random size: rounded prisms, whose signed distance fields have a closed form."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator

from data_prep.synthetic.objects.catalog import RANDOM_MATERIALS, MaterialType, MeshPart, SceneObject, revolve_profile
from data_prep.synthetic.objects.sdf import MARGIN_VOXELS, VOXEL_M, SignedDistanceField
from data_prep.synthetic.sampling import normalize_vectors, sample_uniform
from lcp_core.objects import RigidObject

type PrimitiveType = Literal["phone", "card", "tablet", "small", "pen", "rod", "ball", "block", "large", "limb"]

HALF_SIZE_RANGES_MM: dict[PrimitiveType, tuple[tuple[float, float, float], tuple[float, float, float]]] = {
    "phone": ((23, 48, 3.5), (39, 80, 8.5)),
    "card": ((20, 30, 1.5), (55, 75, 4)),
    "tablet": ((60, 90, 3), (105, 150, 10)),
    "small": ((9, 10, 5), (25, 38, 20)),
    "pen": ((3.5, 50, 3.5), (8, 85, 8)),
    "rod": ((9, 45, 9), (38, 140, 38)),
    "ball": ((15, 15, 15), (48, 55, 48)),
    "block": ((15, 25, 10), (50, 105, 35)),
    "large": ((70, 90, 15), (130, 150, 35)),
    "limb": ((30, 150, 30), (52, 190, 52)),
}
"""The minimum and the maximum along x, y and z."""
SURFACE_POINT_COUNT = 600


@dataclass(frozen=True)
class RoundedPrism:
    """A rounded rectangle extruded along z, or along y if `upright`, with filleted edges."""

    half_size_m: Float[ndarray, " 3"]
    corner_radius_m: float
    fillet_radius_m: float
    upright: bool = False

    def build_mesh_part(self, material: MaterialType, offset_m: float = 0.0) -> MeshPart:
        """Return the prism's mesh, translated by `offset_m` along the extrusion axis."""
        half_m = self.half_size_m[[2, 0, 1]] if self.upright else self.half_size_m
        angle = (np.arange(4)[:, None] + np.linspace(0, 1, 6)).ravel() * np.pi / 2
        centers = np.repeat([[1, 1], [-1, 1], [-1, -1], [1, -1]], 6, 0) * (half_m[:2] - self.corner_radius_m)
        normals, fillet_angle = np.column_stack([np.cos(angle), np.sin(angle)]), np.linspace(0, np.pi / 2, 5)
        radius = self.corner_radius_m - self.fillet_radius_m * (1 - np.sin(fillet_angle))
        rings = centers + radius[:, None, None] * normals
        rings = np.concatenate([[0 * rings[0], 0.95 * rings[0]], rings])  # flat caps
        heights = np.r_[half_m[2], half_m[2], half_m[2] - self.fillet_radius_m * (1 - np.cos(fillet_angle))]
        rings, heights = np.concatenate([rings, rings[::-1]]), np.r_[-heights, heights[::-1]]
        vertices = np.column_stack([rings.reshape(-1, 2), heights.repeat(len(angle)) + offset_m])
        grid = np.arange(len(vertices), dtype=np.int32).reshape(-1, len(angle))
        a, b, c, d = grid[:-1], np.roll(grid[:-1], -1, 1), np.roll(grid[1:], -1, 1), grid[1:]
        faces = np.concatenate([np.stack([a, b, c], -1)[1:], np.stack([a, c, d], -1)[:-1]]).reshape(-1, 3)
        return MeshPart(vertices[:, [1, 2, 0]] if self.upright else vertices, faces, material)

    def compute_sdf(self, rng: Generator, mesh_part: MeshPart) -> SignedDistanceField:
        """Return the prism's SDF, with surface points sampled from its `mesh_part`."""
        origin_m = -self.half_size_m - MARGIN_VOXELS * VOXEL_M
        axes_m = [np.abs(np.arange(start, VOXEL_M - start, VOXEL_M, dtype=np.float32)) for start in origin_m]
        x, y, z = (axis - half for axis, half in zip(np.ix_(*axes_m), self.half_size_m.tolist(), strict=True))
        lateral, axial = (z, y) if self.upright else (y, z)
        section_distance_m = _compute_corner_distance(x, lateral, self.corner_radius_m)
        distance_m = _compute_corner_distance(section_distance_m, axial, self.fillet_radius_m)
        corners = mesh_part.vertices_m[mesh_part.faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        areas = np.linalg.norm(normals, axis=1)
        face_indices = rng.choice(len(areas), SURFACE_POINT_COUNT, p=areas / areas.sum())
        points_m = np.einsum("nc,nci->ni", rng.dirichlet(np.ones(3), SURFACE_POINT_COUNT), corners[face_indices])
        return SignedDistanceField(distance_m, origin_m, points_m, normalize_vectors(normals[face_indices]))


def _compute_corner_distance(a: ndarray, b: ndarray, radius: float) -> ndarray:
    """Return the signed distance to the quadrant `a` < 0, `b` < 0, with its corner rounded to `radius`."""
    a, b = a + np.float32(radius), b + np.float32(radius)
    outside_distance = np.sqrt(np.maximum(a, 0) ** 2 + np.maximum(b, 0) ** 2)
    return outside_distance + np.minimum(np.maximum(a, b), 0) - np.float32(radius)


def sample_primitive(rng: Generator, primitive_type: PrimitiveType) -> tuple[SceneObject, RoundedPrism]:
    """Return an object of `primitive_type`, and its prism: the first mesh part, and the only one with collisions."""
    half_m, material = rng.uniform(*HALF_SIZE_RANGES_MM[primitive_type]) / 1000, sample_uniform(rng, RANDOM_MATERIALS)
    detail_parts: list[MeshPart] = []
    if primitive_type in ("pen", "rod", "ball", "limb") or (primitive_type == "small" and rng.random() < 0.4):
        half_m[2] = half_m[0]
        if primitive_type == "ball":
            half_m[1] = half_m[0] * rng.uniform(1, 1.3)
        roundness = 0.98 if primitive_type in ("ball", "limb") else rng.uniform(0.08, 0.9)
        prism = RoundedPrism(half_m, half_m[0], roundness * half_m.min(), upright=True)
    else:
        corner_radius_m = min(rng.uniform(0.003, 0.014), half_m[:2].min())
        prism = RoundedPrism(half_m, corner_radius_m, rng.uniform(0.3, 0.95) * min(corner_radius_m, half_m[2]))
    if primitive_type in ("phone", "tablet"):
        material = ("dark", "dark", "paint", "metal")[rng.integers(4)]
        screen_half_m = np.r_[half_m[:2] - prism.fillet_radius_m / 2 - rng.uniform(0.001, [0.005, 0.016]), 0.0005]
        lens_prism = RoundedPrism(np.r_[rng.uniform(0.004, 0.012, 2), 0.001], 0.004, 0.0005)
        lens = lens_prism.build_mesh_part("dark", -half_m[2])
        detail_parts = [
            RoundedPrism(screen_half_m, 0.003, 0.0003).build_mesh_part("screen", half_m[2]),
            MeshPart(lens.vertices_m + half_m * [rng.uniform(-0.5, 0.5), 0.7, 0], lens.faces, "dark"),
        ]
    elif primitive_type in ("small", "rod", "block", "pen") and rng.random() < 0.5:  # a neck, cap, bulb or head
        top_mm, radius_mm = 1000 * half_m[1], 1000 * half_m[[0, 2]].min()
        heights, radii = top_mm - 3 + np.linspace(0, rng.uniform(12, 60), 5), radius_mm * rng.uniform(0.3, 1.4, 5)
        detail_parts = [revolve_profile(list(zip(heights, radii, strict=True)), sample_uniform(rng, RANDOM_MATERIALS))]
    body = prism.build_mesh_part(material)
    rigid_object = RigidObject(primitive_type, body.vertices_m, body.faces, body.vertices_m, np.eye(4)[None])
    return SceneObject(rigid_object, (body, *detail_parts)), prism
