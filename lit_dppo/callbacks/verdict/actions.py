"""Measures how a policy uses its actions, on observations of its last rollout."""

import dataclasses

import numpy as np
import torch
from gymnasium import spaces

from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.numpy_actor.actor import can_act
from lit_dppo.rollout.acting import ActingPolicy
from lit_dppo.rollout.baselines import idle_actions
from lit_dppo.rollout.messages import Snapshot
from lit_dppo.rollout.tensor import records
from lit_dppo.rollout.tensor.segment import TensorSegment

_ROWS = 256


@dataclasses.dataclass(frozen=True)
class ActionUse:
    """All but the first are of the likeliest actions, and are zero unless some have bounds.

    Attributes:
        exploration: How far training's actions are from the likeliest, where the bounds are -1
            and 1. For discrete actions, how often they differ.
        at_bounds: The share of actions that are at a bound.
        low: The lower bound of the widest action.
        high: Its upper bound.
        reach: The share of that range that it uses, around doing nothing.
        is_one_box: Whether the action space is a single Box.
    """

    exploration: float
    at_bounds: float = 0.0
    low: float = 0.0
    high: float = 0.0
    reach: float = 0.0
    is_one_box: bool = False

    @property
    def half_range(self) -> float:
        """Half the distance between the widest bounds."""
        return (self.high - self.low) / 2


def action_use(architecture: Architecture, snapshot: Snapshot, segment: TensorSegment) -> ActionUse:
    """Of that policy, on a sample of the segment's steps."""
    # A recurrent state is recorded only before every `sequence_length`-th step.
    stride = segment.sequence_length if architecture.recurrent else 1
    steps = np.argwhere(segment.valid[::stride])
    random = np.random.default_rng(0)
    times, columns = random.choice(steps, _ROWS).T
    places = torch.tensor(np.array([times, columns])).to(segment.device)
    sample = records.rows_of(segment.observations, (places[0] * stride, places[1]))
    states = np.zeros((_ROWS, 0), np.float32)
    if architecture.recurrent:
        states = segment.states[places[0], places[1]].cpu().numpy()
    policy = ActingPolicy(architecture, can_act(architecture))
    policy.load(snapshot)
    outputs, _ = policy(records.to_numpy(sample, architecture.observations), states)
    explored = policy.explore(outputs, [random] * _ROWS, np.array(segment.envs)[columns])
    return _measure(architecture.actions, policy.actor.mean(outputs), explored)


def _measure(actions: Actions, likeliest: np.ndarray, explored: np.ndarray) -> ActionUse:
    distances = np.abs(explored - likeliest)
    exploration = float(np.minimum(distances, 1).mean())
    bounded = [i for i in actions.continuous_columns if actions.has_bounds[i]]
    if not bounded:
        return ActionUse(exploration)
    widest = max(bounded, key=lambda column: actions.scale[column])
    used = np.abs(likeliest.clip(-1, 1) - idle_actions(actions, 1))[:, widest]
    return ActionUse(
        exploration,
        at_bounds=float((np.abs(likeliest[:, bounded]) > 0.98).mean()),
        low=float(actions.low[widest]),
        high=float(actions.high[widest]),
        reach=min(1.0, float(np.quantile(used, 0.95))),
        is_one_box=isinstance(actions.space, spaces.Box),
    )
