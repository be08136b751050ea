"""The settings that have no effect because the training data lacks some kind of sample or label."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from data_prep.loading.targets import count_symmetries
from data_prep.sample import SampleLabels
from data_prep.store.store import Store
from data_prep.synthetic.stream import RenderStream
from lcp_lab.training.config import AnyRecipe
from lcp_lab.training.settings import UnusedSettings, find_unused_settings, flatten_settings

STREAMS_WITHOUT_BACKGROUND_SAMPLES = ("general", "classroom", "two-hands")


@dataclass(frozen=True)
class _DataRequirement:
    """The settings `names` have an effect only if a stored sample satisfies `predicate`, or the stream has one."""

    names: tuple[str, ...]
    reason: str
    predicate: Callable[[SampleLabels], object]
    is_met_by_stream: bool


def find_settings_unused_by_data(
    recipe: AnyRecipe, stores: Sequence[Store], stream: RenderStream | None = None, names: Collection[str] | None = None
) -> UnusedSettings:
    """Return the settings among `names` (default: all) that have no effect on `stores` and `stream`.

    No image is read, and the labels only up to the first sample on which a setting has an effect.
    """
    candidates = flatten_settings(recipe).keys() - find_unused_settings(recipe).keys()
    if names is not None:
        candidates &= set(names)
    unused_settings: UnusedSettings = {}
    for requirement in _list_requirements(recipe, stores, stream):
        if requirement.is_met_by_stream or not (dependent_names := candidates.intersection(requirement.names)):
            continue
        if not any(requirement.predicate(labels) for store in stores for labels in store.iter_labels()):
            unused_settings |= dict.fromkeys(dependent_names, requirement.reason)
    if "symmetries" in candidates:
        objects = [x for store in stores for x in store.objects.values()]
        if count_symmetries([*objects, *(stream.objects.values() if stream else ())]) == 1:
            unused_settings["symmetries"] = "no object in the training data has symmetry transforms"
    return unused_settings


def _list_requirements(
    recipe: AnyRecipe, stores: Sequence[Store], stream: RenderStream | None
) -> list[_DataRequirement]:
    has_stream, has_streamed_objects = stream is not None, stream is not None and bool(stream.objects)
    may_have_hand_boxes = any(store.manifest.format_version > 1 for store in stores)  # `SampleLabels` omits them
    return [
        _DataRequirement(
            ("augment.background_swap_probability",),
            "the training data has no sample without a hand and an object to use as a background; "
            "`lcp-prep synthetic --task wild` renders some",
            lambda labels: not (labels.hands or labels.object),
            has_stream and recipe.stream not in STREAMS_WITHOUT_BACKGROUND_SAMPLES,
        ),
        _DataRequirement(
            ("augment.hand_only_probability", "augment.object_only_probability"),
            "no training sample has both a hand and an object",
            lambda labels: labels.object and (labels.hands or may_have_hand_boxes),
            has_streamed_objects,
        ),
        _DataRequirement(
            (
                *("symmetries", "augment.object_box_jitter", "augment.chiral_objects"),
                *("loss.keypoints_2d", "loss.keypoint_heatmap", "loss.object_coordinates"),
            ),
            "no training sample has an object",
            lambda labels: labels.object,
            has_streamed_objects,
        ),
        _DataRequirement(
            ("loss.pose", "loss.shape", "loss.vertices", "loss.vertex_count", "loss.local_joints"),
            "no training sample has a hand with a pose label",
            lambda labels: any(hand.is_fully_labeled for hand in labels.hands.values()),
            has_stream,
        ),
        _DataRequirement(
            ("loss.joints",),
            "no training sample has a hand with all its 3D joints",
            lambda labels: any(hand.has_all_joints for hand in labels.hands.values()),
            has_stream,
        ),
        _DataRequirement(
            ("loss.joints_2d", "loss.joint_heatmap", "loss.confidence"),
            "no training sample has a hand with labeled joints",
            lambda labels: labels.hands,
            has_stream,
        ),
    ]
