from contextlib import nullcontext

import pytest
from PIL import Image


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("predict clip.mp4 --out out --meshes glb", "--meshes has no effect"),
        ("predict photo.png --out out --no-smooth", "--no-smooth has no effect"),
        ("predict photo.png --out out --object-mesh mug.obj", "--object-mesh needs --object"),
        ("predict photo.png --out out --weights lcp-tiny --mano mano", "--mano has no effect"),
        ("predict photo.png --out out --weights exported --device cuda:1", "--device cuda:1 has no effect"),
        ("eval --data STORE --out out --weights exported --device cuda", "--device cuda has no effect"),
        ("eval --data STORE --out out --json --format csv", "--json conflicts with --format csv"),
        ("eval --data STORE --out out --mano mano", "--mano has no effect"),
        ("score saved.npz --data STORE --mano mano", "--mano has no effect"),
        ("score pred.json --data STORE --mano mano", "--mano has no effect"),
        ("export --out out --mano mano", "--mano has no effect without --int8"),
        ("export --out out --weights lcp-tiny --int8 STORE --mano mano", "--mano has no effect"),
    ],
)
def test_flag_without_effect_is_rejected(arguments, expected_message, run_cli, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in ("predict", "evaluate", "export"):  # accept --mano without MANO's files
        monkeypatch.setattr(f"lcp_lab.cli.{module}.using_mano", nullcontext)
    Image.new("RGB", (32, 32)).save("photo.png")
    (tmp_path / "exported").mkdir()
    (tmp_path / "exported/export.json").touch()
    outcome = run_cli(*(store.path if word == "STORE" else word for word in arguments.split()))
    assert outcome.status == 1 and expected_message in outcome.err and not (tmp_path / "out").exists()
