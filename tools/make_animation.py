"""Record the README's animation from the real explorer, in JupyterLab. It needs chromium on PATH."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import Locator, expect

from data_prep.io import files
from tests.live_notebook import TIMEOUT_S, get_center, launch_chromium, open_live_notebook, take_screenshot

OUTPUT_PATH = Path(__file__).parents[1] / "figures/explorer.webp"
MAX_FILE_BYTES = 1_000_000
CELL = """
from lcp_lab import classroom
from lcp_lab.explore import explore

rows = {"no context": "baseline", "LCP": "lcp"}
models = {label: classroom.load_ablation_estimator(row) for label, row in rows.items()}
explore(classroom.load_grasps(2, size_px=384).samples[1], models)
"""
POINTER_PX = np.array([(0, 0), (0, 17), (4, 13), (7, 20), (10, 19), (7, 12), (12, 12)])
MOVE_FRAME_COUNT, MOVE_FRAME_MS = 5, 40


class AnimationRecorder:
    """Collects frames and their durations. Screenshots omit the mouse pointer, so it is drawn on them."""

    def __init__(self, explorer: Locator) -> None:
        self.explorer, self.mouse = explorer, explorer.page.mouse
        self.pointer_px = np.array(get_center(explorer.locator(".lcp-photo")))
        self.frames: list[tuple[Image.Image, int]] = []
        self.capture_frame(900)

    def capture_frame(self, duration_ms: int) -> None:
        expect(self.explorer).to_have_attribute("aria-busy", "false", timeout=1000 * TIMEOUT_S)
        self.last_screenshot = take_screenshot(self.explorer)
        self.origin_px = np.array(get_center(self.explorer)) - np.array(self.last_screenshot.size) / 2
        self._append_frame(self.pointer_px, duration_ms)

    def move_to(self, element: Locator, duration_ms: int, click: bool = False) -> None:
        start, self.pointer_px = self.pointer_px, np.array(get_center(element))
        for position_px in np.linspace(start, self.pointer_px, MOVE_FRAME_COUNT + 1, endpoint=False)[1:]:
            self._append_frame(position_px, MOVE_FRAME_MS)
        (self.mouse.click if click else self.mouse.move)(*self.pointer_px)
        self.capture_frame(duration_ms)

    def drag_to(self, end_px: tuple[float, float], steps: int) -> None:
        self.mouse.down()
        for position_px in np.linspace(self.pointer_px, end_px, steps + 1)[1:]:
            self.pointer_px = position_px
            self.mouse.move(*position_px)
            self.capture_frame(260)
        self.mouse.up()

    def _append_frame(self, position_px: np.ndarray, duration_ms: int) -> None:
        frame = self.last_screenshot.copy()
        ImageDraw.Draw(frame).polygon(
            (POINTER_PX + position_px - self.origin_px).round().ravel().tolist(), "white", "black"
        )
        self.frames.append((frame, duration_ms))


def record_frames(explorer: Locator) -> list[tuple[Image.Image, int]]:
    def locate_point(name: str) -> Locator:
        return explorer.locator(f"[data-point='{name}']")

    recorder = AnimationRecorder(explorer)
    for name in ("wrist", "thumb tip", "little tip", "box corner 2", "box corner 5"):
        recorder.move_to(locate_point(name), 850)
    recorder.move_to(explorer.get_by_role("option", name="wrist rotation"), 850)
    for head in (0, 1, 2):
        recorder.move_to(explorer.get_by_role("button", name=f"head {head}").last, 600)
    palm = get_center(locate_point("middle base"))
    recorder.move_to(explorer.get_by_role("button", name="Occluder", exact=True), 900, click=True)
    recorder.move_to(explorer.locator(".lcp-occluder rect").first, 200)
    recorder.drag_to(palm, 5)
    recorder.capture_frame(1800)
    return recorder.frames


def main() -> None:
    with launch_chromium() as browser, open_live_notebook(browser, width=1140, height=1200) as notebook:
        (first, *rest), durations_ms = zip(*record_frames(notebook.run_cell(CELL)), strict=True)
    with files.write_atomically(OUTPUT_PATH) as temporary_path:
        first.save(temporary_path, save_all=True, append_images=rest, duration=durations_ms, quality=30, kmin=0, kmax=0)
        if (size := temporary_path.stat().st_size) >= MAX_FILE_BYTES:
            raise SystemExit(f"the animation takes {size:,} bytes: shorten it, or lower its quality")
