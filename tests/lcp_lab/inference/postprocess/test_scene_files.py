import json
import struct
from dataclasses import replace

import numpy as np
import pytest
import trimesh

from lcp_core.geometry.camera import transform_points
from tests.image_samples import get_single, render_landscape_grasp


@pytest.fixture(scope="module")
def sample():
    return render_landscape_grasp()


@pytest.fixture(scope="module")
def result(estimator, sample):
    return estimator(sample.image, **estimator.arguments_from(sample))


def test_glb_uses_gltf_camera_frame(estimator, sample, result, tmp_path):
    result.save_scene(path := tmp_path / "a.glb")
    content = path.read_bytes()
    gltf = json.loads(content[20 : 20 + struct.unpack_from("<I", content, 12)[0]])
    camera_node, identity = get_single(node for node in gltf["nodes"] if "camera" in node), np.eye(4).ravel().tolist()
    assert camera_node.get("matrix", identity) == identity
    assert get_single(gltf["cameras"])["perspective"]["yfov"] == pytest.approx(2 * np.arctan(160 / sample.K[1, 1]))
    assert all(material["doubleSided"] for material in gltf["materials"])
    scene = trimesh.load_scene(path, process=False)
    for mesh in result.meshes:
        T_scene_mesh, geometry_name = scene.graph[mesh.name.replace(" ", "_")]
        geometry, expected_m = scene.geometry[geometry_name], mesh.vertices_cam_m * [1, -1, -1]
        np.testing.assert_allclose(transform_points(T_scene_mesh, geometry.vertices), expected_m, atol=1e-6)
        np.testing.assert_array_equal(geometry.faces, mesh.faces)
    vertices_obj_m = estimator.weights.objects[sample.object.name].vertices_m
    np.testing.assert_allclose(scene.geometry[sample.object.name].vertices, vertices_obj_m, atol=1e-6)


def test_obj_uses_opencv_camera_frame(sample, result, tmp_path):
    result.save_scene(path := tmp_path / "a.obj")
    lines = [line.split() for line in path.read_text().splitlines() if line]
    vertices_m = np.array([x[1:] for x in lines if x[0] == "v"], float)
    faces = np.array([x[1:] for x in lines if x[0] == "f"], int)
    assert [x[1] for x in lines if x[0] == "o"] == [f"{result.hands[0].side}_hand", sample.object.name]
    expected_m = np.vstack([mesh.vertices_cam_m[mesh.faces] for mesh in result.meshes])
    np.testing.assert_allclose(vertices_m[faces - 1], expected_m, atol=1e-6)


def test_two_hands_of_same_side_give_two_nodes(estimator, sample, tmp_path):
    result = estimator(sample.image, (40, 40, 150, 150), "right")
    replace(result, hands=result.hands * 2).save_scene(tmp_path / "a.glb")
    assert len(trimesh.load_scene(tmp_path / "a.glb").graph.nodes_geometry) == 2
