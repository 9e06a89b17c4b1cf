"""Which environment to build, as plain data that configs and checkpoints can hold."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import find_highest_version, parse_env_id

from lit_dppo.envs import naming
from lit_dppo.errors import SettingError, UsageError, install_hint, suggestion


@dataclasses.dataclass(frozen=True)
class EnvFacts:
    observation_space: gym.Space
    action_space: gym.Space
    episode_limit: int | None
    reward_threshold: float | None


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """`name` is an id, `module:ID`, `module:Class`, or the name of a remembered function."""

    name: str
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    wrappers: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    @classmethod
    def of(
        cls,
        env: str | Callable[..., gym.Env],
        kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[Any] | None = None,
    ) -> "EnvSpec":
        name = env if isinstance(env, str) else name_of(env)
        plain_wrappers = [plain_wrapper(item) for item in wrappers or []]
        return cls(name, naming.to_plain(kwargs or {}), plain_wrappers)

    def source(self) -> Registration | Callable[..., gym.Env]:
        """What builds the environment. It is remembered, so that it reaches the workers."""
        found = naming.from_plain(self.name)
        if not isinstance(found, str):
            return found
        found = naming.recall(self.name)
        if callable(found) or (found and self.name.rpartition(":")[2] not in gym.registry):
            return found
        found = _look_up(self.name)
        naming.remember(found, self.name)
        return found

    def make(self, **extra: Any) -> gym.Env:
        source, kwargs = self.source(), naming.from_plain(self.kwargs) | extra
        with warnings.catch_warnings(action="ignore"):  # `lit-dppo check` reports these
            if isinstance(source, Registration):
                if "mujoco" in str(source.entry_point):
                    silence_mujoco()
                env = gym.make(source, **{"disable_env_checker": True, **kwargs})
            else:
                env = source(**kwargs)
            if not isinstance(env, gym.Env):
                raise UsageError(f"{self.name} gave a {type(env).__name__}, not a gymnasium.Env")
            for wrapper in self.wrappers:
                wrapper_class = naming.import_class(wrapper["class_path"], gym.Wrapper)
                naming.remember(wrapper_class, wrapper["class_path"])
                env = wrapper_class(env, **naming.from_plain(wrapper["init_args"]))
        return env

    def make_or_explain(self, **extra: Any) -> gym.Env:
        """`make`, with any failure turned into a message for the user."""
        try:
            return self.make(**extra)
        except UsageError:
            raise
        except gym.error.DependencyNotInstalled as error:
            extra_name = "box2d" if "box2d" in str(error).lower() else "video"
            raise UsageError(
                f"{self.name} needs the {extra_name} extra. {install_hint(extra_name)}"
            ) from error
        except Exception as error:
            cause = str(error).partition(" was raised from the environment creator")[0]
            raise UsageError(
                f"cannot build {self.name}: {type(error).__name__}: {cause}"
            ) from error

    def inspect(self) -> EnvFacts:
        with contextlib.closing(self.make_or_explain()) as env:
            registration = getattr(env.unwrapped, "spec", None)
            threshold = registration.reward_threshold if registration else None
            return EnvFacts(env.observation_space, env.action_space, episode_limit(env), threshold)


def name_of(env: Callable[..., gym.Env]) -> str:
    if not callable(env):
        raise UsageError(
            f"env must be an id, or a function that returns a new environment; got {env!r}"
        )
    name = naming.remember(env)
    if isinstance(env, type) and "<" not in name and "#" not in name:
        return naming.remember(env, f"{env.__module__}:{env.__qualname__}")
    return naming.to_plain(env)


def plain_wrapper(wrapper: Any) -> dict[str, Any]:
    """A wrapper given as a class, a name or a mapping, as `{class_path, init_args}`."""
    if not isinstance(wrapper, dict):
        wrapper = {"class_path": wrapper}
    path, arguments = wrapper.get("class_path"), wrapper.get("init_args") or {}
    if isinstance(path, type):
        path = naming.remember(path)
    known_keys = set(wrapper) <= {"class_path", "init_args"}
    if not (isinstance(path, str) and isinstance(arguments, dict) and known_keys):
        raise SettingError(
            "data.wrappers", f"takes class names or {{class_path, init_args}}; got {wrapper}"
        )
    if "." not in path and ":" not in path:
        path = f"gymnasium.wrappers.{path}"
    return {"class_path": path, "init_args": naming.to_plain(arguments)}


def layers(env: gym.Env) -> list[Any]:
    """The wrappers from the outside in, and last the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def episode_limit(env: gym.Env) -> int | None:
    timers = [layer for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    return min((timer._max_episode_steps for timer in timers), default=None)


def silence_mujoco() -> None:
    """By default MuJoCo prints its warnings and drops MUJOCO_LOG.TXT in the current folder."""
    import mujoco

    config = mujoco.MjLogConfig.get()
    config.logto_console = config.logto_file = False
    config.set()


def _portable(registration: Registration) -> Registration:
    """With the user's class in place of its name, which a worker may be unable to import."""
    entry = registration.entry_point
    if not isinstance(entry, str) or entry.startswith("gymnasium."):
        return registration
    module_name, _, name = entry.partition(":")
    module = naming.import_module(module_name)
    return dataclasses.replace(registration, entry_point=getattr(module, name, entry))


def _look_up(name: str) -> Registration | type[gym.Env]:
    module_name, _, env_id = name.rpartition(":")
    module = naming.import_module(module_name) if module_name else None
    if env_id in gym.registry:
        return _portable(gym.registry[env_id])
    if module and (hasattr(module, env_id) or module_name == "__main__"):
        return naming.import_class(f"{module.__name__}.{env_id}", gym.Env)
    try:
        namespace, base, _ = parse_env_id(env_id)
        newest = find_highest_version(namespace, base)
    except gym.error.Error:
        newest = None
    choices = list(gym.registry) if newest is None else [f"{base}-v{newest}"]
    hint = suggestion(env_id, [*choices, *(dir(module) if module else [])])
    raise UsageError(f"unknown environment {name}.{hint or ' Name your own as module:ID.'}")
