"""Mesh repair for scans and CAD exports: welding, decimation, face orientation, creases and vertex colors."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import trimesh
from jaxtyping import Float, Int, UInt8
from numpy import ndarray
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from data_prep.io.meshes.submesh import GAMMA, MaterialSubmesh
from data_prep.render import RenderMesh, compute_vertex_normals, find_visible_faces, linearize_image
from data_prep.synthetic.sampling import normalize_vectors
from lcp_core.geometry.camera import make_intrinsics

MAX_RENDERED_TRIANGLES = 30_000
WELD_TOLERANCE = 1e-6
"""Vertices within this fraction of the object's size are merged."""
CREASE_ANGLE_DEG = 35
ORIENTATION_VIEW_COUNT, ORIENTATION_VIEW_PX = 24, 320
MAX_EDGE_FRACTION, COLOR_SAMPLE_COUNT = 0.05, 200_000


def weld_and_decimate(submeshes: Sequence[MaterialSubmesh]) -> tuple[Float[ndarray, "vertex 3"], list[MaterialSubmesh]]:
    """Return one vertex array, and `submeshes` reindexed into it with at most `MAX_RENDERED_TRIANGLES` in total.

    This is vertex clustering on a grid, whose cell size grows until few enough faces remain non-degenerate.
    """
    vertices = np.vstack([submesh.vertices for submesh in submeshes])
    offsets = np.cumsum([0, *(len(submesh.vertices) for submesh in submeshes)])
    faces = [submesh.faces + offset for submesh, offset in zip(submeshes, offsets, strict=False)]
    is_referenced = np.zeros(len(vertices), bool)
    is_referenced[np.vstack(faces)] = True
    vertices[~is_referenced] = vertices[is_referenced.argmax()]
    origin, size = vertices.min(0), np.ptp(vertices, axis=0).max()
    cell_size = WELD_TOLERANCE * size
    while True:
        cells = ((vertices - origin) / cell_size + 0.5).astype(np.int64)
        clusters = np.unique(cells[:, 0] << 42 | cells[:, 1] << 21 | cells[:, 2], return_inverse=True)[1]
        clustered_faces = [clusters[x] for x in faces]
        valid_masks = [(x != np.roll(x, 1, 1)).all(1) for x in clustered_faces]
        if (face_count := sum(map(np.count_nonzero, valid_masks))) <= MAX_RENDERED_TRIANGLES:
            break
        cell_size = max(size / 400, 1.02 * cell_size * (face_count / MAX_RENDERED_TRIANGLES) ** 0.5)
    new_vertices, new_submeshes = _compute_group_means(vertices[is_referenced], clusters[is_referenced]), []
    for submesh, new_faces, is_valid in zip(submeshes, clustered_faces, valid_masks, strict=True):
        color = submesh.color
        if color is not None and color.ndim > 1:
            if cell_size == WELD_TOLERANCE * size:
                color = color[is_valid]
            else:
                color = _compute_group_means(color.reshape(-1, 3), new_faces.ravel())[new_faces[is_valid]]
        if is_valid.any():
            uv = None if submesh.uv is None else submesh.uv[is_valid]
            new_submeshes.append(MaterialSubmesh(new_vertices, new_faces[is_valid], color, submesh.texture, uv))
    return new_vertices, new_submeshes


def _compute_group_means(values: ndarray, groups: ndarray) -> ndarray:
    return np.column_stack([np.bincount(groups, column) for column in values.T]) / np.bincount(groups).clip(1)[:, None]


def find_inverted_faces(vertices: Float[ndarray, "vertex 3"], faces: Int[ndarray, "face 3"]) -> tuple[ndarray, bool]:
    """Return the mask of `faces` seen mostly from the back, and whether back faces stay visible after flipping them."""
    centered_vertices = vertices - (vertices.min(0) + vertices.max(0)) / 2
    centered_vertices /= np.linalg.norm(centered_vertices, axis=1).max()
    size_px = ORIENTATION_VIEW_PX
    K = make_intrinsics(4.9 * size_px, 4.9 * size_px, size_px / 2, size_px / 2)
    two_sided_faces, pixel_counts = np.vstack([faces, faces[:, ::-1]]), np.zeros(2 * len(faces))
    for R in Rotation.random(ORIENTATION_VIEW_COUNT, rng=0).as_matrix():
        face_indices = find_visible_faces(centered_vertices @ R + [0, 0, 10], two_sided_faces, K, size_px)
        pixel_counts += np.bincount(face_indices, minlength=len(two_sided_faces))
    front, back = pixel_counts.reshape(2, -1)
    is_inverted = np.where(front == back, back.sum() > front.sum(), back > front)
    return is_inverted, bool(np.minimum(front, back).sum() > 0.002 * pixel_counts.sum())


def flip_faces(submesh: MaterialSubmesh, face_mask: ndarray) -> MaterialSubmesh:
    """Return `submesh` with the winding of the faces in `face_mask` reversed."""

    def reverse_corners(corners: Any) -> Any:
        if np.ndim(corners) < 2:
            return corners
        corners = corners.copy()
        corners[face_mask] = corners[face_mask, ::-1]
        return corners

    return submesh._replace(
        faces=reverse_corners(submesh.faces), color=reverse_corners(submesh.color), uv=reverse_corners(submesh.uv)
    )


