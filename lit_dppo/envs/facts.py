"""What a run needs to know about an environment before it starts any worker."""

import dataclasses
import json
from typing import TYPE_CHECKING, Any, Literal

import gymnasium as gym

from lit_dppo.envs.curricula import progress_hooks
from lit_dppo.envs.goals import Goals, find_goals
from lit_dppo.envs.inheritance import Inheritance
from lit_dppo.envs.kinds import can_step_as_a_task
from lit_dppo.envs.mirror import Mirror
from lit_dppo.envs.normalizers import Bypass
from lit_dppo.envs.vector.view import VectorView
from lit_dppo.envs.wrappers import BatchView, episode_limit, is_task, stacks_frames
from lit_dppo.settings import POSITIVE

if TYPE_CHECKING:
    from lit_dppo.envs.tensor.simulator import TensorSimulator

# A task is a MujocoTask that can step as a batch.
Kind = Literal["single", "task", "vector", "tensor"]


@dataclasses.dataclass(frozen=True)
class EnvFacts:
    """Read once from a built environment. Defaults and the back end are chosen from these."""

    observation_space: gym.Space
    action_space: gym.Space
    episode_limit: int | None
    reward_threshold: float | None
    bypass: Bypass
    kind: Kind = "single"
    has_groups: bool = False  # the keys `policy` and `critic` say who reads an observation
    actor_keys: list[str] | None = None  # where the simulator itself says so
    critic_keys: list[str] | None = None
    stacks_frames: bool = False  # the first axis of each observation is time
    has_curriculum: bool = False
    description: str = ""
    export_metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    inheritance: Inheritance = dataclasses.field(default_factory=Inheritance)  # for its policy
    mirror: Mirror | None = None
    evaluation_limit: int | None = None  # the time limit under a run's `eval_env_kwargs`
    simulator: "TensorSimulator | None" = None  # still open, for training to use
    second_simulator: "TensorSimulator | None" = None  # likewise, with a run's `eval_env_kwargs`
    step_seconds: float | None = None  # in simulated time, where it has a `dt`
    goals: Goals | None = None

    @classmethod
    def of(cls, env: gym.Env, bypass: Bypass) -> "EnvFacts":
        """The facts of an open environment, or of a batch that is seen as one."""
        core = env.unwrapped
        kind = _kind_of(env)
        dt = getattr(core, "dt", 0)
        facts = cls(
            env.observation_space,
            env.action_space,
            episode_limit(env),
            getattr(getattr(core, "spec", None), "reward_threshold", None),
            bypass,
            kind=kind,
            has_groups=kind != "single" or is_task(core),
            stacks_frames=stacks_frames(env),
            has_curriculum=bool(progress_hooks(env)),
            step_seconds=float(dt) if POSITIVE.accepts(dt) else None,
            goals=find_goals(env, takes_tensors=kind == "tensor"),
        )
        if kind == "tensor":
            simulator: TensorSimulator = vars(core)["simulator"]
            return dataclasses.replace(
                facts,
                actor_keys=simulator.groups_of("actor", "policy"),
                critic_keys=simulator.groups_of("critic"),
                export_metadata=_as_json(simulator.export_metadata()),
            )
        if not is_task(core):
            return facts
        return dataclasses.replace(
            facts,
            description=core.describe(),
            export_metadata=_as_json(core.export_metadata()),
            inheritance=core._inheritance(),
            mirror=core._mirror() if kind == "task" else None,  # a wrapper may break the symmetry
        )

    def takes_actions_of(self, space: gym.Space) -> bool:
        """Whether a policy for `space` can act here. A tensor simulator's bounds do not matter."""
        is_same_shape = isinstance(space, gym.spaces.Box) and space.shape == self.action_space.shape
        return is_same_shape if self.kind == "tensor" else space == self.action_space

    @property
    def notices(self) -> list[str]:
        """Lines to show as a run starts."""
        return [line for line in (self.description, self.bypass.describe()) if line]


def _kind_of(env: gym.Env) -> Kind:
    if isinstance(env.unwrapped, BatchView):
        return "vector" if isinstance(env.unwrapped, VectorView) else "tensor"
    return "task" if can_step_as_a_task(env) else "single"


def _as_json(metadata: dict[str, object]) -> dict[str, Any]:
    return json.loads(json.dumps(metadata, default=lambda array: array.tolist()))
