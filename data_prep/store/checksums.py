"""CRC-32 checksums that a file holds in its own metadata, so that it stays self-contained (docs/formats.md).

The writer serializes the file with `CHECKSUM_PLACEHOLDER` as a metadata value, and `embed_checksum` fills it in.
"""

import zlib

_PREFIX = b"lcp-crc32:"
_PLACEHOLDER = _PREFIX + b"????????"
CHECKSUM_PLACEHOLDER = _PLACEHOLDER.decode()


def embed_checksum(content: bytes, covered_content: bytes | None = None) -> bytes:
    """Return `content` with the checksum of `covered_content`, by default all of it, instead of each placeholder."""
    return content.replace(_PLACEHOLDER, _compute_checksum(covered_content or content))


def verify_checksum(covered_content: bytes) -> bool:
    """Return whether `covered_content` has an embedded checksum. Raise `ValueError` if that does not match."""
    if (offset := covered_content.find(_PREFIX)) < 0:
        return False
    checksum = covered_content[offset : offset + len(_PLACEHOLDER)]
    if _compute_checksum(covered_content.replace(checksum, _PLACEHOLDER)) != checksum:
        raise ValueError("its checksum does not match its content")
    return True


def _compute_checksum(content: bytes) -> bytes:
    return b"%s%08x" % (_PREFIX, zlib.crc32(content))
