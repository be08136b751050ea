"""Training configuration: the recipe types, with their hyperparameters and learning rate schedules."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import InitVar, asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, cast

from torch import nn

from data_prep.crop_config import CropConfig
from data_prep.loading.batch import Batch
from data_prep.loading.config import Augmentation, LoadingPath
from data_prep.loading.crop_dataset import CropDataset
from data_prep.loading.mixture import SampleSource
from data_prep.synthetic.stream import StreamName
from lcp_core.errors import InputError, require_in_range
from lcp_core.extensions import hand_detector
from lcp_core.extensions.auxiliary_loss import OBJECT_CHANNELS
from lcp_core.extensions.hand_detector import DetectorConfig, DetectorOutput, HandDetectorNetwork
from lcp_core.extensions.lcp_plus_loss import LCPPlusLossWeights
from lcp_core.hand.model import HandModel
from lcp_core.model.branch import Branch
from lcp_core.model.lcp import LCPNetwork, Output
from lcp_core.objects import RigidObject
from lcp_core.presets import LCP, ModelConfig, get_family
from lcp_lab.inference.weights.io import DetectorWeights, Weights
from lcp_lab.training.detector_loss import DetectorLoss
from lcp_lab.training.families import FAMILY_SPECS, FamilySpec

SQRT_DECAY_START = 0.35
"""The fraction of the run after which the schedule "wsd-sqrt" decays."""
MAX_WARMUP_STEP_COUNT = 200
MAX_STEP_COUNT = 10**9
LENGTH_SETTINGS = ("step_count", "duration_minutes", "epoch_count", "image_count")
"""The first that is set determines the length of the run."""
FLAG_NAMES = {
    "batch_size": "batch",
    "micro_batch_size": "micro-batch",
    "buffer_size": "window",
    "step_count": "steps",
    "duration_minutes": "minutes",
    "epoch_count": "epochs",
    "image_count": "images",
    "learning_rate": "rate",
}
"""The settings that also have a short flag."""
DETECTOR_MISMATCH_MESSAGE = "a detector needs a detector's recipe, such as hand-detector, and the reverse"
HFL_NET_AUGMENTATION = Augmentation(
    shift=0.1, zoom=0.2, roll_deg=30, roll_probability=0.6, color_jitter=0.5, hue_jitter=0.15, blur_px=0.5
)

type ObjectLoader = Callable[[], dict[str, RigidObject]]


def format_setting(name: str) -> str:
    """Return the dotted `name` of a setting with its flag, for error messages: "batch_size (--batch)"."""
    return f"{name} (--{FLAG_NAMES.get(name, name.replace('_', '-'))})"


@dataclass(frozen=True, kw_only=True)
class BaseRecipe(ABC):
    """The settings that all recipes have: data, run length and optimization."""

    pretrained: bool = True
    """Initialize the backbone encoder with ImageNet weights, which are downloaded once."""
    view: CropConfig = CropConfig()
    augment: Augmentation = HFL_NET_AUGMENTATION
    seed: int = 0
    batch_size: int = 64
    """Samples per step, over all processes."""
    micro_batch_size: int | None = None
    """Accumulate gradients over micro-batches of this size, to save memory. Batch norm sees one at a time."""
    echo_factor: int = 0
    """Data echoing: crop on the training device, this many times per loaded sample. At 0 the loader crops."""
    buffer_size: int = 4096
    """How many of the latest samples each process's echo buffer holds. One takes 175 KB at 192 px."""
    patch_size_px: int = 192
    """The size of the samples in the echo buffer, and of streamed renders."""
    stream: StreamName | None = None
    """Train on new renders of this task or mixture. Stores are then optional."""
    store_fraction: float = 0.0
    """With `stream`, the fraction of the samples that come from the stores, if any are given."""
    shape_symmetries: bool = False
    """Give each streamed YCB scan the symmetries of its shape. A short run cannot learn to distinguish those poses by
    texture, and would predict their mean."""
    step_count: int | None = None
    """The length of the run in optimizer steps. It overrides epoch_count and image_count."""
    duration_minutes: float | None = None
    """The length as a time budget. The schedule then follows the clock, so the result depends on the machine's speed.
    It overrides epoch_count and image_count."""
    epoch_count: int | None = 40
    """The length in passes over the stores. It overrides image_count."""
    image_count: int | None = None
    """The length in training crops."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """With "muon", Muon updates the hidden weight matrices and AdamW the other parameters."""
    learning_rate: float = 2e-4
    """The peak of the schedule."""
    weight_decay: float = 5e-4
    max_gradient_norm: float | None = None
    """Clip the gradient to this norm."""
    schedule: Literal["step-decay", "wsd-linear", "wsd-sqrt", "constant"] = "step-decay"
    """step-decay: multiply by 0.7 after each quarter of the run. wsd-linear: warmup-stable-decay, linear over the last
    half. wsd-sqrt: a longer decay by 1 - sqrt, which suits noisy gradients. constant: warmup only."""
    ema_decay: float = 0.0
    """Save an exponential moving average of the weights, with this decay per step. At 0 the last step's are saved."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the network. "auto" is bfloat16 where the hardware has instructions for it. Geometry is always float32."""
    baseline: InitVar[BaseRecipe | None] = None
    """Not a setting: the named recipe that this one was derived from, which `dataclasses.replace` preserves. A
    setting that differs from it was chosen by the caller, and is rejected if it would have no effect."""

    def __post_init__(self, baseline: BaseRecipe | None) -> None:
        object.__setattr__(self, "baseline", baseline)
        for name in ("batch_size", "micro_batch_size", "buffer_size", "step_count", "epoch_count", "image_count"):
            if (count := getattr(self, name)) is not None:
                require_in_range(format_setting(name), count, 1, 10**12)
        for name in ("seed", "learning_rate", "weight_decay", "max_gradient_norm"):
            require_in_range(format_setting(name), getattr(self, name) or 0, 0, 2**63)
        require_in_range(format_setting("ema_decay"), self.ema_decay, 0, 1 - 1e-6)
        require_in_range(format_setting("store_fraction"), self.store_fraction, 0, 1)
        if self.store_fraction and not self.stream:
            raise InputError("store_fraction requires a stream; to train on stores alone, set --store-fraction 0")

        require_in_range(format_setting("echo_factor"), self.echo_factor, 0, self.batch_size)
        if self.echo_factor and self.batch_size % self.echo_factor:
            raise InputError(f"echo_factor {self.echo_factor} must divide batch_size {self.batch_size}")
        if self.echo_factor and (self.patch_size_px % 2 or self.patch_size_px < 32):
            raise InputError(f"patch_size_px must be even and at least 32, not {self.patch_size_px}")

        if self.duration_minutes is not None:
            require_in_range(format_setting("duration_minutes"), self.duration_minutes, 1e-3, 10**6)
        if self.step_count and self.duration_minutes:
            raise InputError("give the run one length: --steps or --minutes")
        if not any(getattr(self, name) for name in LENGTH_SETTINGS):
            raise InputError("give the run a length: --steps, --minutes, --epochs or --images")
        if self.stream and self.length_setting == "epoch_count":
            raise InputError("a stream has no epochs: give the run's length with --steps, --minutes or --images")

    @property
    def length_setting(self) -> str:
        """The name of the setting that determines the length of the run."""
        return next(name for name in LENGTH_SETTINGS if getattr(self, name))

    @property
    def loader_batch_size(self) -> int:
        """The number of samples that are loaded for each step, over all processes."""
        return self.batch_size // (self.echo_factor or 1)

    def make_baseline(self) -> Self:
        """Return an equal recipe that is its own `baseline`, so that none of its settings counts as changed."""
        return replace(self, baseline=replace(self, baseline=None))

    def compute_step_count(self, sample_count: int) -> int:
        """Return the number of steps on a dataset of `sample_count` samples; with a time budget, an upper bound."""
        if self.duration_minutes:
            return MAX_STEP_COUNT
        image_count = self.epoch_count * sample_count if self.epoch_count else self.image_count or 0
        return self.step_count or max(1, image_count // self.batch_size)

    def compute_micro_batch_count(self, world_size: int) -> int:
        """Return the number of forward passes per step, summed over `world_size` processes."""
        size = min(self.micro_batch_size or self.batch_size, max(1, self.batch_size // world_size))
        if self.batch_size % (size * world_size):
            raise InputError(
                f"batch_size {self.batch_size} does not split into micro-batches of {size} on {world_size} process(es)"
            )
        if size % (self.echo_factor or 1):
            raise InputError(f"echo_factor {self.echo_factor} does not divide the micro-batch size {size}")
        return self.batch_size // size

    def compute_learning_rate(self, step: int, step_count: int, elapsed_s: float = 0.0) -> float:
        """Return the learning rate at `step` of `step_count`. With a time budget, `elapsed_s` measures the progress.

        The warmup lasts `MAX_WARMUP_STEP_COUNT` steps or a tenth of the run, whichever is shorter.
        """
        position, length = (elapsed_s, 60 * self.duration_minutes) if self.duration_minutes else (step, step_count)
        if self.schedule == "step-decay":
            return self.learning_rate * 0.7 ** (4 * position // length)
        decay = 1 if self.schedule == "constant" else 2 * (length - position) / length
        if self.schedule == "wsd-sqrt":
            decay = 1 - (max(0, position / length - SQRT_DECAY_START) / (1 - SQRT_DECAY_START)) ** 0.5
        warmup = (step + 1) / min(MAX_WARMUP_STEP_COUNT, 1 + step_count / 10)
        if self.duration_minutes:
            warmup = max(warmup, 10 * position / length)
        return self.learning_rate * min(1, warmup, decay)

    @property
    def loading_path(self) -> LoadingPath:
        return "echo"

    def build_crop_dataset(self, sources: Sequence[SampleSource], stride: int | None = None) -> CropDataset:
        """Build the dataset that crops `sources` in the loader. `stride` defaults to that of the recipe's model."""
        raise InputError("this recipe trains from the echo buffer and has no crop dataset; use build_batch_source")

    @property
    @abstractmethod
    def supports_partial_labels(self) -> bool:
        """Whether the loss masks the labels that a sample lacks."""

    @abstractmethod
    def build_model(self, pretrained: bool) -> nn.Module:
        """Build the recipe's network. `pretrained` loads the encoder's ImageNet weights."""

    @abstractmethod
    def build_loss(self, model: nn.Module, hand_model: HandModel) -> nn.Module:
        """Build the recipe's loss for `model`."""

    @abstractmethod
    def get_stride(self, model: nn.Module) -> int:
        """Return the stride of the feature maps of `model`, which is that of the dense targets."""

    @abstractmethod
    def run_model(self, model: Any, batch: Batch) -> Output | DetectorOutput:
        """Run the forward pass of `model`, which may be compiled or wrapped for DDP, on `batch`."""

    @abstractmethod
    def validate_custom_model(self, model: nn.Module, has_custom_loss: bool) -> None:
        """Raise `InputError` if the recipe's data or loss cannot train `model`."""

    @abstractmethod
    def build_weights(
        self, model: nn.Module, load_objects: ObjectLoader, hand_fingerprint: str
    ) -> Weights | DetectorWeights:
        """Wrap `model` for saving. `load_objects` is called only if the weights include the objects."""

    @abstractmethod
    def load_weights(self, path: Path, custom_model: nn.Module | None) -> Weights | DetectorWeights:
        """Load the weights that a run of this recipe saved at `path`."""


@dataclass(frozen=True, kw_only=True)
class Recipe(BaseRecipe):
    """Trains a pose network. The defaults are the paper's on DexYCB (Sec. 4.2) and, where it gives none, HFL-Net's."""

    predicts_poses: ClassVar[bool] = True

    model: ModelConfig = ModelConfig()
    loss: LCPPlusLossWeights = LCPPlusLossWeights()
    symmetries: bool = False
    """Give a symmetric object the minimum loss over its symmetries."""
    init_recipe: str | None = None
    """The recipe whose weights this one fine-tunes. Unless it is lcp-plus-tiny, they must be given with --init."""
    frozen_stage_count: int = 0
    """How many of the encoder's four stages keep their weights and batch statistics, and need no backward pass."""
    freeze_hand: bool = False
    """Train only the object's backbone and branch, in a model with `object_apart`."""

    def __post_init__(self, baseline: BaseRecipe | None) -> None:
        super().__post_init__(baseline)
        object.__setattr__(self, "loss", LCPPlusLossWeights(**asdict(self.loss)))  # which extends `LossWeights`
        model, spec = self.model, self.family_spec
        if spec.crop_dataset is None and not self.echo_factor:
            raise InputError(f"LCP+ trains from the echo buffer, so {format_setting('echo_factor')} must be at least 1")
        if spec.requires_both_hands and self.echo_factor:
            raise InputError(f"{format_setting('echo_factor')} must be 0: the echo buffer holds one hand per sample")
        require_in_range(format_setting("frozen_stage_count"), self.frozen_stage_count, 0, 4)
        if self.frozen_stage_count and model.cfm != "off":
            raise InputError(f"{format_setting('frozen_stage_count')} requires model.cfm off, not {model.cfm}")
        if self.freeze_hand and not (model.object_apart and self.init_recipe):
            raise InputError(f"{format_setting('freeze_hand')} requires model.object_apart and an init_recipe")
        if self.has_dense_losses and spec.requires_both_hands and model.cfm == "off" and not model.mirror_left:
            raise InputError(
                "the dense losses need a feature map for each hand: set model.cfm or model.mirror_left, "
                "or set loss.joint_heatmap and loss.object_coordinates to 0"
            )
        if self.has_dense_losses and model.dim < OBJECT_CHANNELS.stop:
            raise InputError(f"the dense losses need a model.dim of at least {OBJECT_CHANNELS.stop}, not {model.dim}")

    @property
    def family_spec(self) -> FamilySpec:
        return FAMILY_SPECS[self.model.family]

    @property
    def has_dense_losses(self) -> bool:
        return bool(self.loss.joint_heatmap or self.loss.object_coordinates)

    @property
    def supports_partial_labels(self) -> bool:
        return self.family_spec.supports_partial_labels

    @property
    def loading_path(self) -> LoadingPath:
        if self.echo_factor:
            return "echo"
        return "two-hand-crop" if self.family_spec.requires_both_hands else "crop"

    def build_crop_dataset(self, sources: Sequence[SampleSource], stride: int | None = None) -> CropDataset:
        if (dataset_class := self.family_spec.crop_dataset) is None:
            raise InputError("LCP+ trains from the echo buffer and has no crop dataset; use build_batch_source")
        dense_target_stride = (stride or self.model.stride) if self.has_dense_losses else None
        return dataset_class(sources, self.view, self.augment, self.seed, self.symmetries, dense_target_stride)

    def build_model(self, pretrained: bool) -> LCP:
        return LCP.from_config(self.model, pretrained)

    def build_loss(self, model: nn.Module, hand_model: HandModel) -> nn.Module:
        return self.family_spec.build_loss(hand_model, self.loss, self.get_stride(model))

    def get_stride(self, model: nn.Module) -> int:
        branches = model.branches.values() if isinstance(model, LCPNetwork) else ()
        return next((cast(Branch, branch).stride for branch in branches), self.model.stride)

    def run_model(self, model: Any, batch: Batch) -> Output:
        options = {"branches": ("object",)} if self.freeze_hand else {}
        return model(batch.images, batch.boxes_px, **options)

    def validate_custom_model(self, model: nn.Module, has_custom_loss: bool) -> None:
        if isinstance(model, HandDetectorNetwork):
            raise InputError(DETECTOR_MISMATCH_MESSAGE)
        if isinstance(model, LCPNetwork):
            spec = FAMILY_SPECS[get_family(model)]
            if spec.requires_both_hands != self.family_spec.requires_both_hands:
                raise InputError("a two-hand model needs a two-hand recipe, such as lcp-two-hands, and the reverse")
            if spec is not self.family_spec and not has_custom_loss:
                raise InputError("an LCP+ model needs an LCP+ recipe, such as lcp-plus-tiny, and the reverse")

    def build_weights(self, model: nn.Module, load_objects: ObjectLoader, hand_fingerprint: str) -> Weights:
        return Weights(cast(LCP, model), self.view, load_objects(), hand_fingerprint)

    def load_weights(self, path: Path, custom_model: nn.Module | None) -> Weights:
        return Weights.load(path, cast(LCP | None, custom_model))


@dataclass(frozen=True, kw_only=True)
class DetectorRecipe(BaseRecipe):
    """Trains a hand detector, from the echo buffer."""

    predicts_poses: ClassVar[bool] = False
    # These settings of `Recipe` are constants here, and cannot be overridden.
    symmetries: ClassVar[bool] = False
    init_recipe: ClassVar[None] = None
    frozen_stage_count: ClassVar[int] = 0
    freeze_hand: ClassVar[bool] = False

    model: DetectorConfig = DetectorConfig()
    echo_factor: int = 1
    """Data echoing: crop on the training device, this many times per loaded sample."""

    def __post_init__(self, baseline: BaseRecipe | None) -> None:
        super().__post_init__(baseline)
        require_in_range(format_setting("echo_factor"), self.echo_factor, 1, self.batch_size)

    @property
    def supports_partial_labels(self) -> bool:
        return True

    def build_model(self, pretrained: bool) -> HandDetectorNetwork:
        return HandDetectorNetwork(self.model, pretrained)

    def build_loss(self, model: nn.Module, hand_model: HandModel) -> nn.Module:
        return DetectorLoss()

    def get_stride(self, model: nn.Module) -> int:
        return hand_detector.STRIDE

    def run_model(self, model: Any, batch: Batch) -> DetectorOutput:
        return model(batch.images)

    def validate_custom_model(self, model: nn.Module, has_custom_loss: bool) -> None:
        if isinstance(model, LCPNetwork):
            raise InputError(DETECTOR_MISMATCH_MESSAGE)

    def build_weights(self, model: nn.Module, load_objects: ObjectLoader, hand_fingerprint: str) -> DetectorWeights:
        return DetectorWeights(cast(HandDetectorNetwork, model))

    def load_weights(self, path: Path, custom_model: nn.Module | None) -> DetectorWeights:
        return DetectorWeights.load(path)


type AnyRecipe = Recipe | DetectorRecipe
