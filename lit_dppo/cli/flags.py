"""Command-line pieces that several commands share."""

import argparse
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from lit_dppo.config import yaml_text
from lit_dppo.config.merging import SECTIONS
from lit_dppo.errors import UsageError, suggestion
from lit_dppo.redaction import is_secret_name, mentions_secret, redact
from lit_dppo.settings import LIST, whole

RUN_HELP = "A checkpoint, or a run folder: its solved.ckpt, or else best.ckpt, or else last.ckpt."
ENV_HELP = (
    "The environment: a Gymnasium id, module:ID to import the module that registers it, or "
    "module:name of a class or a function."
)


class _ShortFlag(NamedTuple):
    key: str  # of the config
    placeholder: str
    help: str


_SHORT_FLAGS = {
    "env": _ShortFlag("data.env", "ID", ENV_HELP),
    "env-kwargs": _ShortFlag(
        "data.env_kwargs", "JSON", """Arguments of the environment, such as '{"g": 9.8}'."""
    ),
    "model": _ShortFlag(
        "model", "NAME", "The algorithm: PPO (the default), A2C, DDPG, TD3, SAC or module.Class."
    ),
    "steps": _ShortFlag("steps", "N", "Environment steps to train for, such as 1e6."),
    "seed": _ShortFlag("seed_everything", "N", "The random seed. The default is 0."),
    "workers": _ShortFlag(
        "data.workers",
        "N",
        "Processes that step the environments. The default is one per core. With 0, the "
        "learner's own process steps them.",
    ),
    "devices": _ShortFlag(
        "trainer.devices",
        "N",
        "Learner processes (DDP ranks) on this host, or a list of GPUs such as 2,3. The default "
        "is 1.",
    ),
    "eval-every": _ShortFlag(
        "eval_every",
        "STEPS",
        "Steps between evaluations. By default they take 5%% of the run's time. 0 turns them off.",
    ),
    "init-from": _ShortFlag(
        "init_from",
        "RUN",
        "Start a new run from that run's weights and observation normalisation.",
    ),
    "demos": _ShortFlag(
        "data.demos",
        "NAME",
        "Also learn from demonstrations: a local Minari dataset's id or folder.",
    ),
    "teacher": _ShortFlag(
        "data.teacher",
        "RUN",
        "Imitate that run's policy, in place of learning from rewards. The default environment is "
        "then its own.",
    ),
    "ray": _ShortFlag(
        "data.ray",
        "ADDRESS",
        "Run the workers on Ray: local starts a private one, auto finds a running cluster, and "
        "HOST:PORT names one.",
    ),
}
_TEXT_KEYS = ("data.env", "data.ray", "data.demos", "data.teacher", "init_from")


class Parser(argparse.ArgumentParser):
    """A command's parser. It raises `UsageError` for a mistake, where argparse would exit."""

    def __init__(self, command: str, description: str | None, epilog: str | None = None) -> None:
        super().__init__(f"lit-dppo {command}", None, description, epilog, allow_abbrev=False)

    def parse(self, arguments: list[str]) -> argparse.Namespace:
        """Takes flags and names in any order, and suggests the nearest flag for an unknown one."""
        options, unknown = self.parse_known_intermixed_args(arguments)
        if unknown:
            message = f"unrecognized arguments: {' '.join(redact(unknown))}"
            if hint := suggestion(unknown[0].partition("=")[0], self._option_string_actions):
                raise UsageError(f"{message}.{hint}")
            self.error(message)
        return options

    def _get_value(self, action: argparse.Action, arg_string: str) -> object:
        try:
            return super()._get_value(action, arg_string)
        except argparse.ArgumentError as error:  # it would hide our own message
            cause = error.__context__
            raise (cause if isinstance(cause, UsageError) else error) from None

    def error(self, message: str) -> NoReturn:
        """argparse calls this for every mistake."""
        raise UsageError(f"{message}. See {self.prog} --help.")


