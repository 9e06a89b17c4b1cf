"""Domain randomisation: the ways in which a real robot differs from its file."""

from collections.abc import Callable, Collection, Mapping

import mujoco
import numpy as np

from lit_dppo.tasks.legged.anatomy import Anatomy
from lit_dppo.tasks.legged.geometry import joint_motors
from lit_dppo.tasks.task import MujocoTask

DRAWS = (
    "friction", "trunk_mass", "link_masses", "center_of_mass", "damping", "joint_friction",
    "gains", "strength", "encoder_offsets", "delay",
)  # fmt: skip
CHANGES = ("friction", "payload", "damping", "joint_friction", "gains", "strength")
LONGEST_DELAY = 0.025  # seconds
_ENCODER_OFFSET = 0.015  # radians


class Randomizer:
    """Draws each episode's physics, around the model's.

    Attributes:
        draws: The names of what is drawn.
        most_damping: For each leg joint, in N m s. The least is 0, whatever the file says.
        most_joint_friction: Likewise, in N m.
    """

    def __init__(self, model: mujoco.MjModel, anatomy: Anatomy, draws: Collection[str]) -> None:
        self.draws = draws
        self._anatomy = anatomy
        self._motors = np.array(anatomy.motors)
        self._dofs = model.jnt_dofadr[model.actuator_trnid[self._motors, 0]]
        self._others = np.setdiff1d(joint_motors(model), self._motors)
        self._links = np.flatnonzero(model.body_rootid == anatomy.trunk)
        self._torso = _heaviest_link(model, anatomy)
        # What is usual for an electric joint, or less where the gains show a small one.
        kp = model.actuator_gainprm[self._motors, 0]
        usual_damping = np.minimum(2.4, 0.12 * kp)
        usual_friction = np.minimum(1.2, 0.04 * kp)
        self.most_damping = np.maximum(usual_damping, 1.2 * model.dof_damping[self._dofs])
        own_friction = model.dof_frictionloss[self._dofs]
        self.most_joint_friction = np.maximum(usual_friction, 1.5 * own_friction)
        if "center_of_mass" in draws:
            _free_inertial_frame(model, self._torso)

    def draw_physics(self, task: MujocoTask, ids: np.ndarray) -> None:
        """Write these copies' draws into their simulations."""
        draws = self.draws
        if "friction" in draws:
            # The ground's too, because a contact takes the larger of its two shapes' frictions.
            friction = task.uniform(0.4, 1.2, 1, ids)
            task.sim.expand("geom_friction")[ids, :, 0] = friction
            if task.model.npair:
                task.sim.expand("pair_friction")[ids, :, :2] = friction[:, None]
        self._draw_masses(task, ids)
        self._draw_joints(task, ids)
        task.sim.set_const(ids)

    def encoder_offsets(self, task: MujocoTask, ids: np.ndarray) -> np.ndarray:
        """What each joint's encoder adds to its true angle."""
        return task.uniform(-_ENCODER_OFFSET, _ENCODER_OFFSET, len(self._motors), ids)

    def ranges(self, held_delay: float | None) -> dict[str, object]:
        """The least and the most that training meets, of what a file is most often wrong about."""
        ranges: dict[str, object] = {
            "damping": [[0.0, most] for most in self.most_damping.tolist()],
            "joint_friction": [[0.0, most] for most in self.most_joint_friction.tolist()],
            "delay": [0.0, LONGEST_DELAY],
        }
        drawn = {name: ranges[name] for name in ranges if name in self.draws}
        return drawn if held_delay is None else drawn | {"delay": [held_delay, held_delay]}

    def summary(self, field: Callable[[str], np.ndarray]) -> np.ndarray:
        """For the critic. `field` gives a field of the model, with a row for each copy."""
        means = [
            field("geom_friction")[:, self._anatomy.feet, 0],
            field("body_mass")[:, self._links],
            field("dof_damping")[:, self._dofs],
            field("dof_frictionloss")[:, self._dofs],
            field("actuator_gainprm")[:, self._motors, 0],
        ]
        centre = field("body_ipos")[:, self._torso]
        return np.column_stack([*(values.mean(axis=1) for values in means), centre])

    def _draw_masses(self, task: MujocoTask, ids: np.ndarray) -> None:
        expand = task.sim.expand
        if "trunk_mass" in self.draws:
            expand("body_mass")[ids, self._anatomy.trunk] *= task.uniform(0.85, 1.3, (), ids)
        if "link_masses" in self.draws:
            factors = task.uniform(0.85, 1.2, len(self._links), ids)
            expand("body_mass")[ids[:, None], self._links] *= factors
            expand("body_inertia")[ids[:, None], self._links] *= factors[..., None]
        if "center_of_mass" in self.draws:
            reach = min(0.05, 0.15 * self._anatomy.height)
            expand("body_ipos")[ids, self._torso] += task.uniform(-reach, reach, 3, ids)

    def _draw_joints(self, task: MujocoTask, ids: np.ndarray) -> None:
        expand = task.sim.expand
        rows = ids[:, None]
        size = len(self._motors)

        def share() -> np.ndarray:
            """Mostly low, as on real robots, and much the same in all of one robot's joints."""
            return task.uniform(0, 1, 1, ids) ** 1.5 * task.uniform(0.8, 1.0, size, ids) / 0.9

        if "damping" in self.draws:
            expand("dof_damping")[rows, self._dofs] = self.most_damping * share().clip(max=1)
        if "joint_friction" in self.draws:
            friction = self.most_joint_friction * share().clip(max=1)
            expand("dof_frictionloss")[rows, self._dofs] = friction
        kp = np.ones((len(ids), size))
        kd = np.ones((len(ids), size))
        if "gains" in self.draws:
            kp *= task.uniform(0.85, 1.15, size, ids)
            kd *= task.uniform(0.7, 1.3, size, ids)
            looser = task.uniform(0.6, 1.1, len(self._others), ids)  # a real waist gives way more
            expand("actuator_gainprm")[rows, self._others, 0] *= looser
            expand("actuator_biasprm")[rows, self._others, :3] *= looser[..., None]
        if "strength" in self.draws:
            strength = task.uniform(0.8, 1.15, 1, ids)
            kp *= strength
            kd *= strength
            expand("actuator_forcerange")[rows, self._motors] *= strength[..., None]
        if "gains" in self.draws or "strength" in self.draws:
            expand("actuator_gainprm")[rows, self._motors, 0] *= kp
            expand("actuator_biasprm")[rows, self._motors, 1] *= kp
            expand("actuator_biasprm")[rows, self._motors, 2] *= kd


