"""Evaluation protocols: each benchmark's hand metrics, and when they are comparable with the paper (docs/protocols.md).

Every hand score, AUC and F-scores included, is a mean of one value per hand. A batch of hands gives a list of values.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from torch import Tensor

from data_prep.datasets.prepare import DROP_REASON_UNREADABLE
from data_prep.sample import HandLabel
from data_prep.store.store import Manifest, Store
from lcp_core import metrics
from lcp_core.extensions.numpy_skinning import skin_hand
from lcp_core.geometry.procrustes import align_procrustes
from lcp_core.hand.joints import FINGERTIP_JOINTS, MIDDLE_BASE, WRIST, Side
from lcp_core.hand.lookup import hand_models
from lcp_core.hand.model import HandModel
from lcp_core.presets import PRESETS, ModelConfig
from lcp_lab.evaluation import paper


class HandGeometry(NamedTuple):
    joints_cam_m: Float[Tensor, "*batch 21 3"]
    vertices_cam_m: Float[Tensor, "*batch vertex 3"] | None = None


def load_label_hand_models(store: Store) -> dict[Side, HandModel]:
    """Return the hand models that the labels of `store` were fitted with. Datasets differ in the left-hand model."""
    return hand_models(store.manifest.hand_fingerprint, store.path, store.manifest.origin.get("left_hand", "mirrored"))


def compute_target_hand(label: HandLabel, model: HandModel | None = None) -> HandGeometry:
    """Return the joints of `label`, with its stored vertices or else those that `model` skins from its pose."""
    joints = torch.tensor(label.joints_cam_m)
    if label.vertices_cam_m is not None:
        return HandGeometry(joints, torch.tensor(label.vertices_cam_m))
    if model is None or label.pose_rad is None or label.shape is None:
        return HandGeometry(joints)
    wrist_m = label.joints_cam_m[..., WRIST, :] if label.translation_m is None else label.translation_m
    rotations = Rotation.from_rotvec(label.pose_rad.reshape(-1, 3).astype(float)).as_matrix()
    return HandGeometry(joints, torch.from_numpy(skin_hand(model, rotations, label.shape)[0] + wrist_m[..., None, :]))


def _align_root(prediction: HandGeometry, target: HandGeometry, root: int, match_scale: bool = False) -> HandGeometry:
    """Translate `prediction` to the `root` joint of `target`; `match_scale` equates the wrist-to-middle-base length."""
    joints, vertices = prediction
    length, target_length = (
        (points[..., MIDDLE_BASE, :] - points[..., WRIST, :]).norm(dim=-1)[..., None, None]
        for points in (joints, target.joints_cam_m)
    )
    scale = torch.where(length > 0, target_length / length, 1) if match_scale else 1

    def align_points(points: Tensor) -> Tensor:
        return (points - joints[..., root, None, :]) * scale + target.joints_cam_m[..., root, None, :]

    return HandGeometry(align_points(joints), None if vertices is None else align_points(vertices))


def _compute_error_and_auc(name: str, points: Tensor, target_points: Tensor) -> dict[str, Any]:
    errors_mm = metrics.distances_mm(points, target_points)
    return {f"{name}_mm": errors_mm.mean(-1).tolist(), f"{name}_auc": metrics.auc(errors_mm).tolist()}


class EvaluationProtocol:
    """The base protocol, for synthetic and custom stores, which adds nothing to the metrics of every store."""

    paper_tables: ClassVar[str | None] = None
    """The paper's tables for this benchmark."""
    columns: ClassVar[dict[str, str]] = {}
    """The score key for each column heading of `paper_tables`."""
    excluded_objects: ClassVar[tuple[str, ...]] = ()
    """Objects that count in no average."""

    def __init__(self, manifest: Manifest | None = None) -> None:
        self.origin: Mapping[str, Any] = manifest.origin if manifest else {}
        self.listed_count = (manifest and manifest.listed) or 0
        self.dropped_counts = (manifest and manifest.dropped) or {}

    @property
    def title(self) -> str:
        return f"{self.origin.get('kind')} data"

    def adapt_prediction(self, prediction: HandGeometry, target: HandGeometry, model: HandModel | None) -> HandGeometry:
        """Convert `prediction` to the benchmark's conventions. `model` is the labels' hand model."""
        return prediction

    def compute_hand_scores(self, prediction: HandGeometry, target: HandGeometry) -> dict[str, Any]:
        """Return the benchmark's official scores of `prediction`, by key."""
        return {}

    def get_paper_rows(self, config: ModelConfig | None) -> tuple[paper.PaperRow, ...]:
        """Return the paper's results to show next to those of a model with `config`."""
        return ()

    def list_differences(self) -> list[str]:
        """List the ways in which the store differs from the split that the paper reports on."""
        unreadable_count = self.dropped_counts.get(DROP_REASON_UNREADABLE)
        return [f"{unreadable_count:,} frames are {DROP_REASON_UNREADABLE}"] if unreadable_count else []

    def _list_origin_differences(self, **expected: object) -> list[str]:
        return [
            f"the {key} is {self.origin[key]}, not {value}"
            for key, value in expected.items()
            if self.origin[key] != value
        ]


