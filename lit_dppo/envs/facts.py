"""What a run needs to know about an environment before it starts any worker."""

import dataclasses
import json
from typing import Any

import gymnasium as gym

from lit_dppo.envs.curricula import progress_hooks
from lit_dppo.envs.kinds import can_step_as_a_task
from lit_dppo.envs.vectors import VectorView
from lit_dppo.envs.wrappers import BatchView, Bypass, episode_limit, is_task
from lit_dppo.settings import POSITIVE


@dataclasses.dataclass(frozen=True)
class EnvFacts:
    observation_space: gym.Space
    action_space: gym.Space
    episode_limit: int | None
    reward_threshold: float | None
    bypass: Bypass
    kind: str = "single"  # or task (a MujocoTask that can step as a batch), vector, or tensor
    actor_keys: list[str] | None = None  # where the groups' names say who reads them
    critic_keys: list[str] | None = None
    has_curriculum: bool = False
    description: str = ""
    export_metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    evaluation_limit: int | None = None  # the time limit under a run's `eval_env_kwargs`
    simulator: Any = None  # a TensorSimulator that is still open
    step_seconds: float | None = None  # in simulated time, where it has a `dt`

    @classmethod
    def of(cls, env: gym.Env, bypass: Bypass) -> "EnvFacts":
        core: Any = env.unwrapped
        threshold = getattr(getattr(core, "spec", None), "reward_threshold", None)
        spaces = env.observation_space, env.action_space
        own: dict[str, Any] = {"has_curriculum": bool(progress_hooks(env))}
        if POSITIVE.accepts(getattr(core, "dt", None)):
            own["step_seconds"] = float(core.dt)
        if isinstance(core, BatchView):
            own["kind"] = "vector" if isinstance(core, VectorView) else "tensor"
        if is_task(core):
            own["kind"] = "task" if can_step_as_a_task(env) else "single"
            metadata = json.dumps(core.export_metadata(), default=lambda array: array.tolist())
            own |= {"description": core.describe(), "export_metadata": json.loads(metadata)}
        if "kind" in own and isinstance(space := env.observation_space, gym.spaces.Dict):
            for key, names in (("actor_keys", ("policy", "actor")), ("critic_keys", ("critic",))):
                own[key] = [name for name in names if name in space.spaces][:1] or None
        return cls(*spaces, episode_limit(env), threshold, bypass, **own)

    def takes_actions_of(self, space: gym.Space) -> bool:
        """A tensor simulator declares no bounds."""
        is_same_shape = isinstance(space, gym.spaces.Box) and space.shape == self.action_space.shape
        return is_same_shape if self.kind == "tensor" else space == self.action_space

    @property
    def notices(self) -> list[str]:
        return [line for line in (self.description, self.bypass.describe()) if line]
