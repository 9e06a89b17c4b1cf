"""A rollout's steps as `extra_rewards` gets them, and its answer as the buffers take it."""

import functools
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from lit_dppo.data.buffer import Rollout
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.errors import RunError, UsageError
from lit_dppo.rollout.filter import Filter
from lit_dppo.rollout.tensor.inputs import Inputs, Normalizer


class _Info(dict[str, Tensor]):
    def __missing__(self, key: str) -> Tensor:
        raise UsageError(f"extra_rewards reads info[{key!r}], so add {key} to data.info_keys")


class Transitions:
    """The steps of one rollout on this rank, one per row, on the model's device.

    Attributes:
        observations: Flat and normalised, as in a minibatch.
        actions: In the network's units, where the bounds are -1 and 1.
        next_observations: Those that followed. At an episode's end, its final observation.
        rewards: The environment's, after any `data.reward_scale` and clipping.
        terminated: Whether the step reached a terminal state.
        truncated: Whether a time limit ended the episode there.
        info: Each key of `data.info_keys`. A step whose `info` lacks the key has 0.
        raw_observations: As in a minibatch: by group, and not normalised.
        raw_next_observations: The same for `next_observations`.
    """

    def __init__(self, rollout: Rollout, layout: Observations, filter: Filter) -> None:
        segment = rollout.segment

        def rows(per_step: Tensor) -> Tensor:
            """A copy, which the hook may change."""
            return rollout.for_networks(segment.valid_rows(per_step)).clone()

        before = {}
        after = {}
        for name, values in segment.observations.items():
            following = segment.following(values, segment.final_observations[name])
            before[name] = segment.valid_rows(values)
            after[name] = segment.valid_rows(following)
        normalizer = Normalizer(layout, filter, segment.device)
        self._before = Inputs(before, normalizer, rollout.device)
        self._after = Inputs(after, normalizer, rollout.device)
        self.actions = rows(segment.actions)
        self.rewards = rows(rollout.rewards()[0])
        self.terminated = rows(segment.terminated)
        self.truncated = rows(segment.truncated)
        self.info: Mapping[str, Tensor] = _Info(
            {key: rows(values) for key, values in segment.step_info.items()}
        )

    # These are made on first use, because pictures take four times the memory as floats.

    @functools.cached_property
    def observations(self) -> Tensor:
        """Flat and normalised."""
        return self._before.at()

    @functools.cached_property
    def next_observations(self) -> Tensor:
        """Flat and normalised."""
        return self._after.at()

    @functools.cached_property
    def raw_observations(self) -> dict[str, Tensor]:
        """By group."""
        return self._before.raw()

    @functools.cached_property
    def raw_next_observations(self) -> dict[str, Tensor]:
        """By group."""
        return self._after.raw()


def extra_rewards_of(
    hook: Callable[[Transitions], Tensor], rollout: Rollout, layout: Observations, filter: Filter
) -> Tensor:
    """What the hook gives, checked, in the shape (time, environment)."""
    segment = rollout.segment
    steps = int(segment.valid.sum())
    given = hook(Transitions(rollout, layout, filter))
    shape = tuple(given.shape) if isinstance(given, Tensor | np.ndarray) else None
    if shape not in ((steps,), (steps, 1)):
        found = f"{given!r:.40}" if shape is None else f"the shape {shape}"
        raise RunError(
            f"extra_rewards must return one number for each of the {steps} steps, as a tensor of "
            f"shape ({steps},), and it returned {found}"
        )
    rows = torch.as_tensor(given).detach().float().to(segment.device).flatten()
    if not (is_finite := rows.isfinite()).all():
        raise RunError(f"extra_rewards returned {rows[~is_finite][0].item()}")
    rewards = rows.new_zeros(segment.valid.shape)
    rewards[segment.is_valid] = rows
    return rewards
