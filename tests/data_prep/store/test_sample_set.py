from dataclasses import replace

import pytest

from data_prep.own import write_samples
from data_prep.store.sample_set import SampleSet
from data_prep.store.store import open_store


@pytest.mark.parametrize(
    ("origin", "limit", "expected_count"),
    [
        ({"seed": 1}, None, 60),
        ({"seed": 1, "size_px": 64}, 12, 12),
        ({"seed": 3}, None, 0),
        ({"seed": 1, "task": "classroom"}, None, 0),
        ({"seed": 2, "task": "your-object"}, None, 200),
    ],
)
def test_synthetic_overlap_follows_task_seed_and_index(origin, limit, expected_count, store):
    samples = SampleSet({"general/1": 60}) | SampleSet({"general/1": 9, "wild/2": 1000})
    test_store = open_store(store.path)
    test_store.manifest = replace(store.manifest, origin={"kind": "synthetic"} | origin)
    assert samples.count_overlap(test_store, limit) == expected_count


def test_custom_overlap_follows_images_and_not_names(store, tmp_path):
    def write_renamed(name, indices):
        samples = (replace(store[index], source=f"{row}.jpg") for row, index in enumerate(indices))
        return write_samples(tmp_path / name, samples, store.objects.values())

    samples, test_store = (
        SampleSet.from_stores([write_renamed("train", [0, 1, 2])]),
        write_renamed("test", [3, 4, 0, 1]),
    )
    assert [samples.count_overlap(test_store, limit) for limit in (2, 3, None)] == [0, 1, 2]


def test_dataset_overlap_follows_sources_and_labels(store):
    train_store, test_store = open_store(store.path), open_store(store.path)
    train_store.manifest = replace(store.manifest, origin={"kind": "dexycb", "setup": "s0"}, count=50)
    test_store.manifest = replace(store.manifest, origin={"kind": "dexycb", "setup": "s1"})
    assert SampleSet.from_stores([train_store]).count_overlap(test_store) == 50
