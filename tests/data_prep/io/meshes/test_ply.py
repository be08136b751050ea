"""PLY files: encodings, polygons, and the properties that store colors and texture coordinates."""

import struct

import pytest
import trimesh

from data_prep.io.meshes.reader import read_mesh
from lcp_core.errors import InputError
from tests.mesh_samples import BLUE, GREEN, RED, read_face_colors, read_triangles, write_mesh

POSITION_HEADER = "property float x\nproperty float y\nproperty float z\n"
FACE_HEADER = "property list uchar int vertex_indices\n"
TEXTURE_COMMENT = "comment TextureFile quadrants.png\n"


def declare_properties(value_type, names):
    return "".join(f"property {value_type} {name}\n" for name in names.split())


def write_triangle(directory, vertex=("", ""), face=("", ""), extra=("", "")):
    """Write one triangle. Each argument is the header lines and the values to append."""
    header = f"element vertex 3\n{POSITION_HEADER}{vertex[0]}element face 1\n{FACE_HEADER}{face[0]}{extra[0]}"
    rows = [f"{position} {vertex[1]}" for position in ("0 0 0", "1 0 0", "0 1 0")] + [f"3 0 1 2 {face[1]}", extra[1]]
    return write_mesh(directory / "a.ply", f"ply\nformat ascii 1.0\n{header}end_header\n" + "\n".join(rows))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"vertex": (declare_properties("float", "r g b"), ".8627 .1176 .1176")}, RED),
        ({"vertex": (declare_properties("float", "red green blue"), "220 30 30")}, RED),
        ({"vertex": (declare_properties("uint16", "blue green red"), "7710 7710 56540")}, RED),
        ({"vertex": (declare_properties("uchar", "red green blue"), "1 0 1")}, (1, 0, 1)),
        ({"vertex": ("property uint rgba\n", str(0xFFDC1E1E))}, RED),
        ({"face": ("property list uchar float color\n", "9" + " .8627 .1176 .1176" * 3)}, RED),
        (
            {
                "vertex": (declare_properties("uchar", "red green blue"), "192 192 192"),
                "face": (declare_properties("uchar", "red green blue"), "30 30 220"),
            },
            BLUE,
        ),
        (
            {
                "face": ("property int material_index\n", "1"),
                "extra": ("element material 2\n" + declare_properties("uchar", "red green blue"), "0 0 0\n220 30 30"),
            },
            RED,
        ),
        ({"vertex": (declare_properties("float", "s t"), ".75 .75"), "extra": (TEXTURE_COMMENT, "")}, GREEN),
        ({"face": ("property list uchar float texcoord\n", "6" + " .25" * 6), "extra": (TEXTURE_COMMENT, "")}, BLUE),
    ],
)
def test_color_properties_are_read(tmp_path, arguments, expected):
    assert read_face_colors(write_triangle(tmp_path, **arguments)) == [expected]


@pytest.mark.parametrize(("order", "name", "newline"), [("<", "little", "\n"), (">", "big", "\r\n")])
def test_binary_polygons_of_mixed_sizes_keep_area_and_colors(tmp_path, order, name, newline):
    polygons = [([0, 1, 3], RED), ([0, 1, 2, 3], BLUE), ([0, 1, 3], RED), ([0, 1, 3], RED)] * 10
    header = (
        f"ply\nformat binary_{name}_endian 1.0\ncomment modèle\nelement vertex 4\n{POSITION_HEADER}"
        f"element face 40\n{FACE_HEADER}{declare_properties('uchar', 'red green blue')}end_header\n"
    )
    content = header.replace("\n", newline).encode("latin-1")
    content += struct.pack(f"{order}12f", 0, 0, 0, 2, 1, 0, 4, 0, 0, 2, 3, 0)
    content += b"".join(struct.pack(f"{order}B{len(x)}i3B", len(x), *x, *color) for x, color in polygons)
    path = write_mesh(tmp_path / "a.ply", content)
    assert trimesh.triangles.area(read_triangles(path)).tolist() == [2] * 50
    assert read_face_colors(path) == [RED] * 30 + [BLUE] * 20
    with pytest.raises(InputError, match="truncated"):
        read_mesh(write_mesh(path, content[:-1]))


def test_triangle_strips_keep_winding(tmp_path):
    header = f"element vertex 4\n{POSITION_HEADER}element tristrips 1\nproperty list int int vertex_indices\n"
    body = "0 0 0\n1 0 0\n0 1 0\n1 1 0\n8 0 1 2 3 -1 0 1 2\n"
    path = write_mesh(tmp_path / "a.ply", f"ply\nformat ascii 1.0\n{header}end_header\n{body}")
    assert trimesh.triangles.cross(read_triangles(path)).tolist() == [[0, 0, 1]] * 3


def test_undeclared_ascii_values_are_rejected(tmp_path):
    with pytest.raises(InputError, match="more values than its header declares"):
        read_mesh(write_triangle(tmp_path, vertex=("", "1")))


def test_ambiguous_texture_is_rejected(tmp_path):
    uv = (declare_properties("float", "u v"), "0 0")
    for message, arguments in {
        "has no texture coordinates": {"extra": (TEXTURE_COMMENT, "")},
        "has no face property texnumber": {"vertex": uv, "extra": (2 * TEXTURE_COMMENT, "")},
        "has texnumber 1": {"vertex": uv, "face": ("property int texnumber\n", "1"), "extra": (TEXTURE_COMMENT, "")},
    }.items():
        with pytest.raises(InputError, match=rf"a\.ply {message}"):
            read_triangles(write_triangle(tmp_path, **arguments))