class DexYCBProtocol(EvaluationProtocol):
    paper_tables = "Tables 6 and 7"
    columns: ClassVar = {"PA-MPJPE mm": "pa_mpjpe_mm", "MPJPE mm": "mpjpe_mm", "ADD(-S) %": "add_s_average_percent"}
    FRAME_COUNT = 93_264

    @property
    def title(self) -> str:
        return f"DexYCB {self.origin['setup']} {self.origin['split']}"

    def compute_hand_scores(self, prediction: HandGeometry, target: HandGeometry) -> dict[str, Any]:
        """Return the joint error and AUC for the toolkit's three alignments, which the paper does not report."""
        joints, target_joints = prediction.joints_cam_m, target.joints_cam_m
        aligned_joints = align_procrustes(joints, target_joints, allow_reflection=True)
        return (
            _compute_error_and_auc("absolute", joints, target_joints)
            | _compute_error_and_auc("root_relative", _align_root(prediction, target, WRIST)[0], target_joints)
            | _compute_error_and_auc("procrustes", aligned_joints, target_joints)
        )

    def get_paper_rows(self, config: ModelConfig | None) -> tuple[paper.PaperRow, ...]:
        return *paper.DEXYCB, *(row for name, row in paper.DEXYCB_ABLATIONS.items() if PRESETS[name] == config)

    def list_differences(self) -> list[str]:
        differences = self._list_origin_differences(setup="s0", split="test")
        if self.listed_count != self.FRAME_COUNT:
            differences.append(f"it lists {self.listed_count:,} frames, not {self.FRAME_COUNT:,}")
        return differences + super().list_differences()


class HO3DProtocol(EvaluationProtocol):
    paper_tables = "Tables 8 and 9"
    columns: ClassVar = {
        "PA-MPJPE mm": "joints_procrustes_mm",
        "MPJPE mm": "joints_scaled_mm",
        "ADD %": "add_s_average_percent",
    }
    excluded_objects = ("019_pitcher_base",)
    FRAME_COUNT = 11_524
    F_THRESHOLDS_MM = (5, 15)

    @property
    def title(self) -> str:
        return f"HO3D {self.origin['version']} {self.origin['split']}"

    def adapt_prediction(self, prediction: HandGeometry, target: HandGeometry, model: HandModel | None) -> HandGeometry:
        """Translate `prediction` to the ground-truth wrist, which HO3D publishes for this purpose."""
        return _align_root(prediction, target, WRIST)

    def compute_hand_scores(self, prediction: HandGeometry, target: HandGeometry) -> dict[str, Any]:
        scores = self._compute_joint_scores("joints", prediction, target)
        vertices, target_vertices = prediction.vertices_cam_m, target.vertices_cam_m
        if vertices is None or target_vertices is None:
            return scores
        aligned_vertices = align_procrustes(vertices, target_vertices, allow_reflection=True)
        for suffix, points in (("", vertices), ("_procrustes", aligned_vertices)):
            scores |= _compute_error_and_auc(f"mesh{suffix}", points, target_vertices)
            f_scores = metrics.f_scores(points, target_vertices, self.F_THRESHOLDS_MM).movedim(-1, 0).tolist()
            for threshold_mm, f_score in zip(self.F_THRESHOLDS_MM, f_scores, strict=True):
                scores[f"f{suffix}_at_{threshold_mm}"] = f_score
        # HO3D uses other vertices as fingertips. Recover them from the ground truth, to measure that convention's cost.
        fingertips, joints = list(FINGERTIP_JOINTS), prediction.joints_cam_m.clone()
        tip_indices = torch.cdist(target.joints_cam_m[..., fingertips, :], target_vertices).argmin(-1, keepdim=True)
        joints[..., fingertips, :] = vertices.take_along_dim(tip_indices, -2)
        return scores | self._compute_joint_scores("same_tips", HandGeometry(joints), target)

    def _compute_joint_scores(self, name: str, prediction: HandGeometry, target: HandGeometry) -> dict[str, Any]:
        joints, target_joints = prediction.joints_cam_m, target.joints_cam_m
        scaled_joints = _align_root(prediction, target, WRIST, match_scale=True).joints_cam_m
        aligned_joints = align_procrustes(joints, target_joints, allow_reflection=True)
        return (
            _compute_error_and_auc(name, joints, target_joints)
            | _compute_error_and_auc(f"{name}_scaled", scaled_joints, target_joints)
            | _compute_error_and_auc(f"{name}_procrustes", aligned_joints, target_joints)
        )

    def get_paper_rows(self, config: ModelConfig | None) -> tuple[paper.PaperRow, ...]:
        return paper.HO3D

    def list_differences(self) -> list[str]:
        differences = self._list_origin_differences(version="v2", split="evaluation")
        kept_count = self.listed_count - sum(self.dropped_counts.values())
        if not kept_count == self.listed_count == self.FRAME_COUNT:
            differences.append(f"it has {kept_count:,} frames, not {self.FRAME_COUNT:,}")
        return differences + super().list_differences()


