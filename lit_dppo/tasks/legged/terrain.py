"""Generated slopes, bumps and stairs, and the curriculum that makes them harder.

The ground is a row of slabs that lie across the x axis. Each episode draws their heights. A slab
that the robot has left behind moves ahead of it, so a few make endless ground, cheaply.
"""

import math
from collections.abc import Mapping

import mujoco
import numpy as np

from lit_dppo.tasks.legged.anatomy import Anatomy
from lit_dppo.tasks.legged.geometry import colliding, geoms_of
from lit_dppo.tasks.legged.kind import STILL
from lit_dppo.tasks.legged.specs import add_plain_geom
from lit_dppo.tasks.legged.training_physics import update_body_masks
from lit_dppo.tasks.task import MujocoTask

KINDS = ("slope", "bumps", "stairs")
STEEPEST_SLOPE = 25  # degrees. Slabs overlap by enough to leave no gaps up to this
_SHARES = np.cumsum([0.2, 0.2, 0.5])  # of episodes. The others are on the scene's own ground
_STEERED_SHARE = 0.7
_CELLS = 48  # after which the ground repeats
_LANDING = 4  # level cells, at the foot and at the top of a rise
_THICKNESS = 0.5
_CLEARANCE = 0.05  # from the floor, which a soft foot would otherwise touch through a slab
_OUT_OF_SIGHT = -50.0
_COLLISION_BIT = 1 << 30
_FIRST_LEVEL = 0.4
_LOWEST_LEVEL = 0.2
_LEVEL_STEP = 0.2
_STATE = [
    ("heights", float, _CELLS),  # of each cell's middle, above the floor
    ("slopes", float, _CELLS),
    ("kind", int),
    ("is_steered", bool),
    ("levels", float, len(KINDS)),  # from 0 to 1: how hard each kind is for this copy
    ("asked", float),  # the episode's sum of squared commanded speed
    ("followed", float),  # and of commanded times actual speed
    ("fell", bool),
]


