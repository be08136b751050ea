from tests.backends import empty_cache, small_store, untrained_weights  # noqa: F401
