"""`Predictions`, with one row per labeled hand, and its NPZ file format (docs/evaluation.md)."""

import os
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import batched
from pathlib import Path
from typing import Any, Literal, Protocol, Self

import msgspec
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from numpy import ndarray

from data_prep.crop_config import CropConfig
from data_prep.io import files
from data_prep.sample import Sample
from lcp_core.errors import InputError
from lcp_core.hand.joints import SIDES
from lcp_core.presets import ModelConfig
from lcp_core.safe_io import wrap_read_errors
from lcp_lab.evaluation.matching import HandMatch, predict_labeled_hands
from lcp_lab.inference.estimator import Estimator
from lcp_lab.inference.postprocess.objects import RANSAC_THRESHOLD_PX, ObjectKeypoints
from lcp_lab.inference.weights.migrations import migrate_prediction_metadata

FORMAT_VERSION = 2
"""A file without `format_version` has format 1."""
EVALUATION_BATCH_SIZE = 32

# Plausibility limits, which detect wrong units.
MIN_HAND_EXTENT_M, MAX_HAND_EXTENT_M = 0.02, 0.5
MAX_OBJECT_DISTANCE_M = 20
MAX_NORMALIZED_COORDINATE = 2

DTYPE_KINDS = {"strings": "US", "floats": "f", "numbers": "fiu", "integers": "iu", "booleans": "b"}
ARRAY_SCHEMA: dict[str, tuple[str, tuple[int | str, ...]]] = {
    "source": ("strings", ()),
    "joints_cam_m": ("floats", (21, 3)),
    "side": ("strings", ()),
    "vertices_cam_m": ("floats", ("V", 3)),
    "faces": ("integers", ("F", 3)),
    "pose_rad": ("floats", (16, 3)),
    "shape": ("floats", (10,)),
    "posed_side": ("strings", ()),
    "missed": ("booleans", ()),
    "T_cam_obj": ("floats", (4, 4)),
    "keypoints_px": ("numbers", (21, 2)),
    "inlier_px": ("numbers", ()),
    "object_score": ("floats", ()),
    "object_known": ("booleans", ()),
}
"""For each array: its element type (a key of `DTYPE_KINDS`) and the shape of one row. A string is any size."""


class SampleCollection(Protocol):
    """Labeled samples in memory, such as a `GraspSet`."""

    @property
    def samples(self) -> Sequence[Sample]: ...


@dataclass(frozen=True)
class PredictionMetadata:
    """How the predictions were made, as far as it affects their scores. A file stores it as JSON in `method`."""

    crop_config: CropConfig
    trained_objects: list[str]
    hand_fingerprint: str
    model_config: ModelConfig | None = None
    boxes: Literal["true", "predicted"] = "true"
    whole_image: bool = False
    """Whether the model received the whole image, so that neither the crop nor the side came from the labels."""
    sample_limit: int | None = None
    """If set, only this many of the store's first samples were predicted."""
    samples_trained_on: int = 0
    """How many of the predicted samples the model was trained on."""

    @classmethod
    def from_json(cls, content: str | bytes, format_version: int) -> Self:
        """Parse `content`, migrating the keys of format 1. Raise `ValueError` for an unknown key."""
        values = msgspec.json.decode(content, type=dict[str, Any])
        if format_version == 1:
            values = migrate_prediction_metadata(values)
        _reject_unknown_keys(values, cls)
        _reject_unknown_keys(values["crop_config"], CropConfig)
        _reject_unknown_keys(values.get("model_config") or {}, ModelConfig)
        return msgspec.convert(values, cls)


