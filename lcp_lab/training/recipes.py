"""The named recipes: each combines a model preset with its data handling, loss weights and schedule."""

from dataclasses import replace

from data_prep.crop_config import CropConfig
from data_prep.loading.config import Augmentation
from lcp_core.errors import require_choice
from lcp_core.extensions.dinov2 import DINOV2_ENCODER
from lcp_core.extensions.hand_detector import DetectorConfig
from lcp_core.extensions.lcp_plus_loss import LCPPlusLossWeights
from lcp_core.presets import PRESETS, ModelConfig, ablations
from lcp_lab.training.config import HFL_NET_AUGMENTATION, AnyRecipe, BaseRecipe, DetectorRecipe, Recipe

FINE_TUNING_BASE = "lcp-plus-tiny"
"""The `init_recipe` whose pretrained weights are loaded without `--init`."""

LCP_TINY_RECIPE = Recipe(
    model=PRESETS["lcp-tiny"],
    view=CropConfig(size_px=128, margin=1.25, perspective_crop=True, object_box="outline", object_pose="boxed"),
    augment=Augmentation(
        shift=0.04,
        zoom=0.1,
        roll_deg=180,
        hand_box_jitter=0.05,
        object_box_jitter=0.02,
        hand_only_probability=0.1,
        color_jitter=0.3,
        hue_jitter=0.03,
        white_balance_std=0.06,
        blur_px=0.7,
        degradation_probability=0.12,
        noise_std=0.04,
    ),
    loss=LCPPlusLossWeights(
        pose=20,
        shape=0.5,
        vertices=200,
        joints=300,
        local_joints=1000,
        joints_2d=250,
        keypoints_2d=300,
        joint_heatmap=60,
        object_coordinates=600,
        squared=False,
        vertex_count=32,
    ),
    symmetries=True,
    epoch_count=None,
    image_count=512_000,
    optimizer="muon",
    learning_rate=2e-3,
    weight_decay=0.05,
    max_gradient_norm=1.0,
    schedule="wsd-linear",
).make_baseline()

CLASSROOM_RECIPE = replace(
    LCP_TINY_RECIPE,
    model=PRESETS["classroom"],
    view=replace(LCP_TINY_RECIPE.view, size_px=96, margin=1.4, object_pose="pnp"),
    augment=Augmentation(
        shift=0.04, zoom=0.08, roll_deg=8, hand_box_jitter=0.02, color_jitter=0.2, white_balance_std=0.03
    ),
    loss=replace(LCP_TINY_RECIPE.loss, joint_heatmap=0, object_coordinates=0),
    batch_size=32,
    image_count=64_000,
    learning_rate=3e-3,
).make_baseline()
"""For the classroom task. Only the queries' outputs are supervised, so the attention has no direct supervision."""

BOX_FREE_TINY_RECIPE = replace(
    LCP_TINY_RECIPE,
    model=PRESETS["lcp-box-free-tiny"],
    pretrained=False,
    init_recipe="lcp-tiny",
    view=CropConfig(size_px=128, margin=1.15, perspective_crop=True),
    augment=replace(LCP_TINY_RECIPE.augment, hand_box_jitter=0.02, object_box_jitter=0, hand_only_probability=0),
    loss=replace(LCP_TINY_RECIPE.loss, keypoints_2d=0, object_coordinates=0, joints=600, joint_heatmap=120),
    symmetries=False,
    batch_size=16,
    image_count=64_000,
    learning_rate=1.5e-3,
    schedule="wsd-sqrt",
).make_baseline()
"""For the two-hands task."""

PLUS_TINY_RECIPE = replace(
    LCP_TINY_RECIPE,
    model=PRESETS["lcp-plus-tiny"],
    view=replace(LCP_TINY_RECIPE.view, tta_rotation_count=4),
    augment=Augmentation(
        shift=0.05,
        zoom=0.12,
        zoom_distribution="log-uniform",
        roll_deg=180,
        hand_only_probability=0.25,
        object_only_probability=0.15,
        loose_crop_probability=0.12,
        mirror_probability=0.2,
        background_swap_probability=0.45,
        illumination_std=0.13,
        color_jitter=0.4,
        hue_jitter=0.04,
        white_balance_std=0.08,
        blur_px=1.1,
        blur_exponent=3.0,
        degradation_probability=0.15,
        noise_std=0.045,
    ),
    loss=replace(
        LCP_TINY_RECIPE.loss,
        vertices=300,
        joints=700,
        local_joints=1600,
        joints_2d=400,
        keypoints_2d=400,
        object_coordinates=300,
        keypoint_heatmap=30,
        segmentation=60,
        handedness=25,
        object_class=8,
        confidence=8,
    ),
    echo_factor=2,
    buffer_size=2048,
    image_count=416_000,
    learning_rate=1.5e-3,
    weight_decay=0.04,
    schedule="wsd-sqrt",
).make_baseline()
"""For the wild task, on two cores."""

