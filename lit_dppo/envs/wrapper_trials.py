"""Finds what a wrapper does to observations or rewards, by giving a copy of it made-up ones."""

import collections
import copy
import io
import itertools
from collections.abc import Callable
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import VectorEnv, VectorObservationWrapper, VectorRewardWrapper
from gymnasium.wrappers import vector

from lit_dppo.envs.seeds import keeping_globals, seed_globals
from lit_dppo.envs.wrappers import layers

Signal = Literal["observation", "reward"]
Wrapper = gym.Wrapper | gym.vector.VectorWrapper

TINY = 2.0**-50  # no limit touches so small a value, and a power of two scales exactly
TOLERANCE = 1e-3
_SIZES = (TINY, 0.01, 0.1, 0.3, 1, 3, 10, 100, 1e4, 1e6, 1e7)
_REWARD_SIZES = np.array([0.01, 1, 1e4])
_MOST_STEPS = 1000  # a wrapper may step until something happens
_METHODS: dict[Signal, dict[type, str]] = {
    "observation": {
        gym.ObservationWrapper: "observation",
        VectorObservationWrapper: "observations",
    },
    "reward": {gym.RewardWrapper: "reward", VectorRewardWrapper: "rewards"},
}
# Gymnasium's other wrappers do the same to values of any size.
_APPLY_A_FUNCTION = (
    wrappers.TransformObservation,
    wrappers.TransformReward,
    wrappers.ClipReward,
    vector.TransformObservation,
    vector.VectorizeTransformObservation,
    vector.TransformReward,
    vector.VectorizeTransformReward,
    vector.ClipReward,
)


def is_gymnasiums(thing: object) -> bool:
    """Whether a class or a function is Gymnasium's own."""
    return getattr(thing, "__module__", "").startswith("gymnasium.")


def transform_name(layer: Wrapper, signal: Signal) -> str | None:
    """The method in which the wrapper applies a function of the user's choice to that signal."""
    if is_gymnasiums(type(layer)) and type(layer) not in _APPLY_A_FUNCTION:
        return None
    names = [name for base, name in _METHODS[signal].items() if isinstance(layer, base)]
    return names[0] if names else None


@keeping_globals()
def is_pure_limit(layer: Wrapper, signal: Signal, method: str) -> bool:
    """Whether it leaves small values alone, keeps their order, and flattens large ones."""
    try:
        trial = _Trial(layer, signal)
        transform = getattr(trial.wrapper, method)
        sides = []
        for sign in (-1, 1):
            given = [trial.inner.made_up(sign * size) for size in _SIZES]
            sides.append((np.array(given), np.array([transform(each) for each in given], float)))
        # Without negative rewards, or without positive ones, is the same in any units.
        sides = [side for side in sides if signal == "observation" or side[1].any()]
        is_flat = any(_agree(taken[-1], taken[-2]).any() for _, taken in sides)
        return is_flat and all(_only_shrinks(*side) for side in sides)
    except Exception:  # the code is the user's, and expects other values
        return False


def _only_shrinks(given: np.ndarray, taken: np.ndarray) -> bool:
    if given.shape != taken.shape:
        return False
    shares = taken / given
    keeps_order = np.abs(taken[1:]) >= np.abs(taken[:-1]) * (1 - TOLERANCE)
    is_within = (shares > 0) & (shares <= 1 + TOLERANCE)
    return bool(_agree(taken[0], given[0]).all() and keeps_order.all() and is_within.all())


@keeping_globals()
def saturates(layer: Wrapper, signal: Signal, method: str) -> bool:
    """Whether it gives large values one answer, whatever else it does."""
    try:
        transform = getattr(copy.deepcopy(layer, {id(layer.env): layer.env}), method)
        shape = () if signal == "reward" else layer.env.observation_space.shape or ()
        large = np.full(shape, 1e6)[()]
        pairs = [(transform(sign * large), transform(10 * sign * large)) for sign in (-1, 1)]
        return any(np.shape(a) == shape and np.array_equal(a, b) for a, b in pairs)
    except Exception:
        return False


@keeping_globals()
def ignores_units(layer: Wrapper, signal: Signal) -> bool:
    """Whether it is known to mean the same for raw values as for normalised ones."""
    try:
        if signal == "reward":
            # A reward normaliser only divides, so each sign may have a factor of its own.
            sizes = _REWARD_SIZES[:, None]
            return all(_agree(side, sizes * side[1]).all() for side in _paid(layer))
        first, second = (_Trial(layer, signal, seed).step(1)[0] for seed in (0, 1))
        adds_noise = not np.array_equal(first, second)
        return not adds_noise and _is_linear(lambda size: _Trial(layer, signal).step(size))
    except Exception:
        return False


@keeping_globals()
def replaces_rewards(layer: Wrapper) -> bool:
    """Whether its rewards do not depend on those that it is given."""
    try:
        sides = _paid(layer)
    except Exception:
        return False
    return all((side == sides[0][0]).all() for side in sides)


def _paid(layer: Wrapper) -> list[np.ndarray]:
    """For each sign, a row for each size: its rewards for a usual step and for a terminal one."""

    def row(size: float) -> np.ndarray:
        steps = [_Trial(layer, "reward").step(size, terminates) for terminates in (False, True)]
        return np.concatenate([reward for _, reward, _ in steps])

    return [np.array([row(sign * size) for size in _REWARD_SIZES]) for sign in (-1, 1)]


def _is_linear(step: Callable[[float], tuple[np.ndarray, np.ndarray, np.ndarray]]) -> bool:
    """Observations may be scaled, shifted and mixed, but must decide no reward and no end."""
    for size in (1, 1e4):
        shown, paid, ended = zip(*(step(share * size) for share in (-1, 0.3, 1)), strict=True)
        low, middle, high = shown
        error = np.abs(middle - (0.35 * low + 0.65 * high))
        is_linear = (error <= TOLERANCE * np.abs(shown).max(axis=0)).all()
        if not is_linear or np.ptp(paid, axis=0).any() or np.ptp(ended, axis=0).any():
            return False
    return True


