import hashlib

from PIL import Image

from lcp_lab.inference.output_names import OutputNames, compute_source_hash


def test_inputs_with_same_stem_get_distinct_output_stems(tmp_path):
    paths = [tmp_path / name for name in ("a.jpg", "A.png", "x/a.jpg", "b.jpg")]
    names = OutputNames(tmp_path / "out", paths, for_video=False)
    assert [names.choose_stem(path, b"hash") for path in paths] == ["a.jpg", "A.png", "a.jpg-2", "b"]


def test_source_hash_covers_whole_file(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).write_bytes(bytes(2**24) + name.encode())
    assert compute_source_hash(tmp_path / "a") != compute_source_hash(tmp_path / "b")


def test_overlay_with_path_hash_and_content_hash_is_recognized(tmp_path):
    """Earlier releases wrote both to the comment."""
    (path := tmp_path / "a.png").write_bytes(b"content")
    comment = b"pathhash " + hashlib.sha256(b"7content").hexdigest()[:24].encode()
    Image.new("RGB", (8, 8)).save(tmp_path / "a.overlay.jpg", comment=comment)
    assert OutputNames(tmp_path, [path], for_video=False).choose_stem(path, compute_source_hash(path)) == "a"
