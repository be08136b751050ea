"""glTF 2.0 files. Expected values follow from the specification and its extensions."""

import base64
import json

import numpy as np
import pytest
import trimesh
from PIL import Image

from lcp_core.errors import InputError
from tests.mesh_samples import BLUE, GREEN, QUADRANTS, RED, WHITE, read_face_colors, read_triangles, write_mesh

TRIANGLE = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]], np.float32)
COMPONENT_TYPES = {"uint8": 5121, "int16": 5122, "uint16": 5123, "float32": 5126}


class GltfBuilder:
    """One triangle whose TEXCOORD_0 is in the red quadrant of its image, and whose TEXCOORD_1 is in the blue one."""

    def __init__(self, directory):
        self.path, self.node, self.attributes = directory / "a.gltf", {"mesh": 0}, {}
        self.primitive = {"attributes": self.attributes}
        self.root = {"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": [self.node]}
        self.root |= {"meshes": [{"primitives": [self.primitive]}], "accessors": [], "bufferViews": [], "buffers": []}
        self.root |= {"images": [{"uri": "quadrants.png"}], "textures": [{"source": 0, "sampler": 0}], "samplers": [{}]}
        self.attributes["POSITION"] = self.add_accessor(TRIANGLE)
        self.attributes["TEXCOORD_0"] = self.add_accessor(np.full((3, 2), 0.25, np.float32))
        self.attributes["TEXCOORD_1"] = self.add_accessor(np.array([[64, 192]] * 3, np.uint8), normalized=True)

    def add_accessor(self, array, **fields):
        index, uri = len(self.root["accessors"]), f"data:;base64,{base64.b64encode(array.tobytes()).decode()}"
        self.root["buffers"].append({"uri": uri, "byteLength": array.nbytes})
        self.root["bufferViews"].append({"buffer": index, "byteLength": array.nbytes})
        accessor = {"bufferView": index, "count": len(array), "componentType": COMPONENT_TYPES[array.dtype.name]}
        accessor["type"] = {1: "SCALAR", 16: "MAT4"}.get(array[0].size, f"VEC{array[0].size}")
        self.root["accessors"].append(accessor | fields)
        return index

    def write_file(self, material=None):
        if material is not None:
            self.root["materials"], self.primitive["material"] = [material], 0
        return write_mesh(self.path, json.dumps(self.root))


@pytest.fixture
def builder(tmp_path):
    return GltfBuilder(tmp_path)


def build_material(**transform):
    texture_info = {"index": 0, "extensions": {"KHR_texture_transform": transform}}
    return {"pbrMetallicRoughness": {"baseColorTexture": texture_info}}


@pytest.mark.parametrize(
    ("material", "sampler", "expected"),
    [
        (build_material(rotation=np.pi / 2), {}, BLUE),  # (u, v) becomes (v, -u)
        (build_material(rotation=np.pi / 2, scale=[1, 3], offset=[0, 0.5]), {}, GREEN),
        (build_material(texCoord=1), {"magFilter": 9728}, BLUE),
        (build_material(offset=[1, 1]), {"wrapS": 33071}, GREEN),
        (build_material(offset=[-0.5, 1]), {"wrapS": 33071, "wrapT": 33648}, BLUE),
        (build_material(offset=[1, -1]), {"wrapS": 33648, "wrapT": 33648}, WHITE),
        ({"extensions": {"KHR_materials_pbrSpecularGlossiness": {"diffuseTexture": {"index": 0}}}}, {}, RED),
        ({"emissiveFactor": [1, 1, 1], "emissiveTexture": {"index": 0, "texCoord": 1}}, {}, BLUE),
        ({"pbrMetallicRoughness": {"baseColorFactor": [0.7157, 0.013, 0.013, 0]}}, {}, RED),
    ],
)
def test_material_gives_expected_color(builder, material, sampler, expected):
    builder.root["samplers"] = [sampler]
    assert read_face_colors(builder.write_file(material)) == [expected]


def test_vertex_colors_multiply_texture(builder):
    builder.attributes["COLOR_0"] = builder.add_accessor(np.array([[65535, 0, 65535]] * 3, np.uint16), normalized=True)
    assert read_face_colors(builder.write_file()) == [(255, 0, 255)]
    assert read_face_colors(builder.write_file(build_material())) == [(220, 0, 30)]


