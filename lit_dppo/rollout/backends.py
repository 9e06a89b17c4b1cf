"""Chooses and builds a simulator back end. No other code compares a back end's name."""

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


def choose_backend(
    spec: EnvSpec, facts: EnvFacts, wanted: str, masked: bool = False, needs_info: bool = False
) -> str:
    """The back end for `data.backend=wanted`, or a refusal if that one cannot run the environment.

    With `needs_info`, `auto` picks no port of a Gymnasium environment: a port has another `info`.
    """
    if facts.kind == "task" and Actions(facts.action_space).is_nested:
        raise UsageError(f"{spec.name} is a MujocoTask, whose actions must be one array")
    if facts.kind in ("vector", "tensor"):
        if wanted != "auto":
            raise _refusal(wanted, f"but {spec.name} is batched, and steps itself")
        return facts.kind
    if wanted == "gymnasium":
        return wanted
    if masked:
        if wanted != "auto":
            raise _refusal(wanted, "which gives no action mask")
        return "gymnasium"
    needs_own_objects = spec.exclusive or spec.index_kwarg
    if facts.kind == "task" and wanted in ("auto", "mujoco") and not needs_own_objects:
        return "mujoco"
    is_changed = spec.wrappers or needs_own_objects or set(spec.kwargs) - {"max_episode_steps"}
    can_use_port = spec.is_stock and not is_changed
    if wanted == "auto":
        return _fastest_port(spec.name) if can_use_port and not needs_info else "gymnasium"
    _require_port(spec.name, wanted)
    if not can_use_port:
        raise _refusal(wanted, "which cannot honour wrappers, kwargs or data.exclusive")
    if wanted == "envpool":
        check_port(spec.name, facts)
    return wanted


def _fastest_port(name: str) -> str:
    if name in STOCK_TASKS:
        return "mujoco"
    if name in _ENVPOOL_BY_DEFAULT and importlib.util.find_spec("envpool"):
        return "envpool"
    return "gymnasium"


def _require_port(name: str, backend: str) -> None:
    if backend == "mujoco" and name not in STOCK_TASKS:
        takes = "it takes a MujocoTask with no wrapper, and no step or reset of its own"
        raise _refusal(backend, f"which lacks {name}: {takes}")
    if backend == "envpool" and name not in import_extra("envpool", "envpool").list_all_envs():
        raise _refusal(backend, f"which lacks {name}")


def _refusal(wanted: str, reason: str) -> SettingError:
    return SettingError("data.backend", f"is {wanted}, {reason}. Use auto.")


def make_backend(
    name: str,
    spec: EnvSpec,
    layout: Observations,
    seeds: Sequence[int],
    heartbeat: Heartbeat = lambda: None,
    first_number: int = 0,
) -> BatchedEnv:
    """Opens a copy for each seed. `first_number` is the first copy's number in the run."""
    if name == "mujoco":
        from lit_dppo.tasks.backend import MujocoBackend  # MuJoCo costs a worker 20 MB

        return MujocoBackend(spec, layout, seeds, heartbeat)
    if name == "vector":
        return VectorBackend(spec, layout, seeds, heartbeat, first_number)
    if name == "envpool":
        return EnvPoolBackend(spec, layout, seeds, heartbeat)
    return GymnasiumBackend(spec, layout, seeds, heartbeat, first_number)
