"""Track hands between frames: motion prediction, handedness, data association and re-detection."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, logit

from data_prep.crop_config import compute_hand_box_points
from lcp_core.geometry.boxes import compute_square_box
from lcp_core.hand.joints import Side
from lcp_lab.inference.localization.hands import (
    AnyHand,
    HandLocalizer,
    get_score,
    is_duplicate_hand,
    make_hand_region,
)
from lcp_lab.inference.postprocess.hands import HandCandidate
from lcp_lab.inference.postprocess.result import HandResult
from lcp_lab.inference.tracker.config import TrackerConfig

OPPOSITE_SIDE: dict[Side, Side] = {"right": "left", "left": "right"}


@dataclass(eq=False)
class HandTrack:
    id: int
    observation: HandResult
    time_s: float
    side_logit: float
    """The accumulated log odds that the observation's side is correct."""
    mean_shape: Float[ndarray, " 10"]
    age: int = 1
    velocity_px_s: Float[ndarray, " 2"] = field(default_factory=lambda: np.zeros(2))

    @property
    def hand(self) -> HandResult:
        """The latest observation, with the track's `side_score`."""
        return replace(self.observation, side_score=float(expit(self.side_logit)))

    def predict_box_points(self, time_s: float, config: TrackerConfig) -> Float[ndarray, "21 2"]:
        """Return the hand's box points, extrapolated to `time_s`."""
        displacement_px = self.velocity_px_s * min(time_s - self.time_s, config.max_extrapolation_s)
        return compute_hand_box_points(self.observation.joints_px, config.box_scale) + displacement_px

    def add_observation(self, hand: HandResult, time_s: float, config: TrackerConfig) -> None:
        """Update the velocity and the mean shape with `hand`, observed at `time_s`."""
        step_px, step_s = (hand.joints_px - self.observation.joints_px).mean(0), time_s - self.time_s
        is_recent = step_s <= config.max_extrapolation_s
        self.velocity_px_s = (self.velocity_px_s + 2 * step_px / step_s) / 3 if is_recent else np.zeros(2)
        self.observation, self.time_s, self.age = hand, time_s, self.age + 1
        self.mean_shape = self.mean_shape + (hand.shape - self.mean_shape) / min(self.age, config.shape_window)


