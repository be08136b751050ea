"""Replace the geometric primitive that a weights file has for an object with the user's mesh of that object."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_prep.own import object_from_mesh
from lcp_core.errors import InputError, require_choice
from lcp_core.objects import RigidObject
from lcp_lab.inference.weights.io import Weights

SIZE_TOLERANCE = 0.03
"""The maximum difference between a side of the mesh's box and of the object's, as a fraction of its diameter."""


def replace_object_mesh(weights: Weights, name: str, file: str | os.PathLike) -> Weights:
    """Return `weights` with the mesh in `file` as object `name`. The mesh is translated into the object's box."""
    require_choice("object", name, weights.objects)
    rigid_object, mesh = weights.objects[name], object_from_mesh(name, Path(file))
    box_m, mesh_box_m = rigid_object.keypoints_m[[0, 7]], mesh.keypoints_m[[0, 7]]
    size_m, mesh_size_m = np.ptp(box_m, axis=0), np.ptp(mesh_box_m, axis=0)
    if np.abs(size_m - mesh_size_m).max() > SIZE_TOLERANCE * rigid_object.diameter_m:
        expected, actual = (" × ".join(f"{side:.3g}" for side in size) for size in (size_m, mesh_size_m))
        raise InputError(f"{file} measures {actual}, and {name} {expected} m: give its mesh in meters, on its axes")
    offset_m = box_m.mean(0) - mesh_box_m.mean(0)
    rigid_object = replace(
        rigid_object,
        vertices_m=mesh.vertices_m + offset_m,
        faces=mesh.faces,
        points_m=mesh.points_m + offset_m,
        box_m=box_m,
    )
    return _replace_object(weights, name, rigid_object)


def _replace_object(weights: Weights, name: str, rigid_object: RigidObject) -> Weights:
    """Replace the object in `realtime_weights` too, since video is tracked with those."""
    if weights.realtime_weights and name in weights.realtime_weights.objects:
        weights = replace(weights, realtime_weights=_replace_object(weights.realtime_weights, name, rigid_object))
    return replace(weights, objects=weights.objects | {name: rigid_object})
