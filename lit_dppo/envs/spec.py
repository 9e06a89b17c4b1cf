"""Which environment to build, as plain data that configs and checkpoints can hold."""

import contextlib
import dataclasses
import functools
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration

from lit_dppo.envs import kinds, naming, registry, rendering, trust
from lit_dppo.envs.copies import OLD_API, EnvCopy
from lit_dppo.envs.curricula import set_progress
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.seeds import keeping_globals
from lit_dppo.envs.state.simulations import silence_mujoco
from lit_dppo.envs.vectors import VectorView
from lit_dppo.envs.wrappers import Bypass, bypass_normalizers
from lit_dppo.errors import SettingError, UsageError, describe, install_hint

_EXTRAS = {"box2d": "box2d", "pygame": "video"}  # a package, and our extra that has it


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """`name` is an id, `module:ID`, `module:name`, or the name of a remembered function."""

    name: str
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    wrappers: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    exclusive: bool = False  # a process may have only one copy open
    index_kwarg: str | None = None  # takes each open copy's number
    keeps_normalizer: bool = False  # the policy has learnt from NormalizeObservation's outputs
    eval_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        name: str | Callable[..., Any],
        kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[Any] | None = None,
        **options: Any,
    ) -> "EnvSpec":
        name = name if isinstance(name, str) else name_of(name)
        plain_wrappers = [plain_wrapper(item) for item in wrappers or []]
        return cls(name, naming.to_plain(kwargs or {}), plain_wrappers, **naming.to_plain(options))

    def for_evaluation(self) -> "EnvSpec":
        return dataclasses.replace(self, kwargs=self.kwargs | self.eval_kwargs, eval_kwargs={})

    @property
    def is_stock(self) -> bool:
        """Whether it is Gymnasium's own code throughout, whose copies are known to behave."""
        paths = [
            getattr(self.source(), "entry_point", ""),
            *(w["class_path"] for w in self.wrappers),
        ]
        return all(str(path).startswith("gymnasium.") for path in paths)

    def source(self) -> registry.Source:
        """The registration, class or function that builds the environment."""
        return registry.find(self.name)

    def takes(self, name: str | None) -> bool:
        """Whether the environment or one of its wrappers has an argument of that name."""
        return any(_takes(builder, name) for builder in (self.source(), *self._wrapper_classes()))

    def make(self, number: int = 0, **extra: Any) -> gym.Env:
        """`number` is for `index_kwarg`, and must differ between the copies that are open.

        A batched simulator is built with one row, and seen as an ordinary environment.
        """
        return self._as_env(self._build(number, extra)[0], number, extra)

    def make_batch(self, count: int, number: int = 0) -> Any:
        """For a batched simulator: the thing itself."""
        return self._build(number, {}, count)[0]

    def open(self, number: int = 0) -> EnvCopy:
        """For trying it out, at the beginning of any curriculum."""
        copy = EnvCopy(self.make(number), self.name)
        set_progress(copy.env, 0.0)
        return copy

    def open_or_explain(self, number: int = 0, **extra: Any) -> EnvCopy:
        """With any failure turned into a message for the user."""
        with self._explaining():
            return EnvCopy(self.make(number, **extra), self.name)

    def inspect(self, number: int = 0, training_count: int | None = None) -> EnvFacts:
        """With `training_count`, a tensor simulator has that size, and stays open in the facts.

        Some can be built only once in a process.
        """
        source = self.source()  # its module may change the working directory, and rely on that
        with contextlib.chdir(os.getcwd()), keeping_globals(), self._explaining():
            built, bypass = self._build(number, {}, training_count or 1)
            trust.record_builder(self.name, source)
            env = self._as_env(built, number, {})
            facts = EnvFacts.of(env, bypass)
            if training_count and facts.kind == "tensor":
                return dataclasses.replace(facts, simulator=vars(env)["simulator"])
            EnvCopy(env, self.name).close()
        return facts

    @functools.cached_property
    def _home(self) -> str:
        """Each copy is built from here, even if an earlier one has changed the directory."""
        return os.getcwd()

    def _wrapper_classes(self) -> list[Any]:
        return [naming.import_class(each["class_path"], gym.Wrapper) for each in self.wrappers]

    def _build(self, number: int, extra: dict[str, Any], count: int = 1) -> tuple[Any, Bypass]:
        source, classes = self.source(), self._wrapper_classes()
        kwargs = naming.from_plain(self.kwargs) | extra
        arguments = [naming.from_plain(wrapper["init_args"]) for wrapper in self.wrappers]
        if key := self.index_kwarg:
            pairs = zip([source, *classes], [kwargs, *arguments], strict=True)
            for own in [own for taker, own in pairs if _takes(taker, key)] or [kwargs]:
                own[key] = (own.get(key) or 0) + number
        os.chdir(self._home)
        if "mujoco" in sys.modules or "mujoco" in str(getattr(source, "entry_point", "")):
            _prepare_mujoco()
        with warnings.catch_warnings(action="ignore"):  # `lit-dppo check` reports these
            if isinstance(source, Registration):
                env = gym.make(source, **{"disable_env_checker": True, **kwargs})
            else:
                env = kinds.build(source, kwargs, count, self.name)
            if kinds.is_batched(env) and self.wrappers:
                kinds.close(env)
                problem = f"are for single environments. Wrap {self.name} in a function instead."
                raise SettingError("data.wrappers", problem)
            if not (isinstance(env, gym.Env) or kinds.is_batched(env)):
                is_old = any(base.__module__ == "gym.core" for base in type(env).__mro__)
                problem = f"gave a {type(env).__name__}, not a gymnasium.Env, VectorEnv or VecEnv"
                raise UsageError(f"{self.name} {OLD_API if is_old else problem}")
            for wrapper, wrapper_class, own in zip(self.wrappers, classes, arguments, strict=True):
                naming.remember(wrapper_class, wrapper["class_path"])
                env = wrapper_class(env, **own)
        if "mujoco" in sys.modules:  # it may have been imported only now
            _prepare_mujoco()
        return env, bypass_normalizers(env, self.keeps_normalizer)

    def _as_env(self, built: Any, number: int, extra: dict[str, Any]) -> gym.Env:
        if not kinds.is_batched(built):
            return built
        if not kinds.is_tensor_simulator(built):
            return VectorView(built, self.name)
        from lit_dppo.envs.tensors import TensorView

        return TensorView(built, self.name, rebuild=lambda: self._build(number, extra)[0])

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"cannot build {self.name}: {explain(error)}") from error


def explain(error: BaseException) -> str:
    """Why an environment failed."""
    if isinstance(error, gym.error.DependencyNotInstalled):
        return _missing_dependency(error)
    if rendering.is_opengl_failure(error) and rendering.lacks_renderer():
        return rendering.NO_RENDERER
    if "inherit from the gymnasium.Env" in str(error) or "`gym.Env` to" in str(error):
        return f"it {OLD_API}"
    return describe(error)


def name_of(env: Callable[..., Any]) -> str:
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


def _prepare_mujoco() -> None:
    silence_mujoco()
    rendering.choose_when_needed()


def _takes(source: Any, name: str | None) -> bool:
    """Whether a registration, class or function has an argument of that name."""
    entry = source.entry_point if isinstance(source, Registration) else source
    return callable(entry) and name in inspect.signature(entry).parameters


def _missing_dependency(error: BaseException) -> str:
    """Gymnasium's own advice, and ours where one of our extras has the package."""
    extras = [extra for word, extra in _EXTRAS.items() if word in str(error).lower()]
    ours = f" Our {extras[0]} extra has it. {install_hint(extras[0])}" if extras else ""
    return f"{str(error).rstrip('.')}.{ours}"
