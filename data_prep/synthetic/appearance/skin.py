"""Skin tones, vertex colors and textures.

The general task tiles a small noise texture. The wild task has a UV atlas of the hand and forearm, and a bank of
textures whose creases, veins and hair are computed from each texel's position in the rest pose.
"""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator

from data_prep.render import compute_box_uv, compute_vertex_normals, srgb_to_linear
from data_prep.synthetic.appearance.textures import TEXTURE_PX, sample_value_noise
from data_prep.synthetic.hand.kinematics import LINK_INDICES, get_rest_joints_m
from data_prep.synthetic.sampling import normalize_vectors
from lcp_core.hand.open_hand import load_open_hand_arrays

SKIN_TONES = np.array([(240, 205, 188), (226, 178, 148), (200, 150, 115), (160, 112, 80), (112, 74, 52), (72, 48, 38)])
"""sRGB, from light to dark. A hand's tone is drawn uniformly along this polyline."""
TEXEL_M, ATLAS_WIDTH_PX = 0.0011, 384
WILD_TEXTURE_COUNT = 40
CANVAS_SIZE_MM, CANVAS_ORIGIN_MM = (160, 460), np.array([-75, -265])
"""Lines are drawn on a canvas that is an orthographic projection along z, at one pixel per millimeter."""
PALM_LINES_MM = (
    ((-46, 66), (-20, 68), (2, 75), (16, 90)),  # distal transverse crease
    ((41, 72), (18, 66), (-8, 55), (-32, 42)),  # proximal transverse crease
    ((40, 69), (14, 56), (2, 32), (4, 6)),  # thenar crease
    ((-3, 8), (-6, 30), (-6, 55), (-3, 76)),  # longitudinal crease
    ((-26, 3), (-10, 1), (10, 1), (26, 4)),  # wrist creases
    ((-26, -6), (-10, -8), (10, -8), (26, -6)),
)


class SkinMasks(NamedTuple):
    """Each vertex's membership in four regions, from 0 to 1."""

    palm: Float[ndarray, "vertex 1"]
    crease: Float[ndarray, "vertex 1"]
    fingertip: Float[ndarray, "vertex 1"]
    nail: Float[ndarray, "vertex 1"]


@cache
def get_skin_masks() -> SkinMasks:
    arrays, joints = load_open_hand_arrays(), get_rest_joints_m()
    vertices, weights = arrays["v_template"].astype(float), arrays["weights"]
    normals = compute_vertex_normals(vertices, arrays["f"].astype(np.int32))
    thumb_weight = weights[:, LINK_INDICES[0, 1:]].sum(1)
    palmar_normal = (1 - thumb_weight) * normals[:, 2] - thumb_weight * normals[:, 0]
    palm = (0.5 + 1.5 * palmar_normal).clip(0, 1) * (1 + vertices[:, 1] / 0.03).clip(0.25, 1)
    crease = np.zeros(len(vertices))
    for finger_joints, links in zip(joints, LINK_INDICES, strict=True):
        for joint, child_joint in pairwise(finger_joints[1:]):
            offset_m = (vertices - joint) @ normalize_vectors(child_joint - joint)
            crease += np.exp(-((offset_m / 0.0025) ** 2)) * weights[:, links].sum(1)
    fingertip = np.exp(-np.linalg.norm(vertices[:, None] - joints[:, 3], axis=2).min(1) / 0.02)
    return SkinMasks(palm[:, None], crease[:, None], fingertip[:, None], arrays["nails"].astype(float)[:, None])


def sample_skin_tone(rng: Generator) -> Float[ndarray, " 3"]:
    """Return a tone in linear RGB."""
    position = rng.uniform(0, len(SKIN_TONES) - 1)
    tone = np.array([np.interp(position, range(len(SKIN_TONES)), channel) for channel in SKIN_TONES.T])
    return srgb_to_linear(tone * rng.normal(1, 0.02, 3))


def sample_wild_skin_tone(rng: Generator) -> Float[ndarray, " 3"]:
    """Return `sample_skin_tone` with jittered hue and saturation."""
    tone = sample_skin_tone(rng) * np.exp(rng.normal(0, 0.05) * np.array([0.5, -1, 0.6]))
    return tone + rng.uniform(-0.15, 0.4) * (tone.mean() - tone)


