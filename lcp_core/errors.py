"""The exception for invalid input, and argument validation."""

from collections.abc import Collection


class InputError(ValueError):
    """A file or argument is invalid. The command line prints the message without a traceback."""


def require_choice(kind: str, name: object, choices: Collection[str]) -> None:
    if name not in choices:
        raise InputError(f"unknown {kind} {name!r}; choose from: {', '.join(choices) or '(none)'}")


def require_in_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{name} must lie between {low:,} and {high:,}, not {value}")


def require_non_negative_fields(settings: object) -> None:
    """Raise `InputError` if any field of `settings`, a dataclass of numbers, is negative."""
    for name, value in vars(settings).items():
        require_in_range(name, value or 0, 0, 10**9)
