"""Everything that the README and docs/ of commit 16f70cf show still works, or has an upgrade step in CHANGELOG.md.

tests/data/released_examples.txt has the code blocks and commands. The names in prose and tables are listed here, in
their released spelling: do not rename them. References to source files, as in docs/design.md, are not an interface.
"""

import inspect
import io
import json
import os
import pkgutil
import re
import runpy
import shlex
import shutil
import sys
import tarfile
import tomllib
import zipfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import av
import cv2
import numpy as np
import pyarrow as pa
import pytest
import safetensors
import torch
import trimesh
from PIL import Image

import lcp_lab
from data_prep import open_store

ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = ROOT / "tests/data"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
USAGE_ERROR_STATUS = 2

MOVED_WEIGHTS = {
    "lcp_lab/inference/lcp-tiny.safetensors": "lcp-tiny",
    "lcp_lab/inference/lcp-box-free-tiny.safetensors": "lcp-box-free-tiny",
}
"""Paths inside the package, and the model names that replace them in commands."""
MOVED_PATHS = (*MOVED_WEIGHTS, "tests/test_browser.py")
REMOVED_NAMES = ("Replayed", "View", "hand_turns")
REMOVED_FLAGS = ("--no-hands",)


def parse_examples():
    """Return (page, language, code) for each block of released_examples.txt."""
    parts = re.split(r"^==> (.+) <==$", (DATA_DIRECTORY / "released_examples.txt").read_text("utf-8"), flags=re.M)
    return [
        (page, language, code)
        for page, text in zip(parts[1::2], parts[2::2], strict=True)
        for language, code in re.findall(r"^```(\w+)\n(.*?)^```$", text, flags=re.M | re.S)
    ]


def expand_command(command):
    """Expand a shell loop, or a usage line's `[optional]`, `[a | b]` and `{x,y}`, into concrete commands."""
    if loop := re.fullmatch(r"for (\w+) in (.+); do (.+); done", command):
        return [loop[3].replace(f"${loop[1]}", value) for value in loop[2].split()]
    if groups := re.findall(r" \[(--.+?)\]", command):
        required_command = re.sub(r" \[--.+?\]", "", command)
        variants = [f"{required_command} {option}" for group in groups for option in group.split(" | ")]
        return [expanded_command for variant in variants for expanded_command in expand_command(variant)]
    if choices := re.search(r"\{(.+?)\}", command):
        variants = [command.replace(choices[0], choice) for choice in choices[1].split(",")]
        return [expanded_command for variant in variants for expanded_command in expand_command(variant)]
    return [" ".join(command.partition("  #")[0].split())]


def list_commands(language, *programs):
    blocks = [code for _, block_language, code in EXAMPLES if block_language == language]
    lines = [line for code in blocks for line in code.replace("\\\n", "").splitlines() if line]
    commands = dict.fromkeys(command for line in lines for command in expand_command(line))
    return [command for command in commands if command.split()[0] in programs]


EXAMPLES = parse_examples()
COMMANDS = list_commands("sh", "lcp", "lcp-prep")
SLOW_COMMANDS = [command for command in COMMANDS if re.match(r"lcp (export|(train|ablate) dexycb)", command)]
"""They train a ResNet-50 or convert a full-size network, so they are only parsed."""


def run_command(command):
    """Run a command of `lcp` or `lcp-prep` in this process, and return its standard output."""
    for path, name in MOVED_WEIGHTS.items():
        command = command.replace(path, name)
    arguments = shlex.split(command)
    with mock.patch.object(sys, "argv", arguments), redirect_stdout(io.StringIO()) as stdout:
        try:
            pkgutil.resolve_name(PROJECT["scripts"][arguments[0]])()
        except SystemExit as error:
            if error.code:
                raise
    return stdout.getvalue()


def assert_parses(command):
    """Assert that `command` gets past its arguments and settings, to an input path that is invalid."""
    paths = [word.split("=")[-1] for word in command.split()[2:] if re.search(r"bad_path|stores/|STORE|exported", word)]
    with pytest.raises(SystemExit) as error, redirect_stderr(io.StringIO()) as stderr:
        run_command(command)
    message = f"{stderr.getvalue()}{error.value.code}"
    assert error.value.code != USAGE_ERROR_STATUS and any(path in message for path in paths), f"{command}: {message}"


