"""Custom objects: reading and repairing their meshes, and rendering stores of them."""

import json
import struct
from codecs import BOM_UTF8
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from data_prep import cli
from data_prep.io.meshes import submesh
from data_prep.io.meshes.reader import read_mesh, read_submeshes
from data_prep.render import Lighting, Rasterizer, RenderMesh
from data_prep.sample import Part
from data_prep.synthetic.appearance import materials
from data_prep.synthetic.generate import generate_store
from data_prep.synthetic.objects import mesh_repair
from data_prep.synthetic.own_objects import OwnObject, parse_object_flags, prepare_object
from data_prep.synthetic.scene import sample_subject
from lcp_core.errors import InputError
from lcp_core.geometry.camera import make_intrinsics, make_transform, transform_points
from tests.bricks import FACE_COLORS, NORMALS, ORIGIN_MM, SIZE_MM, make_brick, save_mesh
from tests.mesh_samples import BLUE, RED, USER_MESH_DIRECTORY

FLAT_LIGHTING = Lighting(np.array([0, 0, -1.0]), np.zeros(3), np.array([0, 0, -1.0]), np.zeros(3), np.ones(3))


def render_face_colors(prepared, origin_mm=ORIGIN_MM):
    """Return the rendered color at the center of each face of the brick, viewed along its normal."""
    colors = []
    for normal in NORMALS:
        R = Rotation.align_vectors([0, 0, -1], normal)[0].as_matrix()
        T_cam_shape = make_transform(R, [0, 0, 0.5] - R @ origin_mm / 1000) @ np.linalg.inv(prepared.T_shape_mesh)
        rasterizer, rng = (
            Rasterizer(make_intrinsics(100, 100, 4.3, 4.1), 9, 9, high_quality=True),
            np.random.default_rng(0),
        )
        rasterizer.draw(
            [
                replace(materials.apply_material(rng, x, 1), gloss=0).apply_transform(T_cam_shape)
                for x in prepared.shape.mesh_parts
            ]
        )
        colors.append(rasterizer.shade(np.zeros((9, 9, 3), np.uint8), FLAT_LIGHTING)[4, 4])
    return np.array(colors, int)


@pytest.fixture(scope="module")
def brick_path(tmp_path_factory):
    return save_mesh(make_brick(), tmp_path_factory.mktemp("mesh") / "brick 1.obj")


@pytest.fixture(scope="module")
def brick_store(brick_path):
    return generate_store(brick_path.with_name("store"), 40, 7, 96, [OwnObject(brick_path, "brick", "mm")], workers=1)


@pytest.mark.parametrize(
    ("color_source", "suffix"),
    [
        ("texture", "obj"),
        ("texture", "GLB"),
        ("vertices", "ply"),
        ("vertices", "obj"),
        ("faces", "ply"),
        ("materials", "glb"),
        ("materials", "obj"),
    ],
)
def test_mesh_colors_are_rendered_on_correct_faces(tmp_path, color_source, suffix):
    prepared_object = prepare_object(
        OwnObject(save_mesh(make_brick(color_source), tmp_path / f"bríck.{suffix}"), unit="mm")
    )
    corners_m = (ORIGIN_MM + [[-0.5], [0.5]] * SIZE_MM) / 1000
    np.testing.assert_allclose(prepared_object.rigid_object.keypoints_m[[0, 7]], corners_m, atol=3e-4)
    np.testing.assert_allclose(render_face_colors(prepared_object), FACE_COLORS, atol=6)
    center_indices = KDTree(prepared_object.rigid_object.vertices_m).query((ORIGIN_MM + NORMALS * SIZE_MM / 2) / 1000)[
        1
    ]
    np.testing.assert_allclose(prepared_object.vertex_colors[center_indices].astype(int), FACE_COLORS, atol=6)
    assert prepared_object.rigid_object.name == "bríck" and not prepared_object.rigid_object.symmetric


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"", BOM_UTF8),
        (b"map_Kd ", b"map_Kd -s 1 1 1 -o 0.0 0 0 -clamp off "),
        (b"map_Kd material", b"map_Kd MATERIAL"),
    ],
)
def test_obj_texture_is_read_for_exporter_variants(tmp_path, brick_path, old, new):
    path = save_mesh(make_brick(), tmp_path / "brick.obj")
    for text_path in (path, tmp_path / "material.mtl"):
        lines = [line for line in text_path.read_bytes().splitlines(keepends=True) if line.strip()[:1] not in b"#"]
        text_path.write_bytes(b"".join(lines).replace(old, new, 1))
    assert new in text_path.read_bytes()
    (actual,), (expected,) = map(read_submeshes, (path, brick_path))
    assert np.array_equal(actual.texture, expected.texture) and np.array_equal(actual.uv, expected.uv)


