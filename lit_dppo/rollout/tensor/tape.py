"""The steps of one rollout of a tensor simulator. They leave the device together, at its end."""

import collections
import copy
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_dppo.envs.backends.info_totals import InfoTotals
from lit_dppo.envs.backends.step_info import StepInfo, entries
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.rollout.filter import Moments
from lit_dppo.rollout.messages import Job, Segment
from lit_dppo.rollout.tensor.totals import EpisodeTotals


class TensorTapeStep(NamedTuple):
    """One step of every copy. Observations have a tensor for each group."""

    observations: list[Tensor]
    following: list[Tensor]  # the next observation, or at an episode's end its final one
    actions: Tensor
    log_probs: Tensor
    rewards: Tensor
    ended: Tensor
    timed_out: Tensor
    states: Tensor
    next_states: Tensor
    has_finals: bool  # the simulator gave a final observation for every group


class TensorTape:
    """Nothing that it does before `segment` waits for the device."""

    def __init__(self, job: Job, step_info: StepInfo) -> None:
        self.job = job
        self.steps: list[TensorTapeStep] = []
        self._step_info = step_info
        self._entries: list[tuple[int, str, object]] = []  # by time and key
        self._logs: dict[str, list[Tensor | float]] = collections.defaultdict(list)

    def add(self, step: TensorTapeStep, extras: dict[str, Any]) -> None:
        """Of `extras`, it keeps rsl_rl's `log` (by its older name, `episode`) and `info_keys`."""
        log = extras.get("log") or extras.get("episode") or {}
        log = {key.strip("/"): value for key, value in log.items()}
        for key, value in log.items():
            if isinstance(value, Tensor) and value.numel():
                self._logs[key].append(value.float().mean())
            elif isinstance(value, numbers.Real):
                self._logs[key].append(float(value))
        for key in self.job.info_keys:
            for entry in entries({**log, **extras}, key):
                self._entries.append((len(self.steps), key, _copied(entry.value)))
        self.steps.append(step)

    def segment(self, totals: EpisodeTotals, continued: list[bool], version: int) -> Segment:
        """Moves the steps to the host, and adds them to `totals`."""
        job = self.job
        steps = self.steps
        layout = job.architecture.observations
        observations = _stacked_records(layout, [step.observations for step in steps])
        following = _stacked_records(layout, [step.following for step in steps])
        rewards = _stacked(step.rewards for step in steps).astype(float)
        ended = _stacked(step.ended for step in steps)
        timed_out = _stacked(step.timed_out for step in steps)
        states = _stacked(step.states for step in steps)
        next_states = _stacked(step.next_states for step in steps)
        valid = np.ones_like(ended)
        cuts = ended.copy()
        cuts[-1] = True
        episodes = totals.add(observations, following, rewards, ended)
        return Segment(
            observations=observations,
            actions=_stacked(step.actions for step in steps),
            log_probs=_stacked(step.log_probs for step in steps),
            rewards=rewards,
            terminated=ended & ~timed_out,
            truncated=timed_out,
            valid=valid,
            states=states[:: job.sequence_length] if job.architecture.recurrent else states[:0],
            final_observations=following.T[cuts.T],
            final_states=next_states.swapaxes(0, 1)[cuts.T],
            envs=list(job.envs),
            continued=continued,
            observation_moments=Moments.of_each(layout.vectors(observations), valid),
            action_moments=[],
            episodes=episodes,
            infos=self._infos(),
            version=version,
            sequence_length=job.sequence_length,
            step_info=self._entries_by_step(),
        )

    def _infos(self) -> InfoTotals:
        infos = InfoTotals()
        for key, values in self._logs.items():
            on_host = [value for value in values if not isinstance(value, Tensor)]
            on_device = [value for value in values if isinstance(value, Tensor)]
            if on_device:
                on_host += torch.stack(on_device).tolist()
            finite = [number for number in on_host if np.isfinite(number)]
            infos.add(key, sum(finite), len(finite))
        return infos

    def _entries_by_step(self) -> dict[str, np.ndarray]:
        step_info = self._step_info
        positions = np.arange(len(self.job.envs))
        for time, key, value in self._entries:
            on_host = value.cpu().numpy() if isinstance(value, Tensor) else value
            step_info.time = time
            step_info.add_rows(key, positions, step_info.rows_of(key, on_host))
        return step_info.take(len(self.steps))


def records_of(layout: Observations, parts: list[Tensor]) -> np.ndarray:
    """Observations as records on the host. `parts` has a tensor for each group."""
    leading_axes = parts[0].ndim - len(layout.groups[0].shape)
    records = np.empty(parts[0].shape[:leading_axes], layout.dtype)
    for group, part in zip(layout.groups, parts, strict=True):
        is_half = part.dtype == torch.bfloat16  # which NumPy lacks
        records[group.name] = (part.float() if is_half else part).cpu().numpy()
    return records


def _stacked(tensors: Iterable[Tensor]) -> np.ndarray:
    return torch.stack(list(tensors)).cpu().numpy()


def _stacked_records(layout: Observations, steps: list[list[Tensor]]) -> np.ndarray:
    return records_of(layout, [torch.stack(group) for group in zip(*steps, strict=True)])


def _copied(value: object) -> object:
    """Simulators reuse their tensors."""
    return value.to(torch.float32, copy=True) if isinstance(value, Tensor) else copy.deepcopy(value)