def assert_has_keys(mapping, keys):
    assert not set(keys.split()) - set(mapping)


def assert_has_attributes(instance, names):
    assert not [name for name in names.split() if not hasattr(instance, name)]


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_safetensors(path):
    """Return the tensor names and the `lcp` metadata entry."""
    with safetensors.safe_open(path, "np") as file:
        return file.keys(), json.loads((file.metadata() or {}).get("lcp", "{}"))


@cache
def read_sources():
    packages = ("lcp_core", "data_prep", "lcp_lab")
    return {path: path.read_text("utf-8") for package in packages for path in sorted((ROOT / package).rglob("*.py"))}


def find_definition(name):
    """Return the top-level definition of a name that the docs show without its import path, or None."""
    for path, source in read_sources().items():
        if re.search(rf"^(class {name}\b|def {name}\(|{name} = )", source, flags=re.M):
            module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
            return pkgutil.resolve_name(f"{module}:{name}")
    return None


def write_clip(path, image):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, width=image.shape[1], height=image.shape[0])
        for _ in range(2):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    """The miniature datasets, with the stand-in for MANO as mano_v1_2.zip."""
    directory = tmp_path_factory.mktemp("downloads")
    shutil.unpack_archive(DATA_DIRECTORY / "miniatures.tar.xz", directory, filter="data")
    with zipfile.ZipFile(directory / "mano_v1_2.zip", "w") as archive:
        for path in (directory / "mano").glob("*.pkl"):
            archive.write(path, f"mano_v1_2/models/{path.name}")
    return directory


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, downloads):
    """A directory with a small version of each file that the examples read."""
    directory = tmp_path_factory.mktemp("inputs")
    with chdir(directory), mock.patch.dict(os.environ, LCP_MANO=str(downloads / "mano_v1_2.zip")):
        shutil.copy(downloads / "mano_v1_2.zip", ".")
        for name in ("kettle.ply", "scan.glb"):
            trimesh.creation.box((60, 80, 120)).export(name)
        for flags in (
            "--object mug --size 384 --count 1 --seed 4 --out photo",
            "--object mug --count 2 --seed 0 --out stores/train",
            "--task two-hands --count 2 --seed 0 --out stores/pairs/train",
            "--object kettle=scan.glb --unit mm --count 4 --seed 0 --out stores/kettle",
        ):
            run_command(f"lcp-prep synthetic {flags} --workers 1")
        for name in ("stores/val", "stores/test", "stores/fresh", "STORE", "STORE2"):
            shutil.copytree("stores/train", name)
        for name in ("val", "fresh"):
            shutil.copytree("stores/pairs/train", f"stores/pairs/{name}")
        dexycb_root = shlex.quote(str(downloads / "dexycb"))
        run_command(f"lcp-prep dexycb {dexycb_root} --split test --workers 1 --out stores/dexycb-test")
        for name in ("TRAIN", "TEST"):
            shutil.copytree("stores/dexycb-test", f"stores/{name}")

        sample = open_store("photo")[0]
        Path("holiday").mkdir()
        for name in ("photo.jpg", "holiday/beach.jpg"):
            Image.fromarray(sample.image).save(name, quality=95)
        for name in ("clip.mp4", "clip.mov"):
            write_clip(name, sample.image)
        matrix = [sample.K[0, 0], 0, 191.5, 0, sample.K[1, 1], 191.5, 0, 0, 1]
        calibration = {"camera_matrix": matrix, "distortion_coefficients": [0.01, 0, 0, 0, 0]}
        for name in ("camera.yml", "camera.yaml"):
            Path(name).write_text(json.dumps(calibration | {"image_width": 384, "image_height": 384}))

        flags = "--steps 1 --batch 2 --no-pretrained --view.size-px 64 --model.region-layers 1"
        run_command(f"lcp train classroom --data stores/TRAIN --val stores/TEST --out runs/dexycb {flags}")
        with tarfile.open(DATA_DIRECTORY / "format1/files.tar.xz") as archive:
            for member in archive:
                if member.name.startswith("runs/"):
                    break
                archive.extract(member, "small", filter="data")
        shutil.copytree("small/exports/plus", "exported-int8")
        Path("runs/first").mkdir()
        shutil.copy("small/weights/ablated.safetensors", "runs/first/weights.safetensors")
        run_command("lcp eval --data STORE --weights lcp-tiny --save run.npz")
    return directory


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LCP_MANO", raising=False)


