"""Score a policy on whole episodes, by the environment's own rewards."""

import argparse
import contextlib
import dataclasses
import functools
import io
import json
import sys
from typing import TYPE_CHECKING

from lit_dppo.cli.flags import RUN_HELP, Parser, add_env_flags, whole_number
from lit_dppo.digits import three_digits
from lit_dppo.errors import tell

if TYPE_CHECKING:
    from lit_dppo.analysis.scoring import Score, Trial
    from lit_dppo.deploy.model import LoadedModel


def add_episode_flags(parser: Parser, episodes: int) -> None:
    """Adds the flags that say which episodes to play. `episodes` is their default number."""
    parser.add_argument(
        "--episodes",
        type=whole_number(1),
        default=episodes,
        metavar="N",
        help=f"Episodes to play. The default is {episodes}.",
    )
    parser.add_argument(
        "--seed",
        type=whole_number(0),
        default=0,
        metavar="N",
        help="The same seed plays the same episodes. The default is 0.",
    )
    parser.add_argument(
        "--max-steps",
        type=whole_number(1),
        metavar="N",
        help="Play only the first N steps of each episode.",
    )
    add_env_flags(parser, "Play in another environment, which must have the same spaces.")


def trial_of(options: argparse.Namespace) -> "Trial":
    """The episodes that the flags of `add_episode_flags` ask for."""
    from lit_dppo.analysis.scoring import Trial

    return Trial(
        options.episodes,
        options.seed,
        options.max_steps,
        options.env,
        options.env_kwargs,
        options.wrappers,
    )


def main(arguments: list[str]) -> None:
    """Prints each run's score. Several runs play the same episodes."""
    parser = Parser("evaluate", __doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help=RUN_HELP)
    add_episode_flags(parser, episodes=10)
    parser.add_argument(
        "--sample",
        action="store_true",
        help="Draw each action from the policy's distribution, instead of taking the likeliest.",
    )
    parser.add_argument(
        "--gaps",
        action="store_true",
        help="Play the episodes under each way in which hardware may differ, such as delay or "
        "weak motors, and say whether to try the policy there. For legged robots, and any "
        "environment that offers gaps.",
    )
    parser.add_argument(
        "--json",
        action="store_true",
        help="Print a JSON object, or for several runs a list of them.",
    )
    options = parser.parse(arguments)
    with dataclasses.replace(trial_of(options), sample=options.sample) as trial:
        _report(options, trial)


def _report(options: argparse.Namespace, trial: "Trial") -> None:
    several = len(options.runs) > 1
    with contextlib.redirect_stdout(sys.stderr):  # an environment's prints are not results
        opened = [trial.open(run) for run in options.runs]
        for model, _ in [] if options.json else opened:  # the JSON names it
            tell(f"Using {model.path}")
    if options.gaps:
        _report_gaps(options, trial, opened)
        return
    with contextlib.redirect_stdout(sys.stderr):
        scores = [trial.score(*each) for each in opened]
    if options.json:
        named = [{"run": run, **score} for run, score in zip(options.runs, scores, strict=True)]
        print(json.dumps(named if several else scores[0]))
        return
    for run, (model, _), score in zip(options.runs, opened, scores, strict=True):
        name = f"{run} on {model.env.name}" if several else model.env.name
        print(f"{name}: {_describe(score, trial)}")


def _report_gaps(
    options: argparse.Namespace, trial: "Trial", opened: "list[tuple[LoadedModel, int | None]]"
) -> None:
    from lit_dppo.analysis.gaps import GapReport

    table = io.StringIO() if options.json else sys.stdout
    show = functools.partial(print, file=table, flush=True)
    results = []
    with contextlib.redirect_stdout(sys.stderr):
        reports = [GapReport(trial, *each) for each in opened]
        for run, (model, _), report in zip(options.runs, opened, reports, strict=True):
            show(f"{run} on {model.env.name}\n{report.heading()}")
            scores = []
            for score in report.scores():
                scores.append(score)
                show(report.row(score))
            show(report.verdict(scores))
            result = {"run": run, "checkpoint": str(model.path), "gaps": scores}
            results.append(result | {"ready": report.is_ready(scores)})
    if options.json:
        print(json.dumps(results if len(results) > 1 else results[0], default=repr))


def _describe(score: "Score", trial: "Trial") -> str:
    count = len(score["returns"])
    if score["mean"] is None:
        return (
            f"no score, as {score.cut_episodes} of {count} episodes did not end. "
            f"The reward per step is {three_digits(score['reward_per_step'])}"
        )
    played = f"{count} episodes"
    if score.cut_episodes:
        played = f"the first {trial.max_steps:,} steps of {played}"
    if trial.sample:
        played += " with sampled actions"
    mean = three_digits(score["mean"], decimals=2)
    spread = three_digits(score["std"], decimals=2)
    interval = " to ".join(three_digits(end, decimals=2) for end in score["ci95"])
    success = "" if score.success_rate is None else f", success rate {score.success_rate:.0%}"
    return f"{mean} +- {spread} over {played} (95% interval of the mean: {interval}){success}"
