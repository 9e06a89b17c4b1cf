"""Test an environment before training on it. Exits with status 1 if training would fail."""

from lit_dppo.cli.flags import Parser, add_env_flags, whole_number
from lit_dppo.config import yaml_text
from lit_dppo.settings import FLAG


def main(arguments: list[str]) -> int:
    parser = Parser("check", __doc__)
    add_env_flags(parser, "a Gymnasium id, module:ID or module:Class", required=True)
    parser.add_argument(
        "--steps", type=whole_number(2), default=2000, metavar="N", help="to try (2000)"
    )
    parser.add_argument(
        "--data.exclusive",
        dest="exclusive",
        type=_flag,
        default=False,
        metavar="true",
        help="as in training",
    )
    parser.add_argument("--data.index_kwarg", dest="index_kwarg", metavar="NAME", help="likewise")
    options = parser.parse_args(arguments)

    from lit_dppo.analysis.diagnosis import diagnose
    from lit_dppo.envs.spec import EnvSpec

    sharing = {"exclusive": options.exclusive, "index_kwarg": options.index_kwarg}
    spec, levels = EnvSpec.of(options.env, options.env_kwargs, options.wrappers, **sharing), []
    for topic, finding in diagnose(spec, options.steps):
        print(f"{finding.level:<8} {topic:<9} {finding.text}", flush=True)
        if finding.advice:
            print(f"{'':<18} -> {finding.advice}")
        levels.append(finding.level)
    print(
        f"\n{options.env}: problems: {levels.count('problem')}, warnings: {levels.count('warning')}"
    )
    return int("problem" in levels)


def _flag(text: str) -> bool:
    return FLAG.check("data.exclusive", yaml_text.parse(text, "--data.exclusive"))