@pytest.fixture
def workspace(working_directory, inputs, monkeypatch):
    """A copy of `inputs` as the working directory, with `LCP_MANO` set."""
    shutil.copytree(inputs, ".", dirs_exist_ok=True)
    monkeypatch.setenv("LCP_MANO", str(inputs / "mano_v1_2.zip"))


@pytest.fixture(scope="module")
def tiny_estimator():
    return lcp_lab.Estimator.load("lcp-plus-tiny", device="cpu")


# Exceptions


@pytest.mark.parametrize("name", [*MOVED_PATHS, *REMOVED_NAMES, *REMOVED_FLAGS])
def test_changelog_has_upgrade_step_for_each_exception(name):
    is_unchanged = (name in MOVED_PATHS and (ROOT / name).exists()) or (name in REMOVED_NAMES and find_definition(name))
    assert is_unchanged or name in (ROOT / "CHANGELOG.md").read_text("utf-8")


# Python blocks


def repeat_first_sample(source, destination, shard_count):
    """Write a store of `shard_count` full shards, whose rows all equal the first sample of `source`."""
    shutil.rmtree(destination)
    shutil.copytree(source, destination)
    manifest, shard = read_json(f"{source}/manifest.json"), Path(destination, "shard-00000.arrow")
    table = pa.ipc.open_file(shard.read_bytes()).read_all().take([0] * manifest["shard_size"])
    table = table.replace_schema_metadata({k: v for k, v in table.schema.metadata.items() if k != b"checksum"})
    with pa.ipc.new_file(shard, table.schema) as writer:
        writer.write_table(table)
    for index in range(1, shard_count):
        shard.with_name(f"shard-{index:05}.arrow").hardlink_to(shard)
    Path(destination, "manifest.json").write_text(json.dumps(manifest | {"count": shard_count * len(table)}))


def make_label_rows():
    samples = [sample for sample in open_store("stores/TEST") if "right" in sample.hands and sample.object]
    return [
        SimpleNamespace(
            **{name: getattr(sample.hands["right"], name) for name in ("joints_cam_m", "pose_rad", "shape")},
            rgb=sample.image,
            file_name=sample.source,
            K=sample.K,
            T_cam_obj=sample.object.T_cam_obj,
        )
        for sample in samples[:2]
    ]


@pytest.mark.parametrize("page", dict.fromkeys(page for page, language, _ in EXAMPLES if language == "python"))
def test_python_blocks_run_unchanged(page, workspace, monkeypatch):
    frames = iter([(True, cv2.imread("photo.jpg")), (False, None)])
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: SimpleNamespace(read=lambda: next(frames)))
    monkeypatch.setattr(Image.Image, "show", lambda image: None)
    namespace = {"np": np}  # docs/video.md omits this import
    if page == "docs/datasets.md":
        namespace["my_labels"] = make_label_rows()
        repeat_first_sample("stores/train", "stores/dexycb-test", shard_count=37)
    for code in (code for block_page, language, code in EXAMPLES if (block_page, language) == (page, "python")):
        if 'hand["side"]' in code:
            namespace["hand"] = namespace["result"].to_json()["hands"][0]
        exec(compile(code, page, "exec"), namespace)


# Commands


@pytest.mark.parametrize("command", [command for command in COMMANDS if command not in SLOW_COMMANDS])
def test_command_runs(command, workspace, downloads):
    command = command.replace("/data/dex-ycb", shlex.quote(str(downloads / "dexycb")))
    command = command.replace("runs/RECIPE/", "runs/dexycb/").replace("RECIPE", "classroom")
    command = command.replace("--weights FILE", "--weights runs/first/weights.safetensors")
    if command.startswith("lcp-prep"):
        shutil.rmtree("stores")
        command = re.sub(r"--count \d+", "--count 1", command) + " --workers 1"
    elif command.startswith("lcp train"):
        shutil.rmtree("runs")
        command = re.sub(r" --steps \d+", "", command) + " --steps 1 --batch 2 --view.size-px 64"
        command += {"your-object": " --window 2", "lcp-box-free-tiny": ""}.get(command.split()[2], " --no-pretrained")
    elif "runs/kettle" in command:
        run_command("lcp train your-object --data stores/kettle --out runs/kettle --steps 1 --batch 2 --window 2")
    elif "--mano DIR" in command:
        shutil.copytree(downloads / "mano", "DIR")
        if command.startswith("lcp eval --data STORE"):  # a synthetic store, for which the flag was ignored
            assert "`--mano` for the open hand" in (ROOT / "CHANGELOG.md").read_text("utf-8")
            with pytest.raises(SystemExit, match="--mano has no effect"):
                run_command(command)
            command = command.replace(" --mano DIR", "")
    run_command(command)


