"""Synthetic data: rendered hands and grasps, with exact labels.

`data_prep.synthetic.generate.generate` writes a store, and `RenderStream` renders samples on demand.
"""

lazy from data_prep.synthetic.generate import generate_store
lazy from data_prep.synthetic.hand.kinematics import compute_pose_from_angles
lazy from data_prep.synthetic.objects.catalog import OBJECT_NAMES, get_builtin_object, get_builtin_rigid_objects
lazy from data_prep.synthetic.own_objects import OwnObject, PreparedObject, prepare_object
lazy from data_prep.synthetic.stream import RenderStream
lazy from data_prep.synthetic.tasks.classroom import render_classroom_sample
lazy from data_prep.synthetic.tasks.general import render_general_sample
lazy from data_prep.synthetic.tasks.two_hands import render_two_hands_sample
lazy from data_prep.synthetic.tasks.video_clip import SyntheticClip
lazy from data_prep.synthetic.tasks.whole_scene import render_whole_scene
lazy from data_prep.synthetic.tasks.wild import render_wild_sample

__all__ = [
    "OBJECT_NAMES",
    "OwnObject",
    "PreparedObject",
    "RenderStream",
    "SyntheticClip",
    "compute_pose_from_angles",
    "generate_store",
    "get_builtin_object",
    "get_builtin_rigid_objects",
    "prepare_object",
    "render_classroom_sample",
    "render_general_sample",
    "render_two_hands_sample",
    "render_whole_scene",
    "render_wild_sample",
]