def change_physics(model: mujoco.MjModel, anatomy: Anatomy, changes: Mapping[str, float]) -> None:
    """Make the robot differ from its file in the same way for every episode."""
    motors = anatomy.motors
    dofs = model.jnt_dofadr[model.actuator_trnid[motors, 0]]
    if "friction" in changes:
        model.geom_friction[:, 0] = changes["friction"]
        model.pair_friction[:, :2] = changes["friction"]
    if "damping" in changes:
        model.dof_damping[dofs] = changes["damping"]
    if "joint_friction" in changes:
        model.dof_frictionloss[dofs] = changes["joint_friction"]
    strength = changes.get("strength", 1.0)
    model.actuator_forcerange[motors] = model.actuator_forcerange[motors].clip(-1e9, 1e9) * strength
    model.actuator_gainprm[motors] *= strength * changes.get("gains", 1.0)
    model.actuator_biasprm[motors] *= strength * changes.get("gains", 1.0)
    if payload := changes.get("payload"):
        torso = _heaviest_link(model, anatomy)
        _free_inertial_frame(model, torso)
        model.body_mass[torso] += payload
        off_centre = min(0.1, anatomy.height / 3) * np.array([1.0, 0.5, 0])
        model.body_ipos[torso] += off_centre * payload / model.body_mass[torso]


def _heaviest_link(model: mujoco.MjModel, anatomy: Anatomy) -> int:
    """A humanoid's trunk is often its pelvis, and most of its weight is in the link above."""
    return int((model.body_mass * (model.body_rootid == anatomy.trunk)).argmax())


def _free_inertial_frame(model: mujoco.MjModel, body: int) -> None:
    """MuJoCo shares frames that coincide, so a moved centre would be ignored, or move shapes."""
    model.body_sameframe[body] = 0
    model.geom_sameframe[model.geom_bodyid == body] = 0
    model.site_sameframe[model.site_bodyid == body] = 0
