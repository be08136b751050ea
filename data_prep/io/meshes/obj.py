"""Wavefront OBJ files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy import ndarray

from data_prep.io.meshes import mtl
from data_prep.io.meshes.polygons import triangulate_polygons
from data_prep.io.meshes.resources import find_material_file
from data_prep.io.meshes.submesh import (
    MaterialError,
    MaterialSubmesh,
    UnsupportedMeshError,
    build_submesh,
    linearize_colors,
    validate_indices,
    validate_triangle_count,
)
from data_prep.io.meshes.text import decode_name, parse_numbers
from data_prep.io.meshes.textures import Texture, decode_texture

DEFAULT_MATERIAL_NAMES = ("", "none", "(null)", "default", "off")
"""The names that exporters give to usemtl, without defining them, for faces that have no material."""


def read_obj(content: bytes, path: Path, with_colors: bool) -> list[MaterialSubmesh]:
    """Return a submesh for each material of the OBJ file `content`."""
    statements: defaultdict[bytes, list[bytes]] = defaultdict(list)
    line_indices: defaultdict[bytes, list[int]] = defaultdict(list)
    for line_index, (keyword, arguments) in enumerate(mtl.iterate_statements(content)):
        statements[keyword].append(arguments)
        line_indices[keyword].append(line_index)
    if statements[b"surf"]:
        raise UnsupportedMeshError("has free-form surfaces (surf): export it as a polygon mesh")
    validate_triangle_count(len(statements[b"f"]))
    if not statements[b"f"]:
        return []

    def count_preceding(keyword: bytes) -> ndarray:
        """Return the number of `keyword` statements before each face."""
        return np.searchsorted(line_indices[keyword], line_indices[b"f"])

    def resolve_indices(indices: ndarray, keyword: bytes) -> ndarray:
        """Convert one-based and relative `indices` to zero-based ones."""
        return indices + np.where(indices < 0, count_preceding(keyword).repeat(corner_counts), -1)

    vertex_rows, value_counts = _parse_rows(statements[b"v"], 7)
    if (value_counts < 3).any():
        raise ValueError("a vertex has fewer than three coordinates")
    raw_vertex_indices, raw_uv_indices, corner_counts = _parse_faces(statements[b"f"])
    vertices, vertex_indices = vertex_rows[:, :3], resolve_indices(raw_vertex_indices, b"v")
    corners, polygon_indices = triangulate_polygons(vertices, vertex_indices, corner_counts)
    faces = vertex_indices[corners]
    if not with_colors or not len(faces):
        return [build_submesh(vertices, faces)]

    vertex_colors = _read_vertex_colors(vertex_rows, value_counts, statements[b"#MRGB"])
    uv, uv_indices = _parse_rows(statements[b"vt"], 2)[0], resolve_indices(raw_uv_indices, b"vt")[corners]
    has_uv = (raw_uv_indices[corners] != 0).all(1) & (len(uv) > 0)
    names = ["", *(mtl.strip_comment(decode_name(name)) for name in statements[b"usemtl"])]
    unique_names, name_indices = np.unique(names, return_inverse=True)
    material_indices = name_indices[count_preceding(b"usemtl")][polygon_indices]
    materials = _read_materials(statements[b"mtllib"], path, has_usemtl=len(names) > 1)

    @cache
    def load_texture(reference: str, directory: Path) -> Texture:
        return decode_texture(find_material_file(reference, path, directory).read_bytes(), reference)

    submeshes = []
    for material_index in np.unique(material_indices):
        material = _find_material(materials, str(unique_names[material_index]))
        is_selected = material_indices == material_index
        if material and "map_kd" in material.statements and vertex_colors is None and not has_uv[is_selected].any():
            raise MaterialError(f"has no texture coordinates (vt) for the texture {material.statements['map_kd']}")
        for mask in filter(np.any, (is_selected & has_uv, is_selected & ~has_uv)):
            submesh = build_submesh(vertices, faces[mask])
            if vertex_colors is not None:
                submesh = submesh._replace(color=vertex_colors[faces[mask]])
            if material and has_uv[mask].all():
                submesh = submesh._replace(uv=uv[validate_indices(uv_indices[mask], len(uv), "texture coordinate")])
            submeshes.append(mtl.apply_material(submesh, material, load_texture) if material else submesh)
    return submeshes


def _join_lines(lines: Sequence[bytes]) -> bytes:
    return re.sub(rb"#.*", b"", b"\n".join([*lines, b""]))


def _find_tokens(text: bytes) -> tuple[ndarray, ndarray]:
    """Return the offset of each whitespace-separated token of `text`, and the token count of each line."""
    characters = np.frombuffer(b" " + text, np.uint8)
    is_space = characters <= ord(" ")
    offsets = np.flatnonzero(is_space[:-1] & ~is_space[1:])
    return offsets, np.diff(np.searchsorted(offsets, np.flatnonzero(characters[1:] == ord("\n"))), prepend=0)


def _parse_rows(lines: Sequence[bytes], column_count: int) -> tuple[ndarray, ndarray]:
    """Return the first `column_count` numbers of each of `lines`, padded with zeros, and each line's number count."""
    text = _join_lines(lines)
    values, value_counts = parse_numbers(text), _find_tokens(text)[1]
    rows, offsets = np.zeros((len(lines), column_count)), value_counts.cumsum() - value_counts
    for column in range(column_count):
        rows[value_counts > column, column] = values[offsets[value_counts > column] + column]
    return rows, value_counts


