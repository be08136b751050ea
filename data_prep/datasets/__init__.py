"""Converters from the official DexYCB, HO3D and InterHand2.6M downloads to stores (docs/datasets.md)."""

lazy from data_prep.datasets.dexycb import plan_dexycb
lazy from data_prep.datasets.ho3d import plan_ho3d
lazy from data_prep.datasets.interhand import plan_interhand
lazy from data_prep.datasets.prepare import DatasetFrame, DatasetPlan, format_preparation_report, prepare_dataset

__all__ = [
    "DatasetFrame",
    "DatasetPlan",
    "format_preparation_report",
    "plan_dexycb",
    "plan_ho3d",
    "plan_interhand",
    "prepare_dataset",
]
