"""M(θ, β) of Sec. 3.1: a skinned hand in MANO's layout, with any vertex count."""

import hashlib
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy import ndarray
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation
from smplx.lbs import lbs
from torch import Tensor, nn

from lcp_core.geometry.camera import MIRROR_X
from lcp_core.hand.joints import JOINTS_FROM_MANO, MANO_PARENTS, Side

R_RIGHT_SIDE: dict[Side, ndarray] = {"right": np.eye(3), "left": MIRROR_X}
"""Maps a hand of each side to a right hand. Both branches of a two-hand network pose the right hand model."""


class HandMesh(NamedTuple):
    vertices_m: Float[Tensor, "*batch vertex 3"]
    joints_m: Float[Tensor, "*batch 21 3"]


class _ParentIndices:
    """Avoids GPU synchronization: smplx indexes tensors by a slice of the parents, and lists by a single parent."""

    shape = (len(MANO_PARENTS),)

    def __init__(self, device_parents: Tensor) -> None:
        self.device_parents = device_parents

    def __getitem__(self, index: int | slice) -> int | Tensor:
        return self.device_parents[index] if isinstance(index, slice) else MANO_PARENTS[index]


class HandModel(nn.Module):
    """Linear blend skinning. The wrist stays at the origin, so a hand's translation is its wrist position."""

    template_m: Float[Tensor, "vertex 3"]
    shape_dirs_m: Float[Tensor, "vertex 3 10"]
    pose_dirs_m: Float[Tensor, "135 vertex*3"]
    joint_regressor: Float[Tensor, "16 vertex"]
    skin_weights: Float[Tensor, "vertex 16"]
    faces: Int[Tensor, "face 3"]
    tips: Int[Tensor, " 5"]
    """The vertex indices of the fingertips, thumb first."""
    parents: Int[Tensor, " 16"]
    joint_order: Int[Tensor, " 21"]

    def __init__(self, **arrays: Tensor) -> None:
        super().__init__()
        for name, array in arrays.items():
            self.register_buffer(name, array)
        self.register_buffer("parents", torch.tensor(MANO_PARENTS))
        self.register_buffer("joint_order", torch.tensor(JOINTS_FROM_MANO))

    def forward(self, rotations: Float[Tensor, "*b 16 3 3"], shape: Float[Tensor, "*b 10"]) -> HandMesh:
        with torch.autocast(shape.device.type, enabled=False):
            vertices, joints = lbs(
                shape.reshape(-1, 10).float(),
                rotations.reshape(-1, 16, 3, 3).float(),
                self.template_m,
                self.shape_dirs_m,
                self.pose_dirs_m,
                self.joint_regressor,
                _ParentIndices(self.parents),
                self.skin_weights,
                pose2rot=False,
            )
        joints = torch.cat([joints, vertices[:, self.tips]], 1)[:, self.joint_order]
        return HandMesh(*((x - joints[:, :1]).reshape(*shape.shape[:-1], -1, 3) for x in (vertices, joints)))

    def pose(self, pose_rad: ArrayLike, shape: ArrayLike) -> HandMesh:
        """Run `forward` on `pose_rad`, (*batch, 16, 3) axis-angles as in labels and results."""
        rotations = Rotation.from_rotvec(np.array(pose_rad, float)).as_matrix()
        return self(*(self.template_m.new_tensor(x) for x in (rotations, shape)))

    def rest_wrist_m(self, shape: Float[Tensor, " 10"]) -> Float[Tensor, " 3"]:
        """Compute MANO's wrist position for `shape`, in any pose. MANO's `trans` plus this is `translation_m`."""
        return self.joint_regressor[0] @ (self.template_m + self.shape_dirs_m @ shape)

    def regress_joints_m(self, vertices_m: Float[Tensor, "*b vertex 3"]) -> Float[Tensor, "*b 21 3"]:
        """Regress joints from posed `vertices_m`, as Table 10 does. They differ slightly from the skeleton's joints."""
        joints = torch.cat([self.joint_regressor.to(vertices_m) @ vertices_m, vertices_m[..., self.tips, :]], -2)
        return joints[..., self.joint_order, :]

    @property
    def fingerprint(self) -> str:
        """A hash by which stores and weights files identify the model without containing it."""
        return hashlib.sha256(self.template_m.abs().cpu().numpy().tobytes()).hexdigest()[:16]

    def build_mirrored_model(self) -> Self:
        """Build the model of the opposite hand, with outward face normals."""
        signs = self.template_m.new_tensor([-1, 1, 1])
        pose_dirs = self.pose_dirs_m.view(15, 3, 3, -1, 3) * signs.outer(signs)[:, :, None, None] * signs
        mirrored_arrays = {
            "template_m": self.template_m * signs,
            "shape_dirs_m": self.shape_dirs_m * signs[:, None],
            "pose_dirs_m": pose_dirs.view(135, -1),
            "faces": self.faces.flip(1),
        }
        return type(self)(**dict(self.named_buffers()) | mirrored_arrays)

    def subsample_vertices(self, count: int) -> Self:
        """Build a model with the same joints, about `count` vertices and no faces, for a much faster vertex loss."""
        indices = torch.cat([self.tips, torch.linspace(0, len(self.template_m) - 1, count).long()])
        # The rest-pose joints are appended as 16 vertices, which the new regressor selects.
        rows = torch.cat([torch.eye(len(self.template_m))[indices], self.joint_regressor])
        return type(self)(
            template_m=rows @ self.template_m,
            shape_dirs_m=torch.einsum("kv,vcs->kcs", rows, self.shape_dirs_m),
            pose_dirs_m=(rows @ self.pose_dirs_m.view(135, -1, 3)).flatten(1),
            joint_regressor=torch.eye(len(rows))[-16:],
            skin_weights=torch.cat([self.skin_weights[indices], torch.eye(16)]),
            faces=self.faces[:0],
            tips=torch.arange(5),
        )


def rotate_pose(pose_rad: Float[ndarray, "16 3"], R_a_b: Float[ndarray, "3 3"]) -> Float[ndarray, "16 3"]:
    """Convert `pose_rad` from frame b to frame a. If `R_a_b` is a reflection, the result poses the opposite hand."""
    if np.linalg.det(R_a_b) < 0:
        pose_rad, R_a_b = pose_rad * [1, -1, -1], R_a_b @ MIRROR_X
    wrist = Rotation.from_matrix(R_a_b, assume_valid=True) * Rotation.from_rotvec(pose_rad[0].astype(float))
    return np.vstack([wrist.as_rotvec(), pose_rad[1:]])
