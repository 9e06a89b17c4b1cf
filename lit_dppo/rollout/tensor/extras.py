"""Keeps what a run needs of a tensor simulator's `extras`, without waiting for its device."""

import collections
import copy
import numbers
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_dppo.envs.backends.info_totals import InfoTotals
from lit_dppo.envs.backends.step_info import StepInfo, entries


class Extras:
    """Of one rollout: rsl_rl's `log` (by its older name, `episode`), and the `info_keys`."""

    def __init__(self, step_info: StepInfo, count: int, device: torch.device) -> None:
        self._step_info = step_info
        self._count = count
        self._device = device
        self._steps = 0
        self._entries: dict[str, dict[int, Any]] = collections.defaultdict(dict)  # by key and time
        self._logs: dict[str, list[Tensor | float]] = collections.defaultdict(list)

    def add(self, extras: dict[str, Any]) -> None:
        """Those of the next step."""
        log = extras.get("log") or extras.get("episode") or {}
        log = {key.strip("/"): value for key, value in log.items()}
        for key, value in log.items():
            if isinstance(value, Tensor) and value.numel():
                self._logs[key].append(value.float().mean())
            elif isinstance(value, numbers.Real):
                self._logs[key].append(float(value))
        for key in self._step_info.keys:
            for entry in entries({**log, **extras}, key):
                self._entries[key][self._steps] = self._copied(entry.value)
        self._steps += 1

    def totals(self) -> InfoTotals:
        """Of the logs' finite values."""
        infos = InfoTotals()
        for key, values in self._logs.items():
            numbers = [float(v) for v in values if not isinstance(v, Tensor) or v.is_cpu]
            if on_device := [v for v in values if isinstance(v, Tensor) and not v.is_cpu]:
                numbers += torch.stack(on_device).tolist()
            finite = [number for number in numbers if np.isfinite(number)]
            infos.add(key, sum(finite), len(finite))
        return infos

    def by_step(self) -> dict[str, Tensor]:
        """Each key's entries as (time, environment, ...). A step without one has 0."""
        return {key: self._stacked(key, values) for key, values in self._entries.items()}

    def _stacked(self, key: str, by_time: dict[int, Any]) -> Tensor:
        shapes = {value.shape if isinstance(value, Tensor) else () for value in by_time.values()}
        shape = shapes.pop()
        if not shapes and shape[:1] == (self._count,):
            zeros = torch.zeros(shape, device=self._device)
            stacked = torch.stack([by_time.get(time, zeros) for time in range(self._steps)])
            if stacked.isfinite().all():
                return stacked
        # The host takes any other kind of entry, and names what is wrong with a bad one.
        step_info = self._step_info
        for step_info.time, value in by_time.items():
            rows = step_info.rows_of(key, value.cpu().numpy() if torch.is_tensor(value) else value)
            step_info.add_rows(key, np.arange(self._count), rows)
        return torch.from_numpy(step_info.take(self._steps)[key]).to(self._device)

    def _copied(self, value: object) -> object:
        """Simulators reuse their tensors."""
        if isinstance(value, Tensor):
            return value.to(self._device, torch.float32, copy=True)
        return copy.deepcopy(value)
