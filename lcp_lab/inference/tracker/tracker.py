"""Track hands and the named object through a sequence of frames, with persistent ids and temporal smoothing."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from data_prep.crop_config import compute_hand_box_points
from data_prep.io.images import ImageSource, load_rgb
from lcp_core.errors import InputError
from lcp_core.geometry.camera import project_points
from lcp_lab.inference.estimator import Estimator
from lcp_lab.inference.localization.hands import make_hand_region
from lcp_lab.inference.localization.localizers import DetectingLocalizer
from lcp_lab.inference.postprocess.camera import CameraModel
from lcp_lab.inference.postprocess.hand_length import scale_hand_to_length, validate_hand_length
from lcp_lab.inference.postprocess.objects import make_object_result
from lcp_lab.inference.postprocess.result import HandResult, ObjectResult, Result
from lcp_lab.inference.runtime.fusion import assume_constant_weights
from lcp_lab.inference.tracker.config import TrackerConfig
from lcp_lab.inference.tracker.frame_result import FrameResult, TrackedHand, extend_dataclass
from lcp_lab.inference.tracker.hand_tracker import HandTracker
from lcp_lab.inference.tracker.object_tracker import ObjectTracker
from lcp_lab.inference.tracker.smoothing import smooth_hand, smooth_object


class FrameState(NamedTuple):
    """The unsmoothed predictions of one frame, and each hand's mean shape up to it, by track id."""

    frame: int
    time_s: float
    hands: dict[int, TrackedHand]
    shapes: dict[int, ndarray]
    object: ObjectResult | None
    camera: CameraModel


