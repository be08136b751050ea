"""From a whole image to crop regions: hand detection, box refinement and object search."""

lazy from lcp_lab.inference.localization.config import DetectionConfig
lazy from lcp_lab.inference.localization.detector import Detection, HandDetector
lazy from lcp_lab.inference.localization.hands import HandLocalizer
lazy from lcp_lab.inference.localization.localizers import PoseQuery
lazy from lcp_lab.inference.localization.objects import ObjectLocalizer

__all__ = ["Detection", "DetectionConfig", "HandDetector", "HandLocalizer", "ObjectLocalizer", "PoseQuery"]
