"""Signed distance fields (SDFs) on a voxel grid, for collision tests between a hand and a mesh."""

from functools import cache
from typing import NamedTuple

import numpy as np
import trimesh
from jaxtyping import Float
from numba import njit
from numpy import ndarray
from scipy import ndimage

from data_prep.render import compute_vertex_normals
from lcp_core.objects import RigidObject

VOXEL_M = 0.002
MARGIN_VOXELS = 3
NARROW_BAND_VOXELS = 5


class SignedDistanceField(NamedTuple):
    distance_m: Float[ndarray, "x y z"]
    """Negative inside the mesh."""
    origin_m: Float[ndarray, " 3"]
    surface_points_m: Float[ndarray, "point 3"]
    normals: Float[ndarray, "point 3"]


EMPTY_SDF = SignedDistanceField(np.ones((1, 1, 1), np.float32), np.zeros(3), np.zeros((1, 3)), np.zeros((1, 3)))


@cache
def get_object_sdf(rigid_object: RigidObject) -> SignedDistanceField:
    """Return the SDF of `rigid_object`, which is computed once for each process."""
    return compute_mesh_sdf(rigid_object.vertices_m, rigid_object.faces)


def compute_mesh_sdf(
    vertices_m: Float[ndarray, "vertex 3"], faces: ndarray, dilation_m: float = 0.0
) -> SignedDistanceField:
    """Return the SDF of a mesh, with its surface offset outwards by `dilation_m`.

    A thin wall or a mesh that is not watertight has no interior voxels, so it stops fingers only if `dilation_m` > 0.
    """
    mesh = trimesh.Trimesh(vertices_m, faces, process=False)
    points, face_indices = trimesh.sample.sample_surface(mesh, int(12 * mesh.area / VOXEL_M**2), seed=0)[:2]
    origin = mesh.bounds[0] - MARGIN_VOXELS * VOXEL_M
    is_surface = np.zeros(np.ceil(mesh.extents / VOXEL_M).astype(int) + 2 * MARGIN_VOXELS + 1, bool)
    is_surface[*np.round((points - origin) / VOXEL_M).astype(int).T] = True
    components = ndimage.label(~is_surface)[0]
    is_outside = components == components[0, 0, 0]
    distance = ndimage.distance_transform_edt(~is_surface) * np.where(is_outside, VOXEL_M, -VOXEL_M) - dilation_m
    return SignedDistanceField(
        distance.astype(np.float32), origin, points[:2000], mesh.face_normals[face_indices[:2000]]
    )


def compute_narrow_band_sdf(vertices_m: Float[ndarray, "vertex 3"], faces: ndarray) -> SignedDistanceField:
    """Return an SDF that is valid within 1 cm of `vertices_m`, and 1 m elsewhere. It is fast enough for each sample."""
    normals = compute_vertex_normals(vertices_m, faces.astype(np.int32))
    origin_m = vertices_m.min(0) - (NARROW_BAND_VOXELS + 1) * VOXEL_M
    grid_shape = np.ceil(np.ptp(vertices_m, axis=0) / VOXEL_M).astype(int) + 2 * NARROW_BAND_VOXELS + 3
    distance_m = np.ones(grid_shape, np.float32)
    min_squared_distance = np.full(grid_shape, NARROW_BAND_VOXELS**2, np.float32)
    _splat_vertices((vertices_m - origin_m) / VOXEL_M, normals, distance_m, min_squared_distance)
    return SignedDistanceField(distance_m, origin_m, vertices_m, normals)


@njit(cache=True, error_model="numpy")
def _splat_vertices(
    vertices_voxels: ndarray, normals: ndarray, distance_m: ndarray, min_squared_distance: ndarray
) -> None:
    """Write to `distance_m` each voxel's signed distance from the tangent plane of its nearest vertex."""
    for n in range(len(vertices_voxels)):
        x, y, z = vertices_voxels[n]
        for i in range(int(x) - NARROW_BAND_VOXELS + 1, int(x) + NARROW_BAND_VOXELS + 1):
            for j in range(int(y) - NARROW_BAND_VOXELS + 1, int(y) + NARROW_BAND_VOXELS + 1):
                for k in range(int(z) - NARROW_BAND_VOXELS + 1, int(z) + NARROW_BAND_VOXELS + 1):
                    squared_distance = (i - x) ** 2 + (j - y) ** 2 + (k - z) ** 2
                    if squared_distance < min_squared_distance[i, j, k]:
                        height = (i - x) * normals[n, 0] + (j - y) * normals[n, 1] + (k - z) * normals[n, 2]
                        min_squared_distance[i, j, k], distance_m[i, j, k] = squared_distance, height * VOXEL_M


@njit(cache=True, error_model="numpy")
def find_closest_point(sdf: SignedDistanceField, T_obj_points: ndarray, points_m: ndarray) -> tuple[float, int]:
    """Return the minimum of `sdf` over `points_m`, and that point's index. Outside the grid the distance is 1 m."""
    grid, T = sdf.distance_m, T_obj_points
    min_distance, min_index = 1.0, 0
    for n in range(len(points_m)):
        px, py, pz = points_m[n, 0], points_m[n, 1], points_m[n, 2]
        x = (T[0, 0] * px + T[0, 1] * py + T[0, 2] * pz + T[0, 3] - sdf.origin_m[0]) / VOXEL_M
        y = (T[1, 0] * px + T[1, 1] * py + T[1, 2] * pz + T[1, 3] - sdf.origin_m[1]) / VOXEL_M
        z = (T[2, 0] * px + T[2, 1] * py + T[2, 2] * pz + T[2, 3] - sdf.origin_m[2]) / VOXEL_M
        if 0 <= x < grid.shape[0] - 1 and 0 <= y < grid.shape[1] - 1 and 0 <= z < grid.shape[2] - 1:
            i, j, k = int(x), int(y), int(z)
            distance = 0.0
            for corner in range(8):
                a, b, c = corner & 1, corner >> 1 & 1, corner >> 2
                distance += grid[i + a, j + b, k + c] * abs((1 - a - x + i) * (1 - b - y + j) * (1 - c - z + k))
            if distance < min_distance:
                min_distance, min_index = distance, n
    return min_distance, min_index