def sample_skin_colors(rng: Generator, tone: Float[ndarray, " 3"]) -> Float[ndarray, "vertex 3"]:
    """Return vertex colors for `tone`, with a lighter palm, darker creases, redder fingertips and nails."""
    palm, crease, fingertip, nail = get_skin_masks()
    palm_color = tone + rng.uniform(0.15, 0.55) * (srgb_to_linear((232, 178, 160)) - tone)
    colors = tone + palm * (palm_color - tone)
    colors *= 1 - crease * rng.uniform(0.05, 0.35) * np.array([0.8, 1, 1])
    colors *= 1 - fingertip * rng.uniform(0, 0.3) * np.array([0, 1, 0.9])
    nail_color = (palm_color + srgb_to_linear((235, 190, 185))) / 2
    if rng.random() < 0.1:  # nail polish
        nail_color = srgb_to_linear(rng.uniform(0, 255, 3))
    return colors + nail * (nail_color - colors)


def sample_wild_skin_colors(rng: Generator, tone: Float[ndarray, " 3"]) -> tuple[Float[ndarray, "vertex 3"], ndarray]:
    """Return vertex colors for `tone`, with a lighter palm and redder fingertips, and an unpolished nail's color."""
    palm, _, fingertip, _ = get_skin_masks()
    palm_color = tone + rng.uniform(0.1, 0.6) * (srgb_to_linear((228, 178, 162)) - tone)
    colors = (tone + palm * (palm_color - tone)) * (1 - fingertip * (rng.uniform(0, 0.35) * np.array([0, 1, 0.9])))
    return colors, palm_color + rng.uniform(0.05, 0.55) * (srgb_to_linear((232, 188, 185)) - palm_color)


@cache
def get_tiled_skin_uv() -> Float[ndarray, "face 3 2"]:
    return compute_box_uv(load_open_hand_arrays()["v_template"], load_open_hand_arrays()["f"], tile_m=0.13)


def sample_skin_texture(rng: Generator) -> Float[ndarray, "size size 3"]:
    """Return a multiplicative texture for `get_tiled_skin_uv`, with blotches, pores and fine lines."""
    lines = np.zeros((TEXTURE_PX, TEXTURE_PX), np.uint8)
    cv2.polylines(lines, list(rng.integers(0, TEXTURE_PX, (5, 3, 2), np.int32)), False, 1)
    blotches = rng.uniform(0.02, 0.1) * sample_value_noise(rng, TEXTURE_PX, 10)
    pores = rng.uniform(0, 0.06) * sample_value_noise(rng, TEXTURE_PX, 48)
    detail = 1 + pores - np.float32(rng.uniform(0, 0.2)) * lines
    return cv2.merge([detail + weight * blotches for weight in (0.6, 1.0, 1.0)])


class SkinAtlas(NamedTuple):
    """A UV atlas. Each quad has a tile whose border texels lie on its edges, so bilinear filtering shows no seams."""

    uv: Float[ndarray, "face 3 2"]
    canvas_px: Float[ndarray, "row column 2"]
    oblique_canvas_px: Float[ndarray, "row column 2"]
    """An oblique projection, so that noise is not stretched along z."""
    palm: Float[ndarray, "row column"]
    crease_offset_mm: Float[ndarray, "row column"]
    """The signed distance along the finger from its nearest crease."""
    crease_index: Float[ndarray, "row column"]
    """From 0 at the finger's base to 2."""
    finger: Float[ndarray, "row column"]
    """From 0 on the palm to 1 on a finger."""
    interdigital: Float[ndarray, "row column"]
    """1 on the sides where adjacent fingers touch."""


