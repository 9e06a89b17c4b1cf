"""Scores a stored policy: deterministic episodes in the Gymnasium environment, without shaping."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym

from lit_dppo.analysis.statistics import mean_interval
from lit_dppo.checkpoint.format import PathLike
from lit_dppo.deploy.model import LoadedModel
from lit_dppo.envs.observations import Observations
from lit_dppo.envs.seeds import Stream, derive_seed
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import RunError, UsageError, tell
from lit_dppo.rollout.evaluation import Evaluator
from lit_dppo.rollout.messages import ENDLESS_EPISODE_STEPS, success_rate
from lit_dppo.rollout.pool import WorkerFault


class Score(dict[str, Any]):
    """What `lit-dppo evaluate --json` prints. Each key is an attribute too.

    Attributes:
        mean: The mean return.
        std: The standard deviation of the returns.
        ci95: The low and the high end of a 95% interval of the mean.
        returns: Each episode's return.
        lengths: Each episode's steps.
        success_rate: The share of episodes whose last `info` has a true `is_success` or `success`.
            Where the environment reports neither, the key is absent and the attribute is None.
    """

    success_rate: float | None = None

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        vars(self).update(values)


@dataclasses.dataclass
class Trial:
    """Which episodes to play. By default the environment is the one that a run was trained on."""

    episodes: int
    seed: int
    max_steps: int | None = None
    env: str | Callable[..., gym.Env] | None = None
    env_kwargs: Mapping[str, Any] | None = None
    wrappers: Sequence[Any] | None = None

    @property
    def seeds(self) -> list[int]:
        return [derive_seed(self.seed, Stream.SCORING, index) for index in range(self.episodes)]

    def open(self, run: PathLike) -> tuple[LoadedModel, int]:
        """The run's model with this trial's environment, and the longest episode."""
        model = LoadedModel.read(run)
        kwargs = ({} if self.env else model.env.kwargs) | dict(self.env_kwargs or {})
        wrappers = model.env.wrappers if self.wrappers is None else self.wrappers
        model.env = EnvSpec.of(self.env or model.env.name, kwargs, wrappers)
        facts, trained = model.env.inspect(), model.architecture
        theirs = _outline(Observations(facts.observation_space))
        if theirs != _outline(trained.observations) or facts.action_space != trained.actions.space:
            raise UsageError(
                f"the policy maps {trained.observations.space} to {trained.actions.space}, but "
                f"{model.env.name} has {facts.observation_space} and {facts.action_space}"
            )
        return model, self.max_steps or facts.episode_limit or ENDLESS_EPISODE_STEPS

    def score(self, model: LoadedModel, max_steps: int) -> Score:
        try:
            evaluator = Evaluator(model.env, model.architecture, min(self.episodes, 8))
            with contextlib.closing(evaluator):
                episodes = evaluator.play(model.acting, self.seeds, max_steps)
        except UsageError:
            raise
        except Exception as error:
            raise RunError(f"the evaluation {WorkerFault.of(error)}") from error
        if cut_off := sum(episode.cut_off for episode in episodes):
            tell(
                f"{cut_off} of the episodes were cut off at {max_steps:,} steps (see --max-steps)."
            )
        returns = [float(episode.score) for episode in episodes]
        mean, std, interval = mean_interval(returns)
        values = {"mean": mean, "std": std, "ci95": list(interval), "returns": returns}
        values["lengths"] = [int(episode.length) for episode in episodes]
        rate = success_rate(episodes)
        return Score(values if rate is None else values | {"success_rate": rate})


def _outline(layout: Observations) -> list[Any]:
    """Bounds may differ."""
    return [(group.path, group.columns) for group in layout.groups]
