"""Bundling of the files in `web/` into one script, and into a self-contained HTML page."""

import base64
import json
import re
from collections.abc import Mapping
from importlib.resources import files
from string import Template

MODULES = ("dom", "deserialize", "heatmap", "image", "occluder", "queries", "panels", "legend", "explorer")


def read_web_file(name: str) -> str:
    return (files("lcp_lab.viz.explorer") / "web" / name).read_text(encoding="utf-8")


def bundle_scripts(*extra_modules: str) -> str:
    """Concatenate `MODULES` and `extra_modules` without their imports, since a widget has a single module."""
    return re.sub(
        r"(?m)^import [^;]*;\n", "", "\n".join(read_web_file(f"{name}.js") for name in (*MODULES, *extra_modules))
    )


def render_html_page(serialized_scene: bytes, state: Mapping[str, object]) -> str:
    return Template(read_web_file("page.html")).substitute(
        style=read_web_file("explorer.css"),
        script=bundle_scripts("page"),
        scene=base64.b64encode(serialized_scene).decode(),
        state=json.dumps(state).replace("<", r"\u003c"),  # so that no label can close the script element
    )
