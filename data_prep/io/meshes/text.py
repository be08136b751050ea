"""Encodings and numbers in the text formats: OBJ, MTL, OFF, and ASCII PLY and STL."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE

import numpy as np
from numpy import ndarray

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def normalize_text(content: bytes) -> bytes:
    """Remove the byte order mark of `content`, and convert UTF-16 to UTF-8. Other encodings are left unchanged."""
    if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return content.decode("utf-16").encode()
    return content.removeprefix(BOM_UTF8)


def decode_name(name: bytes) -> str:
    """Decode `name` as UTF-8 or, if it is not valid UTF-8, as Windows-1252. OBJ and PLY declare no encoding."""
    try:
        return name.decode().strip()
    except UnicodeDecodeError:
        return name.decode("cp1252", "replace").strip()


def parse_numbers(text: bytes, dtype: type = float) -> ndarray:
    """Parse the whitespace-separated numbers of `text`. Raise a `ValueError` that names the first invalid token."""
    try:
        return np.fromstring(text.strip(), dtype, sep=" ")
    except ValueError:
        pattern = f"{NUMBER}|[-+]?(?i:nan|inf)" if dtype is float else r"[-+]?\d+"
        if token := re.search(rf"(?<!\S)(?!(?:{pattern})(?!\S))\S{{1,40}}".encode(), text):
            raise ValueError(f"the number {decode_name(token[0])!r} is invalid") from None
        raise
