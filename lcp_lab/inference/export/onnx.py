"""Write an export: a directory with the network as ONNX, optionally in int8 too, and its weights file."""

import logging
import os
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import torch
lazy import onnx
lazy import openvino as ov

from data_prep.io import files
from data_prep.store.store import Store, open_store
from lcp_core.errors import InputError
from lcp_lab.inference.export.quantize import collect_calibration_inputs, quantize_graph
from lcp_lab.inference.runtime.openvino import read_onnx_graph, require_fast_extra
from lcp_lab.inference.runtime.trace import COMPILE_LOCK, FlatOutputNetwork
from lcp_lab.inference.weights.export_manifest import (
    INT8_GRAPH_FILE,
    MANIFEST_FILE,
    ONNX_FILE,
    WEIGHTS_FILE,
    write_export_manifest,
)
from lcp_lab.inference.weights.io import Weights


def export(weights: Weights, out: str | os.PathLike, int8: Store | str | os.PathLike | None = None) -> Path:
    """Export `weights` to the new or empty directory `out`, and return it. The manifest is written last.

    An export holds one network. For the default weights, that is their `realtime_weights`.

    Args:
        int8: A store on which to calibrate an int8 graph, which is written to `out` with the ONNX file.
    """
    weights = weights.realtime_weights or weights
    require_fast_extra("exporting", "onnx", "onnxscript", *(() if int8 is None else ("openvino", "nncf")))
    out = Path(out)
    _require_empty_directory(out)
    if weights.model.config is None:
        raise InputError("only a model that was built from a preset or a ModelConfig can be exported")
    calibration_store, is_new_directory = None if int8 is None else open_store(int8), not out.exists()
    try:
        # The staging directory is inside `out`, which may be a mount point or have a read-only parent.
        with (
            files.wrap_write_errors(out),
            files.lock_directory(out.resolve()),
            tempfile.TemporaryDirectory(prefix=files.PARTIAL_FILE_PREFIX, dir=out) as staging_directory,
        ):
            _write_export_files(weights, Path(staging_directory), calibration_store)
            _require_empty_directory(out)
            for path in sorted(Path(staging_directory).iterdir(), key=lambda path: path.name == MANIFEST_FILE):
                path.rename(out / path.name)
    except BaseException:
        if is_new_directory:
            with suppress(OSError):
                out.rmdir()
        raise
    return out


def _require_empty_directory(out: Path) -> None:
    if out.exists() and not (out.is_dir() and files.is_directory_empty(out)):
        raise InputError(f"{out} already exists: export to a new directory")


def _write_export_files(weights: Weights, directory: Path, calibration_store: Store | None) -> None:
    calibration_inputs = None if calibration_store is None else collect_calibration_inputs(weights, calibration_store)
    weights.save(directory / WEIGHTS_FILE)
    files.write_bytes(directory / ONNX_FILE, _serialize_onnx(weights))
    if calibration_inputs:
        int8_graph = quantize_graph(read_onnx_graph(directory / ONNX_FILE), calibration_inputs)
        ov.save_model(int8_graph, directory / INT8_GRAPH_FILE, compress_to_fp16=False)
    write_export_manifest(directory)


def _serialize_onnx(weights: Weights) -> bytes:
    """Return the network as ONNX with a dynamic batch size. docs/export.md specifies its input and output names."""
    network = FlatOutputNetwork(weights.model).cpu()
    example_inputs = network.make_example_inputs(2, weights.view.size_px)
    box_shapes = tuple({0: "batch"} for _ in network.box_names)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with COMPILE_LOCK, warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            network,
            example_inputs,
            input_names=["images", *(f"{name}_box_px" for name in network.box_names)],
            output_names=list(network(*example_inputs)),
            dynamic_shapes=({0: "batch"}, *([box_shapes] if box_shapes else [])),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for proto in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.value_info):
        del proto.metadata_props[:]  # stack traces, which contain local file paths
    onnx.checker.check_model(model)
    return model.SerializeToString()
