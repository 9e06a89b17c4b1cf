"""Action masks: where an environment offers one, and what it allows.

A mask here is flat and boolean, with an entry for each choice of each discrete action in turn.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.envs.spaces.nested import pick, row_of, shaped_like
from lit_dppo.envs.wrappers import BatchView, layers
from lit_dppo.errors import RunError, SettingError, UsageError

KEY = "action_mask"
FORBIDDEN_LOGIT = -1e9  # with minus infinity, the entropy would be NaN
_METHOD = "action_masks()"


class EmptyMaskError(RunError):
    """It ends the run, since a new worker would meet it again."""


class MaskReader:
    """For an environment, or for a `VectorEnv`, whose masks have a row for each copy."""

    def __init__(self, env: gym.Env | VectorEnv, name: str) -> None:
        space = getattr(env, "single_action_space", None) or env.action_space
        self._name = name
        self.actions = Actions(space)
        self._method = _method_of(env) if self.actions.choices else None

    def source(self, observation: object, info: object) -> str | None:
        """Where the mask is, in words, if there is one."""
        if _mask_in(observation) is not None:
            return f"{KEY} in the observation"
        if _mask_in(info) is not None:
            return f"{KEY} in info"
        return _METHOD if self._method else None

    def offered(self, observation: object, info: object) -> object:
        """The mask as the environment gives it."""
        for holder in (observation, info):
            if (mask := _mask_in(holder)) is not None:
                return mask
        if self._method:
            return self._method()
        raise SettingError(
            "data.action_mask",
            f"is true, but {self._name} gave no mask: it has no {_METHOD}, and no {KEY} in its "
            "info or its observation",
        )

    def read(self, observation: object, info: object) -> np.ndarray:
        """One environment's mask, flat and checked."""
        return self.flat(self.offered(observation, info))

    def flat(self, mask: object) -> np.ndarray:
        """`flat_mask`, with this environment's name in any refusal."""
        return flat_mask(mask, self.actions, f"{self._name}'s action mask")

    def allowed(self, action: object, observation: object, info: object) -> object:
        """A random trial's action, with each forbidden choice moved to the next allowed one."""
        actions = self.actions
        if not (actions.choices and self.source(observation, info)):
            return action
        try:
            mask = self.read(observation, info)
        except UsageError:  # it only has that name, or training will say what is wrong with it
            return action
        values = actions.flatten(action).astype(float)
        for column, own in zip(actions.discrete_columns, _split(mask, actions), strict=True):
            choice = int(values[column] - actions.offset[column])
            choice = (choice + int(np.roll(own, -choice).argmax())) % len(own)
            values[column] = actions.offset[column] + choice
        parts = []
        for part in actions.parts:
            value = values[part.columns].astype(part.space.dtype)
            parts.append(value.reshape(part.space.shape)[()])
        return shaped_like(actions.space, iter(parts))


def notice(name: str, source: str) -> str:
    """The line for a run that is offered a mask, and does not use it."""
    return f"{name} offers {source}, which is not applied unless you set data.action_mask to true."


def flat_mask(mask: object, actions: Actions, label: str) -> np.ndarray:
    """A checked boolean vector, from a flat mask or one in parts, as Gymnasium's `sample` takes."""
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


def mask_rows(masks: object, rows: Iterable[int]) -> list[object]:
    """Those rows of a batch of masks, which may be a tuple of rows from `VectorEnv.call`."""
    is_in_parts = any(getattr(each, "ndim", 0) > 1 for each in _nested_in(masks))
    masks = list(masks) if isinstance(masks, tuple) and not is_in_parts else masks
    return [row_of(masks, row) for row in rows]


def allows_nothing(masks: np.ndarray, actions: Actions) -> np.ndarray:
    """For each row, whether some action is left without a choice."""
    firsts = np.cumsum([0, *actions.choices[:-1]])
    return np.logical_not(np.logical_or.reduceat(masks, firsts, axis=-1).all(axis=-1))


def masked(outputs: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """An actor's outputs, with the forbidden logits lowered. The logits are the last columns."""
    outputs = outputs.copy()
    outputs[:, -masks.shape[1] :][~masks] = FORBIDDEN_LOGIT
    return outputs


def _mask_in(holder: object) -> object:
    return holder.get(KEY) if isinstance(holder, Mapping) else None


def _split(mask: np.ndarray, actions: Actions) -> list[np.ndarray]:
    return np.split(mask, np.cumsum(actions.choices[:-1], dtype=int))


def _nested_in(mask: object) -> Iterator[object]:
    """It and all its parts."""
    yield mask
    if isinstance(mask, tuple | Mapping):
        for part in mask.values() if isinstance(mask, Mapping) else mask:
            yield from _nested_in(part)


def _pieces(mask: object) -> Iterator[np.ndarray]:
    is_ragged = isinstance(mask, np.ndarray) and mask.dtype == object
    has_parts = isinstance(mask, tuple | list) or is_ragged
    if has_parts and isinstance(mask, Iterable) and not all(map(np.isscalar, mask)):
        for part in mask:
            if part is not None:  # None is a Box's
                yield from _pieces(part)
    else:
        yield np.asarray(mask).ravel()


def _method_of(env: object) -> Callable[[], object] | None:
    """The outermost `action_masks`, or None."""
    for layer in layers(env):
        if callable(method := getattr(layer, "action_masks", None)):
            return method
    if isinstance(layer, BatchView) and (of_batch := _method_of(layer.batch)):
        return lambda: mask_rows(of_batch(), [0])[0]
    if isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
        call = layer.call
        if all(call("has_wrapper_attr", "action_masks")):
            return lambda: list(call("action_masks"))
    return None
