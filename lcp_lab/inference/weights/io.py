"""Load and save weights: one safetensors file with the network, its crop config and its objects (docs/formats.md)."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from data_prep.crop_config import CropConfig
from data_prep.io import files
from data_prep.store.checksums import CHECKSUM_PLACEHOLDER, embed_checksum, verify_checksum
from lcp_core.errors import InputError
from lcp_core.extensions.dinov2 import DinoEncoder
from lcp_core.extensions.hand_detector import DetectorConfig, HandDetectorNetwork
from lcp_core.extensions.quantization import dequantize_tensors, quantize_rows
from lcp_core.objects import RigidObject, deserialize_objects, serialize_objects
from lcp_core.presets import LCP, ModelConfig
from lcp_core.safe_io import wrap_read_errors
from lcp_lab.inference.weights.catalog import (
    DEFAULT_MODEL,
    REALTIME_MODEL,
    describe_missing_weights,
    get_pretrained_path,
    resolve_weights_path,
)
from lcp_lab.inference.weights.export_manifest import (
    WEIGHTS_FILE,
    ExportManifest,
    is_export_directory,
    read_export_manifest,
)
from lcp_lab.inference.weights.migrations import migrate_tensor_name, migrate_weights_header
from lcp_lab.inference.weights.packaged_files import verify_packaged_file
from lcp_lab.inference.weights.state_dict import (
    add_prefix,
    get_unique_state_dict,
    load_tensors_strict,
    select_by_prefix,
)
from lcp_lab.inference.weights.training_samples import (
    SEEDS_KEY,
    decode_training_samples,
    encode_training_samples,
    get_training_samples,
    set_training_samples,
)

FORMAT_VERSION = 3
"""Formats 1 and 2 have other keys and tensor names, and are migrated when they are read."""
MIN_INT8_ELEMENTS = 12_000
DEFAULT_WARMUP_S = 2.0
"""About the time that it takes to convert and compile lcp-plus-tiny."""


@dataclass(frozen=True)
class BackendConfig:
    """Which backend `runtime.build_backend` builds. The default is eager PyTorch. It is not saved."""

    accelerate: bool = False
    """Use OpenVINO on a CPU, and CUDA graphs on a GPU."""
    half: bool = False
    """Run the CUDA graphs in float16."""
    compile: bool = False
    """Pass the CUDA graphs through `torch.compile`."""
    warmup_s: float = DEFAULT_WARMUP_S
    """Eager PyTorch runs for this long in total before a graph that is not cached is compiled."""
    export: ExportManifest | None = None
    """Run this export's graph on OpenVINO instead of tracing the model."""


@dataclass(frozen=True)
class Weights:
    """A pose network and the data needed to use it, except the hand model, which `hand_fingerprint` identifies."""

    model: LCP
    view: CropConfig
    objects: dict[str, RigidObject]
    hand_fingerprint: str
    backend_config: BackendConfig = BackendConfig()
    realtime_weights: Weights | None = None
    """The default model's second, smaller network. It poses the objects that it was trained on, tracks video and is
    the one that is exported. `save` omits it."""

    @property
    def uses_dinov2(self) -> bool:
        return has_dinov2_encoder(self.model)

    def save(
        self,
        path: str | os.PathLike,
        half: bool = False,
        tensors: Mapping[str, Tensor] | None = None,
        int8: bool = False,
        **header: Any,
    ) -> None:
        """Write a weights file to `path`.

        Args:
            half: Store the parameters as float16.
            tensors: Further tensors, such as a checkpoint's optimizer state.
            int8: Store the large matrices as int8.
            header: Further header entries, such as a checkpoint's step.
        """
        objects = {name: torch.tensor(array) for name, array in serialize_objects(self.objects).items()}
        header |= {
            "config": self.model.config and asdict(self.model.config),
            "view": asdict(self.view),
            "hand_fingerprint": self.hand_fingerprint,
        }
        _write_weights_file(path, self.model, half, int8, {**objects, **(tensors or {})}, header)

    @classmethod
    def load(
        cls, path: str | os.PathLike | None = None, model: LCP | None = None, device: str | torch.device = "cpu"
    ) -> Weights:
        """Load a weights file, a checkpoint, an export directory or a pretrained model.

        Args:
            path: Or the pretrained model's name. By default lcp-plus-dino, with lcp-plus-tiny as `realtime_weights`.
            model: The model to load into. It is required for the weights of a custom model.
            device: An export runs on OpenVINO, and so on the CPU whatever this is.
        """
        if path is None:
            realtime_weights = cls.load(get_pretrained_path(REALTIME_MODEL), device=device)
            weights = cls.load(get_pretrained_path(DEFAULT_MODEL), model, device)
            return replace(weights, realtime_weights=realtime_weights)
        path = resolve_weights_path(path)
        if is_export_directory(path):
            backend_config = BackendConfig(accelerate=True, warmup_s=0, export=read_export_manifest(path))
            return replace(cls.load(path / WEIGHTS_FILE), backend_config=backend_config)
        tensors, header = read_weights_file(path)
        if "detector_config" in header:
            raise InputError(f"{path} holds a hand detector, not a pose model")
        with wrap_read_errors(path):
            config = header["config"] and _parse_config(ModelConfig, header["config"])
            view, hand_fingerprint = _parse_config(CropConfig, header["view"]), header["hand_fingerprint"]
        if model is None:
            if config is None:
                raise InputError(f"{path} is for a custom model: build it again in Python and pass it as `model`")
            model = LCP.from_config(config, pretrained=False)
        _load_model(model, tensors, header, path, device)
        with wrap_read_errors(path):
            objects = deserialize_objects({name: tensor.numpy() for name, tensor in tensors.items()})
        return cls(model, view, objects, hand_fingerprint)


