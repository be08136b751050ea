"""The data augmentation settings, and which of them each loading path reads."""

from dataclasses import dataclass
from typing import Literal

from lcp_core.errors import InputError, require_choice, require_in_range

type LoadingPath = Literal["crop", "two-hand-crop", "echo"]
"""`CropDataset`, `TwoHandCropDataset`, or `PatchDataset` with an `EchoBuffer`."""


@dataclass(frozen=True)
class Augmentation:
    """Data augmentation settings. The defaults leave a sample unchanged."""

    shift: float = 0.0
    """Maximum offset of the crop's center, as a fraction of its side length."""
    zoom: float = 0.0
    """Range of the random factor on the crop's side length."""
    zoom_distribution: Literal["clipped-normal", "log-uniform"] = "clipped-normal"
    """That factor is 1 + zoom × N(0, 1) clipped to 1 ± zoom, as in HFL-Net, or exp(zoom × U(-1, 1))."""
    roll_deg: float = 0.0
    """Standard deviation of the in-plane rotation, which is clipped at twice this. From 180 on it is uniform."""
    roll_probability: float = 1.0
    """Probability that the in-plane rotation is applied."""
    hand_box_jitter: float = 0.0
    """Scale of the noise on each edge of the hand's box, as a fraction of the box size."""
    object_box_jitter: float = 0.0
    """The same for the object's box."""
    hand_only_probability: float = 0.0
    """Probability that the crop is fitted to the hand only."""
    object_only_probability: float = 0.0
    """Probability that the crop is fitted to the object only."""
    loose_crop_probability: float = 0.0
    """Probability that the crop is up to twice as wide and further off center, like an unrefined detection."""
    mirror_probability: float = 0.0
    """Probability of a horizontal flip, which swaps left and right hands. A single hand is first made a right one."""
    chiral_objects: bool = False
    """Treat objects as different from their mirror images: an object-only crop is never mirrored, and a mirrored crop
    has no object pose target."""
    background_swap_probability: float = 0.0
    """Probability that the background is replaced by a sample without a hand or an object, if the data has one."""
    illumination_std: float = 0.0
    """Scale of the log-normal changes to gamma, to uneven illumination, and to the hand's and the object's gain."""
    color_jitter: float = 0.0
    """Maximum relative change of brightness, contrast and saturation."""
    hue_jitter: float = 0.0
    """Maximum hue shift, as a fraction of the color circle."""
    white_balance_std: float = 0.0
    """Standard deviation of each channel's log gain."""
    low_light_probability: float = 0.0
    """Probability that the exposure is scaled by 1/6 to 1/2 before sensor noise is added."""
    noise_std: float = 0.0
    """Maximum standard deviation of the sensor noise, for pixel values from 0 to 1."""
    blur_px: float = 0.0
    """Maximum sigma of the Gaussian blur."""
    blur_exponent: float = 1.0
    """The sigma is blur_px × U(0, 1) to this power. 1 is uniform, as in HFL-Net; more leaves most crops sharp."""
    degradation_probability: float = 0.0
    """Probability of JPEG artifacts. Motion blur and sharpening each have 1/2 of it, a black image border 1/3 on each
    side, and grayscale 1/5."""

    def __post_init__(self) -> None:
        require_choice("zoom_distribution", self.zoom_distribution, ("clipped-normal", "log-uniform"))
        for name, value in vars(self).items():
            if name != "zoom_distribution":
                maximum = 0.9 if name == "zoom" else 1 if name.endswith("_probability") else 10**9
                require_in_range(name, value, 0, maximum)
        if self.hand_only_probability + self.object_only_probability > 1 + 1e-9:
            raise InputError(
                f"hand_only_probability ({self.hand_only_probability}) and object_only_probability "
                f"({self.object_only_probability}) must sum to at most 1"
            )


def get_unsupported_settings(path: LoadingPath) -> dict[str, str]:
    """Return the `Augmentation` fields that `path` never reads, each with the reason."""
    if path == "echo":
        return dict.fromkeys(("hand_box_jitter", "object_box_jitter"), "the echo buffer does not jitter boxes")
    reasons = dict.fromkeys(
        ("background_swap_probability", "illumination_std"),
        "it needs the segmentation masks that only the echo buffer holds",
    ) | dict.fromkeys(
        ("object_only_probability", "loose_crop_probability", "chiral_objects"),
        "only the echo buffer makes object-only and loose crops",
    )
    if path == "crop":
        return reasons | {"mirror_probability": "without the echo buffer, a single hand is always made a right one"}
    return reasons | dict.fromkeys(("object_box_jitter", "hand_only_probability"), "a two-hand crop has no object")


def get_inactive_settings(augmentation: Augmentation) -> dict[str, str]:
    """Return the fields of `augmentation` that have no effect because another field is 0, each with the reason."""
    dependencies = {"zoom_distribution": "zoom", "roll_probability": "roll_deg", "blur_exponent": "blur_px"}
    dependencies["roll_deg"] = "roll_probability"
    return {name: f"{other} is 0" for name, other in dependencies.items() if not getattr(augmentation, other)}
