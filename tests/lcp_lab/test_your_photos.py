"""`PhotoEditor`: its upload button and boxes, operated through Chromium in JupyterLab."""

import os

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from data_prep.synthetic.tasks.general import render_general_sample
from lcp_core.errors import InputError
from lcp_lab.your_photos import PhotoEditor
from tests.live_notebook import CHROMIUM, NO_CHROMIUM, get_center, launch_chromium, open_live_notebook, take_screenshot

expect.set_options(timeout=30_000)
SETUP = "from lcp_lab import Estimator; from lcp_lab.your_photos import PhotoEditor; estimator = Estimator.load()"


@pytest.fixture(scope="module")
def sample():
    renders = (render_general_sample(1234, index, 320) for index in range(99))
    return next(
        render
        for render in renders
        if render.object and render.object.held and sum(x.visible.sum() for x in render.hands.values()) > 14
    )


@pytest.mark.skipif(CHROMIUM is None and not os.environ.get("CI"), reason=NO_CHROMIUM)
def test_upload_photo_and_edit_boxes(sample, tmp_path):
    (side,), opposite_side = sample.hands, {"left": "right", "right": "left"}
    large = Image.fromarray(np.pad(sample.image, ((0, 0), (0, 160), (0, 0)), "edge")).resize((2400, 1600))
    exif = Image.Exif()
    exif[0x0112] = 6
    large.transpose(Image.Transpose.ROTATE_90).save(photo := tmp_path / "rotated.tif", exif=exif)
    assert photo.stat().st_size > 10 * 2**20  # over the server's message size limit

    with launch_chromium() as browser, open_live_notebook(browser) as notebook:
        notebook.run(SETUP)
        root, page = notebook.run_cell("(editor := PhotoEditor(estimator))", ".lcp-boxes"), notebook.page
        status, hands = root.get_by_role("status"), root.locator(".lcp-box[data-kind=hand]")

        def evaluate_when_idle(value):
            expect(root).to_have_attribute("aria-busy", "false")
            return notebook.run(value=value)

        def to_screen_point(x, y):
            frame = root.locator("img").bounding_box()
            return frame["x"] + (x + 0.5) / 2400 * frame["width"], frame["y"] + (y + 0.5) / 1600 * frame["height"]

        def drag_pointer(start, end):
            page.mouse.move(*start)
            page.mouse.down()
            page.mouse.move(*end, steps=3)
            page.mouse.up()

        with page.expect_file_chooser() as chooser:
            root.get_by_role("button", name="Upload a photo").click()
        chooser.value.set_files(photo)
        expect(status).to_contain_text(f"{side} wrist")
        expect(hands).to_have_count(1)
        detected_box_px = evaluate_when_idle("editor.boxes[0]['box_px']")
        first_px = notebook.run(value="editor.result.hands[0].joints_px.tolist()")
        assert get_center(hands) == pytest.approx(
            to_screen_point(*np.reshape(detected_box_px, (2, 2)).mean(0)), abs=1.5
        )

        drag_pointer(to_screen_point(1800, 400), to_screen_point(2300, 1000))  # a second hand, on the background
        assert evaluate_when_idle("editor.boxes[1]['box_px']") == pytest.approx([1800, 400, 2300, 1000], abs=5)
        drag_pointer(to_screen_point(2000, 700), to_screen_point(1950, 900))
        drag_pointer(get_center(hands.nth(1).locator(".lcp-se")), to_screen_point(2350, 1400))
        assert evaluate_when_idle("editor.boxes[1]['box_px']") == pytest.approx([1750, 600, 2350, 1400], abs=12)
        assert notebook.run(value="len(editor.result.hands)") == 2
        assert notebook.run(value="editor.result.hands[0].joints_px.tolist()") == first_px
        hands.nth(1).focus()
        page.keyboard.press("ArrowLeft")
        assert evaluate_when_idle("editor.boxes[1]['box_px'][0]") == pytest.approx(1750 - 24, abs=5)
        page.keyboard.press("Delete")
        assert evaluate_when_idle("len(editor.result.hands)") == 1

        hands.get_by_title("Swap the side").click()
        assert evaluate_when_idle("editor.result.hands[0].side") == opposite_side[side]
        root.get_by_role("button", name="Find again").click()
        assert evaluate_when_idle("editor.result.hands[0].side") == side
        root.get_by_label("Object", exact=True).select_option(sample.object.name)
        assert evaluate_when_idle("editor.result.object.name") == sample.object.name
        take_screenshot(root).save(tmp_path / "editor.png")
        root.locator("[data-kind=object]").get_by_title("Remove").click()
        expect(status).to_contain_text(f"the {sample.object.name} is absent")
        root.get_by_role("button", name="Box the object").click()
        assert evaluate_when_idle("[box['kind'] for box in editor.boxes]") == ["hand", "object"]

        name = "<b>cut ✋.tif"
        truncated_file = {"name": name, "mimeType": "image/tiff", "buffer": photo.read_bytes()[:9999]}
        root.locator("input[type=file]").set_input_files(truncated_file)
        expect(status).to_contain_text(f"{name} is corrupt")
        assert evaluate_when_idle("editor.result.image.shape") == [1600, 2400, 3] and notebook.page_errors == []


def test_invalid_box_is_reverted_and_load_resets_intrinsics(estimator, sample):
    editor = PhotoEditor(estimator, sample.image, K=sample.K, hand_length_m=0.2)
    boxes, result = editor.boxes, editor.result
    assert result.to_json() == estimator(sample.image, K=sample.K, hand_length_m=0.2).to_json()
    editor.boxes = [{"kind": "hand", "box_px": [400, 0, 500, 90]}]
    assert "outside the 320 × 320 image" in editor.status and editor.boxes == boxes and editor.result is result
    assert editor.still().size == (320, 320)
    editor.load(np.zeros((240, 320, 3), np.uint8))
    assert (editor.boxes, editor.status) == ([], "no hand; focal length 320 px, guessed")


def test_weights_without_detection_are_rejected(paper_estimator):
    with pytest.raises(InputError, match="LCP"):
        PhotoEditor(paper_estimator)
