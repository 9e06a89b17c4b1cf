"""What the legged tasks draw, delay, limit and charge for, and what their subclasses see."""

import mujoco
import numpy as np
import pytest
from robots import BIPED_XML, HEIGHT, advance, robot, started

from lit_dppo.tasks import Biped, Quadruped
from lit_dppo.tasks.legged.geometry import posed
from lit_dppo.tasks.legged.randomization import DRAWS

BOTH_FORMS = pytest.mark.parametrize("count", [None, 2])
BOTH_KINDS = pytest.mark.parametrize("task_class", [Quadruped, Biped])


@pytest.mark.parametrize("own", ["0", "2", "5"])
def test_damping_is_drawn_over_real_robots_range_whatever_the_file_says(own):
    task = started(Quadruped, 128, robot(('damping="0.1"', f'damping="{own}"')))
    damping = task.sim.expand("dof_damping")
    assert damping[:, 6:].min() < 0.05 and damping.max() >= max(2, float(own))
    assert (damping[:, :6] == 0).all()
    assert task.export_metadata()["joint_damping"] == [float(own)] * 12
    assert task.export_metadata()["trained_for"]["damping"][0] == [0, damping.max()]


@pytest.mark.parametrize("draw", DRAWS)
def test_each_draw_changes_the_motion(draw):
    file = robot(('damping="0.1" frictionloss="0.1"', ""))  # zeros must not switch a draw off

    def motion(draws):
        task = started(Quadruped, 4, file, draws=draws, pushes=0, noise=0, command=[0, 0, 0])
        for action in np.random.default_rng(0).uniform(-1, 1, (10, 12)):
            advance(task, action=action)
        return task.sim.qpos

    assert np.abs(motion([draw]) - motion([])).max() > 1e-3


def test_the_gymnasium_form_draws_nothing_and_keeps_a_users_changes():
    env = Quadruped()
    env.reset(seed=0)
    env.model.dof_damping[6:] = 2
    env.reset(seed=1)
    assert (env.model.dof_damping[6:] == 2).all() and not env.encoder_offsets.any()
    np.testing.assert_array_equal(env.model.body_mass, Quadruped().model.body_mass)


