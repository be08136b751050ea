"""A notebook widget to upload a photo, estimate its poses, and correct the boxes by dragging."""

from dataclasses import replace
from typing import Any

import numpy as np
import traitlets

from data_prep.io.images import DecodedImage, ImageSource, decode_image
from lcp_core.errors import InputError, require_choice
from lcp_core.geometry.boxes import HAND_BOX_SCALE, compute_bounding_box, compute_iou
from lcp_lab.inference.estimator import Estimator
from lcp_lab.inference.postprocess.result import HandResult, ObjectResult, Result
from lcp_lab.viz.box_editor.widget import BoxEditor

type BoxRecord = dict[str, Any]


class PhotoEditor(BoxEditor):
    """Reruns `estimator` whenever a box changes. `result` is always the displayed one.

    Args:
        estimator: An `Estimator` with LCP+ weights.
        photo: The initial photo.
        object: The initial object name.
        K: The intrinsics of `photo`. An uploaded photo has its own.
        arguments: `calibration` and `hand_length_m`, for every photo.
    """

    def __init__(
        self,
        estimator: Estimator,
        photo: ImageSource | None = None,
        object: str | None = None,
        K: Any = None,
        **arguments: Any,
    ) -> None:
        if not estimator.detects:
            raise InputError(
                "the editor needs LCP+ weights, such as the default ones: these weights do not detect hands"
            )
        for name in arguments:
            require_choice("argument", name, ("calibration", "hand_length_m"))
        estimator.validate_arguments(object=object, K=K, **arguments)
        self.estimator, self.arguments = estimator, arguments
        self.result: Result | None = None
        self._boxes_with_poses: list[tuple[BoxRecord, HandResult | ObjectResult | None]] = []
        super().__init__(estimator.objects, object=object)
        if photo is not None:
            self.load(photo, K)

    def load(self, photo: ImageSource, K: Any = None) -> None:
        """Detect the hands and the object in `photo`. On an error, the previous photo stays."""
        photo = decode_image(photo)
        result = self.estimator(photo, object=self.object, K=K, **self.arguments)
        self._photo: DecodedImage = photo
        self._K, self.result = K, result
        self._update_result([_pair_with_box(result, pose) for pose in (*result.hands, result.object) if pose])

    def reset(self) -> None:
        """Discard the edits to the boxes."""
        if self.result:
            self.load(self._photo, self._K)

    @traitlets.validate("object")
    def _validate_object(self, proposal: traitlets.Bunch) -> str | None:
        self.estimator.validate_arguments(object=proposal.value)
        return proposal.value

    @traitlets.observe("object")
    def _detect_object(self, _: traitlets.Bunch) -> None:
        with self.handle_request():
            if self.result:
                object_result = self.object and self._run_estimator(object=self.object).object
                hands = [pair for pair in self._boxes_with_poses if pair[0]["kind"] == "hand"]
                self._update_result([*hands, _pair_with_box(self.result, object_result)] if object_result else hands)

    @traitlets.observe("boxes")
    def _update_poses(self, change: traitlets.Bunch) -> None:
        if change.new != [box for box, _ in self._boxes_with_poses]:
            with self.handle_request():
                try:
                    self._update_result([(box, self._estimate_pose(box)) for box in change.new])
                except Exception:
                    self.boxes = [dict(box) for box, _ in self._boxes_with_poses]
                    raise

    def _estimate_pose(self, box: BoxRecord) -> HandResult | ObjectResult | None:
        """Return the pose in `box`. An unchanged box keeps its pose."""
        if self.result is None:
            raise InputError("no photo is loaded")
        for previous_box, pose in self._boxes_with_poses:
            if previous_box == box:
                return pose
        require_choice("kind of box", box.get("kind"), ("hand", "object"))
        if box["kind"] == "hand":
            return self._run_estimator(hand_box=box["box_px"], side=box.get("side")).hands[0]
        hands = [x for x in self.boxes if x["kind"] == "hand"]
        nearest_hand = max(hands, key=lambda x: compute_iou(np.array(x["box_px"]), np.array(box["box_px"])), default={})
        hand_inputs = {"hand_box": nearest_hand.get("box_px"), "side": nearest_hand.get("side")}
        return self._run_estimator(object=self.object, object_box=box["box_px"], **hand_inputs).object

    def _run_estimator(self, **arguments: Any) -> Result:
        return self.estimator(self._photo, K=self._K, **self.arguments, **arguments)

    def _update_result(self, boxes_with_poses: list[tuple[BoxRecord, Any]]) -> None:
        assert self.result
        hands = [pose for box, pose in boxes_with_poses if box["kind"] == "hand"]
        object_result = next((pose for box, pose in boxes_with_poses if box["kind"] == "object"), None)
        self.result = result = replace(self.result, hands=hands, object=object_result)
        self._boxes_with_poses, self.boxes = boxes_with_poses, [dict(box) for box, _ in boxes_with_poses]
        status_parts = [f"{hand.side} wrist {hand.translation_m[2]:.2f} m ahead" for hand in hands] or ["no hand"]
        status_parts += [f"the {self.object} is absent"] if self.object and not object_result else []
        status_parts.append(f"focal length {result.K[0, 0]:.0f} px{', guessed' * result.K_guessed}")
        labels = [
            f"{getattr(pose, 'side', self.object)} {pose.score:.0%}" if pose else "no pose fits"
            for _, pose in boxes_with_poses
        ]
        self.show_image(result.overlay(), result.camera.size_px, labels, "; ".join(status_parts))


def _pair_with_box(result: Result, pose: HandResult | ObjectResult) -> tuple[BoxRecord, HandResult | ObjectResult]:
    if isinstance(pose, HandResult):
        kind, box_px = "hand", compute_bounding_box(result.camera.project_to_image(pose.joints_cam_m), HAND_BOX_SCALE)
    else:
        kind, box_px = "object", compute_bounding_box(result.camera.project_to_image(pose.vertices_cam_m))
    return {"kind": kind, "box_px": box_px.round(1).tolist()}, pose
