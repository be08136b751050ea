"""The explorer and the sliders, operated through Chromium, in one JupyterLab and in the saved page."""

import os
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.explorer_examples import MARKUP, make_one_hot_explorer, make_worst_case_explorer
from tests.live_notebook import (
    CHROMIUM,
    NO_CHROMIUM,
    collect_page_errors,
    get_center,
    launch_chromium,
    open_live_notebook,
    take_screenshot,
    wait_until,
)

pytestmark = pytest.mark.skipif(CHROMIUM is None and not os.environ.get("CI"), reason=NO_CHROMIUM)
expect.set_options(timeout=20_000)

SETUP = """
import time
import ipywidgets
from lcp_core.presets import CLASSROOM, ablations
from lcp_lab import Estimator
from lcp_lab.demo import demo_samples
from lcp_lab.explore import explore
from lcp_lab.viz.sliders import hand_sliders
from tests.explorer_examples import *
estimator, (sample,) = Estimator.load(device="cpu"), demo_samples(1)
"""


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def shared_notebook(browser):
    with open_live_notebook(browser) as notebook:
        notebook.run(SETUP)
        yield notebook


@pytest.fixture
def notebook(shared_notebook):
    """The shared notebook. Any error in the browser's console fails the test."""
    shared_notebook.page.mouse.move(0, 0)
    shared_notebook.page_errors.clear()
    yield shared_notebook
    assert shared_notebook.page_errors == []


@pytest.fixture
def open_saved_page(browser, tmp_path):
    """A function that opens an explorer's saved page offline. The page must request nothing but itself."""
    with browser.new_context(offline=True, has_touch=True, viewport={"width": 1000, "height": 900}) as context:
        page, requests, file = context.new_page(), [], tmp_path / "explorer.html"
        page_errors = collect_page_errors(page)
        page.on("request", lambda request: requests.append(request.url))

        def open_page(explorer):
            explorer.save(file)
            page.goto(file.as_uri())
            page.locator(".lcp-explorer").wait_for()
            return page.locator(".lcp-explorer")

        yield open_page
        assert (page_errors, requests) == ([], [file.as_uri()])


@pytest.fixture(params=["JupyterLab", "saved page"])
def open_example(request):
    if request.param == "saved page":
        return lambda **options: request.getfixturevalue("open_saved_page")(make_one_hot_explorer(**options))
    return lambda **options: request.getfixturevalue("notebook").run_cell(
        f"(x := make_one_hot_explorer(**{options!r}))"
    )


def get_screen_pixels(element):
    return np.array(take_screenshot(element)).astype(int)


def get_highlight_box(explorer, panel):
    """Return the box of the high-weight pixels, in image pixels. A panel shows x from 20 to 180, y from 0 to 160."""
    _, green, blue = get_screen_pixels(explorer.locator(".lcp-map").nth(panel)).transpose(2, 0, 1)
    rows, columns = np.nonzero(green > blue + 40)
    height, width = green.shape
    corners = np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]])
    return pytest.approx((corners * 160 / [width, height] + [20, 0]).ravel().tolist(), abs=2)


def to_screen_point(explorer, x, y):
    """Return the screen position of the example image's pixel (`x`, `y`)."""
    box = explorer.locator(".lcp-photo").bounding_box()
    return box["x"] + (x + 0.5 - 20) / 160 * box["width"], box["y"] + (y + 0.5) / 160 * box["height"]


def expect_title(explorer):
    return expect(explorer.locator(".lcp-title"))


def get_option(explorer, name):
    return explorer.get_by_role("option", name=name, exact=True)


def test_hover_highlights_attended_cell(open_example):
    explorer = open_example(query="shape")
    explorer.page.mouse.move(*to_screen_point(explorer, 160, 120))
    expect_title(explorer).to_have_text("index tip")
    assert get_highlight_box(explorer, 0) == [160 - 20 * 6, 20 * 1, 180 - 20 * 6, 20 * 2]  # row 1, mirrored column 6
    assert get_highlight_box(explorer, 1) == [60 + 20 * 3, 40 + 10 * 2, 60 + 20 * 4, 40 + 10 * 3]  # row 2, column 3
    for panel, texts in enumerate([["hand100%(50)", "object0%(50)"], ["hand0%(50)", "object100%(50)"]]):
        bars = explorer.locator(".lcp-part-bars").nth(panel)
        expect(bars.locator("[data-part=hand], [data-part=object]")).to_have_text(texts)

    explorer.page.mouse.move(0, 0)
    expect_title(explorer).to_have_text("shape")
    assert get_highlight_box(explorer, 0) == [120, 80, 140, 100]


def test_markup_in_labels_is_escaped(open_example):
    explorer = open_example(label=MARKUP, third_query=MARKUP, query=MARKUP)
    for selector in (".lcp-title", ".lcp-row-title b", ".lcp-panel-name >> nth=1", "[role=option] >> nth=2"):
        expect(explorer.locator(selector)).to_contain_text(MARKUP)
    assert explorer.locator("img").count() == 0
    assert explorer.page.evaluate("window.injected") is None