@dataclass(frozen=True, eq=False)
class Predictions:
    """The predictions of any method, with one row per labeled hand. The array names are the keys of the NPZ file."""

    source: Shaped[ndarray, " n"]
    """The `Sample.source` of each row."""
    joints_cam_m: Float[ndarray, "n 21 3"]
    side: Shaped[ndarray, " n"] | None = None
    """The side of the labeled hand. Required if a sample has two hands."""
    vertices_cam_m: Float[ndarray, "n vertex 3"] | None = None
    faces: Int[ndarray, "*n face 3"] | None = None
    """One array per row, or one for all rows."""
    pose_rad: Float[ndarray, "n 16 3"] | None = None
    shape: Float[ndarray, "n 10"] | None = None
    posed_side: Shaped[ndarray, " n"] | None = None
    """The predicted side, which selects the hand model for `pose_rad`. The default is the label's side."""
    missed: Bool[ndarray, " n"] | None = None
    """Whether no detection matched the labeled hand, so that the row is a prediction for the whole image."""
    T_cam_obj: Float[ndarray, "n 4 4"] | None = None
    """NaN where there is no pose."""
    keypoints_px: Float[ndarray, "n 21 2"] | None = None
    """The object's 2D keypoints. If `T_cam_obj` is None, scoring solves for the pose from these."""
    inlier_px: Float[ndarray, " n"] | None = None
    """The RANSAC threshold for `keypoints_px`."""
    object_score: Float[ndarray, " n"] | None = None
    object_known: Bool[ndarray, " n"] | None = None
    """Whether the model supports the labeled object. Other objects are not scored."""
    metadata: PredictionMetadata | None = None

    def __len__(self) -> int:
        return len(self.source)

    @property
    def arrays(self) -> dict[str, ndarray]:
        """The arrays that are not None, by name."""
        return {name: array for name in ARRAY_SCHEMA if (array := getattr(self, name)) is not None}

    @classmethod
    def of(cls, estimator: Estimator, grasps: SampleCollection) -> Self:
        """Predict hand meshes and object poses for `grasps` from their ground-truth boxes, as `evaluate` does."""
        parts = [
            cls.from_matches(estimator, predict_labeled_hands(estimator, samples), with_meshes=True)
            for samples in batched(grasps.samples, EVALUATION_BATCH_SIZE, strict=False)
        ]
        return cls.concatenate(parts).drop_empty_keypoints()

    @classmethod
    def from_matches(cls, estimator: Estimator, matches: Sequence[HandMatch], with_meshes: bool = False) -> Self:
        """Stack the `matches` that `estimator` predicted, as float32. `with_meshes` adds the vertices and faces."""
        hands, objects = [match.hand for match in matches], [match.result.object for match in matches]
        no_keypoints = ObjectKeypoints(np.full((21, 2), np.nan), RANSAC_THRESHOLD_PX)
        keypoints = [match.result.object_keypoints or no_keypoints for match in matches]

        def stack_floats(values: Iterable[Any]) -> ndarray:
            return np.array(list(values), np.float32)

        return cls(
            source=np.array([match.sample.source for match in matches]),
            joints_cam_m=stack_floats(hand.joints_cam_m for hand in hands),
            side=np.array([match.side for match in matches]),
            vertices_cam_m=stack_floats(hand.vertices_cam_m for hand in hands) if with_meshes else None,
            faces=np.array([hand.faces for hand in hands]) if with_meshes else None,
            pose_rad=stack_floats(hand.pose_rad for hand in hands),
            shape=stack_floats(hand.shape for hand in hands),
            posed_side=np.array([hand.side for hand in hands]),
            missed=np.array([match.is_missed for match in matches]),
            T_cam_obj=stack_floats(x.T_cam_obj if x else np.full((4, 4), np.nan) for x in objects),
            keypoints_px=stack_floats(x.keypoints_px for x in keypoints),
            inlier_px=stack_floats(x.inlier_px for x in keypoints),
            object_score=stack_floats(x.score if x else np.nan for x in objects),
            object_known=np.array([match.query.object is not None for match in matches]),
            metadata=_build_metadata(estimator, matches[0]),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the rows of `parts`, which must have the same arrays. The metadata is that of the first part."""
        first = parts[0]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in first._get_row_arrays()
        }
        return replace(first, **arrays)

    def select_rows(self, indices: Iterable[int]) -> Self:
        """Return a copy that has only the rows at `indices`."""
        index_array = np.fromiter(indices, int)
        arrays: dict[str, Any] = {name: array[index_array] for name, array in self._get_row_arrays().items()}
        return replace(self, **arrays)

    def drop_empty_keypoints(self) -> Self:
        """Return a copy without `keypoints_px` and `inlier_px` if no row has keypoints, as with TTA or no object."""
        if self.keypoints_px is None or np.isfinite(self.keypoints_px).any():
            return self
        return replace(self, keypoints_px=None, inlier_px=None)

    def _get_row_arrays(self) -> dict[str, ndarray]:
        return {name: array for name, array in self.arrays.items() if not _is_shared_faces(name, array)}

    def save(self, path: str | os.PathLike) -> None:
        """Write the arrays, the metadata and the format version to the NPZ file at `path`, atomically."""
        header = {"format_version": np.array(FORMAT_VERSION)}
        if self.metadata:
            header["method"] = np.array(msgspec.json.encode(self.metadata).decode())
        with files.write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **self.arrays, **header)

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        """Read and validate the NPZ file at `path`, which `save` or any other code wrote."""
        arrays = _read_arrays(path)
        format_version = _parse_format_version(path, arrays.pop("format_version", np.array(1)))
        required_names = ["source", "joints_cam_m", *(["shape"] if "pose_rad" in arrays else [])]
        if missing_names := [name for name in required_names if name not in arrays]:
            raise InputError(f"{path} lacks {', '.join(missing_names)}")
        metadata = None
        with wrap_read_errors(path):
            if "method" in arrays:
                metadata = PredictionMetadata.from_json(arrays.pop("method").item(), format_version)
            arrays |= {name: np.strings.decode(array) for name, array in arrays.items() if array.dtype.kind == "S"}
        if "inlier_px" in arrays and arrays["inlier_px"].ndim == 0:
            arrays["inlier_px"] = np.broadcast_to(arrays["inlier_px"], arrays["source"].size)
        if message := _find_array_error(arrays) or _find_consistency_error(arrays):
            raise InputError(f"{path}: {message}")
        if format_version == 1 and "keypoints_px" in arrays:
            arrays.pop("T_cam_obj", None)  # in format 1 the keypoints take precedence
        return cls(**arrays, metadata=metadata)


def _build_metadata(estimator: Estimator, match: HandMatch) -> PredictionMetadata:
    weights, box_names = estimator.weights, set(match.query.box_points_px)
    has_box_per_hand = set(SIDES) <= box_names if estimator.predicts_both_hands else "hand" in box_names
    return PredictionMetadata(
        weights.view,
        list(weights.objects),
        weights.hand_fingerprint,
        getattr(weights.model, "config", None),
        "true" if has_box_per_hand else "predicted",
        whole_image=not box_names,
    )


def _reject_unknown_keys(values: dict[str, Any], config_type: type) -> None:
    """msgspec ignores the unknown keys of a dataclass, which would leave a renamed field at its default."""
    if unknown_keys := set(values) - {field.name for field in fields(config_type)}:
        raise ValueError(f"method has unknown {config_type.__name__} keys: {', '.join(sorted(unknown_keys))}")


def _is_shared_faces(name: str, array: ndarray) -> bool:
    return name == "faces" and array.ndim == 2


def _read_arrays(path: str | os.PathLike) -> dict[str, ndarray]:
    try:
        with np.load(path, allow_pickle=False) as file:
            return {name: file[name] for name in (*ARRAY_SCHEMA, "method", "format_version") if name in file}
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error:
        raise InputError(f"{path} is not an .npz file of plain arrays; pickled objects are not read") from None


def _parse_format_version(path: str | os.PathLike, array: ndarray) -> int:
    if array.shape or array.dtype.kind not in DTYPE_KINDS["integers"] or array < 1:
        raise InputError(f"{path}: format_version must be one positive integer")
    if array > FORMAT_VERSION:
        raise InputError(f"{path} has format {array}, which needs a newer release of LCP")
    return int(array)


def _find_array_error(arrays: dict[str, ndarray]) -> str | None:
    """Return a message for the first array with an invalid shape, dtype or values, or None."""
    row_count = arrays["source"].size
    for name, array in arrays.items():
        element_type, row_shape = ARRAY_SCHEMA[name]
        shape = row_shape if _is_shared_faces(name, array) else (row_count, *row_shape)
        has_shape = array.ndim == len(shape) and all(
            isinstance(expected, str) or expected == size for expected, size in zip(shape, array.shape, strict=True)
        )
        if not (has_shape and array.size and array.dtype.kind in DTYPE_KINDS[element_type]):
            return f"{name} must be {' × '.join(map(str, shape))} {element_type}, not {array.dtype} {array.shape}"
        if name.endswith("side") and not np.isin(array, SIDES).all():
            return f'{name} must be "right" or "left"'
        if name in ("joints_cam_m", "vertices_cam_m", "pose_rad", "shape") and not np.isfinite(array).all():
            return f"{name} is not finite"
        if name.endswith("_cam_m"):
            extent = np.median(np.ptp(array[:: row_count // 1000 + 1], axis=1).max(1))
            if not MIN_HAND_EXTENT_M < extent < MAX_HAND_EXTENT_M:
                return f"the median hand extent in {name} is {extent:.3g}: the unit must be meters"
        if name == "T_cam_obj" and _compute_finite_median(np.abs(array[:, :3, 3]).max(1)) > MAX_OBJECT_DISTANCE_M:
            return f"the median translation in T_cam_obj exceeds {MAX_OBJECT_DISTANCE_M} m: the unit must be meters"
        if name == "keypoints_px" and _compute_finite_median(np.abs(array).max((1, 2))) < MAX_NORMALIZED_COORDINATE:
            return "keypoints_px must be in image pixels, not in normalized coordinates"
        if name == "inlier_px" and not (array > 0).all():
            return "inlier_px must be positive"
    return None


def _find_consistency_error(arrays: dict[str, ndarray]) -> str | None:
    """Return a message if two rows have the same key or a face index is out of range, or None."""
    row_keys = set(zip(*(arrays[name].tolist() for name in ("source", "side") if name in arrays), strict=True))
    if len(row_keys) < len(arrays["source"]):
        return "a source is listed twice"
    if {"faces", "vertices_cam_m"} <= arrays.keys():
        faces, vertex_count = arrays["faces"], arrays["vertices_cam_m"].shape[1]
        if faces.min() < 0 or faces.max() >= vertex_count:
            return f"faces must hold zero-based vertex indices below {vertex_count}"
    return None


def _compute_finite_median(values: ndarray) -> float:
    """Return the median of the finite `values`, or NaN if there are none."""
    finite_values = values[np.isfinite(values)]
    return float(np.median(finite_values)) if finite_values.size else np.nan
