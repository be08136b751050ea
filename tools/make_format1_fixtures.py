"""Write tests/data/format1/: files in format 1, written by commit 16f70cf, and that commit's results on them.

    git worktree add ../released 16f70cf
    python tools/make_format1_fixtures.py ../released

The script runs itself in a subprocess that imports the packages of that checkout. Every module path, argument and
config field below is therefore a name of 16f70cf, and must not follow later renames.

Tensors hold short periodic patterns, so that files of up to 340 MB compress to a few kilobytes each. The optimizer
state in a checkpoint is far larger than any gradient. The steps after resuming then depend on the restored state and on
the schedule, and not on the augmentation or on a CPU's rounding.
"""

import argparse
import contextlib
import io
import json
import lzma
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import replace
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

DATA_DIRECTORY = Path(__file__).resolve().parents[1] / "tests/data"
WEIGHT_PERIOD = 29
CHECKPOINT_PERIOD = 7
MOMENT_SCALE = 2.0**40
DEXYCB_TEST_FRAME_COUNT = 93_264

TRAIN_FLAGS = (
    "--data store --no-pretrained --view.size-px 64 --steps 4 --checkpoint-every 2 --precision float32 --seed 3"
)
TRAIN_COMMANDS = {
    "classroom": f"train classroom {TRAIN_FLAGS} --batch 2 --rate 0.004 --init weights/paper.safetensors",
    "hand-detector": f"train hand-detector {TRAIN_FLAGS} --batch 4 --window 4",
    "lcp-plus-tiny": f"train lcp-plus-tiny {TRAIN_FLAGS} --batch 4 --window 4 --init weights/plus.safetensors",
    "lcp": f"train lcp {TRAIN_FLAGS} --batch 2 --micro-batch 1 --model.region-layers 1 --symmetries",
}
ABLATE_COMMAND = (
    "ablate classroom --data store --test test-store --out ablation --no-pretrained --view.size-px 64 --steps 1 "
    "--batch 2 --rate 0.004 --precision float32 --device cpu --seeds 0 --rows baseline with-context"
)


def run_cli(package: str, command: str) -> str:
    """Run `command` through the CLI of `package`, and return its standard output."""
    stdout = io.StringIO()
    with mock.patch.object(sys, "argv", [package, *command.split()]), contextlib.redirect_stdout(stdout):
        import_module(f"{package}.cli").main()
    return stdout.getvalue()


def write_store(name: str, flags: str, first_seed: int) -> str:
    """Render the first seed whose samples use no third-party photo, and return the command."""
    with mock.patch("data_prep.synthetic.patterns.stock_photo", side_effect=PermissionError):
        for seed in count(first_seed):
            command = f"synthetic {flags} --size 96 --seed {seed} --workers 1 --out {name}"
            with contextlib.suppress(SystemExit):
                run_cli("data_prep", command)
                return command
            shutil.rmtree(name)
    raise AssertionError("unreachable")


def describe_store(name: str) -> list[dict[str, Any]]:
    return [
        {
            "source": sample.source,
            "mean_color": sample.image.mean((0, 1)).tolist(),
            "part_pixel_counts": np.bincount(sample.parts.ravel()).tolist(),
            "K": sample.K.tolist(),
            "hands": {
                side: {
                    "joints_cam_m": hand.joints_cam_m[::10].tolist(),
                    "pose_rad": hand.pose_rad[::10].tolist(),
                    "shape": hand.shape[::10].tolist(),
                    "visible": hand.visible[::10].tolist(),
                }
                for side, hand in sample.hands.items()
            },
            "object": sample.object and {"name": sample.object.name, "T_cam_obj": sample.object.T_cam_obj.tolist()},
        }
        for sample in import_module("data_prep").open_store(name)
    ]


