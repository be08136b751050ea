"""JupyterLab in Chromium, for the browser tests, the explorer's benchmark and its animation."""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
from PIL import Image
from playwright.sync_api import Browser, Locator, Page, sync_playwright

from data_prep.io import files

ROOT = Path(__file__).parents[1]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NO_CHROMIUM = "no chromium on PATH (on Debian: apt-get install chromium)"
DISABLED_FEATURES = ("gpu", "quic", "background-networking", "component-update", "sync")
TIMEOUT_S = 90

_EXECUTE_SCRIPT = """async ([code, expression]) => {
  const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
  return (await kernel.requestExecute({ code, user_expressions: { expression } }).done).content;
}"""
_RUN_CELL_SCRIPT = """async (code) => {
  const { content } = jupyterapp.shell.currentWidget;
  content.activeCellIndex = 0;
  content.activeCell.model.sharedModel.setSource(code);
  await jupyterapp.commands.execute("notebook:run-cell");
  return content.activeCell.model.outputs.toJSON().filter((output) => output.output_type === "error");
}"""
_IS_READY_SCRIPT = """() => window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.connectionStatus
  === "connected" && !document.getElementById("jupyterlab-splash")"""


def wait_until[T](condition: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition is still false after {TIMEOUT_S} s")
        time.sleep(0.05)
    return value


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    if CHROMIUM is None:
        raise FileNotFoundError(NO_CHROMIUM)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(
            executable_path=CHROMIUM, args=[f"--disable-{flag}" for flag in DISABLED_FEATURES]
        ) as browser,
    ):
        yield browser


def collect_page_errors(page: Page) -> list[str]:
    """Return a list to which the uncaught exceptions and console errors of `page` are appended."""
    page_errors: list[str] = []
    page.on("pageerror", lambda error: page_errors.append(error.stack or error.message))
    page.on("console", lambda m: page_errors.append(f"{m.text} {m.location['url']}") if m.type == "error" else None)
    return page_errors


@contextmanager
def serve_jupyter_lab() -> Iterator[str]:
    """Serve an empty notebook on loopback, with temporary settings, and yield its URL."""
    with tempfile.TemporaryDirectory() as name, (Path(name) / "server.log").open("w") as log:
        directory, token = Path(name), os.urandom(16).hex()
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata=metadata)
        (directory / "live.ipynb").write_text(nbformat.writes(notebook), encoding="utf-8")
        path_variables = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
        path_variables += ["JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR"]
        environment = {key: str(directory / key) for key in path_variables} | {
            "JUPYTER_TOKEN": token,
            "PYTHONPATH": str(ROOT),
        }
        settings = directory / "JUPYTERLAB_SETTINGS_DIR/@jupyterlab/apputils-extension/notification.jupyterlab-settings"
        files.write_json(settings, {"fetchNews": "false", "checkForUpdates": False})
        with socket.create_server(("127.0.0.1", 0)) as probe_socket:
            port = probe_socket.getsockname()[1]
        command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--expose-app-in-browser"]
        command += ["--ip=127.0.0.1", f"--port={port}", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
        command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
        server = subprocess.Popen(command, cwd=directory, env=os.environ | environment, stdout=log, stderr=log)

        def read_server_url() -> str | None:
            if server.poll() is not None:
                raise RuntimeError(f"JupyterLab stopped:\n{Path(log.name).read_text(encoding='utf-8')}")
            server_files = [path.read_bytes() for path in directory.glob("JUPYTER_RUNTIME_DIR/jpserver-*.json")]
            return json.loads(server_files[0])["url"] if server_files and server_files[0].endswith(b"}") else None

        try:
            yield f"{wait_until(read_server_url)}lab/tree/live.ipynb?token={token}"
        finally:
            server.terminate()  # which also stops the kernel
            server.wait(TIMEOUT_S)


class LiveNotebook:
    """A notebook of one cell, open in the browser."""

    def __init__(self, page: Page, url: str) -> None:
        self.page, self.page_errors = page, collect_page_errors(page)
        page.set_default_timeout(1000 * TIMEOUT_S)
        page.goto(url)
        page.wait_for_function(_IS_READY_SCRIPT)
        page.evaluate("jupyterapp.shell.collapseLeft()")
        self.run("import json")

    def run(self, code: str = "", value: str = "None") -> Any:
        """Run `code` in the kernel without displaying it, and return the expression `value` through JSON."""
        reply = self.page.evaluate(_EXECUTE_SCRIPT, [code, f"json.dumps({value}).encode().hex()"])
        outcome = reply["user_expressions"]["expression"] if reply["status"] == "ok" else reply
        if outcome["status"] != "ok":
            raise RuntimeError("\n".join(outcome["traceback"]))
        return json.loads(bytes.fromhex(outcome["data"]["text/plain"].strip("'")))

    def run_cell(self, code: str, selector: str = ".lcp-explorer") -> Locator:
        """Run the cell with `code`, and wait for `selector` in its output."""
        for error in self.page.evaluate(_RUN_CELL_SCRIPT, code):
            raise RuntimeError("\n".join(error["traceback"]))
        locator = self.page.locator(".jp-OutputArea").locator(selector)
        locator.first.wait_for()
        return locator


@contextmanager
def open_live_notebook(
    browser: Browser, width: int = 1200, height: int = 1100, scale: float = 1
) -> Iterator[LiveNotebook]:
    with (
        serve_jupyter_lab() as url,
        browser.new_context(viewport={"width": width, "height": height}, device_scale_factor=scale) as context,
    ):
        yield LiveNotebook(context.new_page(), url)


def get_center(element: Locator) -> tuple[float, float]:
    box = element.bounding_box()
    assert box is not None
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def take_screenshot(element: Locator) -> Image.Image:
    return Image.open(io.BytesIO(element.screenshot())).convert("RGB")
