"""The prediction heads of Sec. 3.3: feed-forward networks that regress a pose from one layer's hidden states."""

from typing import Literal

import roma
import torch
from jaxtyping import Float
from torch import Tensor, nn

from lcp_core.hand.joints import JOINT_NAMES, ROTATION_NAMES
from lcp_core.objects import KEYPOINT_NAMES

type RotationForm = Literal["6d", "axis-angle"]

HAND_QUERIES = (*(f"{name} rotation" for name in ROTATION_NAMES), "shape", *JOINT_NAMES)
OBJECT_QUERIES = KEYPOINT_NAMES


class FFN(nn.Module):
    """Three linear layers, with a separate output layer for each query.

    With D_0 = 0 all queries start with nearly the same hidden state, so a shared output layer would give them all the
    same prediction. It runs in float32, because bfloat16 cannot resolve a coordinate to one pixel.
    """

    def __init__(self, dim: int, query_count: int, output_dim: int) -> None:
        super().__init__()
        self.hidden_layers = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim), nn.ReLU())
        self.weight = nn.Parameter(0.01 * torch.randn(query_count, output_dim, dim))
        self.bias = nn.Parameter(torch.zeros(query_count, output_dim))

    def forward(self, hidden_states: Float[Tensor, "batch query dim"]) -> Float[Tensor, "batch query output_dim"]:
        return (self.hidden_layers(hidden_states)[:, :, None] * self.weight).sum(-1) + self.bias


def convert_6d_to_matrix(offset: Float[Tensor, "*b 6"]) -> Float[Tensor, "*b 3 3"]:
    """Apply Gram-Schmidt (Zhou et al., 2019) to the first two columns of the identity plus `offset`."""
    columns = offset.unflatten(-1, (2, 3)) + torch.eye(2, 3, device=offset.device)
    return roma.special_gramschmidt(columns.mT, epsilon=1e-12)


class HandHead(nn.Module):
    """Regresses θ from 16 queries, β from one and, with `joints_2d`, the 2D joints from 21."""

    def __init__(self, dim: int, rotation: RotationForm = "6d", joints_2d: bool = True) -> None:
        super().__init__()
        self.to_matrix = convert_6d_to_matrix if rotation == "6d" else roma.rotvec_to_rotmat
        self.rotation, self.shape = FFN(dim, 16, 6 if rotation == "6d" else 3), FFN(dim, 1, 10)
        self.points = FFN(dim, 21, 2) if joints_2d else None

    def forward(self, hidden_states: Float[Tensor, "batch query dim"]) -> dict[str, Tensor]:
        outputs = {
            "rotations": self.to_matrix(self.rotation(hidden_states[:, :16])),
            "shape": self.shape(hidden_states[:, 16:17])[:, 0],
        }
        return outputs | ({"points": self.points(hidden_states[:, 17:])} if self.points else {})


class ObjectHead(nn.Module):
    """Regresses one box keypoint from each of 21 queries. They are unbounded, since some lie outside the 2D box."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.points = FFN(dim, 21, 2)

    def forward(self, hidden_states: Float[Tensor, "batch 21 dim"]) -> dict[str, Tensor]:
        return {"points": self.points(hidden_states)}
