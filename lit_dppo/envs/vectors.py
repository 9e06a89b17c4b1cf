"""A Gymnasium `VectorEnv` in any autoreset mode, seen as one that gives true final observations."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from lit_dppo.envs.wrappers import BatchView, episode_limit
from lit_dppo.errors import UsageError

_LIMIT = "_max_episode_steps"  # of a TimeLimit


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """Gymnasium takes next-step for an environment that names none."""
    # The attribute first: Gymnasium's own two share their `metadata` with the copies' class.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP)


def protect_final_observations(env: VectorEnv) -> None:
    """SyncVectorEnv keeps one without a copy, so a reset that reuses its array overwrites it."""
    core = env.unwrapped
    if isinstance(core, SyncVectorEnv) and autoreset_mode(env) is AutoresetMode.SAME_STEP:
        core.envs = [_CopyFinalObservation(each) for each in core.envs]


class _CopyFinalObservation(gym.Wrapper):
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = copy.deepcopy(observation)
        return observation, reward, terminated, truncated, info


def seed_argument(env: VectorEnv, seeds: Sequence[int]) -> Any:
    """Only Gymnasium's own two are known to take a seed for each copy."""
    return list(seeds) if isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv) else seeds[0]


def final_observation(info: dict[str, Any], index: int, name: str) -> Any:
    """Under same-step autoreset, where `step` returns the next episode's first."""
    finals = info.get("final_obs", info.get("final_observation"))
    if finals is None:
        raise UsageError(
            f"{name} resets in the same step, but its info has no final_obs. Without it, a time "
            "limit would be bootstrapped from the next episode."
        )
    return row_of(finals, index)


def row_of(batch: Any, index: int) -> Any:
    """One copy's part of observations or infos."""
    if isinstance(batch, dict):
        present = (k for k in batch if f"_{k}" not in batch or batch[f"_{k}"][index])
        masks = {f"_{key}" for key in batch}
        return {key: row_of(batch[key], index) for key in present if key not in masks}
    if isinstance(batch, tuple):
        return tuple(row_of(part, index) for part in batch)
    return batch[index] if isinstance(batch, list) or np.ndim(batch) else batch


class VectorView(BatchView):
    """For evaluation, `play` and `check`."""

    def __init__(self, batch: VectorEnv, name: str) -> None:
        self.batch, self._name, self._mode = batch, name, autoreset_mode(batch)
        self.observation_space = batch.single_observation_space
        self.action_space = batch.single_action_space
        self.metadata, self.render_mode = dict(batch.metadata), batch.render_mode
        core: Any = batch.unwrapped
        if isinstance(core, SyncVectorEnv):
            self.max_episode_steps = episode_limit(core.envs[0])
            self.spec = core.envs[0].spec
        else:
            self.spec = core.spec  # a copy's own may name a class that its pipe cannot pickle
            declared = self.spec.max_episode_steps if self.spec else None
            if isinstance(core, AsyncVectorEnv) and core.call("has_wrapper_attr", _LIMIT)[0]:
                declared = core.call(_LIMIT)[0]
            self.max_episode_steps = getattr(core, "max_episode_steps", declared)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observations, infos = self.batch.reset(seed=seed, options=options)
        return self._first(observations), row_of(infos, 0)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        space = self.action_space
        empty: Any = create_empty_array(space, 1)
        actions = concatenate(space, [action], empty)
        observations, rewards, terminated, truncated, infos = self.batch.step(actions)
        ending = bool(terminated[0]), bool(truncated[0])
        observation, info = self._first(observations), row_of(infos, 0)
        if any(ending) and self._mode is AutoresetMode.SAME_STEP:
            observation = copy.deepcopy(final_observation(infos, 0, self._name))
            info = info.get("final_info") or info
        return observation, rewards[0], *ending, info

    def render(self) -> Any:
        frames = self.batch.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.batch.close()

    def _first(self, observations: Any) -> Any:
        return copy.deepcopy(row_of(observations, 0))
