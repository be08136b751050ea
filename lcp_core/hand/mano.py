"""A loader of MANO's official pickles or their zip, without chumpy. MANO's license forbids redistributing them."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from scipy.sparse import csc_array

from lcp_core.errors import InputError
from lcp_core.hand.joints import MANO_PARENTS, SIDES, Side
from lcp_core.hand.model import HandModel
from lcp_core.safe_io import to_finite_array, unpickle_safely, wrap_read_errors

MANO_ENV_VAR = "LCP_MANO"
DOWNLOAD_INSTRUCTIONS = "register at https://mano.is.tue.mpg.de and download mano_v1_2.zip"

TIP_VERTICES = (745, 317, 444, 556, 673)
"""manopth's right-hand fingertips, thumb first. The methods in the paper's comparisons use them on every dataset."""

_SHAPES = {
    "v_template": (778, 3),
    "shapedirs": (778, 3, 10),
    "posedirs": (778, 3, 135),
    "weights": (778, 16),
    "J_regressor": (16, 778),
    "f": (1538, 3),
    "hands_components": (45, 45),
    "hands_mean": (45,),
}
_SUBDIRECTORIES = ("", "models/", "mano_v1_2/models/", "mano/")


@dataclass(frozen=True, eq=False)
class Mano:
    path: Path
    arrays: dict[Side, dict[str, ndarray]]
    """The published arrays, under the keys of the official files."""

    def build_model(self, side: Side = "right", *, fix_left: bool = True) -> HandModel:
        """Build the model of `side`. The published left hand has the right's shape directions; `fix_left` mirrors them.

        InterHand2.6M was fitted with that fix, and DexYCB without it.
        """
        arrays = {name: torch.tensor(array, dtype=torch.float32) for name, array in self.arrays[side].items()}
        if side == "left" and fix_left and _is_nearly_equal(*(self.arrays[key]["shapedirs"][:, 0] for key in SIDES)):
            arrays["shapedirs"][:, 0] *= -1
        return HandModel(
            template_m=arrays["v_template"].contiguous(),
            shape_dirs_m=arrays["shapedirs"].contiguous(),
            pose_dirs_m=arrays["posedirs"].reshape(-1, 135).T.contiguous(),
            joint_regressor=arrays["J_regressor"].contiguous(),
            skin_weights=arrays["weights"].contiguous(),
            faces=arrays["f"].long().contiguous(),
            tips=torch.tensor(TIP_VERTICES),
        )

    def compute_full_pose(self, side: Side, pose: Float[ndarray, " 48"], *, pca: bool = False) -> ndarray:
        """Convert `pose`, a wrist rotation and 45 mean-pose offsets (or `pca` coefficients), to 16 axis-angles."""
        arrays = self.arrays[side]
        offsets = pose[3:] @ arrays["hands_components"] if pca else pose[3:]
        return np.concatenate([pose[:3], offsets + arrays["hands_mean"]]).reshape(16, 3)


def load_mano(path: str | os.PathLike | None = None, required_by: str = "this") -> Mano:
    """Load `path` (default `LCP_MANO`): mano_v1_2.zip, its extracted directory, or a directory with both pickles."""
    if not (path := path or os.environ.get(MANO_ENV_VAR)):
        raise InputError(f"{required_by} needs MANO: {DOWNLOAD_INSTRUCTIONS}, then set --mano or {MANO_ENV_VAR}")
    path = Path(path).expanduser()
    arrays = {side: _parse_pickle(content, name) for side, (name, content) in _read_pickles(path).items()}
    # Some toolkits save a copy of the left file with some of these axes negated.
    right, left = (arrays[side]["shapedirs"] for side in SIDES)
    left *= np.array([-1 if _is_nearly_equal(right[:, axis], -left[:, axis]) else 1 for axis in range(3)])[:, None]
    return Mano(path.resolve(), arrays)


@contextmanager
def using_mano(path: str | os.PathLike | None) -> Iterator[None]:
    """Set `LCP_MANO` to `path` for this process and its subprocesses. None leaves it unchanged."""
    previous_value = os.environ.get(MANO_ENV_VAR)
    if path is not None:
        os.environ[MANO_ENV_VAR] = str(load_mano(path).path)
    try:
        yield
    finally:
        os.environ.pop(MANO_ENV_VAR, None)
        os.environ |= {} if previous_value is None else {MANO_ENV_VAR: previous_value}


def _is_nearly_equal(a: ndarray, b: ndarray) -> bool:
    """Apply InterHand2.6M's test for unmirrored shape directions."""
    return bool(np.abs(a - b).sum() < 1)


def _read_pickles(path: Path) -> dict[Side, tuple[str, bytes]]:
    names = {side: f"MANO_{side.upper()}.pkl" for side in SIDES}
    if not path.exists():
        raise InputError(f"{path}: no such file or directory. For MANO, {DOWNLOAD_INSTRUCTIONS}")
    if path.suffix == ".pkl":
        path = path.parent
    with wrap_read_errors(path):
        roots: list[Any] = [path] if path.is_dir() else []
        roots += [zipfile.Path(archive) for archive in (path, path / "mano_v1_2.zip") if archive.is_file()]
        candidates = [root / subdirectory for root in roots for subdirectory in _SUBDIRECTORIES]
        directory = max(candidates, key=lambda candidate: sum((candidate / name).exists() for name in names.values()))
        if missing := [name for name in names.values() if not (directory / name).exists()]:
            raise InputError(f"{path} lacks {' and '.join(missing)}: {DOWNLOAD_INSTRUCTIONS}")
        return {side: (str(directory / name), (directory / name).read_bytes()) for side, name in names.items()}


class _StateStub:
    """A stub for a chumpy or SciPy object, which only stores its pickled state."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.state = state


_STUBS = {"__builtin__.set": set, "builtins.set": set} | dict.fromkeys(
    ("chumpy.ch.Ch", "chumpy.reordering.Select", "scipy.sparse.csc.csc_matrix", "scipy.sparse._csc.csc_matrix"),
    _StateStub,
)


def _extract_array(entry: Any) -> ndarray:
    match getattr(entry, "state", None):
        case {"a": source, "idxs": indices}:  # chumpy's Select
            return _extract_array(source).ravel()[indices]
        case {"indptr": starts, "indices": rows, "data": values}:
            matrix = csc_array((values, rows, starts), _SHAPES["J_regressor"])
            matrix.check_format()  # `toarray` does not validate the indices
            return matrix.toarray()
        case {"x": value}:  # chumpy's Ch
            return np.asarray(value)
    return np.asarray(entry)


def _parse_pickle(content: bytes, name: str) -> dict[str, ndarray]:
    entries = unpickle_safely(content, name, _STUBS)
    with wrap_read_errors(name):
        if tuple(entries["kintree_table"][0][1:]) != MANO_PARENTS[1:]:
            raise ValueError("its kinematic tree is not MANO's")
        return {key: to_finite_array(_extract_array(entries[key]), *shape) for key, shape in _SHAPES.items()}
