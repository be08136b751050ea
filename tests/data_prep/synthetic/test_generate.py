import numpy as np

from data_prep import cli
from data_prep.store.store import open_store


def test_default_seeds_differ_between_stores_and_resume(run_cli, tmp_path):
    def generate(name, count, *flags):
        flags = ("--count", count, "--size", 32, "--object", "can", "--out", tmp_path / name, *flags)
        assert run_cli("synthetic", *flags, main=cli.main).status == 0
        return open_store(tmp_path / name)

    train_store, test_store = generate("train", 2), generate("test", 2)
    assert not any(np.array_equal(x.K, y.K) for x in train_store for y in test_store)

    shard_path = train_store.path / "shard-00000.arrow"
    content = shard_path.read_bytes()
    shard_path.unlink()
    generate("train", 2)
    assert shard_path.read_bytes() == content

    extended_store = generate("train", 3)
    repeated_store = generate("repeated", 3, "--seed", train_store.manifest.origin["seed"])
    assert all(np.array_equal(x.image, y.image) for x, y in zip(extended_store, repeated_store, strict=True))