@pytest.mark.parametrize("alpha_mode", ["MASK", "BLEND"])
def test_transparency_is_rejected_only_where_it_is_sampled(builder, tmp_path, alpha_mode):
    Image.fromarray(np.dstack([QUADRANTS, 255 * (QUADRANTS[..., 0] > 99).astype(np.uint8)])).save(tmp_path / "a b.png")
    builder.root["images"] = [{"uri": "a%20b.png"}]
    assert read_face_colors(builder.write_file(build_material() | {"alphaMode": alpha_mode})) == [RED]
    with pytest.raises(InputError, match=r"a\.gltf is transparent on 100%"):
        read_triangles(builder.write_file(build_material(texCoord=1) | {"alphaMode": alpha_mode}))


def test_default_scene_is_read_with_nested_and_mirrored_transforms(builder):
    builder.node["scale"] = [-2, 1, 1]
    parent = {"children": [0], "rotation": [0, 0, 0.5**0.5, 0.5**0.5]}
    builder.root["nodes"] += [parent, {"children": [1], "matrix": [*np.eye(4).ravel()[:12], 0, 0, 5, 1]}, {"mesh": 0}]
    builder.root |= {"scene": 1, "scenes": [{"nodes": [3]}, {"nodes": [2]}]}
    np.testing.assert_allclose(read_triangles(builder.write_file()), [[[-1, 0, 5], [0, -2, 5], [0, 0, 5]]], atol=1e-9)


@pytest.mark.parametrize(("mode", "indices"), [(5, [0, 1, 2, 3]), (6, [0, 1, 3, 2])])
def test_strip_and_fan_with_interleaved_quantized_positions(builder, mode, indices):
    positions = np.array([[0, 0, 0, 9], [2, 0, 0, 9], [0, 2, 0, 9], [2, 2, 0, 9]], np.int16)
    builder.attributes["POSITION"] = builder.add_accessor(positions, type="VEC3")
    builder.root["bufferViews"][-1]["byteStride"] = 8
    builder.primitive |= {"mode": mode, "indices": builder.add_accessor(np.array(indices, np.uint8))}
    assert trimesh.triangles.cross(read_triangles(builder.write_file())).tolist() == [[0, 0, 4]] * 2


def test_sparse_morph_target_skin_and_instances_are_applied(builder):
    sparse = {"count": 1, "values": {"bufferView": builder.add_accessor(np.array([[0, 0, 4]], np.float32))}}
    sparse["indices"] = {"bufferView": builder.add_accessor(np.array([2], np.uint8)), "componentType": 5121}
    builder.primitive["targets"] = [{"POSITION": builder.add_accessor(0 * TRIANGLE, sparse=sparse)}]
    builder.node["weights"], expected = [0.5], np.array([[0, 0, 0], [1, 0, 0], [0, 1, 2]])
    np.testing.assert_allclose(read_triangles(builder.write_file()), [expected])

    instances = {"attributes": {"TRANSLATION": builder.add_accessor(TRIANGLE)}}
    builder.node["extensions"] = {"EXT_mesh_gpu_instancing": instances}
    np.testing.assert_allclose(read_triangles(builder.write_file()), expected + TRIANGLE[:, None])

    builder.node |= {"extensions": {}, "skin": 0, "translation": [9, 9, 9]}
    builder.root["nodes"].append({"scale": [3, 3, 3]})
    builder.root["scenes"][0]["nodes"].append(1)
    inverse_bind_matrices = builder.add_accessor(np.array([[*np.eye(4).ravel()[:12], -1, 0, 0, 1]], np.float32))
    builder.root["skins"] = [{"joints": [1], "inverseBindMatrices": inverse_bind_matrices}]
    builder.attributes["JOINTS_0"] = builder.add_accessor(np.zeros((3, 4), np.uint8))
    builder.attributes["WEIGHTS_0"] = builder.add_accessor(np.array([[1, 0, 0, 0]] * 3, np.float32))
    np.testing.assert_allclose(read_triangles(builder.write_file()), [3 * (expected - [1, 0, 0])])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"asset": {"version": "1.0"}}, "is glTF version 1.0"),
        ({"extensionsRequired": ["EXT_unknown"]}, "requires the unsupported extension EXT_unknown"),
        ({"nodes": [{"mesh": 0, "children": [0]}]}, r"is corrupt \(nodes\[0\]"),
        ({"buffers": [{"uri": "a.bin"}]}, "needs a.bin, which is not in its directory"),
        ({"materials": [build_material(texCoord=2)]}, "has a textured primitive without .* TEXCOORD_2"),
    ],
)
def test_unreadable_file_is_rejected_with_cause(builder, changes, message):
    builder.write_file(build_material())
    builder.root |= changes
    with pytest.raises(InputError, match=rf"a\.gltf {message}"):
        read_triangles(builder.write_file())
