"""Joint names and orders."""

from typing import Literal

type Side = Literal["right", "left"]

SIDES: tuple[Side, Side] = ("right", "left")
FINGERS = ("thumb", "index", "middle", "ring", "little")

JOINT_NAMES = ("wrist", *(f"{f} {part}" for f in FINGERS for part in ("base", "middle", "distal", "tip")))
"""The order of the 21 joints everywhere in this project."""

BONES = tuple((0 if joint % 4 == 1 else joint - 1, joint) for joint in range(1, 21))

MANO_PARENTS = (-1, 0, 1, 2, 0, 4, 5, 0, 7, 8, 0, 10, 11, 0, 13, 14)
"""The kinematic tree. A pose's 16 rotations keep MANO's order: wrist, index, middle, little, ring, thumb."""

JOINTS_FROM_MANO = (0, 13, 14, 15, 16, 1, 2, 3, 17, 4, 5, 6, 18, 10, 11, 12, 19, 7, 8, 9, 20)
"""The index of each joint among MANO's 16 joints followed by the five fingertips, thumb first."""

JOINTS_FROM_INTERHAND = (20, 3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12, 19, 18, 17, 16)
"""The index of each joint in InterHand2.6M, which orders fingers from tip to base, with the wrist last."""

WRIST, MIDDLE_BASE = JOINT_NAMES.index("wrist"), JOINT_NAMES.index("middle base")
FINGERTIP_JOINTS = tuple(JOINT_NAMES.index(f"{finger} tip") for finger in FINGERS)

ROTATION_NAMES = tuple(JOINT_NAMES[JOINTS_FROM_MANO.index(joint)] for joint in range(16))
