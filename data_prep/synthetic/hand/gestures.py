"""Random poses of a right hand without an object. The tables hold the angles of `kinematics`, in degrees."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator

from data_prep.synthetic.hand.contact import close_fingers, select_thumb_angles
from data_prep.synthetic.hand.kinematics import Skeleton, compute_fingertip_m
from data_prep.synthetic.objects.sdf import EMPTY_SDF
from data_prep.synthetic.sampling import sample_uniform

FLEXION_DEG = {
    "|": (0, 2, 2),  # extended
    "(": (22, 30, 15),  # relaxed
    "c": (42, 58, 32),  # curved, as in a pinch
    "7": (70, 10, 5),  # flexed at the knuckle only
    "?": (5, 75, 55),  # hooked
    "o": (82, 100, 60),  # curled
}
WILD_FLEXION_DEG = FLEXION_DEG | {
    ")": (-14, -3, -3),  # hyperextended
    "O": (90, 105, 68),  # clenched
    "e": (48, 108, 62),  # curled onto the distal palm
    "u": (30, 18, 10),  # cupped
}
THUMB_POSES_DEG = {
    "out": (8, 58, -5, -12),
    "beside": (18, 20, 5, 5),
    "relaxed": (40, 38, 12, 12),
    "opposed": (80, 28, 22, 25),
    "across": (88, 30, 52, 55),
    "up": (10, 62, -12, -28),
    "wide": (5, 75, -5, -15),
    "tight": (14, 12, 8, 0),
    "folded": (40, 14, 45, 55),
    "along": (38, 24, 15, 10),
    "forward": (75, 52, 0, -8),
}
FINGER_INDICES = {"index": 1, "middle": 2, "ring": 3, "little": 4}
"""In place of a thumb pose, a finger's name means that the thumb touches its tip."""
GESTURES = (  # the flexion codes from index to little finger, and the compatible thumb poses
    ("||||", ("out", "beside", "relaxed", "across")),
    ("||||", ("out", "beside")),
    ("((((", ("relaxed", "beside", "out")),
    ("|(((", ("relaxed", "beside")),
    ("((cc", ("relaxed", "opposed")),
    ("cccc", ("opposed", "relaxed")),
    ("oooo", ("across", "out", "beside")),
    ("oooo", ("across", "out")),
    ("|ooo", ("across", "out")),
    ("||oo", ("across", "out")),
    ("|||o", ("across",)),
    ("|oo|", ("across", "out")),
    ("ooo|", ("out", "across")),
    ("c(||", ("opposed",)),
    ("cooo", ("opposed", "beside")),
    ("7777", ("opposed", "beside")),
    ("????", ("out", "relaxed")),
)
WILD_GESTURES = (  # likewise, with the maximum splay
    ("||||", ("tight", "beside", "folded", "out"), 0.0),
    ("||||", ("wide", "out", "up", "folded", "forward"), 1.25),
    ("))))", ("wide", "out", "tight", "relaxed"), 1.2),
    ("uuuu", ("tight", "along", "forward", "out"), 0.3),
    ("OOOO", ("up", "up", "wide"), 0.0),
    ("eeee", ("up", "tight", "along", "across"), 0.0),
    ("OOOO", ("across", "along", "tight"), 0.0),
    ("|OOO", ("across", "along", "up", "middle"), 0.5),
    ("|eee", ("along", "middle", "wide"), 0.5),
    ("(cce", ("along", "relaxed", "middle"), 0.5),
    ("||oo", ("across", "ring", "wide"), 1.4),
    ("||oo", ("across", "ring"), -0.6),
    ("|||o", ("little", "across"), 1.2),
    ("|oo|", ("middle", "across", "wide"), 1.0),
    ("|cc|", ("middle", "ring"), 1.0),
    ("c|||", ("index",), 1.3),
    ("cu||", ("index",), 1.2),
    ("cccc", ("index", "middle", "forward"), 0.2),
    ("coOO", ("index", "along"), 0.2),
    ("ooo|", ("wide", "across"), 1.2),
)
ADDUCTED_DEG, ABDUCTED_DEG = np.array([-5, 0, 3, 5]), np.array([14, 0, -13, -30])
THUMB_RANGE_DEG = ((0, 10, -15, -30), (105, 72, 55, 70))
THUMB_CANDIDATE_COUNT = 160


def sample_abduction_deg(rng: Generator, splay: float) -> Float[ndarray, " 4"]:
    """Return the four fingers' abduction. `splay` interpolates from `ADDUCTED_DEG` (0) to `ABDUCTED_DEG` (1)."""
    return ADDUCTED_DEG + splay * (ABDUCTED_DEG - ADDUCTED_DEG) + rng.normal(0, 1 + 2 * splay, 4)


def sample_thumb_candidates(rng: Generator) -> Float[ndarray, "candidate 4"]:
    """Return thumb angles in radians, uniform within the joint limits."""
    return np.radians(rng.uniform(*THUMB_RANGE_DEG, (THUMB_CANDIDATE_COUNT, 4)))


