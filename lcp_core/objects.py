"""A known rigid object: its mesh, model points, 21 box keypoints and symmetries."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray
lazy from scipy.spatial.distance import pdist

# Each keypoint's position along x, y and z: 0 is the box's minimum, 1 its midpoint and 2 its maximum.
_CORNERS = ("000", "200", "020", "220", "002", "202", "022", "222")
_EDGES = ("010", "210", "120", "100", "012", "212", "122", "102", "021", "001", "221", "201")
_CODES = (*_CORNERS, *_EDGES, "111")
_GRID = np.array([[int(digit) for digit in code] for code in _CODES])

KEYPOINT_NAMES = (*(f"box corner {i}" for i in range(8)), *(f"box edge {i}" for i in range(12)), "box centre")
BOX_EDGES = tuple((a, b) for a, b in combinations(range(8), 2) if (_GRID[a] != _GRID[b]).sum() == 1)

MIRRORED_KEYPOINTS = np.array([_CODES.index(f"{2 - int(code[0])}{code[1:]}") for code in _CODES])
"""The index of each keypoint's reflection in the box's x plane. This permutation makes a mirrored box right-handed."""


@dataclass(frozen=True, eq=False)
class RigidObject:
    name: str
    vertices_m: Float[ndarray, "vertex 3"]
    faces: Int[ndarray, "face 3"]
    points_m: Float[ndarray, "point 3"]
    """Uniform surface samples, for ADD and ADD-S."""
    symmetries: Float[ndarray, "symmetry 4 4"]
    """The rigid transforms under which the object is invariant, the identity first."""
    box_m: Float[ndarray, "2 3"] | None = None
    """The minimum and maximum corner of the keypoints' box, if it is not the bounding box of the vertices."""
    declared_symmetric: bool = False
    """Whether a benchmark scores it by ADD-S without specifying its symmetries."""

    @cached_property
    def keypoints_m(self) -> Float[ndarray, "21 3"]:
        """The bounding box's 8 corners, 12 edge midpoints and center (Sec. 3.3)."""
        low, high = (self.vertices_m.min(0), self.vertices_m.max(0)) if self.box_m is None else self.box_m
        return low + _GRID / 2 * (high - low)

    @cached_property
    def extreme_vertices_m(self) -> Float[ndarray, "n 3"]:
        """A subset of the convex hull's vertices, sufficient to compute the object's 2D box."""
        directions = np.random.default_rng(0).normal(size=(400, 3))
        return self.vertices_m[np.unique([(self.vertices_m @ direction).argmax() for direction in directions])]

    @property
    def diameter_m(self) -> float:
        """The box's diagonal, which the methods in the paper's comparisons use as the diameter."""
        return float(np.linalg.norm(self.keypoints_m[7] - self.keypoints_m[0]))

    @cached_property
    def true_diameter_m(self) -> float:
        """The maximum distance between two model points, as in BOP. It is shorter than `diameter_m`, so stricter."""
        return float(pdist(self.points_m).max())

    @property
    def symmetric(self) -> bool:
        return self.declared_symmetric or len(self.symmetries) > 1


def serialize_objects(objects: Mapping[str, RigidObject]) -> dict[str, ndarray]:
    """Flatten `objects` to arrays named `objects/NAME/FIELD`, the layout of stores and weights files."""
    return {
        f"objects/{name}/{field.name}": np.array(value, order="C")
        for name, rigid_object in objects.items()
        for field in fields(rigid_object)[1:]
        if (value := getattr(rigid_object, field.name)) is not field.default
    }


def deserialize_objects(arrays: Mapping[str, ndarray]) -> dict[str, RigidObject]:
    fields_by_object: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, array in arrays.items():
        if key.startswith("objects/"):
            name, _, field = key.removeprefix("objects/").rpartition("/")
            fields_by_object[name][field] = array if array.ndim else array.item()
    return {name: RigidObject(name, **fields_by_object[name]) for name in sorted(fields_by_object)}
