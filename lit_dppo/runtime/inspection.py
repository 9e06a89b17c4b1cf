"""Looks at a run's environment once, in the learner's process."""

import contextlib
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
from lit_dppo.rollout.tensor.simulators import EVALUATION_COPIES
from lit_dppo.runtime.memory import Learners


def inspect_for_training(
    spec: EnvSpec,
    data: DataSettings,
    needs_bounds: bool,
    learners: Learners,
    cleanup: contextlib.ExitStack,
) -> EnvFacts:
    """Tensor simulators stay open, with this rank's share of the copies, until `cleanup` ends."""
    rank = vars(rank_zero_only)["rank"]  # ranks look at the same time, each with its own number
    count = max(1, len(share(data["num_envs"], learners.ranks, rank)))
    with keeping_globals():
        seed_globals(derive_seed(data["seed"], Stream.GLOBALS, rank))
        facts = spec.inspect(rank, count, device=learners.simulator_device)
    if facts.simulator:
        cleanup.callback(facts.simulator.close)
    require_readable(facts.observation_space, facts.kind == "vector", bool(spec.wrappers))
    if facts.simulator and needs_bounds:
        bounded = facts.simulator.bounded_actions
        line = f"This algorithm needs bounds, so actions lie in {bounded}."
        facts = dataclasses.replace(facts, action_space=bounded, description=line)
    if not spec.eval_kwargs or (facts.simulator and not data.allows_second_simulator):
        return dataclasses.replace(facts, evaluation_limit=facts.episode_limit)
    try:
        with keeping_globals():
            seed_globals(0)
            kept = min(count, EVALUATION_COPIES) if facts.simulator else None
            number = (data["num_envs"] if facts.simulator else learners.ranks) + rank
            theirs = spec.for_evaluation().inspect(number, kept, device=learners.simulator_device)
        if theirs.simulator:
            cleanup.callback(theirs.simulator.close)
        _check_evaluation(theirs, facts)
    except UsageError as error:
        raise SettingError("data.eval_env_kwargs", f"cannot be used: {error}") from None
    return dataclasses.replace(
        facts, evaluation_limit=theirs.episode_limit, second_simulator=theirs.simulator
    )


def _check_evaluation(theirs: EnvFacts, ours: EnvFacts) -> None:
    if mismatch := Observations(ours.observation_space).mismatch(
        Observations(theirs.observation_space)
    ):
        raise UsageError(f"with them, {mismatch}")
    if not theirs.takes_actions_of(ours.action_space):
        raise UsageError(f"with them, the actions are {theirs.action_space}")
