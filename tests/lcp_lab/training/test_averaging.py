import torch

from lcp_lab.training.averaging import WeightAverage


def test_weight_average_follows_recurrence():
    model = torch.nn.Linear(1, 1, bias=False)
    average = WeightAverage(model, 0.5)
    for step, value in ((0, 8.0), (100, 4.0), (101, 2.0)):
        model.weight.data.fill_(value)
        average.update(step)
    assert average.model.weight.item() == ((8 + 4) / 2 + 2) / 2
