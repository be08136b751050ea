"""Subcommand dispatch and error reporting, shared by `lcp` and `lcp-prep`."""

import io
import sys
from collections.abc import Callable
from dataclasses import make_dataclass
from functools import wraps

import tyro

from lcp_core.errors import InputError


def format_error(error: InputError | OSError) -> str:
    """Return the message for `error`, with the file name of an `OSError` first."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def _make_argument_recorder(command: Callable[..., None]) -> Callable[..., tuple[tuple, dict]]:
    """Return a stub that has the signature of `command` and returns its own arguments."""
    return wraps(command)(lambda *args, **kwargs: (args, kwargs))


def _make_summary_stub(command: Callable[..., None]) -> type:
    """Return an empty dataclass with the first docstring line of `command`, for the list of subcommands.

    With a function instead of a class, tyro would perform an import that doubles the startup time.
    """
    return make_dataclass(command.__name__, [], namespace={"__doc__": str(command.__doc__).partition("\n")[0]})


def run_command_line(
    program: str, commands: dict[str, Callable[..., None]], passthrough_commands: tuple[str, ...] = ()
) -> None:
    """Parse `sys.argv` and call one of `commands`. Invalid input exits with status 1 and a message, not a traceback.

    The commands named in `passthrough_commands` receive their unrecognized arguments as `settings`.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file name may not be encodable in the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        name, *arguments = sys.argv[1:] or [""]
        if name in passthrough_commands:
            recorder = _make_argument_recorder(commands[name])
            (args, kwargs), unknown_arguments = tyro.cli(
                recorder, args=arguments, prog=f"{program} {name}", return_unknown_args=True
            )
            commands[name](*args, **kwargs | {"settings": unknown_arguments})
        elif name in commands:
            tyro.cli(commands[name], args=arguments, prog=f"{program} {name}")
        else:
            stubs: dict[str, Callable] = {key: _make_summary_stub(command) for key, command in commands.items()}
            tyro.extras.subcommand_cli_from_dict(stubs, prog=program)
    except (InputError, OSError) as error:
        sys.exit(f"{program}: {format_error(error)}")
    except KeyboardInterrupt:
        print(f"{program}: interrupted", file=sys.stderr)
        sys.exit(130)
