"""Linear blend skinning of a `HandModel` in NumPy, without gradients. For a few hands, PyTorch's overhead dominates."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from lcp_core.hand.joints import JOINTS_FROM_MANO, MANO_PARENTS
from lcp_core.hand.model import HandModel

_JOINT_ORDER, _PARENTS = np.array(JOINTS_FROM_MANO), np.array(MANO_PARENTS[1:])


class _SkinningArrays(NamedTuple):
    bases_m: Float[ndarray, "basis 3*point"]
    """The template, the shape blend shapes and any pose blend shapes, each of 16 joints and then the vertices."""
    weights: Float[ndarray, "16 vertex"]
    tips: ndarray


def skin_hand(
    model: HandModel, rotations: Float[ndarray, "*b 16 3 3"], shape: Float[ndarray, "*b 10"], full_mesh: bool = True
) -> tuple[Float[ndarray, "*b vertex 3"], Float[ndarray, "*b 21 3"]]:
    """Return the vertices and joints relative to the wrist. Without `full_mesh`, the vertices are the fingertips."""
    arrays, batch_shape = _build_skinning_arrays(model, full_mesh), shape.shape[:-1]
    R, shape = np.array(rotations, np.float32).reshape(-1, 16, 3, 3), shape.reshape(-1, 10)
    features = [np.ones((len(R), 1)), shape, (R[:, 1:] - np.eye(3)).reshape(-1, 135)]
    coefficients = np.concatenate(features, 1, dtype=np.float32)[:, None, : len(arrays.bases_m)]
    points_m = (coefficients @ arrays.bases_m).reshape(len(R), 3, -1)
    rest_m, joints_m = points_m[..., :16].mT, np.zeros((len(R), 16, 3), np.float32)
    for depth in (1, 2, 3):  # forward kinematics, vectorized over the five fingers
        children, parents = slice(depth, 16, 3), _PARENTS[depth - 1 :: 3]
        R_parents = R[:, parents]
        joints_m[:, children] = joints_m[:, parents] + np.matvec(R_parents, rest_m[:, children] - rest_m[:, parents])
        R[:, children] = R_parents @ R[:, children]
    transforms = np.concatenate([R, (joints_m - np.matvec(R, rest_m))[..., None]], 3)
    blended_transforms = np.ascontiguousarray(transforms.transpose(0, 2, 3, 1)) @ arrays.weights
    vertices_m = (
        np.einsum("bijv,bjv->biv", blended_transforms[:, :, :3], points_m[..., 16:]) + blended_transforms[:, :, 3]
    ).mT
    joints_m = np.concatenate([joints_m, vertices_m[:, arrays.tips]], 1)[:, _JOINT_ORDER]
    return vertices_m.reshape(*batch_shape, -1, 3).astype(float), joints_m.reshape(*batch_shape, 21, 3).astype(float)


@lru_cache(16)
def _build_skinning_arrays(model: HandModel, full_mesh: bool) -> _SkinningArrays:
    buffers = {name: buffer.cpu().numpy() for name, buffer in model.named_buffers()}
    bases_m = np.concatenate([buffers["template_m"][None], buffers["shape_dirs_m"].transpose(2, 0, 1)])
    indices, tips = (slice(None), buffers["tips"]) if full_mesh else (buffers["tips"], np.arange(5))
    bases_m = np.concatenate([buffers["joint_regressor"] @ bases_m, bases_m[:, indices]], 1)
    if buffers["pose_dirs_m"].any():
        pose_bases_m = buffers["pose_dirs_m"].reshape(135, -1, 3)[:, indices]
        bases_m = np.concatenate([bases_m, np.pad(pose_bases_m, ((0, 0), (16, 0), (0, 0)))])
    return _SkinningArrays(bases_m.mT.reshape(len(bases_m), -1), buffers["skin_weights"][indices].T.copy(), tips)
