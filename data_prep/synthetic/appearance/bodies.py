"""Human bodies without hands: as meshes, and as a bank of gray renders that are recolored for each background."""

from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import cv2
import numpy as np
from numpy import ndarray
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from data_prep.render import Rasterizer, RenderMesh, compute_vertex_normals, srgb_to_linear
from data_prep.sample import Part
from data_prep.synthetic.appearance.backgrounds import BackgroundLibrary, sample_similarity_warp
from data_prep.synthetic.appearance.lighting import sample_lighting
from data_prep.synthetic.appearance.textures import SquareImage, sample_palette
from data_prep.synthetic.sampling import sample_uniform
from lcp_core.geometry.camera import MIRROR_X, make_intrinsics, make_transform

BODY_MESH_COUNT, BODY_RENDER_COUNT, BODY_RENDER_PX = 48, 80, 224
BODY_ALBEDO = 0.6
SKIN_VERTEX, EYE_VERTEX, HAIR_VERTEX = range(3)
SKIN, SHIRT, PANTS, HAIR, EYES = range(1, 6)
"""Material indices."""
HAIR_COLORS = ((28, 24, 22), (45, 34, 28), (90, 60, 40), (190, 155, 105), (150, 80, 45), (175, 172, 170))
JOINT_RANGES_DEG = (
    ((-20, -40, -12), (20, 40, 12)),
    ((-100, -40, -30), (10, 10, 10)),
    ((-45, -30, -45), (15, 20, 5)),
    ((0, 0, 0), (90, 0, 0)),
    ((-80, -10, -8), (10, 10, 10)),
)
"""For the head, and the left elbow, shoulder, knee and hip. The right side's are their mirror images."""


class Body(NamedTuple):
    mesh: RenderMesh
    """Gray, with material indices in `part`."""
    look_at_m: ndarray
    """A random point on the surface, for a camera to center on."""
    vertex_materials: ndarray
    is_left_arm: ndarray
    left_shoulder_m: ndarray


@cache
def _load_body_arrays() -> dict[str, ndarray]:
    with (files("data_prep.synthetic.appearance") / "body.npz").open("rb") as file:
        return dict(np.load(file))


def _sample_body(rng: Generator) -> Body:
    """Return a body with a random shape, clothes and pose."""
    arrays, male_weight = _load_body_arrays(), rng.random()
    rest_m, joints_m = (
        np.tensordot([1 - male_weight, male_weight], arrays[name], 1) / 1000 for name in ("vertices_mm", "joints_mm")
    )
    faces = np.concatenate([arrays["quads"][:, [0, 1, 2]], arrays["quads"][:, [0, 2, 3]]]).astype(np.int32)
    vertex_types, joint_weights = arrays["vertex_types"], arrays["joint_weights"] / 255
    is_skin, is_eye, is_hair = (vertex_types == value for value in (SKIN_VERTEX, EYE_VERTEX, HAIR_VERTEX))
    x, y, z = rest_m.T
    eye_m = np.abs(rest_m[is_eye, 0]).mean(), y[is_eye].mean(), z[is_eye].mean()
    eye_dx, eye_dy, eye_dz = np.abs(x) - eye_m[0], y - eye_m[1], z - eye_m[2]
    is_arm, waist_m = joint_weights[2] + joint_weights[6] > 0.5, joints_m[4, 1] + 0.07
    shoulder_distance_m = np.linalg.norm(np.column_stack([np.abs(x), y, z]) - joints_m[2], axis=1)
    materials = np.full(len(vertex_types), SKIN, np.uint8)
    if male_weight < 0.7 or rng.random() < 0.6:
        neckline_m = joints_m[2, 1] + 0.07 - rng.uniform(0.01, 0.12) * np.exp(-((x / 0.07) ** 2))
        materials[np.where(is_arm, shoulder_distance_m < rng.choice([0, 0.13, 0.13, 0.6]), y < neckline_m)] = SHIRT
    is_leg = ~is_arm & (y < waist_m)
    materials[is_leg] = np.where(y[is_leg] > waist_m - rng.choice([0.25, 0.4, 0.85]), PANTS, SKIN)
    hairline_m = np.interp(eye_dz, (-0.1, -0.06, -0.01), (-0.06, 0.02, rng.uniform(0.04, 0.07)))
    materials[(eye_dy > hairline_m) | is_hair] = HAIR
    materials[is_eye] = EYES
    if rng.random() < 0.2 + 0.7 * male_weight:  # short hair
        faces = faces[~is_hair[faces[:, 0]]]

    colors = 1 - arrays["lips"][:, None] / 255 * rng.uniform(0.5, 1.2) * np.array([0.25, 0.65, 0.6])
    brows = np.exp(-((eye_dx / 0.024) ** 4) - ((eye_dy - 0.019) / 0.005) ** 2) * (eye_dz > 0)
    lashes = np.exp(-((eye_dx / 0.016) ** 4) - ((eye_dy - 0.003) / 0.004) ** 2) * (eye_dz > 0) * is_skin
    irises = (np.hypot(eye_dx, eye_dy) < 0.008) & is_eye
    colors *= 1 - np.maximum(0.85 * np.maximum(brows, 0.8 * lashes), 0.96 * irises)[:, None]
    colors[materials == HAIR] *= rng.uniform(0.35, 1, (np.count_nonzero(materials == HAIR), 1))
    folds = sum(np.sin(rest_m @ rng.normal(0, 55, 3) + 2 * np.sin(rest_m @ rng.normal(0, 15, 3))) for _ in range(3))
    is_clothed = (materials == SHIRT) | (materials == PANTS)
    displacement_m = is_clothed * (0.012 + 0.003 * folds) + (materials == HAIR) * 0.008
    vertices_m = rest_m + displacement_m[:, None] * compute_vertex_normals(rest_m, faces)
    for joint, (weights, pivot_m) in enumerate(zip(joint_weights, joints_m, strict=True)):
        range_index, signs = (joint, [1, 1, 1]) if joint < 5 else (joint - 4, [1, -1, -1])
        R = Rotation.from_rotvec(rng.uniform(*JOINT_RANGES_DEG[range_index]) * signs, degrees=True).as_matrix()
        vertices_m += weights[:, None] * ((vertices_m - pivot_m) @ (R - np.eye(3)).T)
    regions = (  # eyes, torso, arms, legs and feet
        is_eye,
        (np.abs(x) < 0.15) & (y > waist_m) & (eye_dy < -0.13),
        is_arm,
        is_leg & (y > y.min() + 0.1),
        y < y.min() + 0.1,
    )
    look_at_m = vertices_m[rng.choice(np.flatnonzero(regions[rng.choice(5, p=[0.22, 0.44, 0.14, 0.14, 0.06])]))]
    mesh = RenderMesh(vertices_m, faces, BODY_ALBEDO * colors, materials[faces].max(1), 0.03, 0.1)
    return Body(mesh, look_at_m, materials, joint_weights[2] > 0.9, joints_m[2])


