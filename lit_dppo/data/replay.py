"""A ring of raw transitions, one column per environment. It lies where the rollouts are made."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_dppo.data.demonstrations import Demonstrations
from lit_dppo.data.final_observations import FinalObservations
from lit_dppo.data.priorities import Priorities
from lit_dppo.data.shaping import Shaping
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.precision import widest_float
from lit_dppo.rollout.tensor import records
from lit_dppo.rollout.tensor.records import Records, as_tensor
from lit_dppo.rollout.tensor.segment import TensorSegment

_PIECE_BYTES = 2**21
_COLUMNS = {
    "actions": torch.float32,
    "rewards": torch.float32,
    "extra_rewards": torch.float32,  # the model's own, which no shaping applies to
    "terminated": torch.bool,
    "truncated": torch.bool,
    "linked": torch.bool,  # the same episode goes on in the next row
}


class NStepTransitions(NamedTuple):
    """The n-step target is `rewards + discounts * Q(next_observations)`."""

    observations: Records
    actions: Tensor
    rewards: Tensor
    discounts: Tensor
    next_observations: Records


@dataclasses.dataclass(frozen=True)
class _SavedColumn:
    """Gives slices of rows as NumPy arrays, so that the host never holds a second replay."""

    read: Callable[[slice], np.ndarray]
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.read(slice(*rows.indices(self.count)))


def replay_capacity(size: int, width: int) -> int:
    """The transitions that it holds: whole rows of that width."""
    return math.ceil(size / width) * width


def transition_bytes(architecture: Architecture, alpha: float) -> int:
    """The memory that each one takes."""
    bookkeeping = 16 + (32 if alpha else 0)
    return architecture.observations.dtype.itemsize + 4 * architecture.actions.size + bookkeeping


class Replay:
    """Transition `t` of environment `e` has the index `t * width + e`, modulo the capacity.

    Each observation is stored once. What follows a transition is in the next row, or in `finals`.
    """

    def __init__(
        self, size: int, width: int, architecture: Architecture, alpha: float, device: torch.device
    ) -> None:
        self.width = width
        self.device = device
        self.capacity = replay_capacity(size, width)
        self.bytes = self.capacity * transition_bytes(architecture, alpha)
        self._layout = architecture.observations
        self.observations = records.empty(self._layout, (self.capacity,), device)
        shapes = {"actions": (architecture.actions.size,)}
        self.columns = {
            name: torch.empty(self.capacity, *shapes.get(name, ()), dtype=dtype, device=device)
            for name, dtype in _COLUMNS.items()
        }
        # No transition: the environment only reset in that step. The host draws the samples.
        self.skipped = np.zeros(self.capacity, bool)
        self.finals = FinalObservations(self._layout, self.capacity, device)
        self.priorities = Priorities(self.capacity, alpha, device) if alpha else None
        self.added = 0
        self._episode_ends: Tensor | None = None  # for `steps_left`, until more is written

    @classmethod
    def of_demos(
        cls, demos: Demonstrations, architecture: Architecture, device: torch.device
    ) -> "Replay":
        """With all their episodes in one column."""
        replay = cls(len(demos), 1, architecture, 0, device)
        lasts = torch.tensor(demos.lengths).cumsum(0) - 1
        is_last = torch.zeros_like(demos.terminated).index_fill_(0, lasts, True)
        columns = {
            "actions": demos.actions,
            "rewards": demos.rewards.float(),
            "extra_rewards": torch.zeros(len(demos)),
            "terminated": demos.terminated,
            "truncated": is_last & ~demos.terminated,
            "linked": ~is_last,
        }
        skipped = np.zeros(len(demos), bool)
        replay._write(
            demos.observations, columns, skipped, lasts.to(device), demos.final_observations
        )
        return replay

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, segment: TensorSegment, extra_rewards: Tensor | None = None) -> None:
        """Appends a rollout of all the environments, over the oldest transitions."""
        columns = self.columns
        if self.added:  # no return may span a worker's fault, so links are made only now
            newest = self._indices(self.added - self.width, self.width)
            ended = columns["terminated"][newest] | columns["truncated"][newest]
            is_linked = torch.tensor(segment.continued).to(self.device) & ~ended
            columns["linked"][newest] = is_linked
            self.finals.drop(newest[is_linked])
        cuts = segment.cuts
        if extra_rewards is None:
            extra_rewards = torch.zeros_like(segment.rewards)
        rows = vars(segment) | {"linked": ~cuts, "extra_rewards": extra_rewards}
        envs, times = cuts.T.nonzero().unbind(1)
        self._write(
            records.merged_axes(segment.observations, self._layout),
            {name: rows[name].flatten(0, 1) for name in columns},
            skipped=~segment.valid.ravel(),
            cut_rows=times * self.width + envs,
            finals=segment.final_observations,
        )

    def sample(
        self, random: np.random.Generator, shape: tuple[int, int], beta: float
    ) -> tuple[Tensor, Tensor]:
        """Indices and their importance weights."""
        if self.priorities:
            return self.priorities.sample(random, shape, beta)
        indices = random.integers(len(self), size=shape)
        while (skipped := self.skipped[indices]).any():
            indices[skipped] = random.integers(len(self), size=skipped.sum())
        return as_tensor(indices).to(self.device), torch.ones(shape, device=self.device)

    def has_transitions(self) -> bool:
        """Whether it holds anything but skipped steps."""
        return not self.skipped[: len(self)].all()

    def transitions(
        self,
        indices: Tensor,
        n_step: int,
        gamma: float,
        shaping: Shaping,
        outcomes: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None,
    ) -> NStepTransitions:
        """Sums rewards over `n_step` steps, or fewer where the episode or the data ends.

        `outcomes` takes the place of the method of that name, for relabelled goals.
        """
        last = indices
        total = torch.zeros_like(indices, dtype=widest_float(self.device))
        discounts = torch.ones_like(total)
        going = torch.ones_like(indices, dtype=torch.bool)
        for step in range(n_step):
            if step:
                going &= self.columns["linked"][last]
                last = torch.where(going, (last + self.width) % self.capacity, last)
            raw, terminated = (outcomes or self.outcomes)(last)
            rewards, terminal = self._shaped(last, raw, terminated, shaping)
            total += going * discounts * rewards
            discounts = torch.where(going, discounts * gamma * ~terminal, discounts)
            going &= ~terminated
        observations = records.rows_of(self.observations, indices)
        actions = self.columns["actions"][indices]
        following = self.following(last, self.observations)
        return NStepTransitions(observations, actions, total, discounts, following)

    def outcomes(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """A copy of those transitions' raw rewards, and of whether they terminated."""
        return self.columns["rewards"][indices], self.columns["terminated"][indices]

    def following(self, indices: Tensor, groups: Iterable[str]) -> Records:
        """Those groups of the observations that the transitions led to."""
        after = (indices + self.width) % self.capacity
        following = {name: self.observations[name][after] for name in groups}
        self.finals.fill_in(following, indices)
        return following

    def steps_left(self, indices: Tensor) -> Tensor:
        """How many of its episode's stored steps there are from each transition on."""
        height = len(self) // self.width
        oldest = self.added // self.width % height
        if self._episode_ends is None:  # counted by environment, and then from the oldest row
            linked = self.columns["linked"][: len(self)].view(height, self.width)
            self._episode_ends = (~linked).roll(-oldest, 0).T.flatten().nonzero()[:, 0]
        places = indices % self.width * height + (indices // self.width - oldest) % height
        return self._episode_ends[torch.searchsorted(self._episode_ends, places)] - places + 1

    def newest(self, count: int) -> Tensor:
        """The indices of the transitions among the latest `count` steps."""
        indices = np.arange(self.added - min(count, len(self)), self.added) % self.capacity
        return as_tensor(indices[~self.skipped[indices]]).to(self.device)

    def rewards(self, shaping: Shaping) -> tuple[Tensor, Tensor]:
        """Of every transition, as they are learnt from, and whether it is terminal."""
        kept = as_tensor(np.flatnonzero(~self.skipped[: len(self)])).to(self.device)
        return self._shaped(kept, *self.outcomes(kept), shaping)

    def save(self) -> dict[str, object]:
        """Its arrays are read only as they are written out."""

        def observations(rows: slice) -> np.ndarray:
            return records.to_numpy(records.rows_of(self.observations, rows), self._layout)

        def reader(column: Tensor) -> Callable[[slice], np.ndarray]:
            return lambda rows: column[rows].cpu().numpy()

        readers = {name: reader(column) for name, column in self.columns.items()}
        readers |= {"observations": observations, "skipped": self.skipped.__getitem__}
        saved: dict[str, object] = {
            "added": self.added,
            "arrays": {name: _SavedColumn(read, len(self)) for name, read in readers.items()},
            "finals": self.finals.save(),
        }
        if self.priorities:
            leaves = self.priorities.tree.get(self._indices(0, len(self)))
            saved |= {"priorities": leaves.cpu().numpy(), "largest": self.priorities.largest}
        return saved

    def restore(self, saved: dict[str, Any]) -> None:
        """Into a replay of any size, which keeps the newest transitions. It reads slices only."""
        count = len(saved["arrays"]["rewards"])
        self.added = saved["added"] - count if count == self.capacity else 0
        piece = max(1, _PIECE_BYTES * self.capacity // self.bytes)
        position = saved["added"] - min(count, self.capacity)
        while position < saved["added"]:
            first = position % count
            rows = slice(first, min(count, first + piece, first + saved["added"] - position))
            arrays = {name: array[rows] for name, array in saved["arrays"].items()}
            cuts = [i for i in range(rows.start, rows.stop) if i in saved["finals"]]
            finals = np.frombuffer(b"".join(saved["finals"][i] for i in cuts), self._layout.dtype)
            indices = self._write(
                records.from_numpy(arrays["observations"]),
                {name: as_tensor(arrays[name]) for name in self.columns},
                skipped=arrays["skipped"],
                cut_rows=torch.tensor(cuts, dtype=torch.long).to(self.device) - first,
                finals=records.from_numpy(finals),
            )
            position += len(indices)
            if self.priorities and "priorities" in saved:
                self.priorities.tree.set(indices, as_tensor(saved["priorities"][rows]))
        if self.priorities:
            self.priorities.largest = saved.get("largest", 1.0)

    def _indices(self, first: int, count: int) -> Tensor:
        return torch.arange(first, first + count, device=self.device) % self.capacity

    def _shaped(
        self, indices: Tensor, raw: Tensor, terminated: Tensor, shaping: Shaping
    ) -> tuple[Tensor, Tensor]:
        rewards, terminal = shaping.apply(raw, terminated, self.columns["truncated"][indices])
        return rewards + self.columns["extra_rewards"][indices], terminal

    def _write(
        self,
        observations: Records,
        columns: dict[str, Tensor],
        skipped: np.ndarray,
        cut_rows: Tensor,
        finals: Records,
    ) -> Tensor:
        """`finals` follow the rows numbered `cut_rows`. Gives the indices that were written."""
        count = min(len(skipped), self.capacity)
        left_out = len(skipped) - count
        indices = self._indices(self.added, count)
        self.finals.drop(indices)
        kept = cut_rows >= left_out
        finals = {name: values.to(self.device)[kept] for name, values in finals.items()}
        self.finals.keep(indices[cut_rows[kept] - left_out], finals)
        for stored, given in ((self.observations, observations), (self.columns, columns)):
            for name, values in given.items():
                stored[name][indices] = values[left_out:].to(stored[name])
        self.skipped[(self.added + np.arange(count)) % self.capacity] = skipped[left_out:]
        if self.priorities:
            self.priorities.admit(indices, as_tensor(~skipped[left_out:]))
        self.added += count
        self._episode_ends = None
        return indices
