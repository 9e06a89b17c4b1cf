"""Decides whether to build an environment that only a checkpoint names.

The user may name any function. A checkpoint may come from a stranger, so it may name a function
only if that takes `num_envs`, or is in the user's own files and annotated to return a `gym.Env`,
or has built an environment for this user before.
"""

import inspect
import os
import shlex
import sys
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration

from lit_dppo.envs import kinds, naming, registry
from lit_dppo.errors import UsageError, tell

_seen_in_this_process: list[object] = []


def require_trusted(name: str) -> None:
    """Refuse a checkpoint's environment name unless something else vouches for it.

    Call this before the name is used. It imports the module, and calls nothing in it.
    """
    if not isinstance(name, str):
        raise UsageError(f"the checkpoint's environment is {name!r:.80}, which is not a name")
    if naming.is_object(name) and naming.recall(name) is None:
        return  # there is nothing to call, and building it will say so
    if not _is_trusted(name, registry.find(name)):
        raise UsageError(
            f"the checkpoint asks to call {name}, and nothing shows that this only builds an "
            f"environment. If you know that it does, name it yourself, once: {_flag(name)}"
        )


def record_builder(name: str, source: registry.Source) -> None:
    """Note that `source` has built an environment, so that checkpoints may name it from now on."""
    if _is_trusted(name, source):
        return
    _seen_in_this_process.append(source)
    if (entry := _entry(name)) is None:
        return
    try:
        path = _record_path()
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(entry + b"\n")
    except (OSError, RuntimeError) as error:
        tell(f"Warning: cannot record {name} ({error}), so later commands need {_flag(name)}.")


def _flag(name: str) -> str:
    return shlex.join(["--env", name])


def _is_trusted(name: str, source: registry.Source) -> bool:
    if isinstance(source, Registration) or kinds.may_build_a_batch(source):
        return True
    if _is_env_class(source) or _is_annotated(source):
        return True
    return any(source is seen for seen in _seen_in_this_process) or _entry(name) in _recorded()


def _is_env_class(thing: object) -> bool:
    return isinstance(thing, type) and issubclass(thing, gym.Env)


def _is_annotated(source: object) -> bool:
    """Installed packages do not count: their factories may load or call whatever they are given."""
    if not (inspect.isfunction(source) and naming.is_users_own(sys.modules.get(source.__module__))):
        return False
    try:
        returned = inspect.signature(source, eval_str=True).return_annotation
    except Exception:  # an annotation names something that only a type checker imports
        return False
    return _is_env_class(getattr(returned, "__origin__", returned))  # as in gym.Env[Obs, Act]


def _entry(name: str) -> bytes | None:
    """`FILE:function`, because another project may have a module of the same name."""
    module_name, _, function = name.rpartition(":")
    if not module_name or naming.is_object(name):
        return None
    file = getattr(naming.import_module(module_name), "__file__", None)
    return os.fsencode(f"{os.path.realpath(file)}:{function}") if file else None


def _recorded() -> list[bytes]:
    try:
        return _record_path().read_bytes().splitlines()
    except (OSError, RuntimeError):  # no record yet, or no home folder
        return []


def _record_path() -> Path:
    """Never in a run folder or the current one, which a stranger may have supplied."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():
        state = Path.home() / ".local" / "state"
    return state / "lit_dppo" / "trusted_functions.txt"
