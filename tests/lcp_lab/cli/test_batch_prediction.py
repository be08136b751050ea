"""`lcp predict` on many files: image formats, directories, and the names of the output files."""

import io
import json
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from data_prep.io.images import load_rgb
from lcp_lab.cli.batch_prediction import predict_files
from lcp_lab.cli.input_paths import collect_input_files
from lcp_lab.inference.sequence import read_records
from lcp_lab.inference.video_files import open_video_writer
from tests.image_samples import HAND_BOX_FLAGS, get_single, make_exif
from tests.video_samples import TEST_PATTERN, encode_video

pytestmark = pytest.mark.usefixtures("preloaded_estimator")


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def read_record(path):
    return json.loads(path.read_bytes())


def make_bgr_icc_profile():
    """Return the sRGB profile with its red and blue primaries swapped."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")


def save_image_variants(pixels, directory):
    """Save `pixels` in many formats. Return the expected pixels by file name, or None for a lossy format."""
    rgb, expected_by_name = Image.fromarray(pixels), {}
    gray, palette = rgb.convert("L"), rgb.quantize(256)

    def save_variant(name, image, expected, **options):
        image.save(directory / name, **options)
        expected_by_name[name] = expected and np.array(expected.convert("RGB"))

    rotated_image = rgb.transpose(Image.Transpose.ROTATE_90)
    for suffix in ("png", "tif", "webp"):
        save_variant(f"rotated.{suffix}", rotated_image, rgb, exif=make_exif(Orientation=6), lossless=True)
    lossless_heic_options = {"quality": -1, "chroma": 444, "matrix_coefficients": 0}
    save_variant("rotated.HEIC", rotated_image, rgb, exif=make_exif(Orientation=6).tobytes(), **lossless_heic_options)
    save_variant("cmyk.TIFF", rgb.convert("CMYK"), rgb, compression="tiff_lzw")
    save_variant("手 и ✋ .PNG", rgb.convert("RGBA"), rgb)
    save_variant("png with wrong suffix.jpg", rgb, rgb, format="PNG")
    save_variant("profile.png", Image.fromarray(pixels[..., ::-1]), rgb, icc_profile=make_bgr_icc_profile())
    save_variant("corrupt profile.png", rgb, rgb, icc_profile=b"invalid")
    save_variant("rgb.bmp", rgb, rgb)
    save_variant("gray.png", gray, gray)
    save_variant("gray alpha.png", gray.convert("LA"), gray)
    for suffix in ("png", "tif", "pgm"):
        save_variant(f"gray 16.{suffix}", Image.fromarray(np.array(gray, np.uint16) * 257), gray)
    save_variant("float.tif", Image.fromarray(np.array(gray, np.float32) / 255), gray)
    save_variant("palette.png", palette, palette)
    save_variant("palette.gif", palette, palette)
    for suffix in ("png", "tif"):
        cv2.imwrite(directory / f"color 16.{suffix}", pixels[..., ::-1].astype(np.uint16) * 257)
        expected_by_name[f"color 16.{suffix}"] = pixels
    jpeg_options, thumbnail = {"quality": 100, "subsampling": 0}, gray.resize((60, 40))
    save_variant("adobe cmyk.jpg", rgb.convert("CMYK"), None, **jpeg_options)
    save_variant("rotated.JPEG", rotated_image, None, exif=make_exif(Orientation=6), progressive=True, **jpeg_options)
    save_variant("phone.jpg", rgb, None, format="MPO", save_all=True, append_images=[thumbnail], **jpeg_options)
    return expected_by_name


def test_every_image_format_gives_same_joints(run_cli, estimator, image, tmp_path):
    expected_by_name, output_directory = save_image_variants(image, tmp_path), tmp_path / "out"
    outcome = run_cli("predict", tmp_path, "--out", output_directory)
    assert (outcome.status, outcome.err) == (0, "")
    assert len(list(output_directory.glob("*.json"))) == len(expected_by_name)
    hand_by_pixels = {}
    for name, expected_pixels in expected_by_name.items():
        pixels = load_rgb(tmp_path / name)
        if expected_pixels is None:
            assert np.abs(pixels.astype(int) - image).max() <= 5, name
        else:
            np.testing.assert_array_equal(pixels, expected_pixels, err_msg=name)
        if pixels.tobytes() not in hand_by_pixels:
            hand_by_pixels[pixels.tobytes()] = get_single(estimator(pixels).hands)
        record_paths = (output_directory / f"{stem}.json" for stem in (name, name.rpartition(".")[0]))
        hand = get_single(read_record(next(path for path in record_paths if path.exists()))["hands"])
        expected_hand = hand_by_pixels[pixels.tobytes()]
        assert hand["side"] == expected_hand.side, name
        assert np.linalg.norm(hand["joints_px"] - expected_hand.joints_px, axis=1).max() < 2, name


def test_truncated_files_are_reported_and_others_are_processed(run_cli, image, tmp_path):
    pil_image = Image.fromarray(image[:200, :200])
    pil_image.save(tmp_path / "valid.png")
    for suffix in ("jpg", "png", "webp", "tif", "heic", "avif", "bmp", "gif"):
        pil_image.save(buffer := io.BytesIO(), Image.registered_extensions()[f".{suffix}"])
        for stem, size in ("empty", 0), ("header", 30), ("half", buffer.tell() // 2), ("no tail", buffer.tell() - 40):
            (tmp_path / f"{stem}.{suffix}").write_bytes(buffer.getvalue()[:size])
    (tmp_path / "video.mp4").write_text("invalid")
    invalid_paths = [path for path in tmp_path.iterdir() if path.stem != "valid"]
    outcome = run_cli("predict", tmp_path, *HAND_BOX_FLAGS, "--out", tmp_path / "out")
    assert outcome.status == 1 and len(outcome.err.splitlines()) == len(invalid_paths)
    assert [path.name for path in invalid_paths if str(path) not in outcome.err] == []
    assert "empty.png is empty" in outcome.err and list_files(tmp_path / "out") == ["valid.json", "valid.overlay.jpg"]


def test_directory_may_contain_other_files_subdirectories_and_outputs(run_cli, image, tmp_path):
    (tmp_path / "day 2").mkdir()
    for index, name in enumerate(["a.jpg", "a.png", "B.JPG", "day 2/a.jpg"]):
        Image.fromarray(image[:, index:200]).save(tmp_path / name)  # the width identifies the image
    for name in ("notes.txt", "._a.jpg", ".DS_Store"):
        (tmp_path / name).write_text("not an image")
    stems = ["B", "a.jpg", "a.png", "day 2/a"]
    for output_directory in (tmp_path / "out", tmp_path):
        existing_names = list_files(tmp_path)
        for _ in range(2):
            outcome = run_cli("predict", tmp_path, tmp_path / "B.JPG", *HAND_BOX_FLAGS, "--out", output_directory)
            assert outcome.status == 0 and outcome.out.count(".json") == 4 and ": 1, such as" in outcome.out
        new_paths = {tmp_path / name for name in list_files(tmp_path) if name not in existing_names}
        assert new_paths == {output_directory / f"{x}{suffix}" for x in stems for suffix in (".json", ".overlay.jpg")}
    assert [read_record(tmp_path / f"{stem}.json")["K"][0][2] for stem in stems] == [98.5, 99.5, 99, 98]
    existing_names = list_files(tmp_path)
    assert run_cli("predict", *tmp_path.glob("[aB]*.jpg"), *HAND_BOX_FLAGS, "--out", tmp_path).status == 0
    assert list_files(tmp_path) == existing_names
    assert "holds no photo or video" in run_cli("predict", tmp_path / "out", "--out", tmp_path / "other").err


def test_later_command_overwrites_only_outputs_of_same_image(run_cli, image, tmp_path):
    def predict_file(name, width=None):
        """Save `name` if `width` is given, and predict it. Return the image width of every record by stem."""
        if width:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            Image.fromarray(image[:200, :width]).save(tmp_path / name)
        assert run_cli("predict", tmp_path / name, *HAND_BOX_FLAGS, "--out", tmp_path / "out").status == 0
        return {path.stem: 2 * read_record(path)["K"][0][2] + 1 for path in tmp_path.glob("out/*.json")}

    assert predict_file("monday/a.png", 200) == {"a": 200}
    assert predict_file("tuesday/a.png", 210) == {"a": 200, "a.png": 210}
    assert predict_file("tuesday/a.png", 220) == (expected := {"a": 200, "a.png": 210, "a.png-2": 220})  # new content
    (tmp_path / "monday").rename(tmp_path / "moved")
    assert predict_file("moved/a.png") == predict_file("tuesday/a.png") == expected
    (tmp_path / "out/a.overlay.jpg").unlink()  # it holds the source hash of a.json
    assert predict_file("friday/a.png", 230) == expected | {"a.png-3": 230}
    (tmp_path / "moved/a.json").write_text('{"my": "labels"}')
    outcome = run_cli("predict", tmp_path / "moved", *HAND_BOX_FLAGS, "--out", tmp_path / "moved")
    assert "a.png.json (from" in outcome.out and read_record(tmp_path / "moved/a.json") == {"my": "labels"}


def test_videos_use_fast_backend_and_get_distinct_output_stems(run_cli, estimator, monkeypatch, tmp_path):
    fast_values = []
    monkeypatch.setattr("lcp_lab.Estimator.load", lambda *_, fast, **__: fast_values.append(fast) or estimator)
    for day, frame_count in ("monday", 2), ("tuesday", 3):
        (tmp_path / day).mkdir()
        Image.new("RGB", (48, 32 + frame_count)).save(tmp_path / day / "live.png")
        with open_video_writer(tmp_path / day / "live.MOV") as writer:
            for frame in range(frame_count):
                writer.write(np.zeros((32, 48, 3), np.uint8), frame / 30)
    for name in ("monday", "tuesday", "monday/live.MOV"):
        assert run_cli("predict", tmp_path / name, "--no-smooth", "--out", tmp_path / "out").status == 0
    assert run_cli("predict", tmp_path / "monday/live.png", "--out", tmp_path / "out").status == 0
    line_counts = {path.stem: len(path.read_bytes().splitlines()) for path in tmp_path.glob("out/*.jsonl")}
    assert line_counts == {"live": 2, "live.MOV": 3}
    assert {path.stem for path in tmp_path.glob("out/*.json")} == {"live", "live.png"}
    assert fast_values == [True, True, True, False]


@pytest.mark.parametrize("stem_length", [244, 250])
def test_too_long_output_name_fails_only_that_input(stem_length, run_cli, tmp_path):
    for stem in ("a" * stem_length, "b"):
        Image.fromarray(TEST_PATTERN).save(tmp_path / f"{stem}.png")
        encode_video(tmp_path / f"{stem}.mp4", [TEST_PATTERN])
    outcome = run_cli("predict", tmp_path, "--out", tmp_path / "out")
    assert outcome.status == 1 and outcome.err.count("too long") == 2
    expected_names = ["b.json", "b.jsonl", "b.npz", "b.overlay.jpg", "b.overlay.mp4"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == expected_names


def test_unwritable_output_subdirectory_fails_only_its_inputs(run_cli, tmp_path):
    for name in ("in/a/1.png", "in/b/1.png", "out/a"):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.fromarray(TEST_PATTERN).save(tmp_path / name, "PNG")
    outcome = run_cli("predict", tmp_path / "in", "--out", tmp_path / "out")
    assert outcome.status == 1 and list_files(tmp_path / "out") == ["a", "b/1.json", "b/1.overlay.jpg"]


def test_mixed_batch_reports_that_video_has_no_mesh_files(run_cli, image, tmp_path):
    Image.fromarray(image).save(tmp_path / "photo.png")
    encode_video(tmp_path / "clip.mp4", [TEST_PATTERN])
    outcome = run_cli("predict", tmp_path, "--meshes", "glb", "--out", tmp_path / "out")
    assert outcome.status == 0 and (tmp_path / "out/photo.scene.glb").exists()
    assert outcome.out.count("--meshes") == 1 and "clip.jsonl: no mesh files" in outcome.out


def test_simultaneous_commands_on_one_output_directory_lose_nothing(estimator, tmp_path):
    """The image width identifies the command, which has 5 photos and a video with the same names as the others'."""
    widths, output_directory = (48, 64, 80), tmp_path / "out"
    barrier = threading.Barrier(len(widths), timeout=60)

    def load_estimator():
        barrier.wait()  # every command has seen the empty output directory
        return estimator

    def run_command(width):
        (directory := tmp_path / str(width)).mkdir()
        for index in range(5):
            Image.new("RGB", (width, 32)).save(directory / f"IMG_000{index}.jpg")
        encode_video(directory / "clip.mp4", [np.zeros((32, width, 3), np.uint8)] * 2)
        return list(predict_files(load_estimator, collect_input_files([directory], output_directory)))

    with ThreadPoolExecutor(len(widths)) as executor:
        outputs_by_command = list(executor.map(run_command, widths))
    for width, (*photo_outputs, video_output) in zip(widths, outputs_by_command, strict=True):
        for output in photo_outputs:
            assert read_record(output.record_path)["K"][0][2] == (width - 1) / 2
            assert load_rgb(output.record_path.with_suffix(".overlay.jpg")).shape[1] == width
        assert [record["K"][0][2] for record in read_records(video_output.record_path)] == [(width - 1) / 2] * 2
        assert np.load(video_output.record_path.with_suffix(".npz"))["K"][0, 2] == (width - 1) / 2
    assert len(list(output_directory.iterdir())) == len(widths) * (5 * 2 + 3)


