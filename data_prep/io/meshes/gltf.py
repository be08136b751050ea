"""The geometry of glTF 2.0 and GLB files: the default scene in its rest pose."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy import ndarray
from scipy.spatial.transform import Rotation

from data_prep.io.meshes.gltf_document import GltfDocument, JsonObject, get_extension
from data_prep.io.meshes.gltf_materials import apply_material
from data_prep.io.meshes.polygons import triangulate_strip
from data_prep.io.meshes.submesh import MaterialSubmesh, build_submesh, validate_indices, validate_triangle_count

TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN = 4, 5, 6


def read_gltf(content: bytes, path: Path, with_colors: bool) -> list[MaterialSubmesh]:
    """Return a submesh for each instance of each triangle primitive of the glTF or GLB file `content`."""
    document = GltfDocument(content, path)
    nodes = document.root.get("nodes") or [{"mesh": index} for index in range(len(document.root.get("meshes", ())))]
    child_indices = {index for node in nodes for index in node.get("children", ())}
    root_indices = [index for index in range(len(nodes)) if index not in child_indices]
    if document.root.get("scenes"):
        root_indices = document.get_item("scenes", document.root.get("scene", 0)).get("nodes", [])
    instances, triangle_count = [], 0
    scene_nodes = list(_traverse_nodes(nodes, root_indices))
    T_world_nodes = {index: T_world_node for index, T_world_node, _ in scene_nodes}
    for index, T_world_node, is_visible in scene_nodes:
        if "mesh" not in (node := nodes[index]) or not is_visible:
            continue
        mesh, transforms = document.get_item("meshes", node["mesh"]), _read_instance_transforms(document, node)
        for primitive in mesh["primitives"]:
            if (mode := primitive.get("mode", TRIANGLES)) >= TRIANGLES and "POSITION" in primitive["attributes"]:
                accessor = document.get_item("accessors", primitive.get("indices", primitive["attributes"]["POSITION"]))
                face_count = accessor["count"] // 3 if mode == TRIANGLES else max(accessor["count"] - 2, 0)
                validate_triangle_count(triangle_count := triangle_count + face_count * len(transforms))
                if face_count:
                    instances += [(node, mesh, primitive, T_world_node @ T) for T in transforms]
    return [_read_primitive(document, *instance, T_world_nodes, with_colors) for instance in instances]


def _traverse_nodes(nodes: Sequence[JsonObject], root_indices: Sequence[int]) -> Iterator[tuple[int, ndarray, bool]]:
    """Yield the index, the world transform and the visibility of each node under `root_indices`."""
    stack, visited_indices = [(index, np.eye(4), True) for index in reversed(root_indices)], set()
    while stack:
        index, T_world_parent, is_visible = stack.pop()
        if index in visited_indices or not 0 <= index < len(nodes):
            raise ValueError(f"nodes[{index}] is missing, or has more than one parent")
        visited_indices.add(index)
        T_world_node = T_world_parent @ _build_node_transform(node := nodes[index])
        is_visible = is_visible and get_extension(node, "KHR_node_visibility").get("visible", True)
        yield index, T_world_node, is_visible
        stack += [(child_index, T_world_node, is_visible) for child_index in reversed(node.get("children", ()))]


def _build_node_transform(node: JsonObject) -> ndarray:
    if "matrix" in node:
        return np.array(node["matrix"], float).reshape(4, 4).T
    T = np.eye(4)
    T[:3, :3] = Rotation.from_quat(node.get("rotation", [0, 0, 0, 1])).as_matrix() * node.get("scale", 1)
    T[:3, 3] = node.get("translation", 0)
    return T


def _read_instance_transforms(document: GltfDocument, node: JsonObject) -> list[ndarray]:
    """Return the transforms of the EXT_mesh_gpu_instancing of `node`, or one identity."""
    attributes = get_extension(node, "EXT_mesh_gpu_instancing").get("attributes", {})
    columns = {name.lower(): document.read_accessor(index) for name, index in attributes.items()}
    rows = zip(*columns.values(), strict=True)
    return [_build_node_transform(dict(zip(columns, row, strict=True))) for row in rows] or [np.eye(4)]


def _read_primitive(
    document: GltfDocument,
    node: JsonObject,
    mesh: JsonObject,
    primitive: JsonObject,
    T_world_mesh: ndarray,
    T_world_nodes: dict[int, ndarray],
    with_colors: bool,
) -> MaterialSubmesh:
    attributes, morph_weights = primitive["attributes"], node.get("weights") or mesh.get("weights") or ()

    def read_attribute(name: str) -> ndarray:
        values = document.read_accessor(attributes[name])
        for weight, target in zip(morph_weights, primitive.get("targets", ()), strict=False):
            if weight and name in target:
                values = values + weight * document.read_accessor(target[name])
        return values

    vertices, T = read_attribute("POSITION").astype(float), T_world_mesh
    if "skin" in node and "JOINTS_0" in attributes:  # the joints' transforms replace that of the node
        skin, T = document.get_item("skins", node["skin"]), np.zeros((len(vertices), 4, 4))
        if missing_joints := set(skin["joints"]) - T_world_nodes.keys():
            raise ValueError(f"the joint nodes[{min(missing_joints)}] is not in the scene")
        T_joints = np.array([T_world_nodes[index] for index in skin["joints"]])
        if "inverseBindMatrices" in skin:
            T_joints @= document.read_accessor(skin["inverseBindMatrices"]).reshape(-1, 4, 4).mT[: len(T_joints)]
        for name in (name for name in attributes if name.startswith("JOINTS_")):
            joint_indices = validate_indices(read_attribute(name), len(T_joints), "joint")
            T += np.einsum("vj,vjab->vab", read_attribute(name.replace("JOINTS", "WEIGHTS")), T_joints[joint_indices])
    vertices = np.matvec(T[..., :3, :3], vertices) + T[..., :3, 3]
    indices = document.read_accessor(primitive["indices"]) if "indices" in primitive else np.arange(len(vertices))
    faces = _assemble_triangles(indices.ravel().astype(np.int64), primitive.get("mode", TRIANGLES))
    if np.linalg.det(T_world_mesh) < 0:
        faces = faces[:, ::-1]
    submesh = build_submesh(vertices, faces)
    if not with_colors:
        return submesh
    return apply_material(
        document, submesh, primitive.get("material"), lambda x: read_attribute(x)[faces] if x in attributes else None
    )


def _assemble_triangles(indices: ndarray, mode: int) -> ndarray:
    if mode == TRIANGLE_STRIP:
        return triangulate_strip(indices)
    if mode == TRIANGLE_FAN:
        return np.column_stack([np.full(len(indices) - 2, indices[0]), indices[1:-1], indices[2:]])
    return indices[: len(indices) // 3 * 3].reshape(-1, 3)
