"""Model configs, a builder for each model family, and the presets: the paper's networks, its ablations and LCP+."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import partial
from typing import Literal, NamedTuple, Self

from torch import Tensor, nn

from lcp_core.errors import InputError, require_choice, require_in_range
from lcp_core.extensions.dinov2 import BLOCK_COUNT, DINOV2_ENCODER, WIDTH, DinoBackbone
from lcp_core.extensions.lcp_plus import (
    HAND_ANCHORS,
    OBJECT_ANCHORS,
    AdaptiveBranch,
    AdaptiveQueries,
    DenseHeads,
    HandHeadWithScores,
    ObjectHeadWithClassifier,
)
from lcp_core.extensions.mirrored_hands import MirroredBranch, MirrorStream
from lcp_core.hand.joints import SIDES
from lcp_core.model.backbones import (
    FEATURE_MAP_BY_SIDE,
    FPN,
    FeatureMaps,
    SingleStream,
    TwoStream,
    build_encoder_stages,
)
from lcp_core.model.branch import BoxAroundJoints, Branch, LearnedQueries
from lcp_core.model.decoder import DecoderLayer
from lcp_core.model.heads import HAND_QUERIES, OBJECT_QUERIES, HandHead, ObjectHead, RotationForm
from lcp_core.model.lcp import LCPNetwork

type Components = tuple[nn.Module, list[Branch]]
"""A backbone and its branches."""


class Family(StrEnum):
    """The architecture of a model, which determines its targets, its loss and the boxes that it needs."""

    HAND_OBJECT = auto()
    """The paper's main model: a hand and an object, from a box for each."""
    TWO_HANDS = auto()
    """Two hands, from a box for each (Table 10)."""
    BOX_FREE = auto()
    """LCP◇: two hands that predict their own boxes."""
    LCP_PLUS = auto()
    """LCP+: a hand and an object that predict their own boxes, classes and confidences."""


