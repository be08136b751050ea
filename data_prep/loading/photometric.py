"""Photometric augmentation for both loading paths, on the training device: color jitter, noise, blur and JPEG."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from numpy import ndarray
from numpy.random import Generator
from scipy.fft import dct
from torch import Tensor, nn

from data_prep.loading.batch import Batch, RawBatch, to_float_tensor
from data_prep.loading.batch_random import BatchRandom, PresampledRandom
from data_prep.loading.config import Augmentation
from lcp_core.geometry.camera import compute_look_at_rotation
from lcp_core.model.roi import compute_cell_centers

TABLE_SIZE = 4096
"""The number of precomputed color transforms, and of blur kernels, from which each sample selects one."""
KERNEL_SIZE_PX, MIN_KERNEL_WEIGHT = 9, 1e-3
RANDOM_VALUE_COUNT = 16
"""An upper bound on the random values that `augment_batch` consumes per sample."""
CPU_CHUNK_PIXELS = 2**18
"""On a CPU, `augment_batch` works on chunks of this size, which stay in the cache: 2 to 3 times as fast."""
LUMA_WEIGHTS = (0.299, 0.587, 0.114)

_RGB_TO_GRAY = np.tile(LUMA_WEIGHTS, (3, 1))
_RGB_TO_YCBCR = np.array([LUMA_WEIGHTS, [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])
_R_HUE_RGB = compute_look_at_rotation(np.ones(3))  # a hue shift is a rotation about the gray axis

type Images = Float[Tensor, "batch 3 size size"]


class PhotometricAugmenter(nn.Module):
    """Applies `augmentation` to crops of `size_px`, in a camera's order: illumination, sensor, lens, compression."""

    color_transforms: Float[Tensor, "table 3 5"]
    blur_kernels: Float[Tensor, "table height width"]
    dct_basis: Float[Tensor, "8 8"]
    jpeg_quantization_steps: Float[Tensor, "3 1 1 8 8"]
    ycbcr_transforms: Float[Tensor, "2 3 3"]
    """From RGB, and back."""

    def __init__(self, augmentation: Augmentation, size_px: int) -> None:
        super().__init__()
        self.augmentation, self.size_px, rng = augmentation, size_px, np.random.default_rng(0)
        luma_steps = 1 + 0.5 * np.add.outer(np.arange(8), np.arange(8))
        for name, table in {
            "color_transforms": [sample_color_transform(augmentation, rng) for _ in range(TABLE_SIZE)],
            "blur_kernels": _trim_kernels([sample_blur_kernel(augmentation, rng) for _ in range(TABLE_SIZE)]),
            "dct_basis": dct(np.eye(8), norm="ortho"),
            "jpeg_quantization_steps": np.reshape([luma_steps, luma_steps**2, luma_steps**2], (3, 1, 1, 8, 8)),
            "ycbcr_transforms": [_RGB_TO_YCBCR, np.linalg.inv(_RGB_TO_YCBCR)],
        }.items():
            self.register_buffer(name, to_float_tensor(np.array(table)))

    def sample_noise(self) -> Float[Tensor, "3 size size"]:
        """Draw the `noise` argument of `augment_batch` from torch's generator."""
        return torch.randn(3, self.size_px, self.size_px, device=self.dct_basis.device)

    def augment_batch(self, raw_batch: RawBatch, noise: Float[Tensor, "3 size size"] | None = None) -> Batch:
        """Move the loader's `raw_batch` to this module's device and augment it. All its samples share `noise`."""
        device, noise = self.dct_basis.device, self.sample_noise() if noise is None else noise
        random_values, raw_batch = raw_batch.random_values.cpu(), raw_batch.to(device)
        chunk_size = max(1, CPU_CHUNK_PIXELS // self.size_px**2) if device.type == "cpu" else len(random_values)
        chunks = []
        for pixels, values in zip(raw_batch.images.split(chunk_size), random_values.split(chunk_size), strict=True):
            images, random = pixels.permute(0, 3, 1, 2).contiguous().float().div_(255), PresampledRandom(values, noise)
            chunks.append(self(images, random, sample_image_bounds(self.augmentation, random)))
        return Batch(torch.cat(chunks) if len(chunks) > 1 else chunks[0], raw_batch.boxes_px, raw_batch.targets)

    def forward(
        self, images: Images, random: BatchRandom, bounds: Float[Tensor, "batch 2 2"], background: Images | None = None
    ) -> Images:
        """Augment RGB `images` with values from 0 to 1. Stages whose settings are 0 are skipped.

        Args:
            bounds: From `sample_image_bounds`. The result is black outside them.
            background: A composited image's background, which supplies a shadow pattern with natural image statistics.
                Without it, `illumination_std` is not applied.
        """
        augmentation, degradation_probability = self.augmentation, self.augmentation.degradation_probability
        illumination_std = 0 if background is None else augmentation.illumination_std
        if background is not None and illumination_std:
            images = images * (illumination_std * self._sample_log_illumination(background, random)).exp()
        transforms = self.color_transforms[random.randint(TABLE_SIZE)]
        images = _mix_channels(transforms[..., :3], images).add_(transforms[..., 3, None, None])
        if illumination_std:
            gamma = (illumination_std * random.normal(1, 1, 1)).exp()
            images = images.clamp(1e-4, 1) ** gamma * (-2 * illumination_std * random.uniform(0, 1, 1, 1, 1) ** 6).exp()
        else:
            images.clamp_(0, 1)
        if degradation_probability:
            is_gray = random.bernoulli(degradation_probability / 5, 1, 1, 1)
            images.lerp_(images.mean(1, keepdim=True), is_gray.float())
        if augmentation.low_light_probability:
            is_dark = random.bernoulli(augmentation.low_light_probability, 1, 1, 1)
            images.mul_(torch.where(is_dark, random.uniform(1 / 6, 1 / 2, 1, 1, 1), 1))

        if augmentation.noise_std:
            # Noise is added both before the blur, as in a small image that is upscaled, and after it.
            noise_std, noise = transforms[..., 4, None, None], random.sample_pixel_noise(self.size_px)
            images = self._apply_blur(images.add_(noise_std * noise), random)
            images.add_((noise_std * noise.flip(3)).mul_(0.4))
        else:
            images = self._apply_blur(images, random)
        if degradation_probability:
            rows, row_random = random.sample_subset(degradation_probability)
            images[rows] = self._apply_jpeg(images[rows], row_random)
            images.mul_(compute_bounds_mask(bounds, self.size_px)[:, None].float())
        return images.clamp_(0, 1).contiguous(memory_format=torch.channels_last)

    def _sample_log_illumination(self, background: Images, random: BatchRandom) -> Float[Tensor, "batch 1 size size"]:
        """Sample a smooth field, plus the luminance of `background` rotated by 180° as a shadow pattern."""
        shadows = (background - background.mean((2, 3), keepdim=True)).mean(1, keepdim=True).flip(2, 3)
        field = F.interpolate(random.normal(1, 4, 4), self.size_px, mode="bilinear")
        return field * random.uniform(0, 1.3, 1, 1, 1) ** 2 + 6 * random.uniform(0, 1, 1, 1, 1) ** 4 * shadows

    def _apply_blur(self, images: Images, random: BatchRandom) -> Images:
        if self.blur_kernels.shape[-1] == 1:
            return images
        kernels = self.blur_kernels[random.randint(TABLE_SIZE)].repeat_interleave(3, 0)[:, None]
        planes = F.pad(images, [kernels.shape[-1] // 2] * 4, "replicate").flatten(0, 1)[None]
        return F.conv2d(planes, kernels, groups=len(kernels)).reshape(images.shape)

    def _apply_jpeg(self, images: Images, random: BatchRandom) -> Images:
        """Quantize the DCT of each 8 × 8 block of `images`, with larger steps for high frequencies and for chroma."""
        ycbcr = _mix_channels(self.ycbcr_transforms[:1], images)
        blocks = ycbcr.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).transpose(3, 4)
        steps = self.jpeg_quantization_steps * random.uniform(0.01, 0.07, 1, 1, 1, 1, 1)
        coefficients = ((blocks @ self.dct_basis).mT @ self.dct_basis / steps).round() * steps
        blocks = (coefficients @ self.dct_basis.T).mT @ self.dct_basis.T
        return _mix_channels(self.ycbcr_transforms[1:], blocks.transpose(3, 4).reshape(images.shape))


def sample_color_transform(augmentation: Augmentation, rng: Generator) -> Float[ndarray, "3 5"]:
    """Sample a 3 × 3 color matrix, followed by a column of offsets and a column of noise standard deviations."""
    brightness, contrast, saturation = 1 + rng.uniform(-augmentation.color_jitter, augmentation.color_jitter, 3)
    hue_rad = 2 * np.pi * rng.uniform(-augmentation.hue_jitter, augmentation.hue_jitter)
    cos, sin = np.cos(hue_rad), np.sin(hue_rad)
    hue_rotation = _R_HUE_RGB.T @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ _R_HUE_RGB
    gain = brightness * np.exp(rng.normal(0, augmentation.white_balance_std, 3))
    matrix = (gain * contrast)[:, None] * (_RGB_TO_GRAY + saturation * (hue_rotation - _RGB_TO_GRAY))
    noise_std = augmentation.noise_std * rng.random() ** 2
    return np.column_stack([matrix, 0.4 * gain * (1 - contrast), np.full(3, noise_std)])


def sample_blur_kernel(augmentation: Augmentation, rng: Generator) -> Float[ndarray, "height width"]:
    """Sample a Gaussian kernel, optionally combined with linear motion blur and with an unsharp mask."""
    has_motion, is_sharpened = rng.random(2) < augmentation.degradation_probability / 2
    motion, radius = np.zeros((KERNEL_SIZE_PX, KERNEL_SIZE_PX), np.float32), KERNEL_SIZE_PX // 2
    x, y = rng.integers(-radius, radius + 1, 2).tolist() if has_motion else (0, 0)
    cv2.line(motion, (radius + x, radius + y), (radius - x, radius - y), 1)

    def blur_motion(sigma_px: float) -> ndarray:
        kernel = cv2.GaussianBlur(motion, motion.shape, sigma_px + 0.01, borderType=cv2.BORDER_CONSTANT)
        return kernel / kernel.sum()

    sigma_px = augmentation.blur_px * rng.random() ** augmentation.blur_exponent
    kernel = blur_motion(sigma_px)
    return kernel + is_sharpened * rng.uniform(0.3, 1.5) * (kernel - blur_motion(sigma_px + 1.5))


def sample_image_bounds(augmentation: Augmentation, random: BatchRandom) -> Float[Tensor, "batch 2 2"]:
    """Sample the corners of a simulated source image, outside which a crop is black. The crop spans 0 to 1."""
    widths = 0.45 * random.uniform(0, 1, 2, 2) ** 2 * random.bernoulli(augmentation.degradation_probability / 3, 2, 2)
    return torch.stack([widths[:, 0], 1 - widths[:, 1]], 1)


def compute_bounds_mask(bounds: Float[Tensor, "batch 2 2"], size: int) -> Bool[Tensor, "batch size size"]:
    """Return which cells of a `size` × `size` grid have their centers inside `bounds`."""
    centers = compute_cell_centers(size, size, bounds.device)[:size, :1]
    in_columns, in_rows = ((centers > bounds[:, :1]) & (centers < bounds[:, 1:])).unbind(-1)
    return in_rows[:, :, None] & in_columns[:, None]


def _trim_kernels(kernels: list[ndarray]) -> Float[ndarray, "table height width"]:
    """Remove the outer rings in which no kernel reaches `MIN_KERNEL_WEIGHT`, to make the convolution cheaper."""
    table = np.array(kernels)
    while table.shape[-1] > 1 and max(abs(table[:, 0]).max(), abs(table[:, :, 0]).max()) < MIN_KERNEL_WEIGHT:
        table = table[:, 1:-1, 1:-1] / table[:, 1:-1, 1:-1].sum((1, 2), keepdims=True)
    return table


def _mix_channels(matrices: Float[Tensor, "#batch 3 3"], images: Images) -> Images:
    red, green, blue = images.contiguous()[:, None].unbind(2)
    red_weights, green_weights, blue_weights = matrices.contiguous()[..., None, None].unbind(2)
    return (red_weights * red).add_(green_weights * green).add_(blue_weights * blue)