@pytest.mark.parametrize("command", SLOW_COMMANDS)
def test_slow_command_parses(command):
    Path("exported").touch()
    assert_parses(command)


@pytest.mark.parametrize("command", list_commands("inline", "lcp", "lcp-prep"))
def test_inline_command_shows_its_flags_in_help(command):
    words = command.replace("RECIPE", "lcp").split()
    help_text = run_command(" ".join(words if words[1] in ("settings", "--help") else [*words[:2], "--help"]))
    assert help_text
    for word in words[2:]:
        assert word in help_text or not word.startswith("--")


TRAIN_FLAGS = (
    "--seed 1, --steps 10, --epochs 3, --batch 32, --rate 1.2e-3, --precision float32, --view.size-px 512, "
    "--model.region-layers 5, --view.object-box outline, --symmetries, --no-pretrained, --micro-batch 8, "
    "--processes 2, --device cpu, --mano bad_path, --checkpoint-every 250"
)
DATASET_FLAGS = "--mano bad_path, --workers 1, --copy-images, --skip-missing"
FLAGS = {
    "lcp predict bad_path.jpg --out out": (
        "--hand-box 1 2 30 40 --side left, --side right, --object mug --object-box 1 2 30 40, "
        "--intrinsics 500 500 100 100, --calibration bad_path.jpg, --hand-length 0.185, --meshes glb obj, "
        "--weights bad_path.jpg, --device cpu, --mano bad_path.jpg"
    ),
    "lcp predict bad_path.mp4 --out out": "--no-smooth",
    "lcp train lcp --data bad_path --out out": f"{TRAIN_FLAGS}, --val bad_path, --init bad_path, --compile",
    "lcp train lcp-plus-tiny --data bad_path bad_path_2 --out out": "--window 64, --images 640, --rate 1.2e-3",
    "lcp train your-object --data bad_path --out out": "--images 480, --processes 2, --view.size-px 160",
    "lcp ablate dexycb-lcp --data bad_path --test bad_path --out out": (
        "--jobs 2, --processes 2, --mano bad_path, --epochs 3, --view.size-px 512"
    ),
    "lcp eval --data bad_path --weights bad_path": "--submission out, --json",
    "lcp score bad_path.txt": "--data bad_path",
    "lcp-prep synthetic --count 1 --out bad_path": (
        "--size 32, --workers 1, --task classroom, --task two-hands, --task wild, --task your-object --object mug, "
        "--task wild --backgrounds bad_path, --object banana bottle bowl box can carton drill hammer mug phone, "
        "--object box:84x40x140 --unit mm --symmetry x2, --object cylinder:66x110 --unit mm --symmetry z,x2, "
        "--object tin=cylinder:6x11 --unit tin=cm --symmetry tin=z, --object box:2x3x4 --unit in --symmetry none, "
        "--object box:0.1x0.1x0.2 --unit m --any-colour"
    ),
    "lcp-prep dexycb bad_path --split test --out out": DATASET_FLAGS,
    "lcp-prep ho3d bad_path --split train --out out": DATASET_FLAGS,
    "lcp-prep interhand bad_path --split test --out out": (
        f"{DATASET_FLAGS}, --subset two-hands, --subset all, --joints regressed, --joints annotated"
    ),
}


@pytest.mark.parametrize("command", FLAGS)
def test_flags_parse(command, downloads, monkeypatch):
    monkeypatch.setenv("LCP_MANO", str(downloads / "mano"))
    if "synthetic" in command:
        Path("bad_path").touch()  # the output directory cannot be created
    for flags in FLAGS[command].split(", "):
        assert_parses(f"{command} {flags}")


def test_dataset_usage_lines_parse(downloads, monkeypatch):
    monkeypatch.setenv("LCP_MANO", str(downloads / "mano"))
    commands = [command for command in list_commands("inline", "lcp-prep") if " ROOT " in command]
    assert len(commands) == 17
    for command in commands:
        assert_parses(re.sub(r"ROOT|DIR", "bad_path", command) + " --out out")


