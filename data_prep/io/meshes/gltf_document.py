"""The storage layer of glTF 2.0: the GLB container, buffers, accessors and images."""

import base64
import json
import re
import struct
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

import numpy as np
from numpy import ndarray

from data_prep.io.meshes.resources import find_file, find_material_file
from data_prep.io.meshes.submesh import UnsupportedMeshError, validate_indices, validate_triangle_count
from data_prep.io.meshes.text import normalize_text
from data_prep.io.meshes.textures import Texture, decode_texture

COMPONENT_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
SUPPORTED_EXTENSIONS = re.compile(
    r"KHR_(texture_transform|mesh_quantization|node_visibility|lights_punctual|materials_\w+)"
    r"|EXT_(texture_webp|texture_avif|mesh_gpu_instancing)"
)

type JsonObject = dict[str, Any]


class GltfDocument:
    """A parsed glTF or GLB file. Buffers and images are loaded on first use."""

    def __init__(self, content: bytes, path: Path) -> None:
        self.path, self._binary_chunk = path, memoryview(b"")
        if content.startswith(b"glTF"):
            version, total_size, json_size = struct.unpack_from("<III", content, 4)
            _validate_version(str(version))
            if len(content) < total_size:
                raise ValueError("it is truncated")
            content, self._binary_chunk = content[20 : 20 + json_size], memoryview(content)[28 + json_size :]
        self.root: JsonObject = json.loads(normalize_text(content).rstrip(b"\0").decode(errors="replace"))
        _validate_version(str(self.root.get("asset", {}).get("version", "2.0")))
        for extension in self.root.get("extensionsRequired", ()):
            if re.search("draco|meshopt|basisu", extension):
                raise UnsupportedMeshError(f"is compressed ({extension}): export it without compression")
            if not SUPPORTED_EXTENSIONS.fullmatch(extension):
                raise UnsupportedMeshError(f"requires the unsupported extension {extension}: export it without that")
        self._load_buffer, self.load_image = cache(self._read_buffer), cache(self._decode_image)

    def get_item(self, collection: str, index: int) -> JsonObject:
        if not 0 <= index < len(self.root.get(collection, ())):
            raise ValueError(f"it lacks {collection}[{index}]")
        return self.root[collection][index]

    def read_accessor(self, index: int) -> ndarray:
        """Return the accessor `index` with a row per element, after sparse substitution and normalization."""
        accessor = self.get_item("accessors", index)
        dtype, shape = (
            np.dtype(COMPONENT_DTYPES[accessor["componentType"]]),
            (accessor["count"], COMPONENT_COUNTS[accessor["type"]]),
        )
        validate_triangle_count(accessor["count"] // 3)
        values = self._read_array(accessor, dtype, shape) if "bufferView" in accessor else np.zeros(shape, dtype)
        if sparse := accessor.get("sparse"):
            index_dtype = np.dtype(COMPONENT_DTYPES[sparse["indices"]["componentType"]])
            indices = self._read_array(sparse["indices"], index_dtype, (sparse["count"], 1))[:, 0]
            substitutes = self._read_array(sparse["values"], dtype, (sparse["count"], shape[1]))
            values[validate_indices(indices, len(values), "sparse accessor")] = substitutes
        if accessor.get("normalized") and dtype.kind != "f":
            return (values / np.iinfo(dtype).max).clip(-1)
        return values

    def _read_array(self, source: JsonObject, dtype: np.dtype, shape: tuple[int, int]) -> ndarray:
        stride = self.get_item("bufferViews", source["bufferView"]).get("byteStride") or shape[1] * dtype.itemsize
        buffer, offset = self._read_buffer_view(source["bufferView"]), source.get("byteOffset", 0)
        if min(offset, stride) < 0 or offset + (shape[0] - 1) * stride + shape[1] * dtype.itemsize > len(buffer):
            raise ValueError(f"an accessor exceeds bufferViews[{source['bufferView']}]")
        return np.ndarray(shape, dtype, buffer, offset, (stride, dtype.itemsize)).copy()

    def _read_buffer_view(self, index: int) -> memoryview:
        view = self.get_item("bufferViews", index)
        content = self._load_buffer(view["buffer"])[view.get("byteOffset", 0) :][: view["byteLength"]]
        if len(content) < view["byteLength"]:
            raise ValueError(f"buffers[{view['buffer']}] is truncated")
        return content

    def _read_buffer(self, index: int) -> memoryview:
        if (uri := self.get_item("buffers", index).get("uri")) is None:
            return self._binary_chunk
        if uri.startswith("data:"):
            return memoryview(_decode_data_uri(uri))
        # Any file is a valid buffer, so unlike a texture it must be under the mesh's own directory.
        if not (path := find_file(uri, self.path.parent, self.path.parent)):
            raise UnsupportedMeshError(f"needs {uri}, which is not in its directory: copy it there, or export a GLB")
        return memoryview(path.read_bytes())

    def _decode_image(self, index: int) -> Texture:
        image, name = self.get_item("images", index), f"images[{index}]"
        if "bufferView" in image:
            content = bytes(self._read_buffer_view(image["bufferView"]))
        elif image["uri"].startswith("data:"):
            content = _decode_data_uri(image["uri"])
        else:
            content = find_material_file(name := image["uri"], self.path).read_bytes()
        return decode_texture(content, name, apply_icc_profile=False)


def get_extension(item: JsonObject, name: str) -> JsonObject:
    return item.get("extensions", {}).get(name, {})


def _validate_version(version: str) -> None:
    if version.partition(".")[0] != "2":
        raise UnsupportedMeshError(f"is glTF version {version}: export it as glTF 2.0")


def _decode_data_uri(uri: str) -> bytes:
    media_type, _, payload = uri.partition(",")
    return base64.b64decode(payload + "==") if media_type.endswith(";base64") else unquote_to_bytes(payload)
