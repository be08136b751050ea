"""The entry point of the `lcp` command."""

from collections.abc import Callable

from data_prep.io.command_line import run_command_line
from lcp_lab.cli.demo import demo
from lcp_lab.cli.evaluate import evaluate, score
from lcp_lab.cli.export import export
from lcp_lab.cli.predict import predict
from lcp_lab.cli.train import ablate, list_settings, train

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo,
    "predict": predict,
    "train": train,
    "ablate": ablate,
    "settings": list_settings,
    "eval": evaluate,
    "score": score,
    "export": export,
}


def main() -> None:
    run_command_line("lcp", COMMANDS, passthrough_commands=("train", "ablate"))
