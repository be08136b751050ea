"""From an image or a video to poses (docs/architecture.md)."""

lazy from lcp_lab.inference.ahead import read_ahead
lazy from lcp_lab.inference.estimator import Estimator
lazy from lcp_lab.inference.predictor import CropBatch, PosePredictor, PoseResult, RawPrediction
lazy from lcp_lab.inference.video import predict_video
lazy from lcp_lab.inference.video_files import VideoReader, open_video_writer

__all__ = [
    "CropBatch",
    "Estimator",
    "PosePredictor",
    "PoseResult",
    "RawPrediction",
    "VideoReader",
    "open_video_writer",
    "predict_video",
    "read_ahead",
]
