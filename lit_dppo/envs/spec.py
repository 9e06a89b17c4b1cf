"""Which environment to build, as plain data that configs and checkpoints can hold."""

import contextlib
import dataclasses
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration

from lit_dppo import redaction
from lit_dppo.envs import kinds, naming, old_api, registry, rendering, trust
from lit_dppo.envs.copies import EnvCopy
from lit_dppo.envs.curricula import set_progress
from lit_dppo.envs.explaining import explain
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.inheritance import Inheritance, inheriting
from lit_dppo.envs.normalizers import Bypass, Rules, bypass_normalizers
from lit_dppo.envs.seeds import keeping_globals
from lit_dppo.envs.state.simulations import silence_mujoco
from lit_dppo.envs.vector.copies import reachable_copies
from lit_dppo.envs.vector.view import VectorView
from lit_dppo.errors import EnvError, SettingError, UsageError

# Names the device of a builder that needs one. It is a function, as asking may start CUDA.
DeviceChoice = Callable[[], str] | None


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """`name` is an id, `module:ID`, `module:name`, or the name of a remembered function."""

    name: str
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    wrappers: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    exclusive: bool = False  # a process may have only one copy open
    index_kwarg: str | None = None  # takes each open copy's number
    keeps_normalizer: bool = False  # the policy has learnt from NormalizeObservation's outputs
    unchecked: bool = False  # it has learnt with its wrappers and autoreset mode taken on trust
    eval_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    inheritance: dict[str, Any] = dataclasses.field(default_factory=dict)  # an Inheritance's fields

    @classmethod
    def of(
        cls,
        name: str | Callable[..., object],
        kwargs: Mapping[str, object] | None = None,
        wrappers: Sequence[object] | None = None,
        **options: object,
    ) -> "EnvSpec":
        """From what a user gives, which may hold classes, functions and other objects."""
        name = name if isinstance(name, str) else name_of(name)
        plain_wrappers = [plain_wrapper(item) for item in wrappers or []]
        return cls(name, naming.to_plain(kwargs or {}), plain_wrappers, **naming.to_plain(options))

    def for_evaluation(self) -> "EnvSpec":
        """With `eval_kwargs` overriding the kwargs."""
        return dataclasses.replace(self, kwargs=self.kwargs | self.eval_kwargs, eval_kwargs={})

    @property
    def is_stock(self) -> bool:
        """Whether it is Gymnasium's own code throughout, whose copies are known to behave."""
        paths = [wrapper["class_path"] for wrapper in self.wrappers]
        paths.append(getattr(self.source(), "entry_point", ""))
        return all(str(path).startswith("gymnasium.") for path in paths)

    @property
    def secrets(self) -> dict[str, str | int]:
        """Those in its kwargs, its wrappers' and its registration's, by place."""
        registered = getattr(self.source(), "kwargs", None)
        parts = {"kwargs": self.kwargs, "wrappers": self.wrappers, "registered": registered}
        return redaction.secrets_in(naming.from_plain(parts))

    def source(self) -> registry.Source:
        """The registration, class or function that builds the environment."""
        return registry.find(self.name)

    def takes(self, name: str | None) -> bool:
        """Whether the environment or one of its wrappers has an argument of that name."""
        return any(_takes(builder, name) for builder in (self.source(), *self._wrapper_classes()))

    def make(self, number: int = 0, render_mode: str | None = None) -> gym.Env:
        """One copy. `number` is for `index_kwarg`, and must differ between the open copies.

        A batched simulator is built with one row, and seen as an ordinary environment.
        """
        built, _ = self._build(number, render_mode=render_mode)
        return self._as_env(built)

    def make_batch(self, count: int, number: int = 0, device: DeviceChoice = None) -> Any:
        """A batched simulator itself, with `count` copies: a `VectorEnv` or a tensor simulator."""
        built, _ = self._build(number, count, device=device)
        return built

    def open(self, number: int = 0) -> EnvCopy:
        """A copy to try out, at the beginning of any curriculum."""
        copy = EnvCopy(self.make(number), self.name)
        set_progress(copy.env, 0.0)
        return copy

    def open_or_explain(self, number: int = 0, render_mode: str | None = None) -> EnvCopy:
        """A copy, with any failure to build it turned into a message for the user."""
        with self._explaining():
            return EnvCopy(self.make(number, render_mode), self.name)

    def inspect(
        self,
        number: int = 0,
        kept_count: int | None = None,
        render_mode: str | None = None,
        device: DeviceChoice = None,
    ) -> EnvFacts:
        """Build it once, to read its facts.

        With `kept_count`, a tensor simulator has that size and stays open in the facts,
        because some can be built only once in a process.
        """
        source = self.source()  # its module may change the working directory, and rely on that
        with contextlib.chdir(os.getcwd()), keeping_globals(), self._explaining():
            built, bypass = self._build(number, kept_count or 1, render_mode, device)
            trust.record_builder(self.name, source)
            env = self._as_env(built)
            facts = EnvFacts.of(env, bypass)
            if kept_count and facts.kind == "tensor":
                return dataclasses.replace(facts, simulator=vars(env)["simulator"])
            EnvCopy(env, self.name).close()
        return facts

    @functools.cached_property
    def _home(self) -> str:
        """Each copy is built from here, even if an earlier one has changed the directory."""
        return os.getcwd()

    def _wrapper_classes(self) -> list[type[gym.Wrapper]]:
        return [naming.import_class(each["class_path"], gym.Wrapper) for each in self.wrappers]

    def _build(
        self,
        number: int,
        count: int = 1,
        render_mode: str | None = None,
        device: DeviceChoice = None,
    ) -> tuple[object, Bypass]:
        source = self.source()
        classes = self._wrapper_classes()
        if redaction.lacks_secret([self.kwargs, self.wrappers]):
            raise UsageError(f"{self.name} needs a secret that is not stored. Give it again.")
        redaction.remember({"secret": list(self.secrets.values())})
        kwargs = naming.from_plain(self.kwargs)
        arguments = [naming.from_plain(wrapper["init_args"]) for wrapper in self.wrappers]
        if key := self.index_kwarg:
            pairs = zip([source, *classes], [kwargs, *arguments], strict=True)
            numbered = [own for taker, own in pairs if _takes(taker, key)]
            for own in numbered or [kwargs]:
                own[key] = (own.get(key) or 0) + number
        if "device" not in kwargs and kinds.needs_a_device(source):
            from lit_dppo.envs.tensor.simulator import usual_device

            kwargs["device"] = (device or usual_device)()
        os.chdir(self._home)
        if "mujoco" in sys.modules or "mujoco" in str(getattr(source, "entry_point", "")):
            _prepare_mujoco()
        # `lit-dppo check` reports the warnings.
        with (
            warnings.catch_warnings(action="ignore"),
            reachable_copies(),
            inheriting(Inheritance(**self.inheritance)),
        ):
            if isinstance(source, Registration):
                env: object = self._make_registered(source, kwargs, render_mode)
            else:
                env = self._call(source, kwargs, count, render_mode)
            for wrapper, wrapper_class, own in zip(self.wrappers, classes, arguments, strict=True):
                if not isinstance(env, gym.Env) or kinds.is_batched(env):
                    kinds.close(env)
                    advice = f"Wrap {self.name} in a function instead."
                    raise SettingError("data.wrappers", f"are for single environments. {advice}")
                naming.remember(wrapper_class, wrapper["class_path"])
                env = wrapper_class(env, **own)
        if "mujoco" in sys.modules:  # it may have been imported only now
            _prepare_mujoco()
        bypass = bypass_normalizers(env, Rules(self.keeps_normalizer, self.unchecked))
        if bypass.refusals and not self.unchecked:
            kinds.close(env)
            raise EnvError(f"in {self.name}, {bypass.refusals[0]}")
        return env, bypass

    def _make_registered(
        self, registration: Registration, kwargs: dict, render_mode: str | None
    ) -> gym.Env:
        if render_mode:
            kwargs["render_mode"] = render_mode
        try:
            return gym.make(registration, **{"disable_env_checker": True, **kwargs})
        except TypeError as error:
            entry = registration.entry_point
            if isinstance(entry, type) and not issubclass(entry, gym.Env):
                raise old_api.refusal(self.name) from error
            raise

    def _call(
        self, builder: Callable[..., object], kwargs: dict, count: int, render_mode: str | None
    ) -> object:
        takes_mode = kinds.takes(builder, "render_mode") or kinds.takes_any_keyword(builder)
        if render_mode and takes_mode:
            kwargs["render_mode"] = render_mode
        built = kinds.build(builder, kwargs, count, self.name)
        if not (isinstance(built, gym.Env) or kinds.is_batched(built)):
            if old_api.is_old_class(type(built)):
                raise old_api.refusal(self.name)
            wanted = "a gymnasium.Env, VectorEnv or VecEnv"
            raise UsageError(f"{self.name} gave a {type(built).__name__}, not {wanted}")
        if render_mode and not takes_mode:
            self._set_render_mode(built, render_mode)
        return built

    def _set_render_mode(self, env: object, mode: str) -> None:
        """For a builder with no such argument. Gymnasium's environments read it as they render."""
        if not isinstance(env, gym.Env) or mode not in env.metadata.get("render_modes", []):
            kinds.close(env)
            raise UsageError(
                f"{self.name} cannot render as {mode}. Give it a render_mode argument, and list "
                'that mode in the environment\'s metadata["render_modes"].'
            )
        env.unwrapped.render_mode = mode

    def _as_env(self, built: object) -> gym.Env:
        if isinstance(built, gym.Env) and not kinds.is_batched(built):
            return built
        if isinstance(built, gym.vector.VectorEnv) and not kinds.is_tensor_simulator(built):
            return VectorView(built, self.name)
        from lit_dppo.envs.tensor.simulator import TensorSimulator
        from lit_dppo.envs.tensor.view import TensorView

        return TensorView(TensorSimulator(built, self.name))

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            with redaction.scrubbing_errors():
                yield
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"cannot build {self.name}: {explain(error)}") from error


def name_of(env: Callable[..., object]) -> str:
    """A name for a class or a function that was passed from Python."""
    if not callable(env):
        raise UsageError(
            f"env must be an id, or a function that returns a new environment; got {env!r}"
        )
    name = naming.remember(env)
    if isinstance(env, type) and "<" not in name and "#" not in name:
        return naming.remember(env, f"{env.__module__}:{env.__qualname__}")
    return naming.to_plain(env)


def plain_wrapper(wrapper: object) -> dict[str, object]:
    """A wrapper given as a class, a name or a mapping, as `{class_path, init_args}`."""
    if not isinstance(wrapper, dict):
        wrapper = {"class_path": wrapper}
    path = wrapper.get("class_path")
    arguments = wrapper.get("init_args") or {}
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


def _takes(source: registry.Source, name: str | None) -> bool:
    """Whether a registration, class or function has an argument of that name."""
    entry = source.entry_point if isinstance(source, Registration) else source
    return kinds.takes(entry, name)
