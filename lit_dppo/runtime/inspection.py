"""Looks at a run's environment once, in the learner's process."""

import dataclasses

from lightning.pytorch.utilities import rank_zero_only

from lit_dppo.data.settings import DataSettings
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.seeds import Stream, derive_seed, keeping_globals, seed_globals
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spaces.refusal import require_readable
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import SettingError, UsageError
from lit_dppo.rollout.messages import share


def inspect_for_training(
    spec: EnvSpec, data: DataSettings, needs_bounds: bool, world_size: int
) -> EnvFacts:
    """A tensor simulator stays open, with this rank's share of the copies."""
    rank = vars(rank_zero_only)["rank"]  # ranks look at the same time, each with its own number
    with keeping_globals():
        seed_globals(derive_seed(data["seed"], Stream.GLOBALS, rank))
        facts = spec.inspect(rank, max(1, len(share(data["num_envs"], world_size, rank))))
    require_readable(facts.observation_space, facts.kind == "vector", bool(spec.wrappers))
    if facts.simulator and needs_bounds:
        bounded = facts.simulator.bounded_actions
        line = f"This algorithm needs bounds, so actions lie in {bounded}."
        facts = dataclasses.replace(facts, action_space=bounded, description=line)
    if spec.eval_kwargs and not (facts.simulator and spec.exclusive):
        try:
            evaluation = spec.for_evaluation().inspect(world_size + rank)
            _check_evaluation(evaluation, facts)
        except UsageError as error:
            if facts.simulator:
                facts.simulator.close()
            raise SettingError("data.eval_env_kwargs", f"cannot be used: {error}") from None
        return dataclasses.replace(facts, evaluation_limit=evaluation.episode_limit)
    return dataclasses.replace(facts, evaluation_limit=facts.episode_limit)


def _check_evaluation(theirs: EnvFacts, ours: EnvFacts) -> None:
    if mismatch := Observations(ours.observation_space).mismatch(
        Observations(theirs.observation_space)
    ):
        raise UsageError(f"with them, {mismatch}")
    if not theirs.takes_actions_of(ours.action_space):
        raise UsageError(f"with them, the actions are {theirs.action_space}")
