"""A software rasterizer with a z-buffer, one shadow map and simple shading. It needs no graphics driver."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8
from numba import njit
from numpy import ndarray

from lcp_core.geometry.camera import compute_look_at_rotation, make_intrinsics, transform_points

NEAR_PLANE_M = 0.02
SHADOW_MAP_PX, HIGH_QUALITY_SHADOW_MAP_PX = 160, 256
LIGHT_DISTANCE_M = 3.0

_LINEAR_TO_SRGB = (255 * np.linspace(0, 1, 4096) ** (1 / 2.2)).round().astype(np.uint8)
_SRGB_TO_LINEAR = (np.linspace(0, 1, 256) ** 2.2).astype(np.float32)
_SPIRAL_TAPS = np.array([[np.cos(2.4 * i), np.sin(2.4 * i)] for i in range(8)]) * np.linspace(0.35, 1, 8)[:, None]
_SCATTERING_RGB = np.array([1.0, 0.45, 0.35])


@dataclass(frozen=True)
class RenderMesh:
    """A mesh with one material. Colors are linear RGB, and front faces wind counterclockwise."""

    vertices_m: Float[ndarray, "vertex 3"]
    faces: Int[ndarray, "face 3"]
    color: Float[ndarray, "*vertex 3"]
    part: int | UInt8[ndarray, " face"] = 0
    """The value written to the part mask."""
    gloss: float = 0.1
    translucency: float = 0.0
    """The strength of reddish subsurface scattering into shadows, as in skin."""
    texture: Float[ndarray, "height width 3"] | None = None
    """Multiplies `color`, and wraps around."""
    uv: Float[ndarray, "face 3 2"] | None = None
    emission: float = 0.0
    """The multiple of `color` that is emitted without any light, as by a screen."""

    def apply_transform(self, T: Float[ndarray, "4 4"]) -> Self:
        """Return a copy transformed by `T`, which may scale and reflect. Front faces still point outwards."""
        winding = slice(None, None, 1 if np.linalg.det(T) > 0 else -1)
        uv = None if self.uv is None else self.uv[:, winding].copy()
        return replace(self, vertices_m=transform_points(T, self.vertices_m), faces=self.faces[:, winding], uv=uv)


class Lighting(NamedTuple):
    """Key, fill and ambient light. Directions are unit vectors towards the light, in the camera frame."""

    key_direction: Float[ndarray, " 3"]
    key_color: Float[ndarray, " 3"]
    fill_direction: Float[ndarray, " 3"]
    fill_color: Float[ndarray, " 3"]
    ambient_color: Float[ndarray, " 3"]
    shadow_softness_px: float = 1.0


DEFAULT_LIGHTING = Lighting(
    np.array([-0.36, -0.48, -0.8]), np.full(3, 0.6), np.array([0.6, 0.0, -0.8]), np.full(3, 0.2), np.full(3, 0.25)
)


class Rasterizer:
    """A deferred renderer: `draw` fills the depth buffer, the part mask and a G-buffer, and `shade` lights them.

    `high_quality` enables bilinear texture filtering, a larger shadow map and directional antialiasing.
    """

    def __init__(self, K: Float[ndarray, "3 3"], height: int, width: int, *, high_quality: bool = False) -> None:
        self.K, self.high_quality = np.array(K, float), high_quality
        self.depth_m = np.full((height, width), np.inf, np.float32)
        self.parts = np.zeros((height, width), np.uint8)
        self._g_buffer = np.empty((height, width, 9), np.float32)  # normal, albedo, gloss, translucency, emission
        self._geometries: list[tuple[ndarray, ndarray]] = []

    def draw(self, meshes: Sequence[RenderMesh]) -> None:
        """Rasterize `meshes`, which are in the camera frame, into the buffers."""
        for mesh in meshes:
            vertices, faces = _get_contiguous_geometry(mesh)
            colors, face_parts = np.empty_like(vertices), np.empty(len(faces), np.uint8)
            colors[:], face_parts[:] = mesh.color, mesh.part
            face_indices, weights = _rasterize_triangles(vertices, faces, self.K, self.depth_m)
            texture = np.ones((1, 1, 3), np.float32) if mesh.texture is None else mesh.texture
            uv = np.zeros((len(faces), 3, 2)) if mesh.uv is None else mesh.uv
            material = np.array([mesh.gloss, mesh.translucency, mesh.emission, self.high_quality], float)
            _write_g_buffer(
                face_indices,
                weights,
                vertices,
                faces,
                colors,
                texture,
                uv,
                material,
                face_parts,
                self._g_buffer,
                self.parts,
            )
            self._geometries.append((vertices, faces))

    def render_depth(self, meshes: Sequence[RenderMesh]) -> Float[ndarray, "height width"]:
        """Return the depth map of `meshes` alone, with infinity at uncovered pixels. The buffers are unchanged."""
        depth_m = np.full_like(self.depth_m, np.inf)
        for mesh in meshes:
            _rasterize_triangles(*_get_contiguous_geometry(mesh), self.K, depth_m)
        return depth_m

    def shade(
        self, background: UInt8[ndarray, "height width 3"], lighting: Lighting = DEFAULT_LIGHTING
    ) -> UInt8[ndarray, "height width 3"]:
        """Return the sRGB image of the drawn meshes under `lighting`, composited over `background`."""
        if not np.isfinite(self.depth_m).any():
            return background.copy()
        # The shadow map is the depth seen by a distant camera at the key light, centered on the first mesh drawn.
        flip = np.diag([1.0, -1, -1]) if lighting.key_direction[2] > 0 else np.eye(3)
        R_light_cam = compute_look_at_rotation(flip @ -lighting.key_direction) @ flip
        t_light_cam = [0, 0, LIGHT_DISTANCE_M] - R_light_cam @ self._geometries[0][0].mean(0)
        size_px = HIGH_QUALITY_SHADOW_MAP_PX if self.high_quality else SHADOW_MAP_PX
        focal_px = size_px * LIGHT_DISTANCE_M / 0.45
        K_light = make_intrinsics(focal_px, focal_px, size_px / 2, size_px / 2)
        shadow_map_m = np.full((size_px, size_px), np.inf, np.float32)
        for vertices, faces in self._geometries:
            _rasterize_triangles(vertices @ R_light_cam.T + t_light_cam, faces, K_light, shadow_map_m)
        P_light_cam = K_light @ np.column_stack([R_light_cam, t_light_cam])

        image = np.array(background, order="C")
        _shade_pixels(
            self.depth_m, self._g_buffer, self.K, shadow_map_m, P_light_cam, *lighting, _LINEAR_TO_SRGB, image
        )
        # Antialias at depth discontinuities.
        depth_gradient_m = cv2.morphologyEx(np.minimum(self.depth_m, 1e3), cv2.MORPH_GRADIENT, np.ones((3, 3)))
        if self.high_quality:
            return _antialias_edges(image, cv2.GaussianBlur(image, (3, 3), 0.5), depth_gradient_m)
        return cv2.copyTo(cv2.GaussianBlur(image, (3, 3), 0.6), (depth_gradient_m > 0.008).astype(np.uint8), image)


def transform_meshes(T: Float[ndarray, "4 4"], meshes: Sequence[RenderMesh]) -> list[RenderMesh]:
    """Return copies of `meshes` transformed by `T`."""
    return [mesh.apply_transform(T) for mesh in meshes]


def srgb_to_linear(srgb: ndarray | tuple[float, float, float]) -> ndarray:
    """Convert `srgb`, clipped to [0, 255], to linear RGB in [0, 1]."""
    return (np.clip(srgb, 0, 255) / 255) ** 2.2


def linearize_image(image: UInt8[ndarray, "height width 3"]) -> Float[ndarray, "height width 3"]:
    """Convert the sRGB `image` to linear float32 RGB with a lookup table."""
    return cv2.LUT(image, _SRGB_TO_LINEAR)


def find_visible_faces(vertices_m: ndarray, faces: ndarray, K: ndarray, size_px: int) -> Int[ndarray, " pixel"]:
    """Return the index of the face at each covered pixel of a square image with side `size_px`."""
    depth_m = np.full((size_px, size_px), np.inf, np.float32)
    geometry = _get_contiguous_geometry(RenderMesh(vertices_m, faces, np.ones(3)))
    face_indices = _rasterize_triangles(*geometry, K, depth_m)[0]
    return face_indices[face_indices >= 0]


def compute_box_uv(vertices_m: Float[ndarray, "vertex 3"], faces: Int[ndarray, "face 3"], tile_m: float) -> ndarray:
    """Return texture coordinates with period `tile_m`, projecting each face along its normal's dominant axis."""
    corners = vertices_m[faces].astype(float)
    dominant_axis = np.abs(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])).argmax(1)
    axes = np.array([[2, 1], [0, 2], [0, 1]])[dominant_axis]
    return np.take_along_axis(corners, axes[:, None], 2) / tile_m + 0.5


