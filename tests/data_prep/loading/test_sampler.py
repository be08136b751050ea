from data_prep.loading import StepSampler


def test_sampler_visits_each_sample_once_per_epoch_when_split_or_resumed():
    batches = list(StepSampler(10, 4, range(5), seed=0))
    assert sorted(key for batch in batches for key in batch) == [(epoch, i) for epoch in (0, 1) for i in range(10)]
    assert list(StepSampler(10, 4, range(3, 5), seed=0)) == batches[3:]
    samplers = [StepSampler(10, 4, range(5), seed=0, micro_batch_count=2, rank=rank, world_size=2) for rank in (0, 1)]
    assert [first + second for first, second in zip(*samplers, strict=True)] == batches