@dataclass(frozen=True)
class ModelConfig:
    """The defaults are the paper's LCP."""

    encoder: str = "resnet50.a1_in1k"
    """A timm ResNet or MobileNet, or "dinov2-small": the frozen DINOv2 encoder in the package."""
    adapter_rank: int = 0
    """For dinov2-small: the rank of the low-rank adapters (LoRA)."""
    adapter_blocks: int = 0
    """For dinov2-small: how many of the last blocks have adapters."""
    freeze_stem: bool = False
    """Freeze the pretrained layers up to stride 4."""
    shorten_last_stage: bool = False
    """Keep only the first block of the stride-32 stage, where a small crop has very few cells."""
    dropped_blocks: int = 0
    """Remove this many of the last blocks of the stride-32 stage. Its channel count is unchanged."""
    cfm: Literal["off", "concat", "sum", "separate"] = "off"
    """Use two backbone streams, and fuse their maps into the context map in this way (Sec. 3.4, Table 4)."""
    stride: Literal[4, 8] = 4
    """The stride of the feature maps."""
    balance_fpn: bool = False
    """Apply batch norm to each scale of the FPN, and ReLU to their sum."""
    refine_fpn: bool = False
    """Add a residual pair of convolutions to the FPN at stride 16."""
    dim: int = 256
    """The width of the feature maps and the decoder."""
    head_count: int = 8
    """The number of attention heads."""
    feed_forward_dim: int = 1024
    dropout: float = 0.1
    position_in_values: bool = False
    """Add the positional encodings to the attention's values, as well as to its queries and keys."""
    region_size: int = 32
    """The side of the ROIAlign grid."""
    context_layers: int = 1
    region_layers: int = 3
    share_context: bool = True
    """Share the context layers between the two branches."""
    share_regions: bool = False
    """Share the region layers between the two branches."""
    hand_context_boxes: tuple[str, ...] = ()
    """The boxes ("hand", "object") whose union masks the hand's context layers (Eq. 2)."""
    object_context_boxes: tuple[str, ...] = ("object",)
    """The boxes whose union masks the object's context layers."""
    masking: Literal["keys", "product"] = "keys"
    """Mask the attention's keys, or multiply the features by the mask as in the literal Eq. 2."""
    hand_uses_full_map: bool = False
    """Let the hand's region layers attend to the whole feature map, without ROIAlign."""
    joint_queries: bool = True
    """Give the hand 21 queries for its 2D joints (Table 3)."""
    rotation: RotationForm = "6d"
    two_hands: bool = False
    """Use a left and a right hand branch, both unmasked, instead of a hand and an object branch (Table 10)."""
    box_free: bool = False
    """Compute each of the two hands' boxes from the joints of its last context layer (LCP◇)."""
    mirror_left: bool = False
    """Predict the left hand with the right hand's branch, on the mirrored image. This is not in the paper."""
    adaptive_queries: bool = False
    """LCP+: dense heads initialize the queries and the boxes, and the layers of a branch share one head."""
    object_apart: bool = False
    """Give the object of LCP+ a separate backbone and layers, so that it can be trained with the hand frozen."""

    def __post_init__(self) -> None:
        for name in ("dim", "head_count", "feed_forward_dim", "region_size", "region_layers"):
            require_in_range(name, getattr(self, name), 1, 100_000)
        require_in_range("context_layers", self.context_layers, 0, 100_000)
        require_in_range("dropout", self.dropout, 0, 1)
        for name in self.hand_context_boxes + self.object_context_boxes:
            require_choice("box", name, ("hand", "object"))
        if self.box_free and not (self.two_hands and self.context_layers and self.joint_queries):
            raise InputError("box_free needs two_hands, joint_queries and context_layers of at least 1")
        if self.mirror_left and not (self.two_hands and self.cfm == "off"):
            raise InputError("mirror_left needs two_hands and cfm off")
        if self.two_hands and self.hand_context_boxes:
            raise InputError("two_hands has no context mask, so hand_context_boxes must be empty")
        if self.adaptive_queries and (self.two_hands or self.hand_uses_full_map or not self.joint_queries):
            raise InputError("adaptive_queries needs joint_queries, and excludes two_hands and hand_uses_full_map")
        shares_layers = self.share_context or self.share_regions
        if self.object_apart and (not self.adaptive_queries or shares_layers or self.cfm != "off"):
            raise InputError("object_apart needs adaptive_queries, cfm off, and no share_context or share_regions")
        require_in_range("adapter_rank", self.adapter_rank, 0, WIDTH)
        require_in_range("adapter_blocks", self.adapter_blocks, 0, BLOCK_COUNT)
        if self.encoder != DINOV2_ENCODER and (self.adapter_rank or self.adapter_blocks):
            raise InputError(f"adapter_rank and adapter_blocks need the encoder {DINOV2_ENCODER}, not {self.encoder}")
        if self.encoder == DINOV2_ENCODER and (self.stride != 8 or self.cfm != "off" or self.mirror_left):
            raise InputError(f"the encoder {DINOV2_ENCODER} needs stride 8, cfm off and no mirror_left")
        if self.dim % self.head_count or self.dim % 4:
            raise InputError(f"dim must be a multiple of 4 and of head_count ({self.head_count}), not {self.dim}")

    @property
    def family(self) -> Family:
        if self.adaptive_queries:
            return Family.LCP_PLUS
        if self.two_hands:
            return Family.BOX_FREE if self.box_free else Family.TWO_HANDS
        return Family.HAND_OBJECT


class LCP(LCPNetwork):
    """A network of any family: `LCP.from_preset(name)`, `LCP.from_config(config)` or `LCP(backbone, branches)`."""

    config: ModelConfig | None = None
    """The config that rebuilds this model; None if it was assembled from custom modules."""

    @classmethod
    def from_config(cls, config: ModelConfig, pretrained: bool = True) -> Self:
        """Build `config`. `pretrained` initializes the encoder from timm's ImageNet weights, downloaded once."""
        model = cls(*build_components(config, pretrained))
        model.config = config
        return model

    @classmethod
    def from_preset(cls, name: str, pretrained: bool = True) -> Self:
        require_choice("preset", name, PRESETS)
        return cls.from_config(PRESETS[name], pretrained)

    def compute_feature_maps(self, image: Tensor, branches: Collection[str]) -> FeatureMaps:
        return self.backbone(image, branches) if isinstance(self.backbone, DenseHeads) else self.backbone(image)


def get_family(model: nn.Module) -> Family:
    """Return the family of `model` from its modules, so it needs no config. Any other module is `HAND_OBJECT`."""
    if not isinstance(model, LCPNetwork):
        return Family.HAND_OBJECT
    if isinstance(model.backbone, DenseHeads):
        return Family.LCP_PLUS
    if all(side in model.branches for side in SIDES):
        return Family.BOX_FREE if all(branch.box_predictor for branch in model.branches.values()) else Family.TWO_HANDS
    return Family.HAND_OBJECT