@dataclass(frozen=True)
class DetectorWeights:
    """A hand detector network. Its file has the tensors and the `DetectorConfig`."""

    network: HandDetectorNetwork

    @property
    def uses_dinov2(self) -> bool:
        return has_dinov2_encoder(self.network)

    def save(
        self, path: str | os.PathLike, half: bool = False, tensors: Mapping[str, Tensor] | None = None, **header: Any
    ) -> None:
        """Write a weights file to `path`. The arguments are those of `Weights.save`."""
        header |= {"detector_config": asdict(self.network.config)}
        _write_weights_file(path, self.network, half, int8=False, tensors=tensors or {}, header=header)

    @classmethod
    def load(cls, path: str | os.PathLike = "hand-detector", device: str | torch.device = "cpu") -> DetectorWeights:
        """Load a detector's weights file or checkpoint onto `device`. `path` may be a pretrained detector's name."""
        path = resolve_weights_path(path)
        tensors, header = read_weights_file(path)
        if "detector_config" not in header:
            raise InputError(f"{path} holds a pose model, not a hand detector")
        with wrap_read_errors(path):
            config = _parse_config(DetectorConfig, header["detector_config"])
        network = HandDetectorNetwork(config, pretrained=False)
        _load_model(network, tensors, header, path, device)
        return cls(network)


def has_dinov2_encoder(model: nn.Module) -> bool:
    return any(isinstance(module, DinoEncoder) for module in model.modules())


def read_weights_file(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the header of the weights file or checkpoint `path`, verified and migrated."""
    if path.is_dir():
        raise InputError(f"{path} is a directory; a finished run's weights are {path / 'weights.safetensors'}")
    if not path.is_file():
        raise InputError(describe_missing_weights(path))
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["lcp"])
            if header["format_version"] <= FORMAT_VERSION:
                with wrap_read_errors(path):
                    if not verify_checksum(content := path.read_bytes()):
                        header.setdefault(SEEDS_KEY, verify_packaged_file(path, content))
                del content
                header.pop("checksum", None)
                names = file.keys()
                tensors = dequantize_tensors({name: file.get_tensor(name).clone() for name in names})
                if header["format_version"] < 3:
                    header = migrate_weights_header(header, names)
                    tensors = {migrate_tensor_name(name): tensor for name, tensor in tensors.items()}
                return tensors, header
    except InputError:
        raise
    except safetensors.SafetensorError, ValueError, KeyError, TypeError, AttributeError, RuntimeError:
        raise InputError(f"{path} is corrupt, or is not an LCP weights file") from None
    raise InputError(f"{path} has format {header['format_version']}, which needs a newer release of LCP")


def _write_weights_file(
    path: str | os.PathLike,
    model: nn.Module,
    half: bool,
    int8: bool,
    tensors: Mapping[str, Tensor],
    header: Mapping[str, Any],
) -> None:
    """Write `model`, the record of its training samples, the further `tensors` and `header`, and a checksum."""
    sample_header = encode_training_samples(get_training_samples(model))
    tensors = {**_encode_model(model, half, int8), **tensors}
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = {**header, **sample_header, "format_version": FORMAT_VERSION, "checksum": CHECKSUM_PLACEHOLDER}
    files.write_bytes(Path(path), embed_checksum(safetensors.torch.save(cpu_tensors, {"lcp": json.dumps(header)})))


def _encode_model(model: nn.Module, half: bool, int8: bool) -> dict[str, Tensor]:
    """Return the tensors of `model` under their stored names and in their storage dtypes."""
    state: dict[str, Tensor] = {}
    for name, tensor in get_unique_state_dict(model).items():
        if int8 and tensor.ndim > 1 and tensor.numel() >= MIN_INT8_ELEMENTS:
            state |= quantize_rows(name, tensor.detach())
        else:
            state[name] = tensor.half() if half and isinstance(tensor, nn.Parameter) else tensor
    return add_prefix("model", state)


def _load_model(
    model: nn.Module, tensors: Mapping[str, Tensor], header: Mapping[str, Any], path: Path, device: str | torch.device
) -> None:
    load_tensors_strict(model, select_by_prefix("model", tensors), path)
    set_training_samples(model, decode_training_samples(header))
    model.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


def _parse_config(config_type: type, values: Mapping[str, Any]) -> Any:
    """Build the dataclass `config_type` from JSON `values`. An unknown key raises `ValueError`."""
    if unknown_keys := sorted(values.keys() - {field.name for field in fields(config_type)}):
        raise ValueError(f"its {config_type.__name__} has the unknown key {unknown_keys[0]!r}")
    return config_type(**{key: tuple(value) if isinstance(value, list) else value for key, value in values.items()})
