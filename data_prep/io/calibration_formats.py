"""Parse a calibration file of any supported format into a dictionary of one camera's entries."""

import io
import json
import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any
lazy from xml.etree import ElementTree

import numpy as np
lazy import yaml

from lcp_core.errors import InputError

MAX_CALIBRATION_BYTES = 20_000_000
MAX_NESTING_DEPTH = 4
MATRIX_KEYS = ("cameramatrix", "k", "mtx", "camk", "intrinsicmatrix", "intrinsics", "intrinsic")
COLMAP_MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "FOV": None,
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
}
"""The parameters of each model in the order of its id, or None if OpenCV has no equivalent."""

type Entries = dict[str, Any]
"""The keys are lowercase and have no underscores. Scalars may be strings."""


def read_camera_entries(path: Path) -> dict[str, Entries]:
    """Return the entries of each camera in `path` by its name. Of an RGB-D device, only the color camera is returned.

    A camera in a nested block inherits the entries of the enclosing blocks, such as the image size.
    """
    blocks: list[tuple[str, Any, Entries]] = [("", _read_document(path), {})]
    visited_ids = set()  # YAML aliases can repeat a block exponentially often
    for _ in range(MAX_NESTING_DEPTH):
        cameras, child_blocks = {}, []
        for name, block, inherited in blocks:
            if not isinstance(block, dict | list) or id(block) in visited_ids:
                continue
            visited_ids.add(id(block))
            items = list(block.items() if isinstance(block, dict) else enumerate(block))
            entries = {str(key).casefold().replace("_", ""): value for key, value in items}
            if get_matrix_entry(entries) is not None:
                cameras[name] = inherited | entries
            elif children := [(key, value) for key, value in items if isinstance(value, dict | list)]:
                entries = inherited | entries if isinstance(block, dict) else inherited
                child_blocks += [(f"{name}.{key}".lstrip("."), value, entries) for key, value in children]
        if cameras:
            return {name: x for name, x in cameras.items() if re.search("colou?r|rgb", name.casefold())} or cameras
        blocks = child_blocks
    return {}


def get_matrix_entry(entries: Entries) -> Any:
    """Return the intrinsic matrix or (fx, fy, cx, cy) of `entries`, or None."""
    for key in MATRIX_KEYS:
        entry = entries.get(key)
        entry = entry.get("data") if isinstance(entry, dict) else entry
        entry = entry.split() if isinstance(entry, str) else entry
        if isinstance(entry, list) and len(entry) > 1 and not isinstance(entry[0], dict):
            return entry
    for keys in (("fx", "fy", "cx", "cy"), ("fx", "fy", "ppx", "ppy")):
        if all(key in entries for key in keys):
            return [entries[key] for key in keys]
    return None


def _read_document(path: Path) -> Any:
    with path.open("rb") as file:
        content = file.read(MAX_CALIBRATION_BYTES + 1)
    if len(content) > MAX_CALIBRATION_BYTES:
        raise InputError(f"it is over {MAX_CALIBRATION_BYTES // 10**6} MB, so it is not a calibration file")
    if content.startswith((b"PK\x03\x04", b"\x93NUMPY")):
        return _parse_numpy(content)
    if path.suffix == ".bin":
        return _parse_colmap_binary(content)
    text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace").strip()
    if text.startswith("<"):
        root = ElementTree.fromstring(text)
        return {element.tag: {child.tag: child.text for child in element} or element.text for element in root}
    rows = [row for line in text.splitlines() if (row := re.findall(r"[^\s,;\[\]]+", line.partition("#")[0]))]
    if rows and all(re.fullmatch(r"\d+ [A-Z_]+ \d+ \d+", " ".join(row[:4])) for row in rows):
        return {f"camera {row[0]}": _convert_colmap_camera(row[1], row[2:4], row[4:]) for row in rows}
    with suppress(ValueError):
        return {"K": [float(value) for row in rows for value in row]}
    with suppress(json.JSONDecodeError):
        return json.loads(text)
    # This also parses OpenCV's JSON, which has comments. CBaseLoader constructs no objects, and ignores tags.
    text = re.sub(r"^(%YAML|\s*//).*", "", text, flags=re.MULTILINE).expandtabs(1)
    return next(yaml.load_all(text, yaml.CBaseLoader), None)


def _parse_numpy(content: bytes) -> dict[str, Any]:
    loaded = np.load(io.BytesIO(content), allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {"K": loaded.tolist()}
    if sum(member.file_size for member in loaded.zip.infolist()) > MAX_CALIBRATION_BYTES:
        raise InputError(f"its arrays are over {MAX_CALIBRATION_BYTES // 10**6} MB, so it is not a calibration file")
    document: dict[str, Any] = {}
    for name in loaded.files:
        try:
            document[name] = loaded[name].tolist()
        except ValueError:  # an object array, such as the corners of each view, is an error only if it is used
            document[name] = "pickled"
    if list(document)[:2] in (["arr_0"], ["arr_0", "arr_1"]):  # np.savez(file, mtx, dist)
        return dict(zip(("K", "dist"), document.values(), strict=False))
    return document


def _parse_colmap_binary(content: bytes) -> dict[str, Entries]:
    file, cameras = io.BytesIO(content), {}
    for _ in range(int.from_bytes(file.read(8), "little")):
        camera_id, model_id, *size = struct.unpack("<IiQQ", file.read(24))
        model = dict(enumerate(COLMAP_MODELS)).get(model_id, f"number {model_id}")
        count = len((COLMAP_MODELS.get(model) or "").split())
        values = list(struct.unpack(f"<{count}d", file.read(8 * count)))
        cameras[f"camera {camera_id}"] = _convert_colmap_camera(model, size, values)
    return cameras


def _convert_colmap_camera(model: str, size: list[Any], values: list[Any]) -> Entries:
    if not (names := COLMAP_MODELS.get(model)):
        raise InputError(f"its COLMAP camera model is {model}, which has no equivalent in OpenCV")
    parameters = dict(zip(names.split(), map(float, values), strict=True))
    coefficients = [value for name, value in parameters.items() if name[0] in "kp"]
    focal_lengths_px = [parameters.get(name, parameters.get("f")) for name in ("fx", "fy")]
    return {
        "K": [*focal_lengths_px, parameters["cx"] - 0.5, parameters["cy"] - 0.5],  # its pixel centers are half-integers
        "width": size[0],
        "height": size[1],
        "distortion_model": "fisheye" if "FISHEYE" in model else "plumb_bob",
        "distortion": coefficients + [0] * (4 - len(coefficients)),
    }
