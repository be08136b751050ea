"""OBJ files, their MTL libraries, and the resolution of texture paths."""

import numpy as np
import pytest
from PIL import Image

from data_prep.io.meshes.reader import read_mesh
from lcp_core.errors import InputError
from tests.mesh_samples import BLUE, GREEN, QUADRANTS, RED, WHITE, read_face_colors, read_triangles, write_mesh

VERTICES = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"
TRIANGLE = [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
TEXTURED_OBJ = f"mtllib a.mtl\n{VERTICES}vt .25 .75\nusemtl a\nf 1/1 2/1 3/1\n"


def write_obj(directory, statements, content=TEXTURED_OBJ):
    (directory / "a.mtl").write_text(f"newmtl a\n{statements}\n", "cp1252")
    return write_mesh(directory / "a.obj", content)


@pytest.mark.parametrize(
    "content",
    [
        f"{VERTICES}f -3 -2 -1\nv 5 5 5\nl 1 4\n",
        f"{VERTICES}vn 0 0 1\nvt 0\nf 1//1 2/1/1 3/ # comment\n",
        f"# C:\\models\\\n{VERTICES}  f\t1 2 \\\n 3\n".replace("\n", "\r\n"),
        f"{VERTICES}f 1 2 3".replace("\n", " 1.0\r"),
        f"{VERTICES}f 1 2 3".encode("utf-16"),
    ],
)
def test_syntax_variants_give_same_triangle(tmp_path, content):
    assert read_triangles(write_mesh(tmp_path / "a.obj", content)).tolist() == [TRIANGLE]


@pytest.mark.parametrize(
    "vertices",
    [
        VERTICES.replace("\n", " 220 30 30 255\n"),
        VERTICES.replace("\n", " .8627 .1176 .1176\n"),
        f"{VERTICES}#MRGB ffdc1e1effdc1e1e\n#MRGB ffdc1e1e\n",
    ],
)
def test_vertex_colors_override_gray_material(tmp_path, vertices):
    assert read_face_colors(write_obj(tmp_path, "Kd .5", f"mtllib a.mtl\n{vertices}usemtl a\nf 1 2 3")) == [RED]


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("Kd 0 0 0\nmap_Kd quadrants.png", RED),
        ("Kd 1 0 1\nmap_Kd quadrants.png", (220, 0, 30)),
        ("Kd 30 200 30", GREEN),
        ("map_Ka quadrants.png", RED),
        ("Kd 1 1 1\nmap_Ke quadrants.png", (255, 255, 255)),
        ("map_Kd -s 3 quadrants.png", GREEN),
        ("map_Kd -blendu off -o 0 -.5 0 -bm 1 quadrants.png # comment", BLUE),
        ("map_Kd -o 1 -1 -clamp on quadrants.png", WHITE),
        ("map_kd C:\\Users\\José\\My Models\\QUADRANTS.PNG\nmap_Bump missing.png\nd 0\nTr 1", RED),
    ],
)
def test_material_gives_expected_color(tmp_path, statements, expected):
    assert read_face_colors(write_obj(tmp_path, statements)) == [expected]


def test_texture_alpha_and_exif_orientation_are_ignored(tmp_path):
    image = Image.fromarray(QUADRANTS)
    image.putalpha(0)
    (exif := image.getexif())[0x0112] = 6
    image.save(tmp_path / "é 1.png", exif=exif)
    assert read_face_colors(write_obj(tmp_path, "map_Kd é 1.png")) == [RED]


def test_faces_keep_materials_of_several_libraries(tmp_path):
    (tmp_path / "sub").mkdir()
    Image.new("RGB", (2, 2), BLUE).save(tmp_path / "sub/quadrants.png")
    (tmp_path / "sub/b c.mtl").write_text("newmtl Material #2\nmap_Kd quadrants.png")
    content = TEXTURED_OBJ.replace("a.mtl", "a.mtl sub/b c.mtl") + "usemtl Material #2\nf 1/1 2/1 3/-1\n"
    path = write_obj(tmp_path, "Kd 30 200 30", f"{content}usemtl a\nf 1 2 3")
    assert sorted(read_face_colors(path)) == [BLUE, GREEN, GREEN]


@pytest.mark.parametrize(
    ("statements", "content", "message"),
    [
        ("map_Kd -mm 0 2 quadrants.png", TEXTURED_OBJ, "uses the texture option -mm 0 2"),
        ("Kd spectral a.rfl", TEXTURED_OBJ, "has the material color Kd spectral"),
        ("Tr 0.7", TEXTURED_OBJ, "is transparent on 100%"),
        ("d 0.3", TEXTURED_OBJ, "is transparent on 100%"),
        ("map_d -o .5 0 quadrants.png", TEXTURED_OBJ, "is transparent on 100%"),
        ("map_Kd quadrants.png", TEXTURED_OBJ.replace("/1", ""), "has no texture coordinates"),
        ("Kd 1 0 0", TEXTURED_OBJ.replace("usemtl a", "usemtl b"), "uses the material 'b'"),
        ("newmtl b\nmap_Kd quadrants.png", TEXTURED_OBJ.replace("usemtl a", ""), "has no usemtl"),
        ("map_Kd ../../outside.png", TEXTURED_OBJ, "needs ../../outside.png, .* copy the file next to the mesh"),
    ],
)
def test_unreadable_material_is_rejected_but_geometry_is_read(tmp_path, statements, content, message):
    Image.fromarray(QUADRANTS).save(tmp_path / "outside.png")
    (directory := tmp_path / "asset/models").mkdir(parents=True)
    with pytest.raises(InputError, match=rf"a\.obj {message}.*--any-colour"):
        read_triangles(path := write_obj(directory, statements, content))
    np.testing.assert_array_equal(read_mesh(path).triangles, [TRIANGLE])


@pytest.mark.parametrize(
    ("faces", "message"),
    [
        ("f 0 1 2", "vertex index is out of range"),
        ("f 1 2 -4", "vertex index is out of range"),
        ("f 1 2 3\nf 1 2", "truncated"),
        ("v 0,5 0 0\nf 1 2 3", "is corrupt .the number '0,5' is invalid"),
        ("f 1 2 3\nsurf 0 1 0 1 1 2 3", "free-form surfaces"),
    ],
)
def test_invalid_geometry_is_rejected(tmp_path, faces, message):
    with pytest.raises(InputError, match=message):
        read_mesh(write_mesh(tmp_path / "a.obj", VERTICES + faces))