def test_head_preview_and_pin(open_saved_page):
    explorer = open_saved_page(make_one_hot_explorer(query="wrist"))
    explorer.get_by_role("button", name="head 0").click()
    explorer.get_by_role("button", name="head 1").hover()
    assert get_highlight_box(explorer, 0) == [60, 100, 80, 120]
    explorer.page.mouse.move(0, 0)
    assert get_highlight_box(explorer, 0) == [160, 0, 180, 20]


def test_only_masked_cells_are_hatched(open_saved_page):
    pixels = get_screen_pixels(open_saved_page(make_one_hot_explorer(query="shape")).locator(".lcp-map").first)
    low_pixels, masked_pixels = (pixels[int(len(pixels) * (row + 0.5) / 8), 20:-20] for row in (6, 7))
    assert np.ptp(low_pixels, axis=0).max() < 3 and low_pixels[0, 2] > low_pixels[0, 1] + 30  # a flat purple
    assert np.ptp(masked_pixels, axis=0).min() > 40 and np.ptp(masked_pixels, axis=1).max() < 3  # gray stripes


def test_tap_toggles_pin(open_saved_page):
    explorer = open_saved_page(make_one_hot_explorer(rerun=print))
    explorer.page.touchscreen.tap(*to_screen_point(explorer, 43, 117))
    expect_title(explorer).to_have_text("wrist")
    for expected_title in ("shape", "all queries"):
        get_option(explorer, "shape").tap()
        expect_title(explorer).to_have_text(expected_title)
    assert explorer.get_by_role("button", name="Occluder").count() == 0


def test_worst_case_page_is_under_5_mb(open_saved_page, tmp_path):
    explorer = open_saved_page(make_worst_case_explorer())
    assert (tmp_path / "explorer.html").stat().st_size < 5_000_000
    assert (explorer.get_by_role("option").count(), explorer.locator(".lcp-heads button").count()) == (59, 18)


def test_keyboard_navigation(notebook):
    explorer = notebook.run_cell("(x := make_one_hot_explorer(groups={'joints': {'wrist': 'w', 'index tip': 'i'}}))")
    explorer.page.mouse.click(*to_screen_point(explorer, 40, 120))
    for key, name in [("Right", "index tip"), ("Down", "shape"), ("Up", "wrist"), ("Left", "shape")]:
        explorer.page.keyboard.press(f"Arrow{key}")
        expect_title(explorer).to_have_text(name)
    assert get_highlight_box(explorer, 1) == [80, 70, 100, 80]
    wait_until(lambda: notebook.run(value="x.query") == "wrist")
    explorer.page.keyboard.press("Enter")
    wait_until(lambda: notebook.run(value="x.query") == "shape")
    explorer.page.keyboard.press("Escape")
    expect_title(explorer).to_have_text("all queries")
    wait_until(lambda: notebook.run(value="x.query") is None)


def test_hover_sends_no_kernel_message(notebook):
    explorer = notebook.run_cell("(x := explore(sample, estimator))")
    queries = notebook.run("messages = []; x.comm.on_msg(lambda m: messages.append(m['content']['data']))", "x.queries")
    assert sorted(explorer.get_by_role("option").evaluate_all("all => all.map(o => o.title)")) == sorted(queries)
    canvas_images = explorer.evaluate("""(root) => [...root.querySelectorAll("[role=option]")].map((option) => {
      option.dispatchEvent(new PointerEvent("pointerenter"));
      return [...root.querySelectorAll(".lcp-heads canvas")].map((canvas) => canvas.toDataURL()).join();
    })""")
    assert len(set(canvas_images)) == 59
    explorer.page.mouse.move(*get_center(explorer.locator("[data-point=wrist]")), steps=5)
    expect_title(explorer).to_have_text("wrist")
    explorer.get_by_role("button", name="head 1").hover()
    get_option(explorer, "shape").click()  # messages keep their order, so none can follow this one
    assert [message["state"] for message in wait_until(lambda: notebook.run(value="messages"))] == [{"query": "shape"}]


def test_instances_are_independent_and_linkable(notebook):
    explorers = notebook.run_cell(
        "a, b = make_one_hot_explorer(query='wrist'), make_one_hot_explorer(query='wrist')\n"
        "text = ipywidgets.Text(); ipywidgets.link((b, 'query'), (text, 'value'))\n"
        "ipywidgets.VBox([text, a, b])"
    )
    notebook.page.locator(".widget-text input").fill("index tip")
    expect(explorers.locator(".lcp-title")).to_have_text(["wrist", "index tip"])
    get_option(explorers.first, "shape").click()
    expect(explorers.locator(".lcp-title")).to_have_text(["shape", "index tip"])


