"""Saves the copies of a batched task one by one, so that a resume may divide them otherwise."""

import collections
import numbers
import pickle
from typing import Any

import numpy as np

from lit_dppo.tasks.task import MujocoTask

_DATA = (np.ndarray, numbers.Number, str, list, tuple, dict, set, collections.deque, type(None))
_MACHINERY = ("generators", "_has_started", "_has_stepped", "_knows_progress", "_compiled")


class TaskState:
    """Make it as soon as the task is built. Attributes that never change are left out."""

    def __init__(self, task: MujocoTask) -> None:
        self._task = task
        self._built = self._pickled_attributes()

    def save(self) -> list[dict[str, Any]]:
        """Each copy's arrays are one string of bytes, since small arrays are slow to pickle."""
        task, sim, now = self._task, self._task.sim, self._pickled_attributes()
        changed = [name for name, value in now.items() if value != self._built.get(name)]
        own = task._arrays()
        arrays = {"state/": sim._states()}
        arrays |= {f"derived/{name}": getattr(sim, name) for name in sim._derived()}
        arrays |= {f"model/{name}": sim.expand(name) for name in sim._nominal}
        arrays |= {f"task/{n}": own[n] for n in changed if n in own and own[n].dtype != object}
        fields = [(name, rows.dtype, rows.shape[1:]) for name, rows in arrays.items()]
        records = np.empty(task.num_envs, fields)
        for name, rows in arrays.items():
            records[name] = rows
        common = {
            "dtype": records.dtype,
            "attributes": {name: now[name] for name in changed if f"task/{name}" not in arrays},
            "constants": sim._has_own_constants,
            "num_envs": task.num_envs,
        }
        return [
            {"common": common, "record": record.tobytes(), "random": random.bit_generator.state}
            for record, random in zip(records, task.generators, strict=True)
        ]

    def restore(self, index: int, saved: dict[str, Any]) -> None:
        task, sim, common = self._task, self._task.sim, saved["common"]
        record = np.frombuffer(saved["record"], common["dtype"])[0]
        parts: dict[str, dict[str, Any]] = collections.defaultdict(dict)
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
            sim.expand(name)[index] = row
        if common["constants"]:
            sim.set_const(np.array([index]))
        sim._restore(index, parts["state"][""].copy(), parts["derived"])
        task.generators[index].bit_generator.state = saved["random"]

    def _restore_common(self, common: dict[str, Any]) -> None:
        task, now = self._task, self._pickled_attributes()
        if common["num_envs"] != task.num_envs:
            held = [pickle.loads(value) for value in common["attributes"].values()]
            if not all(isinstance(value, numbers.Number | str | None) for value in held):
                raise ValueError("the task keeps state outside its arrays, and workers has changed")
        for name, pickled in (self._built | common["attributes"]).items():
            if now.get(name) == pickled:
                continue
            value, current = pickle.loads(pickled), getattr(task, name, None)
            if isinstance(current, np.ndarray) and current.shape == np.shape(value):
                if current.flags.writeable:  # in place, as it may be a view of the simulation
                    current[...] = value
            else:
                setattr(task, name, value)

    def _pickled_attributes(self) -> dict[str, bytes]:
        pickled = {}
        for name, value in vars(self._task).items():
            is_derived = isinstance(value, np.ndarray) and not value.flags.writeable
            if isinstance(value, _DATA) and name not in _MACHINERY and not is_derived:
                try:
                    pickled[name] = pickle.dumps(value)
                except Exception:  # a list of functions, say, which is no state
                    continue
        return pickled
