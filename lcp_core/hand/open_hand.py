"""The default hand model, which needs no license: MakeHuman's hand (CC0), converted by `tools/make_open_hand.py`."""

from functools import cache
from importlib.resources import files

import numpy as np
import torch
from numpy import ndarray

from lcp_core.hand.joints import Side
from lcp_core.hand.model import HandModel


@cache
def load_open_hand_arrays() -> dict[str, ndarray]:
    with (files("lcp_core.hand") / "open_hand.npz").open("rb") as file:
        return dict(np.load(file))


def open_hand(side: Side = "right", *, forearm: bool = False) -> HandModel:
    """Build the model of `side`. At rest, y is along the middle finger, z is the palm normal, and a right thumb is +x.

    Shape coefficients are in standard deviations over adults; the first is size.
    """
    arrays = {name: torch.tensor(array) for name, array in load_open_hand_arrays().items()}
    regressor, faces = arrays["J_regressor"], arrays["f"].long()
    vertex_count = len(arrays["v_template"]) if forearm else regressor.shape[1]
    right = HandModel(
        template_m=arrays["v_template"][:vertex_count],
        shape_dirs_m=arrays["shapedirs"][:vertex_count].contiguous(),
        pose_dirs_m=torch.zeros(135, vertex_count * 3),
        joint_regressor=torch.nn.functional.pad(regressor, (0, vertex_count - regressor.shape[1])),
        skin_weights=arrays["weights"][:vertex_count],
        faces=faces[(faces < vertex_count).all(1)],
        tips=arrays["tips"].long(),
    )
    return right if side == "right" else right.build_mirrored_model()
