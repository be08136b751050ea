"""The box editor: a Jupyter widget to upload a photo and edit its bounding boxes."""

lazy from lcp_lab.viz.box_editor.widget import BoxEditor

__all__ = ["BoxEditor"]
