"""The explorer's current view as a Matplotlib figure, for viewers without JavaScript."""

import cv2
import numpy as np
from jaxtyping import UInt8
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from matplotlib.patheffects import withStroke
from numpy import ndarray

from lcp_core.geometry.boxes import Box, get_box_corners
from lcp_core.geometry.camera import make_intrinsics
from lcp_lab.viz.explorer.inputs import Layer, Prediction
from lcp_lab.viz.explorer.maps import HEATMAP_OPACITY, PART_COLORS, QuantizedMaps
from lcp_lab.viz.explorer.scene import CAPTION, ExplorerScene, occlude_image
from lcp_lab.viz.parts import PART_NAMES

RESOLUTION_PX = 384
IMAGE_IN, PANEL_IN, GAP_IN, BARS_IN, TITLES_IN, LEGEND_IN = 3.3, 1.6, 0.1, 0.62, 0.48, 1.0
MUTED_COLOR = "#5f6670"


@rc_context({"text.parse_math": False, "font.size": 8.5})  # labels are plain text
def plot_static_view(
    scene: ExplorerScene, query: str | None, head: int | None, pose_model: str, all_branches: bool
) -> Figure:
    """Plot the maps of `query` and `head`, where None is the mean, and the pose of the model `pose_model`."""
    query_branch = scene.branch_by_query[query] if query else next(iter(scene.branch_by_query.values()))
    rows = [
        (label, model, name, branch)
        for label, model in scene.models.items()
        for name, branch in model.branches.items()
        if all_branches or name == query_branch
    ]
    row_in = TITLES_IN + PANEL_IN + (0 if scene.parts is None else BARS_IN)
    width = IMAGE_IN + 3 * GAP_IN + max(len(branch.layers) for *_, branch in rows) * (PANEL_IN + GAP_IN)
    height = max(len(rows) * row_in, TITLES_IN + IMAGE_IN + LEGEND_IN) + 0.35
    figure = Figure(figsize=(width, height))

    def add_axes(left: float, top: float, width_in: float, height_in: float) -> Axes:
        axes = figure.add_axes((left / width, 1 - (top + height_in) / height, width_in / width, height_in / height))
        axes.set_axis_off()
        return axes

    def add_text(left: float, top: float, text: str, size: float, color: str = "black", weight: str = "normal") -> None:
        x, y = left / width, 1 - top / height
        figure.text(x, y, text, va="top", size=size, color=color, weight=weight, parse_math=False)

    image = scene.image if scene.occluder_px is None else occlude_image(scene.image, scene.occluder_px)
    gray = cv2.cvtColor(_resample_view(image, scene.map_view_px), cv2.COLOR_RGB2GRAY)
    add_text(GAP_IN, 0.12, query or "all queries", 13, weight="bold")
    axes = add_axes(GAP_IN, TITLES_IN, IMAGE_IN, IMAGE_IN)
    _show_image(axes, _resample_view(image, scene.image_view_px), scene.image_view_px)
    _draw_occluder(axes, scene)
    _draw_pose(axes, scene, scene.models[pose_model], query_branch)
    _draw_marker(axes, scene.models[pose_model], query, 11)
    head_label = "mean of heads" if head is None else f"head {head}"
    add_text(
        GAP_IN,
        TITLES_IN + IMAGE_IN + 0.06,
        f"Maps: {head_label}." + (f" Pose: {pose_model}." if pose_model else ""),
        8,
        MUTED_COLOR,
    )
    _draw_legend(add_axes(GAP_IN + 0.15, TITLES_IN + IMAGE_IN + 0.3, IMAGE_IN - 0.3, 0.12), scene)
    bars_caption = "" if scene.parts is None else "Bars: fraction of the weight; tick and brackets: if uniform. "
    add_text(GAP_IN, height - 0.22, bars_caption + CAPTION, 7.5, MUTED_COLOR)

    for row, (label, model, name, branch) in enumerate(rows):
        left, top, row_query = IMAGE_IN + 3 * GAP_IN, row * row_in, query if name == query_branch else None
        add_text(
            left,
            top + 0.1,
            " · ".join(filter(None, [label, row_query or f"mean of the {name} queries", model.note])),
            9.5,
        )
        if row_query and row_query not in branch.queries:
            add_text(left, top + TITLES_IN, "This model has no such query.", 9, MUTED_COLOR)
            continue
        for column, layer in enumerate(branch.layers):
            x = left + column * (PANEL_IN + GAP_IN)
            add_text(x, top + TITLES_IN - 0.16, layer.name, 8.5, MUTED_COLOR)
            if head is not None and head >= len(layer.weights):
                add_text(x, top + TITLES_IN, "no such head", 9, MUTED_COLOR)
                continue
            maps = QuantizedMaps.from_layer(layer, scene.scale, scene.parts)
            map_index = -1 if head is None else head, list(branch.queries).index(row_query) if row_query else -1
            axes = add_axes(x, top + TITLES_IN, PANEL_IN, PANEL_IN)
            _draw_heatmap(axes, scene, gray, layer, maps.levels[map_index])
            _draw_marker(axes, model, row_query, 7)
            if maps.percent is not None and maps.uniform_percent is not None:
                axes = add_axes(x, top + TITLES_IN + PANEL_IN + 0.04, PANEL_IN, BARS_IN - 0.04)
                _draw_part_bars(axes, maps.percent[map_index], maps.uniform_percent)
    return figure


