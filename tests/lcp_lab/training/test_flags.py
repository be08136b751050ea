import pytest

from lcp_lab.training.config import FLAG_NAMES
from lcp_lab.training.flags import parse_recipe_flags


def test_only_given_flags_are_returned():
    flags = "--seed=0 --no-pretrained --view.size-px 64 --model.no-share-context --model.hand-context-boxes hand object"
    assert parse_recipe_flags("lcp", flags.split()) == {
        "seed": 0,
        "pretrained": False,
        "view.size_px": 64,
        "model.share_context": False,
        "model.hand_context_boxes": ("hand", "object"),
    }


@pytest.mark.parametrize(("name", "short_flag"), FLAG_NAMES.items())
def test_short_and_long_flags_set_same_field(name, short_flag):
    for flag in (short_flag, name.replace("_", "-")):
        assert parse_recipe_flags("hand-detector", [f"--{flag}", "8"]) == {name: 8}


def test_format1_flags_are_accepted():
    flags = "--echo 4 --model.hidden 8 --augment.relight 0.5 --schedule cooldown --no-keep-hand"
    assert parse_recipe_flags("your-object", flags.split()) == {
        "echo_factor": 4,
        "model.feed_forward_dim": 8,
        "augment.illumination_std": 0.5,
        "schedule": "wsd-sqrt",
        "freeze_hand": False,
    }


@pytest.mark.parametrize("flags", ["--loss.pose 1", "--model.dim 8", "--symmetries", "--baseline None"])
def test_detector_has_no_pose_flags(flags, capsys):
    with pytest.raises(SystemExit):
        parse_recipe_flags("hand-detector", flags.split())
    assert flags.split()[0] in capsys.readouterr().err
