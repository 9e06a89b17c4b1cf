"""Train a policy."""

import contextlib
import gc
import inspect
import sys
from collections.abc import Iterator

import lit_dppo
from lit_dppo.cli import yaml_text
from lit_dppo.cli.flags import Parser, add_training_flags, parse_training_flags
from lit_dppo.cli.request import Request, make_request

_DOTTED = (
    "Any key of a config can be set as a flag too: --model.lr 3e-4, --data.num_envs 32, "
    "--trainer.callbacks+=lit_dppo.EvaluationGate. --model.help and --data.help explain the keys."
)


def main(driver: str, arguments: list[str]) -> int:
    parser = Parser(driver, __doc__, epilog=_DOTTED)
    add_training_flags(parser)
    parser.add_argument("--out", metavar="DIR", help="the run folder (lightning_logs/version_N)")
    parser.add_argument("--resume", metavar="RUN", help="go on from a run's last checkpoint")
    parser.add_argument("--print_config", "--print-config", action="store_true", help="and exit")
    topics = [argument for argument in arguments if argument in ("--model.help", "--data.help")]
    rest = [argument for argument in arguments if argument not in topics]
    options, settings, trainer_flags = parse_training_flags(parser, rest)
    request = make_request(driver, options.config, settings, options.out, options.resume)
    request.config.trainer_flags = trainer_flags
    if topics:
        return _explain(topics[0], request)

    with _sparing_the_collector():
        from lit_dppo.cli.session import execute, resolve

    if options.print_config:
        sys.stdout.write(yaml_text.dump(resolve(request.config)))
        return 0
    run = execute(request)
    return 128 + run.signal if run.signal else 0


@contextlib.contextmanager
def _sparing_the_collector() -> Iterator[None]:
    """torch and Lightning load a million lasting objects. Scanning them slows start and exit."""
    if "lit_dppo.cli.session" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _explain(topic: str, request: Request) -> int:
    from lit_dppo.algorithms.agent import Agent
    from lit_dppo.envs.naming import import_class

    classes: list[type] = [lit_dppo.RolloutData]
    if topic == "--model.help":
        bases = import_class(request.config.model_path, Agent).__mro__
        classes = [base for base in bases if issubclass(base, Agent)]
    print("\n\n".join(inspect.cleandoc(cls.__doc__) for cls in classes if cls.__doc__))
    return 0