class InterHandProtocol(EvaluationProtocol):
    paper_tables = "Table 10"
    columns: ClassVar = {
        "MPJPE mm": "middle_mpjpe_mm",
        "MPVPE mm": "middle_mpvpe_mm",
        "MPJPE-S mm": "middle_mpjpe_s_mm",
        "MPVPE-S mm": "middle_mpvpe_s_mm",
    }
    FRAME_COUNT_THOUSANDS = 849
    """The paper gives no more digits."""

    @property
    def title(self) -> str:
        return f"InterHand2.6M {self.origin['split']}"

    def adapt_prediction(self, prediction: HandGeometry, target: HandGeometry, model: HandModel | None) -> HandGeometry:
        """Regress the joints from the vertices of `prediction`, if the store's joints were regressed too."""
        if self.origin["joints"] != "regressed" or prediction.vertices_cam_m is None or model is None:
            return prediction
        return HandGeometry(model.regress_joints_m(prediction.vertices_cam_m), prediction.vertices_cam_m)

    def compute_hand_scores(self, prediction: HandGeometry, target: HandGeometry) -> dict[str, Any]:
        """Return errors relative to each hand's middle base, so that the offset between the hands does not count."""
        return {
            f"middle_{name}{suffix}_mm": metrics.distances_mm(points, target_points).mean(-1).tolist()
            for suffix, match_scale in (("", False), ("_s", True))
            for name, points, target_points in zip(
                ("mpjpe", "mpvpe"), _align_root(prediction, target, MIDDLE_BASE, match_scale), target, strict=True
            )
            if points is not None and target_points is not None
        }

    def get_paper_rows(self, config: ModelConfig | None) -> tuple[paper.PaperRow, ...]:
        return paper.INTERHAND

    def list_differences(self) -> list[str]:
        differences = self._list_origin_differences(split="test", subset="two-hands", joints="regressed")
        if round(self.listed_count / 1000) != self.FRAME_COUNT_THOUSANDS:
            differences.append(f"it lists {self.listed_count:,} frames, not {self.FRAME_COUNT_THOUSANDS} thousand")
        return differences + super().list_differences()


PROTOCOLS: dict[str, type[EvaluationProtocol]] = {
    "dexycb": DexYCBProtocol,
    "ho3d": HO3DProtocol,
    "interhand": InterHandProtocol,
}


def build_protocol(manifest: Manifest) -> EvaluationProtocol:
    """Return the protocol for the dataset that `manifest` describes."""
    return PROTOCOLS.get(manifest.origin["kind"], EvaluationProtocol)(manifest)