def build_render_mesh(submesh: MaterialSubmesh, min_texel_size: float) -> RenderMesh:
    """Split `submesh` at creases, which smooth shading would round, and downsample its texture to `min_texel_size`."""
    vertices, faces = submesh.vertices, submesh.faces.astype(np.int32)
    cross_products = trimesh.triangles.cross(vertices[faces])
    face_normals = normalize_vectors(cross_products + 1e-30)
    corner_normals = compute_vertex_normals(vertices, faces)[faces]
    is_crease = (corner_normals * face_normals[:, None]).sum(2) < np.cos(np.radians(CREASE_ANGLE_DEG))
    # A vertex with any corner on a crease is split by the quantized normals of its faces.
    is_split = np.isin(faces, faces[is_crease])
    normal_keys = (2 * face_normals).round().astype(int) @ [25, 5, 1] + 63
    color = np.ones(3) if submesh.color is None else submesh.color
    color_keys = (255 * color ** (1 / GAMMA)).round().astype(np.int64) @ [2**16, 2**8, 1]
    keys = (128 * faces.astype(np.int64) + is_split * normal_keys[:, None]) << 24 | color_keys
    _, corner_indices, new_faces = np.unique(keys, return_index=True, return_inverse=True)
    color = color.reshape(-1, 3)[corner_indices] if color.ndim > 1 else color
    texture, uv = None, None
    if submesh.texture is not None and submesh.uv is not None:
        max_texel_count = np.linalg.norm(cross_products, axis=1).sum() / min_texel_size**2 / 2
        texture = _downsample_texture(submesh.texture, submesh.uv, max_texel_count)
        uv = submesh.uv - 0.5 / np.array(texture.shape[1::-1])  # the renderer's texel n lies at n / size
    return RenderMesh(
        vertices[faces.ravel()[corner_indices]], new_faces.astype(np.int32), color, texture=texture, uv=uv
    )


def subdivide_mesh(mesh: trimesh.Trimesh) -> trimesh.Trimesh:
    """Return `mesh` with edges short enough for vertex colors to approximate its texture."""
    if (
        np.percentile(mesh.edges_unique_length, 99) < MAX_EDGE_FRACTION * mesh.scale
        and mesh.area_faces.max() < mesh.area / 500
    ):
        return mesh
    vertices, faces = np.array(mesh.vertices), np.array(mesh.faces)
    while True:  # longest-edge bisection, which splits a sliver triangle into few faces
        lengths = np.linalg.norm(vertices[faces] - vertices[np.roll(faces, -1, 1)], axis=2)
        is_long = lengths.max(1) > MAX_EDGE_FRACTION * mesh.scale / 2
        if not is_long.any() or len(faces) > 10 * MAX_RENDERED_TRIANGLES:
            break
        a, b, c = np.take_along_axis(faces[is_long], (lengths[is_long].argmax(1)[:, None] + np.arange(3)) % 3, 1).T
        midpoints = len(vertices) + np.arange(len(a))
        vertices = np.vstack([vertices, (vertices[a] + vertices[b]) / 2])
        faces = np.vstack([faces[~is_long], np.column_stack([a, midpoints, c]), np.column_stack([midpoints, b, c])])
    vertices, (submesh,) = weld_and_decimate([MaterialSubmesh(vertices, faces)])
    return trimesh.Trimesh(vertices, submesh.faces, process=False)


def bake_vertex_colors(
    vertices_m: Float[ndarray, "vertex 3"], meshes: Sequence[RenderMesh]
) -> UInt8[ndarray, "vertex 3"]:
    """Return, for each of `vertices_m`, the mean sRGB color of the surface samples of `meshes` nearest to it."""
    rng, points_by_mesh, colors_by_mesh = np.random.default_rng(0), [], []
    areas = [trimesh.triangles.area(mesh.vertices_m[mesh.faces]) for mesh in meshes]
    for mesh, face_areas in zip(meshes, areas, strict=True):
        sample_counts = rng.poisson(face_areas * COLOR_SAMPLE_COUNT / sum(map(np.sum, areas)))
        face_indices = np.arange(len(mesh.faces)).repeat(sample_counts)
        weights = rng.dirichlet(np.ones(3), len(face_indices))[..., None]
        points_by_mesh.append((weights * mesh.vertices_m[mesh.faces[face_indices]]).sum(1))
        color = (weights * np.broadcast_to(mesh.color, mesh.vertices_m.shape)[mesh.faces[face_indices]]).sum(1)
        if mesh.texture is not None and mesh.uv is not None:
            size = np.array(mesh.texture.shape[1::-1])
            column, row = np.floor((weights * mesh.uv[face_indices]).sum(1) * size + 0.5).astype(int).T
            color *= mesh.texture[row % size[1], column % size[0]]
        colors_by_mesh.append(color)
    points_m, colors = np.vstack(points_by_mesh), np.vstack(colors_by_mesh)
    # Every vertex also gets its own nearest sample, so that no group is empty.
    vertex_indices = np.r_[KDTree(vertices_m).query(points_m)[1], np.arange(len(vertices_m))]
    colors = np.vstack([colors, colors[KDTree(points_m).query(vertices_m)[1]]])
    return (255 * _compute_group_means(colors, vertex_indices).clip(0, 1) ** (1 / GAMMA)).round().astype(np.uint8)


def _downsample_texture(texture: ndarray, uv: ndarray, max_texel_count: float) -> Float[ndarray, "height width 3"]:
    """Return `texture` in linear RGB, with `max_texel_count` or fewer under `uv`. The renderer has no mipmaps."""
    (a, b), (c, d) = (uv[:, 1] - uv[:, 0]).T, (uv[:, 2] - uv[:, 0]).T
    texel_count = np.abs(a * d - b * c).sum() * texture[..., 0].size / 2
    if texel_count > max_texel_count:
        size = [max(round(n * (max_texel_count / texel_count) ** 0.5), min(n, 16)) for n in texture.shape[1::-1]]
        texture = cv2.resize(texture, size, interpolation=cv2.INTER_AREA)
    return linearize_image(texture)
