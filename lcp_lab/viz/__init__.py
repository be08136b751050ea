"""Visualization: overlays, 3D views, attention maps, plots and Jupyter widgets. It takes arrays and runs no network."""

lazy from lcp_lab.viz.attention import AttentionFigureRow, AttentionHeatmap, plot_attention_figure
lazy from lcp_lab.viz.curves import plot_training_curves
lazy from lcp_lab.viz.diagrams import plot_architecture, plot_customized_feature_maps
lazy from lcp_lab.viz.image_grid import ImageTile, plot_image_grid
lazy from lcp_lab.viz.meshes import HAND_RGB, OBJECT_RGB, RGB_BY_SIDE, Mesh, draw_meshes
lazy from lcp_lab.viz.overlay import crop_around_meshes, draw_overlay
lazy from lcp_lab.viz.parts import PART_NAMES, compute_part_coverage, compute_part_fractions
lazy from lcp_lab.viz.scene import plot_scene, render_orbit_views
lazy from lcp_lab.viz.sliders import draw_hand, hand_sliders

__all__ = [
    "HAND_RGB",
    "OBJECT_RGB",
    "PART_NAMES",
    "RGB_BY_SIDE",
    "AttentionFigureRow",
    "AttentionHeatmap",
    "ImageTile",
    "Mesh",
    "compute_part_coverage",
    "compute_part_fractions",
    "crop_around_meshes",
    "draw_hand",
    "draw_meshes",
    "draw_overlay",
    "hand_sliders",
    "plot_architecture",
    "plot_attention_figure",
    "plot_customized_feature_maps",
    "plot_image_grid",
    "plot_scene",
    "plot_training_curves",
    "render_orbit_views",
]
