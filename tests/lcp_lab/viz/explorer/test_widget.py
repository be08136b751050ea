from dataclasses import replace

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from lcp_core.errors import InputError
from lcp_lab.explore import explore
from lcp_lab.viz.explorer import Attention, Explorer, Layer, Prediction
from lcp_lab.viz.explorer.maps import ColorScale, compute_relative_attention
from lcp_lab.viz.explorer.scene import occlude_image
from lcp_lab.viz.sliders import draw_hand, hand_sliders
from tests.explorer_examples import MARKUP, make_one_hot_explorer

UNIFORM_LAYER = Layer("uniform", np.ones((1, 2, 4, 4)), np.eye(3))
MODEL = Prediction({"hand": Attention(["a", "b"], [UNIFORM_LAYER])})
IMAGE = np.zeros((4, 4, 3), np.uint8)


def test_uniform_attention_counts_only_unmasked_cells():
    relative_weights, scale = (
        compute_relative_attention(replace(UNIFORM_LAYER, allowed=np.eye(4, dtype=bool))),
        ColorScale(high=2),
    )
    assert relative_weights.shape == (2, 3, 4, 4) and (relative_weights == np.eye(4)).all()
    assert scale.ticks == ["≤1/4", "1/2", "uniform", "2×", "≥4×"]
    assert scale.quantize(np.array([0, 1, 2, 99])).tolist() == [0, 16, 24, len(scale.colors) - 1]


def test_occlude_image_fills_box_on_a_copy():
    assert np.argwhere(occlude_image(IMAGE, (-9, 1.5, 0.5, 99))[..., 0]).tolist() == [[2, 0], [3, 0]]
    assert not IMAGE.any() and not occlude_image(IMAGE, (-9, -9, -2, -2)).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: replace(UNIFORM_LAYER, weights=np.ones((2, 4, 4))),
            r"heads × queries × height × width, not \(2, 4, 4\)",
        ),
        (lambda: replace(UNIFORM_LAYER, weights=-UNIFORM_LAYER.weights), "after the softmax"),
        (lambda: replace(UNIFORM_LAYER, weights=np.nan * UNIFORM_LAYER.weights), "finite"),
        (lambda: replace(UNIFORM_LAYER, allowed=np.ones((3, 4))), r"\(4, 4\) cells, but `allowed` has \(3, 4\)"),
        (lambda: replace(UNIFORM_LAYER, allowed=np.zeros((4, 4))), "no weight on any allowed cell"),
        (lambda: replace(UNIFORM_LAYER, H_photo_map=np.eye(2)), "3 × 3"),
        (lambda: replace(UNIFORM_LAYER, H_photo_map=np.ones((3, 3))), "invertible"),
        (lambda: Attention(["a"], [UNIFORM_LAYER]), "maps for 2 queries, but 1 are named"),
        (lambda: Prediction({"hand": Attention(["a", "a"], [UNIFORM_LAYER])}), "'a' is used twice"),
        (lambda: replace(MODEL, points_px={"a": (1, 2, 3)}), "two finite numbers"),
        (lambda: replace(MODEL, lines=[("a", "b")]), "unknown point 'a'"),
        (lambda: Explorer(IMAGE, {}), "at least one model"),
        (lambda: Explorer(IMAGE, {"m": MODEL}, parts=np.zeros((2, 2))), r"\(4, 4\) pixels, but `parts` has \(2, 2\)"),
        (lambda: Explorer(IMAGE, {"m": MODEL}, query="c"), "unknown query 'c'; choose from: a, b"),
        (lambda: Explorer(IMAGE, {"m": MODEL}, head=1), "head must lie between 0 and 0"),
        (lambda: Explorer(IMAGE, {"m": MODEL}, layer=1), "layer must lie between 0 and 0"),
        (lambda: Explorer(IMAGE, {"m": MODEL}, model="n"), "unknown model 'n'"),
        (lambda: Explorer(IMAGE, {"m": MODEL}, heads=0), "unknown trait 'heads'"),
        (lambda: Explorer(IMAGE, {"m": MODEL}, occluder=(0, 0, 1, 1)), "needs `rerun`"),
        (lambda: Explorer(IMAGE, {"m": MODEL}, rerun=print, occluder=(2, 2, 1, 1)), "corners X1 Y1 X2 Y2"),
        (lambda: Explorer(IMAGE, {"m": MODEL}).still("c"), "unknown query 'c'"),
        (lambda: explore(IMAGE, "weights.safetensors"), "must be one Estimator"),
        (lambda: draw_hand(np.zeros(48), np.zeros(10)), "pose_rad must be 16 × 3"),
        (lambda: hand_sliders("both"), "unknown side"),
    ],
)
def test_invalid_input_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_still_highlights_attended_cells_with_any_label():
    figure = make_one_hot_explorer(MARKUP, MARKUP).still("index tip")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    _, green, blue, _ = np.array(canvas.buffer_rgba(), int)[::-1].transpose(2, 0, 1)
    highlighted_px = np.argwhere(green > blue + 40)[:, ::-1] + 0.5
    panels = [axes for axes in figure.axes if len(axes.images) == 2]
    for axes, expected in zip(panels, [(50, 30), (130, 65)], strict=True):
        inside = highlighted_px[[axes.bbox.contains(*pixel) for pixel in highlighted_px]]
        assert axes.transData.inverted().transform(inside.mean(0)) + 0.5 == pytest.approx(expected, abs=1.5)
