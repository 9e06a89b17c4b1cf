"""The steps of one rollout of a tensor simulator. They leave the device together, at its end."""

import collections
import copy
import numbers
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_dppo.envs.backends.base import InfoTotals
from lit_dppo.envs.backends.step_info import StepInfo, entries
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.rollout.episodes import EpisodeTotals
from lit_dppo.rollout.filter import Moments
from lit_dppo.rollout.messages import Job, Segment


class TensorTape:
    def __init__(self, job: Job, step_info: StepInfo) -> None:
        self._step_info = step_info
        self._entries: list[tuple[int, str, object]] = []  # by time and key
        self.job, self._layout = job, job.architecture.observations
        self.columns: dict[str, list[Any]] = collections.defaultdict(list)
        self._logs: dict[str, list[Any]] = collections.defaultdict(list)

    def add(self, **values: Any) -> None:
        for name, value in values.items():
            self.columns[name].append(value)

    def log(self, extras: dict[str, Any]) -> None:
        """Keeps rsl_rl's `log` (by its older name, `episode`), and the job's `info_keys`."""
        log = extras.get("log") or extras.get("episode") or {}
        if self.job.info_keys:
            self._keep_entries({key.strip("/"): value for key, value in log.items()} | extras)
        for key, value in log.items():
            if isinstance(value, Tensor) and value.numel():
                self._logs[key.strip("/")].append(value.float().mean())
            elif isinstance(value, numbers.Real):
                self._logs[key.strip("/")].append(value)

    def segment(self, totals: EpisodeTotals, continued: list[bool], version: int) -> Segment:
        """`following` has what came after each step: at an episode's end, its final observation."""
        job, columns = self.job, self.columns
        observations, following = (
            records_of(
                self._layout, [torch.stack(part) for part in zip(*columns[name], strict=True)]
            )
            for name in ("observations", "following")
        )
        actions, log_probs, rewards, ended, timed_out, states, next_states = (
            torch.stack(columns[name]).cpu().numpy()
            for name in (
                "actions", "log_probs", "rewards", "ended", "timed_out", "states", "next_states"
            )
        )  # fmt: skip
        rewards, valid, cuts = rewards.astype(float), np.ones_like(ended), ended.copy()
        cuts[-1] = True
        episodes = totals.add(observations, following, rewards, ended)
        return Segment(
            observations=observations,
            actions=actions,
            log_probs=log_probs,
            rewards=rewards,
            terminated=ended & ~timed_out,
            truncated=timed_out,
            valid=valid,
            states=states[:: job.sequence_length] if job.architecture.recurrent else states[:0],
            final_observations=following.T[cuts.T],
            final_states=next_states.swapaxes(0, 1)[cuts.T],
            envs=list(job.envs),
            continued=continued,
            observation_moments=Moments.of_each(self._layout.vectors(observations), valid),
            action_moments=[],
            episodes=episodes,
            infos=self._infos(),
            version=version,
            sequence_length=job.sequence_length,
            step_info=self._taken_entries(),
        )

    def _keep_entries(self, extras: dict[str, Any]) -> None:
        """Copies, since simulators reuse their tensors."""
        time = len(self.columns["rewards"]) - 1
        for key in self.job.info_keys:
            for value, _ in entries(extras, key):
                if isinstance(value, Tensor):
                    self._entries.append((time, key, value.to(torch.float32, copy=True)))
                else:
                    self._entries.append((time, key, copy.deepcopy(value)))

    def _taken_entries(self) -> dict[str, np.ndarray]:
        step_info = self._step_info
        positions = np.arange(len(self.job.envs))
        for time, key, value in self._entries:
            on_host = value.cpu().numpy() if isinstance(value, Tensor) else value
            step_info.time = time
            step_info.add_rows(key, positions, step_info.rows_of(key, on_host))
        return step_info.take(len(self.columns["rewards"]))

    def _infos(self) -> InfoTotals:
        infos = InfoTotals()
        for key, values in self._logs.items():
            on_device = [value for value in values if isinstance(value, Tensor)]
            numbers = [value for value in values if not isinstance(value, Tensor)]
            numbers += torch.stack(on_device).tolist() if on_device else []
            finite = [number for number in numbers if np.isfinite(number)]
            infos.add(key, sum(finite), len(finite))
        return infos


def records_of(layout: Observations, parts: list[Tensor]) -> np.ndarray:
    """`parts` has a tensor for each group, with the same leading axes."""
    first = layout.groups[0]
    records = np.empty(parts[0].shape[: parts[0].ndim - len(first.shape)], layout.dtype)
    for group, part in zip(layout.groups, parts, strict=True):
        is_half = part.dtype == torch.bfloat16  # which NumPy lacks
        records[group.name] = (part.float() if is_half else part).cpu().numpy()
    return records
