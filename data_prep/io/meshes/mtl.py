"""Wavefront material libraries (MTL)."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from data_prep.io.meshes.resources import find_material_file
from data_prep.io.meshes.submesh import MaterialError, MaterialSubmesh, is_uniform_gray, linearize_colors, select_colors
from data_prep.io.meshes.text import NUMBER, decode_name, normalize_text
from data_prep.io.meshes.textures import Texture, WrapMode, compute_transparent_fraction, convert_to_repeat, flip_v_axis

TEXTURE_OPTION = re.compile(rf"-([a-z]+)((?:\s+{NUMBER}){{1,3}}|\s+\S+)\s+", re.IGNORECASE)
"""Matches one option before the image's file name in a texture statement."""


class Material(NamedTuple):
    statements: dict[str, str]
    """The arguments of each statement, by its keyword in lower case."""
    directory: Path
    """The directory of the library, to which texture paths are relative."""


def iterate_statements(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the keyword and the arguments of each line of an OBJ or MTL file, with continuation lines joined."""
    content = normalize_text(content).rstrip(b"\0\x1a")
    if b"\\" in content:
        content = re.sub(rb"(?m)^[ \t]*#.*\\[ \t\r]*$", b"", content)  # a comment may end with a Windows directory
        content = re.sub(rb"\\[ \t]*(?:\r\n?|\n)", b" ", content)
    for line in content.splitlines():
        if fields := line.split(None, 1):
            yield fields[0], fields[1] if len(fields) == 2 else b""


def strip_comment(arguments: str) -> str:
    """Remove a trailing comment from `arguments`. A # that no space follows can be part of a name: "Material #25"."""
    return re.split(r"\s+#\s", arguments)[0]


def read_libraries(references: str, mesh_path: Path) -> dict[str, Material]:
    """Read the libraries of one mtllib statement. `references` are separated by spaces, and may contain spaces."""
    materials: dict[str, Material] = {}
    for reference in re.split(r'(?i)(?:(?<=\.mtl)|(?<=\.mtl"))\s+', references):
        path, statements = find_material_file(reference, mesh_path), dict[str, str]()
        for keyword, arguments in iterate_statements(path.read_bytes()):
            text = strip_comment(decode_name(arguments))
            if keyword.lower() == b"newmtl":
                materials.setdefault(text, Material(statements := {}, path.parent))
            elif text:
                statements[decode_name(keyword).lower()] = text
    return materials


def apply_material(
    submesh: MaterialSubmesh, material: Material, load_texture: Callable[[str, Path], Texture]
) -> MaterialSubmesh:
    """Apply `material` to `submesh`, whose `color` and `uv` are the OBJ file's vertex colors and coordinates."""
    statements, uv = material.statements, submesh.uv

    def load_map(keyword: str, uv: ndarray) -> tuple[ndarray, ndarray]:
        reference, transformed_uv, wrap_mode = _parse_texture_statement(statements[keyword], uv)
        texels, alpha = load_texture(reference, material.directory)
        if keyword == "map_d":
            texels = texels[..., 0] if alpha is None else alpha
        return convert_to_repeat(texels, transformed_uv, (wrap_mode, wrap_mode))

    def get_scalar(keyword: str) -> float:
        return float(statements.get(keyword, "0").partition("#")[0].split()[-1])

    # Some exporters write d 0 or Tr 1 for an opaque material.
    alpha = get_scalar("d") or 1 - get_scalar("tr") or 1.0
    alpha_map = load_map("map_d", uv) if "map_d" in statements and uv is not None else None
    submesh = submesh._replace(transparent_fraction=compute_transparent_fraction(submesh, alpha, alpha_map), uv=None)
    color = _parse_color(statements["kd"]) if "kd" in statements else None
    keyword = next((keyword for keyword in ("map_kd", "map_ka", "map_ke") if keyword in statements), None)
    is_tinted = color is not None and not is_uniform_gray(color)
    has_diffuse_color = color is not None and color.any()
    if keyword is None or uv is None or (has_diffuse_color and keyword != "map_kd"):
        return submesh._replace(color=select_colors(submesh.color, color))
    texture, uv = load_map(keyword, uv)
    # Exporters write a default gray or black Kd next to a texture, and do not mean it as a factor.
    return submesh._replace(color=color if is_tinted else np.ones(3), texture=texture, uv=uv)


def _parse_color(arguments: str) -> ndarray:
    values = arguments.partition("#")[0].split()
    if not values or not all(re.fullmatch(NUMBER, value) for value in values):
        raise MaterialError(f"has the material color Kd {arguments}, which must be RGB")
    return linearize_colors(np.broadcast_to(np.array(values[:3], float), 3))


def _parse_texture_statement(arguments: str, uv: ndarray) -> tuple[str, ndarray, WrapMode]:
    """Return the file name in `arguments`, `uv` after the statement's scale and offset, and the wrap mode."""
    options = {}
    while option := TEXTURE_OPTION.match(arguments):
        options[option[1].lower()], arguments = option[2].split(), arguments[option.end() :]

    def get_pair(name: str, *defaults: float) -> list[float]:
        values = [float(value) for value in options.get(name, [])[:2]]
        return [*values, *defaults[len(values) :]]

    for name, defaults in (("t", [0, 0]), ("mm", [0, 1])):
        if get_pair(name, *defaults) != defaults:
            raise MaterialError(f"uses the texture option -{name} {' '.join(options[name])}: bake it into {arguments}")
    uv = flip_v_axis(uv * get_pair("s", 1, 1) + get_pair("o", 0, 0))
    return arguments, uv, "clamp" if options.get("clamp") == ["on"] else "repeat"
