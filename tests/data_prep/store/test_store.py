import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from data_prep.io import files
from data_prep.store.store import open_store, write_store
from data_prep.synthetic.generate import generate_store
from data_prep.synthetic.tasks.general import render_general_sample
from lcp_core.errors import InputError

render_small_sample = partial(render_general_sample, 5, size_px=32, objects=("can",))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


@pytest.fixture
def write_small_store(store):
    return lambda path, make_sample=render_small_sample, count=7, **options: write_store(
        path, replace(store.manifest, count=count, shard_size=2), store.objects, make_sample, **options
    )


def test_sample_round_trip(store):
    expected, actual = render_general_sample(77, 199), store[-1]
    assert actual.source == expected.source and actual.hands.keys() == expected.hands.keys()
    assert np.abs(actual.image.astype(int) - expected.image).mean() < 4  # JPEG compression error
    np.testing.assert_array_equal(actual.parts, expected.parts)
    np.testing.assert_array_equal(actual.K, expected.K)
    for side, hand in expected.hands.items():
        for name, array in vars(hand).items():
            stored_value = getattr(actual.hands[side], name)
            assert stored_value is None if array is None else stored_value == pytest.approx(array, abs=1e-6)
    with pytest.raises(IndexError):
        store[200]


def test_bytes_do_not_depend_on_worker_count(tmp_path, write_small_store):
    serial, parallel = write_small_store(tmp_path / "one"), write_small_store(tmp_path / "two", workers=2)
    assert read_files(serial.path) == read_files(parallel.path)


def test_interrupted_store_is_rejected_then_resumed(tmp_path, write_small_store):
    def render_or_interrupt(index):
        if index == 5:
            raise KeyboardInterrupt
        return render_small_sample(index)

    with pytest.raises(KeyboardInterrupt):
        write_small_store(tmp_path / "a", render_or_interrupt)
    with pytest.raises(InputError, match="2 of 4 shards are missing"):
        open_store(tmp_path / "a")
    rendered_indices = []
    write_small_store(tmp_path / "a", lambda index: rendered_indices.append(index) or render_small_sample(index))
    assert rendered_indices == [4, 5, 6]
    assert read_files(tmp_path / "a") == read_files(write_small_store(tmp_path / "b").path)


def test_larger_count_extends_store_atomically(tmp_path, write_small_store):
    write_small_store(tmp_path / "a", count=3)
    with pytest.raises(ZeroDivisionError):
        write_small_store(tmp_path / "a", lambda index: 1 / (index - 6) and render_small_sample(index))
    assert [sample.source for sample in open_store(tmp_path / "a")] == [f"synthetic/5/{i}" for i in range(3)]
    assert read_files(write_small_store(tmp_path / "a").path) == read_files(write_small_store(tmp_path / "b").path)


def test_existing_data_is_not_overwritten(tmp_path, store):
    before = read_files(store.path)
    with pytest.raises(InputError, match="seed was 77, now 78"):
        generate_store(store.path, 200, seed=78)
    with pytest.raises(InputError, match="count was 200, now 10"):
        generate_store(store.path, 10, seed=77)
    assert read_files(store.path) == before
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match="not a store"):
        generate_store(tmp_path, 1)
    with files.lock_directory(tmp_path / "locked"), pytest.raises(InputError, match="another process"):
        generate_store(tmp_path / "locked", 1)


@pytest.mark.parametrize("name", ["manifest.json", "objects.safetensors", "shard-00000.arrow"])
@pytest.mark.parametrize("byte_count", [0, 60])
def test_truncated_file_error_names_file(tmp_path, store, name, byte_count):
    copy = shutil.copytree(store.path, tmp_path / "copy")
    (copy / name).write_bytes((copy / name).read_bytes()[:byte_count])
    with pytest.raises(InputError, match=name):
        open_store(copy)[0], open_store(copy).objects


def test_newer_format_is_rejected(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer release"):
        open_store(tmp_path)