@keeping_globals()
def skips_final_observations(layer: gym.vector.VectorWrapper) -> bool:
    """Whether it changes observations, and leaves those in `info["final_obs"]` as they were."""
    try:
        trial = _Trial(layer, "observation")
        trial.inner.ends = True
        trial.inner.size = 3
        trial.wrapper.reset()
        observations, *_, info = trial.wrapper.step(_sample(layer.action_space))
        given = _numbers(trial.inner.made_up(3))
        finals = _numbers(tuple(info["final_obs"]))
        is_untouched = np.array_equal(finals, _numbers(tuple(trial.inner.finals())))
        return is_untouched and not np.array_equal(_numbers(observations), given)
    except Exception:
        return False


class _Trial:
    """A copy of a wrapper around a stand-in, so that it cannot change the real environment."""

    def __init__(self, layer: Wrapper, signal: Signal, seed: int = 0) -> None:
        seed_globals(seed)
        kind = _VectorStandIn if isinstance(layer, VectorEnv) else _SingleStandIn
        self.inner = kind(layer.env, signal)
        self.inner.np_random = np.random.default_rng(seed)
        replaced: dict[int, object] = {id(each): self.inner for each in layers(layer.env)}
        for value in vars(layer).values():
            if isinstance(value, np.random.Generator):
                replaced[id(value)] = np.random.default_rng(seed)
            elif isinstance(value, io.IOBase):  # a log, which cannot be copied
                replaced[id(value)] = io.StringIO()
        self.wrapper: Any = copy.deepcopy(layer, replaced)

    def step(
        self, size: float, terminates: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The wrapper's observation, reward and end flags, where the signal has that size."""
        self.inner.size = size
        self.wrapper.reset()
        self.inner.terminates = terminates
        observation, reward, *ends, _ = self.wrapper.step(_sample(self.wrapper.action_space))
        return _numbers(observation), _numbers(reward), _numbers(tuple(ends))


class _StandIn:
    """Has an environment's spaces and numbers, and gives a signal of the size that is set."""

    def __init__(self, env: Any, signal: Signal) -> None:
        self._real = env.unwrapped
        self._signal = signal
        self._shape = (env.num_envs,) if isinstance(env, VectorEnv) else ()
        self._steps = itertools.count()
        self.size = 1.0
        self.ends = False
        self.terminates = False
        self.metadata = dict(env.metadata)
        names = ["observation_space", "action_space"]
        if self._shape:
            names += ["single_observation_space", "single_action_space", "num_envs"]
        for name in names:
            setattr(self, name, copy.deepcopy(getattr(env, name)))

    def __getattr__(self, name: str) -> Any:
        attributes = vars(vars(self)["_real"])
        if name not in attributes or not _is_data(attributes[name]):
            raise AttributeError(name)
        return copy.deepcopy(attributes[name])

    def made_up(self, size: float) -> Any:
        """An observation or a reward of about that size."""
        if self._signal == "reward":
            return np.full(self._shape, float(size))[()]
        return _filled(_sample(self.observation_space), size)

    def finals(self) -> list[object]:
        """Each copy's row of the observations."""
        return list(gym.vector.utils.iterate(self.observation_space, self._observe()))

    def reset(self, **_: object) -> tuple[Any, dict[str, Any]]:
        """Every entry of the info is 1."""
        return self._observe(), collections.defaultdict(lambda: np.ones(self._shape)[()])

    def step(self, action: object) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """It ignores the action."""
        if next(self._steps) > _MOST_STEPS:
            raise TimeoutError
        observation, info = self.reset()
        reward = self.made_up(self.size) if self._signal == "reward" else np.ones(self._shape)[()]
        truncated = np.full(self._shape, self.ends)[()]
        if self.ends:
            info["final_obs"] = np.fromiter(self.finals(), object)
            info["_final_obs"] = truncated
        return observation, reward, np.full(self._shape, self.terminates)[()], truncated, info

    def _observe(self) -> object:
        size = self.size if self._signal == "observation" else 1
        return _filled(_sample(self.observation_space), size)


class _SingleStandIn(_StandIn, gym.Env):
    pass


class _VectorStandIn(_StandIn, VectorEnv):
    pass


def _is_data(value: object) -> bool:
    """A copy of anything else might still reach the real simulator."""
    is_mujocos = type(value).__module__.startswith("mujoco._structs")
    return is_mujocos or isinstance(value, int | float | str | np.ndarray | np.generic)


def _sample(space: gym.Space) -> Any:
    space = copy.deepcopy(space)
    space.seed(0)
    return space.sample()


def _filled(sample: object, size: float) -> object:
    """The sample, with each float between half of `size` and all of it."""
    if isinstance(sample, dict):
        return {key: _filled(part, size) for key, part in sample.items()}
    if isinstance(sample, tuple):
        return tuple(_filled(part, size) for part in sample)
    if isinstance(sample, np.ndarray) and sample.dtype.kind == "f":
        shares = np.linspace(1, 0.5, sample.size).reshape(sample.shape)
        return (size * shares).astype(sample.dtype)
    return sample


def _numbers(value: object) -> np.ndarray:
    if isinstance(value, dict):
        value = tuple(value[key] for key in sorted(value, key=str))
    if isinstance(value, tuple):
        return np.concatenate([_numbers(part) for part in value])
    return np.zeros(0) if isinstance(value, str) else np.array(value, float).ravel()


def _agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.isclose(first, second, rtol=TOLERANCE, atol=0)