@njit(cache=True, error_model="numpy")
def compute_vertex_normals(vertices: ndarray, faces: ndarray) -> ndarray:
    """Return the area-weighted unit normal at each of `vertices`."""
    normals = np.zeros((len(vertices), 3))
    for f in range(len(faces)):
        a, b, c = faces[f, 0], faces[f, 1], faces[f, 2]
        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            cross = (vertices[b, j] - vertices[a, j]) * (vertices[c, k] - vertices[a, k])
            cross -= (vertices[b, k] - vertices[a, k]) * (vertices[c, j] - vertices[a, j])
            for corner in (a, b, c):
                normals[corner, i] += cross
    for a in range(len(vertices)):
        length = np.sqrt(normals[a, 0] ** 2 + normals[a, 1] ** 2 + normals[a, 2] ** 2) + 1e-30
        for i in range(3):
            normals[a, i] /= length
    return normals


def _get_contiguous_geometry(mesh: RenderMesh) -> tuple[ndarray, ndarray]:
    return np.array(mesh.vertices_m, float, order="C"), np.array(mesh.faces, np.int32, order="C")


@njit(cache=True, error_model="numpy")
def _rasterize_triangles(vertices: ndarray, faces: ndarray, K: ndarray, depth: ndarray) -> tuple[ndarray, ndarray]:
    """Update `depth` in place. Return each updated pixel's face index (else -1) and two barycentric weights."""
    height, width = depth.shape
    face_indices, weights = np.full((height, width), -1, np.int32), np.empty((height, width, 2), np.float32)
    u, v, w = np.empty(len(vertices)), np.empty(len(vertices)), np.empty(len(vertices))
    for i in range(len(vertices)):
        w[i] = 1 / vertices[i, 2] if vertices[i, 2] > NEAR_PLANE_M else 0
        u[i] = K[0, 0] * vertices[i, 0] * w[i] + K[0, 2]
        v[i] = K[1, 1] * vertices[i, 1] * w[i] + K[1, 2]
    for f in range(len(faces)):
        a, b, c = faces[f, 0], faces[f, 1], faces[f, 2]
        area = (u[b] - u[a]) * (v[c] - v[a]) - (u[c] - u[a]) * (v[b] - v[a])
        if not area < 0 or w[a] * w[b] * w[c] == 0:
            continue
        left, right = max(np.ceil(min(u[a], u[b], u[c])), 0), min(max(u[a], u[b], u[c]) + 1, width)
        top, bottom = max(np.ceil(min(v[a], v[b], v[c])), 0), min(max(v[a], v[b], v[c]) + 1, height)
        inverse_area = 1 / area
        for y in range(int(top), int(bottom)):
            for x in range(int(left), int(right)):
                wa = ((u[b] - x) * (v[c] - y) - (u[c] - x) * (v[b] - y)) * inverse_area
                wb = ((u[c] - x) * (v[a] - y) - (u[a] - x) * (v[c] - y)) * inverse_area
                if min(wa, wb, 1 - wa - wb) < -1e-9:
                    continue
                z = 1 / (wa * w[a] + wb * w[b] + (1 - wa - wb) * w[c])
                if z < depth[y, x]:
                    depth[y, x], face_indices[y, x] = z, f
                    weights[y, x, 0], weights[y, x, 1] = wa * w[a] * z, wb * w[b] * z
    return face_indices, weights


