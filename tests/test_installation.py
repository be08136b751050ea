"""Installation requirements, safe loading of weights, and downloads of pretrained encoders."""

import os
import re
import subprocess
import sys
import threading
import tomllib
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import metadata
from pathlib import Path

import pytest
import timm
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from lcp_core.errors import InputError
from lcp_lab import train

ROOT = Path(__file__).parents[1]
PACKAGES = ("lcp_core", "data_prep", "lcp_lab")


def test_no_compiled_extensions_chumpy_or_system_gl():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    assert project["build-system"]["requires"] == ["hatchling"] and "hooks" not in str(project["tool"]["hatch"])
    suffixes = {path.suffix for package in PACKAGES for path in (ROOT / package).rglob("*")}
    assert not suffixes & {".c", ".cc", ".cpp", ".cu", ".pyx", ".rs", ".so", ".pyd"}
    required_names, pending_requirements = set(), list(project["project"]["dependencies"])
    while pending_requirements:
        requirement = Requirement(pending_requirements.pop())
        if (name := requirement.name.lower()) not in required_names and (
            not requirement.marker or requirement.marker.evaluate()
        ):
            required_names.add(name)
            pending_requirements += metadata.requires(name) or []
    assert "sympy" in required_names  # through torch
    assert not required_names & {
        "chumpy",
        "opendr",
        "pyrender",
        "pyopengl",
        "pyglet",
        "opencv-python",
        "pytorch3d",
        "mmcv",
    }


AUDIT_SCRIPT = """
import sys
import numpy as np
import timm
from lcp_lab import Estimator
Estimator
sys.addaudithook(lambda event, arguments: event == "pickle.find_class" and is_loading and print("unpickled", arguments))
is_loading = True
estimator = Estimator.load(device="cpu")
estimator.localizer.hands.detector
is_loading = False
result = estimator(np.zeros((200, 200, 3), np.uint8), (50, 50, 150, 150))
result.overlay(), result.save_scene(sys.argv[1])
print(open("/proc/self/maps").read())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the libraries from /proc")
def test_loading_uses_no_pickle_and_drawing_no_gl_library(tmp_path):
    command = [sys.executable, "-c", AUDIT_SCRIPT, tmp_path / "a.glb"]
    stdout = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    assert "libtorch" in stdout and not re.findall(r"unpickled.*|lib(?:GL|EGL|OpenGL|OSMesa)\S*", stdout)


def test_python_version_requirements_agree():
    required_python = SpecifierSet(
        tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["requires-python"]
    )
    pinned_version = (ROOT / ".python-version").read_text().strip()
    assert (
        pinned_version in required_python
        and "3.14" not in required_python
        and f"python={pinned_version}" in (ROOT / "environment.yml").read_text()
    )


@pytest.mark.parametrize("invalid_argument", ["data", "val", "init", "device", "out"])
def test_train_validates_arguments_before_downloading_encoder(
    invalid_argument, small_recipe, store, tmp_path, monkeypatch
):
    create_model = timm.create_model

    def create_model_offline(name, pretrained=False, **options):
        assert not pretrained, "the download started"
        return create_model(name, **options)

    monkeypatch.setattr(timm, "create_model", create_model_offline)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    arguments = {"data": store, "out": tmp_path / "run", "device": "cpu"}
    with pytest.raises(AssertionError, match="the download started"):
        train(replace(small_recipe, pretrained=True), **arguments | {"out": tmp_path / "valid"})
    with pytest.raises(InputError):
        train(
            replace(small_recipe, pretrained=True),
            **arguments | {invalid_argument: store.path if invalid_argument == "out" else "missing"},
        )


def test_huge_hub_timeout_still_sends_request(tmp_path):
    class NotFoundHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requested_paths.append(self.path)
            self.send_error(404)

    requested_paths = []
    with HTTPServer(("127.0.0.1", 0), NotFoundHandler) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{mirror.server_port}", "HF_HOME": str(tmp_path)}
        code = (
            "from lcp_core.model.backbones import build_encoder_stages; build_encoder_stages('resnet18.a1_in1k', True)"
        )
        env = os.environ | settings | {"HF_HUB_ETAG_TIMEOUT": "1500000000", "HF_HUB_OFFLINE": "0"}
        subprocess.run([sys.executable, "-c", code], env=env, capture_output=True)
        mirror.shutdown()
    assert any("resnet18" in path for path in requested_paths)
