"""The geometry of Object File Format (OFF) files."""

import re
from pathlib import Path

import numpy as np

from data_prep.io.meshes.polygons import triangulate_polygons
from data_prep.io.meshes.submesh import MaterialSubmesh, build_submesh, validate_triangle_count
from data_prep.io.meshes.text import normalize_text


def read_off(content: bytes, path: Path, with_colors: bool) -> list[MaterialSubmesh]:
    """Return the faces of the ASCII OFF file `content` as one submesh, without colors."""
    text = re.sub(rb"#[^\r\n]*|\b(?:ST)?C?N?OFF", b"", normalize_text(content))
    counts, *rows = filter(None, map(bytes.split, text.splitlines()))
    vertex_count, face_count = map(int, counts[:2])
    validate_triangle_count(face_count)
    face_rows = rows[vertex_count : vertex_count + face_count]
    if len(face_rows) < face_count or any(len(row) <= int(row[0]) for row in face_rows):
        raise ValueError("it is truncated")
    vertices = np.array([row[:3] for row in rows[:vertex_count]], float)
    vertex_indices = np.array([index for row in face_rows for index in row[1 : 1 + int(row[0])]], np.int64)
    corners, _ = triangulate_polygons(vertices, vertex_indices, np.array([row[0] for row in face_rows], np.int64))
    return [build_submesh(vertices, vertex_indices[corners])]
