"""Serialization of an `ExplorerScene` as one compressed message, which `web/deserialize.js` reads.

The message contains the length of a JSON header, the header, and the bytes that the header points into as [start, end].
"""

import json
import zlib
from typing import Any

import numpy as np
from numpy import ndarray

from data_prep.io.images import encode_image
from lcp_lab.viz.explorer.inputs import Layer, Prediction
from lcp_lab.viz.explorer.maps import HEATMAP_OPACITY, PART_COLORS, QuantizedMaps
from lcp_lab.viz.explorer.scene import CAPTION, OCCLUDER_GRAY, ExplorerScene
from lcp_lab.viz.parts import PART_NAMES

MAX_MESSAGE_BYTES = 3_500_000
"""In base64 and with the scripts, this stays under 5 MB."""
LEVEL_STRIDES = (1, 2, 4, 8)
"""A scene over that size keeps only every second, fourth or eighth color level."""


def serialize_scene(scene: ExplorerScene) -> bytes:
    blocks = bytearray()
    levels: list[ndarray] = []

    def append_block(content: bytes | ndarray | None) -> list[int] | None:
        if content is None:
            return None
        start = len(blocks)
        blocks.extend(content if isinstance(content, bytes) else content.tobytes())
        return [start, len(blocks)]

    def describe_layer(layer: Layer) -> dict[str, Any]:
        maps, start = QuantizedMaps.from_layer(layer, scene.scale, scene.parts), sum(map(len, levels))
        levels.append(maps.levels.ravel())
        return {
            "name": layer.name,
            "shape": maps.levels.shape,
            "H_map_photo": np.linalg.inv(layer.H_photo_map),
            "corners": layer.corners_px,
            "start": start,
            "mask": append_block(layer.attention_mask),
            "percent": append_block(maps.percent),
            "uniformPercent": maps.uniform_percent,
        }

    def describe_model(label: str, model: Prediction) -> dict[str, Any]:
        return {
            "label": label,
            "note": model.note,
            "points": [
                {"name": name, "xy": xy, "color": scene.get_point_color(name)} for name, xy in model.points_px.items()
            ],
            "lines": model.lines,
            "branches": [
                {"name": name, "queries": list(branch.queries), "layers": list(map(describe_layer, branch.layers))}
                for name, branch in model.branches.items()
            ],
        }

    image, image_box_px = scene.crop_visible_image()
    header = {
        "models": [describe_model(label, model) for label, model in scene.models.items()],
        "rows": [
            {"heading": heading, "queries": [{"name": n, "text": text} for n, text in names.items()]}
            for heading, names in scene.rows.items()
        ],
        "branchByQuery": list(scene.branch_by_query.items()),
        "image": append_block(encode_image(image, ".jpg")),
        "imageBox": image_box_px,
        "imageView": scene.image_view_px,
        "mapView": scene.map_view_px,
        "occluder": scene.occluder_px,
        "occluderGray": OCCLUDER_GRAY,
        "scale": {"colors": scene.scale.colors, "ticks": scene.scale.ticks, "opacity": HEATMAP_OPACITY},
        "parts": None if scene.parts is None else list(zip(PART_NAMES, PART_COLORS, strict=True)),
        "caption": CAPTION,
        "levels": [len(blocks)],
    }
    all_levels = np.concatenate(levels)
    for stride in LEVEL_STRIDES:
        # Delta encoding, modulo 256: neighboring cells are similar, so their differences compress well.
        differences = np.diff((all_levels + stride // 2) // stride, prepend=np.uint8(0))
        header_json = json.dumps(header | {"stride": stride}, default=lambda array: array.tolist()).encode()
        compressor = zlib.compressobj(strategy=zlib.Z_RLE)
        message = len(header_json).to_bytes(4, "little") + header_json + blocks + differences.tobytes()
        compressed_message = compressor.compress(message) + compressor.flush()
        if len(compressed_message) <= MAX_MESSAGE_BYTES:
            break
    return compressed_message
