import json

import pytest
import safetensors.torch
import torch
import trimesh

from lcp_core.errors import InputError
from lcp_lab.inference.weights.catalog import PRETRAINED_DETECTORS
from lcp_lab.inference.weights.io import FORMAT_VERSION, DetectorWeights, Weights, read_weights_file
from lcp_lab.inference.weights.object_meshes import replace_object_mesh


@pytest.mark.parametrize("name", PRETRAINED_DETECTORS)
def test_detector_round_trip(name, tmp_path):
    original, path = DetectorWeights.load(name), tmp_path / "detector.safetensors"
    original.save(path, tensors={"extra": torch.ones(1)}, step=7)
    tensors, header = read_weights_file(path)
    assert (header["format_version"], header["step"], tensors["extra"].item()) == (FORMAT_VERSION, 7, 1)
    loaded_weights = DetectorWeights.load(path)
    assert loaded_weights.network.config == original.network.config and loaded_weights.uses_dinov2 == name.endswith(
        "dino"
    )
    torch.testing.assert_close(loaded_weights.network.state_dict(), original.network.state_dict(), atol=0, rtol=0)


def test_wrong_kind_of_weights_is_rejected():
    with pytest.raises(InputError, match="holds a hand detector"):
        Weights.load("hand-detector")
    with pytest.raises(InputError, match="holds a pose model"):
        DetectorWeights.load("lcp-tiny")


@pytest.mark.parametrize("section", ["config", "view"])
def test_unknown_header_key_is_rejected(section, paper_estimator, tmp_path):
    path = tmp_path / "weights.safetensors"
    paper_estimator.weights.save(path)
    tensors, header = read_weights_file(path)
    header[section]["misspelled"] = 1
    safetensors.torch.save_file(tensors, path, {"lcp": json.dumps(header)})
    with pytest.raises(InputError, match=r"weights\.safetensors.*unknown key 'misspelled'"):
        Weights.load(path)


def test_former_package_path_error_names_pretrained_model():
    with pytest.raises(InputError, match="pass its name, lcp-box-free-tiny,"):
        Weights.load("lcp_lab/inference/lcp-box-free-tiny.safetensors")


def test_object_mesh_replaces_realtime_object_too(default_estimator, tmp_path):
    box_m = default_estimator.weights.objects["mug"].keypoints_m[[0, 7]]
    trimesh.creation.box(bounds=box_m).export(tmp_path / "mug.ply")
    weights = replace_object_mesh(default_estimator.weights, "mug", tmp_path / "mug.ply")
    assert len(weights.objects["mug"].faces) == len(weights.realtime_weights.objects["mug"].faces) == 12


@pytest.mark.parametrize("part", ["zeros", "last-bit", "header-value", "tensor-name"])
def test_corrupt_weights_are_rejected(part, paper_estimator, tmp_path):
    paper_estimator.weights.save(path := tmp_path / "weights.safetensors")
    content = path.read_bytes()
    corrupt_content = {
        "zeros": content[:1_000_000] + bytes(4096) + content[1_004_096:],
        "last-bit": content[:-1] + bytes([content[-1] ^ 1]),
        "header-value": content.replace(b'size_px\\": 128', b'size_px\\": 120'),
        "tensor-name": content.replace(b"objects/mug/faces", b"objects/mug/facez"),
    }
    path.write_bytes(corrupt_content[part])
    with pytest.raises(InputError, match=r"weights\.safetensors is corrupt \(its checksum"):
        Weights.load(path)
