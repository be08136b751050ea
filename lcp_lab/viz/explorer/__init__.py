"""The attention explorer: a Jupyter widget for any model's attention maps (docs/explorer.md)."""

lazy from lcp_lab.viz.explorer.inputs import Attention, Layer, Prediction
lazy from lcp_lab.viz.explorer.widget import Explorer

__all__ = ["Attention", "Explorer", "Layer", "Prediction"]
