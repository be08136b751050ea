"""Lookup of a hand model by the fingerprint in a store or weights file."""

from collections.abc import Mapping
from typing import Literal

from lcp_core.errors import InputError
from lcp_core.hand.joints import Side
from lcp_core.hand.mano import load_mano
from lcp_core.hand.model import HandModel
from lcp_core.hand.open_hand import open_hand

type LeftHandVariant = Literal["mirrored", "published", "fixed"]
"""The mirrored right hand, which the network learns; or MANO's left hand, without or with the `shapedirs` fix."""


def hand_models(fingerprint: str, owner: object, left: LeftHandVariant = "mirrored") -> dict[Side, HandModel]:
    """Load the models that match `fingerprint`: the open hand, or MANO from `LCP_MANO`. Errors name `owner`."""
    right = open_hand()
    if right.fingerprint != fingerprint:
        mano = load_mano(required_by=f"{owner} uses hand model {fingerprint}, and so")
        if (right := mano.build_model()).fingerprint != fingerprint:
            raise InputError(f"{owner} uses hand model {fingerprint}, but {mano.path} contains {right.fingerprint}")
        if left != "mirrored":
            return {"right": right, "left": mano.build_model("left", fix_left=left == "fixed")}
    return {"right": right, "left": right.build_mirrored_model()}


def require_same_hand_model(fingerprints: Mapping[object, str]) -> None:
    """Raise `InputError` if `fingerprints` differ, since pose parameters are specific to a hand model."""
    if len(set(fingerprints.values())) > 1:
        names = {open_hand().fingerprint: "the open hand"}
        details = "; ".join(f"{owner}: {names.get(value, f'MANO {value}')}" for owner, value in fingerprints.items())
        raise InputError(f"the hand models differ ({details}). Only fine-tuning with --init can change the hand model")
