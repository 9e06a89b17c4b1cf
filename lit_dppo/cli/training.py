"""Train a policy."""

import codecs
import inspect
import json
import sys
import textwrap

from lit_dppo.cli.flags import Parser, add_training_flags, parse_training_flags
from lit_dppo.cli.imports import garbage_collection_paused
from lit_dppo.config import yaml_text
from lit_dppo.redaction import redact
from lit_dppo.request import Request, make_request, resume_request

_DOTTED = (
    "Any key of a config can be set as a flag too: --model.lr 3e-4, --data.num_envs 32, "
    "--trainer.callbacks+=lit_dppo.EvaluationGate. --model.help and --data.help explain the keys."
)


def main(driver: str, arguments: list[str]) -> int:
    """`driver` is `run` or `fit`. Gives the exit status."""
    parser = Parser(driver, __doc__, epilog=_DOTTED)
    add_training_flags(parser)
    parser.add_argument(
        "--out", metavar="DIR", help="The run folder. The default is lightning_logs/version_N."
    )
    parser.add_argument(
        "--resume",
        "--ckpt_path",
        metavar="RUN",
        help="Go on from a run's last checkpoint, or from a checkpoint file.",
    )
    parser.add_argument(
        "--print_config",
        "--print-config",
        action="store_true",
        help="Print the whole config, and exit.",
    )
    topics = [argument for argument in arguments if argument in ("--model.help", "--data.help")]
    rest = [argument for argument in arguments if argument not in topics]
    options, settings, trainer_flags = parse_training_flags(parser, rest)
    asked = driver, options.config, settings, options.out
    request = make_request(*asked) if options.resume is None else None  # quick to refuse a typo

    with garbage_collection_paused():
        from lit_dppo.session import execute, resolve

    request = request or resume_request(*asked, options.resume)
    request.config.add_trainer_flags(trainer_flags)
    if topics:
        return _explain(topics[0], request)
    if options.print_config:
        only_ascii = codecs.lookup(sys.stdout.encoding or "utf-8").name != "utf-8"
        sys.stdout.write(yaml_text.dump(redact(resolve(request.config)), only_ascii))
        return 0
    run = execute(request)
    return 128 + run.signal if run.signal else 0


def _explain(topic: str, request: Request) -> int:
    from lit_dppo.algorithms.agent import Agent
    from lit_dppo.data.settings import DataSettings
    from lit_dppo.envs.naming import import_class
    from lit_dppo.settings import REQUIRED

    declared = DataSettings.declared()
    if topic == "--model.help":
        model = import_class(request.config.model_path, Agent)
        print(inspect.getdoc(model), end="\n\n")
        declared = model.Settings.declared()
    for name, setting in declared.items():
        default = (
            "" if setting.default is REQUIRED else f" (default: {json.dumps(setting.default)})"
        )
        print(f"{topic.removesuffix('help')}{name}: {setting.rule.description}{default}")
        print(textwrap.indent(textwrap.fill(setting.help, 92), "    "))
    return 0
