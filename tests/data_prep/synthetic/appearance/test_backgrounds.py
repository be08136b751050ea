import numpy as np
import pytest
from PIL import Image

from data_prep.sample import Part
from data_prep.synthetic.generate import generate_store
from lcp_core.errors import InputError


def test_backgrounds_are_rendered_and_hashed_into_manifest(tmp_path):
    directory = tmp_path / "photos"
    directory.mkdir()
    Image.new("RGB", (80, 60), (0, 255, 0)).save(directory / "green.PNG")
    store = generate_store(tmp_path / "store", 12, 0, size_px=32, workers=1, task="wild", backgrounds=directory)
    background_pixels = np.vstack([sample.image[sample.parts == Part.BACKGROUND] for sample in store]).astype(int)
    assert (np.ptp(background_pixels, axis=1) > 100).mean() > 0.25
    Image.new("RGB", (80, 60), (0, 250, 0)).save(directory / "green.PNG")
    with pytest.raises(InputError, match=r"store .*backgrounds"):
        generate_store(store.path, 12, size_px=32, task="wild", backgrounds=directory)


def test_invalid_backgrounds_raise_before_writing(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad/notes.jpg").write_text("invalid image")
    for directory, task, message in [
        ("missing", "wild", "no such directory"),
        ("empty", "wild", "no JPEG, PNG or WebP images"),
        ("bad", "wild", "notes.jpg is not an image"),
        ("empty", "general", "takes no backgrounds"),
    ]:
        with pytest.raises(InputError, match=message):
            generate_store(tmp_path / "store", 1, task=task, backgrounds=tmp_path / directory)
    assert not (tmp_path / "store").exists()
