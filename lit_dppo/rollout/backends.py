"""Chooses and builds a simulator back end."""

import importlib.util
from collections.abc import Sequence

from lit_dppo.envs.batched import BatchedEnv, Pulse
from lit_dppo.envs.envpool_backend import EnvPoolBackend
from lit_dppo.envs.gymnasium_backend import GymnasiumBackend
from lit_dppo.envs.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import SettingError, import_extra
from lit_dppo.tasks.stock import TASKS

# Where EnvPool is both faster than Gymnasium and shown to agree with it.
_ENVPOOL_BY_DEFAULT = ("BipedalWalker-v3", "BipedalWalkerHardcore-v3")


def choose_backend(spec: EnvSpec, wanted: str) -> str:
    is_changed = spec.wrappers or spec.exclusive or spec.index_kwarg
    is_stock = spec.is_stock and not is_changed and set(spec.kwargs) <= {"max_episode_steps"}
    if wanted == "auto":
        if is_stock and spec.name in TASKS:
            return "mujoco"
        if is_stock and spec.name in _ENVPOOL_BY_DEFAULT and importlib.util.find_spec("envpool"):
            return "envpool"
        return "gymnasium"
    if wanted == "gymnasium":
        return wanted
    offered = TASKS if wanted == "mujoco" else import_extra("envpool", "envpool").list_all_envs()
    if spec.name not in offered:
        raise SettingError("data.backend", f"is {wanted}, which lacks {spec.name}. Use auto.")
    if not is_stock:
        problem = f"is {wanted}, which cannot honour wrappers, kwargs or data.exclusive. Use auto."
        raise SettingError("data.backend", problem)
    return wanted


def make_backend(
    name: str,
    spec: EnvSpec,
    layout: Observations,
    seeds: Sequence[int],
    pulse: Pulse = lambda: None,
    first_number: int = 0,
) -> BatchedEnv:
    if name == "mujoco":
        from lit_dppo.tasks.backend import MujocoBackend  # MuJoCo costs a worker 20 MB

        return MujocoBackend(spec, layout, seeds, pulse)
    if name == "envpool":
        return EnvPoolBackend(spec, layout, seeds, pulse)
    return GymnasiumBackend(spec, layout, seeds, pulse, first_number)
