"""Components that are not in the paper: LCP+, auxiliary losses, the DINOv2 encoder and the hand detector."""

lazy from lcp_core.extensions.auxiliary_loss import AuxiliaryLoss, AuxiliaryLossWeights, TwoHandAuxiliaryLoss
lazy from lcp_core.extensions.dinov2 import DinoBackbone, DinoEncoder
lazy from lcp_core.extensions.hand_detector import DetectorConfig, DetectorOutput, HandDetectorNetwork
lazy from lcp_core.extensions.lcp_plus import CONFIDENCE_RADIUS, AdaptiveBranch, AdaptiveQueries, DenseHeads
lazy from lcp_core.extensions.lcp_plus_loss import LCPPlusLoss, LCPPlusLossWeights
lazy from lcp_core.extensions.mirrored_hands import MirroredBranch, MirrorStream
lazy from lcp_core.extensions.numpy_skinning import skin_hand

__all__ = [
    "CONFIDENCE_RADIUS",
    "AdaptiveBranch",
    "AdaptiveQueries",
    "AuxiliaryLoss",
    "AuxiliaryLossWeights",
    "DenseHeads",
    "DetectorConfig",
    "DetectorOutput",
    "DinoBackbone",
    "DinoEncoder",
    "HandDetectorNetwork",
    "LCPPlusLoss",
    "LCPPlusLossWeights",
    "MirrorStream",
    "MirroredBranch",
    "TwoHandAuxiliaryLoss",
    "skin_hand",
]
