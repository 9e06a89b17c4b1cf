"""Refuses, by name, rollout settings that a simulator or the ranks cannot honour."""

from lit_dppo.data.settings import DataSettings
from lit_dppo.distributed.machine import require_memory
from lit_dppo.envs.backends.capabilities import Capabilities
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.errors import SettingError
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.messages import ENDLESS_EPISODE_STEPS

_NEED_A_RESET = ("whole_episodes", "episode_steps", "first_episode_steps")
_NEED_WORKERS = ("workers", "ray", "overlap")


def check_rollouts(data: DataSettings, backend: Capabilities, facts: EnvFacts) -> None:
    """Refuse what this back end, or an environment without a time limit, cannot do."""
    for key in _NEED_A_RESET:
        if data[key] and not backend.resets_single_copies:
            problem = f"needs copies that can be stopped one by one, but {data.env} is batched"
            raise SettingError(f"data.{key}", f"{problem}. Set it to null.")
    if data.stagger_episodes and not can_stagger(backend, facts):
        problem = f"needs copies that can be stopped one by one, but {data.env} is batched"
        problem += ", and has no episode_length_buf" * backend.runs_in_learner
        raise SettingError("data.stagger_episodes", f"{problem}. Set it to null.")
    for key in _NEED_WORKERS:
        if data[key] and backend.runs_in_learner:
            problem = f"does not apply to {data.env}, which runs in the learner's own process"
            raise SettingError(f"data.{key}", f"{problem}. Use --devices for more simulators.")
    if data.second_simulator is not None and not backend.runs_in_learner:
        problem = f"is for tensor simulators, and {data.env} is always evaluated in other copies"
        raise SettingError("data.second_simulator", f"{problem}. Set it to null.")
    for key in ("eval_env_kwargs", "second_simulator") if backend.runs_in_learner else ():
        if data[key] and not data.allows_second_simulator:
            obstacle = "data.exclusive" if data.exclusive else "data.second_simulator being false"
            raise SettingError(f"data.{key}", f"needs a second simulator, despite {obstacle}")
    has_limit = data.episode_steps or facts.episode_limit
    if data.first_episode_steps and not has_limit:
        problem = f"needs a data.episode_steps to grow to, as {data.env} has no time limit"
        raise SettingError("data.first_episode_steps", problem)
    if data.stagger_episodes and backend.runs_in_learner and not has_limit:
        raise SettingError("data.stagger_episodes", f"needs a time limit, and {data.env} has none")


def can_stagger(backend: Capabilities, facts: EnvFacts) -> bool:
    """Whether single copies can be reset, or else their clocks put forward."""
    return backend.resets_single_copies or bool(facts.simulator and facts.simulator.can_stagger)


def check_ranks(data: DataSettings, backend: Capabilities, ranks: int) -> None:
    """Refuse counts that leave a rank with nothing to do."""
    if data.exclusive and data.workers == 0 and ranks > 1 and not backend.runs_in_learner:
        raise SettingError("data.exclusive", "needs worker processes when there are several ranks")
    for key in ("num_envs", "workers"):
        if 0 < (data[key] or 0) < ranks:
            problem = f"is {data[key]}, but it is a total, and there are {ranks} ranks"
            raise SettingError(f"data.{key}", problem)


def check_memory(data: DataSettings, architecture: Architecture, facts: EnvFacts) -> None:
    """Refuse a rollout that cannot fit in memory."""
    if facts.simulator and facts.simulator.device.type != "cpu":
        return  # it never reaches the host
    key = "data.rollout_steps"
    steps = data["rollout_steps"]
    if data.whole_episodes:
        key = "data.whole_episodes"
        steps = data.whole_episodes * (facts.episode_limit or ENDLESS_EPISODE_STEPS)
    envs = data["num_envs"]
    layout = architecture.observations
    copies = 2 if facts.simulator else 6  # of a step, between the simulator and a minibatch
    observation_bytes = max(layout.dtype.itemsize, 4 * layout.vector_size)
    step_bytes = copies * (observation_bytes + 8 * architecture.actions.size + 32)
    size = envs * (steps * step_bytes + 10_000)
    key = "data.num_envs" if envs > steps else key
    what = f"a rollout of {envs:,} environments x {steps:,} steps x {layout.size:,} inputs"
    require_memory(size, key, what)
