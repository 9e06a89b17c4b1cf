"""Refuses, by name, rollout settings that a simulator or the ranks cannot honour."""

from lit_dppo.data.settings import DataSettings
from lit_dppo.distributed.machine import require_memory
from lit_dppo.envs.backends.capabilities import Capabilities
from lit_dppo.errors import SettingError
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.messages import ENDLESS_EPISODE_STEPS

_NEED_A_RESET = ("whole_episodes", "episode_steps", "first_episode_steps", "stagger_episodes")
_NEED_WORKERS = ("workers", "ray", "overlap")


def check_rollouts(data: DataSettings, backend: Capabilities, episode_limit: int | None) -> None:
    """Refuse what this back end, or an environment without a time limit, cannot do."""
    for key in _NEED_A_RESET:
        if data[key] and not backend.resets_single_copies:
            problem = f"needs copies that can be stopped one by one, but {data.env} is batched"
            raise SettingError(f"data.{key}", f"{problem}. Set it to null.")
    for key in _NEED_WORKERS:
        if data[key] and backend.runs_in_learner:
            problem = f"does not apply to {data.env}, which runs in the learner's own process"
            raise SettingError(f"data.{key}", f"{problem}. Use --devices for more simulators.")
    if backend.runs_in_learner and data.exclusive and data.eval_env_kwargs:
        problem = "needs a second simulator, despite data.exclusive"
        raise SettingError("data.eval_env_kwargs", problem)
    for key, purpose in (("first_episode_steps", "grow to"), ("stagger_episodes", "share out")):
        if data[key] and not (data.episode_steps or episode_limit):
            problem = f"needs a data.episode_steps to {purpose}, as {data.env} has no time limit"
            raise SettingError(f"data.{key}", problem)


def check_ranks(data: DataSettings, backend: Capabilities, ranks: int) -> None:
    """Refuse counts that leave a rank with nothing to do."""
    if data.exclusive and data.workers == 0 and ranks > 1 and not backend.runs_in_learner:
        raise SettingError("data.exclusive", "needs worker processes when there are several ranks")
    for key in ("num_envs", "workers"):
        if 0 < (data[key] or 0) < ranks:
            problem = f"is {data[key]}, but it is a total, and there are {ranks} ranks"
            raise SettingError(f"data.{key}", problem)


def check_memory(data: DataSettings, architecture: Architecture, episode_limit: int | None) -> None:
    """Refuse a rollout that cannot fit in memory."""
    key = "data.rollout_steps"
    steps = data["rollout_steps"]
    if data.whole_episodes:
        key = "data.whole_episodes"
        steps = data.whole_episodes * (episode_limit or ENDLESS_EPISODE_STEPS)
    envs = data["num_envs"]
    layout = architecture.observations
    # A step is copied about six times between the simulator and a minibatch.
    observation_bytes = max(layout.dtype.itemsize, 4 * layout.vector_size)
    step_bytes = 6 * (observation_bytes + 8 * architecture.actions.size + 32)
    size = envs * (steps * step_bytes + 10_000)
    key = "data.num_envs" if envs > steps else key
    what = f"a rollout of {envs:,} environments x {steps:,} steps x {layout.size:,} inputs"
    require_memory(size, key, what)
