"""Saves the copies of a batched task one by one, so that a resume may divide them otherwise."""

import collections
import numbers
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from lit_dppo.envs.state.secret_state import Secrets, StateSecrets
from lit_dppo.tasks.task import MujocoTask

_DATA = (np.ndarray, numbers.Number, str, list, tuple, dict, set, collections.deque, type(None))
_MACHINERY = ("generators", "_has_started", "_has_stepped", "_knows_progress", "_compiled")


class Common(TypedDict):
    """What the saved copies of one batch share."""

    dtype: np.dtype  # of their records
    attributes: dict[str, bytes]  # pickled: those that have changed, and are not in the records
    constants: bool  # whether the task has called `sim.set_const`
    num_envs: int


class SavedCopy(TypedDict):
    """One copy. Its rows of all arrays are one record, since small arrays are slow to pickle."""

    common: Common
    record: bytes
    random: Mapping[str, Any]


class TaskState:
    """Make it as soon as the task is built. Attributes that never change are left out."""

    def __init__(self, task: MujocoTask, secrets: Secrets | None = None) -> None:
        self._task = task
        self._secrets = StateSecrets(task, secrets)
        self._built = self._pickled_attributes()

    def save(self) -> list[SavedCopy]:
        """The simulation, the randomised model fields and the task's attributes, by copy."""
        task = self._task
        sim = task.sim
        arrays = {"state/": sim._states()}
        arrays |= {f"derived/{name}": getattr(sim, name) for name in sim._derived()}
        arrays |= {f"model/{name}": sim.expand(name) for name in sim._nominal}
        attributes = {}
        per_copy = task._arrays()
        for name, pickled in self._pickled_attributes().items():
            if pickled == self._built.get(name):
                continue
            if name in per_copy and per_copy[name].dtype != object:
                arrays[f"task/{name}"] = per_copy[name]
            else:
                attributes[name] = pickled
        fields = [(name, rows.dtype, rows.shape[1:]) for name, rows in arrays.items()]
        records = np.empty(task.num_envs, fields)
        for name, rows in arrays.items():
            records[name] = rows
        common: Common = {
            "dtype": records.dtype,
            "attributes": attributes,
            "constants": sim._has_own_constants,
            "num_envs": task.num_envs,
        }
        return [
            {"common": common, "record": record.tobytes(), "random": random.bit_generator.state}
            for record, random in zip(records, task.generators, strict=True)
        ]

    def restore(self, index: int, saved: SavedCopy) -> None:
        """Restore the copies in order, since the first also restores what they share."""
        task = self._task
        common = saved["common"]
        record = np.frombuffer(saved["record"], common["dtype"])[0]
        parts: dict[str, dict[str, np.ndarray]] = collections.defaultdict(dict)
        for field in record.dtype.names:
            kind, _, name = field.partition("/")
            parts[kind][name] = record[field]
        if index == 0:
            self._restore_common(common)
        for name, row in parts["task"].items():
            if name not in task._arrays():  # it is first made in a step
                setattr(task, name, np.zeros((task.num_envs, *row.shape), row.dtype))
            getattr(task, name)[index] = row
        for name, row in parts["model"].items():
            task.sim.expand(name)[index] = row
        if common["constants"]:
            task.sim.set_const(np.array([index]))
        task.sim._restore(index, parts["state"][""].copy(), parts["derived"])
        task.generators[index].bit_generator.state = saved["random"]

    def _restore_common(self, common: Common) -> None:
        task = self._task
        if common["num_envs"] != task.num_envs:
            held = [self._secrets.loads(value) for value in common["attributes"].values()]
            if not all(isinstance(value, numbers.Number | str | None) for value in held):
                raise ValueError("the task keeps state outside its arrays, and workers has changed")
        now = self._pickled_attributes()
        for name, pickled in (self._built | common["attributes"]).items():
            if now.get(name) == pickled:
                continue
            value = self._secrets.loads(pickled)
            current = getattr(task, name, None)
            if not (isinstance(current, np.ndarray) and current.shape == np.shape(value)):
                setattr(task, name, value)
            elif current.flags.writeable:  # in place, as it may be a view of the simulation
                current[...] = value

    def _pickled_attributes(self) -> dict[str, bytes]:
        pickled = {}
        for name, value in vars(self._task).items():
            is_derived = isinstance(value, np.ndarray) and not value.flags.writeable
            if isinstance(value, _DATA) and name not in _MACHINERY and not is_derived:
                try:
                    pickled[name] = self._secrets.dumps(value)
                except Exception:  # a list of functions, say, which is no state
                    continue
        return pickled
