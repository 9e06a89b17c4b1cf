"""A Gymnasium `VectorEnv` in any autoreset mode, seen as one that gives true final observations."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np
from gymnasium.core import RenderFrame
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from lit_dppo.envs.spaces.nested import row_of
from lit_dppo.envs.vector.autoreset import declared_mode, final_observations
from lit_dppo.envs.vector.copies import BatchWatch
from lit_dppo.envs.vector.info import as_batch, info_of
from lit_dppo.envs.wrappers import BatchView, episode_limit
from lit_dppo.errors import EnvError

_LIMIT = "_max_episode_steps"  # of a TimeLimit


def seed_argument(env: VectorEnv, seeds: Sequence[int]) -> Any:
    """The `seed` for `reset`. Only Gymnasium's own classes are known to take one for each copy."""
    return list(seeds) if isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv) else seeds[0]


def final_observation(infos: Mapping[str, object], index: int, name: str) -> object:
    """An episode's last observation under same-step autoreset, which `step` does not return."""
    finals = final_observations(infos)
    final = None if finals is None else row_of(finals, index)
    if final is None:
        raise EnvError(
            f"{name} has the autoreset_mode SAME_STEP, but its info has no final_obs. Without it, "
            "a time limit would be bootstrapped from the next episode."
        )
    return final


class VectorView(BatchView):
    """For evaluation, `play` and `check`.

    Attributes:
        has_diverged: Whether MuJoCo's simulation did so in the latest step.
    """

    def __init__(self, batch: VectorEnv, name: str) -> None:
        self.batch: VectorEnv = batch
        self._name = name
        self._mode = declared_mode(batch)
        self._watch = BatchWatch(batch, name)
        self._watch.begin()
        self._ending_actions: object = None  # while a next-step autoreset is due
        self.has_diverged = False
        self.observation_space = batch.single_observation_space
        self.action_space = batch.single_action_space
        self.metadata = dict(batch.metadata or {})
        self.render_mode = getattr(batch, "render_mode", None)
        core = batch.unwrapped
        if isinstance(core, SyncVectorEnv):
            self.max_episode_steps = episode_limit(core.envs[0])
            self.spec = core.envs[0].spec
        else:
            self.spec = core.spec  # a copy's own may name a class that its pipe cannot pickle
            declared = getattr(self.spec, "max_episode_steps", None)
            if isinstance(core, AsyncVectorEnv) and core.call("has_wrapper_attr", _LIMIT)[0]:
                declared = core.call(_LIMIT)[0]
            self.max_episode_steps = getattr(core, "max_episode_steps", declared)

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[object, dict[str, object]]:
        """Reset the batch, and give its only row."""
        super().reset(seed=seed)
        if self._ending_actions is not None:
            # Some still autoreset after a `reset`, as AsyncVectorEnv does without shared memory.
            self.batch.step(self._ending_actions)
            self._ending_actions = None
        observations, infos = self.batch.reset(seed=seed, options=options)
        return copy.deepcopy(row_of(observations, 0)), info_of(as_batch(infos), 0, 1)

    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, dict[str, object]]:
        """At an episode's end this gives its true final observation, in any autoreset mode."""
        space = self.action_space
        empty = create_empty_array(space, 1)
        actions = (action,) if empty is None else concatenate(space, [action], empty)
        observations, rewards, terminated, truncated, given = self.batch.step(actions)
        infos = as_batch(given)
        observation = row_of(observations, 0)
        info = info_of(infos, 0, 1)
        ended = np.logical_or(terminated, truncated).reshape(1)
        self.has_diverged = bool(self._watch.diverged(ended)[0])
        is_due = ended[0] and self._mode is AutoresetMode.NEXT_STEP
        self._ending_actions = actions if is_due else None
        if ended[0] and self._mode is AutoresetMode.SAME_STEP:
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
