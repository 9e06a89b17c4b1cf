"""Keeps episodes' returns and lengths on a tensor simulator's device."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.errors import RunError
from lit_dppo.networks.precision import widest_float
from lit_dppo.rollout.finite import LARGEST, fault_message, first_fault
from lit_dppo.rollout.messages import Episode
from lit_dppo.rollout.tensor import records
from lit_dppo.rollout.tensor.records import Records


class EpisodeTotals:
    """The return and the length of each copy's episode so far."""

    def __init__(self, layout: Observations, name: str, envs: range, device: torch.device) -> None:
        self._layout = layout
        self._name = name
        self._envs = envs
        self.scores = torch.zeros(len(envs), dtype=widest_float(device), device=device)
        self.lengths = torch.zeros(len(envs), dtype=torch.long, device=device)
        self._is_whole = torch.ones(len(envs), dtype=torch.bool, device=device)
        self._earlier_steps = torch.zeros_like(self.lengths)

    @property
    def are_at_start(self) -> Tensor:
        """The copies whose episode has just begun."""
        return self._is_whole & (self.lengths == 0)

    def restart(self, are_whole: Tensor) -> None:
        """Counts from zero again. An episode that is not whole will not be logged."""
        self._earlier_steps += self.lengths
        self.scores.zero_()
        self.lengths.zero_()
        self._is_whole.copy_(are_whole)

    def add(self, rewards: Tensor, ended: Tensor) -> tuple[Tensor, Tensor]:
        """Takes a step. Gives returns and lengths, which are 0 unless a whole episode ends."""
        scores = self.scores + rewards
        lengths = self.lengths + 1
        logged_lengths = lengths * (ended & self._is_whole)
        self._earlier_steps += lengths * ended
        self.scores = scores.masked_fill(ended, 0)
        self.lengths = lengths.masked_fill(ended, 0)
        self._is_whole |= ended
        return scores, logged_lengths

    def episodes(self, added: list[tuple[Tensor, Tensor]]) -> list[Episode]:
        """From what `add` gave for each step of a rollout. Only these leave the device."""
        scores, lengths = map(torch.stack, zip(*added, strict=True))
        times, rows = lengths.nonzero().unbind(1)
        columns = [
            each.tolist() for each in (scores[times, rows], lengths[times, rows], rows, times)
        ]
        return [
            Episode(score, length, self._envs[row], time + 1)
            for score, length, row, time in zip(*columns, strict=True)
        ]

    def require_finite(self, observations: Records, rewards: Tensor, steps_on: int) -> None:
        """Names a NaN, an infinity or a huge value that came so many steps from now."""
        on_host = records.to_numpy(observations, self._layout)
        if fault := first_fault(self._layout, on_host, rewards.cpu().double().numpy()):
            row, value = fault
            steps = int(self._earlier_steps[row]), int(self.lengths[row]) + steps_on
            raise RunError(fault_message(self._name, self._envs[row], value, *steps))

    def save(self) -> list[np.ndarray]:
        """Copies of its tensors, for a resume."""
        return [tensor.cpu().numpy().copy() for tensor in self._tensors()]

    def restore(self, saved: list[np.ndarray]) -> None:
        """Takes what `save` gave."""
        for tensor, values in zip(self._tensors(), saved, strict=True):
            tensor.copy_(torch.from_numpy(values).to(tensor.dtype))

    def _tensors(self) -> tuple[Tensor, ...]:
        return self.scores, self._is_whole, self.lengths, self._earlier_steps


def is_finite(tensors: Iterable[Tensor]) -> bool:
    """Whether none has a NaN, an infinity or a huge value. One number leaves the device."""
    ends = [end.float() for t in tensors if t.is_floating_point() for end in t.aminmax()]
    return bool(torch.stack(ends).abs().max() < LARGEST)
