"""Data loading and augmentation for training. Two paths lead from a store to a `Batch`:

    crop path:  CropDataset  -> RawBatch   -> PhotometricAugmenter.augment_batch -> Batch
    echo path:  PatchDataset -> PatchBatch -> EchoBuffer.sample_batch            -> Batch

The crop path crops in the loader's workers. The echo path crops on the training device, several times per sample.
"""

lazy from data_prep.loading.batch import Batch, RawBatch
lazy from data_prep.loading.config import Augmentation
lazy from data_prep.loading.crop_dataset import CropDataset, TwoHandCropDataset
lazy from data_prep.loading.echo_buffer import EchoBuffer
lazy from data_prep.loading.mixture import StreamMixture
lazy from data_prep.loading.patch_dataset import PatchBatch, PatchDataset
lazy from data_prep.loading.photometric import PhotometricAugmenter
lazy from data_prep.loading.sampler import StepSampler

__all__ = [
    "Augmentation",
    "Batch",
    "CropDataset",
    "EchoBuffer",
    "PatchBatch",
    "PatchDataset",
    "PhotometricAugmenter",
    "RawBatch",
    "StepSampler",
    "StreamMixture",
    "TwoHandCropDataset",
]
