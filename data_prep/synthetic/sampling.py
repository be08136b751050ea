"""Random draws and vector operations that every stage of the generator uses."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from lcp_core.geometry.camera import MIRROR_X
from lcp_core.hand.joints import Side


def sample_uniform[T](rng: Generator, options: Sequence[T]) -> T:
    """Return one of `options`, each with the same probability."""
    return options[int(rng.integers(len(options)))]


def sample_categorical[T](rng: Generator, probabilities: Mapping[T, float]) -> T:
    """Return a key of `probabilities`, whose values sum to 1."""
    return list(probabilities)[rng.choice(len(probabilities), p=list(probabilities.values()))]


def sample_rotation(rng: Generator, side: Side = "right") -> Float[ndarray, "3 3"]:
    """Return a uniformly random rotation, composed with a reflection if `side` is "left"."""
    return Rotation.random(rng=rng).as_matrix() @ (MIRROR_X if side == "left" else np.eye(3))


def normalize_vectors(vectors: ndarray) -> ndarray:
    """Scale `vectors` to unit length along the last axis."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def make_orthonormal_basis(z: Float[ndarray, " 3"], x_direction: Float[ndarray, " 3"]) -> Float[ndarray, "3 3"]:
    """Return the rotation whose third column is the unit vector `z` and whose first is closest to `x_direction`."""
    x = normalize_vectors(x_direction - z * (x_direction @ z))
    return np.array([x, z[[1, 2, 0]] * x[[2, 0, 1]] - z[[2, 0, 1]] * x[[1, 2, 0]], z]).T