def test_at_most_three_images_are_in_memory(estimator, tmp_path):
    result, pixel_references, max_live_count = estimator(np.zeros((8, 8, 3), np.uint8)), [], 0

    def predict_stub(decoded_image):
        pixel_references.append(weakref.ref(decoded_image.pixels))
        return replace(result, image=decoded_image.pixels)

    for index in range(12):
        Image.new("RGB", (8, 8)).save(tmp_path / f"{index}.png")
    for _ in predict_files(lambda: predict_stub, collect_input_files([tmp_path], tmp_path / "out")):
        max_live_count = max(max_live_count, sum(reference() is not None for reference in pixel_references))
    assert len(pixel_references) == 12 and max_live_count <= 3


def test_mesh_files_are_updated_or_deleted_with_record(run_cli, estimator, image, tmp_path):
    image_path, output_directory = tmp_path / "a.png", tmp_path / "out"
    command = "predict", image_path, "--out", output_directory
    Image.fromarray(image).save(image_path)
    assert run_cli(*command, *HAND_BOX_FLAGS, "--meshes", "glb", "obj").status == 0
    assert list_files(output_directory) == ["a.json", "a.overlay.jpg", "a.scene.glb", "a.scene.obj"]
    run_cli(*command, *HAND_BOX_FLAGS[:-1], "left")
    assert "o left_hand" in (output_directory / "a.scene.obj").read_text()
    other_side = "left" if get_single(estimator(image).hands).side == "right" else "right"
    outcome = run_cli(*command, "--side", other_side, "--meshes", "glb")
    assert outcome.status == 0 and outcome.out.endswith("a.json: no hand\n")
    assert list_files(output_directory) == ["a.json", "a.overlay.jpg"]
    Image.new("RGB", (320, 240), "gray").save(image_path)
    outcome = run_cli(*command, "--object", "mug", "--meshes", "glb")
    assert outcome.out.endswith(f"a.png.json (from {image_path}): no hand; the mug is absent\n")
