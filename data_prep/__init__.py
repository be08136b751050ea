"""Data preparation: converts datasets and renders to stores, and stores to training batches."""

lazy from data_prep.crop_config import CropConfig
lazy from data_prep.own import object_from_mesh, write_samples
lazy from data_prep.sample import HandLabel, ObjectLabel, Part, Sample, SampleLabels
lazy from data_prep.store.store import Store, open_store

__all__ = [
    "CropConfig",
    "HandLabel",
    "ObjectLabel",
    "Part",
    "Sample",
    "SampleLabels",
    "Store",
    "object_from_mesh",
    "open_store",
    "write_samples",
]