class HandTracker:
    """Tracks `initial_hands`, which were observed at `time_s`, and the hands that appear later.

    Args:
        fallback_localizer: A slower and more sensitive localizer, which runs at intervals while no hand is tracked.
        single_hand: Track only the initial hand.
        is_side_known: With `single_hand`, never change its side.
    """

    def __init__(
        self,
        localizer: HandLocalizer,
        fallback_localizer: HandLocalizer | None,
        initial_hands: Sequence[HandResult],
        time_s: float,
        single_hand: bool,
        is_side_known: bool,
        config: TrackerConfig,
    ) -> None:
        self.localizer, self.fallback_localizer, self.config = localizer, fallback_localizer, config
        self.single_hand, self.is_side_known, self.ids = single_hand, is_side_known, count()
        self.active_tracks = [self._start_track(hand, time_s) for hand in initial_hands]
        self.lost_tracks: list[HandTrack] = []
        self.level_index, self.level_time_s, self.fallback_time_s = 0, time_s, time_s

    def update(self, image: UInt8[ndarray, "height width 3"], K: Float[ndarray, "3 3"], time_s: float) -> None:
        """Advance the active tracks to `image`, then detect new hands and associate them with lost tracks."""
        config, previous_tracks = self.config, self.active_tracks
        self.active_tracks = self._advance_tracks(image, K, time_s)
        newly_lost = [track for track in previous_tracks if track not in self.active_tracks]
        by_priority = sorted(self.lost_tracks + newly_lost, key=lambda x: (x.age >= config.confirmation_age, x.time_s))
        self.lost_tracks = by_priority[-config.max_lost_track_count :]
        if self.single_hand and self.active_tracks:
            return
        localizer, candidates = self.localizer, []
        if sizes_px := localizer.detector.pyramid_sizes_px if newly_lost else self._schedule_levels(image, time_s):
            tracked_boxes_px = [compute_square_box(x.observation.joints_px) for x in self.active_tracks]
            candidates = localizer.detect_hands(image, K, sizes_px, tracked_boxes_px, config.tracked_detection_iou)
        is_fallback_due = time_s - self.fallback_time_s >= config.fallback_interval_s
        if self.fallback_localizer and is_fallback_due and not (self.active_tracks or candidates):
            candidates, self.fallback_time_s = self.fallback_localizer.detect_hands(image, K), time_s
        self._associate([x for x in candidates if not self._is_tracked(x, self.active_tracks)], time_s)

    def _advance_tracks(self, image: ndarray, K: ndarray, time_s: float) -> list[HandTrack]:
        """Return the tracks that continue. Each takes one pass, unless it has left its crop or its side is checked."""
        config, tracks = self.config, self.active_tracks
        regions = [make_hand_region(image, K, x.predict_box_points(time_s, config), x.observation.side) for x in tracks]
        matches = []
        for track, candidate in zip(tracks, self.localizer.predictor.predict_candidates(regions), strict=True):
            crop_box_px = compute_square_box(candidate.region.box_points_px["hand"])
            points_px = compute_hand_box_points(candidate.joints_px)
            max_shift_px = config.recrop_fraction * (crop_box_px[2] - crop_box_px[0])
            has_moved = np.abs(compute_square_box(points_px) - crop_box_px).max() > max_shift_px
            if has_moved and get_score(candidate) >= config.min_hand_score:
                region = make_hand_region(image, K, points_px, candidate.side)
                (candidate,) = self.localizer.refine_boxes([region])
            if get_score(candidate) >= config.min_hand_score and self._is_visible(candidate, image):
                matches.append((track, candidate))
        continued_tracks: list[HandTrack] = []
        # If two tracks converge on one hand, the track whose side matches it continues.
        for track, candidate in sorted(matches, key=lambda x: (-self._get_side_logit(x[1]), -x[0].age)):
            if not self._is_tracked(candidate, continued_tracks):
                hand = self._solve_hand(candidate if self.is_side_known else self._update_side(track, candidate))
                track.add_observation(hand, time_s, config)
                continued_tracks.append(track)
        return continued_tracks

    def _update_side(self, track: HandTrack, candidate: HandCandidate) -> HandCandidate:
        """Add the handedness evidence of `candidate` to `track`, and return the prediction for the likelier side."""
        config, side_logit, opposite = self.config, self._get_side_logit(candidate), candidate
        if side_logit < 0 or track.age in config.side_check_ages:
            opposite = self._predict_as_side(candidate, OPPOSITE_SIDE[candidate.side])
            side_logit = (side_logit - self._get_side_logit(opposite)) / 2
        track.side_logit = min(track.side_logit + side_logit, config.max_track_side_logit)
        if track.side_logit >= 0:
            return candidate
        track.side_logit = -track.side_logit
        older_tracks = [x for x in self.lost_tracks if x.observation.side == opposite.side and x.age > track.age]
        if older_tracks and track.age <= max(config.side_check_ages, default=0):  # a returning hand was given a new id
            track.id = older_tracks[-1].id
            self.lost_tracks.remove(older_tracks[-1])
        return opposite

    def _schedule_levels(self, image: ndarray, time_s: float) -> list[int]:
        """Return the pyramid levels for this frame: the next in round-robin order, and each recently lost hand's."""
        config, detector = self.config, self.localizer.detector
        sizes_px = {
            detector.select_pyramid_size(np.ptp(track.observation.joints_px, axis=0).max(), image)
            for track in self.lost_tracks
            if track.age >= config.confirmation_age and time_s - track.time_s < config.lost_track_timeout_s
        }
        level_count = len(detector.pyramid_sizes_px)
        due_count = int((time_s - self.level_time_s) / config.pyramid_cycle_s * level_count + 0.01)
        for _ in range(min(level_count, due_count if self.active_tracks else max(due_count, 2))):
            self.level_index, self.level_time_s = self.level_index + 1, time_s
            sizes_px.add(detector.pyramid_sizes_px[self.level_index % level_count])
        return sorted(sizes_px)

    def _associate(self, candidates: Sequence[HandCandidate], time_s: float) -> None:
        """Match `candidates` to lost tracks by the Hungarian algorithm, and start a track for each of the others."""
        costs = np.array([self._compute_association_cost(t, x, time_s) for x in candidates for t in self.lost_tracks])
        costs = costs.reshape(len(candidates), len(self.lost_tracks))
        pairs = zip(*linear_sum_assignment(costs), strict=True)
        matches = {int(row): self.lost_tracks[column] for row, column in pairs if costs[row, column] < 1}
        for index, candidate in enumerate(candidates):
            if track := matches.get(index):
                side = track.observation.side
                hand = self._solve_hand(candidate if candidate.side == side else self._predict_as_side(candidate, side))
                track.add_observation(hand, time_s, self.config)
                self.lost_tracks.remove(track)
                self.active_tracks.append(track)
            elif not self.single_hand:
                self.active_tracks.append(self._start_track(self._solve_hand(candidate), time_s))

    def _compute_association_cost(self, track: HandTrack, candidate: HandCandidate, time_s: float) -> float:
        """Return a cost below 1 if `candidate` has the side of `track`, its last position, or an uncertain side."""
        config, previous_px = self.config, track.observation.joints_px
        distance_px = np.linalg.norm((candidate.joints_px - previous_px).mean(0))
        relative_distance = distance_px / max(np.ptp(previous_px, axis=0).max(), 1)
        cost = 0.2 * relative_distance / (1 + relative_distance) + 0.3 * (track.age < config.confirmation_age)
        if candidate.side != track.observation.side:
            is_continuous = relative_distance < 0.5 and time_s - track.time_s < config.max_extrapolation_s
            is_side_uncertain = self._get_side_logit(candidate) < config.max_frame_side_logit / 2
            cost += 0.4 if is_continuous or is_side_uncertain else 1
        return float(cost)

    def _start_track(self, hand: HandResult, time_s: float) -> HandTrack:
        side_logit = self.config.max_track_side_logit if self.is_side_known else max(self._get_side_logit(hand), 0)
        return HandTrack(next(self.ids), hand, time_s, side_logit, hand.shape)

    def _predict_as_side(self, candidate: HandCandidate, side: Side) -> HandCandidate:
        return self.localizer.predictor.predict_candidates([replace(candidate.region, side=side)])[0]

    def _solve_hand(self, candidate: HandCandidate) -> HandResult:
        return self.localizer.predictor.solve_hands([candidate])[0]

    def _get_side_logit(self, hand: AnyHand) -> float:
        limit = self.config.max_frame_side_logit
        return float(np.clip(logit(hand.side_score), -limit, limit))

    def _is_tracked(self, candidate: HandCandidate, tracks: Sequence[HandTrack]) -> bool:
        return any(is_duplicate_hand(candidate, track.observation, self.localizer.config) for track in tracks)

    def _is_visible(self, candidate: HandCandidate, image: ndarray) -> bool:
        """Return whether enough joints of `candidate` are in `image`, and its size is plausible."""
        size_px = np.ptp(candidate.joints_px, axis=0).max()
        is_inside = compute_visible_fraction(candidate.joints_px, image) >= self.config.min_visible_fraction
        return bool(is_inside and self.config.min_hand_size_px < size_px < 2 * max(image.shape))


def compute_visible_fraction(points_px: Float[ndarray, "n 2"], image: UInt8[ndarray, "height width 3"]) -> float:
    """Return the fraction of `points_px` that lie in `image`."""
    return float(((points_px >= 0) & (points_px < image.shape[1::-1])).all(1).mean())
