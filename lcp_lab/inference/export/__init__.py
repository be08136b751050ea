"""Export to ONNX, and post-training int8 quantization (docs/export.md)."""

lazy from lcp_lab.inference.export.onnx import export

__all__ = ["export"]
