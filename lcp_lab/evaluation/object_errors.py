"""Batched ADD and ADD-S for many poses of one object. `lcp_core.metrics` has the reference implementations."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Float
from numba import njit
from numpy import ndarray

from lcp_core import metrics
from lcp_core.objects import RigidObject

LEAF_SIZE = 32
POSE_CHUNK_SIZE = 128
ADD_CHUNK_SIZE = 32
"""Small enough for the point offsets of a chunk to fit in the CPU cache."""
MAX_THREAD_COUNT = 4
"""More threads would only contend for the GIL."""


def compute_object_errors_mm(
    rigid_object: RigidObject, T_predicted: Float[ndarray, "pose 4 4"], T_target: Float[ndarray, "pose 4 4"]
) -> Float[ndarray, " pose"]:
    """Return the ADD of each pose, or the exact ADD-S if `rigid_object` is symmetric."""
    point_count = len(rigid_object.points_m)
    if rigid_object.symmetric:
        T_relative = np.array(np.linalg.solve(T_target, T_predicted), np.float32, order="C")
        return 1000 * _compute_mean_nearest_distances_m(_build_kd_leaves(rigid_object), point_count, T_relative)
    differences, errors_m = (T_predicted - T_target)[:, :3].astype(np.float32), np.empty(len(T_predicted))
    homogeneous_points = np.vstack([rigid_object.points_m.T, np.ones(point_count)], dtype=np.float32)
    for start in range(0, len(differences), ADD_CHUNK_SIZE):
        chunk = slice(start, start + ADD_CHUNK_SIZE)
        offsets_m = differences[chunk] @ homogeneous_points
        errors_m[chunk] = np.sqrt(np.einsum("pan,pan->pn", offsets_m, offsets_m)).mean(1)
    return 1000 * errors_m


def compute_object_error(rigid_object: RigidObject, T_predicted: ndarray, T_target: ndarray) -> tuple[float, bool]:
    """Return the ADD(-S) of one pose in millimeters, and whether it is within the success threshold."""
    error_mm = compute_object_errors_mm(rigid_object, np.asarray(T_predicted)[None], np.asarray(T_target)[None])
    return error_mm.item(), bool(metrics.is_pose_correct(torch.from_numpy(error_mm), rigid_object.diameter_m))


def map_in_threads[Argument, Value](
    function: Callable[[Argument], Value], arguments: Iterable[Argument]
) -> Iterator[Value]:
    """Yield `function` of each of `arguments` in order, using PyTorch's thread count up to `MAX_THREAD_COUNT`."""
    with ThreadPoolExecutor(min(torch.get_num_threads(), MAX_THREAD_COUNT)) as pool:
        yield from pool.map(function, arguments)


@lru_cache(64)
def _build_kd_leaves(rigid_object: RigidObject) -> Float[ndarray, "leaf 3 point"]:
    """Return the leaves of a k-d tree over the model points. The last leaf is padded with copies of its last point."""

    def sort_points(points_m: ndarray) -> ndarray:
        if len(points_m) <= LEAF_SIZE:
            return points_m
        points_m = points_m[points_m[:, np.ptp(points_m, axis=0).argmax()].argsort()]
        split_index = -(-len(points_m) // (2 * LEAF_SIZE)) * LEAF_SIZE
        return np.vstack([sort_points(points_m[:split_index]), sort_points(points_m[split_index:])])

    padding = -len(rigid_object.points_m) % LEAF_SIZE
    points_m = np.pad(sort_points(rigid_object.points_m), ((0, padding), (0, 0)), "edge")
    return np.array(points_m.reshape(-1, LEAF_SIZE, 3).mT, np.float32, order="C")


@njit(cache=True, nogil=True, fastmath=True)
def _compute_mean_nearest_distances_m(leaves: ndarray, point_count: int, poses: ndarray) -> ndarray:
    """Return, for each of `poses`, the mean distance from each transformed point to its nearest neighbor in `leaves`.

    All points of a leaf are queried together, so that the inner loops vectorize.
    """
    leaf_count, size, zero = len(leaves), leaves.shape[2], np.float32(0)
    low, high = np.empty((leaf_count, 3), np.float32), np.empty((leaf_count, 3), np.float32)
    for leaf in range(leaf_count):
        for a in range(3):
            low[leaf, a], high[leaf, a] = leaves[leaf, a].min(), leaves[leaf, a].max()
    queries, min_squared, means = np.empty((3, size), np.float32), np.empty(size, np.float32), np.zeros(len(poses))
    x, y, z = queries[0], queries[1], queries[2]
    for pose_index in range(len(poses)):
        T = poses[pose_index]
        for query_leaf in range(leaf_count):
            for a in range(3):
                for i in range(size):
                    px, py, pz = leaves[query_leaf, 0, i], leaves[query_leaf, 1, i], leaves[query_leaf, 2, i]
                    rotated = T[a, 0] * px + T[a, 1] * py + T[a, 2] * pz
                    queries[a, i] = rotated + T[a, 3]
            nearest_leaf, min_leaf_distance = 0, np.float32(1e38)
            for leaf in range(leaf_count):
                distance = zero
                for a in range(3):
                    distance += (low[leaf, a] + high[leaf, a] - queries[a, 0] - queries[a, size - 1]) ** 2
                if distance < min_leaf_distance:
                    nearest_leaf, min_leaf_distance = leaf, distance
            min_squared.fill(1e38)
            for step in range(leaf_count):
                # XOR visits the nearest leaf first, then its siblings in the tree, which prunes the other leaves.
                leaf = (nearest_leaf ^ step) if (nearest_leaf ^ step) < leaf_count else step
                can_improve = np.int32(0)
                x0, y0, z0 = low[leaf, 0], low[leaf, 1], low[leaf, 2]
                x1, y1, z1 = high[leaf, 0], high[leaf, 1], high[leaf, 2]
                for i in range(size):
                    dx, dy = x[i] - min(max(x[i], x0), x1), y[i] - min(max(y[i], y0), y1)
                    dz = z[i] - min(max(z[i], z0), z1)
                    can_improve |= np.int32(dx * dx + dy * dy + dz * dz < min_squared[i])
                if can_improve:
                    for j in range(size):
                        px, py, pz = leaves[leaf, 0, j], leaves[leaf, 1, j], leaves[leaf, 2, j]
                        for i in range(size):
                            dx, dy, dz = x[i] - px, y[i] - py, z[i] - pz
                            min_squared[i] = min(min_squared[i], dx * dx + dy * dy + dz * dz)
            for i in range(min(size, point_count - query_leaf * size)):
                means[pose_index] += np.sqrt(min_squared[i]) / point_count
    return means
