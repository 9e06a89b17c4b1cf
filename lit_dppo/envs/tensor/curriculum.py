"""The curricula of mjlab, Isaac Lab and legged_gym, which live in attributes of the simulator."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

State = dict[str, Any]  # a number or a NumPy array, by attribute

_COUNTER = "common_step_counter"  # commands and rewards change in stages as it grows
_PER_COPY = ("terrain_levels", "terrain_types")
_FAILURES = "bin_failed_count"  # motion tracking starts more often where it has failed


class Curriculum:
    """Reads and writes those of the attributes that a simulator has."""

    def __init__(self, core: Any) -> None:
        self._core = core
        terrain = getattr(getattr(core, "scene", None), "terrain", None)
        self._terrain = core if terrain is None else terrain
        self._tensors = {name: (self._terrain, name) for name in _PER_COPY}
        commands = getattr(core, "command_manager", None)
        for term in getattr(commands, "active_terms", ()):
            self._tensors[f"{term}/{_FAILURES}"] = commands.get_term(term), _FAILURES  # type: ignore[union-attr]
        self._tensors = {
            key: place for key, place in self._tensors.items() if torch.is_tensor(_at(*place))
        }

    def save(self) -> State:
        """A copy on the host. It is empty if there is no curriculum."""
        state = {key: _at(*place).cpu().numpy().copy() for key, place in self._tensors.items()}
        if hasattr(self._core, _COUNTER):
            state[_COUNTER] = int(getattr(self._core, _COUNTER))
        return state

    def load(self, state: State) -> None:
        """Takes what `save` gave. A copy moves to its terrain at its next reset."""
        if _COUNTER in state and hasattr(self._core, _COUNTER):
            setattr(self._core, _COUNTER, state[_COUNTER])
        for key in state.keys() & self._tensors.keys():
            tensor = _at(*self._tensors[key])
            if state[key].shape == tensor.shape:
                tensor.copy_(torch.from_numpy(state[key]))
        terrain = self._terrain
        origins = _at(terrain, "terrain_origins")
        if origins is not None and all(name in self._tensors for name in _PER_COPY):
            levels = terrain.terrain_levels.clamp_(max=origins.shape[0] - 1)
            types = terrain.terrain_types.clamp_(max=origins.shape[1] - 1)
            terrain.env_origins[:] = origins[levels, types]

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """For a reset of ours, which would count as a failed episode and demote every copy."""
        state = self.save()
        moves_copies = hasattr(self._terrain, "update_env_origins")
        if moves_copies:
            self._terrain.update_env_origins = lambda *_, **__: None
        try:
            yield
        finally:
            if moves_copies:
                del self._terrain.update_env_origins
            self.load(state)


def after_steps(steps: int) -> State:
    """What is known without a saved state, once each copy has taken that many steps."""
    return {_COUNTER: steps}


def redivided(states: Sequence[State], envs: range, total: int) -> State:
    """For those of a run's `total` copies, from the states of any number of ranks and copies."""
    state = dict(states[envs.start * len(states) // total])
    for name in state.keys() & _PER_COPY:
        values = np.concatenate([each[name] for each in states])
        state[name] = values[np.array(envs) * len(values) // total]
    return state


def _at(owner: object, name: str) -> Any:
    return getattr(owner, name, None)