def build_backbone(config: ModelConfig, pretrained: bool) -> nn.Module:
    if config.encoder == DINOV2_ENCODER:
        return DinoBackbone(config.dim, config.adapter_rank, config.adapter_blocks)
    stages, channels = build_encoder_stages(
        config.encoder, pretrained, config.freeze_stem, config.shorten_last_stage, config.dropped_blocks
    )
    build_fpn = partial(FPN, channels, config.dim, config.stride, config.balance_fpn, config.refine_fpn)
    if config.cfm == "off":
        return (MirrorStream if config.mirror_left else SingleStream)(stages, build_fpn())
    return TwoStream(stages, (build_fpn(), build_fpn()), None if config.cfm == "separate" else config.cfm)


class _DecoderLayers(NamedTuple):
    context: list[DecoderLayer]
    region: list[DecoderLayer]


def _build_layers(config: ModelConfig, first_branch: _DecoderLayers | None = None) -> _DecoderLayers:
    """Build a branch's layers, reusing those of `first_branch` that `config` shares."""
    arguments = config.dim, config.head_count, config.feed_forward_dim, config.dropout, config.position_in_values

    def build_stack(count: int) -> list[DecoderLayer]:
        return [DecoderLayer(*arguments) for _ in range(count)]

    return _DecoderLayers(
        first_branch.context if first_branch and config.share_context else build_stack(config.context_layers),
        first_branch.region if first_branch and config.share_regions else build_stack(config.region_layers),
    )


def _build_hand_modules(config: ModelConfig, layers: _DecoderLayers) -> tuple[nn.Module, list, list, list]:
    """Return a hand branch's queries, context layers, region layers and heads."""
    queries = LearnedQueries(len(HAND_QUERIES) - (0 if config.joint_queries else 21), config.dim)
    heads = [HandHead(config.dim, config.rotation, config.joint_queries) for _ in layers.context + layers.region]
    return queries, *layers, heads


def _build_hand_branch(
    config: ModelConfig, name: str, modules: tuple[nn.Module, list, list, list], branch_type: type[Branch] = Branch
) -> Branch:
    feature_map = FEATURE_MAP_BY_SIDE.get(name, name)
    return branch_type(
        name,
        *modules,
        box_predictor=BoxAroundJoints() if config.box_free else None,
        context_map=feature_map if config.cfm == "separate" or config.mirror_left else "context",
        context_boxes=config.hand_context_boxes,
        masking=config.masking,
        region_map=feature_map,
        region_size=None if config.hand_uses_full_map else config.region_size,
        stride=config.stride,
    )


def _build_hand_object(config: ModelConfig, backbone: nn.Module) -> Components:
    hand_layers = _build_layers(config)
    hand_branch = _build_hand_branch(config, "hand", _build_hand_modules(config, hand_layers))
    object_branch = Branch(
        "object",
        LearnedQueries(len(OBJECT_QUERIES), config.dim),
        *_build_layers(config, hand_layers),
        [ObjectHead(config.dim) for _ in range(config.context_layers + config.region_layers)],
        context_map="object" if config.cfm == "separate" else "context",
        context_boxes=config.object_context_boxes,
        masking=config.masking,
        region_size=config.region_size,
        stride=config.stride,
    )
    return backbone, [hand_branch, object_branch]


def _build_two_hands(config: ModelConfig, backbone: nn.Module) -> Components:
    """Build the two-hand model of Sec. 4.4, with or without box predictors."""
    right_layers = _build_layers(config)
    right_modules = _build_hand_modules(config, right_layers)
    if config.mirror_left:
        left_branch = _build_hand_branch(config, "left", right_modules, MirroredBranch)
    else:
        left_modules = _build_hand_modules(config, _build_layers(config, right_layers))
        left_branch = _build_hand_branch(config, "left", left_modules)
    return backbone, [_build_hand_branch(config, "right", right_modules), left_branch]


