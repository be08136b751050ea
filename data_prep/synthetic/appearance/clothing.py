"""The render meshes of a posed arm: skin, soft tissue, nails, sleeves, gloves and jewelry."""

from dataclasses import replace
from functools import cache

import numpy as np
from numpy import ndarray
from numpy.random import Generator
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from data_prep.render import RenderMesh, compute_vertex_normals, linearize_image, srgb_to_linear
from data_prep.sample import Part
from data_prep.synthetic.appearance import skin
from data_prep.synthetic.appearance.backgrounds import BackgroundLibrary
from data_prep.synthetic.appearance.materials import apply_material, sample_material
from data_prep.synthetic.appearance.textures import TEXTURE_PX
from data_prep.synthetic.hand.arm import Arm
from data_prep.synthetic.hand.kinematics import LINK_INDICES, get_rest_joints_m
from data_prep.synthetic.objects.catalog import RING_VERTEX_COUNT, build_bar, revolve_profile
from data_prep.synthetic.sampling import make_orthonormal_basis, normalize_vectors, sample_uniform
from lcp_core.geometry.camera import make_transform
from lcp_core.hand.open_hand import load_open_hand_arrays

GLOVE_PROBABILITY, SLEEVE_PROBABILITY, WRISTBAND_PROBABILITY = 0.06, 0.42, 0.25
RING_PROBABILITY, NAIL_POLISH_PROBABILITY = 0.18, 0.13
GLOVE_COLORS = ((70, 130, 220), (235, 232, 222), (30, 30, 34), (230, 200, 50), (130, 90, 200), (150, 110, 70))
METAL_COLORS = ((215, 175, 90), (190, 190, 195), (60, 60, 65))
SLEEVE_SECTION_COUNT = 18

_UPPER_ARM = revolve_profile([(-300, 30), (-260, 50), (-100, 48), (0, 41), (22, 34), (38, 16)], "paint")
_SLEEVE_TUBE = revolve_profile(
    [(-260 * (1 - n / (SLEEVE_SECTION_COUNT - 1)), 42) for n in range(SLEEVE_SECTION_COUNT)], "paint"
)
_UNIT_DISC = revolve_profile([(-500, 900), (-300, 1000), (300, 1000), (500, 900)], "metal")  # 1 m in radius and height
_WATCH_CASE = build_bar((0, -6), (0, 6), (17, 18), "dark", 3)


def build_arm_meshes(
    rng: Generator, arm: Arm, T_cam_hand: ndarray, tone: ndarray, hand_part: Part, arm_part: Part
) -> list[RenderMesh]:
    """Return the meshes of `arm` in the camera frame, the skin first. A reflection in `T_cam_hand` gives a left arm."""
    arrays = load_open_hand_arrays()
    gloss, translucency = rng.uniform(0.02, 0.2), rng.uniform(0.1, 0.5)
    skin_mesh = RenderMesh(
        arm.vertices_m,
        arrays["f"],
        skin.sample_skin_colors(rng, tone),
        _get_face_parts(hand_part, arm_part),
        gloss,
        translucency,
        skin.sample_skin_texture(rng),
        skin.get_tiled_skin_uv(),
    ).apply_transform(T_cam_hand)

    T_cam_upper_arm = T_cam_hand @ _compute_forearm_transform(arm) @ _sample_elbow_transform(rng, 0.5)
    upper_arm, selector = apply_material(rng, _UPPER_ARM, arm_part).apply_transform(T_cam_upper_arm), rng.random()
    if selector < 0.4:
        sleeve = _build_forearm_band(
            rng, arm, 0.008 + 0.13 * rng.random() ** 2, 1.0, rng.uniform(0.003, 0.01), arm_part
        )
        upper_arm = replace(upper_arm, color=sleeve.color, gloss=0.0, texture=sleeve.texture, uv=_UPPER_ARM.uv)
        return [skin_mesh, sleeve.apply_transform(T_cam_hand), upper_arm]
    meshes = [skin_mesh, replace(upper_arm, color=tone, gloss=gloss, translucency=translucency)]
    if selector > 0.87:  # a watch or a bracelet
        start_m = rng.uniform(0.008, 0.025)
        band = _build_forearm_band(rng, arm, start_m, start_m + rng.uniform(0.005, 0.025), 0.002, arm_part)
        meshes.append(band.apply_transform(T_cam_hand))
    return meshes


