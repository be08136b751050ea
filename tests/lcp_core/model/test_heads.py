import torch

from lcp_core.model.heads import convert_6d_to_matrix


def test_6d_offsets_give_rotations_and_zero_gives_identity():
    R = convert_6d_to_matrix(
        torch.cat([torch.zeros(1, 6), torch.randn(9, 6, generator=torch.Generator().manual_seed(0))])
    )
    torch.testing.assert_close(R @ R.mT, R[:1].expand(10, 3, 3))
    torch.testing.assert_close(R.det(), torch.ones(10))
    torch.testing.assert_close(R[0], torch.eye(3))
