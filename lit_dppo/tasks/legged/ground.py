"""The height of a scene's own ground: where a robot starts, and what is beneath it later."""

import copy

import mujoco
import numpy as np

from lit_dppo.tasks.legged.geometry import fixed_geoms, geoms_of, lowest_point, posed

_FAR = 1000.0  # metres above and below the origin, from where its floor is looked for
_DOWN = np.array([0, 0, -1.0])
_GROUND_GROUP = np.array([1, 0, 0, 0, 0, 0], np.uint8)
_ANY_SHAPE = int(mujoco.mjtGeom.mjGEOM_HFIELD), int(mujoco.mjtGeom.mjGEOM_MESH)


class Ground:
    """A scene's fixed, colliding shapes.

    Attributes:
        floor: The height at which the robot starts.
        is_plane: Whether there is only a level plane.
        is_level: Whether there is nothing to step onto. Walls and ceilings do not count.
    """

    def __init__(self, model: mujoco.MjModel, trunk: int, height: float) -> None:
        self.floor = find_floor(model, trunk) or 0.0
        fixed = fixed_geoms(model)
        data = posed(model, model.qpos0)
        is_floor = (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE) & (data.geom_xmat[:, 8] == 1)
        others = np.flatnonzero(fixed & ~is_floor).tolist()
        self.is_plane = not others
        self.is_level = all(self._is_wall(model, data, geom, height) for geom in others)
        if not self.is_plane:
            # Rays choose their shapes by group, and pass through invisible ones.
            self._model = copy.copy(model)
            self._model.geom_group[:] = ~fixed
            self._model.geom_rgba[:] = 1
            self._model.geom_matid[:] = -1
            self._data = posed(self._model, model.qpos0)

    def _is_wall(
        self, model: mujoco.MjModel, data: mujoco.MjData, geom: int, height: float
    ) -> bool:
        """Or a pillar or a ceiling: nothing that the robot could step onto from the floor."""
        up = data.geom_xmat[geom, 6:]
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_PLANE:
            return bool(up[2] < 1e-6)
        if model.geom_type[geom] in _ANY_SHAPE or np.abs(up).max() < 1 - 1e-6:
            return False
        top = 2 * data.geom_xpos[geom, 2] - lowest_point(model, data, geom)
        return bool(top > self.floor + height)

    def heights(self, points: np.ndarray) -> np.ndarray:
        """Of the ground straight below each point. Beyond the scene's edge, it is the floor's."""
        if self.is_plane:
            return np.full(points.shape[:-1], self.floor)
        model = self._model
        data = self._data
        hit = np.zeros(1, np.int32)
        drops = [
            mujoco.mj_ray(model, data, point, _DOWN, _GROUND_GROUP, True, -1, hit)
            for point in points.reshape(-1, 3)
        ]
        below = np.reshape(drops, points.shape[:-1])
        return np.where(below >= 0, points[..., 2] - below, self.floor)


def find_floor(model: mujoco.MjModel, trunk: int) -> float | None:
    """The height of what the robot stands on at the origin, or None if there is nothing.

    A shape that clears the robot where its file puts it, such as a ceiling, is not stood on.
    """
    data = posed(model, model.qpos0)
    fixed = np.flatnonzero(fixed_geoms(model)).tolist()
    spans = sorted(filter(None, (_span_at_origin(model, data, geom) for geom in fixed)))
    size = np.linalg.norm(data.geom_xpos[geoms_of(model, trunk)] - data.xpos[trunk], axis=1).max()
    floor = None
    trunk_height = data.xpos[trunk, 2]
    for bottom, top in spans:
        if bottom < trunk_height + size / 2:
            floor = top if floor is None else max(floor, top)
            trunk_height = max(trunk_height, floor + size)
    return floor


def _span_at_origin(
    model: mujoco.MjModel, data: mujoco.MjData, geom: int
) -> tuple[float, float] | None:
    """The lowest and the highest point of that geom on the vertical through the origin."""
    from_above = _ray(model, data, geom, _DOWN)
    if from_above < 0:
        return None
    from_below = _ray(model, data, geom, -_DOWN)  # it passes through a plane
    has_underside = from_below >= 0 and model.geom_type[geom] != mujoco.mjtGeom.mjGEOM_HFIELD
    return from_below - _FAR if has_underside else -np.inf, round(_FAR - from_above, 9)


def _ray(model: mujoco.MjModel, data: mujoco.MjData, geom: int, direction: np.ndarray) -> float:
    """The distance to that geom from far away, or -1 if the ray misses it."""
    start = -_FAR * direction
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_HFIELD:
        return mujoco.mj_rayHfield(model, data, geom, start, direction)
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH:
        return mujoco.mj_rayMesh(model, data, geom, start, direction)
    place = data.geom_xpos[geom], data.geom_xmat[geom], model.geom_size[geom]
    return mujoco.mju_rayGeom(*place, start, direction, model.geom_type[geom])