def sample_gesture(skeleton: Skeleton, rng: Generator) -> Float[ndarray, "5 4"]:
    """Return the angles of one of `GESTURES`, of a blend of two, or of independently flexed fingers."""

    def sample_target_deg() -> ndarray:
        gesture_codes, thumb_poses = sample_uniform(rng, GESTURES)
        codes = rng.choice(list(FLEXION_DEG), 4) if rng.random() < 0.12 else gesture_codes
        flexion = np.array([FLEXION_DEG[code] for code in codes]) + rng.normal(0, 5, 3) + rng.normal(0, 4, (4, 3))
        splay = rng.beta(0.7, 0.9) * (1 - flexion[:, 0].clip(0, 90) / 110)
        abduction = ADDUCTED_DEG + splay * (sample_abduction_deg(rng, 1) - ADDUCTED_DEG)
        thumb = THUMB_POSES_DEG[rng.choice(thumb_poses)] + rng.normal(0, 7, 4)
        return np.vstack([thumb, np.column_stack([abduction, flexion])])

    target_deg = sample_target_deg()
    if rng.random() < 0.3:
        target_deg += rng.uniform(0, 0.5) * (sample_target_deg() - target_deg)
    return _close_to_target(skeleton, target_deg)


def sample_wild_gesture(skeleton: Skeleton, rng: Generator) -> Float[ndarray, "5 4"]:
    """Return angles from a wider distribution than that of `sample_gesture`."""
    selector = rng.random()
    if selector < 0.17:
        return sample_gesture(skeleton, rng)
    target_deg, thumb_pose = np.empty((5, 4)), ""
    if selector < 0.37:  # relaxed, with flexion increasing towards the little finger
        curl = rng.uniform(0, 1.1) + rng.uniform(-0.05, 0.25) * np.arange(4)[:, None]
        target_deg[1:, 1:] = curl * rng.uniform([10, 20, 8], [45, 55, 30]) + rng.normal(0, 4, (4, 3))
        target_deg[0], splay = rng.uniform((10, 15, -5, -12), (65, 48, 25, 30)), rng.uniform(0, 0.6)
    elif selector < 0.55:  # anywhere within the joint limits
        flexion = rng.uniform((-20, -3), (90, 105), (4, 2))
        flexion += rng.random() * (rng.uniform((-20, -3), (90, 105)) - flexion)
        target_deg[1:, 1:] = np.column_stack([flexion, flexion[:, 1] * rng.uniform(0.3, 0.75) + rng.normal(0, 6, 4)])
        target_deg[0], splay = rng.uniform(*THUMB_RANGE_DEG), rng.uniform(0, 1.2)
    else:
        codes, thumb_poses, max_splay = sample_uniform(rng, WILD_GESTURES)
        thumb_pose, splay = sample_uniform(rng, thumb_poses), max_splay * rng.uniform(0.3, 1)
        flexion = np.array([WILD_FLEXION_DEG[code] for code in codes])
        target_deg[1:, 1:] = flexion + rng.normal(0, 4, 3) + rng.normal(0, 3, (4, 3))
        target_deg[0] = THUMB_POSES_DEG.get(thumb_pose, THUMB_POSES_DEG["forward"]) + rng.normal(0, 6, 4)
    abduction = sample_abduction_deg(rng, 1) - ADDUCTED_DEG - [0, 8 * rng.random(), 0, 0]
    target_deg[1:, 0] = ADDUCTED_DEG + splay * (1 - target_deg[1:, 1].clip(0, 90) / 100) * abduction
    if splay < -0.35:  # the middle finger crosses behind the index finger
        target_deg[1:3, 1] = 16, -10
    angles = _close_to_target(skeleton, target_deg)
    if finger := FINGER_INDICES.get(thumb_pose):
        pad_m = compute_fingertip_m(skeleton, finger, angles[finger]) + np.array([0.003, -0.004, 0.007])
        target = angles.copy()
        target[0] = select_thumb_angles(skeleton, sample_thumb_candidates(rng), EMPTY_SDF, np.eye(4), pad_m)[0]
        angles = close_fingers(skeleton, angles, target, EMPTY_SDF, np.eye(4))[0]
    return angles


def _close_to_target(skeleton: Skeleton, target_deg: Float[ndarray, "5 4"]) -> Float[ndarray, "5 4"]:
    """Move the fingers towards `target_deg` with the thumb abducted, and then the thumb, until self-collision."""
    start_deg = np.column_stack([target_deg[:, 0], np.zeros((5, 3))])
    start_deg[0] = min(target_deg[0, 0], 45), 70, -5, -5
    angles = np.radians(start_deg)
    for fingers in (slice(1, 5), slice(0, 1)):
        target = angles.copy()
        target[fingers] = np.radians(target_deg[fingers])
        angles = close_fingers(skeleton, angles, target, EMPTY_SDF, np.eye(4))[0]
    return angles