@cache
def get_skin_atlas() -> SkinAtlas:
    arrays = load_open_hand_arrays()
    vertices, (first_triangles, second_triangles) = arrays["v_template"], np.split(arrays["f"], 2)
    quads = np.column_stack([first_triangles, second_triangles[:, 2]])
    finger_weights = np.stack([arrays["weights"][:, links].sum(1) for links in LINK_INDICES], 1)
    attributes = np.column_stack([vertices, get_skin_masks().palm, finger_weights]).astype(np.float32)
    sides_m = np.linalg.norm(vertices[quads[:, [1, 3]]] - vertices[quads[:, :1]], axis=2)
    tile_sizes = np.ceil(sides_m / TEXEL_M).astype(int).clip(1, 24)
    texels, uv = np.zeros((2048, ATLAS_WIDTH_PX, attributes.shape[1]), np.float32), np.empty((len(quads), 4, 2))
    x = y = shelf_height = 0
    for quad in np.argsort(-tile_sizes[:, 1], kind="stable"):  # shelf packing
        (width, height), (a, b, c, d) = tile_sizes[quad].tolist(), attributes[quads[quad]]
        if x + width >= ATLAS_WIDTH_PX:
            x, y, shelf_height = 0, y + shelf_height, 0
        s, t = np.arange(width + 1)[:, None] / width, np.arange(height + 1)[:, None, None] / height
        texels[y : y + height + 1, x : x + width + 1] = (a + s * (b - a)) * (1 - t) + (d + s * (c - d)) * t
        uv[quad] = (x, y), (x + width, y), (x + width, y + height), (x, y + height)
        x, shelf_height = x + width + 1, max(shelf_height, height + 1)
    texels, uv = texels[: y + shelf_height], uv / (ATLAS_WIDTH_PX, y + shelf_height)
    positions_m, joints = texels[..., :3], get_rest_joints_m()
    bones = normalize_vectors(np.diff(joints, axis=1))
    creases_m = joints[:, :3].copy()
    creases_m[1:, 0] += 0.45 * (joints[1:, 1] - joints[1:, 0])  # the palm extends beyond the knuckles
    creases_m[1:, 2] -= 0.002 * bones[1:, 2]
    finger_index = texels[..., 4:].argmax(-1)
    offsets_m = np.einsum("yxjc,yxjc->yxj", positions_m[:, :, None] - creases_m[finger_index], bones[finger_index])
    crease_index = np.abs(offsets_m).argmin(-1)
    finger_mask = texels[..., 4:].sum(-1) * ((finger_index > 0) | (crease_index > 0))
    lateral_axes = normalize_vectors(np.cross(bones, [0, 0, 1]))[finger_index, crease_index]
    lateral_offset_m = ((positions_m - creases_m[finger_index, crease_index]) * lateral_axes).sum(-1)
    canvas_px = (1000 * positions_m[..., :2] - CANVAS_ORIGIN_MM).astype(np.float32)
    maps = (
        canvas_px + 700 * positions_m[..., 2:] * [1, 0.3],
        texels[..., 3],
        1000 * np.take_along_axis(offsets_m, crease_index[..., None], -1)[..., 0],
        crease_index,
        finger_mask,
        (np.abs(lateral_offset_m) / 0.009).clip(0, 1) ** 3 * finger_mask * (finger_index > 0),
    )
    face_uv = np.concatenate([uv[:, [0, 1, 2]], uv[:, [0, 2, 3]]])
    return SkinAtlas(face_uv, canvas_px, *(values.astype(np.float32) for values in maps))


def _draw_curves(polylines_mm: list[ndarray] | ndarray, blur_mm: float, width_mm: int = 1) -> ndarray:
    """Return the coverage, from 0 to 1 at each texel of the atlas, of the smoothed `polylines_mm`."""
    canvas, lines = np.zeros(CANVAS_SIZE_MM[::-1], np.uint8), np.array(polylines_mm) - CANVAS_ORIGIN_MM
    for _ in range(2):  # Chaikin's corner cutting
        cuts = np.stack([0.75 * lines[:, :-1] + 0.25 * lines[:, 1:], 0.25 * lines[:, :-1] + 0.75 * lines[:, 1:]], 2)
        lines = np.concatenate([lines[:, :1], cuts.reshape(len(lines), -1, 2), lines[:, -1:]], 1)
    cv2.polylines(canvas, list((8 * lines).astype(np.int32)), False, 255, width_mm, cv2.LINE_AA, 3)
    coverage = cv2.GaussianBlur(canvas.astype(np.float32), (0, 0), blur_mm) / max(255 / (0.4 + blur_mm), 1)
    return _remap_canvas(coverage, get_skin_atlas().canvas_px)


