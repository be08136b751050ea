"""Safe parsing of untrusted files: errors name the file, and a restricted unpickler builds only arrays."""

import io
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy import ndarray

from lcp_core.errors import InputError


@contextmanager
def wrap_read_errors(path: object) -> Iterator[None]:
    """Convert any exception to an `InputError` that names `path`. Parsers raise many types on a truncated file."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except KeyError as error:
        raise InputError(f"{path} is corrupt (it lacks {error})") from None
    except Exception as error:
        raise InputError(f"{path} is corrupt ({' '.join(str(error).split()) or type(error).__name__})") from None


def to_finite_array(values: Any, *shape: int) -> ndarray:
    """Return `values` as a float64 array of `shape`. Raise `ValueError` for NaN, infinity or another size."""
    array = np.array(values, float).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("a number is not finite")
    return array


def _build_primitive_dtype(code: str, *_: object) -> np.dtype:
    dtype = np.dtype(code, copy=True)
    if dtype.kind not in "biufSU":
        raise ValueError(f"it contains an array of {dtype}")
    return dtype


_ARRAY_GLOBALS: dict[str, Any] = {
    "numpy.ndarray": None,  # occurs only as an argument of `_reconstruct`
    "numpy.dtype": _build_primitive_dtype,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
} | {
    f"numpy.{core}.{name}": stub
    for core in ("core", "_core")
    for name, stub in {
        "multiarray._reconstruct": lambda *_: np.empty(0),
        "multiarray.scalar": lambda dtype, raw: np.frombuffer(
            raw.encode("latin1") if isinstance(raw, str) else raw, dtype
        )[0],
        "numeric._frombuffer": lambda raw, dtype, shape, order: np.frombuffer(raw, dtype).reshape(shape, order=order),
    }.items()
}


def unpickle_safely(content: bytes, path: object, extra_globals: Mapping[str, Any] | None = None) -> Any:
    """Load built-in values and NumPy arrays from `content`, a Python 2 or 3 pickle, without importing any module.

    `extra_globals` maps further allowed globals to their stubs. Errors name `path`.
    """
    allowed_globals = {**_ARRAY_GLOBALS, **(extra_globals or {})}

    class RestrictedUnpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if f"{module}.{name}" not in allowed_globals:
                raise InputError(f"{path} is rejected: it names {module}.{name}, which the official file does not")
            return allowed_globals[f"{module}.{name}"]

    with wrap_read_errors(path):
        return RestrictedUnpickler(io.BytesIO(content), encoding="latin1").load()