def test_concave_bracket_has_expected_area_volume_and_symmetries():
    rigid_object = prepare_object(OwnObject(USER_MESH_DIRECTORY / "u-bracket.obj")).rigid_object
    mesh = trimesh.Trimesh(1000 * rigid_object.vertices_m, rigid_object.faces)
    assert (mesh.area, mesh.volume) == pytest.approx((38_000, 248_000), 1e-5)
    assert mesh.is_watertight and len(rigid_object.symmetries) == 2


@pytest.mark.parametrize("name", ["texture-transform.gltf", "two-textures.ply", "vertex-colours-and-mtl.obj"])
def test_user_mesh_is_rendered_red_and_blue(name):
    prepared_object = prepare_object(OwnObject(USER_MESH_DIRECTORY / name))
    np.testing.assert_allclose(render_face_colors(prepared_object, np.zeros(3)), [RED, BLUE] * 3, atol=3)
    assert len(prepared_object.rigid_object.symmetries) == 1


def test_truncated_ascii_ply_is_rejected(tmp_path):
    path = save_mesh(make_brick("plain"), tmp_path / "brick.ply", encoding="ascii")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-5]))
    with pytest.raises(InputError, match=r"brick\.ply is corrupt \(it is truncated"):
        read_submeshes(path)


def test_labels_are_in_mesh_frame_and_not_mirrored(brick_store):
    """The file's triangles, rendered at the label's pose, must have the sample's colors at the same pixels."""
    mesh, similarities = make_brick("faces"), {}
    for sample in brick_store:
        if sample.object:
            colors = mesh.visual.face_colors[:, :3].repeat(3, 0) / 255
            rasterizer = Rasterizer(sample.K, 96, 96)
            rasterizer.draw(
                [RenderMesh(mesh.vertices / 1000, mesh.faces, colors, 1, 0).apply_transform(sample.object.T_cam_obj)]
            )
            is_object = sample.parts == Part.OBJECT
            assert (
                np.linalg.det(sample.object.T_cam_obj) == pytest.approx(1) and rasterizer.parts[is_object].mean() > 0.99
            )
            rendered, stored = (
                x[is_object].astype(float) for x in (rasterizer.shade(0 * sample.image, FLAT_LIGHTING), sample.image)
            )
            rendered, stored = (x - x.mean(1, keepdims=True) for x in (rendered, stored))
            similarity = (rendered * stored).sum() / np.linalg.norm(rendered) / np.linalg.norm(stored)
            similarities.setdefault(next(iter(sample.hands), "no hand"), []).append(similarity)
    assert set(similarities) == {"left", "right", "no hand"} and min(map(min, similarities.values())) > 0.7


@pytest.mark.parametrize("defect", ["hole", "inside out", "mixed"])
def test_defective_scan_is_rendered_and_grasped(tmp_path, defect):
    mesh = make_brick("faces")
    faces, colors = mesh.faces.copy(), mesh.visual.face_colors
    if defect == "hole":
        faces, colors = (x[mesh.face_normals[:, 2] > -0.5] for x in (faces, colors))
    else:
        faces[:: 1 if defect == "inside out" else 3] = faces[:: 1 if defect == "inside out" else 3, ::-1]
    path = save_mesh(trimesh.Trimesh(mesh.vertices, faces, face_colors=colors), tmp_path / "scan.ply")
    prepared_object = prepare_object(OwnObject(path, unit="mm"))
    expected = FACE_COLORS[
        [0, 1, 2, 3, 4, 4 if defect == "hole" else 5]
    ]  # the opposite face is visible through the hole
    np.testing.assert_allclose(render_face_colors(prepared_object), expected, atol=6)
    subject = sample_subject(np.random.default_rng(0), "holding", prepared_object.shape, "left")
    skin_m = transform_points(np.linalg.inv(subject.T_hand_obj @ prepared_object.T_shape_mesh), subject.arm.vertices_m)
    gap_mm = (np.abs(1000 * skin_m - ORIGIN_MM) - SIZE_MM / 2).max(1).min()
    assert -6 < gap_mm < 3