def _build_lcp_plus(config: ModelConfig, backbone: nn.Module) -> Components:
    hand_layers, hand_head = _build_layers(config), HandHeadWithScores(config.dim, config.rotation)
    object_layers, object_head = _build_layers(config, hand_layers), ObjectHeadWithClassifier(config.dim)
    return DenseHeads(backbone, config.dim, config.object_apart), [
        AdaptiveBranch(
            name,
            AdaptiveQueries(name, anchors, config.dim),
            *layers,
            [head] * (config.context_layers + config.region_layers),
            box_predictor=BoxAroundJoints(min_size_fraction=1 / 4),
            context_map=name if config.cfm == "separate" or config.object_apart else "context",
            context_boxes=context_boxes,
            masking=config.masking,
            region_size=config.region_size,
            stride=config.stride,
        )
        for name, anchors, layers, head, context_boxes in (
            ("hand", HAND_ANCHORS, hand_layers, hand_head, config.hand_context_boxes),
            ("object", OBJECT_ANCHORS, object_layers, object_head, config.object_context_boxes),
        )
    ]


_BUILDERS: dict[Family, Callable[[ModelConfig, nn.Module], Components]] = {
    Family.HAND_OBJECT: _build_hand_object,
    Family.TWO_HANDS: _build_two_hands,
    Family.BOX_FREE: _build_two_hands,
    Family.LCP_PLUS: _build_lcp_plus,
}


def build_components(config: ModelConfig, pretrained: bool) -> Components:
    """Build the backbone and branches of `config`. A seed's initial weights depend on the order of construction."""
    return _BUILDERS[config.family](config, build_backbone(config, pretrained))


def ablations(lcp: ModelConfig) -> dict[str, ModelConfig]:
    """Return the paper's 16 configurations, derived from the base model `lcp` of any size."""
    if lcp.two_hands:
        raise InputError("the paper's ablations need a hand-object model, not two_hands")
    baseline = replace(lcp, context_layers=0, region_layers=4)
    return {
        # Table 1
        "baseline": baseline,
        "with-context": replace(lcp, share_context=False, object_context_boxes=()),
        "with-mask": replace(lcp, share_context=False),
        "lcp": lcp,
        "lcp-cfm": replace(lcp, cfm="concat"),
        # Table 2
        "context-in-hand-box": replace(lcp, hand_context_boxes=("hand",)),
        "context-in-both-boxes": replace(lcp, hand_context_boxes=("hand", "object")),
        # Table 3
        "no-joint-queries": replace(lcp, joint_queries=False),
        # Table 4
        "cfm-separate": replace(lcp, cfm="separate"),
        "cfm-sum": replace(lcp, cfm="sum"),
        # Table 5
        "layers-1-1-1": replace(lcp, region_layers=1),
        "layers-1-5-5": replace(lcp, region_layers=5),
        "layers-2-3-3": replace(lcp, context_layers=2),
        "layers-3-3-3": replace(lcp, context_layers=3),
        # The supplement's Table 1
        "hand-on-whole-map": replace(baseline, hand_uses_full_map=True),
        "shared-region-layers": replace(lcp, share_regions=True),
    }


TINY = ModelConfig(
    encoder="mobilenetv4_conv_small.e2400_r224_in1k",
    freeze_stem=True,
    stride=8,
    balance_fpn=True,
    dim=96,
    head_count=3,
    feed_forward_dim=192,
    dropout=0.0,
    position_in_values=True,
    region_size=12,
)

CLASSROOM = replace(TINY, shorten_last_stage=True, dim=64, head_count=4, feed_forward_dim=128, region_size=8)

PLUS_TINY = replace(
    TINY,
    encoder="efficientnet_lite0.ra_in1k",
    dropped_blocks=3,
    adaptive_queries=True,
    refine_fpn=True,
    dim=128,
    head_count=4,
    feed_forward_dim=256,
    region_layers=2,
)

PLUS_DINO = replace(
    PLUS_TINY,
    encoder=DINOV2_ENCODER,
    adapter_rank=32,
    adapter_blocks=6,
    freeze_stem=False,
    dropped_blocks=0,
    balance_fpn=False,
    refine_fpn=False,
)

PRESETS = {"lcp-tiny": TINY, "classroom": CLASSROOM} | ablations(ModelConfig())
PRESETS |= {
    "lcp-plus": ModelConfig(cfm="concat", adaptive_queries=True, position_in_values=True),
    "lcp-plus-tiny": PLUS_TINY,
    "lcp-plus-dino": PLUS_DINO,
    "lcp-two-hands": ModelConfig(two_hands=True),
    "lcp-box-free": ModelConfig(two_hands=True, box_free=True, context_layers=2),
    "lcp-box-free-tiny": replace(
        TINY, two_hands=True, box_free=True, mirror_left=True, context_layers=2, region_layers=2, dropped_blocks=2
    ),
}