PLUS_TINY_LONG_RECIPE = replace(
    PLUS_TINY_RECIPE,
    augment=replace(
        PLUS_TINY_RECIPE.augment,
        shift=0.06,
        zoom=0.17,
        illumination_std=0.22,
        blur_px=1.5,
        degradation_probability=0.25,
        noise_std=0.07,
    ),
    batch_size=256,
    echo_factor=8,
    buffer_size=262_144,
    image_count=10_000_000,
).make_baseline()
"""The same network on an 80 GB GPU: stronger augmentation, and 24 times the images."""

PLUS_RECIPE = replace(
    PLUS_TINY_RECIPE,
    model=PRESETS["lcp-plus"],
    view=replace(PLUS_TINY_RECIPE.view, size_px=256, margin=1.4, tta_rotation_count=0),
    augment=replace(
        PLUS_TINY_LONG_RECIPE.augment, background_swap_probability=0, illumination_std=0.1, blur_px=1.0, noise_std=0.03
    ),
    patch_size_px=320,
    buffer_size=4096,
    epoch_count=40,
    image_count=None,
    learning_rate=5e-4,
).make_baseline()
"""The paper's size, batch and length on DexYCB."""

DETECTOR_RECIPE = DetectorRecipe(
    view=replace(LCP_TINY_RECIPE.view, margin=2.6),
    augment=replace(
        PLUS_TINY_RECIPE.augment,
        shift=0.36,
        zoom=0.75,
        hand_only_probability=1.0,
        object_only_probability=0.0,
        loose_crop_probability=0.0,
        mirror_probability=0.5,
        background_swap_probability=0.6,
        blur_px=1.0,
    ),
    batch_size=32,
    echo_factor=4,
    buffer_size=2048,
    epoch_count=None,
    image_count=115_200,
    optimizer="muon",
    learning_rate=1.5e-3,
    weight_decay=0.04,
    max_gradient_norm=1.0,
    schedule="wsd-sqrt",
).make_baseline()
"""The real-time detector, on MobileNetV4-small."""

PLUS_DINO_RECIPE = replace(
    PLUS_TINY_RECIPE,
    model=PRESETS["lcp-plus-dino"],
    view=replace(PLUS_TINY_RECIPE.view, size_px=160),
    augment=replace(
        PLUS_TINY_RECIPE.augment,
        hand_only_probability=0.42,
        object_only_probability=0.46,
        chiral_objects=True,
        loose_crop_probability=0.06,
        mirror_probability=0.15,
        illumination_std=0.1,
        color_jitter=0.3,
        blur_px=1.4,
        degradation_probability=0.1,
        noise_std=0.03,
        low_light_probability=0.05,
    ),
    loss=replace(PLUS_TINY_RECIPE.loss, keypoints_2d=700, object_coordinates=900, keypoint_heatmap=40, object_class=12),
    stream="mixed",
    store_fraction=0.2,
    shape_symmetries=True,
    batch_size=32,
    echo_factor=4,
    buffer_size=4096,
    image_count=256_000,
    learning_rate=1.5e-3,
    weight_decay=0.02,
    schedule="constant",
    ema_decay=0.998,
).make_baseline()
"""Streamed renders and any photos, on two cores. The learning rate is constant, so `--init` can continue a run."""

PLUS_TINY_STREAM_RECIPE = replace(
    PLUS_DINO_RECIPE,
    model=PLUS_TINY_RECIPE.model,
    view=PLUS_TINY_RECIPE.view,
    augment=replace(PLUS_DINO_RECIPE.augment, blur_px=1.3),
    batch_size=48,
    echo_factor=3,
).make_baseline()
"""The same data for the real-time network."""

PLUS_DINO_LONG_RECIPE = replace(
    PLUS_DINO_RECIPE,
    augment=replace(
        PLUS_DINO_RECIPE.augment,
        shift=0.06,
        zoom=0.17,
        illumination_std=0.2,
        color_jitter=0.4,
        blur_px=1.8,
        degradation_probability=0.22,
        noise_std=0.05,
    ),
    store_fraction=0.12,
    shape_symmetries=False,
    patch_size_px=224,
    batch_size=256,
    echo_factor=8,
    buffer_size=98_304,
    image_count=10_000_000,
    schedule="wsd-sqrt",
).make_baseline()
"""The same network on a GPU, with stronger augmentation. Its echo buffer takes 23 GB."""

