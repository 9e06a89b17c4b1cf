"""The observations that follow a replay's transitions where its next row does not hold them."""

import torch
from torch import Tensor

from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.rollout.tensor import records
from lit_dppo.rollout.tensor.records import Records

_NONE = -1


class FinalObservations:
    """A pool of slots, which grows as it is needed. Indices are those of the replay."""

    def __init__(self, layout: Observations, capacity: int, device: torch.device) -> None:
        self._layout = layout
        self._slot_of = torch.full((capacity,), _NONE, dtype=torch.int32, device=device)
        self._is_free = torch.ones(0, dtype=torch.bool, device=device)
        self.pool = records.empty(layout, (0,), device)

    def keep(self, indices: Tensor, finals: Records) -> None:
        """One for each of those transitions, none of which has one yet."""
        if (missing := len(indices) - int(self._is_free.sum())) > 0:
            self._grow(max(missing, len(self._is_free) // 4))
        slots = self._is_free.nonzero()[: len(indices), 0]
        self._is_free[slots] = False
        self._slot_of[indices] = slots.int()
        for name, values in finals.items():
            self.pool[name][slots] = values.to(self.pool[name])

    def drop(self, indices: Tensor) -> None:
        """Frees the slots of those transitions that have one."""
        slots = self._slot_of[indices]
        self._is_free[slots[slots != _NONE]] = True
        self._slot_of[indices] = _NONE

    def fill_in(self, following: Records, indices: Tensor) -> None:
        """Overwrites what follows those transitions that have a final observation."""
        slots = self._slot_of[indices]
        places = (slots != _NONE).nonzero().unbind(1)
        for name, values in following.items():
            values[places] = self.pool[name][slots[places]]

    def save(self) -> dict[int, bytes]:
        """Each one's NumPy record, by index."""
        indices = (self._slot_of != _NONE).nonzero()[:, 0]
        finals = records.to_numpy(records.rows_of(self.pool, self._slot_of[indices]), self._layout)
        return {i: final.tobytes() for i, final in zip(indices.tolist(), finals, strict=True)}

    def _grow(self, count: int) -> None:
        room = records.empty(self._layout, (count,), self._is_free.device)
        self.pool = {name: torch.cat([values, room[name]]) for name, values in self.pool.items()}
        self._is_free = torch.cat([self._is_free, self._is_free.new_ones(count)])