def _remap_canvas(canvas: ndarray, points_px: ndarray) -> ndarray:
    return cv2.remap(canvas, points_px[..., 0], points_px[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def sample_wild_skin_texture(rng: Generator) -> Float[ndarray, "row column 3"]:
    """Return one of `WILD_TEXTURE_COUNT` multiplicative textures for `get_skin_atlas`."""
    return _get_wild_skin_texture(int(rng.integers(WILD_TEXTURE_COUNT)))


@cache
def _get_wild_skin_texture(index: int) -> Float[ndarray, "row column 3"]:
    rng, atlas = np.random.default_rng([index, 7]), get_skin_atlas()
    age, dorsal = rng.random(), 1 - atlas.palm

    def sample_noise(cell_mm: float) -> ndarray:
        return _remap_canvas(sample_value_noise(rng, 256, int(256 / cell_mm)), atlas.oblique_canvas_px)

    def sample_walks(count: int, min_y_mm: float, max_y_mm: float, std_mm: tuple[float, float], length: int) -> ndarray:
        starts = rng.uniform((-45, min_y_mm), (50, max_y_mm), (count, 1, 2))
        return starts + rng.normal(0, std_mm, (count, length, 2)).cumsum(1)

    offset_mm, is_middle_joint = atlas.crease_offset_mm + 0.45 * sample_noise(6), atlas.crease_index == 1
    creases = np.exp(-(((np.abs(offset_mm) - rng.uniform(0, 1.4) * is_middle_joint) / 0.9) ** 2)) * atlas.finger
    knuckles = np.exp(-((offset_mm / (3.5 + 3 * is_middle_joint)) ** 2))
    knuckles = knuckles * atlas.finger * dorsal * (atlas.crease_index > 0)
    wrinkles = knuckles * np.sin(offset_mm * rng.uniform(1.6, 2.4) + 0.8 * sample_noise(5)).clip(0)
    palm_lines_mm = np.array(PALM_LINES_MM) + rng.normal(0, 2.2, (len(PALM_LINES_MM), 4, 2))
    palm_lines = _draw_curves(palm_lines_mm, rng.uniform(0.5, 1.1)) * (0.8 + 0.25 * sample_noise(14))
    fine_lines = _draw_curves(sample_walks(70, 0, 170, (6, 4), 3), 0.5)
    base_joints_mm = 1000 * get_rest_joints_m()[1:, 0, :2]
    base_knuckles = _draw_curves([np.array([x, np.add(x, [0, 2])]) for x in base_joints_mm], 3, 7) / 3 * dorsal
    tendons_mm = np.array([[x * [0.3, 0.15], x * [0.7, 0.6], x] for x in base_joints_mm])
    tendons = (_draw_curves(tendons_mm, 1.5) - _draw_curves(np.add(tendons_mm, [4, 0]), 2)) * dorsal
    veins_mm = sample_walks(9, -200, 10, (7, 3), 6) * [0.6, 1] + np.arange(6)[:, None] * [0, 17]
    veins = _draw_curves(veins_mm, 1.4, 2) * (1 - 0.8 * atlas.palm) * (1 - atlas.finger)
    layers = [  # a mask, its absorbance, and that absorbance's weight on red, green and blue
        ((creases + palm_lines) * atlas.palm, rng.uniform(0.15, 0.7), (0.75, 1, 1)),
        (fine_lines * (0.3 + atlas.palm), 0.22 * age, (0.8, 1, 1)),
        (wrinkles, 0.1 + 0.45 * age, (0.9, 1, 1)),
        (knuckles + base_knuckles, rng.uniform(-0.05, 0.35), (rng.uniform(0.2, 1), 1, 1)),
        (tendons, -0.2 * rng.random() ** 2, (1, 1, 1)),
        (veins, 0.2 * age * rng.random(), (1, 0.75, 0.5)),
        (atlas.interdigital, rng.uniform(0, 0.4), (0.7, 1, 1)),
        (sample_noise(22) + 0.6 * sample_noise(7), rng.uniform(0.02, 0.09), (0.35, 1, 0.9)),
        (sample_noise(12), rng.uniform(0.01, 0.05), (1, 1, 1)),
        (sample_noise(1.6), 0.015 + 0.05 * age, (1, 1, 1)),
    ]
    if rng.random() < 0.3:  # freckles
        layers.append(((sample_noise(2.5) - 1.5).clip(0, 1) * dorsal, rng.uniform(0.3, 0.8), (0.7, 0.9, 1)))
    if rng.random() < 0.3:
        hair = _draw_curves(sample_walks(1400, -250, 45, (3.5, 1.5), 2), 0.4)
        layers.append((hair * dorsal, rng.uniform(0.15, 0.6), (1, 1, 1)))
    if index % 14 == 13:
        tattoo = _draw_curves(sample_walks(14, -130, 50, (9, 9), 7), 0.6, 2)
        layers.append((tattoo * dorsal, 1.6, (1, 0.85, 0.7)))
    absorbances = np.array([absorbance * np.array(weights) for _, absorbance, weights in layers], np.float32)
    return np.exp(-np.stack([mask for mask, *_ in layers], -1, dtype=np.float32) @ absorbances)