DETECTOR_DINO_RECIPE = replace(
    DETECTOR_RECIPE,
    model=DetectorConfig(encoder=DINOV2_ENCODER),
    view=CropConfig(size_px=192, margin=3.4, object_box="outline"),
    augment=replace(
        DETECTOR_RECIPE.augment,
        zoom=0.9,
        roll_probability=0.5,
        background_swap_probability=0.4,
        hue_jitter=0.08,
        illumination_std=0.18,
        low_light_probability=0.15,
    ),
    stream="scenes",
    store_fraction=0.5,
    patch_size_px=288,
    batch_size=16,
    image_count=48_000,
    learning_rate=2e-3,
    ema_decay=0.99,
).make_baseline()
"""The default detector, on streamed scenes."""

YOUR_OBJECT_RECIPE = replace(
    PLUS_TINY_RECIPE,
    model=replace(PLUS_TINY_RECIPE.model, object_apart=True, share_context=False),
    pretrained=False,
    init_recipe=FINE_TUNING_BASE,
    frozen_stage_count=2,
    freeze_hand=True,
    augment=replace(
        PLUS_TINY_RECIPE.augment,
        object_only_probability=1,
        hand_only_probability=0,
        chiral_objects=True,
        color_jitter=0.3,
    ),
    loss=replace(
        PLUS_TINY_RECIPE.loss, keypoints_2d=800, object_coordinates=1200, keypoint_heatmap=40, object_class=16
    ),
    batch_size=48,
    image_count=240_000,
    learning_rate=2e-3,
    weight_decay=0.02,
).make_baseline()
"""Fine-tunes a copy of the network on new objects, on a CPU. The hand is frozen, so it needs no training data."""

INTERHAND_RECIPE = Recipe(
    view=CropConfig(margin=1.25),
    augment=Augmentation(shift=0.04, zoom=0.25, roll_deg=45, color_jitter=0.3, mirror_probability=0.5),
).make_baseline()
"""The paper gives no settings for Table 10. The schedule is DexYCB's; the crop and its ranges follow IntagHand."""

DEXYCB_RECIPE = Recipe(view=CropConfig(margin_mode="each")).make_baseline()

HO3D_RECIPE = Recipe(
    model=PRESETS["lcp-cfm"],
    view=CropConfig(size_px=512, margin_mode="each", object_pose="pnp-in-crop"),
    augment=replace(HFL_NET_AUGMENTATION, roll_deg=180, roll_probability=1.0),
    epoch_count=60,
).make_baseline()

_ABLATIONS = ablations(ModelConfig())
_RECIPES: dict[str, AnyRecipe] = {
    "lcp-tiny": LCP_TINY_RECIPE,
    "classroom": CLASSROOM_RECIPE,
    **{name: Recipe(model=config) for name, config in _ABLATIONS.items()},
    "lcp-box-free-tiny": BOX_FREE_TINY_RECIPE,
    "lcp-plus-tiny": PLUS_TINY_RECIPE,
    "lcp-plus-tiny-long": PLUS_TINY_LONG_RECIPE,
    "lcp-plus-tiny-stream": PLUS_TINY_STREAM_RECIPE,
    "lcp-plus-dino": PLUS_DINO_RECIPE,
    "lcp-plus-dino-long": PLUS_DINO_LONG_RECIPE,
    "lcp-plus": PLUS_RECIPE,
    "your-object": YOUR_OBJECT_RECIPE,
    "hand-detector": DETECTOR_RECIPE,
    "hand-detector-dino": DETECTOR_DINO_RECIPE,
    **{f"dexycb-{name}": replace(DEXYCB_RECIPE, model=config) for name, config in _ABLATIONS.items()},
    "dexycb-lcp-plus": PLUS_RECIPE,
    "ho3d-lcp-cfm": HO3D_RECIPE,
    "ho3d-lcp-cfm-after-dexycb": replace(HO3D_RECIPE, init_recipe="dexycb-lcp-cfm"),
    **{
        f"{prefix}{name}": replace(INTERHAND_RECIPE, model=PRESETS[name])
        for prefix in ("", "interhand-")
        for name in ("lcp-two-hands", "lcp-box-free")
    },
}
RECIPES = {name: recipe.make_baseline() for name, recipe in _RECIPES.items()}


def get_recipe(recipe: AnyRecipe | str) -> AnyRecipe:
    """Return the recipe of the name `recipe`, or `recipe` itself if it is one."""
    if isinstance(recipe, BaseRecipe):
        return recipe
    require_choice("recipe", recipe, RECIPES)
    return RECIPES[recipe]
