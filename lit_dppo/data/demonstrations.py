"""Demonstrations, checked against a run's spaces and laid out as its rollouts are."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from lit_dppo.data.demo_sources import DemoSource
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.envs.spaces.nested import Path, have_same_bounds, label_of, parts_of, pick
from lit_dppo.envs.spaces.observations import MASK, Observations
from lit_dppo.errors import SettingError
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.filter import Moments
from lit_dppo.rollout.tensor import records
from lit_dppo.rollout.tensor.moments import moments_of
from lit_dppo.rollout.tensor.records import Records

_KEYS = ("observations", "actions", "rewards", "terminations", "truncations")
_ROUNDING = 1e-6  # an action that was stored as float32 may lie this far beyond a bound


class _Misfit(Exception):
    def __init__(self, step: int, problem: str) -> None:
        super().__init__(f"step {step}: {problem}")


@dataclasses.dataclass(frozen=True)
class Demonstrations:
    """The steps of all episodes, one after another, on the CPU.

    Attributes:
        actions: In the network's units.
        final_observations: What followed each episode's last step.
        lengths: Of the episodes.
    """

    observations: Records
    actions: Tensor
    rewards: Tensor
    terminated: Tensor
    final_observations: Records
    lengths: list[int]

    @classmethod
    def checked(cls, source: DemoSource, architecture: Architecture) -> "Demonstrations":
        """Refuses what does not fit, naming the episode and the step. Both count from 0."""
        if not source.episodes:
            raise SettingError("data.demos", "holds no episodes")
        episodes = []
        for number, episode in enumerate(source.episodes):
            try:
                episodes.append(_checked_episode(episode, architecture))
            except _Misfit as misfit:
                raise SettingError(
                    "data.demos", f"does not fit: episode {number}, {misfit}"
                ) from None
        _require_same_bounds(
            "observations", source.observation_space, architecture.observations.space
        )
        if architecture.scales_actions:  # otherwise its bounds are only a safeguard
            _require_same_bounds("actions", source.action_space, architecture.actions.space)
        observations, *columns = zip(*episodes, strict=True)
        actions, rewards, terminated = (torch.tensor(np.concatenate(each)) for each in columns)
        return cls(
            records.from_numpy(np.concatenate([rows[:-1] for rows in observations])),
            actions.float(),
            rewards,
            terminated,
            records.from_numpy(np.concatenate([rows[-1:] for rows in observations])),
            [len(rows) - 1 for rows in observations],
        )

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def mean_return(self) -> float:
        """Of the episodes' raw rewards."""
        return self.rewards.sum().item() / len(self.lengths)

    def moments(self, layout: Observations) -> Moments:
        """Of the observations, for observation normalisation."""
        return moments_of(records.vectors_of(self.observations, layout))


def _checked_episode(episode: object, architecture: Architecture) -> tuple[np.ndarray, ...]:
    """Its observations, with the final one, and its actions, rewards and terminations."""
    fields = episode if isinstance(episode, Mapping) else getattr(episode, "__dict__", {})
    if missing := [key for key in _KEYS if key not in fields]:
        raise _Misfit(0, f"an episode must be a dict, and this one has no {', '.join(missing)}")
    steps = len(_rows(fields["rewards"], "rewards"))
    if not steps:
        raise _Misfit(0, "the episode is empty")
    rewards, terminated, truncated = (_numbers(fields[key], key, steps, ()) for key in _KEYS[2:])
    _refuse_where((terminated + truncated)[:-1] != 0, "the episode ends, and yet goes on")
    observations = _observations(fields["observations"], steps + 1, architecture.observations)
    actions = _actions(fields["actions"], steps, architecture.actions)
    return observations, actions, rewards, terminated != 0


def _observations(given: object, count: int, layout: Observations) -> np.ndarray:
    rows = np.empty(count, layout.dtype)
    given = _by_step(given, layout.space)
    first = given[0] if isinstance(given, list) and given else given
    if isinstance(first, Mapping) and isinstance(layout.space, spaces.Dict):
        for key in first.keys() - layout.space.keys():
            raise _Misfit(0, f"{label_of((key,))} is not in the environment's observations")
    for group in layout.groups:
        values = _part(given, group.path, group.label)
        if not isinstance(group.space, spaces.Text):
            values = _numbers(values, group.label, count, group.space.shape or ())
        if not isinstance(group.space, spaces.Box) or group.is_scaled:
            values = _members(values, group.space, group.label)
        if not isinstance(group.space, spaces.Box):
            values = [group.flatten(value) for value in values]
        rows[group.name] = values
    if layout.mask_size:  # an action that was taken was allowed
        rows[MASK] = True
    return rows


