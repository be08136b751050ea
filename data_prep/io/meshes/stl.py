"""STL files, in ASCII or binary."""

import re
from pathlib import Path

import numpy as np
from numpy import ndarray

from data_prep.io.meshes.submesh import MaterialSubmesh, build_submesh, linearize_colors, validate_triangle_count
from data_prep.io.meshes.text import normalize_text, parse_numbers

HEADER_BYTES = 84
FACET_DTYPE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attribute", "<u2")])


def read_stl(content: bytes, path: Path, with_colors: bool) -> list[MaterialSubmesh]:
    """Return the facets of the STL file `content` as one submesh."""
    facet_count, colors = int.from_bytes(content[80:HEADER_BYTES], "little"), None
    binary_size = HEADER_BYTES + facet_count * FACET_DTYPE.itemsize
    # A binary file's header may also start with "solid", but its facet count contains a zero byte.
    if len(content) != binary_size and b"\0" not in (text := normalize_text(content).lower())[:HEADER_BYTES]:
        validate_triangle_count(facet_count := text.count(b"endfacet"))
        coordinates = re.findall(rb"\svertex\s+([-+.\d]\S*\s+\S+\s+\S+)", re.sub(rb"solid[^\r\n]*", b"", text))
        if b"endsolid" not in text[text.rfind(b"endfacet") + 1 :]:
            raise ValueError("it is truncated")
        if len(coordinates) != 3 * facet_count:
            raise ValueError("a facet does not have three vertices")
        vertices = parse_numbers(b" ".join(coordinates)).reshape(-1, 3)
    elif len(content) < binary_size:
        raise ValueError("it is truncated")
    elif len(content) >= binary_size + FACET_DTYPE.itemsize and content[binary_size:].strip(b"\0 \r\n"):
        raise ValueError(f"it is longer than the {facet_count} facets that its header declares")
    else:
        validate_triangle_count(facet_count)
        facets = np.frombuffer(content, FACET_DTYPE, facet_count, HEADER_BYTES)
        vertices = facets["vertices"].reshape(-1, 3)
        colors = _read_facet_colors(content[:80], facets["attribute"]) if with_colors else None
    return [build_submesh(vertices, np.arange(len(vertices)).reshape(-1, 3))._replace(color=colors)]


def _read_facet_colors(header: bytes, attributes: ndarray) -> ndarray | None:
    """Decode the 15-bit colors of Materialise or VisCAM. Constant `attributes` are an exporter's default."""
    if (attributes == attributes[:1]).all():
        return None
    colors, has_flag = (attributes[:, None] >> [0, 5, 10] & 31) / 31, attributes[:, None] >> 15 == 1
    if default_color := re.search(rb"(?s)COLOR=(...)", header):
        colors = np.where(has_flag, np.frombuffer(default_color[1], np.uint8) / 255, colors)
    elif has_flag.any():
        colors = np.where(has_flag, colors[:, ::-1], 1)
    else:
        return None
    return linearize_colors(colors)[:, None].repeat(3, 1)