def whole_number(least: int) -> Callable[[str], int]:
    """An argparse type for a whole number, which may be written as 1e6."""

    def convert(text: str) -> int:
        rule = whole(least)
        value = yaml_text.parse(text, "the command line")
        if not rule.accepts(value):
            raise argparse.ArgumentTypeError(f"must be {rule.description}, not {text}")
        return rule.convert(value)

    return convert


def json_object(text: str) -> dict[str, object]:
    """The mapping in an environment's arguments, which may be JSON or YAML."""
    try:
        value = json.loads(text, parse_float=yaml_text.number, parse_constant=_constant)
    except ValueError:
        value = yaml_text.parse(text, "--env-kwargs")
    if not isinstance(value, dict) or any(":" in str(key) for key in value):
        got = "" if mentions_secret(text) else f"; got {text}"
        raise UsageError(f"--env-kwargs must be a JSON object such as '{{\"g\": 9.8}}'{got}")
    return value


def _constant(name: str) -> float:
    if name == "NaN":
        raise UsageError("--env-kwargs holds NaN")
    return float(name)


def add_env_flags(parser: Parser, env_help: str, required: bool = False) -> None:
    """Adds the flags that name an environment, for the commands that do not train."""
    parser.add_argument("--env", metavar="ID", required=required, help=env_help)
    parser.add_argument(
        "--env-kwargs", metavar="JSON", type=json_object, help=_SHORT_FLAGS["env-kwargs"].help
    )
    parser.add_argument(
        "--data.wrappers",
        dest="wrappers",
        metavar="LIST",
        type=_wrappers,
        help="Wrappers to apply in order, such as '[FlattenObservation]'.",
    )


def _wrappers(text: str) -> Sequence[object] | None:
    return LIST.or_null().check("data.wrappers", yaml_text.parse(text, "--data.wrappers"))


def add_training_flags(parser: Parser) -> None:
    """Adds `--config`, and the short flags for the most used settings."""
    parser.add_argument(
        "--config",
        "-c",
        action="append",
        default=[],
        metavar="FILE",
        help="A YAML file, or a recipe's name (see lit-dppo recipes). If repeated, later ones win.",
    )
    for name, flag in _SHORT_FLAGS.items():
        parser.add_argument(f"--{name}", metavar=flag.placeholder, help=flag.help)


def parse_training_flags(
    parser: Parser, arguments: list[str]
) -> tuple[argparse.Namespace, list[dict[str, Any]], list[str]]:
    """The parser's own options, the settings in their order, and LightningCLI's trainer flags."""
    own = []
    settings = []
    trainer_flags = []
    waiting = list(arguments)
    while waiting:
        argument = waiting.pop(0)
        flag, equals, text = argument.removeprefix("--").partition("=")
        short = _SHORT_FLAGS.get(flag.replace("_", "-"))
        key = short.key if short else flag
        is_setting = short or "." in key or key in ("seed_everything", *SECTIONS)
        if not (argument.startswith("--") and is_setting):
            own.append(argument)
            continue
        if not equals:
            if not waiting or waiting[0].startswith("--"):
                raise UsageError(f"--{flag} needs a value")
            text = waiting.pop(0)
        if key.startswith("trainer."):
            if re.fullmatch(r"[1-9][\d_.]*e\+?\d\d?", text):  # Lightning reads no 1e6 as a count
                text = str(int(float(text)))
            trainer_flags.append(f"--{key}={text}")
        else:
            settings.append({key: _value(key, text, flag)})
    return parser.parse(own), settings, trainer_flags


def _value(key: str, text: str, flag: str) -> object:
    if key == "data.env_kwargs" or (key == "data.eval_env_kwargs" and text != "null"):
        return json_object(text)
    if key in _TEXT_KEYS and text != "null":
        return text
    try:
        return yaml_text.parse(text, f"--{flag}")
    except UsageError:
        if is_secret_name(key):  # the message would quote it
            return text
        raise