def test_large_mesh_is_simplified_and_touched(tmp_path):
    prepared_object = prepare_object(
        OwnObject(save_mesh(trimesh.creation.icosphere(6, 0.11), tmp_path / "ball.stl"), symmetry="none")
    )
    assert 10_000 < len(prepared_object.rigid_object.faces) <= mesh_repair.MAX_RENDERED_TRIANGLES < 20 * 4**6
    np.testing.assert_allclose(np.linalg.norm(prepared_object.rigid_object.vertices_m, axis=1), 0.11, atol=3e-4)
    assert prepared_object.vertex_colors is None
    subject = sample_subject(np.random.default_rng(0), "holding", prepared_object.shape, "right")
    assert np.linalg.norm(subject.arm.vertices_m - subject.T_hand_obj[:3, 3], axis=1).min() == pytest.approx(0.11, 0.05)


@pytest.mark.parametrize(
    ("source", "symmetry", "size_mm", "symmetry_count"),
    [
        ("box:8x4x14", None, (80, 40, 140), 4),
        ("box:4x4x9.5", None, (40, 40, 95), 8),
        ("cylinder:6x11", None, (60, 60, 110), 72),
        ("cylinder:6x11", "z3,x2", (60, 60, 110), 6),
    ],
)
def test_primitives_have_expected_sizes_and_symmetries(source, symmetry, size_mm, symmetry_count):
    rigid_object = prepare_object(OwnObject(source, unit="cm", symmetry=symmetry)).rigid_object
    np.testing.assert_allclose(rigid_object.keypoints_m[[0, 7]], np.outer([-0.5, 0.5], size_mm) / 1000, atol=1e-6)
    assert len(rigid_object.symmetries) == symmetry_count and np.allclose(rigid_object.symmetries[0], np.eye(4))


def test_symmetries_use_object_center_and_axes(tmp_path, brick_path):
    tilt = make_transform(Rotation.from_rotvec([0.3, 0.5, 0.1]).as_matrix(), np.zeros(3))
    tilted_path = save_mesh(make_brick(None).apply_transform(tilt), tmp_path / "tilted.stl")
    for custom_object, mesh, count in [
        (OwnObject(brick_path, unit="mm", symmetry="y2"), make_brick(), 2),
        (OwnObject(tilted_path, unit="mm"), make_brick(None).apply_transform(tilt), 4),
    ]:
        symmetries, corners_m = prepare_object(custom_object).rigid_object.symmetries, mesh.vertices / 1000
        assert (
            len(symmetries) == count
            and KDTree(corners_m).query(transform_points(symmetries, corners_m))[0].max() < 0.002
        )


def test_parse_object_flags():
    assert parse_object_flags(
        ["can", "a=x/t.obj", "x=1/t.obj", "box:1x2x3", "s/v=2.stl"], ["mm", "x=in"], ["a=z,x2"]
    ) == (
        "can",
        OwnObject("x/t.obj", "a", "mm", "z,x2"),
        OwnObject("1/t.obj", "x", "in"),
        OwnObject("box:1x2x3", None, "mm"),
        OwnObject("s/v=2.stl", None, "mm"),
    )


