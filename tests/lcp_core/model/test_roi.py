import torch
import torchvision

from lcp_core.model.roi import compute_box_mask, roi_align


def test_roi_align_matches_torchvision():
    features = torch.randn(4, 5, 12, 16, generator=torch.Generator().manual_seed(0))
    # Inside the map, across its border, outside it, and smaller than a cell.
    boxes = torch.tensor([[2.3, 1.1, 9.7, 10.2], [-4, -3, 7, 15], [20, 20, 30, 31], [5, 5, 5.5, 5.1]])
    expected = torchvision.ops.roi_align(features, list(boxes[:, None]), 7, sampling_ratio=2, aligned=True)
    torch.testing.assert_close(roi_align(features, boxes, 7), expected, atol=1e-5, rtol=0)


def test_box_mask_selects_overlapped_cells():
    mask = compute_box_mask(torch.tensor([[0.5, 1.0, 2.1, 2.0], [9, -9, 12, -5]]), 3, 4).view(2, 3, 4).int()
    assert mask[0].tolist() == [[0, 0, 0, 0], [1, 1, 1, 0], [0, 0, 0, 0]]
    assert mask[1].nonzero().tolist() == [[0, 3]]
