import pytest
import torch
from torch import nn

from lcp_core.model.decoder import MultiHeadAttention


@pytest.mark.parametrize("need_weights", [False, True])
def test_attention_matches_pytorch(need_weights):
    torch.manual_seed(0)
    attention, reference = MultiHeadAttention(16, 4), nn.MultiheadAttention(16, 4, batch_first=True)
    reference.in_proj_weight.data = torch.cat([attention.query.weight, attention.key.weight, attention.value.weight])
    reference.out_proj.load_state_dict(attention.output_projection.state_dict())
    query, key, value = torch.randn(2, 5, 16), torch.randn(2, 9, 16), torch.randn(2, 9, 16)
    attention_mask = torch.rand(2, 9) > 0.4
    output, weights = attention(query, key, value, attention_mask, need_weights)
    expected_output, expected_weights = reference(query, key, value, ~attention_mask, average_attn_weights=False)
    torch.testing.assert_close(output, expected_output)
    torch.testing.assert_close(weights, expected_weights if need_weights else None)