def test_invalid_objects_are_rejected_before_writing(tmp_path, brick_path, run_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    valid_files = {
        suffix: save_mesh(make_brick(None), tmp_path / f"valid.{suffix}").read_bytes()
        for suffix in ("stl", "ply", "glb")
    }
    text = brick_path.read_text()
    gltf_header = json.dumps(
        {"asset": {"version": "2.0"}, "extensionsRequired": ["KHR_draco_mesh_compression"]}
    ).encode()
    for name, content in {
        **{f"truncated.{suffix}": content[:-60] for suffix, content in valid_files.items()},
        "empty.obj": b"",
        "points.obj": b"v 0 0 0\nv 0 1 0\nv 1 0 0\n",
        "flat.obj": b"v 0 0 0\nv 0 .1 0\nv .1 0 0\nf 1 2 3\n",
        "nan.obj": b"v 0 0 nan\nv 0 .1 0\nv .1 0 0\nf 1 2 3\n",
        "moved.obj": text.encode(),
        "web.obj": text.replace("material.mtl", "web.mtl").encode(),
        "web.mtl": b"newmtl material_0\nmap_Kd http://localhost/skin.png\n",
        "corrupt.obj": text.replace("material.mtl", "corrupt.mtl").encode(),
        "corrupt.mtl": b"newmtl material_0\nmap_Kd corrupt.png\n",
        "corrupt.png": b"no image",
        "huge.ply": b"ply\nformat ascii 1.0\nelement vertex 3\nelement face 10000001\nend_header\n",
        "draco.glb": struct.pack("<4sIII4s", b"glTF", 2, 20 + len(gltf_header), len(gltf_header), b"JSON")
        + gltf_header,
    }.items():
        (tmp_path / name).write_bytes(content)
    monkeypatch.setattr("socket.socket", lambda *_: pytest.fail("a mesh opened a connection"))
    for flags, message in {
        "valid.stl": "valid.stl is 110 units long, and the supported range is 2 to 50 cm. Give --unit mm",
        "valid.stl --unit cm": "is 110 cm long",
        "box:3x4x5": "Give --unit cm (5 cm) or --unit in (12.7 cm)",
        "box:300x400x5000": "Scale it to its physical size",
        "box:3x4": "should be box:WIDTHxDEPTHxHEIGHT",
        "cylinder:0x4": "should be cylinder:DIAMETERxHEIGHT",
        "valid.stl --unit feet": "unknown unit 'feet'",
        "valid.stl --unit other=mm": "unknown object in --unit 'other'",
        "can --unit mm": "apply to custom objects",
        "valid.stl valid.ply --unit mm": "two objects are named valid",
        "valid.stl --unit mm --symmetry z": "does not have the symmetry z",
        "valid.stl --unit mm --symmetry round": "should be none, or such as",
        "valid.stl --unit mm --task classroom": "only the built-in objects",
        "teapot": "unknown object 'teapot'",
        "missing.obj": "missing.obj is missing",
        "web.mtl": "web.mtl is not a mesh file",
        **{f"truncated.{suffix}": f"truncated.{suffix} is corrupt" for suffix in valid_files},
        "empty.obj": "empty.obj is empty",
        "points.obj": "points.obj has no faces",
        "flat.obj": "flat.obj is flat",
        "nan.obj": "nan.obj is corrupt",
        "moved.obj": "needs material.mtl, which is not in its directory",
        "web.obj": "needs http://localhost/skin.png, which is not in its directory",
        "corrupt.obj": "needs corrupt.png, which is corrupt",
        "huge.ply": "huge.ply has too many triangles: the limit is 10,000,000",
        "draco.glb": "draco.glb is compressed",
    }.items():
        result = run_cli("synthetic", "--out", "store", "--count", 1, "--object", *flags.split(), main=cli.main)
        assert result.status == 1 and message in result.err, flags
    assert not (tmp_path / "store").exists()
    flags = "--count 1 --size 32 --object moved.obj can --unit mm --any-colour --workers 1"
    assert (
        "moved: 40 × 70 × 110 mm, 4 symmetry rotations"
        in run_cli("synthetic", "--out", "store", *flags.split(), main=cli.main).out
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.obj", {}), ("a.stl", {}), ("a.stl", {"file_type": "stl_ascii"}), ("a.ply", {}), ("a.glb", {})],
)
def test_triangles_are_counted_before_submeshes_are_built(tmp_path, monkeypatch, name, options):
    path = save_mesh(make_brick(None), tmp_path / name, **options)
    monkeypatch.setattr(submesh, "MAX_MESH_TRIANGLES", 12)
    assert len(read_mesh(path).faces) == 12
    monkeypatch.setattr(submesh, "MAX_MESH_TRIANGLES", 11)
    monkeypatch.setattr(submesh, "to_finite_array", lambda *_: pytest.fail("a submesh was built"))
    with pytest.raises(InputError, match="too many triangles"):
        read_mesh(path)


def test_store_detects_changed_mesh_but_not_changed_path(tmp_path, brick_store):
    def generate_again(mesh):
        path = save_mesh(mesh, tmp_path / "elsewhere.obj")
        return generate_store(brick_store.path, 40, 7, 96, [OwnObject(path, "brick", "mm")])

    assert len(generate_again(make_brick())) == 40
    recolored_mesh = make_brick()
    recolored_mesh.visual.material.image = recolored_mesh.visual.material.image.rotate(180)
    for mesh in (recolored_mesh, make_brick().apply_translation([0, 0, 1])):
        with pytest.raises(InputError, match=r"holds another store .*own_objects\.brick"):
            generate_again(mesh)