def _parse_faces(lines: Sequence[bytes]) -> tuple[ndarray, ndarray, ndarray]:
    """Return each corner's v index and vt index (0 if it has none), and the corner count of each of `lines`."""
    text = _join_lines(lines).replace(b"//", b"/0/")
    corner_offsets, corner_counts = _find_tokens(text)
    if corner_counts[-1] < 3:
        raise ValueError("it is truncated")
    text = text.replace(b"/", b" ")
    values = np.append(parse_numbers(text, np.int64), 0)
    starts = np.searchsorted(_find_tokens(text)[0], corner_offsets)
    return values[starts], values[starts + 1] * (np.diff(starts, append=len(values) - 1) > 1), corner_counts


def _read_vertex_colors(rows: ndarray, value_counts: ndarray, polypaint_lines: Sequence[bytes]) -> ndarray | None:
    """Return the linear colors that follow the coordinates in `rows`, or those of ZBrush's #MRGB comments."""
    if (has_color := value_counts >= 6).any():
        # Seven values are x y z r g b a, unless only the fourth is constant, which makes it the weight w.
        has_weight = (value_counts == 7).all() and (rows[:, 3] == 1).all() and np.ptp(rows[:, 6]) > 0
        return np.where(has_color[:, None], linearize_colors(rows[:, 4:] if has_weight else rows[:, 3:6]), 1)
    if not polypaint_lines:
        return None
    colors = np.frombuffer(bytes.fromhex(b"".join(polypaint_lines).decode()), np.uint8).reshape(-1, 4)
    if len(colors) != len(rows):
        raise MaterialError(f"has {len(colors)} #MRGB colors for {len(rows)} vertices")
    return linearize_colors(colors[:, 1:])


def _read_materials(mtllib_lines: Sequence[bytes], path: Path, has_usemtl: bool) -> dict[str, mtl.Material]:
    """Return the materials by name. The name "" is that of the faces before any usemtl statement."""
    references = [mtl.strip_comment(decode_name(line)) for line in dict.fromkeys(mtllib_lines) if line]
    if not references and has_usemtl and path.with_suffix(".mtl").is_file():
        references = [path.with_suffix(".mtl").name]
    materials: dict[str, mtl.Material] = {}
    for reference in references:
        materials = mtl.read_libraries(reference, path) | materials
    if has_usemtl:
        return materials
    if len(materials) > 1 and any("map_kd" in material.statements for material in materials.values()):
        raise MaterialError(f"has no usemtl statement to select among the materials {', '.join(materials)}")
    return {"": next(iter(materials.values()))} if len(materials) == 1 else {}


def _find_material(materials: dict[str, mtl.Material], name: str) -> mtl.Material | None:
    material = materials.get(name) or {key.lower(): value for key, value in materials.items()}.get(name.lower())
    if materials and not material and name.lower() not in DEFAULT_MATERIAL_NAMES:
        raise MaterialError(f"uses the material {name!r}, but its MTL file defines only {', '.join(materials)}")
    return material