def sample_periodic_tensor(like: Tensor, period: int, mean: float, std: float) -> Tensor:
    """Return a tensor of `like`'s shape that repeats `period` random bfloat16 values."""
    pattern = torch.randn(period)
    pattern = (mean + std * (pattern - pattern.mean())).bfloat16().float()
    return pattern.repeat(like.numel() // period + 1)[: like.numel()].reshape(like.shape).clone()


def sample_parameter(name: str, like: Tensor, period: int) -> Tensor:
    if like.ndim > 1:
        return sample_periodic_tensor(like, period, 0, like[0].numel() ** -0.5)
    return sample_periodic_tensor(like, period, 1 if name.endswith(("weight", "running_var")) else 0, 0.1)


@torch.no_grad()
def write_weights(name: str, config: Any, view: Any, store_name: str) -> None:
    """Save a model with periodic parameters, whose batch norms are scaled to the images of `store_name`."""
    store = import_module("data_prep").open_store(store_name)
    model = import_module("lcp_core.model.lcp").LCP.from_config(config, pretrained=False)
    for parameter_name, parameter in model.named_parameters():
        parameter.copy_(sample_parameter(parameter_name, parameter, WEIGHT_PERIOD))

    def calibrate(norm: Any, inputs: tuple[Tensor, ...]) -> None:
        # One scale for all channels keeps a convolution periodic when the export folds the batch norm into it.
        norm.weight.fill_(norm.weight[0].item())
        norm.running_var.fill_(inputs[0].square().mean().bfloat16().item())

    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
    images = torch.from_numpy(np.stack([sample.image for sample in store])).permute(0, 3, 1, 2) / 255
    model.eval().backbone(4 * (images - 0.5))
    for hook in hooks:
        hook.remove()
    weights_type = import_module("lcp_lab.inference.weights").Weights
    weights_type(model, view, store.objects, store.manifest.hand_fingerprint).save(f"weights/{name}.safetensors")


def describe_predictions(weights_path: str, store_name: str, with_keypoints: bool) -> dict[str, Any]:
    """Return the network's outputs on `store_name`. They precede PnP, which is unstable on random keypoints."""
    run_cli("lcp_lab", f"eval --data {store_name} --weights {weights_path} --device cpu --save ../outputs.npz")
    with np.load("../outputs.npz") as arrays:
        outputs = {"pose_rad": arrays["pose_rad"][:, ::8], "shape": arrays["shape"][:, ::5]}
        if with_keypoints:
            outputs["keypoints_px"] = arrays["keypoints_px"][:, ::10]
    return {"store": store_name, "outputs": {key: array.astype(float).tolist() for key, array in outputs.items()}}


def write_all_weights() -> dict[str, Any]:
    """Write five weights files and two exports. Each config field has a non-default value in at least one."""
    view_type = import_module("data_prep.view").View
    small = import_module("lcp_core.model.presets").ModelConfig(
        trunk="test_efficientnet", stride=8, dim=24, heads=2, hidden=16, dropout=0.0, region_size=4, region_layers=1
    )
    paper = replace(small, cfm="concat", masking="product", rotation="axis-angle", hand_context_boxes=("hand",))
    ablated = replace(
        small,
        trunk="lcnet_035",
        shorten_last_stage=True,
        share_context=False,
        share_regions=True,
        object_context_boxes=(),
        hand_reads_whole_map=True,
        joint_queries=False,
    )
    plus = replace(small, adaptive=True, freeze_stem=True, balance_fpn=True, refine_fpn=True, position_in_values=True)
    box_free = replace(
        small, trunk="lcnet_035", dropped_blocks=1, two_hands=True, box_free=True, mirror_left=True, context_layers=2
    )
    boxed = view_type(size_px=64, margin=1.2, aim=True, object_box="outline", object_pose="boxed")
    models = {
        "paper": (paper, view_type(size_px=96, margin=1.3, margin_of="each", object_pose="pnp-in-crop"), "store"),
        "ablated": (ablated, boxed, "store"),
        "plus": (plus, boxed, "store"),
        "fine-tuned": (replace(plus, object_apart=True, share_context=False), replace(boxed, hand_turns=2), "store"),
        "box-free": (box_free, view_type(size_px=64, margin=1.1, aim=True), "pair-store"),
    }
    results = {}
    for name, (config, view, store_name) in models.items():
        write_weights(name, config, view, store_name)
        path = f"weights/{name}.safetensors"
        results[path] = describe_predictions(path, store_name, not (config.two_hands or view.hand_turns))
    for name in ("ablated", "plus"):
        run_cli("lcp_lab", f"export --weights weights/{name}.safetensors --out exports/{name}")
        results[f"exports/{name}"] = describe_predictions(f"exports/{name}", "store", with_keypoints=True)
    return results


def write_saved_predictions() -> dict[str, Any]:
    """Save the predictions of `lcp-tiny`, whose scores depend on the `View` in the file."""
    weights_path = import_module("lcp_lab.inference.weights").SHIPPED_PAPER
    run_cli("lcp_lab", f"eval --data store --weights {weights_path} --device cpu --save predictions/lcp-tiny.npz")
    return json.loads(run_cli("lcp_lab", "score predictions/lcp-tiny.npz --data store --json"))


def write_dexycb_predictions() -> dict[str, Any]:
    """Save the miniature DexYCB's labels as predictions. Their `View` and `ModelConfig` select the paper's rows."""
    shutil.unpack_archive(DATA_DIRECTORY / "miniatures.tar.xz", "../downloads", filter="data")
    run_cli("data_prep", "dexycb ../downloads/dexycb --split test --mano ../downloads/mano --workers 1 --out ../dexycb")
    manifest_path = Path("../dexycb/manifest.json")
    whole_split = dict.fromkeys(("listed", "shard_size"), DEXYCB_TEST_FRAME_COUNT)
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | whole_split))
    store = import_module("data_prep").open_store("../dexycb")
    rows = [(sample.source, hand.joints_cam_m) for sample in store for hand in sample.hands.values()]
    arrays = {"source": np.array([row[0] for row in rows]), "joints_cam_m": np.array([row[1] for row in rows], "f4")}
    presets, view = import_module("lcp_core.model.presets"), import_module("data_prep.view").View()
    cases = {name: (config, view) for name, config in presets.ablations(presets.ModelConfig()).items()}
    cases["other-trunk"] = (presets.ModelConfig(trunk="resnet18"), view)
    cases["hand-turns"] = (presets.ModelConfig(), replace(view, hand_turns=4))
    prediction_file, results = import_module("lcp_lab.evaluation.prediction_file"), {}
    for name, (config, case_view) in cases.items():
        path = f"predictions/dexycb-{name}.npz"
        method = prediction_file.Method(case_view, list(store.objects), store.manifest.hand_fingerprint, config)
        prediction_file.write_predictions(path, arrays, method)
        table = json.loads(run_cli("lcp_lab", f"score {path} --data ../dexycb --json"))["table"]
        results[path] = [list(row.values()) for row in table["paper"].values()]
    return results