@njit(cache=True, error_model="numpy")
def _write_g_buffer(
    face_indices: ndarray,
    weights: ndarray,
    vertices: ndarray,
    faces: ndarray,
    colors: ndarray,
    texture: ndarray,
    uv: ndarray,
    material: ndarray,
    face_parts: ndarray,
    g_buffer: ndarray,
    parts: ndarray,
) -> None:
    """Write `g_buffer` and `parts` in place. `material` is (gloss, translucency, emission, bilinear filtering)."""
    normals, (row_count, column_count, _) = compute_vertex_normals(vertices, faces), texture.shape
    for y in range(face_indices.shape[0]):
        for x in range(face_indices.shape[1]):
            f = face_indices[y, x]
            if f < 0:
                continue
            a, b, c = faces[f, 0], faces[f, 1], faces[f, 2]
            wa, wb = weights[y, x, 0], weights[y, x, 1]
            wc = 1 - wa - wb
            u = wa * uv[f, 0, 0] + wb * uv[f, 1, 0] + wc * uv[f, 2, 0]
            v = wa * uv[f, 0, 1] + wb * uv[f, 1, 1] + wc * uv[f, 2, 1]
            row = min(int((v - np.floor(v)) * row_count), row_count - 1)
            column = min(int((u - np.floor(u)) * column_count), column_count - 1)
            next_row, next_column, dv, du = row, column, 0.0, 0.0
            if material[3] and row_count > 1:  # texel n lies at n / size
                dv, du = (v - np.floor(v)) * row_count - row, (u - np.floor(u)) * column_count - column
                next_row = row + 1 if row + 1 < row_count else 0
                next_column = column + 1 if column + 1 < column_count else 0
            for i in range(3):
                upper = texture[row, column, i] * (1 - du) + texture[row, next_column, i] * du
                lower = texture[next_row, column, i] * (1 - du) + texture[next_row, next_column, i] * du
                g_buffer[y, x, i] = wa * normals[a, i] + wb * normals[b, i] + wc * normals[c, i]
                color = wa * colors[a, i] + wb * colors[b, i] + wc * colors[c, i]
                g_buffer[y, x, 3 + i] = color * (upper * (1 - dv) + lower * dv)
            g_buffer[y, x, 6], g_buffer[y, x, 7], parts[y, x] = material[0], material[1], face_parts[f]
            g_buffer[y, x, 8] = material[2]


