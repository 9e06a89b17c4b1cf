"""Plays whole games in an environment that ends an episode with each life.

Such an environment terminates, and its `reset` then goes on with the same game. That shows in one
of two ways: a wrapper does not pass the reset on, or `info` says that the lost life stays lost.
"""

from collections.abc import Callable, Mapping

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import AtariPreprocessing

from lit_dppo.envs.copies import EnvCopy, Outcome
from lit_dppo.envs.curricula import set_progress
from lit_dppo.envs.wrappers import BatchView, layers

_LIVES_KEYS = ("lives", "ale.lives")


class GameCopy(EnvCopy):
    """A copy for evaluation, whose episodes are whole games. `build` makes its environment anew.

    Attributes:
        lives_lost: In this game, not counting the last.
        begins_life: Whether the latest step gave the first observation of another life.
    """

    def __init__(self, env: gym.Env, name: str, build: Callable[[], gym.Env]) -> None:
        self._build = build
        self._open(env, name)

    def _open(self, env: gym.Env, name: str) -> None:
        super().__init__(env, name)
        vars(self).pop("masks", None)
        set_progress(env, 1.0)
        *wrappers, core = _stack(env)
        for wrapper in wrappers:
            if isinstance(wrapper, AtariPreprocessing):  # its reset would throw the game away
                wrapper.terminal_on_life_loss = False
        # Gymnasium's own wrappers pass every reset on.
        is_plain = all(type(each).__module__.startswith("gymnasium.") for each in wrappers)
        self._core = None if is_plain else _CoreWatch(core)
        self._is_under_way = False  # a reset might go on with this game
        self.lives_lost = 0
        self.begins_life = False

    def reset(self, seed: int | None = None) -> object:
        """Begins a game. An environment that goes on with its last one is built again."""
        lives = _lives_in(self.latest[1])
        resets = self._core.resets if self._core else 0
        observation = super().reset(seed)
        if self._core and resets:
            goes_on = self._core.resets == resets
        else:
            has_same_lives = lives is not None and lives == _lives_in(self.latest[1])
            goes_on = self._is_under_way and has_same_lives
        if goes_on:
            self.close(warn=False)
            self._open(self._build(), self.name)
            observation = super().reset(seed)
        self.lives_lost = 0
        return observation

    def step(self, action: object) -> Outcome | None:
        """A step that only ends a life is no end, and gives the next life's first observation."""
        core = self._core
        lives_before = _lives_in(self.latest[1])
        resets = core.resets if core else 0
        outcome = super().step(action)
        self.begins_life = False
        if outcome is None:
            return None
        has_ended = outcome.terminated or outcome.truncated
        # A time limit leaves a game under way only where lives are known to split one.
        self._is_under_way = not has_ended or (outcome.truncated and self.lives_lost > 0)
        if outcome.truncated or not outcome.terminated:
            return outcome

        lives = _lives_in(outcome.info)
        has_lost_one = lives is not None and lives_before is not None and 0 < lives < lives_before
        wrapper_ended_it = bool(core and resets and not core.has_ended)
        if not (has_lost_one or wrapper_ended_it):
            return outcome
        outcome = outcome._replace(info=dict(outcome.info))  # `reset` may reuse the dict
        observation = super().reset()
        if core and wrapper_ended_it:
            self.begins_life = core.resets == resets
        else:
            self.begins_life = _lives_in(self.latest[1]) == lives
        if not self.begins_life:
            return outcome
        self.lives_lost += 1
        self._is_under_way = True
        return outcome._replace(observation=observation, terminated=False)


class _CoreWatch:
    """Sees what the innermost environment does, even where a wrapper calls it as `unwrapped`."""

    def __init__(self, core: gym.Env) -> None:
        self.resets = 0
        self.has_ended = False
        self._reset = core.reset
        self._step = core.step
        vars(core).update(reset=self.reset, step=self.step)

    def reset(self, *arguments: object, **options: object) -> object:
        """Counts the call, and passes it on."""
        self.resets += 1
        self.has_ended = False
        return self._reset(*arguments, **options)  # type: ignore[arg-type]

    def step(self, *arguments: object, **options: object) -> object:
        """Passes the call on, and notes whether it ended the episode."""
        result = self._step(*arguments, **options)
        # Beneath a wrapper it may follow another API, such as Gym's older one with a single flag.
        flags = result[2:-1] if isinstance(result, tuple) else ()
        self.has_ended = any(isinstance(flag, bool | np.bool_) and flag for flag in flags)
        return result


def _stack(env: gym.Env) -> list[gym.Env]:
    """The wrappers and then the core. For a batch of one in this process, those of its copy."""
    if isinstance(env.unwrapped, BatchView):
        batch = layers(env.unwrapped.batch)[-1]
        return layers(batch.envs[0]) if isinstance(batch, SyncVectorEnv) else [env]
    return layers(env)


def _lives_in(info: object) -> float | None:
    for key in _LIVES_KEYS:
        value = info.get(key) if isinstance(info, Mapping) else None
        if isinstance(value, int | float | np.number):
            return float(value)
    return None
