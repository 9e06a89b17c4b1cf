"""Scores a stored policy: whole episodes in the Gymnasium environment, without shaping."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import gymnasium as gym
from threadpoolctl import threadpool_limits

from lit_dppo.checkpoint.format import PathLike
from lit_dppo.config.missing_secrets import require_secrets
from lit_dppo.deploy.model import LoadedModel
from lit_dppo.envs import kinds
from lit_dppo.envs.backends.capabilities import CAPABILITIES
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.inheritance import Inheritance
from lit_dppo.envs.registry import names_function
from lit_dppo.envs.seeds import Stream, derive_seed, keeping_globals, seed_globals
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.tensor.simulator import TensorSimulator
from lit_dppo.envs.trust import require_trusted
from lit_dppo.errors import RunError, UsageError, tell
from lit_dppo.intervals import mean_interval
from lit_dppo.paths import user_path
from lit_dppo.redaction import updated
from lit_dppo.rollout import stability
from lit_dppo.rollout.evaluation import Evaluator
from lit_dppo.rollout.messages import (
    ENDLESS_EPISODE_STEPS,
    Acting,
    Episode,
    Snapshot,
    reward_per_step,
    steps_to_wait,
    success_rate,
)
from lit_dppo.rollout.pool import WorkerFault
from lit_dppo.rollout.tensor.acting import TensorPolicy
from lit_dppo.rollout.tensor.evaluation import play_episodes

_MOST_COPIES = 256  # of a tensor simulator


class Score(dict[str, Any]):
    """What `lit-dppo evaluate --json` prints. Each key is an attribute too.

    Attributes:
        checkpoint: The file that was scored.
        mean: The mean return. It, `std` and `ci95` are None if an episode would not end.
        std: The standard deviation of the returns.
        ci95: The low and the high end of a 95% interval of the mean.
        returns: Each episode's return, or None for one that would not end.
        lengths: Each episode's steps.
        success_rate: The share of episodes whose last `info` has a true `is_success` or `success`.
            Where the environment reports neither, the key is absent and the attribute is None.
        unstable_episodes: How many ended early because MuJoCo diverged. With 0 the key is absent.
        cut_episodes: How many were cut off, at `max_steps` or as endless. With 0 the key is absent.
        reward_per_step: The mean reward of a step. The key is there only if episodes were cut off.
    """

    success_rate: float | None = None
    unstable_episodes = 0
    cut_episodes = 0
    reward_per_step: float | None = None

    def __init__(self, values: Mapping[str, object]) -> None:
        super().__init__(values)
        vars(self).update(values)


@dataclasses.dataclass
class Trial:
    """Which episodes to play. By default the environment is the one that a run was trained on."""

    episodes: int
    seed: int
    max_steps: int | None = None
    env: str | Callable[..., gym.Env] | None = None
    env_kwargs: Mapping[str, object] | None = None
    wrappers: Sequence[object] | None = None
    sample: bool = False
    _home: str = dataclasses.field(default_factory=os.getcwd)
    _tensor_facts: list[tuple[EnvSpec, EnvFacts]] = dataclasses.field(default_factory=list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for _spec, facts in self._tensor_facts:
            assert facts.simulator is not None
            facts.simulator.close()

    @property
    def seeds(self) -> list[int]:
        """One for each episode. Training uses none of them."""
        return [derive_seed(self.seed, Stream.SCORING, index) for index in range(self.episodes)]

    def open(self, run: PathLike, render_mode: str | None = None) -> tuple[LoadedModel, int | None]:
        """The run's model with this trial's environment, and that one's time limit.

        A tensor simulator is built only here, with any `render_mode`. It stays open for all runs.
        """
        is_at_home = os.getcwd() == self._home  # an environment's module may change directory
        model = LoadedModel.read(run if is_at_home else self._home / user_path(run))
        if self.sample and model.architecture.distribution == "deterministic":
            raise UsageError(
                f"--sample cannot be used: {model.path} holds a deterministic policy, as DDPG and "
                "TD3 train, which has no distribution to draw from."
            )
        own = model.env
        model.env = self._spec(own)
        is_tensor = model.backend and CAPABILITIES[model.backend].runs_in_learner
        side_by_side = is_tensor and model.env.name == own.name and not render_mode
        count = min(self.episodes, _MOST_COPIES) if side_by_side else 1
        facts = self._facts_of(model) or self._inspect(model.env, count, render_mode)
        trained = model.architecture
        mismatch = trained.observations.mismatch(Observations(facts.observation_space))
        if mismatch or not facts.takes_actions_of(trained.actions.space):
            raise UsageError(
                f"the policy maps {trained.observations.space} to {trained.actions.space}, but "
                f"{model.env.name} has {facts.observation_space} and {facts.action_space}"
                + (f". There, {mismatch}." if mismatch else "")
            )
        if line := facts.bypass.describe():
            tell(line)
        return model, facts.episode_limit

    def simulator_of(self, model: LoadedModel) -> TensorSimulator | None:
        """The open one, if that model's environment is a tensor simulator."""
        facts = self._facts_of(model)
        return facts.simulator if facts else None

    def _facts_of(self, model: LoadedModel) -> EnvFacts | None:
        return next((facts for spec, facts in self._tensor_facts if spec == model.env), None)

    def _inspect(self, spec: EnvSpec, count: int, render_mode: str | None) -> EnvFacts:
        if any(spec.exclusive or other.exclusive for other, _ in self._tensor_facts):
            raise UsageError(
                "these runs need different simulators, and data.exclusive allows only one. "
                "Evaluate them one by one."
            )
        may_be_tensor = kinds.may_build_a_batch(spec.source())
        with keeping_globals():
            seed_globals(self.seeds[0])  # all that seeds a simulator with no `reset`
            facts = spec.inspect(0, count, render_mode if may_be_tensor else None)
        if facts.simulator:
            self._tensor_facts.append((spec, facts))
        return facts

    def _spec(self, own: EnvSpec) -> EnvSpec:
        if not self.env:
            require_trusted(own.name)
        # Naming the run's own function vouches for it, and changes nothing else.
        is_own = not self.env or (self.env == own.name and names_function(own.name))
        kwargs = updated(own.kwargs if is_own else {}, self.env_kwargs or {})
        wrappers = own.wrappers if self.wrappers is None else self.wrappers
        spec = EnvSpec.of(self.env or own.name, kwargs, wrappers)
        require_secrets({"data.env_kwargs": spec.kwargs, "data.wrappers": spec.wrappers})
        is_same = is_own and self.wrappers is None
        key = own.index_kwarg if is_same or spec.takes(own.index_kwarg) else None
        inheritance = Inheritance(**own.inheritance).for_evaluation(self.env_kwargs or {})
        return dataclasses.replace(
            own,
            name=spec.name,
            kwargs=spec.kwargs,
            wrappers=spec.wrappers,
            index_kwarg=key,
            inheritance=dataclasses.asdict(inheritance),
        )

    def score(
        self,
        model: LoadedModel,
        time_limit: int | None,
        watch: Callable[[gym.Env], gym.Env] = lambda env: env,
    ) -> Score:
        """Plays the episodes with what `open` gave. `watch` may wrap each copy."""
        max_steps = self.max_steps or steps_to_wait(time_limit)
        acting: Acting = "sample" if self.sample else "likeliest"
        snapshot = dataclasses.replace(model.snapshot, acting=acting)
        try:
            with contextlib.chdir(os.getcwd()):
                if simulator := self.simulator_of(model):
                    if not (self.max_steps or time_limit):  # each step is one of every copy
                        max_steps = ENDLESS_EPISODE_STEPS
                    episodes = self._play_tensors(simulator, model, snapshot, max_steps)
                else:
                    episodes = self._play_copies(model, snapshot, max_steps, watch)
        except UsageError:
            raise
        except Exception as error:
            raise RunError(f"the evaluation {WorkerFault.of(error)}") from error
        values = {"checkpoint": str(model.path)} | self._returns(episodes)
        values["lengths"] = [int(episode.length) for episode in episodes]
        if values["mean"] is not None and (rate := success_rate(episodes)) is not None:
            values["success_rate"] = rate
        if cut_off := sum(episode.cut_off for episode in episodes):
            values["cut_episodes"] = cut_off
            values["reward_per_step"] = reward_per_step(episodes)
            tell(self._explain_cuts(cut_off, max_steps))
        if any(unstable := [episode.unstable for episode in episodes]):
            stability.require_stable(model.env.name, unstable, tolerated=len(episodes) // 2 + 1)
            tell(f"Warning: in {sum(unstable)} of the episodes, {stability.notice(model.env.name)}")
            values["unstable_episodes"] = sum(unstable)
        return Score(values)

    def _play_copies(
        self,
        model: LoadedModel,
        snapshot: Snapshot,
        max_steps: int,
        watch: Callable[[gym.Env], gym.Env],
    ) -> list[Episode]:
        # Unknown environments play one at a time: copies may share a simulator or a generator.
        width = min(self.episodes, 8) if model.env.is_stock and not model.env.exclusive else 1
        model.acting.load(snapshot)
        # As in a worker: on a busy host, NumPy's threads wait for each other in each step.
        with threadpool_limits(1, user_api="blas"):
            evaluator = Evaluator(model.env, model.architecture, width, watch=watch)
            with contextlib.closing(evaluator):
                is_time_limit = bool(self.max_steps)
                return evaluator.play(model.acting, self.seeds, max_steps, is_time_limit)

    def _play_tensors(
        self, simulator: TensorSimulator, model: LoadedModel, snapshot: Snapshot, max_steps: int
    ) -> list[Episode]:
        policy = TensorPolicy(model.architecture, range(simulator.count), simulator.device)
        policy.load(dataclasses.replace(snapshot, noise_scales=None))
        is_time_limit = bool(self.max_steps)
        return play_episodes(simulator, policy, self.seeds, max_steps, is_time_limit=is_time_limit)

    def _returns(self, episodes: list[Episode]) -> dict[str, object]:
        """`max_steps` is the user's own time limit. Any other cut leaves no return."""
        if not self.max_steps and any(episode.cut_off for episode in episodes):
            known = [None if episode.cut_off else episode.score for episode in episodes]
            return {"mean": None, "std": None, "ci95": None, "returns": known}
        returns = [episode.score for episode in episodes]
        mean, std, interval = mean_interval(returns)
        return {"mean": mean, "std": std, "ci95": list(interval), "returns": returns}

    def _explain_cuts(self, count: int, max_steps: int) -> str:
        if self.max_steps:
            return f"{count} of the episodes were cut off at {max_steps:,} steps, as asked."
        return (
            f"An episode was cut off, as it had not ended after {max_steps:,} steps, so there is "
            "no score. --max-steps N gives the return of each episode's first N steps."
        )
