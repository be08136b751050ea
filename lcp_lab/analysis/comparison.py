"""Qualitative comparison of methods with the ground truth, as in the paper's Figure 4."""

import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from matplotlib.figure import Figure
lazy import plotly.graph_objects as go

from data_prep.sample import Sample
from lcp_core import metrics
from lcp_core.errors import InputError
from lcp_core.hand.joints import WRIST
from lcp_lab.analysis.grasp_set import GraspSet, get_single_hand
from lcp_lab.evaluation.object_errors import compute_object_error
from lcp_lab.evaluation.predictions import Predictions
from lcp_lab.inference.estimator import Estimator
from lcp_lab.viz.image_grid import ImageTile, plot_image_grid
from lcp_lab.viz.meshes import HAND_RGB, Mesh
from lcp_lab.viz.overlay import crop_around_meshes, draw_overlay
from lcp_lab.viz.scene import plot_scene, render_orbit_views

type PredictionSource = Estimator | Predictions | str | os.PathLike

TILE_SIZE_PX = 256
METHOD_RGB = ((230, 159, 0), (0, 114, 178), (0, 158, 115), (204, 121, 167), (213, 94, 0))
TARGET_RGB = (190, 190, 190)


def select_most_occluded(grasps: GraspSet, count: int) -> GraspSet:
    """Select `count` samples by their labels alone: each object's most occluded one, then its second, and so on."""
    ranked_samples, count_by_object = [], dict.fromkeys(grasps.objects, 0)
    for sample in sorted(grasps.samples, key=grasps.compute_occlusion, reverse=True):
        assert sample.object is not None
        count_by_object[sample.object.name] += 1
        ranked_samples.append((count_by_object[sample.object.name], sample))
    return replace(grasps, samples=[sample for _, sample in sorted(ranked_samples, key=lambda pair: pair[0])[:count]])


class Comparison:
    """Draws the predictions of several `methods` for `grasps`. A method is an estimator, predictions or an NPZ path.

    Each hand is translated to the ground-truth wrist, as in MPJPE, because the paper's network predicts no
    translation. Object poses are drawn as predicted.
    """

    def __init__(self, grasps: GraspSet, methods: Mapping[str, PredictionSource]) -> None:
        self.grasps = grasps
        self.predictions = {name: self._load_predictions(name, source) for name, source in methods.items()}

    def _load_predictions(self, name: str, source: PredictionSource) -> Predictions:
        match source:
            case Estimator():
                predictions = Predictions.of(source, self.grasps)
            case Predictions():
                predictions = source
            case _:
                predictions, name = Predictions.load(source), f"{name} ({source})"
        if missing_names := [key for key in ("vertices_cam_m", "faces") if key not in predictions.arrays]:
            raise InputError(f"{name} lacks {', '.join(missing_names)}")
        if not np.isin([sample.source for sample in self.grasps.samples], predictions.source).any():
            raise InputError(
                f"{name} has no row for any of the samples: its first source is {str(predictions.source[0])!r}, "
                f"and the first sample is {self.grasps.samples[0].source!r}"
            )
        return predictions

    def get_meshes_and_caption(self, method: str, sample: Sample) -> tuple[list[Mesh], str]:
        """Return the meshes that `method` predicts for `sample`, and a caption with their errors."""
        predictions, (side, label) = self.predictions[method], get_single_hand(sample)
        assert sample.object is not None and predictions.vertices_cam_m is not None and predictions.faces is not None
        indices = np.flatnonzero(predictions.source == sample.source)
        if not len(indices):
            return [], "no prediction"
        index = indices[0]
        joints_m = predictions.joints_cam_m[index]
        vertices_cam_m = predictions.vertices_cam_m[index] - joints_m[WRIST] + label.joints_cam_m[WRIST]
        faces = predictions.faces if predictions.faces.ndim == 2 else predictions.faces[index]
        meshes = [Mesh(f"{side} hand", vertices_cam_m, faces, HAND_RGB)]
        caption = f"hand {metrics.mpjpe_mm(torch.tensor(joints_m), torch.tensor(label.joints_cam_m)):.0f} mm"
        if predictions.T_cam_obj is None or not np.isfinite(T_cam_obj := predictions.T_cam_obj[index]).all():
            return meshes, f"{caption}, no object"
        error_mm, _ = compute_object_error(self.grasps.objects[sample.object.name], T_cam_obj, sample.object.T_cam_obj)
        meshes.append(self.grasps.build_object_mesh(sample.object.name, T_cam_obj))
        return meshes, f"{caption}, object {error_mm:.0f} mm"

    def plot_grid(self) -> Figure:
        """Plot a row per sample and a column per method, with a camera view and a side view from a shared viewpoint."""
        rows = []
        for sample in self.grasps.samples:
            target_meshes = self.grasps.build_target_meshes(sample)
            image, K = crop_around_meshes(sample.image, sample.K, target_meshes, TILE_SIZE_PX)
            row = [ImageTile(image, f"{self.grasps.compute_occlusion(sample):.0%} occluded")]
            columns = [self.get_meshes_and_caption(method, sample) for method in self.predictions]
            for meshes, caption in [*columns, (target_meshes, "")]:
                side_view = render_orbit_views(meshes, [90], TILE_SIZE_PX, reference_meshes=target_meshes)
                row.append(ImageTile(np.hstack([draw_overlay(image, K, meshes), side_view]), caption))
            rows.append(row)
        return plot_image_grid(rows, ["input", *self.predictions, "ground truth"])

    def plot_3d(self, index: int = 0) -> go.Figure:
        """Plot sample `index` in 3D, with a color per method. The legend toggles each mesh."""
        sample = self.grasps.samples[index]
        groups = [("ground truth", TARGET_RGB, self.grasps.build_target_meshes(sample))] + [
            (method, METHOD_RGB[method_index % len(METHOD_RGB)], self.get_meshes_and_caption(method, sample)[0])
            for method_index, method in enumerate(self.predictions)
        ]
        return plot_scene(
            [mesh._replace(name=f"{name}: {mesh.name}", rgb=rgb) for name, rgb, meshes in groups for mesh in meshes]
        )
