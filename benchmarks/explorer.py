"""The explorer's size, its time to open and its hover latency, in JupyterLab and headless Chromium."""

import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Locator

from tests.live_notebook import launch_chromium, open_live_notebook

SETUP_CODE = """
import time
from dataclasses import replace
from lcp_core.geometry.camera import make_intrinsics
from lcp_core.presets import PRESETS
from lcp_lab import Estimator
from lcp_lab.demo import demo_samples
from lcp_lab.explore import explore
from tests.explorer_examples import make_one_hot_explorer, make_untrained_estimator, make_worst_case_explorer

tiny_estimator, (sample,) = Estimator.load("lcp-tiny", "cpu"), demo_samples(1)
paper_estimators = {name: make_untrained_estimator(PRESETS[name], tiny_estimator, 256) for name in ("baseline", "lcp")}
image, parts = (pixels.repeat(9, 0).repeat(9, 1) for pixels in (sample.image, sample.parts))
large_sample = replace(sample, image=image, parts=parts, K=make_intrinsics(9, 9, 4, 4) @ sample.K)
explore(sample, tiny_estimator)
"""
CASES = {
    "`lcp-tiny`, 384 px": "explore(sample, tiny_estimator)",
    "`lcp` untrained, 384 px": "explore(sample, paper_estimators['lcp'])",
    "`baseline` and `lcp` untrained, 12 megapixels": "explore(large_sample, paper_estimators)",
    "Two of `lcp`'s size, white noise, 12 megapixels": "make_worst_case_explorer()",
}
COLUMNS = "Message, MB", "Page, MB", "Build, s", "Open, s", "Open page, s", "Hover, ms", "95%, ms", "Hover CPU, ms"
WAIT_FOR_PAINT_SCRIPT = "() => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"
HOVER_SCRIPT = """async (root) => {
  const durationsMs = [];
  for (const option of Array(3).fill([...root.querySelectorAll("[role=option]")]).flat()) {
    await new Promise(requestAnimationFrame);
    const startMs = performance.now();
    option.dispatchEvent(new PointerEvent("pointerenter"));
    // A message posted from an animation frame arrives after layout and paint.
    const { port1, port2 } = new MessageChannel();
    await new Promise((resolve) => { port1.onmessage = resolve; port2.postMessage(null); });
    durationsMs.push(performance.now() - startMs);
  }
  return durationsMs;
}"""


def measure_hover_ms(explorer: Locator) -> tuple[float, float, float]:
    """Return the wall time's median and p95, and the main thread's mean CPU time (without other load)."""
    session = explorer.page.context.new_cdp_session(explorer.page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    durations_ms = explorer.evaluate(HOVER_SCRIPT)
    metrics = {metric["name"]: metric["value"] for metric in session.send("Performance.getMetrics")["metrics"]}
    session.detach()
    median_ms, p95_ms = np.percentile(durations_ms, [50, 95])
    return median_ms, p95_ms, 1000 * metrics["TaskDuration"] / len(durations_ms)


def main() -> None:
    print(f"| Explorer | {' | '.join(COLUMNS)} |\n{'|---' * (1 + len(COLUMNS))}|")
    with (
        launch_chromium() as browser,
        open_live_notebook(browser) as notebook,
        tempfile.TemporaryDirectory() as directory,
    ):
        notebook.run(SETUP_CODE)
        notebook.run_cell("make_one_hot_explorer()")  # the first widget also loads JupyterLab's widget code
        page_path = Path(directory, "explorer.html")
        for title, code in CASES.items():
            start_s = time.perf_counter()
            build_s = notebook.run(f"start_s = time.perf_counter(); widget = {code}", "time.perf_counter() - start_s")
            explorer = notebook.run_cell("widget")
            explorer.evaluate(WAIT_FOR_PAINT_SCRIPT)
            open_s = time.perf_counter() - start_s - build_s
            hover_ms = measure_hover_ms(explorer)
            message_bytes = notebook.run(f"widget.save({str(page_path)!r})", "len(widget._serialized_scene)")
            with browser.new_page() as page:
                page.goto(page_path.as_uri())
                page.locator(".lcp-explorer").evaluate(WAIT_FOR_PAINT_SCRIPT)
                page_open_s = page.evaluate("performance.now()") / 1000
            values = message_bytes / 1e6, page_path.stat().st_size / 1e6, build_s, open_s, page_open_s
            cells = [title, *(f"{value:.2f}" for value in values), *(f"{value:.1f}" for value in hover_ms)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
