"""Many simulations of one MuJoCo model, stepped exactly as Gymnasium steps one."""

import abc
import contextlib
import copy
from collections.abc import Iterator

import mujoco
import numpy as np

from lit_dppo.envs.state.simulations import divergence_rows
from lit_dppo.errors import UsageError

try:
    from mujoco.batch import Batch
except ImportError:  # it came with MuJoCo 3.17
    Batch = None

_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
# The fields of MjData that a task may write. MuJoCo derives the others.
_INPUTS = frozenset((
    "qpos", "qvel", "act", "history", "qacc_warmstart", "ctrl", "qfrc_applied",
    "xfrc_applied", "eq_active", "mocap_pos", "mocap_quat", "userdata", "plugin_state",
))  # fmt: skip
_NO_SENSORS = int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
_AFTER_CONSTRAINTS = ("cfrc_ext", "cfrc_int", "cacc")


class Simulations(abc.ABC):
    """A task's `sim`. It has the fields of `MjData`, such as `qpos`, with a row for each copy.

    Write state and controls in place. Derived fields, such as `xpos`, are read-only, and as in
    Gymnasium they describe the moment before the last physics step.
    """

    def __init__(self, model: mujoco.MjModel, count: int, contact_forces: bool = False) -> None:
        self._model = model
        self._count = count
        self._contact_forces = contact_forces
        self._nominal: dict[str, np.ndarray] = {}  # the expanded fields' values at each reset
        self._has_own_constants = False

    def __getattr__(self, name: str) -> np.ndarray:
        if name.startswith("_") or not hasattr(mujoco.MjData, name):
            raise AttributeError(f"MjData has no field {name!r}")
        if name == "time":
            raise UsageError("sim has no time. In a task, it is self.steps * self.dt.")
        if name in _AFTER_CONSTRAINTS and not self._contact_forces:
            raise UsageError(f"sim.{name} is computed only for a task with contact_forces = True")
        if name == "sensordata" and self._model.opt.disableflags & _NO_SENSORS:
            raise UsageError(
                "this model's sensors are disabled. On a legged task, they need full_physics."
            )
        return self._field(name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:  # `sim.ctrl = actions` would otherwise hide the field, and move nothing
            getattr(self, name)[...] = value

    def sensor(self, name: str) -> np.ndarray:
        """The named sensor's readings, with a row for each copy."""
        readings = self.sensordata
        sensor = self._model.sensor(name)
        return readings[:, sensor.adr[0] : sensor.adr[0] + sensor.dim[0]]

    def expand(self, name: str) -> np.ndarray:
        """A field of `MjModel`, such as `body_mass` or `opt.gravity`, with a row for each copy.

        Write it in place. Each reset first puts back the values that `__init__` or
        `set_progress` left there.
        """
        rows = self._parameter(name)
        if name not in self._nominal:
            self._nominal[name] = rows.copy()
        return rows

    def set_const(self, ids: np.ndarray) -> None:
        """Update what MuJoCo derives from masses and the like, once you have changed those."""
        self._has_own_constants = True
        self._set_const(ids)

    @abc.abstractmethod
    def forward(self, ids: np.ndarray) -> None:
        """Bring the derived fields up to date. Each reset ends with this."""

    # For the task's own machinery

    def _keep_parameters(self) -> None:
        """Make the expanded fields' present values those that each reset puts back."""
        self._nominal = {name: self._parameter(name).copy() for name in self._nominal}

    @contextlib.contextmanager
    def _changing_nominal(self) -> Iterator[None]:
        """What is written to expanded fields meanwhile holds from each copy's next reset."""
        current = {name: self._parameter(name).copy() for name in self._nominal}
        for name, nominal in self._nominal.items():
            self._parameter(name)[:] = nominal
        yield
        current = self._nominal | current
        self._keep_parameters()
        for name, rows in current.items():
            self._parameter(name)[:] = rows

    def _reset(self, ids: np.ndarray) -> None:
        for name, nominal in self._nominal.items():
            self._parameter(name)[ids] = nominal[ids]
        self._reset_data(ids)

    @abc.abstractmethod
    def _field(self, name: str) -> np.ndarray:
        """A field of `MjData`, with a row for each copy."""

    @abc.abstractmethod
    def _parameter(self, name: str) -> np.ndarray:
        """A field of `MjModel`, with a writable row for each copy."""

    @abc.abstractmethod
    def _set_const(self, ids: np.ndarray) -> None:
        """`mj_setConst` for these copies."""

    @abc.abstractmethod
    def _reset_data(self, ids: np.ndarray) -> None:
        """`mj_resetData` for these copies."""

    @abc.abstractmethod
    def _step(self, ids: np.ndarray, substeps: int) -> None:
        """`mj_step` for these copies, `substeps` times."""

    @abc.abstractmethod
    def _step_through(self, ids: np.ndarray, controls: np.ndarray) -> np.ndarray:
        """`mj_step` with each of `controls`, by (step, copy, actuator). Gives the forces so."""

    @abc.abstractmethod
    def _diverged(self) -> list[int]:
        """The simulations that MuJoCo has reset by itself. Our own reset clears the counters."""

    @abc.abstractmethod
    def _inputs(self) -> list[np.ndarray]:
        """The arrays through which a task can change a simulation's state."""

    @abc.abstractmethod
    def _derived(self) -> list[str]:
        """The derived fields that the task has read."""

    @abc.abstractmethod
    def _states(self) -> np.ndarray:
        """Each copy's state, as `mj_getState` gives it."""

    @abc.abstractmethod
    def _restore(self, index: int, state: np.ndarray, derived: dict[str, np.ndarray]) -> None:
        """Give one copy a row of `_states`, and the derived fields that went with it."""


class Batched(Simulations):
    """Simulations on `mujoco.batch`, which steps them all in one call."""

    def __init__(self, model: mujoco.MjModel, count: int) -> None:
        super().__init__(model, count)
        self._batch = Batch(model, count, nthread=1)
        self._warnings = self._batch.warning[:, divergence_rows(), 1]
        self._last_step: tuple[np.ndarray, np.ndarray, int] | None = None

    def forward(self, ids: np.ndarray) -> None:
        """`mj_forward` for these copies, in one call."""
        self._last_step = None
        self._batch.forward(ids)

    def _field(self, name: str) -> np.ndarray:
        if name not in _INPUTS:
            self._bind_and_fill(name)
        vars(self)[name] = self._batch.bind(name)  # later reads skip `__getattr__`
        return vars(self)[name]

    def _bind_and_fill(self, name: str) -> None:
        """A derived field is zero until the call after it is bound, so the last one is repeated."""
        batch = self._batch
        kept = [batch.state, batch.warning]
        kept += [_writable(vars(self)[field]) for field in self._derived()]
        values = [rows.copy() for rows in kept]
        batch.bind(name)
        batch.forward()
        if self._last_step:
            state, ids, substeps = self._last_step
            batch.state[:] = state
            batch.step(ids, substeps)
        for rows, before in zip(kept, values, strict=True):
            rows[:] = before

    def _parameter(self, name: str) -> np.ndarray:
        return self._batch.expand(name)

    def _set_const(self, ids: np.ndarray) -> None:
        self._batch.set_const(ids)

    def _reset_data(self, ids: np.ndarray) -> None:
        self._batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE.value)

    def _step(self, ids: np.ndarray, substeps: int) -> None:
        self._last_step = self._batch.state.copy(), ids, substeps
        self._batch.step(None if len(ids) == self._count else ids, substeps)

    def _step_through(self, ids: np.ndarray, controls: np.ndarray) -> np.ndarray:
        latest = self.actuator_force
        forces = np.empty_like(controls)
        for step, rows in enumerate(controls):
            self.ctrl[:] = rows
            self._step(ids, 1)
            forces[step] = latest
        return forces

    def _diverged(self) -> list[int]:
        if not np.count_nonzero(self._warnings):  # much quicker than `any`
            return []
        return np.flatnonzero(self._warnings.any(axis=1)).tolist()

    def _inputs(self) -> list[np.ndarray]:
        return [self._batch.state]

    def _derived(self) -> list[str]:
        return [name for name in vars(self) if not name.startswith("_") and name not in _INPUTS]

    def _states(self) -> np.ndarray:
        return self._batch.state

    def _restore(self, index: int, state: np.ndarray, derived: dict[str, np.ndarray]) -> None:
        self._batch.state[index] = state
        for name, values in derived.items():
            _writable(getattr(self, name))[index] = values