@cache
def _get_body_render(index: int) -> tuple[ndarray, ndarray]:
    """Return the gray image and the material mask of the body `index`."""
    rng, size_px = np.random.default_rng([index, 8]), BODY_RENDER_PX
    body = _sample_body(rng)
    R = np.diag([1.0, -1, -1]) @ Rotation.from_rotvec(rng.normal(0, [0.2, 0.7, 0.05])).as_matrix()
    focal_px = size_px * 1.5 / rng.uniform(0.35, 0.65)
    rasterizer = Rasterizer(make_intrinsics(focal_px, focal_px, size_px / 2, size_px / 2), size_px, size_px)
    rasterizer.draw([body.mesh.apply_transform(make_transform(R, [0, 0, 1.5] - R @ body.look_at_m))])
    return rasterizer.shade(np.full((size_px, size_px, 3), 150, np.uint8), sample_lighting(rng)), rasterizer.parts


def composite_body(rng: Generator, library: BackgroundLibrary, image: SquareImage, tone: ndarray) -> SquareImage:
    """Composite a body with the skin color `tone` over `image`, in place, and return a blurred copy."""
    size_px, (shading, materials) = len(image), _get_body_render(int(rng.integers(BODY_RENDER_COUNT)))
    center_px, scale = BODY_RENDER_PX * rng.uniform(0.4, 0.6, 2), size_px / BODY_RENDER_PX * rng.uniform(1.25, 1.9)
    warp = sample_similarity_warp(rng, center_px, np.full(2, size_px / 2), scale, rng.normal(0, 15))
    size, border = (size_px, size_px), cv2.BORDER_REPLICATE
    shading = cv2.warpAffine(shading, warp, size, borderMode=border)
    materials = cv2.warpAffine(materials, warp, size, flags=cv2.INTER_NEAREST, borderMode=border)
    palette = np.full((256, 1, 3), 225, np.uint8)
    palette[SKIN], palette[PANTS] = 255 * tone.clip(0, 1) ** (1 / 2.2), 0.8 * sample_palette(rng, 1)
    palette[HAIR] = sample_uniform(rng, HAIR_COLORS)
    albedo = cv2.LUT(cv2.merge([materials] * 3), palette)
    shirt_texture = cv2.resize(library.sample_cloth_texture(rng, size_px * 2 // 3), size)
    cv2.copyTo(shirt_texture, (materials == SHIRT).view(np.uint8), albedo)
    return cv2.GaussianBlur(cv2.copyTo(cv2.multiply(albedo, shading, scale=1 / 195), materials, image), (3, 3), 0.9)


@cache
def _get_body(index: int) -> Body:
    return _sample_body(np.random.default_rng([index, 13]))


def build_body_mesh(rng: Generator, tone: ndarray, shoulder_m: ndarray, hand_m: ndarray, is_left: bool) -> RenderMesh:
    """Return an upright body that faces `hand_m`, with one arm removed and that shoulder at `shoulder_m`."""
    body = _get_body(int(rng.integers(BODY_MESH_COUNT)))
    palette = np.ones((EYES + 1, 3))
    palette[SKIN], palette[HAIR] = tone, srgb_to_linear(rng.choice(np.array(HAIR_COLORS)))
    palette[[SHIRT, PANTS]] = [srgb_to_linear(color) for color in sample_palette(rng, 2)]
    mesh = replace(
        body.mesh,
        faces=body.mesh.faces[~body.is_left_arm[body.mesh.faces].any(1)],
        color=body.mesh.color / BODY_ALBEDO * palette[body.vertex_materials],
        part=Part.FOREARM,
    )
    x, _, z = hand_m - shoulder_m
    yaw_rad = np.arctan2(x, -z) + rng.normal(0, 0.3)
    R = np.diag([1.0, -1, -1]) @ Rotation.from_euler("yx", [yaw_rad, rng.normal(0.15, 0.3)]).as_matrix()
    R = R if is_left else R @ MIRROR_X
    return mesh.apply_transform(make_transform(R, shoulder_m - R @ body.left_shoulder_m))
