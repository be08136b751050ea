"""Two tests of the paper's claims about context: attention per image part, and occlusion sensitivity."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8
from numpy import ndarray
from numpy.random import Generator

from data_prep.sample import Part, Sample
from lcp_lab.analysis.grasp_set import GraspSet, get_single_hand
from lcp_lab.inference.estimator import Estimator
from lcp_lab.viz.parts import compute_part_coverage, compute_part_fractions

DILATION_FRACTION = 0.015
"""Of the image's longer side. Inpainting dilates its mask by this, to remove the anti-aliased edge of the part."""
INPAINTING_SIZE_PX = 32


class AttentionFractions(NamedTuple):
    """The fraction of attention on each of `PART_NAMES`, and two baselines. Each row sums to one."""

    attention: Float[ndarray, "sample 4"]
    uniform: Float[ndarray, "sample 4"]
    """For uniform attention over the unmasked cells."""
    mean_map: Float[ndarray, "sample 4"]
    """For the mean attention map of the other samples: a spatial prior that does not depend on this image."""


def measure_attention_fractions(
    estimator: Estimator, grasps: GraspSet, layer: int = 0
) -> dict[str, AttentionFractions]:
    """Return the fractions in `layer` of each branch, averaged over heads and queries. Layer 0 is the context layer."""
    rows_by_branch: dict[str, list[tuple[ndarray, ndarray, ndarray]]] = {}
    for sample in grasps.samples:
        part_mask = grasps.get_part_mask(sample)
        result = estimator(sample.image, **estimator.arguments_from(sample), attention=True)
        for branch, layers in result.attention.items():
            attention = layers[layer]
            coverage = compute_part_coverage(part_mask, attention.H_photo_map, attention.allowed.shape)
            row = attention.weights.mean((0, 1), float), attention.allowed, coverage
            rows_by_branch.setdefault(branch, []).append(row)
    return {
        branch: compute_attention_fractions(*map(np.array, zip(*rows, strict=True)))
        for branch, rows in rows_by_branch.items()
    }


def compute_attention_fractions(
    weights: Float[ndarray, "sample height width"],
    attention_mask: Bool[ndarray, "sample height width"],
    coverage: Float[ndarray, "sample 4 height width"],
) -> AttentionFractions:
    """Distribute the attention `weights` and both baselines over the parts, by each cell's part `coverage`."""
    leave_one_out_maps = (weights.sum(0) - weights + 1e-9) * attention_mask  # uniform if there is only one sample
    return AttentionFractions(
        *(
            np.array(list(map(compute_part_fractions, maps, coverage, strict=True)))
            for maps in (weights, attention_mask, leave_one_out_maps)
        )
    )


def _dilate_mask(mask: Bool[ndarray, "height width"], radius_px: int) -> Bool[ndarray, "height width"]:
    return cv2.dilate(mask.astype(np.uint8), np.ones((2 * radius_px + 1,) * 2, np.uint8)).astype(bool)


def inpaint_region(
    image: UInt8[ndarray, "height width 3"],
    part_mask: UInt8[ndarray, "height width"],
    region: Bool[ndarray, "height width"],
) -> UInt8[ndarray, "height width 3"]:
    """Inpaint `region` of `image` from the background. The pixels of other parts in `part_mask` do not change.

    A constant fill color would keep the silhouette, and with it the direction of the forearm.
    """
    background, radius_px = part_mask == Part.BACKGROUND, max(1, round(DILATION_FRACTION * max(part_mask.shape)))
    small_image, small_mask = (
        cv2.resize(array, (INPAINTING_SIZE_PX, INPAINTING_SIZE_PX), interpolation=cv2.INTER_AREA)
        for array in (image, _dilate_mask(region | ~background, radius_px).astype(np.uint8) * 255)
    )
    inpainted_image = cv2.resize(cv2.inpaint(small_image, small_mask, 3, cv2.INPAINT_TELEA), part_mask.shape[::-1])
    return np.where((region | (_dilate_mask(region, radius_px) & background))[..., None], inpainted_image, image)


def sample_background_patch(
    part_mask: UInt8[ndarray, "height width"], area_px: int, rng: Generator
) -> Bool[ndarray, "height width"]:
    """Return a control region: the `area_px` background pixels nearest to a random hand or object boundary pixel."""
    background, patch = part_mask == Part.BACKGROUND, np.zeros(part_mask.shape, bool)
    boundary_pixels = np.argwhere(background & _dilate_mask(~background & (part_mask != Part.FOREARM), 1))
    if len(boundary_pixels):
        pixels = np.argwhere(background)
        nearest_indices = np.square(pixels - rng.choice(boundary_pixels)).sum(1).argsort(kind="stable")[:area_px]
        patch[*pixels[nearest_indices].T] = True
    return patch


def build_occlusion_conditions(grasps: GraspSet, seed: int = 0) -> dict[str, GraspSet]:
    """Return copies of `grasps` with the forearm or the object inpainted, each followed by a control of equal area.

    A part that appears in no part mask is omitted. `seed` determines the control regions.
    """
    rng = np.random.default_rng(seed)

    def occlude_part(sample: Sample, part: Part, is_control: bool) -> ndarray:
        part_mask = grasps.get_part_mask(sample)
        region = part_mask == part
        if is_control:
            region = sample_background_patch(part_mask, int(region.sum()), rng)
        return inpaint_region(sample.image, part_mask, region)

    return {
        f"{name} control" if is_control else name: grasps.replace_images(
            [occlude_part(sample, part, is_control) for sample in grasps.samples]
        )
        for name, part in (("forearm", Part.FOREARM), ("object", Part.OBJECT))
        if any((grasps.get_part_mask(sample) == part).any() for sample in grasps.samples)
        for is_control in (False, True)
    }


def occlude_distant_forearm(grasps: GraspSet, estimator: Estimator, margin_cells: float) -> GraspSet:
    """Return `grasps` with the forearm inpainted beyond `margin_cells` feature map cells from the hand's box."""
    crop_config, model_config = estimator.weights.view, estimator.weights.model.config
    assert model_config is not None

    def occlude_forearm(sample: Sample) -> ndarray:
        query = estimator.make_query(sample, side := get_single_hand(sample)[0])
        crop, boxes_px = crop_config.make_crop(query.box_points_px, sample.K, side, image_shape=sample.image.shape)
        part_mask = grasps.get_part_mask(sample)
        pixels, mask = np.argwhere(part_mask == Part.FOREARM), np.zeros(part_mask.shape, bool)
        crop_px, box_px = crop.from_photo(pixels[:, ::-1]), boxes_px["hand"]
        distances_px = np.maximum(box_px[:2] - crop_px, crop_px - box_px[2:]).max(1)
        mask[*pixels[distances_px > margin_cells * model_config.stride].T] = True
        return inpaint_region(sample.image, part_mask, mask)

    return grasps.replace_images([occlude_forearm(sample) for sample in grasps.samples])
