"""The rotational symmetry group of a custom object: declared, such as "z,x2", or detected from its shape."""

import re
from collections.abc import Sequence

import numpy as np
import trimesh
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial import KDTree

from data_prep.synthetic.objects.catalog import CONTINUOUS_SYMMETRY_ORDER
from lcp_core.errors import InputError
from lcp_core.geometry.camera import make_transform

MAX_GROUP_SIZE = 2 * CONTINUOUS_SYMMETRY_ORDER
CANDIDATE_ORDERS = (CONTINUOUS_SYMMETRY_ORDER, 12, 8, 6, 5, 4, 3, 2)
DETECTED_MAX_DISTANCE, DECLARED_MEAN_DISTANCE = 0.015, 0.04
"""Limits on the distance from the rotated surface to the original, as fractions of the diameter."""


def compute_symmetries(mesh: trimesh.Trimesh, declaration: str | None, name: str) -> Float[ndarray, "symmetry 4 4"]:
    """Return the symmetries of `mesh`, about axes through its centroid. If `declaration` is None, detect them.

    `name` identifies the object in error messages.
    """
    if declaration == "none":
        return np.eye(4)[None]
    points = (trimesh.sample.sample_surface(mesh, 60_000, seed=0)[0] - mesh.centroid) / mesh.scale
    tree = KDTree(points)

    def compute_distances(axis: ndarray, order: float, max_distance: float) -> ndarray:
        rotated_points = points[:1000] @ _make_rotation(axis, order).T
        return tree.query(rotated_points, distance_upper_bound=max_distance)[0].clip(0, max_distance)

    def is_symmetric(axis: ndarray, order: int) -> bool:
        return all(
            compute_distances(axis, order / power, 2 * DETECTED_MAX_DISTANCE).max() < DETECTED_MAX_DISTANCE
            for power in {1, order // 2, order // 9 or 1}
        )

    generators: list[ndarray] = []
    if declaration is None:
        principal_axes = np.linalg.eigh(np.cov(points.T))[1].T
        detections = [
            (next((order for order in CANDIDATE_ORDERS if is_symmetric(axis, order)), 1), axis)
            for axis in (*np.eye(3), *principal_axes)
        ]
        for order, axis in sorted(detections, key=lambda x: -x[0]):
            candidates = ([*generators, _make_rotation(axis, n)] for n in (order, 2) if order % n == 0)
            group_size = len(_generate_group(generators))
            generators = next(
                (x for x in candidates if group_size < len(_generate_group(x)) <= MAX_GROUP_SIZE), generators
            )
    for term in declaration.lower().split(",") if declaration else ():
        if not (match := re.fullmatch(r"([xyz])([2-9]|[12]\d|3[0-6])?", term.strip())):
            raise InputError(
                f"{name}: the symmetry {declaration!r} should be none, or such as z (any rotation), x2 (180°) or z,x2"
            )
        axis, order = np.eye(3)["xyz".index(match[1])], int(match[2] or CONTINUOUS_SYMMETRY_ORDER)
        distance = max(compute_distances(axis, order / power, 0.2).mean() for power in (1, order // 4 or 1))
        if distance > DECLARED_MEAN_DISTANCE:
            raise InputError(f"{name} does not have the symmetry {term}; check the axis in the mesh's own frame")
        generators.append(_make_rotation(axis, order))
    if len(group := _generate_group(generators)) > MAX_GROUP_SIZE:
        raise InputError(f"{name}: the symmetry {declaration} generates more than {MAX_GROUP_SIZE} rotations")
    return np.array([make_transform(R, mesh.centroid - R @ mesh.centroid) for R in group])


def _make_rotation(axis: ndarray, order: float) -> ndarray:
    return trimesh.transformations.rotation_matrix(2 * np.pi / order, axis)[:3, :3]


def _generate_group(generators: Sequence[ndarray]) -> list[ndarray]:
    """Return the products of `generators`, the identity first, truncated to `MAX_GROUP_SIZE` + 1 elements."""
    group = [np.eye(3)]
    for R in group:
        for generator in generators:
            if len(group) <= MAX_GROUP_SIZE and np.abs(np.array(group) - generator @ R).max((1, 2)).min() > 0.06:
                group.append(generator @ R)
    return group
