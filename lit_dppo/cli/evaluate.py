"""Score a policy: deterministic episodes in the Gymnasium environment, without shaping."""

import argparse
import contextlib
import json
import sys
from typing import TYPE_CHECKING

from lit_dppo.cli.flags import RUN_HELP, Parser, add_env_flags, whole_number

if TYPE_CHECKING:
    from lit_dppo.analysis.scoring import Score, Trial


def add_episode_flags(parser: Parser, episodes: int) -> None:
    parser.add_argument(
        "--episodes", type=whole_number(1), default=episodes, metavar="N", help=f"({episodes})"
    )
    parser.add_argument(
        "--seed", type=whole_number(0), default=0, metavar="N", help="of the episodes (0)"
    )
    parser.add_argument(
        "--max-steps",
        type=whole_number(1),
        metavar="N",
        help="cut episodes off here (the time limit, or else 10,000)",
    )
    add_env_flags(parser, "another environment with the same spaces")


def trial_of(options: argparse.Namespace) -> "Trial":
    from lit_dppo.analysis.scoring import Trial

    env = options.env, options.env_kwargs, options.wrappers
    return Trial(options.episodes, options.seed, options.max_steps, *env)


def main(arguments: list[str]) -> None:
    parser = Parser("evaluate", __doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help=RUN_HELP)
    add_episode_flags(parser, episodes=10)
    parser.add_argument(
        "--json", action="store_true", help="print a JSON object, or for several runs, a list"
    )
    options = parser.parse_intermixed_args(arguments)
    trial, several = trial_of(options), len(options.runs) > 1
    with contextlib.redirect_stdout(sys.stderr):  # an environment's prints are not results
        opened = [trial.open(run) for run in options.runs]
        scores = [trial.score(*each) for each in opened]
    if options.json:
        named = [{"run": run, **score} for run, score in zip(options.runs, scores, strict=True)]
        print(json.dumps(named if several else scores[0]))
        return
    for run, (model, _), score in zip(options.runs, opened, scores, strict=True):
        print(f"{run} on " * several + f"{model.env.name}: {_describe(score)}")


def _describe(score: "Score") -> str:
    low, high = score["ci95"]
    success = "" if score.success_rate is None else f", success rate {score.success_rate:.0%}"
    return (
        f"{score['mean']:,.2f} +- {score['std']:,.2f} over {len(score['returns'])} episodes "
        f"(95% interval of the mean: {low:,.2f} to {high:,.2f}){success}"
    )
