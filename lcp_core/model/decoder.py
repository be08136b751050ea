"""f(Q, D, F, E_pos) of Eqs. 1-4: the transformer decoder layer, for the context, the hand and the object."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

type AttentionWeights = Float[Tensor, "batch head query cell"]


class Memory(NamedTuple):
    """A feature map, flattened for cross-attention."""

    features: Float[Tensor, "batch cell dim"]
    positional_encoding: Float[Tensor, "cell dim"]
    attention_mask: Bool[Tensor, "batch cell"] | None = None
    """True for the cells that may be attended to."""


def compute_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, need_weights: bool = False
) -> tuple[Tensor, AttentionWeights | None]:
    """Return softmax(q kᵀ / √d) v and, with `need_weights`, the weights, which the fused kernel never forms."""
    # On a CPU the fused kernel's bfloat16 gradient is slower than the plain formula's.
    if not (need_weights or (q.is_cpu and q.dtype == torch.bfloat16 and q.requires_grad)):
        return F.scaled_dot_product_attention(q, k, v, mask), None
    scores = (q * q.shape[-1] ** -0.5) @ k.contiguous().mT
    weights = (scores if mask is None else scores + torch.where(mask, 0, -torch.inf).to(scores.dtype)).softmax(-1)
    return weights @ v, weights


class MultiHeadAttention(nn.Module):
    def __init__(self, dim: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.query, self.key, self.value, self.output_projection = (nn.Linear(dim, dim) for _ in range(4))
        for projection in (self.query, self.key, self.value, self.output_projection):
            nn.init.xavier_uniform_(projection.weight)
            nn.init.zeros_(projection.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Tensor | None = None,
        need_weights: bool = False,
    ) -> tuple[Tensor, AttentionWeights | None]:
        q, k, v = (
            x.unflatten(-1, (self.head_count, -1)).transpose(1, 2)
            for x in (self.query(query), self.key(key), self.value(value))
        )
        mask = None if attention_mask is None else attention_mask[:, None, None]
        attention_output, weights = compute_attention(q, k, v, mask, need_weights)
        return self.output_projection(attention_output.transpose(1, 2).flatten(2)), weights


class DecoderLayer(nn.Module):
    """DETR's layer: self-attention, cross-attention to the image, then a feed-forward network.

    DETR adds Q and E_pos only to the attention's queries and keys. `position_in_values` also adds them to the values,
    so a query receives the positions that it attended to. Small models then train much faster.
    """

    def __init__(
        self, dim: int, head_count: int, feed_forward_dim: int, dropout: float, position_in_values: bool = False
    ) -> None:
        super().__init__()
        self.self_attention = MultiHeadAttention(dim, head_count)
        self.cross_attention = MultiHeadAttention(dim, head_count)
        self.feed_forward = nn.Sequential(nn.Linear(dim, feed_forward_dim), nn.ReLU(), nn.Linear(feed_forward_dim, dim))
        self.norms = nn.ModuleList(nn.LayerNorm(dim) for _ in range(3))
        self.dropout = nn.Dropout(dropout)
        self.position_in_values = position_in_values

    def forward(
        self,
        queries: Float[Tensor, "#batch query dim"],  # Q
        hidden_states: Float[Tensor, "batch query dim"],  # D
        memory: Memory,  # F and E_pos
        need_weights: bool = False,
    ) -> tuple[Float[Tensor, "batch query dim"], AttentionWeights | None]:
        keys = hidden_states + queries
        values = keys if self.position_in_values else hidden_states
        update, _ = self.self_attention(keys, keys, values, None, need_weights)
        hidden_states = self.norms[0](hidden_states + self.dropout(update))

        keys = memory.features + memory.positional_encoding
        values = keys if self.position_in_values else memory.features
        update, weights = self.cross_attention(
            hidden_states + queries, keys, values, memory.attention_mask, need_weights
        )
        hidden_states = self.norms[1](hidden_states + self.dropout(update))

        return self.norms[2](hidden_states + self.dropout(self.feed_forward(hidden_states))), weights
