"""The `lit-dppo` command. Its imports stay light, so that `--help` is instant."""

import importlib
import os
import sys
import traceback
from collections.abc import Callable

from lit_dppo.errors import RunError, UsageError, suggestion
from lit_dppo.redaction import scrubbing_errors
from lit_dppo.streams import surviving_closed_output
from lit_dppo.version import __version__

_COMMANDS = {
    "run": "train a policy",
    "fit": "the same, in Lightning's Trainer, which is slower but calls every hook",
    "evaluate": "score a policy",
    "play": "watch a policy, or record it",
    "export": "write a policy as one file, for ONNX or torch.export",
    "plot": "draw learning curves across seeds",
    "check": "test an environment before training on it",
    "sweep": "run several seeds, or search hyperparameters",
    "recipes": "list the recipes: ready-made settings for known tasks",
}
_USAGE = "\n".join(
    [
        "usage: lit-dppo COMMAND [options]\n",
        "Distributed PPO, A2C, DDPG, TD3 and SAC for Gymnasium and MuJoCo.\n",
        *(f"  {name:<10}{summary}" for name, summary in _COMMANDS.items()),
        "\nTry: lit-dppo run --env HalfCheetah-v5",
        "`lit-dppo COMMAND --help` lists a command's options.",
    ]
)


def main(arguments: list[str] | None = None) -> int:
    """Runs a command line, by default this process's, and gives its exit status."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    return exit_status(lambda: _dispatch(sys.argv[1:] if arguments is None else arguments))


@surviving_closed_output()
def exit_status(work: Callable[[], int | None]) -> int:
    """Does the work, and turns our own errors into a short message and a status."""
    try:
        with scrubbing_errors():
            return work() or 0
    except (UsageError, RunError) as error:
        if os.environ.get("LIT_DPPO_TRACEBACK"):
            traceback.print_exc()
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130


def _dispatch(arguments: list[str]) -> int | None:
    command, *rest = arguments or [""]
    if command in ("-h", "--help", "help", "--version"):
        print(f"lit-dppo {__version__}" if command == "--version" else _USAGE)
        return 0
    if not command:
        print(_USAGE, file=sys.stderr)
        return 2
    if command not in _COMMANDS:
        hint = suggestion({"train": "run"}.get(command, command), _COMMANDS)
        raise UsageError(f"unknown command {command}.{hint or ' See lit-dppo --help.'}")
    if command in ("run", "fit"):
        return importlib.import_module("lit_dppo.cli.training").main(command, rest)
    return importlib.import_module(f"lit_dppo.cli.{command}").main(rest)
