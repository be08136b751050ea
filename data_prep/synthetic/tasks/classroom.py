"""The classroom task: a right hand, mostly occluded by the upright object that it holds.

Its distribution is narrow, so that the paper's architecture learns it in minutes on one core: three objects with fixed
colors, as in YCB, viewed from one side.
"""

import zlib

import numpy as np
from scipy.spatial.transform import Rotation

from data_prep.sample import Sample
from data_prep.synthetic.appearance.skin import sample_skin_tone
from data_prep.synthetic.objects.catalog import get_builtin_object
from data_prep.synthetic.sampling import sample_uniform
from data_prep.synthetic.scene import DEFAULT_SIZE_PX, sample_subject, sample_view_direction
from data_prep.synthetic.tasks.general import rasterize_view, shade_and_label

CLASSROOM_OBJECTS = ("carton", "drill", "mug")
MIN_HAND_VISIBLE_FRACTION, MAX_HAND_VISIBLE_FRACTION = 0.15, 0.7
MAX_ROTATION_DEG = np.array([40, 25, 25])
"""The object's maximum yaw, pitch and roll."""
VIEWS_PER_GRASP = 6

_R_VIEW_OBJ = np.array([[0, 0, -1], [0, -1, 0], [-1, 0, 0]])  # upright, with its +x side facing the camera


def render_classroom_sample(
    seed: int, index: int, size_px: int = DEFAULT_SIZE_PX, objects: tuple[str, ...] = CLASSROOM_OBJECTS
) -> Sample:
    """Render sample `index`, which depends only on the arguments."""
    rng = np.random.default_rng([seed, index, 1])
    name, tone = sample_uniform(rng, objects), sample_skin_tone(rng)
    while True:
        subject = sample_subject(rng, "holding", get_builtin_object(name), "right")
        T_hand_obj = subject.T_hand_obj
        object_to_hand_m = subject.arm.joints_m.mean(0) - T_hand_obj[:3, 3]
        for _ in range(VIEWS_PER_GRASP):
            angles_deg = rng.uniform(-MAX_ROTATION_DEG, MAX_ROTATION_DEG)
            R_jitter = Rotation.from_euler("yxz", angles_deg, degrees=True).as_matrix()
            R_view_hand = R_jitter @ _R_VIEW_OBJ @ T_hand_obj[:3, :3].T
            # The hand is behind the object with its thumb side up, and the forearm occludes neither.
            if (R_view_hand @ object_to_hand_m)[2] > 0 and R_view_hand[1, 0] < 0 and R_view_hand[2, 1] < 0.5:
                material_rng = np.random.default_rng(zlib.crc32(name.encode()))
                view = rasterize_view(
                    rng, subject, tone, sample_view_direction(rng), R_view_hand, size_px, material_rng
                )
                if MIN_HAND_VISIBLE_FRACTION <= view.hand_visible_fraction <= MAX_HAND_VISIBLE_FRACTION:
                    return shade_and_label(rng, subject, tone, view, f"classroom/{seed}/{index}")