@njit(cache=True, error_model="numpy")
def _shade_pixels(
    depth: ndarray,
    g_buffer: ndarray,
    K: ndarray,
    shadow_map: ndarray,
    P: ndarray,
    key: ndarray,
    key_color: ndarray,
    fill: ndarray,
    fill_color: ndarray,
    ambient_color: ndarray,
    softness: float,
    linear_to_srgb: ndarray,
    image: ndarray,
) -> None:
    """Write the covered pixels of `image` in place. `P` projects from the camera frame into `shadow_map`."""
    height, width = depth.shape
    map_size = len(shadow_map)
    for y in range(height):
        for x in range(width):
            z = depth[y, x]
            if z == np.inf:
                continue
            nx, ny, nz = g_buffer[y, x, 0], g_buffer[y, x, 1], g_buffer[y, x, 2]
            inverse_length = 1 / np.sqrt(nx * nx + ny * ny + nz * nz + 1e-12)
            nx, ny, nz = nx * inverse_length, ny * inverse_length, nz * inverse_length
            rx, ry = (x - K[0, 2]) / K[0, 0], (y - K[1, 2]) / K[1, 1]

            # Percentage-closer shadow filtering and screen-space ambient occlusion, with eight spiral taps each.
            px, py, pz = rx * z + 0.003 * nx, ry * z + 0.003 * ny, z + 0.003 * nz
            sz = P[2, 0] * px + P[2, 1] * py + P[2, 2] * pz + P[2, 3]
            sx = (P[0, 0] * px + P[0, 1] * py + P[0, 2] * pz + P[0, 3]) / sz + 0.5
            sy = (P[1, 0] * px + P[1, 1] * py + P[1, 2] * pz + P[1, 3]) / sz + 0.5
            radius_px, key_visibility, ambient_visibility = 0.01 * K[0, 0] / z, 1.0, 1.0
            for tap in range(8):
                dx, dy = _SPIRAL_TAPS[tap, 0], _SPIRAL_TAPS[tap, 1]
                i, j = int(sy + softness * dy), int(sx + softness * dx)
                if 0 <= i < map_size and 0 <= j < map_size and shadow_map[i, j] < sz - 0.002 - 0.002 * softness:
                    key_visibility -= 1 / 8
                i, j = int(y + 0.5 + radius_px * dy), int(x + 0.5 + radius_px * dx)
                if 0 <= i < height and 0 <= j < width and depth[i, j] < z + 0.02:
                    elevation = 0.01 * (dx * nx + dy * ny) + (depth[i, j] - z) * (rx * nx + ry * ny + nz)
                    ambient_visibility -= min(max(elevation / 0.006, 0.0), 1.0) / 8 if elevation < 0.05 else 0.0

            key_cosine = nx * key[0] + ny * key[1] + nz * key[2]
            fill_weight = 0.5 + 0.5 * (nx * fill[0] + ny * fill[1] + nz * fill[2])
            inverse_length = 1 / np.sqrt(rx * rx + ry * ry + 1)
            hx, hy, hz = key[0] - rx * inverse_length, key[1] - ry * inverse_length, key[2] - inverse_length
            halfway_cosine = max(nx * hx + ny * hy + nz * hz, 0.0) / np.sqrt(hx * hx + hy * hy + hz * hz + 1e-12)
            fresnel = 1 - abs(nx * rx + ny * ry + nz) * inverse_length
            gloss, translucency = g_buffer[y, x, 6], g_buffer[y, x, 7]
            for i in range(3):
                scattering = translucency * _SCATTERING_RGB[i]
                direct = max(key_cosine + scattering, 0.0) / (1 + scattering)
                direct *= key_visibility + 0.3 * scattering * (1 - key_visibility)
                indirect = ambient_color[i] + fill_color[i] * fill_weight**2
                indirect *= ambient_visibility + scattering * (1 - ambient_visibility)
                specular = gloss * (key_color[i] * key_visibility * halfway_cosine**24 + indirect * fresnel**3)
                value = g_buffer[y, x, 3 + i] * (key_color[i] * direct + indirect + g_buffer[y, x, 8]) + specular
                image[y, x, i] = linear_to_srgb[int(min(max(value, 0.0), 1.0) * 4095)]