def build_wild_arm_meshes(
    rng: Generator,
    library: BackgroundLibrary,
    arm: Arm,
    tone: ndarray,
    hand_part: Part,
    arm_part: Part,
    glove_probability: float = GLOVE_PROBABILITY,
) -> list[RenderMesh]:
    """Return the meshes of `arm` in the hand's frame, the skin first and the upper arm last."""
    arrays = load_open_hand_arrays()
    faces, rest_y_m = arrays["f"].astype(np.int32), arrays["v_template"][:, 1]
    normals = _get_smoothing_matrix() @ compute_vertex_normals(arm.vertices_m, faces)
    tissue_mm = rng.normal(0.5, 0.8) * np.array([0.8, 1.5, 1.7, 1.5, 2.5, -0.3])
    tissue_mm += rng.normal(0, [0.35, 0.7, 1, 1, 2, 0.8])
    displacement_m = _get_tissue_weights() @ tissue_mm.clip(-3, 7) / 1000
    arm = replace(arm, vertices_m=arm.vertices_m + normals * displacement_m[:, None])
    face_parts, uv = _get_face_parts(hand_part, arm_part), skin.get_skin_atlas().uv
    colors, nail_color = skin.sample_wild_skin_colors(rng, tone)
    gloss, translucency = 0.02 + 0.3 * rng.random() ** 2.5, rng.uniform(0.1, 0.55)
    texture = skin.sample_wild_skin_texture(rng)
    skin_mesh = RenderMesh(arm.vertices_m, faces, colors, face_parts, gloss, translucency, texture, uv)

    if rng.random() < glove_probability:
        meshes = [skin_mesh, _build_glove(rng, library, skin_mesh, normals)]
    else:
        nail_indices, nail_faces = _get_nail_topology()
        if rng.random() < NAIL_POLISH_PROBABILITY:
            nail_color = srgb_to_linear(rng.uniform(0, 255, 3) if rng.random() < 0.6 else (170, 20, 35))
        nails_m = arm.vertices_m[nail_indices] + 0.0005 * normals[nail_indices]
        meshes = [skin_mesh, RenderMesh(nails_m, nail_faces, nail_color, hand_part, rng.uniform(0.1, 0.5), 0.2)]
        if rng.random() < RING_PROBABILITY:
            meshes += [_build_ring(rng, arm, hand_part) for _ in range(rng.choice([1, 1, 2]))]

    T_hand_forearm = _compute_forearm_transform(arm)
    T_hand_upper_arm = T_hand_forearm @ _sample_elbow_transform(rng, 0.6)
    upper_arm, cuff_m = RenderMesh(_UPPER_ARM.vertices_m, _UPPER_ARM.faces, tone, arm_part, gloss, translucency), 1.0
    if rng.random() < SLEEVE_PROBABILITY:
        cuff_m = -0.025 + 0.18 * rng.random() ** 1.7
        sleeve = _build_sleeve(rng, library, cuff_m, arm_part)
        meshes.append(sleeve.apply_transform(T_hand_forearm))
        upper_arm = replace(
            upper_arm, color=np.ones(3), gloss=0, translucency=0, texture=sleeve.texture, uv=_UPPER_ARM.uv
        )
        is_exposed = (rest_y_m[faces] > -max(cuff_m, 0) - 0.015).any(1)
        meshes[0] = replace(skin_mesh, faces=faces[is_exposed], part=face_parts[is_exposed], uv=uv[is_exposed])
    if cuff_m > 0.03 and rng.random() < WRISTBAND_PROBABILITY:
        start_m, width_m = rng.uniform(0.008, 0.03), rng.uniform(0.004, 0.024)
        meshes.append(_build_forearm_band(rng, arm, start_m, start_m + width_m, 0.0025, arm_part))
        if width_m > 0.013:
            T_forearm_watch = make_transform(np.eye(3), np.array([0, -start_m - width_m / 2, -0.023]))
            meshes.append(apply_material(rng, _WATCH_CASE, arm_part).apply_transform(T_hand_forearm @ T_forearm_watch))
    return [*meshes, upper_arm.apply_transform(T_hand_upper_arm)]


def _get_face_parts(hand_part: Part, arm_part: Part) -> ndarray:
    """Return the part mask's value for each face of the skin."""
    arrays = load_open_hand_arrays()
    return np.where((arrays["f"] >= arrays["J_regressor"].shape[1]).any(1), arm_part, hand_part).astype(np.uint8)


def _compute_forearm_transform(arm: Arm) -> ndarray:
    """Return `T_hand_forearm`, which also scales the template's forearm to the size of `arm`."""
    scale = np.linalg.norm(arm.joints_m[9]) / 0.095
    return make_transform(scale * arm.R_hand_forearm, np.zeros(3))


