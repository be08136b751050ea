"""The parametric hand model and its joints. The default model is `lcp_core.open_hand`."""

lazy from lcp_core.hand.joints import BONES, JOINT_NAMES, MANO_PARENTS, ROTATION_NAMES, SIDES, Side
lazy from lcp_core.hand.lookup import hand_models
lazy from lcp_core.hand.mano import load_mano, using_mano
lazy from lcp_core.hand.model import HandMesh, HandModel, rotate_pose

__all__ = [
    "BONES",
    "JOINT_NAMES",
    "MANO_PARENTS",
    "ROTATION_NAMES",
    "SIDES",
    "HandMesh",
    "HandModel",
    "Side",
    "hand_models",
    "load_mano",
    "rotate_pose",
    "using_mano",
]