class Looped(Simulations):
    """One `MjData` after another, for tasks that read contact forces, and for older MuJoCo.

    `Batch` leaves `cfrc_ext` zero, and a force sensor fills it with other values than
    Gymnasium's call of `mj_rnePostConstraint` after the step.
    """

    def __init__(self, model: mujoco.MjModel, count: int, contact_forces: bool) -> None:
        super().__init__(model, count, contact_forces)
        self._models = [model] * count
        self._datas = [mujoco.MjData(model) for _ in range(count)]
        self._warnings = [data.warning.number[divergence_rows()] for data in self._datas]
        self._fields: dict[str, tuple[np.ndarray, list[np.ndarray]]] = {}  # rows, and their sources
        self._parameters: dict[str, np.ndarray] = {}

    def forward(self, ids: np.ndarray) -> None:
        """`mj_forward` for each of these copies in turn."""
        for model, data in self._loaded(ids):
            mujoco.mj_forward(model, data)
        self._gather(ids)

    def _field(self, name: str) -> np.ndarray:
        sources = [_view(data, name) for data in self._datas]
        self._fields[name] = np.array(sources), sources
        vars(self)[name] = _as_the_task_sees(name, self._fields[name][0])
        return vars(self)[name]

    def _parameter(self, name: str) -> np.ndarray:
        if not self._parameters:
            self._models = [copy.copy(model) for model in self._models]
        if name not in self._parameters:
            self._parameters[name] = np.array([_view(model, name) for model in self._models])
        return self._parameters[name]

    def _set_const(self, ids: np.ndarray) -> None:
        scratch = mujoco.MjData(self._model)
        for model, _ in self._loaded(ids):
            mujoco.mj_setConst(model, scratch)

    def _reset_data(self, ids: np.ndarray) -> None:
        for model, data in self._loaded(ids):
            mujoco.mj_resetData(model, data)
        self._gather(ids)

    def _step(self, ids: np.ndarray, substeps: int) -> None:
        for model, data in self._loaded(ids):
            mujoco.mj_step(model, data, substeps)
            if self._contact_forces:
                mujoco.mj_rnePostConstraint(model, data)
        self._gather(ids)

    def _step_through(self, ids: np.ndarray, controls: np.ndarray) -> np.ndarray:
        forces = np.zeros_like(controls)
        for index, (model, data) in zip(ids.tolist(), self._loaded(ids), strict=True):
            for step, row in enumerate(controls[:, index]):
                data.ctrl[:] = row
                mujoco.mj_step(model, data)
                forces[step, index] = data.actuator_force
            if self._contact_forces:
                mujoco.mj_rnePostConstraint(model, data)
        self._gather(ids)
        return forces

    def _diverged(self) -> list[int]:
        return [index for index, counts in enumerate(self._warnings) if np.count_nonzero(counts)]

    def _inputs(self) -> list[np.ndarray]:
        return [rows for name, (rows, _) in self._fields.items() if name in _INPUTS]

    def _derived(self) -> list[str]:
        return [name for name in self._fields if name not in _INPUTS]

    def _states(self) -> np.ndarray:
        states = np.empty((self._count, mujoco.mj_stateSize(self._model, _STATE)))
        for state, (model, data) in zip(states, self._loaded(np.arange(self._count)), strict=True):
            mujoco.mj_getState(model, data, state, _STATE)
        return states

    def _restore(self, index: int, state: np.ndarray, derived: dict[str, np.ndarray]) -> None:
        mujoco.mj_setState(self._models[index], self._datas[index], state, _STATE)
        for name, values in derived.items():
            getattr(self._datas[index], name)[...] = values
        self._gather(np.array([index]))

    def _loaded(self, ids: np.ndarray) -> list[tuple[mujoco.MjModel, mujoco.MjData]]:
        """Those models and data, with what the task has written."""
        indices = ids.tolist()
        for name, (rows, sources) in self._fields.items():
            if name in _INPUTS:
                for index in indices:
                    sources[index][...] = rows[index]
        for name, rows in self._parameters.items():
            for index in indices:
                _view(self._models[index], name)[...] = rows[index]
        return [(self._models[index], self._datas[index]) for index in indices]

    def _gather(self, ids: np.ndarray) -> None:
        """Copy these simulations' fields into the rows that the task reads."""
        for rows, sources in self._fields.values():
            if len(ids) == self._count:
                rows[...] = sources
            else:
                rows[ids] = [sources[index] for index in ids.tolist()]


