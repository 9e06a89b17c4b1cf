"""A rollout as the learner reads it: tensors, on the device where it was made."""

import dataclasses

import numpy as np
import torch
from torch import Tensor

from lit_dppo.envs.backends.info_totals import InfoTotals
from lit_dppo.rollout.filter import Moments
from lit_dppo.rollout.messages import Episode, Segment
from lit_dppo.rollout.tensor import records
from lit_dppo.rollout.tensor.records import Records, as_tensor


@dataclasses.dataclass
class TensorSegment:
    """It has the fields of a `Segment`, which describes them.

    `valid` stays on the host, which deals out the minibatches. A tensor simulator's steps all are.
    """

    observations: Records
    actions: Tensor
    log_probs: Tensor
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    valid: np.ndarray
    states: Tensor
    final_observations: Records
    final_states: Tensor
    envs: list[int]
    continued: list[bool]
    observation_moments: list[Moments]
    action_moments: list[Moments]
    episodes: list[Episode]
    infos: InfoTotals
    version: int
    sequence_length: int
    mask_source: str | None
    step_info: dict[str, Tensor]

    @classmethod
    def of(cls, segment: Segment) -> "TensorSegment":
        """A worker's segment, on the CPU."""
        fields = dict(vars(segment))
        per_step = ("actions", "log_probs", "rewards", "terminated", "truncated")
        for name in (*per_step, "states", "final_states"):
            fields[name] = as_tensor(fields[name])
        for name in ("observations", "final_observations"):
            fields[name] = records.from_numpy(fields[name])
        fields["step_info"] = {key: as_tensor(array) for key, array in segment.step_info.items()}
        return cls(**fields)

    @property
    def device(self) -> torch.device:
        """The learner's for a tensor simulator, and otherwise the CPU."""
        return self.rewards.device

    @property
    def is_valid(self) -> Tensor:
        """`valid`, on the device."""
        return as_tensor(self.valid).to(self.device)

    @property
    def starts(self) -> Tensor:
        """The steps, after the first, with which an episode begins."""
        is_last = self.terminated | self.truncated | ~self.is_valid
        return torch.cat([torch.zeros_like(is_last[:1]), is_last[:-1]])

    @property
    def cuts(self) -> Tensor:
        """The steps that end an episode or the rollout."""
        cuts = self.terminated | self.truncated
        cuts[-1] |= self.is_valid[-1]
        return cuts

    def valid_rows(self, per_step: Tensor) -> Tensor:
        """(time, environment, ...) as a row for each valid step."""
        return per_step.flatten(0, 1) if self.valid.all() else per_step[self.is_valid]

    def following(self, per_step: Tensor, per_cut: Tensor) -> Tensor:
        """For each step, what came next: the next row of `per_step`, or the cut's own entry."""
        shifted = per_step.roll(-1, dims=0)
        envs, times = self.cuts.T.nonzero().unbind(1)
        shifted[times, envs] = per_cut
        return shifted
