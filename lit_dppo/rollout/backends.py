"""Chooses and builds a simulator back end."""

import importlib.util
from collections.abc import Sequence

from lit_dppo.envs.backends.base import BatchedEnv, Heartbeat
from lit_dppo.envs.backends.envpool import EnvPoolBackend, check_port
from lit_dppo.envs.backends.single import GymnasiumBackend
from lit_dppo.envs.backends.vector import VectorBackend
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import SettingError, UsageError, import_extra
from lit_dppo.tasks import STOCK_TASKS

# Where EnvPool is both faster than Gymnasium and shown to agree with it.
_ENVPOOL_BY_DEFAULT = ("BipedalWalker-v3", "BipedalWalkerHardcore-v3")


def choose_backend(spec: EnvSpec, facts: EnvFacts, wanted: str, masked: bool = False) -> str:
    kind = facts.kind
    if kind == "task" and Actions(facts.action_space).is_nested:
        raise UsageError(f"{spec.name} is a MujocoTask, whose actions must be one array")
    if masked and kind in ("single", "task"):
        if wanted not in ("auto", "gymnasium"):
            raise SettingError(
                "data.backend", f"is {wanted}, which gives no action mask. Use auto."
            )
        return "gymnasium"
    if kind in ("vector", "tensor"):
        if wanted != "auto":
            problem = f"is {wanted}, but {spec.name} is batched, and steps itself. Use auto."
            raise SettingError("data.backend", problem)
        return kind
    if kind == "task" and wanted in ("auto", "mujoco") and not (spec.exclusive or spec.index_kwarg):
        return "mujoco"
    is_changed = spec.wrappers or spec.exclusive or spec.index_kwarg
    is_stock = spec.is_stock and not is_changed and set(spec.kwargs) <= {"max_episode_steps"}
    if wanted == "auto":
        if is_stock and spec.name in STOCK_TASKS:
            return "mujoco"
        if is_stock and spec.name in _ENVPOOL_BY_DEFAULT and importlib.util.find_spec("envpool"):
            return "envpool"
        return "gymnasium"
    if wanted == "gymnasium":
        return wanted
    offered = (
        STOCK_TASKS if wanted == "mujoco" else import_extra("envpool", "envpool").list_all_envs()
    )
    if spec.name not in offered:
        lacks = f"lacks {spec.name}"
        if wanted == "mujoco":
            lacks += ": it takes a MujocoTask with no wrapper, and no step or reset of its own"
        raise SettingError("data.backend", f"is {wanted}, which {lacks}. Use auto.")
    if not is_stock:
        problem = f"is {wanted}, which cannot honour wrappers, kwargs or data.exclusive. Use auto."
        raise SettingError("data.backend", problem)
    if wanted == "envpool":
        check_port(spec.name, facts)
    return wanted


def make_backend(
    name: str,
    spec: EnvSpec,
    layout: Observations,
    seeds: Sequence[int],
    heartbeat: Heartbeat = lambda: None,
    first_number: int = 0,
) -> BatchedEnv:
    if name == "mujoco":
        from lit_dppo.tasks.backend import MujocoBackend  # MuJoCo costs a worker 20 MB

        return MujocoBackend(spec, layout, seeds, heartbeat)
    if name == "vector":
        return VectorBackend(spec, layout, seeds, heartbeat, first_number)
    if name == "envpool":
        return EnvPoolBackend(spec, layout, seeds, heartbeat)
    return GymnasiumBackend(spec, layout, seeds, heartbeat, first_number)
