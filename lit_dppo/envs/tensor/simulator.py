"""A simulator with rsl_rl's `VecEnv` interface, as Isaac Lab and mjlab offer it.

It resets by itself, in the step that ends an episode. This is imported only once there is one.
"""

import contextlib
import gc
import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from lit_dppo.envs import kinds
from lit_dppo.envs.tensor import mjlab_tasks
from lit_dppo.envs.tensor.curriculum import Curriculum
from lit_dppo.errors import UsageError

_NO_TIME_LIMIT = 10**6  # steps. Configs for demonstrations write a huge limit where they mean none.
_SPACES = ("single_action_space", "action_space")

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
    """One interface over the versions of `VecEnv`. A step never waits for the device, or leaves it.

    Attributes:
        env: The user's object, in which every method but `get_observations` and `step` is optional.
        core: What that wraps.
        is_at_start: The copies whose episode has just begun.
    """

    def __init__(self, env: Any, name: str) -> None:
        self.env = env
        self.core = getattr(env, "unwrapped", env)
        self.name = name
        self.count: int = env.num_envs
        observations = self.observe()
        self.observation_space = _space_of(observations, self.count, name)
        self.action_space = _action_space(env)
        self.device = torch.device(getattr(env, "device", None) or _device_of(observations))
        limit = getattr(env, "max_episode_length", None)
        longest = float(torch.as_tensor(limit).max()) if limit is not None else 0
        self.episode_limit = int(np.ceil(longest)) if 0 < longest < _NO_TIME_LIMIT else None
        self.curriculum = Curriculum(self.core)
        self.is_at_start = torch.ones(self.count, dtype=torch.bool, device=self.device)
        self.is_closed = False
        self.can_reset = callable(getattr(env, "reset", None))
        self.can_save = all(hasattr(env, name) for name in ("state_dict", "load_state_dict"))
        self.can_stagger = torch.is_tensor(getattr(env, "episode_length_buf", None))
        self.is_mjlab = mjlab_tasks.is_mjlab(self.core)

    @property
    def bounded_actions(self) -> spaces.Box:
        """For algorithms that span their bounds: those of its Gymnasium space, or else -1 to 1.

        `clip_actions` is often 100, and only a safeguard.
        """
        size = self.env.num_actions
        for name in _SPACES:
            own = getattr(self.env, name, None)
            if isinstance(own, spaces.Box) and own.is_bounded():
                low, high = (np.resize(end, size).astype(np.float32) for end in (own.low, own.high))
                return spaces.Box(low, high)
        limits = self.action_space
        return spaces.Box(limits.low.clip(min=-1), limits.high.clip(max=1))

    def groups_of(self, *readers: str) -> list[str] | None:
        """Those that its `obs_groups` lists for the first of these readers, as in rsl_rl."""
        declared = getattr(self.env, "obs_groups", None)
        if not isinstance(declared, Mapping):
            return None
        return next((list(declared[reader]) for reader in readers if reader in declared), None)

    def export_metadata(self) -> dict[str, object]:
        """What a robot's controller needs beside the policy."""
        if callable(own := getattr(self.env, "export_metadata", None)):
            return own()
        return mjlab_tasks.export_metadata(self.core) if self.is_mjlab else {}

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
        self.is_at_start = ended
        return TensorStep(groups, rewards, ended, timed_out & ended, finals, extras)

    def seed(self, seed: int) -> None:
        """Seed torch, and the simulator if it has a `seed` method."""
        torch.manual_seed(seed)
        if callable(getattr(self.env, "seed", None)):
            with contextlib.redirect_stdout(io.StringIO()):  # mjlab announces each seed
                self.env.seed(seed)

    def reset(self) -> None:
        """Begin an episode in every copy, if it has a `reset`. Its curriculum stays as it is."""
        if self.can_reset:
            with self.curriculum.held():
                self.env.reset()
            self.is_at_start = torch.ones_like(self.is_at_start)

    def stagger(self) -> None:
        """Put each copy's clock forward at random, so that time limits do not come all at once."""
        clocks = self.env.episode_length_buf
        limits = torch.as_tensor(self.env.max_episode_length).to(clocks.device)
        clocks.copy_(torch.rand(clocks.shape, device=clocks.device) * limits)
        self.is_at_start = (clocks == 0).reshape(self.count)

    def close(self) -> None:
        """Close the simulator, once however often this is called."""
        if not self.is_closed:
            self.is_closed = True
            kinds.close(self.env)

    def discard(self) -> None:
        """Close one that has failed, and free its memory for the next."""
        with contextlib.suppress(Exception):  # a broken simulator may fail to close, too
            self.close()
        self.env = self.core = None
        self.curriculum = Curriculum(None)
        gc.collect()


def usual_device() -> str:
    """For a simulator that is built outside a training run."""
    return "cuda:0" if torch.cuda.is_available() else "cpu"


def _action_space(env: Any) -> spaces.Box:
    """Within any limits that it has. mjlab's `Box` is a class of its own, with numbers for them."""
    size = env.num_actions
    limit: Any = getattr(env, "clip_actions", None)
    high = np.full(size, limit if type(limit) in (int, float) else np.inf, np.float32)
    low = -high
    for name in _SPACES:
        own: Any = getattr(env, name, None)
        if hasattr(own, "low") and hasattr(own, "high"):
            low = np.maximum(low, np.resize(own.low, size), dtype=np.float32)
            high = np.minimum(high, np.resize(own.high, size), dtype=np.float32)
            break
    return spaces.Box(low, high)


def _device_of(groups: Groups) -> torch.device:
    first = next(iter(groups.values()))
    return _device_of(first) if isinstance(first, dict) else first.device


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
