"""The actions of a random policy and of an idle one, in the network's units."""

import numpy as np

from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.networks.numpy_actor.distributions import Generators


def random_actions(
    actions: Actions, generators: Generators, masks: np.ndarray | None = None
) -> np.ndarray:
    """A row from each generator: uniform within the bounds, and standard normal without them."""
    rows = np.array([_random_values(actions, random) for random in generators])
    if actions.choices:
        preferences = np.array([random.random(sum(actions.choices)) for random in generators])
        rows[:, actions.discrete_columns] = _choose(actions, preferences, masks)
    return rows


def idle_actions(actions: Actions, count: int, masks: np.ndarray | None = None) -> np.ndarray:
    """`count` rows of the action nearest to zero, with the first allowed of each choice."""
    values = actions.encode(np.clip(0, actions.low, actions.high))
    rows = np.tile(values, (count, 1))
    if actions.choices:
        preferences = np.zeros((count, sum(actions.choices)))
        rows[:, actions.discrete_columns] = _choose(actions, preferences, masks)
    return rows


def _random_values(actions: Actions, random: np.random.Generator) -> np.ndarray:
    uniform = random.uniform(-1, 1, actions.size)
    if actions.bounded:
        return uniform
    return np.where(actions.has_bounds, uniform, random.standard_normal(actions.size))


def _choose(actions: Actions, preferences: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """The most preferred of each discrete action's allowed choices. A tie goes to the first."""
    if masks is not None:
        preferences = np.where(masks, preferences, -1)
    parts = np.split(preferences, np.cumsum(actions.choices[:-1], dtype=int), axis=1)
    return np.column_stack([part.argmax(axis=1) for part in parts])
