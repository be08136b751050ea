"""Block diagrams of the network."""

from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

HAND_COLOR, OBJECT_COLOR, SHARED_COLOR = "#cfe3ff", "#ffe3ad", "#d3efd0"
DEFAULT_COLOR, LINE_COLOR = "#eeeeee", "#333333"

type Point = tuple[float, float]


class _Node:
    def __init__(self, axes: Axes, center: Point, size: Point, text: str, color: str | None = DEFAULT_COLOR) -> None:
        (self.x, self.y), (self.width, self.height) = center, size
        if color:
            corner = self.x - self.width / 2, self.y - self.height / 2
            axes.add_patch(
                FancyBboxPatch(corner, *size, "round,pad=0,rounding_size=0.08", fc=color, ec=LINE_COLOR, lw=0.8)
            )
        axes.text(*center, text, ha="center", va="center", fontsize=9.5, color=LINE_COLOR, linespacing=1.35)

    def get_left(self, y: float | None = None) -> Point:
        return self.x - self.width / 2, self.y if y is None else y

    def get_right(self, y: float | None = None) -> Point:
        return self.x + self.width / 2, self.y if y is None else y

    def get_port_toward(self, y: float) -> Point:
        """Return the midpoint of the top or the bottom edge, whichever is nearer to `y`."""
        return self.x, self.y + self.height / 2 * (1 if y > self.y else -1)


def _draw_arrow(axes: Axes, *points: Point) -> None:
    axes.plot(*zip(*points[:-1], strict=True), color=LINE_COLOR, linewidth=1, solid_joinstyle="round")
    style = {"arrowstyle": "-|>", "color": LINE_COLOR, "linewidth": 1, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", points[-1], points[-2], arrowprops=style)


def _make_canvas(width: float, height: float) -> tuple[Figure, Axes]:
    """Return a figure and its axes, in which a unit is an inch and y = 0 is the center."""
    figure = Figure(figsize=(width, height), facecolor="white")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(-height / 2, height / 2), frame_on=False)
    axes.set(xticks=[], yticks=[])
    return figure, axes


def plot_architecture() -> Figure:
    """Plot the network of Eqs. 1-4, with the paper's sizes."""
    figure, axes = _make_canvas(11.6, 4.3)
    image = _Node(axes, (0.55, 0), (0.9, 0.7), "photo\n256 × 256", None)
    backbone = _Node(axes, (1.85, 0), (1.1, 0.7), "backbone\nand FPN", SHARED_COLOR)
    features = _Node(axes, (3.15, 0), (0.9, 0.7), "$F$\n64 × 64")
    context = _Node(axes, (5.6, 0), (1.5, 2.1), "", SHARED_COLOR)
    axes.text(5.6, 0, "context layer $f_c$\none set of weights", ha="center", va="center", fontsize=9.5, weight="bold")
    _draw_arrow(axes, image.get_right(), backbone.get_left())
    _draw_arrow(axes, backbone.get_right(), features.get_left())
    rows = (
        (1, HAND_COLOR, "hand", "h", "38 hand queries", "all of $F$", "16 rotations,\nshape, 2D joints", "hand\nmodel"),
        (-1, OBJECT_COLOR, "object", "o", "21 object queries", r"$F \odot M^o$", "21 box\nkeypoints", "PnP"),
    )
    for y_sign, color, name, superscript, queries, memory, outputs, solver in rows:
        y, equation = 0.78 * y_sign, 1 if y_sign > 0 else 2
        source = _Node(axes, (4.02, 1.02 * y_sign), (1.3, 0.5), f"$Q^{superscript}$\n{queries}", color)
        _draw_arrow(axes, source.get_right(0.92 * y_sign), context.get_left(0.92 * y_sign))
        _draw_arrow(axes, features.get_right(0.22 * y_sign), context.get_left(0.22 * y_sign))
        axes.text(4.2, 0.4 * y_sign, memory, ha="center", va="center", fontsize=9.5, color=LINE_COLOR)
        axes.text(5.6, y, f"Eq. {equation}", ha="center", va="center", fontsize=9.5, color=LINE_COLOR)
        layers = _Node(axes, (7.65, y), (1.4, 0.7), f"3 {name} layers $f_{superscript}$\nEq. {equation + 2}", color)
        region = _Node(
            axes, (7.65, 1.75 * y_sign), (2.2, 0.5), f"$F^{superscript}$: ROIAlign in the {name} box\n32 × 32", color
        )
        heads = _Node(axes, (9.4, y), (1.35, 0.7), f"FFNs\n{outputs}", color)
        solver_node = _Node(axes, (10.95, y), (0.9, 0.7), solver)
        _draw_arrow(axes, context.get_right(y), layers.get_left())
        axes.text(6.63, y + 0.17, f"$D_c^{superscript}$", ha="center", va="center", fontsize=10, color=LINE_COLOR)
        _draw_arrow(axes, features.get_port_toward(y), (features.x, region.y), region.get_left())
        _draw_arrow(axes, region.get_port_toward(0), layers.get_port_toward(region.y))
        for previous_node, next_node in pairwise((layers, heads, solver_node)):
            _draw_arrow(axes, previous_node.get_right(), next_node.get_left())
        result = _Node(axes, (10.95, 1.75 * y_sign), (1, 0.4), "3D hand" if y_sign > 0 else "object pose", None)
        _draw_arrow(axes, solver_node.get_port_toward(result.y), result.get_port_toward(0))
    return figure


