"""Stanford PLY files, in ASCII or binary of either byte order."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from data_prep.io.meshes.polygons import triangulate_polygons, triangulate_strip
from data_prep.io.meshes.resources import find_material_file
from data_prep.io.meshes.submesh import (
    MaterialError,
    MaterialSubmesh,
    build_submesh,
    is_uniform_gray,
    linearize_colors,
    select_colors,
    validate_indices,
    validate_triangle_count,
)
from data_prep.io.meshes.text import decode_name, normalize_text, parse_numbers
from data_prep.io.meshes.textures import convert_to_repeat, decode_texture, flip_v_axis

TYPE_CODES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
"""The type names that NumPy lacks or defines differently. It knows the others, such as uint8 and double."""
COLOR_PROPERTIES = (
    *([prefix + channel for channel in ("red", "green", "blue")] for prefix in ("", "diffuse_", "ambient_")),
    ["r", "g", "b"],
)
UV_PROPERTIES = (["s", "t"], ["u", "v"], ["texture_u", "texture_v"], ["texture_s", "texture_t"])


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None
    """None for a scalar property."""


@dataclass
class _Element:
    row_count: int = 0
    properties: list[_Property] = field(default_factory=list)
    values: dict[str, ndarray] = field(default_factory=dict)
    """By property name. The lists of all rows are concatenated."""
    list_lengths: dict[str, ndarray] = field(default_factory=dict)

    def get_columns(self, *alternatives: list[str]) -> ndarray | None:
        """Return the columns of the first of `alternatives` whose properties all exist."""
        names = next((names for names in alternatives if self.values.keys() >= set(names)), None)
        return None if names is None else np.column_stack([self.values[name] for name in names])


def read_ply(content: bytes, path: Path, with_colors: bool) -> list[MaterialSubmesh]:
    """Return a submesh for each texture of the PLY file `content`."""
    elements, texture_names = _parse_file(normalize_text(content))
    vertex, face = elements["vertex"], elements.get("face", _Element())
    is_strips = not face.row_count and "tristrips" in elements
    face = elements["tristrips"] if is_strips else face
    if not face.row_count:
        return []
    vertices = np.column_stack([vertex.values[axis] for axis in "xyz"])
    index_name = "vertex_index" if "vertex_index" in face.values else "vertex_indices"
    vertex_indices, corner_counts = face.values[index_name].astype(np.int64), face.list_lengths[index_name]
    if is_strips:  # the index -1 restarts a strip
        restarts = np.union1d(np.flatnonzero(vertex_indices < 0), corner_counts.cumsum())
        strips = np.split(np.arange(len(vertex_indices)), restarts)
        corners = np.vstack([triangulate_strip(strip[vertex_indices[strip] >= 0]) for strip in strips])
        polygon_indices = np.arange(face.row_count).repeat(corner_counts)[corners[:, 0]]
    else:
        corners, polygon_indices = triangulate_polygons(vertices, vertex_indices, corner_counts)
    faces = vertex_indices[corners]
    submesh = build_submesh(vertices, faces)
    if not with_colors or not len(faces):
        return [submesh]

    def get_corner_values(name: str, *channel_counts: int) -> ndarray | None:
        """Return the face list `name` per triangle corner, with zeros for the faces whose list is empty."""
        lengths = face.list_lengths.get(name, np.zeros(1))
        if not lengths.any():
            return None
        for channel_count in channel_counts:
            if ((lengths == channel_count * corner_counts) | (lengths == 0)).all():
                values = np.zeros((len(vertex_indices), channel_count), face.values[name].dtype)
                values[(lengths > 0).repeat(corner_counts)] = face.values[name].reshape(-1, channel_count)
                return values[corners]
        raise MaterialError(f"has a face list {name} that does not have {channel_counts[0]} values per corner")

    vertex_colors, face_colors = (_read_colors(element, elements.get("material")) for element in (vertex, face))
    corner_colors = get_corner_values("color", 3, 4)
    colors = select_colors(
        None if corner_colors is None else linearize_colors(corner_colors[..., :3]),
        None if vertex_colors is None else vertex_colors[faces],
        None if face_colors is None else face_colors[polygon_indices, None].repeat(3, 1),
    )
    if not texture_names:
        return [submesh._replace(color=colors)]
    uv, has_uv = get_corner_values("texcoord", 2), np.ones(face.row_count, bool)
    if uv is not None:
        has_uv = face.list_lengths["texcoord"] > 0
    elif (vertex_uv := vertex.get_columns(*UV_PROPERTIES)) is not None:
        uv = vertex_uv[faces]
    elif colors is not None and not is_uniform_gray(colors):
        return [submesh._replace(color=colors)]
    else:
        raise MaterialError(f"has no texture coordinates (texcoord, or s and t) for the texture {texture_names[0]}")
    if len(texture_names) > 1 and "texnumber" not in face.values:
        raise MaterialError(f"has no face property texnumber to select among the textures {', '.join(texture_names)}")
    texture_indices = np.where(has_uv, face.values.get("texnumber", np.int64(0)).astype(np.int64), -1)[polygon_indices]
    submeshes = []
    for texture_index in np.unique(texture_indices):
        mask = texture_indices == texture_index
        submesh = build_submesh(vertices, faces[mask])
        if texture_index >= len(texture_names):
            raise MaterialError(f"has texnumber {texture_index}, but only {len(texture_names)} TextureFile comments")
        if texture_index < 0:
            submeshes.append(submesh._replace(color=None if colors is None else colors[mask]))
            continue
        name = texture_names[texture_index].replace("<this>", path.stem)  # MeshLab's placeholder
        texels = decode_texture(find_material_file(name, path).read_bytes(), name).rgb
        texels, submesh_uv = convert_to_repeat(texels, flip_v_axis(uv[mask]))
        submeshes.append(submesh._replace(color=np.ones(3), texture=texels, uv=submesh_uv))
    return submeshes


def _read_colors(element: _Element, material: _Element | None = None) -> ndarray | None:
    """Return the linear color of each row of `element`: its own, or that of the row of `material` that it selects."""
    if (colors := element.get_columns(*COLOR_PROPERTIES)) is not None:
        return linearize_colors(colors)
    packed_colors = element.get_columns(["rgb"], ["rgba"])
    if packed_colors is not None and packed_colors.itemsize == 4:  # PCL packs 0xAARRGGBB in an integer or a float
        return linearize_colors((packed_colors.view(np.uint32) >> [16, 8, 0]).astype(np.uint8))
    if material and "material_index" in element.values and (colors := _read_colors(material)) is not None:
        return colors[validate_indices(element.values["material_index"], len(colors), "material")]
    return None


def _parse_file(content: bytes) -> tuple[dict[str, _Element], list[str]]:
    """Return the elements by name, and the file names in the TextureFile comments."""
    header_end = re.search(rb"[\r\n]end_header[ \t]*", content)
    if not content.lstrip().lower().startswith(b"ply") or not header_end:
        raise ValueError("it has no complete PLY header")
    elements: dict[str, _Element] = {}
    texture_names, file_format, element = [], "", _Element()
    for line in map(decode_name, content[: header_end.start()].splitlines()):
        match line.lower().split():
            case ["format", name, *_]:
                file_format = name
            case ["comment" | "obj_info", "texturefile", _, *_]:
                texture_names.append(line.split(None, 2)[2])
            case ["element", name, row_count] if row_count.isdecimal():
                element = elements[name] = _Element(int(row_count))
            case ["property", "list", length_type, value_type, name]:
                element.properties.append(_Property(name, _parse_type(value_type), _parse_type(length_type)))
            case ["property", value_type, name]:
                element.properties.append(_Property(name, _parse_type(value_type), None))
            case ["element" | "property", *_]:
                raise ValueError(f"its header has the invalid line {line!r}")
    validate_triangle_count(elements.get("face", _Element()).row_count)
    # A binary body can start with a line feed, so CR LF counts as one terminator only if the header uses it.
    has_crlf = content.startswith(b"\r\n", header_end.end()) and content[header_end.start()] == ord("\n")
    body, offset = content[header_end.end() + 1 + has_crlf :], 0
    if file_format == "ascii":
        body = parse_numbers(body.rstrip(b"\0\x1a")).tobytes()
    elif file_format not in ("binary_little_endian", "binary_big_endian"):
        raise ValueError(f"its format is {file_format!r}")
    for element in elements.values():
        if element.row_count and element.properties:
            offset = _read_element(element, body, offset, file_format)
    if file_format == "ascii" and offset < len(body):
        raise ValueError("it has more values than its header declares")
    return elements, texture_names


def _parse_type(name: str) -> np.dtype:
    if (dtype := np.dtype(TYPE_CODES.get(name, name))).kind not in "iuf":
        raise ValueError(f"a property has the type {name!r}")
    return dtype


def _read_element(element: _Element, body: bytes, start: int, file_format: str) -> int:
    """Fill `element` from `body` at the offset `start`, and return the end offset. An ASCII `body` is float64."""

    def get_stored_dtype(dtype: np.dtype) -> np.dtype:
        return np.dtype(float) if file_format == "ascii" else dtype.newbyteorder(">" if "big" in file_format else "<")

    def read_array(dtype: np.dtype, count: int, offset: int) -> ndarray:
        if count < 0 or offset + count * dtype.itemsize > len(body):
            raise ValueError("it is truncated")
        return np.frombuffer(body, dtype, count, offset)

    # Consecutive rows with the same list lengths are one structured array. A run's size doubles while they match.
    runs, offset, remaining_count, run_size = [], start, element.row_count, element.row_count
    dtype_by_lengths: dict[tuple[int, ...], np.dtype] = {}
    layout = [
        (name, get_stored_dtype(dtype), None if length_dtype is None else get_stored_dtype(length_dtype))
        for name, dtype, length_dtype in element.properties
    ]
    while remaining_count:
        fields: list[tuple[str, np.dtype, tuple[int, ...]]] = []
        lengths, row_end = {}, offset
        for name, dtype, length_dtype in layout:
            length = 1
            if length_dtype is not None:
                length = lengths[f"{name} length"] = int(read_array(length_dtype, 1, row_end)[0])
                fields.append((f"{name} length", length_dtype, ()))
                row_end += length_dtype.itemsize
            fields.append((name, dtype, (length,)))
            row_end += read_array(dtype, length, row_end).nbytes
        if (key := tuple(lengths.values())) not in dtype_by_lengths:
            dtype_by_lengths[key] = np.dtype(fields)
        row_dtype = dtype_by_lengths[key]
        rows = read_array(row_dtype, min(run_size, remaining_count, (len(body) - offset) // row_dtype.itemsize), offset)
        for name, length in lengths.items():
            if (is_different := rows[name] != length).any():
                rows = rows[: is_different.argmax()]
        runs.append(rows)
        offset, remaining_count, run_size = offset + rows.nbytes, remaining_count - len(rows), 2 * len(rows) + 16
    for name, dtype, length_dtype in element.properties:
        values = np.concatenate([rows[name].ravel() for rows in runs])
        if file_format == "ascii" and dtype.kind != "f" and (values % 1 != 0).any():
            raise ValueError(f"its integer property {name} has a value that is not an integer")
        element.values[name] = values.astype(dtype)
        if length_dtype is not None:
            element.list_lengths[name] = np.concatenate([rows[f"{name} length"] for rows in runs]).astype(np.int64)
    return offset