def _warp_to_view(image: ndarray, H_photo_image: ndarray, view_px: Box, flags: int) -> ndarray:
    step = (view_px[2] - view_px[0]) / RESOLUTION_PX
    H_image_view = np.linalg.inv(H_photo_image) @ make_intrinsics(step, step, *(view_px[:2] + step / 2))
    return cv2.warpPerspective(image, H_image_view, (RESOLUTION_PX,) * 2, flags=flags | cv2.WARP_INVERSE_MAP)


def _resample_view(image: UInt8[ndarray, "h w 3"], view_px: Box) -> UInt8[ndarray, "size size 3"]:
    scale = min(1, RESOLUTION_PX / (view_px[2] - view_px[0]))
    downscaled_image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return _warp_to_view(
        downscaled_image, make_intrinsics(1 / scale, 1 / scale, *[(1 / scale - 1) / 2] * 2), view_px, cv2.INTER_LINEAR
    )


def _show_image(axes: Axes, image: ndarray, view_px: Box, zorder: int = 0) -> None:
    x1, y1, x2, y2 = view_px
    axes.imshow(image, "gray", vmin=0, vmax=255, extent=(x1, x2, y2, y1), zorder=zorder)
    axes.set_autoscale_on(False)


def _draw_heatmap(
    axes: Axes, scene: ExplorerScene, gray: ndarray, layer: Layer, levels: UInt8[ndarray, "height width"]
) -> None:
    cells = np.dstack([scene.scale.colors[levels], np.uint8(255) * layer.attention_mask])
    heatmap = _warp_to_view(cells, np.asarray(layer.H_photo_map), scene.map_view_px, cv2.INTER_NEAREST)
    heatmap[..., :3] = HEATMAP_OPACITY * heatmap[..., :3] + (1 - HEATMAP_OPACITY) * gray[..., None]
    _show_image(axes, gray, scene.map_view_px)
    axes.add_patch(Polygon(layer.corners_px, fill=False, hatch="/////", edgecolor="#ffffff80", linewidth=0, zorder=1))
    _show_image(axes, heatmap, scene.map_view_px, zorder=2)  # opaque, so the hatching shows on masked cells only
    axes.add_patch(Polygon(layer.corners_px, fill=False, edgecolor="white", linewidth=0.8, zorder=3))
    _draw_occluder(axes, scene)


def _draw_occluder(axes: Axes, scene: ExplorerScene) -> None:
    if scene.occluder_px is not None:
        corners_px = get_box_corners(np.array(scene.occluder_px))
        axes.add_patch(Polygon(corners_px, fill=False, edgecolor="white", linestyle=":", linewidth=0.8, zorder=3))


def _draw_pose(axes: Axes, scene: ExplorerScene, model: Prediction, branch: str) -> None:
    def get_scale(point: str) -> float:
        return 1 if scene.branch_by_query.get(point, branch) == branch else 0.6

    for start, end in model.lines:
        axes.plot(
            *np.transpose([model.points_px[start], model.points_px[end]]),
            color=scene.get_point_color(end),
            lw=1.6 * get_scale(end) ** 2,
        )
    for name, point in model.points_px.items():
        axes.plot(
            *np.asarray(point), "o", color=scene.get_point_color(name), ms=4.5 * get_scale(name), mec="#111", mew=0.6
        )


def _draw_marker(axes: Axes, model: Prediction, query: str | None, size: float) -> None:
    if query and query in model.points_px:
        outline_effects = [withStroke(linewidth=2.8, foreground="#111")]
        axes.plot(
            *np.asarray(model.points_px[query]),
            "o",
            ms=size,
            mfc="none",
            mec="w",
            path_effects=outline_effects,
            zorder=4,
        )


def _draw_part_bars(axes: Axes, percent: ndarray, uniform_percent: ndarray) -> None:
    positions = np.arange(len(PART_NAMES))
    axes.barh(positions, 100, 0.88, color="#f1f2f4")
    axes.barh(positions, percent, 0.88, color=PART_COLORS, alpha=0.5)
    axes.vlines(uniform_percent, positions + 0.14, positions + 0.44, "black", linewidth=1.2)
    for position, name in enumerate(PART_NAMES):
        axes.text(2, position, name, va="center", size=7)
        axes.text(80, position, f"{percent[position]}%", va="center", ha="right", size=7)
        axes.text(99, position, f"({uniform_percent[position]})", va="center", ha="right", size=7, color=MUTED_COLOR)
    axes.set(xlim=(0, 100), ylim=(len(positions) - 0.5, -0.5))


def _draw_legend(axes: Axes, scene: ExplorerScene) -> None:
    ticks = scene.scale.ticks
    blended_colors = (HEATMAP_OPACITY * scene.scale.colors + (1 - HEATMAP_OPACITY) * 128).astype(np.uint8)
    axes.imshow(blended_colors[None], extent=(0, len(ticks) - 1, 0, 1), aspect="auto")
    axes.axvline(-scene.scale.low, color="white")
    for position, tick in enumerate(ticks):
        axes.text(
            position, -0.3, tick, ha="center", va="top", size=7.5, weight="bold" if tick == "uniform" else "normal"
        )
    axes.text(
        0,
        -2.2,
        "Weight on a cell. Hatched: masked." + ("" if scene.occluder_px is None else " Dotted: occluder."),
        va="top",
        size=7.5,
        color=MUTED_COLOR,
    )
