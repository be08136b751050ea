import torch

from lcp_lab.training.optimizers import Muon


def test_muon_matches_torch_muon():
    torch.manual_seed(0)
    actual = [torch.randn(shape, requires_grad=True) for shape in [(16, 48), (16, 48), (40, 16)]]
    expected, initial = ([matrix.detach().clone().requires_grad_() for matrix in actual] for _ in range(2))
    reference = torch.optim.Muon(expected, lr=0.1, weight_decay=0.05, adjust_lr_fn="match_rms_adamw")
    optimizer = Muon(actual, 0.1, 0.05, torch.float32)
    for _ in range(3):
        for matrix, expected_matrix in zip(actual, expected, strict=True):
            matrix.grad = torch.randn_like(matrix)
            expected_matrix.grad = matrix.grad.clone()
        optimizer.step()
        reference.step()
    for matrix, expected_matrix, initial_matrix in zip(actual, expected, initial, strict=True):
        assert (matrix - expected_matrix).norm() < 0.03 * (expected_matrix - initial_matrix).norm()  # it uses bfloat16
