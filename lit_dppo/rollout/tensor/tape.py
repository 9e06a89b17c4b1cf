"""The steps of one rollout of a tensor simulator. Only their summaries leave the device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_dppo.rollout.filter import Moments
from lit_dppo.rollout.messages import Job
from lit_dppo.rollout.tensor import records
from lit_dppo.rollout.tensor.extras import Extras
from lit_dppo.rollout.tensor.moments import mean_and_squares
from lit_dppo.rollout.tensor.records import Records
from lit_dppo.rollout.tensor.segment import TensorSegment
from lit_dppo.rollout.tensor.totals import EpisodeTotals, is_finite


class TapeStep(NamedTuple):
    """One step of every copy."""

    actions: Tensor
    log_probs: Tensor
    rewards: Tensor
    ended: Tensor
    timed_out: Tensor
    states: Tensor
    next_states: Tensor


class TensorTape:
    """Nothing that it does before `segment` waits for the device."""

    def __init__(self, job: Job, extras: Extras, device: torch.device) -> None:
        self.extras = extras
        self._job = job
        self._layout = job.architecture.observations
        self._observations = records.empty(self._layout, (job.rollout_steps, len(job.envs)), device)
        self._steps: list[TapeStep] = []
        self._finals: list[Records] = []  # those groups of them that the simulator gave
        self._moments: list[Tensor] = []

    def add(self, observations: Records, step: TapeStep, finals: Records) -> None:
        """`observations` are those before the step."""
        for name, values in self._observations.items():
            values[len(self._steps)] = observations[name]
        self._moments.append(mean_and_squares(records.vectors_of(observations, self._layout)))
        self._steps.append(step)
        self._finals.append(finals)

    def lacks_finals(self) -> bool:
        """Whether a time limit came with no final observation for some group."""
        steps = zip(self._steps, self._finals, strict=True)
        limits = [step.timed_out for step, finals in steps if len(finals) < len(self._observations)]
        return bool(limits and torch.stack(limits).any())

    def segment(
        self, latest: Records, totals: EpisodeTotals, continued: list[bool], version: int
    ) -> TensorSegment:
        """`latest` are the observations after the last step. The steps are added to `totals`."""
        job = self._job
        steps = TapeStep(*map(torch.stack, zip(*self._steps, strict=True)))
        cuts = steps.ended.clone()
        cuts[-1] = True
        envs, times = cuts.T.nonzero().unbind(1)
        finals = self._final_observations(latest, envs, times, steps.ended[times, envs])
        if not is_finite([steps.rewards, *self._observations.values(), *finals.values()]):
            self._raise_first_fault(latest, totals)
        added = [totals.add(step.rewards, step.ended) for step in self._steps]
        count = float(len(job.envs))
        moments = [
            Moments(count, *pair) for pair in torch.stack(self._moments).cpu().double().numpy()
        ]
        recorded = (
            slice(None, None, job.sequence_length) if job.architecture.recurrent else slice(0)
        )
        return TensorSegment(
            observations=self._observations,
            actions=steps.actions,
            log_probs=steps.log_probs,
            rewards=steps.rewards,
            terminated=steps.ended & ~steps.timed_out,
            truncated=steps.timed_out,
            valid=np.ones(cuts.shape, bool),
            states=steps.states[recorded],
            final_observations=finals,
            final_states=steps.next_states[times, envs],
            envs=list(job.envs),
            continued=continued,
            observation_moments=[moments[0].merged(moments[1:])],
            action_moments=[],
            episodes=totals.episodes(added),
            infos=self.extras.totals(),
            version=version,
            sequence_length=job.sequence_length,
            mask_source=None,
            step_info=self.extras.by_step(),
        )

    def _final_observations(
        self, latest: Records, envs: Tensor, times: Tensor, ended: Tensor
    ) -> Records:
        """For a group with no final observation, the one before the step is used, as in rsl_rl."""
        finals = records.rows_of(self._observations, (times, envs))
        for time, given in enumerate(self._finals):
            for name, values in given.items():
                finals[name] = records.where(times == time, values[envs], finals[name])
        return {name: records.where(ended, finals[name], latest[name][envs]) for name in finals}

    def _raise_first_fault(self, latest: Records, totals: EpisodeTotals) -> None:
        every = [records.rows_of(self._observations, time) for time in range(len(self._steps))]
        for before, after, step, given in zip(
            every, [*every[1:], latest], self._steps, self._finals, strict=True
        ):
            finals = before | given
            following = {n: records.where(step.ended, finals[n], after[n]) for n in after}
            totals.require_finite(before, torch.zeros_like(step.rewards), steps_on=0)
            totals.require_finite(following, step.rewards, steps_on=1)
            totals.add(step.rewards, step.ended)
