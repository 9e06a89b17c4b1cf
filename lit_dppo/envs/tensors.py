"""A simulator with rsl_rl's `VecEnv` interface, as Isaac Lab and mjlab offer it.

It resets by itself, in the step that ends an episode. This is imported only once there is one.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from lit_dppo.envs import kinds
from lit_dppo.envs.spaces.nested import row_of
from lit_dppo.envs.wrappers import BatchView
from lit_dppo.errors import UsageError

Groups = dict[str, Any]  # of tensors with a row for each copy, or of further groups


class TensorStep(NamedTuple):
    """One step of every copy, still on the simulator's device."""

    observations: Groups  # after an episode's end, the next one's first
    rewards: Tensor
    ended: Tensor
    timed_out: Tensor
    finals: Groups  # the observations before that reset, as far as the simulator gives them
    extras: dict[str, Any]


class TensorSimulator:
    """One interface over the versions of `VecEnv`. Nothing here waits for the device, or leaves it.

    `env` is the user's object, in which every method but `get_observations` and `step` is optional.
    """

    def __init__(self, env: Any, name: str) -> None:
        self.env = env
        self.name = name
        self.count: int = env.num_envs
        self.device = torch.device(getattr(env, "device", "cpu"))
        limit = getattr(env, "max_episode_length", None)
        longest = float(torch.as_tensor(limit).max()) if limit is not None else 0
        self.episode_limit = int(np.ceil(longest)) if 0 < longest < np.inf else None
        self.is_closed = False
        self.can_reset = callable(getattr(env, "reset", None))
        self.can_save = all(hasattr(env, name) for name in ("state_dict", "load_state_dict"))
        self.observation_space = _space_of(self.observe(), self.count, name)
        self.action_space = spaces.Box(-np.inf, np.inf, (env.num_actions,), np.float32)

    @property
    def bounded_actions(self) -> spaces.Box:
        """For algorithms that need bounds: the simulator's own if it has any, or else -1 to 1."""
        shape = self.action_space.shape
        for name in ("single_action_space", "action_space"):
            own = getattr(self.env, name, None)
            if isinstance(own, spaces.Box) and own.is_bounded():
                low = own.low.reshape(-1, *shape)[0]
                high = own.high.reshape(-1, *shape)[0]
                return spaces.Box(low.astype(np.float32), high.astype(np.float32))
        return spaces.Box(-1, 1, shape, np.float32)

    def observe(self) -> Groups:
        """The current observations of every copy."""
        observed = self.env.get_observations()
        return _groups(*observed) if isinstance(observed, tuple) else _groups(observed, {})

    def step(self, actions: Tensor) -> TensorStep:
        """Step every copy. Those whose episode ends have reset when this returns."""
        observations, rewards, dones, extras = self.env.step(actions.to(self.device))
        ended = dones.reshape(self.count) != 0
        timed_out = extras.get("time_outs")
        timed_out = torch.zeros_like(ended) if timed_out is None else timed_out.reshape(-1) != 0
        finals = extras.get("final_obs")
        finals = {} if finals is None else _groups(finals, {})
        rewards = rewards.reshape(self.count).clone()
        groups = _groups(observations, extras)
        return TensorStep(groups, rewards, ended, timed_out & ended, finals, extras)

    def seed(self, seed: int) -> None:
        """Seed torch, and the simulator if it has a `seed` method."""
        torch.manual_seed(seed)
        if callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)

    def close(self) -> None:
        """Close the simulator, once however often this is called."""
        if not self.is_closed:
            self.is_closed = True
            kinds.close(self.env)


class TensorView(BatchView):
    """For `evaluate`, `play` and `check`. `rebuild` serves one that has no `reset`."""

    def __init__(self, batch: object, name: str, rebuild: Callable[[], object]) -> None:
        self.batch = batch
        self._rebuild = rebuild
        self.simulator = TensorSimulator(batch, name)
        self.observation_space = self.simulator.observation_space
        self.action_space = self.simulator.action_space
        self.max_episode_steps = self.simulator.episode_limit
        env = self.simulator.env
        self._inner = env if hasattr(env, "render") else getattr(env, "unwrapped", env)
        self.metadata = dict(getattr(self._inner, "metadata", {"render_modes": []}))
        self._is_at_start = True

    @torch.no_grad()
    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[object, dict[str, object]]:
        """Begin an episode. A simulator with no `reset` is built anew if it is inside one."""
        super().reset(seed=seed)
        if not (self.simulator.can_reset or self._is_at_start):
            self.simulator.close()
            self.batch = self._rebuild()
            self.simulator = TensorSimulator(self.batch, self.simulator.name)
        if seed is not None:
            self.simulator.seed(seed)
        if self.simulator.can_reset:
            self.simulator.env.reset()
        self._observation = _first_row(self.simulator.observe())
        self._is_at_start = True
        return self._observation, {}

    @torch.no_grad()
    def step(self, action: object) -> tuple[object, float, bool, bool, dict[str, object]]:
        """At an episode's end this gives the final observation, as far as it is known."""
        step = self.simulator.step(torch.tensor(np.array([action], np.float32)))
        ended = bool(step.ended[0])
        timed_out = bool(step.timed_out[0])
        self._is_at_start = ended
        self._observation = self._observation | _first_row(
            step.finals if ended else step.observations
        )
        info = {k: v.item() for k, v in step.extras.items() if _is_one_number(v)}
        observation = copy.deepcopy(self._observation)
        return observation, float(step.rewards[0]), ended and not timed_out, timed_out, info

    def render(self) -> np.ndarray | None:
        """Whatever the simulator draws."""
        return self._inner.render()

    def close(self) -> None:
        """Close the simulator."""
        self.simulator.close()


def map_groups(change: Callable[[Tensor], object], groups: Groups) -> Groups:
    """The same groups, with `change` applied to each tensor."""
    return {
        name: map_groups(change, part) if isinstance(part, dict) else change(part)
        for name, part in groups.items()
    }


def _groups(observations: Tensor | Groups, extras: dict) -> Groups:
    """rsl_rl 2 returns only the policy's group, and has the others among the extras."""
    if isinstance(observations, Tensor):
        return {**extras.get("observations", {}), "policy": observations}
    return {
        name: part if isinstance(part, Tensor) else _groups(part, {})
        for name, part in observations.items()
    }


def _space_of(observed: Tensor | Groups, count: int, name: str) -> spaces.Space:
    if isinstance(observed, dict):
        return spaces.Dict({key: _space_of(part, count, name) for key, part in observed.items()})
    if observed.shape[:1] != (count,):
        problem = f"has {count} copies, but observations of the shape {tuple(observed.shape)}"
        raise UsageError(f"{name} {problem}")
    if observed.dtype == torch.uint8:
        return spaces.Box(0, 255, observed.shape[1:], np.uint8)
    dtype: type[np.floating] = np.float64 if observed.dtype == torch.float64 else np.float32
    return spaces.Box(-np.inf, np.inf, observed.shape[1:], dtype)


def _first_row(groups: Groups) -> Groups:
    return row_of(map_groups(lambda rows: rows.cpu().numpy().copy(), groups), 0)


def _is_one_number(value: object) -> bool:
    return isinstance(value, Tensor) and value.numel() == 1
