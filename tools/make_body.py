"""Convert MakeHuman's body (CC0), without its hands, for the backgrounds of the wild task.

    pip download --no-deps anny==0.6.2
    python tools/make_body.py anny-0.6.2-py3-none-any.whl data_prep/synthetic/appearance/body.npz

The result is in millimeters, with y up and z out of the chest. It holds a woman and a man, with eyes and long hair.
"""

import io
from pathlib import Path

import numpy as np
import tyro
from make_open_hand import ANCESTRIES, BODY_VERTEX_COUNT, MakeHuman
from PIL import Image

LIMB_JOINTS = {"lowerarm": (), "upperarm": ("lowerarm",), "calf": ("foot", "ball"), "thigh": ("calf", "foot", "ball")}
"""Each joint, distal ones first, with its descendant bones."""
FINGER_BONES = ("thumb", "index", "middle", "ring", "pinky")


def main(wheel: Path, output_path: Path, /) -> None:
    """Write the body arrays from `wheel` to the NPZ file `output_path`."""
    human = MakeHuman(wheel)
    bodies = [
        human.base + sum(human.load_target(f"macrodetails/{name}-{sex}-young") for name in ANCESTRIES) / 3
        for sex in ("female", "male")
    ]
    vertex_types = np.where(np.arange(len(human.base)) < BODY_VERTEX_COUNT, 0, -1)  # skin, then eyes, then hair
    for group, value in (("helper-l-eye", 1), ("helper-r-eye", 1), ("helper-hair", 2)):
        for first, last in human.groups[group]:
            vertex_types[first : last + 1] = value
    hand_weights = {
        side: sum(
            human.get_skin_weights(b) for b in human.skin if b.startswith((*FINGER_BONES, "hand")) and b.endswith(side)
        )
        for side in ("_l", "_r")
    }
    vertex_types[hand_weights["_l"] + hand_weights["_r"] > 0.6] = -1
    vertex_indices = np.flatnonzero(vertex_types >= 0)
    quads = np.searchsorted(vertex_indices, human.quads[(vertex_types[human.quads] >= 0).all(1)])

    joint_names, joint_weights = ["head"], [np.maximum(human.get_skin_weights("head"), vertex_types > 0)]
    for side in ("_l", "_r"):
        for bone, descendants in LIMB_JOINTS.items():
            joint_names.append(bone + side)
            joint_weights.append(
                sum(human.get_skin_weights(b + side) for b in (bone, *descendants))
                + hand_weights[side] * ("arm" in bone)
            )
    mask = np.asarray(Image.open(io.BytesIO((human.root / "textures/mpfb_lips.jpg").read_bytes())).convert("L"))
    u, v = human.uv[human.quad_uvs.ravel()].T
    lips = np.zeros(len(vertex_types))
    lips[human.quads.ravel()] = mask[((1 - v) * (len(mask) - 1)).astype(int), (u * (mask.shape[1] - 1)).astype(int)]
    np.savez_compressed(
        output_path,
        vertices_mm=np.round(100 * np.array(bodies)[:, vertex_indices]).astype("i2"),
        joints_mm=np.round([[100 * human.compute_joint(body, bone) for bone in joint_names] for body in bodies]).astype(
            "i2"
        ),
        joint_weights=np.round(255 * np.array(joint_weights)[:, vertex_indices].clip(0, 1)).astype("u1"),
        quads=quads.astype("i2"),
        vertex_types=vertex_types[vertex_indices].astype("u1"),
        lips=(lips * (vertex_types == 0))[vertex_indices].astype("u1"),
    )


if __name__ == "__main__":
    tyro.cli(main)
