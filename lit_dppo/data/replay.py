"""A ring of raw transitions, one column per environment."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from lit_dppo.data.priorities import Priorities
from lit_dppo.distributed.machine import require_memory
from lit_dppo.envs.shaping import Shaping
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.messages import Segment

_PIECE_BYTES = 2**21


class NStepTransitions(NamedTuple):
    """The n-step target is `rewards + discounts * Q(next_observations)`."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    next_observations: np.ndarray


class Replay:
    """Transition `t` of environment `e` has the index `t * width + e`, modulo the capacity.

    Each observation is stored once. What follows a transition is in the next row, or in `finals`.
    """

    def __init__(self, size: int, width: int, architecture: Architecture, alpha: float) -> None:
        self.width = width
        self.capacity = math.ceil(size / width) * width
        layout = architecture.observations
        columns: dict[str, tuple[tuple[int, ...], DTypeLike]] = {
            "observations": ((), layout.dtype),
            "actions": ((architecture.actions.size,), np.float32),
            "rewards": ((), np.float32),
            "extra_rewards": ((), np.float32),  # the model's own, which no shaping applies to
            "terminated": ((), bool),
            "truncated": ((), bool),
            "linked": ((), bool),  # the same episode goes on in the next row
            "skipped": ((), bool),  # no transition: the environment only reset in that step
        }
        row_bytes = sum(math.prod(s) * np.dtype(d).itemsize for s, d in columns.values())
        self.bytes = self.capacity * (row_bytes + (32 if alpha else 0))
        self.require_room(copies=1)
        self.arrays = {n: np.zeros((self.capacity, *s), d) for n, (s, d) in columns.items()}
        self.priorities = Priorities(self.capacity, alpha) if alpha else None
        self.finals: dict[int, bytes] = {}  # by index, for transitions that are not linked
        self.added = 0

    def require_room(self, copies: int) -> None:
        """Refuse a size that this host's memory cannot hold that many times."""
        what = f"a replay of {self.capacity:,} transitions"
        if copies > 1:
            what += f" x {copies} ranks"
        require_memory(self.bytes * copies, "model.replay_size", what)

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, segment: Segment, extra_rewards: np.ndarray | None = None) -> None:
        """Appends a rollout of all the environments, over the oldest transitions."""
        if self.added:  # no return may span a worker's fault, so links are made only now
            newest = np.arange(self.added - self.width, self.added) % self.capacity
            ended = self.arrays["terminated"][newest] | self.arrays["truncated"][newest]
            self.arrays["linked"][newest] = np.array(segment.continued) & ~ended
            self._drop_finals(newest[self.arrays["linked"][newest]])
        rows = vars(segment) | {"linked": ~segment.cuts, "skipped": ~segment.valid}
        rows["extra_rewards"] = (
            np.zeros_like(segment.rewards) if extra_rewards is None else extra_rewards
        )
        envs, times = np.nonzero(segment.cuts.T)
        cuts = zip((times * self.width + envs).tolist(), segment.final_observations, strict=True)
        indices = self._write(
            {name: rows[name].reshape(-1, *rows[name].shape[2:]) for name in self.arrays},
            {row: record.tobytes() for row, record in cuts},
        )
        if self.priorities:
            self.priorities.admit(indices, ~self.arrays["skipped"][indices])

    def sample(
        self, random: np.random.Generator, shape: tuple[int, int], beta: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Indices and their importance weights."""
        if self.priorities:
            return self.priorities.sample(random, shape, beta)
        indices = random.integers(len(self), size=shape)
        while (skipped := self.arrays["skipped"][indices]).any():
            indices[skipped] = random.integers(len(self), size=skipped.sum())
        return indices, np.ones(shape)

    def has_transitions(self) -> bool:
        """Whether it holds anything but skipped steps."""
        return not self.arrays["skipped"][: len(self)].all()

    def transitions(
        self, indices: np.ndarray, n_step: int, gamma: float, shaping: Shaping
    ) -> NStepTransitions:
        """Sums rewards over `n_step` steps, or fewer where the episode or the data ends."""
        arrays = self.arrays
        last = indices
        total = np.zeros(indices.shape)
        discounts = np.ones(indices.shape)
        going = np.ones(indices.shape, bool)
        for step in range(n_step):
            if step:
                going &= arrays["linked"][last]
                last = np.where(going, (last + self.width) % self.capacity, last)
            raw = (arrays[name][last] for name in ("rewards", "terminated", "truncated"))
            rewards, terminal = shaping.apply(*raw)
            total += going * discounts * (rewards + arrays["extra_rewards"][last])
            discounts = np.where(going, discounts * gamma * ~terminal, discounts)
        first = (arrays["observations"][indices], arrays["actions"][indices])
        return NStepTransitions(*first, total, discounts, self._following(last))

    def rewards(self, shaping: Shaping) -> tuple[np.ndarray, np.ndarray]:
        """Of every transition, as they are learnt from, and whether it is terminal."""
        arrays = self.arrays
        kept = np.flatnonzero(~arrays["skipped"][: len(self)])
        raw = (arrays[name][kept] for name in ("rewards", "terminated", "truncated"))
        rewards, terminal = shaping.apply(*raw)
        return rewards.astype(float) + arrays["extra_rewards"][kept], terminal

    def save(self) -> dict[str, object]:
        """Views, not copies."""
        saved: dict[str, object] = {
            "added": self.added,
            "arrays": {n: a[: len(self)] for n, a in self.arrays.items()},
        }
        saved["finals"] = dict(self.finals)
        if self.priorities:
            leaves = self.priorities.tree.get(np.arange(len(self)))
            saved |= {"priorities": leaves, "largest": self.priorities.largest}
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
            indices = self._write(arrays, {i - first: saved["finals"][i] for i in cuts})
            position += len(indices)
            if self.priorities:
                leaves = (
                    saved["priorities"][rows]
                    if "priorities" in saved
                    else ~self.arrays["skipped"][indices]
                )
                self.priorities.tree.set(indices, leaves)
        if self.priorities:
            self.priorities.largest = saved.get("largest", 1.0)

    def _following(self, indices: np.ndarray) -> np.ndarray:
        records = self.arrays["observations"][(indices + self.width) % self.capacity]
        if (unlinked := ~self.arrays["linked"][indices]).any():
            finals = b"".join(map(self.finals.__getitem__, indices[unlinked].tolist()))
            records[unlinked] = np.frombuffer(finals, records.dtype)
        return records

    def _drop_finals(self, indices: np.ndarray) -> None:
        for index in indices.tolist():
            self.finals.pop(index, None)

    def _write(self, rows: dict[str, np.ndarray], finals: dict[int, bytes]) -> np.ndarray:
        """`finals` are by their place in `rows`."""
        count = min(len(rows["rewards"]), self.capacity)
        indices = (self.added + np.arange(count)) % self.capacity
        self._drop_finals(indices[~self.arrays["linked"][indices]])
        left_out = len(rows["rewards"]) - count
        self.finals |= {int(indices[i - left_out]): f for i, f in finals.items() if i >= left_out}
        for name, values in rows.items():
            self.arrays[name][indices] = values[-count:]
        self.added += count
        return indices