def write_run(name: str, command: str) -> str:
    """Interrupt `command` at its first checkpoint, and record the parameters that resuming from it reaches."""
    run_type, directory = import_module("lcp_lab.training.run").Run, Path("runs", name)
    command, save_checkpoint = f"{command} --device cpu --out {directory}", run_type.save

    def save_and_interrupt(*arguments: Any) -> None:
        save_checkpoint(*arguments)
        raise KeyboardInterrupt

    with mock.patch.object(run_type, "save", save_and_interrupt), contextlib.suppress(SystemExit):
        run_cli("lcp_lab", command)
    checkpoint_path = directory / "checkpoint.safetensors"
    tensors, header = import_module("lcp_lab.inference.weights").read_tensors(checkpoint_path)
    for key, tensor in tensors.items():
        if key.startswith("objects/") or not tensor.ndim or not tensor.is_floating_point():
            continue
        if key.endswith("/exp_avg_sq"):
            tensors[key] = torch.full_like(tensor, MOMENT_SCALE**2 / 64)
        elif key.startswith("optimiser"):
            tensors[key] = MOMENT_SCALE * sample_periodic_tensor(tensor, CHECKPOINT_PERIOD, 0.5, 1)
        else:
            tensors[key] = sample_parameter(key, tensor, CHECKPOINT_PERIOD)
    safetensors.torch.save_file(tensors, checkpoint_path, {"lcp": json.dumps(header)})

    shutil.copytree(directory, "../interrupted")
    assert "resumed at step 2" in run_cli("lcp_lab", command)
    weights = safetensors.torch.load_file(directory / "weights.safetensors")
    shutil.rmtree(directory)
    shutil.move("../interrupted", directory)
    rows = []
    for key, tensor in weights.items():
        if key.startswith("model/") and tensor.numel() >= 3 and not key.endswith(("running_mean", "running_var")):
            values = tensor.flatten()[:3]
            rows.append([tensor.numel(), (values - tensors[key].flatten()[:3]).abs().max().item(), *values.tolist()])
    np.save(f"resumed/{name}.npy", np.array(rows, np.float32))
    return command


