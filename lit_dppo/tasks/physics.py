"""Many simulations of one MuJoCo model, stepped exactly as Gymnasium steps one."""

import types
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from lit_dppo.envs.simulations import divergence_rows

_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class BatchPhysics:
    """`sim` has the fields of `MjData` with a leading batch axis."""

    def __init__(self, model: Any, count: int, fields: tuple[str, ...]) -> None:
        self.batch = Batch(model, count, nthread=1)
        bound = {name: self.batch.bind(name) for name in ("qpos", "qvel", "ctrl", *fields)}
        self.sim = types.SimpleNamespace(**bound)
        self._warnings = self.batch.warning[:, divergence_rows(), 1]

    def reset(self, ids: np.ndarray, qpos: np.ndarray, qvel: np.ndarray) -> None:
        self.batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        self.sim.qpos[ids], self.sim.qvel[ids] = qpos, qvel
        self.batch.forward(ids)

    def step(self, ids: np.ndarray, controls: np.ndarray, substeps: int) -> None:
        everyone = len(ids) == len(self.sim.ctrl)
        self.sim.ctrl[... if everyone else ids] = controls
        self.batch.step(None if everyone else ids, substeps)

    def diverged(self) -> list[int]:
        """The simulations that MuJoCo has reset by itself. Our own reset clears the counters."""
        if not np.count_nonzero(self._warnings):  # much quicker than `any`
            return []
        return np.flatnonzero(self._warnings.any(axis=1)).tolist()

    def save(self, index: int) -> np.ndarray:
        return self.batch.state[index].copy()

    def restore(self, index: int, state: np.ndarray) -> None:
        self.batch.state[index] = state


class ContactForcePhysics:
    """The same, for tasks that read `cfrc_ext`.

    `Batch` leaves that field zero, and a force sensor fills it with other values than
    Gymnasium's call of `mj_rnePostConstraint` after the step. So this loops over `MjData`.
    """

    def __init__(self, model: Any, count: int, fields: tuple[str, ...]) -> None:
        self.model = model
        self.datas = [mujoco.MjData(model) for _ in range(count)]
        names = ("qpos", "qvel", "ctrl", *fields)
        self.views = {name: [getattr(data, name) for data in self.datas] for name in names}
        self.sim = types.SimpleNamespace()
        self._warnings = [data.warning.number[divergence_rows()] for data in self.datas]

    def reset(self, ids: np.ndarray, qpos: np.ndarray, qvel: np.ndarray) -> None:
        for row, index in enumerate(ids.tolist()):
            data = self.datas[index]
            mujoco.mj_resetData(self.model, data)
            data.qpos[:], data.qvel[:] = qpos[row], qvel[row]
            mujoco.mj_forward(self.model, data)
        self._gather()

    def step(self, ids: np.ndarray, controls: np.ndarray, substeps: int) -> None:
        for index, control in zip(ids.tolist(), controls, strict=True):
            self.views["ctrl"][index][:] = control
            mujoco.mj_step(self.model, self.datas[index], substeps)
            mujoco.mj_rnePostConstraint(self.model, self.datas[index])
        self._gather()

    def diverged(self) -> list[int]:
        return [index for index, counts in enumerate(self._warnings) if np.count_nonzero(counts)]

    def _gather(self) -> None:
        for name, views in self.views.items():
            setattr(self.sim, name, np.array(views))

    def save(self, index: int) -> np.ndarray:
        state = np.empty(mujoco.mj_stateSize(self.model, _STATE))
        mujoco.mj_getState(self.model, self.datas[index], state, _STATE)
        return state

    def restore(self, index: int, state: np.ndarray) -> None:
        mujoco.mj_setState(self.model, self.datas[index], state, _STATE)
