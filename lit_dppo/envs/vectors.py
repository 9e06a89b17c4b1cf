"""A Gymnasium `VectorEnv` in any autoreset mode, seen as one that gives true final observations."""

import copy
from collections.abc import Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.core import RenderFrame
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from lit_dppo.envs.wrappers import BatchView, episode_limit
from lit_dppo.errors import UsageError

_LIMIT = "_max_episode_steps"  # of a TimeLimit


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """When it resets a copy. As in Gymnasium, that is the next step unless it says otherwise."""
    # The attribute first: Gymnasium's own two share their `metadata` with the copies' class.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP)


def protect_final_observations(env: VectorEnv) -> None:
    """SyncVectorEnv keeps one without a copy, so a reset that reuses its array overwrites it."""
    core = env.unwrapped
    if isinstance(core, SyncVectorEnv) and autoreset_mode(env) is AutoresetMode.SAME_STEP:
        core.envs = [_CopyFinalObservation(each) for each in core.envs]


class _CopyFinalObservation(gym.Wrapper):
    def step(self, action: object) -> tuple:
        """Copy the observation that ends an episode."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = copy.deepcopy(observation)
        return observation, reward, terminated, truncated, info


def seed_argument(env: VectorEnv, seeds: Sequence[int]) -> Any:
    """The `seed` for `reset`. Only Gymnasium's own classes are known to take one for each copy."""
    return list(seeds) if isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv) else seeds[0]


def final_observation(info: dict[str, object], index: int, name: str) -> object:
    """An episode's last observation under same-step autoreset, which `step` does not return."""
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
        # Under `_key`, Gymnasium says which copies have `key`.
        flags = {f"_{key}" for key in batch}
        return {
            key: row_of(part, index)
            for key, part in batch.items()
            if key not in flags and (f"_{key}" not in batch or batch[f"_{key}"][index])
        }
    if isinstance(batch, tuple):
        return tuple(row_of(part, index) for part in batch)
    return batch[index] if isinstance(batch, list) or np.ndim(batch) else batch


class VectorView(BatchView):
    """For evaluation, `play` and `check`."""

    def __init__(self, batch: VectorEnv, name: str) -> None:
        self.batch: VectorEnv = batch
        self._name = name
        self._mode = autoreset_mode(batch)
        self.observation_space = batch.single_observation_space
        self.action_space = batch.single_action_space
        self.metadata = dict(batch.metadata)
        self.render_mode = batch.render_mode
        core = batch.unwrapped
        if isinstance(core, SyncVectorEnv):
            self.max_episode_steps = episode_limit(core.envs[0])
            self.spec = core.envs[0].spec
        else:
            self.spec = core.spec  # a copy's own may name a class that its pipe cannot pickle
            declared = self.spec.max_episode_steps if self.spec else None
            if isinstance(core, AsyncVectorEnv) and core.call("has_wrapper_attr", _LIMIT)[0]:
                declared = core.call(_LIMIT)[0]
            self.max_episode_steps = getattr(core, "max_episode_steps", declared)

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[object, dict[str, object]]:
        """Reset the batch, and give its only row."""
        super().reset(seed=seed)
        observations, infos = self.batch.reset(seed=seed, options=options)
        return copy.deepcopy(row_of(observations, 0)), row_of(infos, 0)

    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, dict[str, object]]:
        """At an episode's end this gives its true final observation, in any autoreset mode."""
        space = self.action_space
        empty = create_empty_array(space, 1)
        actions = (action,) if empty is None else concatenate(space, [action], empty)
        observations, rewards, terminated, truncated, infos = self.batch.step(actions)
        observation = row_of(observations, 0)
        info = row_of(infos, 0)
        if (terminated[0] or truncated[0]) and self._mode is AutoresetMode.SAME_STEP:
            observation = final_observation(infos, 0, self._name)
            info = info.get("final_info") or info
        return copy.deepcopy(observation), rewards[0], bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> RenderFrame | None:
        """The only copy's frame."""
        frames = self.batch.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        """Close the batch."""
        self.batch.close()
