"""Command-line pieces that several commands share."""

import argparse
import json
import re
from collections.abc import Callable
from typing import Any, NoReturn

from lit_dppo.config import yaml_text
from lit_dppo.config.merging import SECTIONS
from lit_dppo.errors import UsageError, suggestion
from lit_dppo.settings import LIST, whole

RUN_HELP = "a checkpoint, or a run folder (which means solved, else best, else last)"

# flag -> the key that it sets, its placeholder and its help
_SHORT = {
    "env": ("data.env", "ID", "a Gymnasium id, module:ID, or module:name of a class or batch"),
    "env-kwargs": ("data.env_kwargs", "JSON", "arguments of the environment"),
    "model": ("model", "NAME", "PPO (the default), A2C, DDPG, TD3, SAC, or your own module.Class"),
    "steps": ("steps", "N", "environment steps in all, such as 1e6"),
    "seed": ("seed_everything", "N", "the seed (0)"),
    "workers": ("data.workers", "N", "worker processes in all (one per core); 0 works inline"),
    "devices": ("trainer.devices", "N", "DDP ranks on this host (1), or GPUs, such as 2,3"),
    "eval-every": ("eval_every", "STEPS", "between evaluations; 0 is off (5%% of the time)"),
    "init-from": ("init_from", "RUN", "start a new run from those weights and that filter"),
    "ray": ("data.ray", "ADDRESS", "put the workers on Ray: local, auto or HOST:PORT"),
}
_TEXT_KEYS = ("data.env", "data.ray", "init_from")


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None, **options: Any) -> None:
        super().__init__(f"lit-dppo {command}", None, description, allow_abbrev=False, **options)

    def _get_value(self, action: argparse.Action, arg_string: str) -> Any:
        try:
            return super()._get_value(action, arg_string)
        except argparse.ArgumentError as error:  # it would hide our own message
            cause = error.__context__
            raise (cause if isinstance(cause, UsageError) else error) from None

    def error(self, message: str) -> NoReturn:
        word = message.partition("unrecognized arguments: ")[2].split(" ")[0].partition("=")[0]
        hint = suggestion(word, self._option_string_actions) if word else ""
        raise UsageError(f"{message}.{hint or f' See {self.prog} --help.'}")


def whole_number(least: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        rule, value = whole(least), yaml_text.parse(text, "the command line")
        if not rule.accepts(value):
            raise argparse.ArgumentTypeError(f"must be {rule.description}, not {text}")
        return rule.convert(value)

    return convert


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text, parse_float=yaml_text.number, parse_constant=_constant)
    except ValueError:
        value = yaml_text.parse(text, "--env-kwargs")
    if not isinstance(value, dict) or any(":" in str(key) for key in value):
        raise UsageError(f"--env-kwargs must be a JSON object such as '{{\"g\": 9.8}}'; got {text}")
    return value


def _constant(name: str) -> float:
    if name == "NaN":
        raise UsageError("--env-kwargs holds NaN")
    return float(name)


def add_env_flags(parser: Parser, env_help: str, required: bool = False) -> None:
    parser.add_argument("--env", metavar="ID", required=required, help=env_help)
    parser.add_argument("--env-kwargs", metavar="JSON", type=json_object, help="its arguments")
    parser.add_argument(
        "--data.wrappers", dest="wrappers", metavar="LIST", type=_wrappers, help="its wrappers"
    )


def _wrappers(text: str) -> Any:
    return LIST.or_null().check("data.wrappers", yaml_text.parse(text, "--data.wrappers"))


def add_training_flags(parser: Parser) -> None:
    about = "a YAML file or a recipe"
    parser.add_argument("--config", "-c", action="append", default=[], metavar="FILE", help=about)
    for flag, (_, placeholder, text) in _SHORT.items():
        parser.add_argument(f"--{flag}", metavar=placeholder, help=text)


def parse_training_flags(
    parser: Parser, arguments: list[str]
) -> tuple[argparse.Namespace, list[dict[str, Any]], list[str]]:
    """The parser's own options, the settings in their order, and LightningCLI's trainer flags."""
    own, settings, trainer_flags = [], [], []
    waiting = list(arguments)
    while waiting:
        argument = waiting.pop(0)
        flag, equals, text = argument.removeprefix("--").partition("=")
        short = _SHORT.get(flag.replace("_", "-"))
        key = short[0] if short else flag
        is_setting = short or "." in key or key in ("seed_everything", *SECTIONS)
        if not (argument.startswith("--") and is_setting):
            own.append(argument)
            continue
        if not equals:
            if not waiting or waiting[0].startswith("--"):
                raise UsageError(f"--{flag} needs a value")
            text = waiting.pop(0)
        if key.startswith("trainer."):
            if re.fullmatch(r"[1-9][\d_.]*e\+?\d\d?", text):
                text = str(int(float(text)))
            trainer_flags.append(f"--{key}={text}")
        else:
            settings.append({key: _value(key, text, flag)})
    return parser.parse_args(own), settings, trainer_flags


def _value(key: str, text: str, flag: str) -> Any:
    if key == "data.env_kwargs" or (key == "data.eval_env_kwargs" and text != "null"):
        return json_object(text)
    return text if key in _TEXT_KEYS and text != "null" else yaml_text.parse(text, f"--{flag}")
