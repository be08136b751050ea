import shutil

import numpy as np
import pyarrow as pa
import pytest

from data_prep.store import shards
from data_prep.store.checksums import embed_checksum, verify_checksum
from data_prep.store.store import open_store
from data_prep.synthetic.generate import generate_store
from lcp_core.errors import InputError

SHARD_NAME = "shard-00000.arrow"


@pytest.fixture(scope="module")
def small_store(tmp_path_factory):
    return generate_store(tmp_path_factory.mktemp("small"), 3, seed=5, size_px=32, objects=["can"], workers=1)


def flip_bit(content, offset):
    return content[:offset] + bytes([content[offset] ^ 1 << offset % 8]) + content[offset + 1 :]


def read_rows(path):
    return [shards.encode_sample(shards.read_sample(path, index, None)) for index in range(3)]


def test_checksum_is_crc32_of_content_with_placeholder():
    assert embed_checksum(b"lcp-crc32:????????", b"123456789") == b"lcp-crc32:cbf43926"  # the standard check value
    assert verify_checksum(embed_checksum(b"a lcp-crc32:???????? b")) and not verify_checksum(b"no checksum")


@pytest.mark.parametrize("zero_count", [0, 512], ids=["flipped-bit", "zeros"])
def test_corrupt_shard_is_never_read_as_other_samples(zero_count, small_store, tmp_path):
    content, expected = (small_store.path / SHARD_NAME).read_bytes(), read_rows(small_store.path / SHARD_NAME)
    offsets, error_count = range(0, len(content), 37), 0
    for offset in offsets:
        zeroed_content = (content[:offset] + bytes(zero_count) + content[offset + zero_count :])[: len(content)]
        path = tmp_path / f"{offset}.arrow"
        path.write_bytes(zeroed_content if zero_count else flip_bit(content, offset))
        try:
            assert read_rows(path) == expected
        except InputError as error:
            assert f"{path} is corrupt" in str(error)
            error_count += 1
    assert error_count > 0.98 * len(offsets)


def test_corrupt_image_affects_only_its_row(small_store, tmp_path):
    path = shutil.copytree(small_store.path, tmp_path / "copy") / SHARD_NAME
    content = path.read_bytes()
    image = pa.ipc.open_file(content).get_batch(0)["image"][1].as_py()
    path.write_bytes(flip_bit(content, content.index(image) + len(image) - 10))
    store = open_store(path.parent)
    assert len(list(store.iter_labels())) == 3 and store[0].source == "synthetic/5/0"
    with pytest.raises(InputError, match=r"shard-00000\.arrow is corrupt \(the checksum of row 1"):
        store[1]


def test_corrupt_labels_are_rejected_and_rewritten_by_same_command(small_store, tmp_path):
    path = shutil.copytree(small_store.path, tmp_path / "copy") / SHARD_NAME
    content = path.read_bytes()
    path.write_bytes(flip_bit(content, content.index(np.float64(small_store[0].K[0, 0]).tobytes())))
    store = open_store(path.parent)  # reads no shard
    with pytest.raises(InputError, match=r"shard-00000\.arrow is corrupt \(its checksum"):
        list(store.iter_labels())
    generate_store(path.parent, 3, size_px=32, objects=["can"], workers=1)
    assert path.read_bytes() == content


def test_corrupt_objects_file_is_rejected(small_store, tmp_path):
    path = shutil.copytree(small_store.path, tmp_path / "copy") / "objects.safetensors"
    path.write_bytes(flip_bit(path.read_bytes(), path.stat().st_size // 2))
    with pytest.raises(InputError, match=r"objects\.safetensors is corrupt \(its checksum"):
        len(open_store(path.parent).objects)