ABLATION_ROWS = (
    "baseline with-context with-mask lcp lcp-cfm context-in-hand-box context-in-both-boxes no-joint-queries "
    "cfm-separate cfm-sum layers-1-1-1 layers-1-5-5 layers-2-3-3 layers-3-3-3 hand-on-whole-map shared-region-layers"
)
OTHER_RECIPES = (
    "lcp-plus-tiny lcp-plus-tiny-long hand-detector your-object lcp-tiny classroom lcp-box-free-tiny lcp-plus "
    "dexycb-lcp-plus ho3d-lcp-cfm ho3d-lcp-cfm-after-dexycb lcp-two-hands lcp-box-free interhand-lcp-two-hands "
    "interhand-lcp-box-free"
)


def test_recipe_names_resolve():
    rows = ABLATION_ROWS.split()
    for name in (*rows, *(f"dexycb-{row}" for row in rows), *OTHER_RECIPES.split()):
        assert_parses(f"lcp train {name} --data bad_path --init bad_path --out out")
    assert_has_keys(find_definition("ablations")(find_definition("ModelConfig")()), ABLATION_ROWS)


def test_make_targets_extras_and_scripts_exist():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), flags=re.M)
    for command in (*list_commands("sh", "make"), *list_commands("inline", "make")):
        assert command.split()[1] in targets
    assert_has_keys(PROJECT["optional-dependencies"], "all fast notebooks")
    for name in ("environment.yml", "tools/make_open_hand.py", "lcp_lab/__main__.py"):
        assert (ROOT / name).is_file()


SCRIPT_COMMANDS = [
    *list_commands("inline", "python"),
    "python -m benchmarks.model_card --labels",
    "python -m benchmarks.training --batch --rounds --steps --data",
]


@pytest.mark.parametrize("command", SCRIPT_COMMANDS)
def test_script_exists_with_its_flags(command):
    name, *arguments = command.removeprefix("python ").removeprefix("-m ").split()
    path = ROOT / name if name.endswith(".py") else Path(find_spec(name).origin)
    assert path.is_file()
    for job_name in filter(str.isalpha, filter(str.islower, arguments)):
        assert re.search(rf'def {job_name}\(|"{job_name}"', path.read_text("utf-8"))
    if flags := [word for word in arguments if word.startswith("--")]:
        with (
            mock.patch.object(sys, "argv", [name, "--help"]),
            redirect_stdout(io.StringIO()) as stdout,
            pytest.raises(SystemExit, match="0"),
        ):
            runpy.run_path(str(path), run_name="__main__")
        assert not [flag for flag in flags if flag not in stdout.getvalue()]


# Python names