@njit(cache=True, error_model="numpy")
def _antialias_edges(image: ndarray, blurred: ndarray, depth_gradient_m: ndarray) -> ndarray:
    """At each depth discontinuity, write to `image`, in place, the mean of `blurred` along the edge."""
    height, width = depth_gradient_m.shape
    for y in range(3, height - 3):
        for x in range(3, width - 3):
            if depth_gradient_m[y, x] < 0.006:
                continue
            gx, gy, max_squared_gradient = 0.0, 0.0, 1.0
            for i in range(3):
                cx, cy = 0.0, 0.0
                for k in range(-2, 3):
                    cx += float(blurred[y + k, x + 1, i]) - float(blurred[y + k, x - 1, i])
                    cy += float(blurred[y + 1, x + k, i]) - float(blurred[y - 1, x + k, i])
                if cx * cx + cy * cy > max_squared_gradient:
                    gx, gy, max_squared_gradient = cx, cy, cx * cx + cy * cy
            step = 1.2 / np.sqrt(max_squared_gradient)
            for i in range(3):
                total = float(blurred[y, x, i])
                for offset in (-step, step):
                    u, v = x - offset * gy, y + offset * gx
                    column, row = int(u), int(v)
                    a, b = u - column, v - row
                    total += (1 - b) * ((1 - a) * blurred[row, column, i] + a * blurred[row, column + 1, i])
                    total += b * ((1 - a) * blurred[row + 1, column, i] + a * blurred[row + 1, column + 1, i])
                image[y, x, i] = int(total / 3 + 0.5)
    return image
