"""A trained policy, ready to act."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from lit_dppo.checkpoint.format import PathLike
from lit_dppo.deploy.model import LoadedModel
from lit_dppo.envs.spaces.masks import KEY, allows_nothing, flat_mask, mask_rows, masked
from lit_dppo.envs.spaces.observations import MASK
from lit_dppo.envs.vector.view import row_of


class Policy:
    """Takes raw observations, and gives valid actions. Get one from `lit_dppo.load`.

    Attributes:
        observation_space: The space that it was trained on, after any wrappers.
        action_space: The space that its actions lie in.
    """

    def __init__(self, model: LoadedModel) -> None:
        self._model = model
        self._architecture = model.architecture
        self._acting = model.acting
        self._random = np.random.default_rng()
        self.observation_space = model.architecture.observations.space
        self.action_space = model.architecture.actions.space
        self.reset()

    def reset(self, rows: Sequence[int] | Sequence[bool] | np.ndarray | None = None) -> None:
        """Clear the recurrent state. Call it whenever an episode begins.

        Args:
            rows: Clear only these rows of `act_batch`, given as indices or as a boolean mask
                such as `terminated | truncated`.
        """
        if rows is None:
            self._state = self._zero_states(1)
            self._batch_states: np.ndarray | None = None
        elif self._batch_states is not None and len(rows):
            self._batch_states[np.asarray(rows)] = 0

    def act(self, observation: object, deterministic: bool = True, mask: object = None) -> Any:
        """The action for one observation. It advances the recurrent state.

        Args:
            observation: As the environment gives it. Entries of a Dict that only the critic
                reads may be left out.
            deterministic: Take the distribution's mean, and not a sample.
            mask: Which discrete actions are allowed, as the environment gives it. A policy
                trained with `data.action_mask` needs one, here or as the observation's
                `action_mask`.
        """
        masks = None if mask is None else [mask]
        actions, self._state = self._act([observation], self._state, deterministic, masks)
        return row_of(actions, 0)

    def act_batch(
        self, observations: Iterable[object], deterministic: bool = True, mask: object = None
    ) -> Any:
        """One action per row. Each row has a recurrent state of its own, apart from `act`'s.

        Args:
            observations: A list of observations, or a batch as a Gymnasium vector environment
                gives it: an array, or a dict or tuple of arrays, with the rows first.
            deterministic: Take the distribution's mean, and not a sample.
            mask: As in `act`, with a row for each observation.

        Returns:
            An array with the rows first, or for Dict and Tuple actions, such an array per part.

        Raises:
            ValueError: If a recurrent policy's number of rows changes without a `reset`.
        """
        rows = _rows(self.observation_space, observations)
        states = self._batch_states
        if states is None:
            states = self._zero_states(len(rows))
        if len(states) != len(rows):
            problem = f"had {len(states)} rows, and now has {len(rows)}"
            raise ValueError(f"the batch {problem}. Call reset() to begin new episodes.")
        masks = None if mask is None else mask_rows(mask, range(len(rows)))
        actions, states = self._act(rows, states, deterministic, masks)
        self._batch_states = states if self._architecture.recurrent else None
        return actions

    def value(self, observation: object) -> float:
        """The expected discounted return of one observation, in reward units after any shaping.

        It leaves the recurrent state alone, so call it before `act` on the same observation.
        SAC's includes its entropy bonus.
        """
        records = self._encode([observation], None)
        inputs = self._architecture.observations.inputs(records, self._model.snapshot.filter)
        return self._model.value(inputs, self._state)

    def _zero_states(self, count: int) -> np.ndarray:
        return np.zeros((count, self._architecture.state_size), np.float32)

    def _act(
        self,
        rows: Sequence[object],
        states: np.ndarray,
        deterministic: bool,
        masks: Sequence[object] | None,
    ) -> tuple[object, np.ndarray]:
        outputs, states = self._acting(self._encode(rows, self._architecture.actor_keys), states)
        if masks is not None or self._architecture.masked:
            outputs = masked(outputs, self._flat_masks(rows, masks))
        if deterministic:
            actions = self._acting.actor.mean(outputs)
        else:
            generators = [self._random] * len(rows)
            envs = np.zeros(len(rows), int)
            actions = self._acting.explore(outputs, generators, envs)
        return self._architecture.actions.decode(actions), states

    def _flat_masks(self, rows: Sequence[object], masks: Sequence[object] | None) -> np.ndarray:
        actions = self._architecture.actions
        if not actions.choices:
            raise ValueError(f"a mask needs discrete actions, and these are {actions.space}")
        if masks is None:
            masks = [row[KEY] for row in rows if isinstance(row, Mapping) and KEY in row]
            if len(masks) < len(rows):
                raise ValueError("this policy has learnt with data.action_mask, so pass mask=")
        flat = np.array([flat_mask(mask, actions, "the mask") for mask in masks])
        if allows_nothing(flat, actions).any():
            raise ValueError("the mask allows nothing")
        return flat

    def _encode(self, rows: Sequence[object], keys: list[str] | None) -> np.ndarray:
        """Entries of a Dict that are not among `keys` may be missing: they get random values."""
        space = self.observation_space
        layout = self._architecture.observations
        try:
            if keys and isinstance(space, spaces.Dict):
                unread = {key: part.sample() for key, part in space.items() if key not in keys}
                rows = [{**row, **unread} if isinstance(row, Mapping) else row for row in rows]
            records = layout.encode(rows)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise ValueError(f"expected one observation from {space}: {error}") from error
        if layout.mask_size:
            records[MASK] = True  # `_act` applies the real mask to the outputs
        finite = np.isfinite(layout.vectors(records)).all(axis=0)
        if not finite.all():
            raise ValueError(f"{layout.label(int(np.argmin(finite)))} is not finite")
        return records


def _rows(space: spaces.Space, batch: Iterable[object]) -> list[object]:
    """The observations in a list, or in a batch from a vector environment."""
    if isinstance(space, spaces.Dict) and isinstance(batch, Mapping):
        columns = {key: _rows(part, batch[key]) for key, part in space.items() if key in batch}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if isinstance(space, spaces.Tuple) and isinstance(batch, tuple):
        return list(zip(*map(_rows, space, batch), strict=True))
    return list(batch)


def load(run: PathLike) -> Policy:
    """The policy of a run. Its environment is not needed, and is not built.

    Args:
        run: A checkpoint, or a run folder, which means its solved, else best, else last one.

    Raises:
        ValueError: If there is no such checkpoint, or it is damaged.
    """
    return Policy(LoadedModel.read(run))