def _actions(given: object, count: int, actions: Actions) -> np.ndarray:
    given = _by_step(given, actions.space)
    columns = []
    for part in actions.parts:
        values = _numbers(_part(given, part.path, part.name), part.name, count, part.space.shape)
        if part.is_integer:
            _refuse_where(values != values.round(), f"{part.name} is not a whole number")
        columns.append(values.reshape(count, -1).astype(float))
    flat = np.hstack(columns)
    inside = flat.clip(actions.low, actions.high)
    for step, column in np.argwhere(~np.isclose(flat, inside, rtol=_ROUNDING, atol=_ROUNDING)):
        bounds = f"{actions.low[column]:g} to {actions.high[column]:g}"
        raise _Misfit(step, f"action[{column}] is {flat[step, column]:g}, out of bounds ({bounds})")
    return actions.encode(inside)


def _by_step(given: object, space: spaces.Space) -> object:
    """A list, where it has an item for each step. A Tuple space's tuple has one for each part."""
    is_objects = isinstance(given, np.ndarray) and given.dtype == object and given.ndim
    is_steps = isinstance(given, tuple) and not isinstance(space, spaces.Tuple)
    return list(given) if is_objects or is_steps else given  # type: ignore[call-overload]


def _part(given: Any, path: Path, label: str) -> Any:
    """`given` is a list with an item for each step, or has an array for each part, as in Minari."""
    if not isinstance(given, list):
        return _picked(given, path, label, 0)
    return [_picked(item, path, label, step) for step, item in enumerate(given)]


def _picked(whole: object, path: Path, label: str, step: int) -> object:
    try:
        return pick(whole, path)
    except (KeyError, IndexError, TypeError):
        raise _Misfit(step, f"{label} is missing") from None


def _numbers(values: Any, label: str, count: int, shape: Sequence[int] | None) -> np.ndarray:
    """An array of `count` finite rows of that shape. Axes of length 1 do not matter."""
    given = _rows(values, label)
    if len(given) != count:
        raise _Misfit(min(len(given), count), f"{label} has {len(given)} rows, not {count}")
    wanted = tuple(shape or ())
    if isinstance(given, np.ndarray):
        _row(given[0], label, 0, wanted)
        rows = given.reshape(count, *wanted)
    else:
        rows = np.array([_row(row, label, step, wanted) for step, row in enumerate(given)])
    _refuse_where(~np.isfinite(rows), f"{label} is NaN or infinite")
    return rows if wanted else rows.astype(float)


def _rows(values: Any, label: str) -> np.ndarray | list[object]:
    if isinstance(values, list | tuple):
        return list(values)
    rows = _as_array(values)
    if not rows.ndim:
        raise _Misfit(0, f"{label} must be an array with a row for each step")
    return list(rows) if rows.dtype == object else rows


def _row(value: object, label: str, step: int, shape: tuple[int, ...]) -> np.ndarray:
    try:
        row = _as_array(value)
    except ValueError:  # its entries have unequal shapes
        row = np.array(None)
    if row.dtype.kind not in "biuf":
        raise _Misfit(step, f"{label} is {value!r:.60}, where numbers are needed")
    if row.squeeze().shape != tuple(size for size in shape if size != 1):
        raise _Misfit(step, f"{label} has the shape {row.shape}, not {shape}")
    return row.reshape(shape)


def _as_array(value: object) -> np.ndarray:
    return value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)


def _members(values: Any, space: spaces.Space, label: str) -> Any:
    """In the space's own type, for parts that hold only certain values."""
    typed = values if isinstance(space, spaces.Text) else values.astype(space.dtype)
    for step, (value, given) in enumerate(zip(typed, values, strict=True)):
        if not (space.contains(value) and np.array_equal(value, given)):
            raise _Misfit(step, f"{label} has values that are not in {space}")
    return typed


def _refuse_where(is_bad: np.ndarray, problem: str) -> None:
    if is_bad.any():
        raise _Misfit(np.argwhere(is_bad)[0, 0], problem)


def _require_same_bounds(kind: str, theirs: spaces.Space | None, ours: spaces.Space) -> None:
    """Within other bounds, the same numbers most likely mean something else."""
    if theirs is None:
        return
    declared = dict(parts_of(theirs))
    for path, part in parts_of(ours):
        if not (path in declared and have_same_bounds(declared[path], part)):
            problem = f"from episode 0, step 0 on, its {kind} are {theirs}, not {ours}"
            raise SettingError("data.demos", f"does not fit: {problem}")
