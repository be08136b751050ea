"""`lcp predict`."""

import sys
import warnings
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from lcp_core.errors import InputError
from lcp_lab.cli.validation import validate_device_flag, validate_mano_flag
lazy from data_prep.io.calibration import Calibration
lazy from lcp_core.hand.mano import using_mano
lazy from lcp_lab.cli.batch_prediction import format_prediction_summary, predict_files
lazy from lcp_lab.cli.input_paths import InputFiles, collect_input_files
lazy from lcp_lab.inference.estimator import Estimator
lazy from lcp_lab.inference.postprocess.camera import resolve_camera_arguments
lazy from lcp_lab.inference.video_files import is_video

type FourFloats = tuple[float, float, float, float] | None

BOX_ARGUMENT = tyro.conf.arg(metavar="X1 Y1 X2 Y2")


def predict(
    inputs: Annotated[list[Path], tyro.conf.arg(metavar="INPUT...")],
    /,
    out: Path,
    hand_box: Annotated[FourFloats, BOX_ARGUMENT] = None,
    side: Literal["left", "right"] | None = None,
    object: str | None = None,
    object_box: Annotated[FourFloats, BOX_ARGUMENT] = None,
    object_mesh: Path | None = None,
    intrinsics: Annotated[FourFloats, tyro.conf.arg(metavar="FX FY CX CY")] = None,
    calibration: Path | None = None,
    cropped: bool = False,
    hand_length: Annotated[float | None, tyro.conf.arg(metavar="METERS")] = None,
    meshes: tuple[Literal["glb", "obj"], ...] = (),
    smooth: bool = True,
    weights: Path | None = None,
    mano: Path | None = None,
    device: str | None = None,
) -> None:
    """Estimate the 3D poses of the hands, and of a named object, in photos and videos.

    The default weights need no box and no side. A photo without a hand is reported as "no hand", and a named object
    that is not detected as absent. Weights of the paper's architecture need the boxes and the side.

    Args:
        inputs: Photos, videos, and directories of them.
        out: The output directory. A photo gives NAME.json and NAME.overlay.jpg, and a video gives NAME.jsonl, NAME.npz
            and NAME.overlay.mp4.
        hand_box: Estimate only the hand in this box, which spans wrist to fingertips, in pixels of the upright photo
            or of a video's first frame. For box-free two-hand weights, it spans both hands.
        side: The side of the hand in --hand-box, as it appears. Without a box, the side of the hands to keep.
        object: The name of an object that the weights were trained on.
        object_box: The box of the whole object, occluded parts included. Its pose is then reported whatever its score.
        object_mesh: A mesh of --object, in meters, to use instead of the geometric primitive in the weights.
        intrinsics: The camera's intrinsics in pixels (default: from the EXIF focal length, or else a typical field of
            view, which makes depth approximate).
        calibration: Instead of --intrinsics, a file from OpenCV, ROS, Kalibr, COLMAP, RealSense, Open3D or BOP.
        cropped: The intrinsics are those of a cropped image, so their principal point may be far from its center.
        hand_length: The distance from the wrist crease to the middle fingertip, such as 0.185. It fixes the hands'
            scale and depth.
        meshes: For each photo, also write NAME.scene.glb, NAME.scene.obj or both.
        smooth: For each video, smooth the poses over time.
        weights: A weights file, an export directory, or a pretrained model: lcp-plus-dino, lcp-plus-tiny, lcp-tiny or
            lcp-box-free-tiny (default: the first, with the second for video and the built-in objects).
        mano: MANO's zip file or directory, if the weights were trained with it (default: LCP_MANO).
        device: Such as cpu, cuda:1 or mps (default: a usable CUDA GPU, or else cpu). An export runs on the CPU.
    """
    if not inputs:
        raise InputError("name at least one photo, video or directory")
    if object_mesh and not object:
        raise InputError("--object-mesh needs --object, the name of the object whose mesh it is")
    validate_device_flag(device, weights)
    arguments: dict[str, Any] = {
        "hand_box": hand_box,
        "side": side,
        "object": object,
        "object_box": object_box,
        "calibration": _load_calibration(intrinsics, calibration, cropped),
        "hand_length_m": hand_length,
    }
    input_files = collect_input_files(inputs, out)
    _validate_media_flags(input_files, meshes, smooth)

    def load_estimator() -> Estimator:
        fast = len(inputs) > 1 or inputs[0].is_dir() or is_video(inputs[0])
        object_meshes = {object: object_mesh} if object and object_mesh else None
        with using_mano(mano):
            estimator = Estimator.load(weights, device, fast=fast, object_meshes=object_meshes)
        validate_mano_flag(mano, estimator.weights.hand_fingerprint, weights or "the default weights")
        estimator.validate_arguments(**arguments)
        return estimator

    has_failed = False
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")  # about invalid tags and sizes, without the file name
        for outcome in predict_files(load_estimator, input_files, meshes, smooth, **arguments):
            if isinstance(outcome, str):
                has_failed = True
                print(f"lcp: {outcome}", file=sys.stderr)
            else:
                print(format_prediction_summary(outcome, object, meshes), flush=True)
    if skipped_paths := input_files.skipped_paths:
        print(f"Skipped, as neither photos nor videos: {len(skipped_paths)}, such as {skipped_paths[0]}")
    sys.exit(1 if has_failed else 0)


def _load_calibration(intrinsics: FourFloats, path: Path | None, is_cropped: bool) -> Calibration | None:
    """Return the calibration of --intrinsics or --calibration. Each image is validated against it."""
    if intrinsics is None and path is None:  # the camera module imports PyTorch
        if is_cropped:
            raise InputError("--cropped has no effect without --intrinsics or --calibration")
        return None
    match resolve_camera_arguments(intrinsics, path):
        case Calibration(size_px=size_px) if size_px and is_cropped:
            raise InputError(f"--cropped has no effect: {path} states its image size")
        case Calibration() as calibration:
            return replace(calibration, is_cropped=is_cropped)
    assert intrinsics is not None
    return Calibration.from_intrinsics(intrinsics, is_cropped)


def _validate_media_flags(input_files: InputFiles, meshes: Collection[str], smooth: bool) -> None:
    """Reject a flag for photos if all `input_files` are videos, and a flag for videos if all are photos."""
    if not (paths := input_files.paths):
        return
    if meshes and all(map(is_video, paths)):
        raise InputError("--meshes has no effect: mesh files are written for photos, and every input is a video")
    if not smooth and not any(map(is_video, paths)):
        raise InputError("--no-smooth has no effect: smoothing applies to videos, and no input is one")
