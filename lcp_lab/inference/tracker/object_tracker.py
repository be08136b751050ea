"""Track the named object between frames."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray

from data_prep.crop_config import compute_hand_box_points
from lcp_core.geometry.camera import project_points, transform_points
from lcp_core.objects import RigidObject
from lcp_lab.inference.localization.hands import make_hand_region
from lcp_lab.inference.localization.objects import ObjectLocalizer
from lcp_lab.inference.postprocess.objects import make_object_result
from lcp_lab.inference.postprocess.result import HandResult, ObjectResult
from lcp_lab.inference.tracker.config import TrackerConfig
from lcp_lab.inference.tracker.hand_tracker import compute_visible_fraction


class ObjectTracker:
    """Tracks the object `name` from `initial_result`, its pose at `time_s` or None if it was absent."""

    def __init__(
        self,
        localizer: ObjectLocalizer,
        name: str,
        initial_result: ObjectResult | None,
        time_s: float,
        config: TrackerConfig,
    ) -> None:
        self.localizer, self.rigid_object, self.config = localizer, localizer.predictor.weights.objects[name], config
        self.current = self.last_observed = initial_result
        # An object in a given box may have a low score, which must not end its track.
        self.min_score = min(config.min_object_score, initial_result.score / 2 if initial_result else np.inf)
        self.time_s = self.last_search_s = self.last_activity_s = time_s
        self.velocity_m_s, self.hand_count = np.zeros(3), 0

    def update(
        self,
        image: UInt8[ndarray, "height width 3"],
        K: Float[ndarray, "3 3"],
        hands: Sequence[HandResult],
        time_s: float,
    ) -> None:
        """Set `current` to the object's pose in `image`, or to None. A lost object is searched for near `hands`."""
        config, step_s, result = self.config, time_s - self.time_s, None
        if self.current or len(hands) > self.hand_count:
            self.last_activity_s = time_s
        if self.current:
            points_obj_m = self.localizer.predictor.weights.view.get_object_box_points_m(self.rigid_object)
            displacement_m = self.velocity_m_s * min(step_s, config.max_extrapolation_s)
            points_px = project_points(transform_points(self.current.T_cam_obj, points_obj_m) + displacement_m, K)
            result = self._predict_object(image, K, hands, points_px)
        is_active = time_s - self.last_activity_s < config.object_activity_timeout_s
        interval_s = config.active_redetection_interval_s if is_active else config.idle_redetection_interval_s
        if not result and time_s - self.last_search_s >= interval_s:
            result, self.last_search_s = self._predict_object(image, K, hands, None), time_s
        if result:
            self.min_score = max(self.min_score, min(config.min_object_score, result.score / 2))
        if result and self.last_observed:
            result = select_nearest_symmetry(self.rigid_object, result, self.last_observed.T_cam_obj, K)
        if result and self.current and step_s <= config.max_extrapolation_s:
            # Only the lateral velocity is estimated, since depth is too noisy to extrapolate.
            previous_m, position_m = (x.vertices_cam_m.mean(0) for x in (self.current, result))
            lateral_step_m = position_m * previous_m[2] / position_m[2] - previous_m
            self.velocity_m_s = (self.velocity_m_s + lateral_step_m / step_s) / 2
        else:
            self.velocity_m_s = np.zeros(3)
        self.current, self.last_observed = result, result or self.last_observed
        self.time_s, self.hand_count = time_s, len(hands)

    def _predict_object(
        self, image: ndarray, K: ndarray, hands: Sequence[HandResult], box_points_px: ndarray | None
    ) -> ObjectResult | None:
        hand_regions = [make_hand_region(image, K, compute_hand_box_points(x.joints_px), x.side) for x in hands]
        region = self.localizer.locate_object(image, K, self.rigid_object.name, hand_regions, box_points_px)
        if region is None:
            return None
        result = self.localizer.predictor.predict([replace(region, has_object_box=False)], use_tta=False)[0].object
        if result is None or result.score < self.min_score:
            return None
        is_visible = compute_visible_fraction(result.keypoints_px, image) >= self.config.min_visible_fraction
        return result if is_visible else None


def select_nearest_symmetry(
    rigid_object: RigidObject, result: ObjectResult, T_previous: Float[ndarray, "4 4"], K: Float[ndarray, "3 3"]
) -> ObjectResult:
    """Return `result` at the symmetry-equivalent pose with the smallest rotation from `T_previous`."""
    poses = result.T_cam_obj @ rigid_object.symmetries
    nearest_index = (poses[:, :3, :3] * T_previous[:3, :3]).sum((1, 2)).argmax()
    return make_object_result(rigid_object, poses[nearest_index], K, result.score)
