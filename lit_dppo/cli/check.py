"""Test an environment before training on it. Exits with status 1 if training would fail."""

from lit_dppo.cli.flags import ENV_HELP, Parser, add_env_flags, whole_number
from lit_dppo.config import yaml_text
from lit_dppo.redaction import scrub
from lit_dppo.settings import FLAG


def main(arguments: list[str]) -> int:
    """Prints a line for each finding, and then their counts."""
    parser = Parser("check", __doc__)
    add_env_flags(parser, ENV_HELP, required=True)
    parser.add_argument(
        "--steps",
        type=whole_number(2),
        default=2000,
        metavar="N",
        help="Random steps to take, for at most 3 seconds. The default is 2,000.",
    )
    parser.add_argument(
        "--data.exclusive",
        dest="exclusive",
        type=_flag,
        default=False,
        metavar="true",
        help="Open only one copy at a time, for a simulator that allows one per process.",
    )
    parser.add_argument(
        "--data.index_kwarg",
        dest="index_kwarg",
        metavar="NAME",
        help="The environment's argument that gets each copy's own number, as for a port.",
    )
    options = parser.parse(arguments)

    from lit_dppo.analysis.diagnosis import diagnose
    from lit_dppo.envs.spec import EnvSpec

    spec = EnvSpec.of(
        options.env,
        options.env_kwargs,
        options.wrappers,
        exclusive=options.exclusive,
        index_kwarg=options.index_kwarg,
    )
    levels = []
    for topic, finding in diagnose(spec, options.steps):
        print(f"{finding.level:<8} {topic:<9} {scrub(finding.text)}", flush=True)
        if finding.advice:
            print(f"{'':<18} -> {finding.advice}")
        levels.append(finding.level)
    problems = levels.count("problem")
    print(f"\n{options.env}: problems: {problems}, warnings: {levels.count('warning')}")
    return 1 if problems else 0


def _flag(text: str) -> bool:
    return FLAG.check("data.exclusive", yaml_text.parse(text, "--data.exclusive"))