def _sample_elbow_transform(rng: Generator, std_rad: float) -> ndarray:
    """Return `T_forearm_upper_arm`, with the standard deviation `std_rad` about x and z."""
    R = Rotation.from_rotvec(rng.normal(0, [std_rad, 0, std_rad])).as_matrix()
    return make_transform(R, load_open_hand_arrays()["elbow"] + [0, 0.015, 0])


@cache
def _get_tissue_weights() -> ndarray:
    """Return each vertex's weight for the fingers, palm, thenar eminence, wrist, forearm and knuckles."""
    arrays, joints = load_open_hand_arrays(), get_rest_joints_m()
    vertices, weights = arrays["v_template"], arrays["weights"]

    def compute_proximity(points_m: ndarray, radius_m: float) -> ndarray:
        return np.exp(-np.square(vertices[:, None] - points_m.reshape(-1, 3)).sum(2).min(1) / radius_m**2)

    y, thenar = vertices[:, 1], weights[:, LINK_INDICES[0, 0]]
    # A fingertip vertex is a labeled joint, so it must not move.
    fingers = (1 - weights[:, 0] - thenar) * (1 - compute_proximity(joints[:, 3], 0.008))
    palm, wrist, forearm = weights[:, 0] * (y / 0.03).clip(0, 1), np.exp(-((y / 0.035) ** 2)), (-y / 0.12).clip(0, 1)
    return np.column_stack([fingers, palm, thenar, wrist, forearm, compute_proximity(joints[1:, :2], 0.012)])


@cache
def _get_nail_topology() -> tuple[ndarray, ndarray]:
    """Return the indices of the nails' vertices, and the nails' faces as indices into those."""
    arrays = load_open_hand_arrays()
    is_nail_quad = np.hstack(np.split(arrays["nails"][arrays["f"]], 2)).mean(1) > 0.4
    vertex_indices, faces = np.unique(arrays["f"][np.tile(is_nail_quad, 2)], return_inverse=True)
    return vertex_indices, faces.reshape(-1, 3)


@cache
def _get_smoothing_matrix() -> csr_array:
    """Return a mean filter of radius 4 mm, so that displacement along normals does not fold the nail grooves."""
    vertices = load_open_hand_arrays()["v_template"]
    adjacency = csr_array(cdist(vertices, vertices) < 0.004, dtype=float)
    return csr_array(adjacency / adjacency.sum(1)[:, None])


def _build_forearm_band(
    rng: Generator, arm: Arm, start_m: float, end_m: float, thickness_m: float, part: Part
) -> RenderMesh:
    """Return cloth over the forearm from `start_m` to `end_m` from the wrist: its skin, offset by `thickness_m`."""
    arrays = load_open_hand_arrays()
    faces, distance_m = arrays["f"].astype(np.int32), -arrays["v_template"][:, 1]
    is_covered = (distance_m[faces] > start_m).any(1) & (distance_m[faces] < end_m).any(1)
    offset_m = thickness_m * rng.uniform(0.8, 1.3, (len(distance_m), 1)) * compute_vertex_normals(arm.vertices_m, faces)
    hem_offset_m = np.outer(distance_m - distance_m.clip(start_m, end_m), arm.R_hand_forearm[:, 1])
    color, texture, _ = sample_material(rng, "print" if rng.random() < 0.35 else "paint")
    vertices_m, uv = arm.vertices_m + offset_m + hem_offset_m, skin.get_tiled_skin_uv()[is_covered]
    return RenderMesh(vertices_m, faces[is_covered], color, part, gloss=0.0, texture=texture, uv=uv)


def _build_glove(rng: Generator, library: BackgroundLibrary, skin_mesh: RenderMesh, normals: ndarray) -> RenderMesh:
    """Return a latex glove, or a thicker cloth glove that may be fingerless."""
    arrays, is_latex = load_open_hand_arrays(), rng.random() < 0.4
    vertex_mask = arrays["v_template"][:, 1] > -rng.uniform(0.01, 0.07)
    if not is_latex and rng.random() < 0.3:
        vertex_mask &= arrays["weights"][:, [*LINK_INDICES[1:, 1:].ravel(), LINK_INDICES[0, 2]]].sum(1) < 0.4
    face_mask = vertex_mask[skin_mesh.faces].all(1)
    thickness_m = (0.0009 if is_latex else rng.uniform(0.0012, 0.0028)) * rng.uniform(0.85, 1.15, (len(normals), 1))
    vertices_m, face_parts = skin_mesh.vertices_m + thickness_m * normals, np.asarray(skin_mesh.part)[face_mask]
    glove = RenderMesh(vertices_m, skin_mesh.faces[face_mask], np.ones(3), face_parts, 0)
    if is_latex or rng.random() < 0.25:
        color = srgb_to_linear(sample_uniform(rng, GLOVE_COLORS) + rng.normal(0, 10, 3))
        return replace(glove, color=color, gloss=rng.uniform(0.1, 0.4))
    color = 1 - skin.get_skin_masks().palm * (rng.uniform(0, 1, 3) if rng.random() < 0.3 else np.zeros(3))
    texture = linearize_image(library.sample_cloth_texture(rng, TEXTURE_PX))
    return replace(glove, color=color, texture=texture, uv=skin.get_tiled_skin_uv()[face_mask])


