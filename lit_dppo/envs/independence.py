"""Finds out whether an environment's copies disturb each other, and what outlives a reset.

Both compare short episodes that have the same seed and actions, so neither can judge an
environment that does not repeat itself.
"""

import contextlib
import copy as copying
import random
import sys
import time
from collections.abc import Callable, Iterator

import gymnasium as gym
import numpy as np

from lit_dppo.envs.copies import EnvCopy
from lit_dppo.envs.seeds import keeping_globals, seed_globals
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.wrappers import layers
from lit_dppo.errors import UsageError, describe

_QUICK = (16, 0.1)  # the most steps and seconds of one trace
_THOROUGH = (1000, 0.5)
_SECONDS_FOR_ONE_STEP = 2  # a trace has two at least, unless the first takes longer than this
_CONFIRMATIONS = 4  # so that unseeded randomness is not mistaken for interference
_ADVICE = (
    "Set data.exclusive to true, which gives each copy a process of its own. If they share a file "
    "or a port, name a kwarg for each copy's number in data.index_kwarg."
)


def same_object_error(name: str) -> UsageError:
    """For a function that hands out one environment again and again."""
    return UsageError(
        f"every call of {name} returned the same object, but each copy needs its own. "
        "Build the environment inside the function."
    )


def require_independent(
    spec: EnvSpec, numbers: tuple[int, int], heartbeat: Callable[[], None], thorough: bool = False
) -> None:
    """Refuse copies that disturb each other. It opens and closes two, with these `numbers`."""
    tracer = _Tracer(heartbeat, *(_THOROUGH if thorough else _QUICK))

    def alone() -> np.ndarray:
        with spec.open(numbers[0]) as copy:
            return tracer.trace(copy)

    def in_company() -> np.ndarray:
        with spec.open(numbers[0]) as copy, _second(spec, numbers[1], copy) as neighbour:
            return tracer.trace(copy, neighbour)

    with keeping_globals():
        with spec.open(numbers[0]) as first:
            undisturbed = tracer.trace(first)
            with _second(spec, numbers[1], first) as second:
                if _equal(tracer.trace(second, neighbour=first), undisturbed):
                    return
        if not _equal(alone(), undisturbed) or _equal(disturbed := in_company(), undisturbed):
            return
        for _ in range(_CONFIRMATIONS):
            if not (_equal(alone(), undisturbed) and _equal(in_company(), disturbed)):
                return
    raise UsageError(
        f"copies of {spec.name} in one process disturb each other: an episode changes when "
        f"another copy is stepped beside it. {_ADVICE}"
    )


def outlives_reset(spec: EnvSpec, wear: Callable[[EnvCopy], object]) -> bool:
    """Whether a copy that `wear` has used plays another episode than a new copy does."""
    tracer = _Tracer(lambda: None, *_QUICK)
    with keeping_globals():
        with spec.open() as copy:
            when_new = tracer.trace(copy)
            wear(copy)
            when_used = tracer.trace(copy)
        with spec.open() as copy:
            repeats = _equal(tracer.trace(copy), when_new)
    return repeats and not _equal(when_used, when_new, tolerance=1e-3)


class _Tracer:
    def __init__(self, heartbeat: Callable[[], None], most_steps: int, seconds: float) -> None:
        self._heartbeat = heartbeat
        self._most_steps = most_steps
        self._seconds = seconds
        self._actions: list[object] = []

    def trace(self, copy: EnvCopy, neighbour: EnvCopy | None = None) -> np.ndarray:
        """A row for each step. The first trace decides how many there are, by their time."""
        layout = Observations(copy.env.observation_space, pictures=())
        is_first = not self._actions
        if is_first:
            space = copying.deepcopy(copy.env.action_space)
            space.seed(0)
            self._actions = [space.sample() for _ in range(self._most_steps)]

        def row(observation: object, *rest: float) -> np.ndarray:
            self._heartbeat()
            return np.append(layout.vectors(layout.encode([observation]))[0], rest)

        seed_globals(0)
        rows = [row(copy.reset(seed=0), 0, 0)]
        neighbour_has_ended = True
        started = time.perf_counter()
        for step, action in enumerate(self._actions):
            limit = self._seconds if step > 1 else _SECONDS_FOR_ONE_STEP
            if is_first and time.perf_counter() - started > limit:
                self._actions = self._actions[:step]
                break
            if neighbour:
                # Copies that only draw from one generator do each other no harm.
                with keeping_globals(), _keeping_generators(copy):
                    if neighbour_has_ended:
                        neighbour.reset(seed=1 + step)
                    theirs = neighbour.try_step(copying.deepcopy(self._actions[-1 - step]))
                    neighbour_has_ended = theirs is None or theirs.terminated or theirs.truncated
            if (outcome := copy.try_step(copying.deepcopy(action))) is None:
                break
            ended = outcome.terminated or outcome.truncated
            rows.append(row(outcome.observation, outcome.reward, ended))
            if ended:
                break
        return np.array(rows)


@contextlib.contextmanager
def _keeping_generators(copy: EnvCopy) -> Iterator[None]:
    """Restores the random generators in its spaces, attributes, classes and modules."""
    classes = {cls for layer in layers(copy.env) for cls in type(layer).__mro__}
    holders: list[object] = [*layers(copy.env), *classes]
    holders += filter(None, {sys.modules.get(cls.__module__) for cls in classes})
    for holder in holders:  # it grows
        members = [*getattr(holder, "__dict__", {}).values()]
        if isinstance(holder, gym.Space) and (parts := getattr(holder, "spaces", None)):
            members += parts.values() if isinstance(parts, dict) else parts
        holders += [member for member in members if isinstance(member, gym.Space)]
    kept = [
        (holder, name, member, getattr(member, "bit_generator", member).__getstate__())
        for holder in holders
        for name, member in getattr(holder, "__dict__", {}).items()
        if type(member) in (np.random.Generator, np.random.RandomState, random.Random)
    ]
    yield
    for holder, name, generator, state in kept:
        setattr(holder, name, generator)  # seeding may have replaced it
        getattr(generator, "bit_generator", generator).__setstate__(state)


def _second(spec: EnvSpec, number: int, first: EnvCopy) -> EnvCopy:
    for _ in range(2):  # a simulator may fail to start once by chance
        try:
            second = spec.open(number)
        except Exception as error:
            cause = describe(error)
            continue
        if second.env.unwrapped is first.env.unwrapped:
            raise same_object_error(spec.name)
        return second
    raise UsageError(f"a second copy of {spec.name} cannot be opened: {cause}. {_ADVICE}")


def _equal(first: np.ndarray, second: np.ndarray, tolerance: float = 0.0) -> bool:
    is_alike = first.shape == second.shape
    return is_alike and np.allclose(first, second, tolerance, tolerance, equal_nan=True)
