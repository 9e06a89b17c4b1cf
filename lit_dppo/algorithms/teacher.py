"""DAgger (Ross et al. 2011): the student acts, and a teacher says what it would have done."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_dppo.algorithms.agent import Agent
from lit_dppo.algorithms.imitation import Imitation
from lit_dppo.data.buffer import Rollout
from lit_dppo.data.on_policy import Batch
from lit_dppo.deploy.model import LoadedModel
from lit_dppo.envs.spaces.observations import MASK, Group
from lit_dppo.errors import SettingError
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.tensor.inputs import Inputs, Normalizer


class Teacher(Imitation):
    """It reads each rollout through its own groups, observation normalisation and memory."""

    def __init__(self, agent: Agent, model: LoadedModel, num_envs: int) -> None:
        super().__init__(agent)
        self._model = model
        theirs = model.architecture
        ours = agent.architecture
        self._sources = {group.name: _source(group, ours) for group in theirs.read_by("actor")}
        _require_same_actions(theirs, ours)
        self._states = torch.zeros(num_envs, theirs.state_size)  # of every rank's copies

    @torch.no_grad()
    def begin(self, rollout: Rollout) -> dict[str, Tensor]:
        """Labels each step with the teacher's deterministic action, in the student's units."""
        actor = self._model.actor.to(rollout.device)
        masks = rollout.segment.observations.get(MASK)
        states = (
            self._states[rollout.segment.envs] * torch.tensor(rollout.segment.continued)[:, None]
        )
        states = states.to(rollout.device)
        pieces = []
        for envs, observations in self._inputs(rollout).pieces():
            allowed = None if masks is None else masks[:, envs].to(rollout.device)
            if actor.memory is None:
                actions, _ = actor(observations, None, allowed)
            else:
                actions, states[envs] = self._unroll(
                    rollout, envs, observations, states[envs], allowed
                )
            pieces.append(actions)
        if actor.memory is not None:
            [self._states] = rollout.ranks.concatenate([states.cpu()], dim=0)
        return {"teacher_actions": self._in_students_units(torch.cat(pieces, dim=1).float())}

    def _unroll(
        self,
        rollout: Rollout,
        envs: slice,
        observations: Tensor,
        state: Tensor,
        masks: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Its actions in those copies, step by step, and its memory after the last."""
        segment = rollout.segment
        goes_on = ~(segment.terminated | segment.truncated) & segment.is_valid
        goes_on = goes_on[:, envs, None].to(rollout.device)
        steps = []
        for time, row in enumerate(observations):
            actions, state = self._model.actor(row, state, None if masks is None else masks[time])
            state = state * goes_on[time]
            steps.append(actions)
        return torch.stack(steps), state

    def loss(self, batch: Batch) -> Tensor:
        """The student's own steps, with the teacher's actions."""
        assert batch.teacher_actions is not None
        return self.cloning_loss(batch, batch.teacher_actions, copies_noise=False)

    def state_dict(self) -> dict[str, Any]:
        """The teacher's memory of the episodes under way."""
        return {"teacher_states": self._states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """With another teacher or other copies, it starts with none."""
        if "teacher_states" in state and state["teacher_states"].shape == self._states.shape:
            self._states = state["teacher_states"].cpu()

    def _inputs(self, rollout: Rollout) -> Inputs:
        """Groups that its actor does not read need not exist, and are zeros."""
        segment = rollout.segment
        layout = self._model.architecture.observations
        groups = {}
        for group in layout.groups:
            shape = (*segment.valid.shape, *group.shape)
            if source := self._sources.get(group.name):
                groups[group.name] = segment.observations[source.name].reshape(shape)
            else:
                groups[group.name] = segment.terminated.new_zeros(()).expand(shape)
        if layout.mask_size:
            groups[MASK] = segment.observations[MASK]
        normalizer = Normalizer(layout, self._model.snapshot.filter, segment.device)
        return Inputs(groups, normalizer, rollout.device)

    def _in_students_units(self, outputs: Tensor) -> Tensor:
        theirs = self._model.architecture.actions
        ours = self.agent.architecture.actions
        limits = np.clip([theirs.low, theirs.high], ours.low, ours.high)
        points = ours.encode(np.vstack([theirs.offset, theirs.offset + theirs.scale, limits]))
        zero, one, low, high = torch.tensor(points).float().to(outputs.device)
        return (zero + (one - zero) * outputs).clamp(low, high)


def _source(wanted: Group, ours: Architecture) -> Group:
    """The group of that name. A whole observation may also have become one part of a Dict."""
    alike = [group for group in ours.observations.groups if group.outline == wanted.outline]
    if named := [group for group in alike if group.path == wanted.path]:
        return named[0]
    if len(alike) == 1 and not (wanted.path and alike[0].path):
        return alike[0]
    observed = ", ".join(f"{group.label} ({group.outline})" for group in ours.observations.groups)
    problem = f"reads {wanted.label} ({wanted.outline}), but this environment gives {observed}"
    raise SettingError("data.teacher", problem)


def _require_same_actions(theirs: Architecture, ours: Architecture) -> None:
    """A tensor simulator's bounds depend on the algorithm, and so may differ."""
    is_same_shape = not theirs.actions.choices and theirs.actions.shape == ours.actions.shape
    has_own_bounds = not (theirs.scales_actions and ours.scales_actions)
    if theirs.action_space != ours.action_space and not (has_own_bounds and is_same_shape):
        problem = f"acts in {theirs.actions.space}, but this environment in {ours.actions.space}"
        raise SettingError("data.teacher", problem)
    if theirs.masked and not ours.masked:
        raise SettingError("data.teacher", "has learnt with data.action_mask, so set that too")