class Single(Looped):
    """The Gymnasium form. Its rows are views of the model and the data, which others may change."""

    def _field(self, name: str) -> np.ndarray:
        return _as_the_task_sees(name, _view(self._datas[0], name)[None])

    def _parameter(self, name: str) -> np.ndarray:
        return _view(self._model, name)[None]


def training_simulations(model: mujoco.MjModel, count: int, contact_forces: bool) -> Simulations:
    """`Batched` where this MuJoCo has it and no contact forces are read, or else `Looped`."""
    if contact_forces or Batch is None:
        return Looped(model, count, contact_forces)
    return Batched(model, count)


def _view(struct: mujoco.MjModel | mujoco.MjData, name: str) -> np.ndarray:
    if name.startswith("opt."):
        struct = struct.opt
        name = name.removeprefix("opt.")
    field = getattr(struct, name)
    if not isinstance(field, np.ndarray):
        raise UsageError(f"{name} is no array, so it has no row for each copy")
    return field


def _as_the_task_sees(name: str, rows: np.ndarray) -> np.ndarray:
    rows = rows.view()
    rows.flags.writeable = name in _INPUTS
    return rows


def _writable(rows: np.ndarray) -> np.ndarray:
    rows = rows.view()
    rows.flags.writeable = True
    return rows
