import inspect
import os
from pathlib import Path

import platformdirs

from lcp_lab.inference.runtime import cache, openvino, trace, winograd
from lcp_lab.inference.runtime.trace import FlatOutputNetwork


def test_model_fingerprint_changes_with_a_weight_or_setting(untrained_weights):
    model = FlatOutputNetwork(untrained_weights["cfm"].model).model
    original = cache.compute_model_fingerprint(model)
    assert cache.compute_model_fingerprint(model) == original
    model.branches["object"].queries.embedding[0, 0] += 1e-3
    with_new_weight = cache.compute_model_fingerprint(model)
    model.branches["object"].masking = "product"
    assert len({original, with_new_weight, cache.compute_model_fingerprint(model)}) == 3


def test_source_fingerprint_covers_all_layers_and_compiler_passes(untrained_weights):
    layer_types = {type(module) for weights in untrained_weights.values() for module in weights.model.modules()}
    sources = [openvino, trace, winograd, *(cls for cls in layer_types if cls.__module__.startswith("lcp_"))]
    assert {Path(inspect.getfile(source)) for source in sources} <= set(cache.list_source_files())


def test_cache_directory_precedence(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert cache.get_blob_path("key") == tmp_path / "cache/compiled/key.blob"
    monkeypatch.delenv("LCP_CACHE")
    assert cache.get_cache_directory() == tmp_path / "xdg/lcp"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache.get_cache_directory() == platformdirs.user_cache_path("lcp", appauthor=False)


def test_cache_evicts_least_recently_used(monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 250)
    for timestamp, key in enumerate("ab"):
        cache.write_blob(key, bytes(100))
        os.utime(cache.get_blob_path(key), (timestamp, timestamp))
    cache.read_blob("a")
    cache.write_blob("c", bytes(100))
    assert [cache.read_blob(key) for key in "abc"] == [bytes(100), None, bytes(100)]


def test_unwritable_cache_is_ignored(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LCP_CACHE", str(tmp_path / "file"))
    cache.write_blob("key", b"content")
    assert cache.read_blob("key") is None
