"""Score a policy: deterministic episodes in the Gymnasium environment, without shaping."""

import argparse
import contextlib
import json
import sys
from typing import TYPE_CHECKING

from lit_dppo.cli.flags import RUN_HELP, Parser, add_env_flags, whole_number
from lit_dppo.errors import RunError, UsageError, tell

if TYPE_CHECKING:
    from lit_dppo.deploy.policy import Parts


def add_episode_flags(parser: Parser, episodes: int) -> None:
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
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


def prepare(options: argparse.Namespace) -> tuple["Parts", list[int], int]:
    """The policy with its environment, one seed per episode, and the longest episode."""
    from lit_dppo.deploy.policy import Parts
    from lit_dppo.envs.seeds import Stream, derive_seed
    from lit_dppo.envs.spaces import Observations
    from lit_dppo.envs.spec import EnvSpec
    from lit_dppo.rollout.messages import ENDLESS_EPISODE_STEPS

    parts = Parts.read(options.run)
    kwargs = ({} if options.env else parts.env.kwargs) | (options.env_kwargs or {})
    wrappers = parts.env.wrappers if options.wrappers is None else options.wrappers
    parts.env = EnvSpec.of(options.env or parts.env.name, kwargs, wrappers)
    facts, trained = parts.env.inspect(), parts.architecture
    same_size = Observations(facts.observation_space).size == trained.observations.size
    if not same_size or facts.action_space != trained.actions.space:
        raise UsageError(
            f"the policy maps {trained.observations.space} to {trained.actions.space}, but "
            f"{parts.env.name} has {facts.observation_space} and {facts.action_space}"
        )
    seeds = [derive_seed(options.seed, Stream.SCORING, index) for index in range(options.episodes)]
    return parts, seeds, options.max_steps or facts.episode_limit or ENDLESS_EPISODE_STEPS


def main(arguments: list[str]) -> None:
    parser = Parser("evaluate", __doc__)
    add_episode_flags(parser, episodes=10)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(arguments)

    from lit_dppo.deploy.statistics import mean_interval
    from lit_dppo.rollout.evaluation import Evaluator
    from lit_dppo.rollout.pool import WorkerFault

    with contextlib.redirect_stdout(sys.stderr):  # an environment's prints are not results
        parts, seeds, max_steps = prepare(options)
        try:
            evaluator = Evaluator(parts.env, parts.architecture, min(len(seeds), 8))
            with contextlib.closing(evaluator):
                episodes = evaluator.play(parts.snapshot, seeds, max_steps)
        except Exception as error:
            raise RunError(f"the evaluation {WorkerFault.of(error)}") from error
    if cut_off := sum(episode.cut_off for episode in episodes):
        tell(f"{cut_off} of the episodes were cut off at {max_steps:,} steps (see --max-steps).")
    returns = [episode.score for episode in episodes]
    mean, std, (low, high) = mean_interval(returns)
    if options.json:
        lengths = [episode.length for episode in episodes]
        result = {
            "mean": mean,
            "std": std,
            "ci95": [low, high],
            "returns": returns,
            "lengths": lengths,
        }
        print(json.dumps(result))
    else:
        interval = f"95% interval of the mean: {low:,.2f} to {high:,.2f}"
        print(
            f"{parts.env.name}: {mean:,.2f} +- {std:,.2f} over {len(returns)} episodes ({interval})"
        )