def test_models_with_different_layers_share_the_selection(notebook):
    notebook.run(
        "names = 'baseline', 'no-joint-queries'\n"
        "models = {name: make_untrained_estimator(ablations(CLASSROOM)[name], estimator, 96) for name in names}"
    )
    explorer = notebook.run_cell("explore(sample, models)")
    names = [f"region {i}8×8" for i in (1, 2, 3, 4)] + ["context12×12"] + [f"region {i}8×8" for i in (1, 2, 3)]
    expect(explorer.locator(".lcp-panel-name:visible")).to_have_text(names)
    rows = expect(explorer.locator(".lcp-row-title:visible span"))
    get_option(explorer, "thumb tip").hover()
    rows.to_have_text(["thumb tip", "has no query “thumb tip”"])
    get_option(explorer, "box corner 3").hover()
    rows.to_have_text(["box corner 3"] * 2)
    explorer.get_by_role("button", name="hand beside object").click()
    expect(explorer.locator(".lcp-map:visible")).to_have_count(16)


def test_occluder_changes_pose_and_attention_until_removed(notebook):
    explorer = notebook.run_cell("(x := explore(sample, estimator))")
    mouse, button = explorer.page.mouse, explorer.get_by_role("button", name="Occluder", exact=True)
    read_state_script = """(root) => [
      root.querySelector(".lcp-pose").innerHTML, root.querySelector(".lcp-part-bars").textContent,
    ]"""
    unoccluded_state, target = (
        explorer.evaluate(read_state_script),
        get_center(explorer.locator("[data-point='middle base']")),
    )
    button.click()
    mouse.move(*get_center(explorer.locator(".lcp-occluder rect").first))
    mouse.down()
    mouse.move(*target, steps=4)
    mouse.up()
    expect(explorer).to_have_attribute("aria-busy", "false")
    assert get_center(explorer.locator(".lcp-occluder rect").first) == pytest.approx(target, abs=1.5)
    assert float(re.search(r"joints moved ([\d.]+) mm", explorer.locator(".lcp-notes").inner_text())[1]) > 1
    assert all(
        now != before for now, before in zip(explorer.evaluate(read_state_script), unoccluded_state, strict=True)
    )
    button.click()
    expect(explorer.locator(".lcp-notes")).to_be_empty()
    assert explorer.evaluate(read_state_script) == unoccluded_state


def test_occluder_drag_coalesces_updates(notebook, tmp_path):
    gate = tmp_path / "open"
    notebook.run(f"""
import pathlib
runs = []
def rerun_when_released(photo):
    runs.append(x.occluder)
    while len(runs) > 1 and not pathlib.Path({str(gate)!r}).exists():
        time.sleep(0.02)
    return x.predictions
""")
    explorer = notebook.run_cell(
        "x = make_one_hot_explorer(rerun=rerun_when_released); x.occluder = (40, 40, 80, 80); x"
    )
    explorer.page.mouse.move(*to_screen_point(explorer, 60, 60))
    explorer.page.mouse.down()
    explorer.page.mouse.move(*to_screen_point(explorer, 140, 100), steps=20)
    explorer.page.mouse.up()
    gate.touch()
    expect(explorer).to_have_attribute("aria-busy", "false")
    runs = notebook.run(value="runs")
    assert len(runs) == 3  # where it began, the first move and the last
    assert runs[-1] == pytest.approx([120, 80, 160, 120], abs=1)

    explorer.page.keyboard.press("ArrowLeft")  # a step is 3% of the view's 160 px
    explorer.page.keyboard.press("Shift+ArrowDown")
    expect(explorer).to_have_attribute("aria-busy", "false")
    assert notebook.run(value="x.occluder") == pytest.approx(np.add(runs[-1], [-4.8, 0, -4.8, 4.8]).tolist())


def test_rerun_error_is_displayed(notebook):
    explorer = notebook.run_cell("make_one_hot_explorer(rerun=lambda image: 1 / 0)")
    explorer.get_by_role("button", name="Occluder", exact=True).click()
    expect(explorer.locator(".lcp-notes")).to_contain_text("ZeroDivisionError")


def test_slider_curls_finger(notebook):
    image = notebook.run_cell("hand_sliders()", "img")

    def get_green_top():
        red, green, blue = get_screen_pixels(image).transpose(2, 0, 1)
        return np.nonzero(green > np.maximum(red, blue) + 60)[0].min() / len(green)

    straight = wait_until(lambda: image.evaluate("image => image.naturalWidth") and get_green_top())
    slider = notebook.page.locator(".widget-slider", has_text="middle")
    slider.locator(".noUi-handle").drag_to(slider.locator(".widget-readout"))
    wait_until(lambda: get_green_top() > straight + 0.15)  # the middle finger's bones are green


def test_explorer_follows_jupyter_theme(notebook):
    explorer = notebook.run_cell("make_one_hot_explorer()")
    for theme, background_level in [("Dark", 17), ("Light", 255)]:
        notebook.page.evaluate(f"jupyterapp.commands.execute('apputils:change-theme', {{theme: 'JupyterLab {theme}'}})")
        expect(explorer).to_have_css(
            "background-color", f"rgb({background_level}, {background_level}, {background_level})"
        )
        expect(notebook.page.locator("#jupyterlab-splash")).to_have_count(0)