class Tracker:
    """Tracks one video or camera. `arguments` are those of `Estimator.__call__`; boxes apply to the first frame."""

    camera: CameraModel

    def __init__(
        self, estimator: Estimator, *, smooth: bool = True, config: TrackerConfig = TrackerConfig(), **arguments: Any
    ) -> None:
        if not isinstance(estimator.localizer, DetectingLocalizer):
            raise InputError("video needs LCP+ weights, such as the default: these cannot detect that a hand is absent")
        self.estimator, self.localizer = estimator, estimator.localizer
        self.smooth, self.config, self.arguments = smooth, config, arguments
        self.hand_length_m = arguments.pop("hand_length_m", None)
        validate_hand_length(self.hand_length_m)
        self.states: deque[FrameState] = deque(
            maxlen=config.max_past_frame_count + 1 + config.max_lookahead_frame_count
        )

    def __call__(self, image: ImageSource, time_s: float) -> FrameResult:
        """Return the result for `image` at once, smoothed over past frames only. `time_s` is from a monotonic clock."""
        return self._make_result(*self._observe_frame(image, time_s))

    def track(self, frames: Iterable[tuple[ImageSource, float]]) -> Iterator[FrameResult]:
        """Yield a result for each (image, time_s) of `frames`, delayed by the lookahead for better smoothing."""
        config, pending = self.config, deque[tuple[FrameState, ndarray]]()
        for image, time_s in frames:
            pending.append(self._observe_frame(image, time_s, allow_size_change=True))
            while pending and (
                time_s - pending[0][0].time_s >= config.smoothing_lookahead_s
                or len(pending) > config.max_lookahead_frame_count
            ):
                yield self._make_result(*pending.popleft())
        while pending:
            yield self._make_result(*pending.popleft())

    @assume_constant_weights()
    def _observe_frame(
        self, image: ImageSource, time_s: float, allow_size_change: bool = False
    ) -> tuple[FrameState, ndarray]:
        is_rgb = isinstance(image, ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size
        pixels = np.array(image, order="C") if is_rgb else load_rgb(image)  # copied: a camera may reuse its buffer
        previous = self.states[-1] if self.states else None
        if not (previous.time_s if previous else -np.inf) < time_s < np.inf:
            raise InputError(f"each frame's time_s must be finite and later than the previous one, not {time_s}")
        if not previous:
            self._initialize_tracks(pixels, time_s)
        elif pixels.shape[1::-1] != self.camera.size_px and not allow_size_change:
            raise InputError("a frame differs in size from the first: use one Tracker for each camera")
        else:
            if pixels.shape[1::-1] != self.camera.size_px:
                self._replace_camera(pixels, previous.frame + 1)
            undistorted_image, K = self.camera.undistort_image(pixels), self.camera.K_undistorted
            self.hand_tracker.update(undistorted_image, K, time_s)
            if self.object_tracker:
                observations = [track.observation for track in self.hand_tracker.active_tracks]
                self.object_tracker.update(undistorted_image, K, observations, time_s)
        tracks = sorted(self.hand_tracker.active_tracks, key=lambda x: x.id)
        hands = {x.id: extend_dataclass(TrackedHand, x.hand, id=x.id) for x in tracks}
        shapes = {x.id: x.mean_shape for x in tracks}
        object_result = self.object_tracker.current if self.object_tracker else None
        self.states.append(
            FrameState(previous.frame + 1 if previous else 0, float(time_s), hands, shapes, object_result, self.camera)
        )
        return self.states[-1], pixels

    def _replace_camera(self, pixels: ndarray, frame_index: int) -> None:
        """Guess the intrinsics for the new size of `pixels`. Hands that it displaces are detected again."""
        if not self.camera.K_guessed:
            (width, height), (new_height, new_width) = self.camera.size_px, pixels.shape[:2]
            raise InputError(
                f"the frame size changes from {width} × {height} to {new_width} × {new_height} at frame {frame_index}, "
                "so the given intrinsics cannot apply to every frame: omit them, or split the video there"
            )
        self.camera = CameraModel.from_image(pixels)

    def _initialize_tracks(self, pixels: ndarray, time_s: float) -> None:
        """Predict the first frame as a single image. Later frames use the real-time model, if the weights have one."""
        result = self.estimator(pixels, **self.arguments)
        self.camera, K = result.camera, result.camera.K_undistorted
        hands = [replace(x, joints_px=project_points(x.joints_cam_m, K)) for x in result.hands]
        localizer, fallback_localizer = self.localizer.hands, None
        if realtime_localizer := self.localizer.realtime_hands:
            localizer, fallback_localizer = realtime_localizer, localizer
            # The two models differ in depth, which would cause a discontinuity after the first frame.
            image = self.camera.undistort_image(pixels)
            regions = [
                replace(
                    make_hand_region(image, K, compute_hand_box_points(x.joints_px), x.side),
                    hand_score=x.score,
                    side_score=x.side_score,
                )
                for x in hands
            ]
            hands = [x.hands[0] for x in localizer.predictor.predict(regions)]
        has_box, name = self.arguments.get("hand_box") is not None, self.arguments.get("object")
        is_side_known = has_box and bool(self.arguments.get("side"))
        self.hand_tracker = HandTracker(
            localizer, fallback_localizer, hands, time_s, has_box, is_side_known, self.config
        )
        self.object_tracker = (
            ObjectTracker(self.localizer.objects, name, result.object, time_s, self.config) if name else None
        )

    def _make_result(self, state: FrameState, pixels: ndarray) -> FrameResult:
        window = [
            x
            for x in self.states
            if abs(state.time_s - x.time_s) <= self.config.smoothing_past_s
            and x.camera is state.camera
            and state.frame - x.frame <= self.config.max_past_frame_count
        ]
        side = self.arguments.get("side")
        hands = [self._finalize_hand(x, state, window) for x in state.hands.values() if side in (None, x.side)]
        object_result = state.object and self._finalize_object(state.object, state, window)
        result = Result.from_undistorted(state.camera, pixels, hands, object_result)
        return extend_dataclass(FrameResult, result, frame=state.frame, time_s=state.time_s)

    def _finalize_hand(self, hand: TrackedHand, state: FrameState, window: Sequence[FrameState]) -> HandResult:
        model, K = self.estimator.predictor.hand_models[hand.side], state.camera.K_undistorted
        if self.smooth:
            window = [x for x in window if hand.id in x.hands and x.hands[hand.id].side == hand.side]
            times_s = np.array([x.time_s - state.time_s for x in window])
            hand = smooth_hand(times_s, [x.hands[hand.id] for x in window], window[-1].shapes[hand.id], model, K)
        return scale_hand_to_length(hand, model, K, self.hand_length_m) if self.hand_length_m else hand

    def _finalize_object(self, result: ObjectResult, state: FrameState, window: Sequence[FrameState]) -> ObjectResult:
        rigid_object, K = self.estimator.weights.objects[result.name], state.camera.K_undistorted
        if not self.smooth:
            return make_object_result(rigid_object, result.T_cam_obj, K, result.score)
        times_s = np.array([x.time_s - state.time_s for x in window if x.object])
        return smooth_object(times_s, [x.object for x in window if x.object], rigid_object, K)
