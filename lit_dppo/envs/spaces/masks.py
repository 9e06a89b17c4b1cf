"""Action masks: where an environment offers one, and what it allows.

A mask here is flat and boolean, with an entry for each choice of each discrete action in turn.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.envs.spaces.nested import pick, shaped_like
from lit_dppo.envs.vectors import row_of
from lit_dppo.envs.wrappers import BatchView, layers
from lit_dppo.errors import RunError, SettingError, UsageError

KEY = "action_mask"
FORBIDDEN_LOGIT = -1e9  # with minus infinity, the entropy would be NaN
_METHOD = "action_masks()"


class EmptyMaskError(RunError):
    """It ends the run, since a new worker would meet it again."""


class MaskReader:
    """For an environment, or for a `VectorEnv`, whose masks have a row for each copy."""

    def __init__(self, env: Any, name: str) -> None:
        space = getattr(env, "single_action_space", None) or env.action_space
        self._name, self.actions = name, Actions(space)
        self._method: Any = _method_of(env) if self.actions.choices else None

    def source(self, observation: Any, info: Any) -> str | None:
        """Where the mask is, if there is one."""
        for place, holder in (("the observation", observation), ("info", info)):
            if isinstance(holder, Mapping) and holder.get(KEY) is not None:
                return f"{KEY} in {place}"
        return _METHOD if self._method else None

    def offered(self, observation: Any, info: Any) -> Any:
        """As the environment gives it."""
        if (source := self.source(observation, info)) is None:
            raise SettingError(
                "data.action_mask",
                f"is true, but {self._name} gave no mask: it has no {_METHOD}, and no {KEY} in its "
                "info or its observation",
            )
        if source == _METHOD:
            return self._method()
        return info[KEY] if source.endswith("info") else observation[KEY]

    def read(self, observation: Any, info: Any) -> np.ndarray:
        return self.flat(self.offered(observation, info))

    def flat(self, mask: Any) -> np.ndarray:
        return flat_mask(mask, self.actions, f"{self._name}'s action mask")

    def allowed(self, action: Any, observation: Any, info: Any) -> Any:
        """For trials with random actions: that one, with each forbidden choice moved on."""
        if not (self.actions.choices and self.source(observation, info)):
            return action
        try:
            mask = self.read(observation, info)
        except UsageError:  # it only has that name, or training will say what is wrong with it
            return action
        values, actions = self.actions.flatten(action).astype(float), self.actions
        for column, own in zip(actions.discrete_columns, _split(mask, actions), strict=True):
            choice = int(values[column] - actions.offset[column])
            choice = (choice + int(np.roll(own, -choice).argmax())) % len(own)
            values[column] = actions.offset[column] + choice
        parts = (
            values[p.columns].astype(p.space.dtype).reshape(p.space.shape) for p in actions.parts
        )
        return shaped_like(actions.space, (part[()] for part in parts))


def notice(name: str, source: str) -> str:
    return f"{name} offers {source}, which is not applied unless you set data.action_mask to true."


def flat_mask(mask: Any, actions: Actions, label: str) -> np.ndarray:
    """From a flat one, or from one in parts, as Gymnasium's `sample` takes it."""
    try:
        if any(isinstance(each, Mapping) for each in _nested_in(mask)):
            mask = [pick(mask, part.path) for part in actions.parts if part.choices]
        flat = np.concatenate(list(_pieces(mask)))
    except (KeyError, IndexError, TypeError, ValueError):
        raise UsageError(f"{label} does not fit {actions.space}: {mask!r:.80}") from None
    if len(flat) != sum(actions.choices):
        wanted = f"{actions.space} has {sum(actions.choices)} choices"
        raise UsageError(f"{label} has {len(flat)} entries, but {wanted}")
    if flat.dtype != bool and not ((flat == 0) | (flat == 1)).all():
        raise UsageError(f"{label} must hold only 0 and 1, or booleans; got {mask!r:.80}")
    return flat.astype(bool)


def mask_rows(masks: Any, rows: Iterable[int]) -> list[Any]:
    """A tuple has a mask for each row, as `VectorEnv.call` gives it, or else is in parts."""
    is_in_parts = any(getattr(each, "ndim", 0) > 1 for each in _nested_in(masks))
    masks = list(masks) if isinstance(masks, tuple) and not is_in_parts else masks
    return [row_of(masks, row) for row in rows]


def allows_nothing(masks: np.ndarray, actions: Actions) -> Any:
    """For each row, whether some action is left without a choice."""
    firsts = np.cumsum([0, *actions.choices[:-1]])
    return ~np.logical_or.reduceat(masks, firsts, axis=-1).all(axis=-1)


def masked(outputs: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """An actor's outputs, whose last ones are the logits."""
    outputs = outputs.copy()
    outputs[:, -masks.shape[1] :][~masks] = FORBIDDEN_LOGIT
    return outputs


def _split(mask: np.ndarray, actions: Actions) -> list[np.ndarray]:
    return np.split(mask, np.cumsum(actions.choices[:-1], dtype=int))


def _nested_in(mask: Any) -> Iterator[Any]:
    """It and all its parts."""
    yield mask
    if isinstance(mask, tuple | Mapping):
        for part in mask.values() if isinstance(mask, Mapping) else mask:
            yield from _nested_in(part)


def _pieces(mask: Any) -> Iterator[np.ndarray]:
    is_sequence = isinstance(mask, tuple | list) or getattr(mask, "dtype", None) == np.dtype(object)
    if is_sequence and not all(map(np.isscalar, mask)):
        for part in mask:
            yield from _pieces(part) if part is not None else ()  # None is a Box's
    else:
        yield np.ravel(mask)


def _method_of(env: Any) -> Any:
    """The outermost `action_masks`, or None."""
    for layer in layers(env):
        if callable(method := getattr(layer, "action_masks", None)):
            return method
    if isinstance(layer, BatchView) and (of_batch := _method_of(layer.batch)):
        return lambda: mask_rows(of_batch(), [0])[0]
    is_gymnasiums = isinstance(layer, SyncVectorEnv | AsyncVectorEnv)
    if is_gymnasiums and all(layer.call("has_wrapper_attr", "action_masks")):
        return lambda: list(layer.call("action_masks"))
    return None
