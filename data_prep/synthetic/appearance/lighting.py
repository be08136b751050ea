"""Random lighting, and its effect on the background image."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy import ndarray
from numpy.random import Generator

from data_prep.render import Lighting
from data_prep.synthetic.appearance.textures import SquareImage, sample_value_noise
from data_prep.synthetic.sampling import normalize_vectors


class LightingPreset(NamedTuple):
    probability: float
    key_direction_z: float
    key_direction_std: float
    intensities: tuple[float, float, float]
    """Of the key, fill and ambient light."""
    shadow_softness_px: float


WILD_LIGHTING_PRESETS = {
    "room": LightingPreset(0.2, -0.7, 0.7, (0.45, 0.5, 0.25), 4.5),
    "overcast": LightingPreset(0.14, -0.5, 0.8, (0.12, 0.55, 0.5), 5.0),
    "flash": LightingPreset(0.1, -1.0, 0.1, (1.2, 0.1, 0.1), 1.2),
    "sun": LightingPreset(0.1, -0.5, 0.8, (1.9, 0.2, 0.12), 1.2),
    "side": LightingPreset(0.09, -0.05, 0.8, (1.2, 0.15, 0.1), 3.5),
    "back": LightingPreset(0.08, 0.8, 0.6, (2.2, 0.25, 0.18), 2.5),
    "dim": LightingPreset(0.05, -0.6, 0.7, (0.22, 0.12, 0.06), 3.5),
}
"""The remaining probability goes to `sample_lighting`."""
COLORED_LIGHT_PROBABILITY = 0.12


def sample_lighting(rng: Generator) -> Lighting:
    """Return lighting between fully diffuse and one hard source, which is usually on the camera's side."""
    exposure, hardness = rng.uniform(0.75, 1.5), rng.uniform(0.15, 0.9)
    key_tint, fill_tint = np.exp(rng.normal(0, 0.1, (2, 1)) * [1, 0, -1.3] + rng.normal(0, 0.025, (2, 3)))
    return Lighting(
        key_direction=normalize_vectors(rng.normal([0, 0, -0.9], 0.7)),
        key_color=exposure * hardness * 1.3 * key_tint,
        fill_direction=normalize_vectors(rng.normal([0, 0, -0.4], 0.7)),
        fill_color=exposure * (1 - hardness) * 0.9 * fill_tint,
        ambient_color=exposure * (1 - hardness) * 0.45 * np.sqrt(key_tint * fill_tint),
        shadow_softness_px=rng.uniform(1.0, 3.5),
    )


def sample_wild_lighting(rng: Generator) -> Lighting:
    """Return a random variation of one of `WILD_LIGHTING_PRESETS`, or else `sample_lighting`."""
    selector = rng.random()
    for probability, direction_z, std, intensities, softness_px in WILD_LIGHTING_PRESETS.values():
        if (selector := selector - probability) < 0:
            key, fill, ambient = intensities * np.exp(rng.normal(0, 0.25, 3))
            temperature_shifts = rng.normal(0, 0.13, (2, 1)) * [1, 0, -1.3]
            tint_std = 0.35 if rng.random() < COLORED_LIGHT_PROBABILITY else 0.03
            key_tint, fill_tint = np.exp(temperature_shifts + rng.normal(0, tint_std, (2, 3)))
            return Lighting(
                key_direction=normalize_vectors(rng.normal([0, 0, direction_z], [std, std, std / 3])),
                key_color=key * key_tint,
                fill_direction=normalize_vectors(rng.normal([0, 0, -0.4], 0.7)),
                fill_color=fill * fill_tint,
                ambient_color=ambient * np.sqrt(key_tint * fill_tint),
                shadow_softness_px=softness_px * rng.uniform(0.8, 1.3),
            )
    return sample_lighting(rng)


def shade_background(rng: Generator, image: SquareImage, foreground_mask: ndarray, lighting: Lighting) -> SquareImage:
    """Return `image` unevenly lit, partly matched to `lighting`, and sometimes with a shadow of `foreground_mask`."""
    size_px, half_px = len(image), len(image) // 2
    shading = 1 + rng.uniform(0, 0.16) * sample_value_noise(rng, half_px, 3)
    if lighting.key_direction[2] < 0 and rng.random() < 0.4:
        offset = rng.uniform(0.03, 0.25)
        x, y = -half_px * offset * lighting.key_direction[:2] + rng.normal(0, 1, 2)
        warp = np.array([[half_px / size_px, 0, x], [0, half_px / size_px, y]])
        mask = foreground_mask.astype(np.float32)
        shadow = cv2.warpAffine(mask, warp, (half_px, half_px), borderMode=cv2.BORDER_REPLICATE)
        opacity, blur_px = rng.uniform(0.12, 0.55), 0.7 + half_px * offset * 0.2 * rng.random()
        shading *= 1 - opacity * cv2.GaussianBlur(shadow, (0, 0), blur_px)
    irradiance = 0.6 * lighting.key_color + 0.5 * lighting.fill_color + lighting.ambient_color
    gains = irradiance ** rng.uniform(0, 0.5)
    gain_map = cv2.convertScaleAbs(cv2.merge([shading * gain for gain in gains.tolist()]), alpha=128)
    return cv2.multiply(image, cv2.resize(gain_map, (size_px, size_px)), scale=1 / 128)