def _build_ring(rng: Generator, arm: Arm, part: Part) -> RenderMesh:
    """Return a metal ring, fitted to the cross-section of a proximal phalanx of `arm`."""
    joint = rng.choice([5, 9, 13, 13, 13, 17])
    start_m, end_m = arm.joints_m[joint : joint + 2]
    axes = make_orthonormal_basis(normalize_vectors(end_m - start_m), np.array([1.0, 0, 0]))[:, [1, 2, 0]]
    is_on_link = load_open_hand_arrays()["weights"][:, LINK_INDICES[(joint - 1) // 4, 0]] > 0.6
    local_m = (arm.vertices_m[is_on_link] - start_m) @ axes
    offset_m = 0.66 * np.linalg.norm(end_m - start_m)
    section_m = local_m[np.abs(local_m[:, 1] - offset_m).argsort()[:20]]
    scale_m, center_m = np.ptp(section_m, axis=0) / 2 + 0.0012, (section_m.min(0) + section_m.max(0)) / 2
    scale_m[1], center_m[1] = rng.uniform(0.003, 0.008), offset_m
    color = srgb_to_linear(sample_uniform(rng, METAL_COLORS))
    ring = RenderMesh(_UNIT_DISC.vertices_m, _UNIT_DISC.faces, color, part, gloss=0.9)
    return ring.apply_transform(make_transform(axes * scale_m, start_m + axes @ center_m))


def _build_sleeve(rng: Generator, library: BackgroundLibrary, cuff_m: float, part: Part) -> RenderMesh:
    """Return a tube with folds, from the elbow to `cuff_m` from the wrist, in the forearm's frame."""
    elbow_m = load_open_hand_arrays()["elbow"]
    x, y, z = (_SLEEVE_TUBE.vertices_m / [0.042, -0.26, 0.042]).T
    from_cuff_m = y * (0.26 - cuff_m)
    from_wrist_m, azimuth = cuff_m + from_cuff_m, np.arctan2(z, x)
    phase, wavenumber = rng.uniform(0, 7, 3), rng.uniform(70, 170, 2)
    folds = np.sin(wavenumber[0] * from_wrist_m + 2 * np.sin(azimuth + phase[0]))
    folds += np.sin(wavenumber[1] * from_wrist_m + 2 * azimuth + phase[1])
    is_cuff = from_cuff_m < rng.uniform(0, 0.05)
    clearance_m = rng.uniform(0.002, 0.014) * np.where(is_cuff, rng.uniform(0.2, 1), 1)
    clearance_m += rng.uniform(0.0005, 0.003) * (1 + folds) * ~is_cuff
    knots_m = (-0.03, 0.01, 0.06, 0.16, 0.26)
    half_x = np.interp(from_wrist_m, knots_m, (0.044, 0.033, 0.035, 0.046, 0.046)) + clearance_m
    half_z = np.interp(from_wrist_m, knots_m, (0.029, 0.025, 0.03, 0.043, 0.046)) + clearance_m
    center_m = np.outer(from_wrist_m.clip(0) / -elbow_m[1], elbow_m * [1, 0, 1])
    vertices_m = center_m + np.column_stack([x * half_x, -from_wrist_m, z * half_z])
    brightness = (0.85 + 0.075 * folds) * np.where(is_cuff, rng.uniform(0.6, 1.3), 1)
    brightness[-2 * RING_VERTEX_COUNT :] = 0.1  # the end cap represents the sleeve's opening
    colors, texture = brightness[:, None].repeat(3, 1), linearize_image(library.sample_cloth_texture(rng, TEXTURE_PX))
    return RenderMesh(vertices_m, _SLEEVE_TUBE.faces, colors, part, 0.0, 0.0, texture, _SLEEVE_TUBE.uv)
