"""Grouping of rows into batches that share a key."""

from collections.abc import Hashable, Iterable


def group_indices[Key: Hashable](keys: Iterable[Key | None], size: int | None = None) -> list[tuple[Key, list[int]]]:
    """Return each of `keys` except None with its indices, in chunks of at most `size`."""
    groups: dict[Key, list[int]] = {}
    for index, key in enumerate(keys):
        if key is not None:
            groups.setdefault(key, []).append(index)
    step = size or max(map(len, groups.values()), default=1)
    return [(key, indices[i : i + step]) for key, indices in groups.items() for i in range(0, len(indices), step)]
