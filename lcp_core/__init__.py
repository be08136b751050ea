"""The paper: geometry, hand and object models, the network, its losses and the metrics.

`extensions` holds what is not in the paper, and `presets` builds models from both. No other module imports those two.
"""

lazy from lcp_core import metrics
lazy from lcp_core.errors import InputError
lazy from lcp_core.hand.open_hand import open_hand
lazy from lcp_core.losses import LCPLoss, LossWeights, TwoHandLoss
lazy from lcp_core.objects import BOX_EDGES, KEYPOINT_NAMES, RigidObject
lazy from lcp_core.presets import LCP, PRESETS, Family, ModelConfig, ablations, get_family
lazy from lcp_core.targets import HandTargets, Targets

__all__ = [
    "BOX_EDGES",
    "KEYPOINT_NAMES",
    "LCP",
    "PRESETS",
    "Family",
    "HandTargets",
    "InputError",
    "LCPLoss",
    "LossWeights",
    "ModelConfig",
    "RigidObject",
    "Targets",
    "TwoHandLoss",
    "ablations",
    "get_family",
    "metrics",
    "open_hand",
]
