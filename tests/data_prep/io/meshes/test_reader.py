"""The meshes of tests/data/user-files, and the formats STL and OFF."""

import struct
import sys

import numpy as np
import pytest
import trimesh

from data_prep.io.meshes.reader import read_mesh, read_submeshes
from lcp_core.errors import InputError
from tests.mesh_samples import BLUE, RED, USER_MESH_DIRECTORY, read_face_colors, read_triangles, write_mesh

RED_AND_BLUE_NAMES = """texture-transform.gltf texcoord-1.gltf opaque-alpha-0.glb exif-texture.glb two-textures.ply
diffuse-colours.ply no-usemtl.obj vertex-colours-and-mtl.obj vertex-colours-255.obj sibling-texture/models/box.obj
latin-1-comment.obj""".split()  # noqa: SIM905
TRIANGLE = [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
ASCII_FACET = "facet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 1 0 0\nvertex 0 1E0 0\nendloop\nendfacet\n"


@pytest.mark.parametrize("name", RED_AND_BLUE_NAMES)
def test_user_mesh_is_red_and_blue(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "charset_normalizer", None)
    triangles = read_triangles(path := USER_MESH_DIRECTORY / name)
    np.testing.assert_allclose(np.ptp(triangles, axis=(0, 1)), [0.08, 0.04, 0.14], atol=1e-7)
    expected = [RED if normal.sum() > 0 else BLUE for normal in trimesh.triangles.cross(triangles)]
    np.testing.assert_allclose(read_face_colors(path), expected, atol=2)


def build_binary_stl(header, attributes):
    facets = [struct.pack("<12fH", 0, 0, 1, *np.ravel(TRIANGLE), attribute) for attribute in attributes]
    return header.ljust(80) + struct.pack("<I", len(facets)) + b"".join(facets)


@pytest.mark.parametrize(
    "content",
    [
        f"solid vertex 1 modèle\n{ASCII_FACET}endsolid\nsolid\n{ASCII_FACET.upper()}endsolid".encode("latin-1"),
        build_binary_stl(b"solid facet \xe8", [0, 0]),
        build_binary_stl(b"solid", [31, 31]) + b"\0\0\n",
    ],
    ids=["ascii", "binary", "padded"],
)
def test_stl_variants_are_read(tmp_path, content):
    assert read_triangles(path := write_mesh(tmp_path / "a.stl", content)).tolist() == [TRIANGLE] * 2
    assert read_submeshes(path)[0].color is None


@pytest.mark.parametrize(
    ("header", "attributes"), [(b"COLOR=\0\0\xff\xff", [0x001F, 0x8000]), (b"VisCAM", [0xFC00, 0x801F])]
)
def test_stl_facet_colors_are_read(tmp_path, header, attributes):
    path = write_mesh(tmp_path / "a.stl", build_binary_stl(header, attributes))
    assert read_face_colors(path) == [(255, 0, 0), (0, 0, 255)]


def test_concave_off_face_keeps_its_area(tmp_path):
    content = "OFF\n# dart\n4 1 0\n0 0 0\n2 1 0\n4 0 0\n2 3 0\n4 0 1 2 3 255 0 0\n"
    assert read_mesh(write_mesh(tmp_path / "a.off", content)).area == pytest.approx(4)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.stl", f"solid\n{ASCII_FACET}", "is corrupt .it is truncated"),
        ("a.stl", build_binary_stl(b"", [0]) + b"\1" * 50, "is corrupt .it is longer than the 1 facets"),
        ("a.off", "OFF 3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1", "is corrupt .it is truncated"),
        ("a.fbx", "Kaydara", "is not a mesh file"),
    ],
)
def test_invalid_file_is_rejected_with_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name} {message}"):
        read_mesh(write_mesh(tmp_path / name, content))
