"""The on-disk dataset format: a manifest, object meshes, and Arrow shards of samples (docs/formats.md)."""

lazy from data_prep.store.store import Manifest, Store, open_store, write_store

__all__ = ["Manifest", "Store", "open_store", "write_store"]