def write_ablation() -> None:
    """Finish two rows, and remove their weights: the results alone mark a row as finished."""
    run_cli("lcp_lab", ABLATE_COMMAND)
    for path in Path("ablation").rglob("*.safetensors"):
        path.unlink()
    Path("ablation/stores.json").write_text(json.dumps({"data": "store", "test": "test-store"}))


def round_floats(value: Any) -> Any:
    """Round to six significant digits, and replace NaN by None."""
    if isinstance(value, dict):
        return {key: round_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [round_floats(item) for item in value]
    if isinstance(value, float):
        return None if np.isnan(value) else float(f"{value:.6g}")
    return value


def write_archive(path: Path) -> None:
    """Pack the working directory. The runs come last, by size, so that a reader can stop before the largest."""
    files = sorted(file for file in Path().rglob("*") if file.is_file() and not file.name.startswith("."))
    run_order = {f"runs/{name}": index for index, name in enumerate(TRAIN_COMMANDS)}
    with lzma.open(path, "wb", preset=9) as stream, tarfile.open(fileobj=stream, mode="w") as archive:
        for file in sorted(files, key=lambda file: run_order.get(file.parent.as_posix(), -1)):
            member = tarfile.TarInfo(file.as_posix())
            member.size = file.stat().st_size
            with file.open("rb") as content:
                archive.addfile(member, content)


def write_fixtures(checkout: Path) -> None:
    assert Path(str(import_module("lcp_lab").__file__)).is_relative_to(checkout)
    torch.manual_seed(0)
    for name in ("weights", "predictions", "resumed"):
        Path(name).mkdir()
    store_command = write_store("store", "--count 4 --object box mug", first_seed=1000)
    write_store("test-store", "--count 1 --object box mug", first_seed=2000)
    write_store("pair-store", "--count 1 --task two-hands", first_seed=3000)
    expected = {
        "store_command": store_command,
        "samples": describe_store("store"),
        "networks": write_all_weights(),
        "scores": write_saved_predictions(),
        "paper_rows": write_dexycb_predictions(),
        "train_commands": {name: write_run(name, command) for name, command in TRAIN_COMMANDS.items()},
        "ablate_command": ABLATE_COMMAND,
    }
    write_ablation()
    output_directory = DATA_DIRECTORY / "format1"
    output_directory.mkdir(exist_ok=True)
    write_archive(output_directory / "files.tar.xz")
    lines = [f" {json.dumps(key)}: {json.dumps(round_floats(value))}" for key, value in expected.items()]
    (output_directory / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Write tests/data/format1/ with the code of commit 16f70cf.")
    parser.add_argument("checkout", type=Path, help="a checkout of commit 16f70cf")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    checkout = options.checkout.resolve()
    if options.worker:
        write_fixtures(checkout)
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        working_directory = Path(temporary_directory, "files")
        working_directory.mkdir()
        variables = {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1", "LCP_CACHE": temporary_directory}
        command = [sys.executable, str(Path(__file__).resolve()), str(checkout), "--worker"]
        subprocess.run(command, cwd=working_directory, env=os.environ | variables, check=True)


if __name__ == "__main__":
    main()
