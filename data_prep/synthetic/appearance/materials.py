"""Random materials for objects."""

from dataclasses import replace

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from data_prep.render import RenderMesh, linearize_image, srgb_to_linear
from data_prep.synthetic.appearance.backgrounds import BackgroundLibrary
from data_prep.synthetic.appearance.textures import TEXTURE_PX, sample_palette, sample_texture
from data_prep.synthetic.objects.catalog import RANDOM_MATERIALS, MaterialType, MeshPart, SceneObject
from data_prep.synthetic.sampling import sample_uniform


def sample_material(rng: Generator, material: MaterialType) -> tuple[ndarray, ndarray | None, float]:
    """Return a color, a texture or None, and a gloss for `material`."""
    color, texture, gloss = np.ones(3), None, rng.uniform(0.02, 0.4)
    match material:
        case "print":
            texture = linearize_image(sample_texture(rng, TEXTURE_PX))
        case "screen":
            texture = linearize_image(sample_texture(rng, TEXTURE_PX))
            color *= 0.02 if rng.random() < 0.5 else 1
        case "paint":
            color = srgb_to_linear(sample_palette(rng, 1)[0])
        case "dark":
            color = srgb_to_linear(rng.uniform(15, 55) + rng.normal(0, 4, 3))
        case "metal":
            color, gloss = srgb_to_linear(rng.uniform(90, 200) + rng.normal(0, 4, 3)), 0.7
        case "wood":
            color = srgb_to_linear(rng.uniform(0.5, 1.1) * np.array([200, 150, 90]) + rng.normal(0, 12, 3))
        case "peel":
            color = srgb_to_linear(rng.normal([225, 195, 60], [20, 10, 20]))
    return color, texture, gloss


def apply_material(rng: Generator, mesh_part: MeshPart, part: int) -> RenderMesh:
    """Return `mesh_part` with a random instance of its material, and the value `part` in the part mask."""
    if mesh_part.custom_mesh:
        return replace(mesh_part.custom_mesh, part=part, gloss=rng.uniform(0.02, 0.4))
    material = sample_uniform(rng, RANDOM_MATERIALS) if mesh_part.material == "random" else mesh_part.material
    color, texture, gloss = sample_material(rng, material)
    uv = None if texture is None else mesh_part.uv
    return RenderMesh(mesh_part.vertices_m, mesh_part.faces, color, part, gloss, 0.0, texture, uv)


def build_object_meshes(rng: Generator, scene_object: SceneObject, part: int) -> list[RenderMesh]:
    """Return the meshes of `scene_object`, in its own frame, with the value `part` in the part mask."""
    return [apply_material(rng, mesh_part, part) for mesh_part in scene_object.mesh_parts]


def build_wild_object_meshes(
    rng: Generator, library: BackgroundLibrary, scene_object: SceneObject, part: int
) -> list[RenderMesh]:
    """Return meshes as `build_object_meshes` does, with prints and emissive screens from `library`."""
    meshes = []
    for mesh_part in scene_object.mesh_parts:
        vertices_m, faces = mesh_part.vertices_m, mesh_part.faces
        if mesh_part.material == "screen":
            uv = ((vertices_m - vertices_m.min(0)) / (1.02 * np.ptp(vertices_m, axis=0)))[:, :2][faces]
            texture, is_on = linearize_image(library.sample_screen_texture(rng, 64)), rng.random() < 0.6
            color, emission = np.full(3, 0.2 if is_on else 0.015), rng.uniform(1, 6)
            meshes.append(RenderMesh(vertices_m, faces, color, part, rng.uniform(0.05, 0.5), 0, texture, uv, emission))
        elif mesh_part.material == "print" or (mesh_part.material == "random" and rng.random() < 0.25):
            texture, gloss = linearize_image(library.sample_print_texture(rng, TEXTURE_PX)), rng.uniform(0.02, 0.4)
            meshes.append(RenderMesh(vertices_m, faces, np.ones(3), part, gloss, 0, texture, mesh_part.uv))
        else:
            meshes.append(apply_material(rng, mesh_part, part))
    return meshes