def plot_customized_feature_maps() -> Figure:
    """Plot the two-stream backbone of Sec. 3.4, and its three variants of the context map (Table 4)."""
    figure, axes = _make_canvas(11.6, 3.1)
    image = _Node(axes, (0.45, 0), (0.6, 0.5), "photo", None)
    first_stage = _Node(axes, (1.6, 0), (1.0, 1.9), "stem and\nstage 1\n(shared)", SHARED_COLOR)
    last_stage = _Node(axes, (4.5, 0), (0.9, 1.9), "stage 4\n(shared)", SHARED_COLOR)
    _draw_arrow(axes, image.get_right(), first_stage.get_left())
    variants = (
        "$F^c$ = 1 × 1 convolution of the two, stacked\nlcp-cfm: the paper's choice",
        "$F^c = F^h_{raw} + F^o_{raw}$\ncfm-sum",
        "no $F^c$: each branch reads its own map\ncfm-separate",
    )
    frame = _Node(axes, (9.75, -0.05), (3.5, 2.75), "", "white")
    axes.text(frame.x, 1.13, "the context layer reads one of", ha="center", va="center", fontsize=9.5, weight="bold")
    for index, variant in enumerate(variants):
        _Node(axes, (frame.x, 0.58 - 0.76 * index), (3.25, 0.62), variant, DEFAULT_COLOR if index else SHARED_COLOR)
    for y_sign, color, name in ((1, HAND_COLOR, "hand"), (-1, OBJECT_COLOR, "object")):
        y = 0.62 * y_sign
        middle_stages = _Node(axes, (3.08, y), (1.25, 0.6), f"{name}'s\nstages 2 and 3", color)
        fpn = _Node(axes, (5.75, y), (0.9, 0.6), f"{name}'s\nFPN", color)
        raw = _Node(axes, (7.0, y), (0.8, 0.6), f"$F^{name[0]}_{{raw}}$", color)
        for source, end in (
            (first_stage, middle_stages),
            (middle_stages, last_stage),
            (last_stage, fpn),
            (fpn, raw),
            (raw, frame),
        ):
            _draw_arrow(axes, source.get_right(y), end.get_left(y))
        _draw_arrow(
            axes,
            middle_stages.get_port_toward(2 * y),
            (middle_stages.x, 1.2 * y_sign),
            (fpn.x, 1.2 * y_sign),
            fpn.get_port_toward(2 * y),
        )
        output = _Node(axes, (raw.x, 1.38 * y_sign), (1, 0.26), f"to the {name} layers", None)
        _draw_arrow(axes, raw.get_port_toward(2 * y), output.get_port_toward(0))
    return figure
