import numpy as np

from lcp_core.geometry.camera import MIRROR_X
from lcp_core.hand.model import rotate_pose
from lcp_lab.viz.sliders import draw_hand, hand_sliders


def test_draw_hand_mirrors_left_hand():
    pose_rad, shape = np.random.default_rng(0).normal(0, 0.2, (16, 3)), np.zeros(10)
    right, left = (
        draw_hand(pose, shape, side, 128).min(2) < 230
        for side, pose in {"right": pose_rad, "left": rotate_pose(pose_rad, MIRROR_X)}.items()
    )
    assert right.mean() > 0.05 and (right != left[:, ::-1]).mean() < 0.005


def test_every_slider_redraws_the_hand():
    controls, image_widget = hand_sliders().children
    for slider in (control for control in controls.children if hasattr(control, "max")):
        before = image_widget.value
        slider.value = slider.max / 2
        assert image_widget.value != before, slider.description