@pytest.mark.parametrize("delay", [0, 0.006, 0.02, 0.046])
def test_a_delay_is_exact_to_the_physics_step(delay):
    env = Quadruped(delay=delay, pushes=0)
    env.reset(seed=0)
    model, data = env.model, mujoco.MjData(env.model)
    data.qpos[:] = env.data.qpos
    actions = np.random.default_rng(0).uniform(-0.5, 0.5, (6, 12))
    for action in actions:
        env.step(action)
    for step in np.arange(60) - round(delay / 0.002):
        data.ctrl[:] = env.pose + (0.6 * actions[step // 10] if step >= 0 else 0)
        mujoco.mj_step(model, data)
    np.testing.assert_allclose(env.data.qpos, data.qpos, atol=1e-6)


def test_training_draws_a_delay_unless_one_is_given():
    assert set(started(Quadruped, 64).drawn[:, -1].round(3)) == {0, 0.005, 0.01, 0.015, 0.02, 0.025}
    assert set(started(Quadruped, 8, delay=0.04).drawn[:, -1]) == {0.04}


def test_targets_stay_within_the_joints_ranges():
    task = started(Quadruped, None)
    outcomes = advance(task, action=2.0)
    assert task.data.ctrl == pytest.approx([0.7, 2.0, -0.4] * 4)
    assert outcomes.infos["joint_limits"] < 0


def test_torque_and_slip_are_measured():
    task = started(Quadruped, None, physics={"friction": 0.01}, pushes=0)
    still = advance(task, 60).infos
    task.data.qvel[0] += 1
    sliding = advance(task, 2).infos
    assert still["foot_slip"] < 0.15 and sliding["foot_slip"] == pytest.approx(1, abs=0.15)
    assert sliding["slip"] < still["slip"] and still["torque"] < 0
    assert advance(task, action=[2, 2, -2] * 4).infos["peak_torque"] == 18


def test_physics_can_be_changed_by_name():
    changes = {"damping": 2, "joint_friction": 1, "strength": 0.5, "gains": 0.8, "payload": 3}
    plain, changed = Quadruped(), Quadruped(physics=changes)
    model = changed.model
    assert set(model.dof_damping[6:]) == {2} and set(model.dof_frictionloss[6:]) == {1}
    assert set(model.actuator_forcerange[:, 1]) == {9}
    assert model.actuator_gainprm == pytest.approx(0.4 * plain.model.actuator_gainprm)
    assert model.body_subtreemass[1] == pytest.approx(plain.mass + 3)
    assert changed.export_metadata()["kp"] == plain.export_metadata()["kp"]


def test_the_actor_reads_past_frames_newest_first():
    env = Quadruped(history=2)
    seen = [env.reset(seed=0)[0]["policy"].reshape(3, 47)]
    seen += [env.step(np.full(12, 0.1 * step))[0]["policy"].reshape(3, 47) for step in range(3)]
    assert (seen[0] == seen[0][0]).all()
    np.testing.assert_array_equal(seen[3], [seen[3][0], seen[2][0], seen[1][0]])
    assert env.export_metadata()["observation"][-1]["size"] == 94


@pytest.mark.parametrize("speed", [0.5, 2.0])
def test_the_clock_follows_the_speed(speed):
    env = Quadruped(command=[speed, 0, 0], noise=0)
    facts = env.export_metadata()
    env.reset(seed=0)
    for _ in range(7):
        clock = env.step(np.zeros(12))[0]["policy"][-2:]
    frequency = max(facts["clock_frequency"], speed / facts["max_stride"])
    assert (frequency > facts["clock_frequency"]) == (speed == 2)
    phase = 2 * np.pi * frequency * 7 * 0.02
    assert clock == pytest.approx([np.sin(phase), np.cos(phase)])


def test_commands_are_drawn_within_their_limits():
    commands = np.abs(started(Biped, 64, command_limits=[2, 0, 0.3]).command).max(axis=0)
    assert commands == pytest.approx([2, 0, 0.3], rel=0.1)


def test_training_welds_the_arms_where_they_stand_and_keeps_a_waist():
    waist = '<body><joint name="waist" axis="0 0 1"/><geom type="box" pos="0 0 0.19"'
    file = robot(
        ('<geom type="box" pos="0 0 0.19"', waist),
        ('mass="5" rgba="0.95 0.55 0.12 1"/>', 'mass="5"/></body>'),
        ("<actuator>", '<actuator><motor joint="waist"/>'),
        ("1 0 0 0  0 0 -0.25", "1 0 0 0  0  0 0 -0.25"),
        text=BIPED_XML,
    )
    whole, welded = Biped(file), started(Biped, 2, file)
    assert (whole.model.nu, welded.model.nu) == (17, 13)
    assert started(Biped, 2, file, full_physics=True).model.nu == 17
    places = [posed(task.model, task.robot.anatomy.qpos).xipos for task in (whole, welded)]
    np.testing.assert_allclose(*places, atol=1e-12)
    held = whole.export_metadata()["held"]
    assert held["joints"][:2] == ["waist", "left_shoulder"]
    assert held["standing_pose"] == [0, 0.25, -0.9, 0.25, -0.9]


class Kneeling(Quadruped):
    weights = {"bumps": -1.0}

    def edit_spec(self, spec):
        spec.body("trunk").add_site(name="belly", size=[0.5, 0.5, 0.5])
        touch, site = mujoco.mjtSensor.mjSENS_TOUCH, mujoco.mjtObj.mjOBJ_SITE
        spec.add_sensor(name="belly", type=touch, objtype=site, objname="belly")

    def reward_terms(self):
        return super().reward_terms() | {"bumps": self.sim.sensor("belly")[:, 0]}


@BOTH_FORMS
def test_a_subclass_reads_true_sensors_and_contacts_in_both_forms(count):
    task = started(Kneeling, count, randomize=False, pushes=0)
    task.sim.qpos[:, 2:7] = 0.07, 0, 1, 0, 0  # on its back
    outcomes = advance(task, 30)
    assert -outcomes.infos["bumps"] == pytest.approx(task.mass * 9.81, rel=0.6)
    assert task.max_episode_steps == 500 and task.weights["gait"] == Quadruped.weights["gait"]


def test_without_full_physics_sensors_and_contact_forces_are_refused():
    with pytest.raises(ValueError, match=r"sensors are disabled.*full_physics"):
        advance(started(Kneeling, 2, full_physics=False))
    with pytest.raises(ValueError, match="contact_forces needs full_physics"):
        type("Feeling", (Quadruped,), {"contact_forces": True})(full_physics=False)


def test_a_subclass_exports_no_layout_that_it_may_have_changed():
    class Reversed(Quadruped):
        def observe(self):
            return {name: rows[:, ::-1] for name, rows in super().observe().items()}

    class Halved(Quadruped):
        def apply_actions(self, actions):
            super().apply_actions(actions / 2)

    assert {"observation", "target"} <= Kneeling().export_metadata().keys()
    assert "observation" not in Reversed().export_metadata()
    assert not {"target", "action_scale", "observation"} & Halved().export_metadata().keys()


@BOTH_KINDS
def test_a_mirrored_robot_gives_the_mirrored_observations_and_the_same_reward(task_class):
    task = started(task_class, 2, randomize=False, noise=0, pushes=0, history=1)
    mirror = task._mirror()

    def reflect(reflection, values):
        return reflection.signs * values[reflection.order]

    task.next_command[:] = np.inf
    task.command[:] = [0.5, 0.2, 0.3], [0.5, -0.2, -0.3]
    task.clock_lead[1] = 0.5
    task.sim.qpos[1, task._angles] = task.pose + reflect(mirror.actions, task.joint_angles[0])
    for action in np.random.default_rng(0).uniform(-0.5, 0.5, (6, 12)):
        outcomes = advance(task, action=[action, reflect(mirror.actions, action)])
    for name, (one, other) in outcomes.observations.items():
        assert reflect(mirror.observations[name], one) == pytest.approx(other, abs=0.02)
    assert outcomes.rewards[0] == pytest.approx(outcomes.rewards[1], abs=0.02) != 0


def test_physics_that_is_given_is_held_in_training_and_under_each_gap():
    physics = {"friction": 0.15, "damping": 1.0, "joint_friction": 0}
    task = started(Quadruped, 4, physics=physics)
    assert task.drawn[:, [0, 2, 3]] == pytest.approx(np.tile([0.15, 1, 0], (4, 1)))
    assert task.gaps()["motors at 80%"].kwargs == {"physics": physics | {"strength": 0.8}}


@pytest.mark.parametrize("limits", [[0.25, 0.15, 0.3], [1, 0.5, 1], [0, 0.5, 0]])
def test_standing_still_is_beyond_the_limit_of_the_gaps_whatever_the_commands(limits):
    task = started(Quadruped, 64, command_limits=limits)
    assert np.hypot(*task.command[:, :2].T).mean() > task.gap_figures["speed_error"].limit


def test_the_export_has_the_real_height_and_a_subclasss_own_gains():
    class Stiff(Quadruped):
        def make_model(self):
            model = super().make_model()
            model.actuator_gainprm[:] *= 2
            model.actuator_biasprm[:] *= 2
            return model

    described = Stiff(kp=20, kd=1, height=0.4).export_metadata()
    assert (described["kp"], described["kd"]) == ([40] * 12, [2] * 12)
    assert described["standing_height"] == pytest.approx(HEIGHT)


@pytest.mark.parametrize(("task_class", "steps"), [(Quadruped, 0), (Biped, 49)])
def test_a_bipeds_clock_runs_on_so_that_it_can_step_to_a_halt(task_class, steps):
    task = started(task_class, 1, command=[0.5, 0, 0])
    task.command[:] = 0
    clocks = [advance(task).observations["policy"][0, -2:] for _ in range(55)]
    assert np.linalg.norm(clocks, axis=1) == pytest.approx([1] * steps + [0] * (55 - steps))
    assert not started(task_class, 1, command=[0, 0, 0]).observe()["policy"][0, -2:].any()
