"""The colors, textures and transparency of glTF 2.0 primitives."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from data_prep.io.meshes.gltf_document import GltfDocument, JsonObject, get_extension
from data_prep.io.meshes.submesh import GAMMA, MaterialError, MaterialSubmesh, is_uniform_gray
from data_prep.io.meshes.textures import MIN_OPAQUE_ALPHA, WrapMode, compute_transparent_fraction, convert_to_repeat
from lcp_core.safe_io import to_finite_array

WRAP_MODES: dict[int, WrapMode] = {10497: "repeat", 33071: "clamp", 33648: "mirror"}
REPEAT, NEAREST = 10497, 9728
MIN_NEAREST_TEXTURE_PX = 256
"""A smaller texture with the NEAREST filter is upsampled, because the renderer's filter is bilinear."""

type AttributeReader = Callable[[str], ndarray | None]
"""Returns a primitive's attribute of the given name per face corner, or None if it has no such attribute."""


def apply_material(
    document: GltfDocument, submesh: MaterialSubmesh, material_index: int | None, read_attribute: AttributeReader
) -> MaterialSubmesh:
    """Return `submesh` with the product of its material's color factor, its texture and its COLOR_0."""
    vertex_colors = read_attribute("COLOR_0")
    if material_index is None and vertex_colors is None:
        return submesh
    material = {} if material_index is None else document.get_item("materials", material_index)
    rgba, texture_info = _select_base_color(material, has_vertex_colors=vertex_colors is not None)
    if vertex_colors is not None:
        if vertex_colors.dtype.kind == "u":  # some exporters omit the normalized flag
            vertex_colors = vertex_colors / np.iinfo(vertex_colors.dtype).max
        rgba = np.tile(rgba, (*submesh.faces.shape, 1))
        rgba[..., : vertex_colors.shape[2]] *= vertex_colors
    rgba, alpha_map = to_finite_array(rgba, *rgba.shape).clip(0, 1), None
    alpha_mode = material.get("alphaMode", "OPAQUE")
    if texture_info is None:  # convert through exact sRGB, since the renderer's power law brightens dark colors
        srgb = np.where(rgba <= 0.0031308, 12.92 * rgba, 1.055 * rgba ** (1 / 2.4) - 0.055)[..., :3]
        submesh = submesh._replace(color=(srgb**GAMMA).astype(np.float32))
    else:
        texture = document.get_item("textures", texture_info["index"])
        sampler = document.get_item("samplers", texture["sampler"]) if "sampler" in texture else {}
        wrap_modes = WRAP_MODES[sampler.get("wrapS", REPEAT)], WRAP_MODES[sampler.get("wrapT", REPEAT)]
        (texels, alpha), uv = document.load_image(_get_image_index(texture)), _read_uv(texture_info, read_attribute)
        if alpha is not None and alpha_mode != "OPAQUE":
            alpha_map = convert_to_repeat(alpha, uv, wrap_modes)
        if sampler.get("magFilter") == NEAREST:
            for axis in (0, 1):
                texels = texels.repeat(-(-MIN_NEAREST_TEXTURE_PX // texels.shape[axis]), axis)
        texels, uv = convert_to_repeat(texels, uv, wrap_modes)
        submesh = submesh._replace(color=rgba[..., :3], texture=texels, uv=uv)
    transmission = get_extension(material, "KHR_materials_transmission")
    if "transmissionTexture" not in transmission and 1 - transmission.get("transmissionFactor", 0) < MIN_OPAQUE_ALPHA:
        return submesh._replace(transparent_fraction=1.0)
    if alpha_mode == "OPAQUE":
        return submesh
    cutoff = material.get("alphaCutoff", 0.5) if alpha_mode == "MASK" else MIN_OPAQUE_ALPHA
    return submesh._replace(transparent_fraction=compute_transparent_fraction(submesh, rgba[..., 3], alpha_map, cutoff))


def _select_base_color(material: JsonObject, has_vertex_colors: bool) -> tuple[ndarray, JsonObject | None]:
    """Return the linear RGBA factor and the textureInfo that give `material` its color."""
    parameters, prefix = get_extension(material, "KHR_materials_pbrSpecularGlossiness"), "diffuse"
    if not parameters:
        parameters, prefix = material.get("pbrMetallicRoughness", {}), "baseColor"
    rgba = to_finite_array(parameters.get(f"{prefix}Factor", [1, 1, 1, 1]), 4)
    texture_info, emission = parameters.get(f"{prefix}Texture"), material.get("emissiveFactor", [0, 0, 0])
    # Scans with baked lighting store their colors as emission, over a black or default base color.
    is_default = texture_info is None and not has_vertex_colors and is_uniform_gray(rgba[:3])
    if any(emission) and (not rgba[:3].any() or (is_default and "emissiveTexture" in material)):
        return np.array([*emission, rgba[3]]), material.get("emissiveTexture")
    return rgba, texture_info


def _get_image_index(texture: JsonObject) -> int:
    for item in (texture, get_extension(texture, "EXT_texture_webp"), get_extension(texture, "EXT_texture_avif")):
        if "source" in item:
            return item["source"]
    raise MaterialError("has a texture without a PNG, JPEG, WebP or AVIF source")


def _read_uv(texture_info: JsonObject, read_attribute: AttributeReader) -> ndarray:
    """Return the coordinate set that `texture_info` selects, after its KHR_texture_transform."""
    transform = get_extension(texture_info, "KHR_texture_transform")
    name = f"TEXCOORD_{transform.get('texCoord', texture_info.get('texCoord', 0))}"
    if (uv := read_attribute(name)) is None:
        raise MaterialError(f"has a textured primitive without the texture coordinates {name}")
    if uv.dtype == np.float32:  # the digests of existing stores depend on this rounding, which is below 1e-7
        uv[..., 1] = 1 - (1 - uv[..., 1])
    cos, sin = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
    return (uv * transform.get("scale", [1, 1])) @ [[cos, -sin], [sin, cos]] + transform.get("offset", [0, 0])