class Terrain:
    """Adds the slabs to `spec`. Call `attach` with the compiled model.

    Attributes:
        state: A record for each copy. The task keeps it as an attribute, so that it is saved.
    """

    def __init__(
        self,
        spec: mujoco.MjSpec,
        task: MujocoTask,
        anatomy: Anatomy,
        floor: float,
        hardest: Mapping[str, float],
        held: Mapping[str, float] | None,
    ) -> None:
        """`hardest` has each kind's size at level 1. `held` is one kind and size, in its place."""
        self._floor = floor
        self._hardest = hardest
        self._held = held
        self._tread = min(0.3, 1.1 * anatomy.height)
        reach = np.hypot(*anatomy.soles[:, :2].T).max() + 0.8 * anatomy.height
        if not task.training:  # enough to fill a picture
            reach = max(reach, 20 * self._tread)
        self._count = math.ceil(2 * reach / self._tread) + 1
        half_length = self._tread / 2 / math.cos(math.radians(STEEPEST_SLOPE))
        for slab in range(self._count):
            add_plain_geom(
                spec.worldbody.add_body(mocap=True, pos=[0, 0, _OUT_OF_SIGHT]),
                type=mujoco.mjtGeom.mjGEOM_BOX,
                size=[half_length, reach, _THICKNESS / 2],
                contype=_COLLISION_BIT,
                conaffinity=0,
                rgba=[0.55, 0.5, 0.42, 1] if slab % 2 else [0.45, 0.41, 0.35, 1],
            )
        self.state = np.zeros(task.num_envs, _STATE)
        self.state["levels"] = _FIRST_LEVEL

    def attach(self, model: mujoco.MjModel, trunk: int) -> None:
        """Every solid part of the robot meets the slabs, also one that has only contact pairs."""
        model.geom_conaffinity[colliding(model) & geoms_of(model, trunk)] |= _COLLISION_BIT
        update_body_masks(model)

    def start(self, task: MujocoTask, ids: np.ndarray) -> None:
        """Draw these copies' ground. In training, its level follows how their last episode went."""
        state = self.state
        self._update_levels(ids)
        for copy, draws in zip(ids, task.uniform(0, 1, 4 + 2 * _CELLS, ids), strict=True):
            if self._held:
                [(name, size)] = self._held.items()
                kind = KINDS.index(name)
            elif (kind := int(np.searchsorted(_SHARES, draws[0]))) < len(KINDS):
                level = state["levels"][copy, kind] * (1 - 0.3 * draws[1])
                size = self._hardest[KINDS[kind]] * (level if task.training else draws[1])
            else:
                size = 0
            heights, slopes = self._profile(kind, size, draws[3:])
            state["is_steered"][copy] = kind < len(KINDS) and draws[2] < _STEERED_SHARE
            state[["heights", "slopes", "kind"]][copy] = heights, slopes, kind

    def steer(
        self, commands: np.ndarray, headings: np.ndarray, is_drawn: np.ndarray, limit: float
    ) -> None:
        """Turn most drawn commands across the slabs. Stairs would deflect a robot along them."""
        rows = self.state["is_steered"] & is_drawn & (np.hypot(*commands[:, :2].T) > STILL)
        courses = headings[rows] + np.arctan2(commands[rows, 1], commands[rows, 0])
        commands[rows, 2] = (np.pi / 2 - (courses + np.pi / 2) % np.pi).clip(-limit, limit)

    def record(self, commands: np.ndarray, velocities: np.ndarray, fell: np.ndarray) -> None:
        """Note how each copy has done in one step."""
        self.state["asked"] += np.square(commands).sum(axis=1)
        self.state["followed"] += (commands * velocities).sum(axis=1)
        self.state["fell"] = fell

    def heights(self, x: np.ndarray) -> np.ndarray:
        """The ground's height at these places, which have a row for each copy."""
        cells = np.floor(x / self._tread).astype(int)
        heights, slopes = self._at(cells)
        return heights + slopes * (x - (cells + 0.5) * self._tread)

    def move_slabs(self, task: MujocoTask, places: np.ndarray) -> None:
        """Lay each copy's slabs around its (x, y). A slab keeps its cell while that is near."""
        first = np.round(places[:, :1] / self._tread - self._count / 2).astype(int)
        cells = first + (np.arange(self._count) - first) % self._count
        heights, slopes = self._at(cells)
        angles = np.arctan(slopes)
        positions = task.sim.mocap_pos[:, -self._count :]
        positions[..., 0] = (cells + 0.5) * self._tread + _THICKNESS / 2 * np.sin(angles)
        positions[..., 1] = places[:, 1:]
        positions[..., 2] = heights - _THICKNESS / 2 * np.cos(angles)
        turns = task.sim.mocap_quat[:, -self._count :]
        turns[..., 0] = np.cos(angles / 2)
        turns[..., 2] = -np.sin(angles / 2)

    def _at(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        index = np.arange(len(cells))[:, None], cells % _CELLS
        return self._floor + self.state["heights"][index], self.state["slopes"][index]

    def _update_levels(self, ids: np.ndarray) -> None:
        state = self.state
        judged = ids[(state["kind"][ids] < len(KINDS)) & (state["asked"][ids] > 0)]
        share = np.where(
            state["fell"][judged], 0, state["followed"][judged] / state["asked"][judged]
        )
        change = _LEVEL_STEP * ((share > 0.6).astype(float) - (share < 0.35))
        index = judged, state["kind"][judged]
        state["levels"][index] = (state["levels"][index] + change).clip(_LOWEST_LEVEL, 1)
        state["asked"][ids] = 0
        state["followed"][ids] = 0

    def _profile(self, kind: int, size: float, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's height and slope. The origin is in the middle of a landing."""
        if kind == len(KINDS):
            return np.full(_CELLS, _OUT_OF_SIGHT), np.zeros(_CELLS)
        if KINDS[kind] == "bumps":
            heights, tilts = size * draws[1:].reshape(2, _CELLS)
            slopes = (tilts - size / 2) / self._tread / 2
            heights[:_LANDING] = size / 2
            slopes[:_LANDING] = 0
        else:
            is_slope = KINDS[kind] == "slope"
            rise = self._tread * math.tan(math.radians(size)) if is_slope else size
            run = _CELLS // (2 if is_slope else 4) - _LANDING
            signs = np.resize(np.repeat([0, 1, 0, -1], [_LANDING, run, _LANDING, run]), _CELLS)
            rises = rise * signs * (1 if draws[0] < 0.6 else -1)  # start at the foot, or the top
            heights = np.cumsum(rises) - is_slope * rises / 2
            heights -= heights.min()
            slopes = is_slope * rises / self._tread
        return np.roll(heights + _CLEARANCE, -_LANDING // 2), np.roll(slopes, -_LANDING // 2)