SIGNATURES = {
    "lcp_lab:train": "model loss",
    "lcp_lab:ablate": "",
    "lcp_lab:evaluate": "view save",
    "lcp_lab:Estimator.load": "device fast",
    "lcp_lab.analysis.comparison:Comparison": "grasps",
    "lcp_lab.analysis.comparison:Predictions.of": "grasps",
    "lcp_lab.analysis.comparison:Predictions.save": "path",
    "lcp_lab.evaluation.photos:score_photos": "",
    "lcp_lab.inference.export:export": "weights out int8",
    "lcp_lab.inference.runtime:accelerated": "weights patience_s half compile",
    "lcp_lab.inference.sequence:write_npz": "records path",
    "lcp_lab.viz.explorer:Explorer": "parts rerun",
    "lcp_lab.viz.sliders:hand_sliders": "side",
    "lcp_lab.viz.sliders:draw_hand": "pose_rad shape side size_px",
    "lcp_lab.your_photos:PhotoEditor": "photo object K calibration hand_length_m",
    "lcp_core.hand.mano:using_mano": "path",
    "data_prep.synthetic.own_objects:OwnObject": "",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_callable_accepts_documented_arguments(name):
    inspect.signature(pkgutil.resolve_name(name)).bind_partial(**dict.fromkeys(SIGNATURES[name].split()))


def test_modules_and_constants_resolve():
    resolve = pkgutil.resolve_name
    assert resolve("lcp_lab.analysis:") and resolve("lcp_lab.viz.parts:") and resolve("data_prep.sample:Part")
    assert [len(resolve(f"lcp_core.model.heads:{name}_QUERIES")) for name in ("HAND", "OBJECT")] == [38, 21]
    for suffix, name in (("", "lcp-plus-tiny"), ("_PAPER", "lcp-tiny"), ("_BOX_FREE", "lcp-box-free-tiny")):
        path = resolve(f"lcp_lab.inference.weights:SHIPPED{suffix}")
        assert path.is_file() and path.stem == name
    for name in ("InputError", "generate", "BoxAroundJoints", "TwoHandLoss"):
        assert find_definition(name), name


def test_config_fields_resolve():
    config = find_definition("ModelConfig")(masking="product", rotation="axis-angle")
    assert_has_attributes(config, "object_apart mirror_left")
    assert_has_attributes(find_definition("CropConfig")(object_pose="boxed"), "frame")


def test_environment_variables_are_read(workspace, monkeypatch, tmp_path):
    weights = pkgutil.resolve_name("lcp_lab.inference.weights:Weights").load("small/weights/ablated.safetensors")
    accelerated = pkgutil.resolve_name("lcp_lab.inference.runtime:accelerated")
    monkeypatch.setenv("LCP_CACHE", str(tmp_path / "cache"))
    lcp_lab.Estimator(accelerated(weights, patience_s=0))("photo.jpg", hand_box=(60, 40, 310, 260), side="left")
    assert list((tmp_path / "cache/compiled").iterdir())
    if sys.platform == "linux":
        monkeypatch.delenv("LCP_CACHE")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
        lcp_lab.Estimator(accelerated(weights, patience_s=0))("photo.jpg", hand_box=(60, 40, 310, 260), side="left")
        assert list((tmp_path / "xdg/lcp/compiled").iterdir())
    assert any(re.search(r"^RUNS = ", path.read_text("utf-8"), flags=re.M) for path in ROOT.glob("notebooks/*.py"))


HAND_KEYS = "side side_score score joints_cam_m joints_px joint_confidence pose_rad shape translation_m joints_photo_px"
OBJECT_KEYS = "name score T_cam_obj keypoints_px keypoints_photo_px"
BOX_ARGUMENTS = {"hand_box": (60, 40, 310, 260), "side": "right", "object": "mug", "object_box": (100, 100, 280, 280)}


def test_result_has_documented_attributes_and_keys(workspace, tiny_estimator):
    result = tiny_estimator("photo.jpg", **BOX_ARGUMENTS, calibration="camera.yml", hand_length_m=0.185, attention=True)
    record = result.to_json()
    for instance, mapping, keys in (
        (result, record, "K K_guessed hands object distortion"),
        (result.hands[0], record["hands"][0], HAND_KEYS),
        (result.object, record["object"], OBJECT_KEYS),
    ):
        assert_has_attributes(instance, keys)
        assert_has_keys(mapping, keys)
    assert_has_keys(record["distortion"], "model coefficients")
    assert result.meshes and result.overlay() is not None and "mug" in tiny_estimator.objects
    result.save_scene("scene.glb")
    for branch in ("hand", "object"):
        assert_has_attributes(result.attention[branch][0], "weights allowed H_photo_map")
    image = np.asarray(Image.open("photo.jpg"))
    assert not tiny_estimator(image, **BOX_ARGUMENTS, K=(500, 500, 192, 192)).K_guessed

    weights = pkgutil.resolve_name("lcp_lab.inference.weights:Weights").load("lcp-tiny")
    hand_model = pkgutil.resolve_name("lcp_core.hand.lookup:hand_models")(weights.hand_fingerprint, "my weights")[
        "left"
    ]
    assert len(hand_model.rest_wrist_m(torch.zeros(10))) == 3


def test_predict_writes_documented_files(workspace):
    flags = "--weights lcp-plus-tiny --hand-box 60 40 310 260 --side right --object mug --object-box 100 100 280 280"
    run_command(f"lcp predict photo.jpg clip.mp4 --out out {flags} --calibration camera.yml --meshes glb obj")
    assert_has_keys(
        [path.name for path in Path("out").iterdir()],
        "photo.json photo.overlay.jpg photo.scene.glb photo.scene.obj clip.jsonl clip.npz clip.overlay.mp4",
    )
    record = json.loads(Path("out/clip.jsonl").read_text().splitlines()[0])
    assert_has_keys(record, "frame time_s K K_guessed hands object")
    assert_has_keys(record["hands"][0], f"id {HAND_KEYS}")
    with np.load("out/clip.npz") as arrays:
        assert_has_keys(arrays, " ".join(f"hand_{key}" for key in f"frame id {HAND_KEYS}".split()))
        assert_has_keys(arrays, "object_frame object_score object_T_cam_obj object_keypoints_px object_name")
        assert_has_keys(arrays, "time_s K K_guessed distortion_model distortion_coefficients")


def test_widgets_and_video_take_documented_arguments(workspace, tiny_estimator):
    resolve = pkgutil.resolve_name
    explorer = resolve("lcp_lab.explore:explore")("photo.jpg", {"mine": tiny_estimator}, **BOX_ARGUMENTS)
    assert_has_keys(explorer.trait_names(), "query head layer model all_branches occluder")
    editor = resolve("lcp_lab.your_photos:PhotoEditor")(tiny_estimator, photo="photo.jpg", hand_length_m=0.185)
    assert editor.result.hands
    arguments = {"smooth": False, "hand_box": (60, 40, 310, 260)}
    resolve("lcp_lab.inference.video:predict_video")(tiny_estimator, "clip.mp4", "out", **arguments)
    assert resolve("lcp_lab.inference.tracker:Tracker")(tiny_estimator, **arguments)("photo.jpg", 0.0).hands


# File formats


def test_scores_and_saved_predictions_have_documented_keys(workspace):
    weights = pkgutil.resolve_name("lcp_lab.inference.weights:Weights").load("lcp-tiny")
    scores = lcp_lab.evaluate("STORE", weights, view=replace(weights.view, object_pose="pnp"), save="saved.npz")
    assert_has_keys(
        scores,
        "mpjpe_mm mpvpe_mm pa_mpjpe_mm add_s_percent add_s_average_percent add_s_true_diameter_percent "
        "add_s_average_true_diameter_percent mean_pose per_side per_object hands objects_scored hands_without_truth "
        "hands_missed boxes frames benchmark table objects_without_pose objects_unknown_to_weights",
    )
    assert_has_keys(scores["mean_pose"], "mpjpe_mm pa_mpjpe_mm add_s_percent")
    assert_has_keys(scores["frames"], "listed kept scored dropped")
    assert "trained_on" in scores["per_object"]["mug"] and scores["boxes"] == "true"
    with np.load("saved.npz") as arrays:
        assert_has_keys(arrays, "source joints_cam_m side pose_rad shape keypoints_px inlier_px")
        assert_has_keys(arrays, "posed_side missed object_known object_score method")
        rows = {key: arrays[key] for key in ("source", "joints_cam_m")}

    np.savez("theirs.npz", **rows, T_cam_obj=[sample.object.T_cam_obj for sample in open_store("STORE")])
    their_scores = pkgutil.resolve_name("lcp_lab.evaluation.scoring:score_predictions")("STORE", "theirs.npz")
    assert their_scores["add_s_percent"] == 100


@pytest.mark.parametrize(
    ("arguments", "benchmark_keys", "submission_files"),
    [
        (
            "dexycb dexycb --split test",
            "absolute_mm absolute_auc root_relative_mm root_relative_auc procrustes_mm procrustes_auc",
            "hpe_s0_test.txt bop_s0_test.csv",
        ),
        (
            "ho3d ho3d/v2 --split evaluation --models ho3d/models",
            "joints_mm joints_auc joints_scaled_mm joints_procrustes_mm mesh_mm mesh_procrustes_mm f_at_5 f_at_15 "
            "f_procrustes_at_5 f_procrustes_at_15 same_tips_mm same_tips_scaled_mm same_tips_procrustes_mm",
            "pred.json pred.zip",
        ),
        ("interhand interhand --split test", "middle_mpjpe_mm middle_mpvpe_mm middle_mpjpe_s_mm middle_mpvpe_s_mm", ""),
    ],
    ids=["dexycb", "ho3d", "interhand"],
)
def test_benchmark_has_documented_keys(arguments, benchmark_keys, submission_files, workspace, downloads, tmp_path):
    with chdir(downloads):
        run_command(f"lcp-prep {arguments} --workers 1 --out {shlex.quote(str(tmp_path / 'dataset'))}")
    command = "lcp eval --data dataset --weights runs/dexycb/weights.safetensors --json --out scores"
    scores = json.loads(run_command(command + " --submission scores" * bool(submission_files)))
    assert_has_keys(scores["benchmark"], benchmark_keys)
    assert_has_keys(scores["table"], "ours paper differences")
    file_names = [path.name for path in Path("scores").iterdir()]
    assert_has_keys(file_names, f"scores.txt scores.json scores.csv scores.tex {submission_files}")
    if submission_files:
        assert run_command(f"lcp score scores/{submission_files.split()[0]} --data dataset")


def test_store_has_documented_files_and_attributes(workspace):
    manifest_keys = "format_version count shard_size objects hand_fingerprint origin listed dropped untrainable_hands"
    assert_has_keys(read_json("stores/TEST/manifest.json"), manifest_keys)
    assert_has_keys(read_json("stores/TEST/contents.json"), "image_root shard_rows faults")
    names, _ = read_safetensors("stores/TEST/objects.safetensors")
    fields = [name.rpartition("/")[2] for name in names if name.startswith("objects/")]
    assert_has_keys(fields, "vertices_m faces points_m symmetries box_m declared_symmetric")
    schema = pa.ipc.open_file(Path("stores/TEST/shard-00000.arrow").read_bytes()).schema
    assert_has_keys(schema.names, "image parts source K right left object ids")
    assert b"notes" in schema.metadata
    hand_keys = "joints_cam_m pose_rad shape visible translation_m vertices_cam_m box_px"
    assert_has_keys(schema.field("right").type.names, hand_keys)
    assert_has_keys(schema.field("object").type.names, "name T_cam_obj held")

    sample = open_store("stores/TEST")[0]
    assert_has_attributes(sample, "image source K parts hands object ids")
    assert_has_attributes(next(iter(sample.hands.values())), hand_keys)
    assert_has_attributes(open_store("STORE")[0].object, "name T_cam_obj held")
    assert_has_keys(sample.ids, "index scene image")


def test_run_has_documented_files_and_keys(workspace):
    assert read_json("runs/dexycb/run.json")
    record = read_json("runs/dexycb/log.jsonl")
    assert_has_keys(record, "step loss data_s step_s")
    assert any(key.startswith("val_") for key in record)
    names, metadata = read_safetensors("runs/dexycb/weights.safetensors")
    assert {name.partition("/")[0] for name in names} == {"model", "objects"}
    assert_has_keys(metadata, "format_version config view hand_fingerprint")
    names, metadata = read_safetensors("runs/dexycb/checkpoint.safetensors")
    assert_has_keys(metadata, "step history")
    # These two are stored keys, which a later format version may rename if the changelog says so.
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    assert "rate" in record or "`rate`" in changelog
    assert any(name.startswith("optimiser0/") for name in names) or "optimiserN/" in changelog


def test_ablation_has_documented_files_and_keys(workspace):
    flags = "--steps 1 --batch 2 --no-pretrained --view.size-px 64 --rows baseline --seeds 0"
    run_command(f"lcp ablate classroom --data stores/train --test small/test-store --out ablation {flags}")
    results = read_json("ablation/results.json")
    assert_has_keys(results["settings"], "recipe data test")
    assert_has_keys(results["runs"][0], "row seed model commit training_s scores")
    for name in ("results.md", "stores.json", "baseline/seed-0/weights.safetensors"):
        assert Path("ablation", name).is_file()


@pytest.mark.parametrize(
    ("name", "input_names", "output_names"),
    [
        ("ablated", "images hand_box_px object_box_px", ""),
        (
            "plus",
            "images",
            "hand.points_px hand.box_px object.box_px hand.confidence_logits hand.class_logits object.class_logits "
            "object.parts object.object_coordinates",
        ),
    ],
    ids=["paper", "plus"],
)
def test_export_has_documented_tensor_names(name, input_names, output_names, workspace):
    # The conversion itself takes up to 20 s, and the export tests run it.
    with mock.patch("torch.onnx.export", side_effect=NotImplementedError) as export, pytest.raises(NotImplementedError):
        run_command(f"lcp export --weights small/weights/{name}.safetensors --out exported")
    assert list(export.call_args.kwargs["input_names"]) == input_names.split()
    assert_has_keys(
        export.call_args.kwargs["output_names"], f"hand.rotations hand.shape object.points_px {output_names}"
    )
