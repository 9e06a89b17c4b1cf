"""Robot files as people have them."""

import re
import xml.etree.ElementTree as ET
from pathlib import Path

import mujoco
import numpy as np
import pytest
from helpers import TINY, checkpoint, train
from robots import (
    BIPED_XML,
    FLOOR,
    HEIGHT,
    KEYS,
    MOTORS,
    SMALL,
    advance,
    published,
    robot,
    scene,
    started,
)

import lit_dppo
from lit_dppo.envs.inheritance import inheriting
from lit_dppo.tasks import Biped, Quadruped
from lit_dppo.tasks.legged.geometry import geoms_of, posed

FEET = ["front_left_foot", "front_right_foot", "hind_left_foot", "hind_right_foot"]
PAIRS = "".join(f'<pair geom1="floor" geom2="{foot}" friction="0.9 0.9"/>' for foot in FEET)
BIPED_KEYS = re.search(r"<keyframe>.*</keyframe>", BIPED_XML, re.DOTALL)[0]


def assert_sound(task, bend):
    """Bent knees within their limits, level feet, and the weight over them."""
    anatomy, model = task.robot.anatomy, task.model
    data = posed(model, anatomy.qpos)
    low, high = np.transpose(task.export_metadata()["joint_ranges"])
    assert (low < task.pose).all() and (task.pose < high).all()
    assert [abs(leg.bend(data)) for leg in anatomy.legs] == pytest.approx(
        [bend] * len(anatomy.legs), abs=0.02
    )
    assert np.ptp(anatomy.soles[:, 2]) < 0.01
    centre = data.subtree_com[anatomy.trunk, :2]
    assert anatomy.soles[:, :2].mean(axis=0) == pytest.approx(centre, abs=0.01)


@pytest.mark.parametrize("limits", ["-2.6 -0.4", "0.4 2.6", "-2.6 2.6"])
def test_a_quadruped_without_a_keyframe_gets_a_sound_pose(limits):
    task = Quadruped(robot((KEYS, ""), ("-2.6 -0.4", limits), ("-0.8 2.4", "-2.4 2.4")))
    assert_sound(task, 1.6)
    assert task.pose[2] == pytest.approx(1.6 if limits == "0.4 2.6" else -1.6)
    assert task.height == pytest.approx(HEIGHT, abs=0.003)


@pytest.mark.parametrize("change", [(BIPED_KEYS, ""), ("-0.25 0.55 -0.3", "0 0 0")])
def test_a_biped_with_straight_knees_gets_them_bent_forward_on_flat_feet(change):
    task = Biped(robot(change, text=BIPED_XML))
    assert_sound(task, 0.55)
    hip, knee, ankle = task.pose[2:5]
    assert knee == pytest.approx(0.55) and hip + knee + ankle == pytest.approx(0, abs=1e-9)


@pytest.mark.long
@pytest.mark.parametrize(
    ("task_class", "file", "bend"),
    [
        (Quadruped, "google_barkour_vb/barkour_vb.xml", 1.6),
        (Quadruped, "google_barkour_vb/barkour_vb_rev_1_0_head_straight.urdf", 1.6),
        (Biped, "unitree_g1/g1.xml", 0.55),
        (Biped, "unitree_h1/h1.xml", 0.55),
        (Biped, "booster_t1/t1.xml", 0.55),
        (Biped, "robotis_op3/op3.xml", 0.55),
    ],
)
def test_a_published_robot_gets_a_sound_pose(task_class, file, bend):
    assert_sound(task_class(published(file)), bend)


def test_each_kind_refuses_the_other():
    with pytest.raises(ValueError, match=r"is no biped.*Quadruped-v0"):
        Biped(Quadruped.mjcf)
    with pytest.raises(ValueError, match="quadruped"):
        Quadruped(Biped.mjcf)


@pytest.mark.parametrize("count", [None, 2])
@pytest.mark.parametrize(
    ("shapes", "floor"),
    [
        (FLOOR + '<geom type="box" pos="0 0 2.5" size="2 2 0.05"/>', 0),
        ('<geom type="box" pos="0 0 2.5" size="2 2 0.05"/>', 0),
        (FLOOR + '<geom type="box" pos="0 0 0.5" size="2 2 0.5"/>', 1),
    ],
    ids=["a room", "only a roof", "a platform"],
)
def test_it_starts_on_the_floor(shapes, floor, count):
    task = started(Quadruped, count, scene(shapes), pushes=0)
    assert not advance(task, 15).terminated.any()
    assert task.sim.qpos[:, 2] - floor == pytest.approx(HEIGHT, abs=0.07)


def test_heights_are_measured_from_the_ground_beneath():
    platform = '<geom type="box" size="1 1 0.2" pos="0 0 -0.2"/>'
    lower = '<geom type="plane" size="0 0 1" pos="0 0 -0.3" rgba="0 0 0 0"/>'
    task = started(
        Quadruped, 2, scene(platform + lower), pushes=0, randomize=False, command=[0, 0, 0]
    )
    task.sim.qpos[1] = task.sim.qpos[0]
    task.sim.qpos[1, :3] += 2, 0, -0.3
    outcomes = advance(task, 25)
    assert not outcomes.terminated.any()
    assert task.trunk_height[1] == pytest.approx(task.trunk_height[0], abs=0.005)
    assert outcomes.infos["gait"] == pytest.approx(2, abs=0.05)


def test_friction_is_drawn_for_contact_pairs():
    task = started(Quadruped, 32, scene(FLOOR, f"<contact>{PAIRS}</contact>"))
    friction = task.sim.expand("pair_friction")[:, :, :2]
    assert 0.4 <= friction.min() < 0.55 and 1.05 < friction.max() <= 1.2
    assert (friction == task.sim.expand("geom_friction")[:, :1, :1]).all()


def test_a_robot_that_collides_only_through_pairs_stands_on_rough_ground():
    file = scene(FLOOR, f"<contact>{PAIRS}</contact>")
    ghostly = ('<geom type="capsule" rgba', '<geom contype="0" conaffinity="0" type="capsule" rgba')
    file = robot(ghostly, text=Path(file).read_text())
    for count in (None, 2):
        task = started(Quadruped, count, file, terrain={"stairs": 0.1}, pushes=0)
        advance(task, 20)
        assert np.abs(task.foot_heights).max() < 0.02


def test_training_does_not_keep_a_solver_that_was_cut_short_for_mjx():
    def after_a_second(file):
        task = started(Quadruped, 2, file)
        for action in np.random.default_rng(0).uniform(-1, 1, (25, 12)):
            advance(task, action=action)
        return task.sim.qpos

    file = robot(("<option ", '<option iterations="1" ls_iterations="5" '))
    np.testing.assert_array_equal(after_a_second(file), after_a_second(None))
    assert Quadruped(file).model.opt.iterations == 1


def urdf_of_a_quadruped(effort):
    def link(name, mass, shape, z=0.0):
        inertia = 'ixx="0.004" iyy="0.004" izz="0.004" ixy="0" ixz="0" iyz="0"'
        return (
            f'<link name="{name}"><inertial><mass value="{mass}"/><inertia {inertia}/></inertial>'
            f'<collision><origin xyz="0 0 {z}"/><geometry>{shape}</geometry></collision></link>'
        )

    def joint(parent, child, place, axis, low, high):
        return (
            f'<joint name="{child}" type="revolute"><parent link="{parent}"/>'
            f'<child link="{child}"/><origin xyz="{place}"/><axis xyz="{axis}"/>'
            f'<limit lower="{low}" upper="{high}" effort="{effort}" velocity="20"/></joint>'
        )

    parts = [link("base", 5, '<mesh filename="package://dog/meshes/body.obj"/>')]
    ball = '<sphere radius="0.02"/>'
    for leg, (x, y) in enumerate([(0.2, 0.1), (0.2, -0.1), (-0.2, 0.1), (-0.2, -0.1)]):
        hip, thigh, shank = (f"{name}{leg}" for name in ("hip", "thigh", "shank"))
        parts += [link(hip, 0.4, ball), joint("base", hip, f"{x} {y} 0", "1 0 0", -1, 1)]
        parts += [link(thigh, 0.4, ball), joint(hip, thigh, "0 0 0", "0 1 0", -1, 2)]
        parts += [
            link(shank, 0.2, ball, -0.2),
            joint(thigh, shank, "0 0 -0.2", "0 1 0", -2.6, -0.3),
        ]
    corners = [f"v {x} {y} {z}" for x in (-0.2, 0.2) for y in (-0.1, 0.1) for z in (-0.03, 0.03)]
    for folder in ("dog/meshes", "dog/urdf"):
        Path(folder).mkdir(parents=True, exist_ok=True)
    Path("dog/meshes/body.obj").write_text("\n".join(corners))
    return robot(name="dog/urdf/dog.urdf", text=f'<robot name="dog">{"".join(parts)}</robot>')


@pytest.mark.parametrize("count", [None, 2])
def test_a_urdf_gets_a_free_joint_and_motors_with_its_limits(count):
    task = started(Quadruped, count, urdf_of_a_quadruped(effort=17), pushes=0)
    facts = task.export_metadata()
    assert facts["torque_limits"] == [[-17, 17]] * 12 and facts["warnings"] == []
    assert facts["joint_ranges"] == [[-1, 1], [-1, 2], [-2.6, -0.3]] * 4
    assert not advance(task, 30).terminated.any()
    assert task.trunk_height == pytest.approx(0.4 * np.cos(0.8) + 0.02, abs=0.08)


@pytest.mark.slow
def test_missing_torque_limits_are_named_by_the_run_and_by_the_export(cli, capsys):
    kwargs = {"robot": robot(('<motor ctrlrange="-18 18"/>', ""))}
    train("Quadruped-v0", 64, env_kwargs=kwargs, data=TINY, model=SMALL, out="run")
    words = "Warning: the file gives no torque limit for front_left_hip, "
    assert words in capsys.readouterr().err
    assert words in cli("export run --to policy.onnx --opset 17").err


@pytest.mark.parametrize("task_class", [Quadruped, Biped])
def test_the_added_camera_frames_the_whole_robot(task_class):
    task = started(task_class, None)
    model, data = task.model, task.data
    camera = data.camera("track")
    own = geoms_of(model, task.robot.anatomy.trunk)
    seen = (data.geom_xpos[own] - camera.xpos) @ camera.xmat.reshape(3, 3)
    angles = np.arctan2(np.abs(seen[:, 1]) + model.geom_rbound[own], -seen[:, 2])
    assert 0.4 < np.degrees(angles.max()) / (model.camera("track").fovy[0] / 2) < 1


def with_right_legs_first(bodies):
    tree = ET.fromstring(Quadruped.mjcf.read_text())
    motors, trunk = tree.find("actuator"), tree.find("worldbody/body")
    motors[:] = [motors[index] for index in (3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8)]
    if bodies:
        trunk[3:] = [trunk[index] for index in (4, 3, 6, 5)]
    return robot(name=f"reordered_{bodies}.xml", text=ET.tostring(tree, encoding="unicode"))


def test_a_list_of_gains_is_in_the_order_of_the_files_actuators():
    facts = Quadruped(with_right_legs_first(bodies=False), kp=list(range(20, 32))).export_metadata()
    assert dict(zip(facts["joints"], facts["kp"], strict=True))["front_right_hip"] == 20


@pytest.mark.slow
def test_joints_are_matched_by_name_in_evaluation_and_fine_tuning():
    run = train("Quadruped-v0", 64, data=TINY, model=SMALL, out="run")

    def returns(run, **kwargs):
        return lit_dppo.evaluate(run, episodes=1, max_steps=25, env_kwargs=kwargs).returns

    own = returns(run)
    for bodies in (False, True):
        kwargs = {"robot": with_right_legs_first(bodies)}
        assert returns(run, **kwargs) == pytest.approx(own, rel=1e-4)
    tuned = train(None, 64, init_from=run, env_kwargs=kwargs, data=TINY, out="tuned")
    joints = [checkpoint(each)["env_metadata"]["joints"] for each in (run, tuned)]
    assert joints[0] == joints[1] != Quadruped(**kwargs).export_metadata()["joints"]

    renamed = robot(("_knee", "_calf"))
    with pytest.raises(ValueError, match=r"the policy's joints are.*_knee.*_calf.*`joints`"):
        returns(run, robot=renamed)
    with pytest.raises(ValueError, match="the policy's joints are"):
        train(None, 64, init_from=run, env_kwargs={"robot": renamed}, data=TINY, out="refused")
    names = [name.replace("_knee", "_calf") for name in joints[0]]
    assert returns(run, robot=renamed, joints=names) == own


@pytest.mark.slow
def test_evaluation_keeps_the_policys_gains_and_fine_tuning_sizes_them_anew():
    run = train("Quadruped-v0", 64, data=TINY, model=SMALL, out="run")
    heavy = {"robot": robot(('mass="4.2"', 'mass="9"'))}
    light_kp = checkpoint(run)["env_metadata"]["kp"]

    def returns(**kwargs):
        return lit_dppo.evaluate(run, episodes=1, max_steps=10, env_kwargs=heavy | kwargs).returns

    assert returns() == returns(kp=light_kp) != returns(kp=1.5 * light_kp[0])
    tuned = train(None, 64, init_from=run, env_kwargs=heavy, data=TINY, out="tuned")
    assert checkpoint(tuned)["env_metadata"]["kp"][0] > 1.5 * light_kp[0]


@pytest.mark.slow
def test_a_relative_path_works_from_another_folder(monkeypatch):
    kwargs = {"robot": robot(('mass="4.2"', 'mass="6"'))}
    run = train("Quadruped-v0", 64, env_kwargs=kwargs, data=TINY, model=SMALL, out="run").absolute()

    def returns(**kwargs):
        return lit_dppo.evaluate(run, episodes=1, max_steps=10, **kwargs).returns

    own = returns()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert returns() == own
    lit_dppo.train(resume=run, steps=128)
    train(None, 64, init_from=run, data=TINY, out="tuned")
    own = returns()
    robot()  # another robot under the same name counts only when it is named
    assert returns() == own != returns(env_kwargs=kwargs)


def test_a_file_with_no_actuators_is_refused_and_unnamed_joints_are_not():
    with pytest.raises(ValueError, match="0 actuators"):
        Quadruped(robot((MOTORS, "")))
    tail = '<body pos="-0.2 0 0"><joint/><geom size="0.02" type="sphere" mass="0.1"/></body>'
    file = robot(("<freejoint/>", f"<freejoint/>{tail}"), (KEYS, ""))
    assert mujoco.MjModel.from_xml_path(file).njnt == 14
    assert len(Quadruped(file).pose) == 12


def built_for(task, **kwargs):
    """As `evaluate` builds a task for a policy that was trained on `task`."""
    with inheriting(task._inheritance()):
        return Quadruped(**kwargs).export_metadata()


@pytest.mark.parametrize(
    "own", [{"joints": "actuators"}, {"kp": list(range(20, 32))}, {"pose": "home"}]
)
def test_a_runs_own_kwargs_are_not_read_again_against_another_file(own):
    task = Quadruped(**own)
    text = Path(with_right_legs_first(True)).read_text()
    other = robot(("0.8 -1.6", "0.6 -1.2"), text=text, name="other.xml")
    trained, again = task.export_metadata(), built_for(task, robot=other, **own)
    for key in ("joints", "standing_pose", "kp", "kd"):
        assert again[key] == trained[key]


def test_renamed_joints_and_one_new_gain_leave_the_rest_as_the_policy_has_them():
    task = Quadruped(kp=25)
    trained = task.export_metadata()
    other = robot(("_knee", "_calf"), ("0.8 -1.6", "0.6 -1.2"))
    names = [name.replace("_knee", "_calf") for name in trained["joints"]]
    again = built_for(task, robot=other, joints=names, kp={names[2]: 40})
    assert again["standing_pose"] == trained["standing_pose"]
    assert again["kp"] == [25, 25, 40, *[25] * 9]


@pytest.mark.parametrize(
    ("shape", "is_level"),
    [
        ('type="box" pos="0 0 2" size="5 5 0.1"', True),
        ('type="cylinder" pos="2 0 1" size="0.2 1"', True),
        ('type="plane" pos="3 0 0" zaxis="-1 0 0" size="0 0 1"', True),
        ('type="box" pos="2 0 0" size="1 1 0.1"', False),
        ('type="box" pos="4 0 0" euler="0 -0.2 0" size="3 1 0.1"', False),
    ],
)
def test_walls_and_ceilings_do_not_bring_the_gait_for_rough_ground(shape, is_level):
    task = Quadruped(scene(f"{FLOOR}<geom {shape}/>"))
    assert (task.gait.lift == Quadruped().gait.lift) == is_level


def test_a_raised_height_field_is_no_ceiling():
    field = '<asset><hfield name="f" nrow="2" ncol="2" size="5 5 0.1 0.1"/></asset>'
    task = started(Quadruped, None, scene('<geom type="hfield" hfield="f" pos="0 0 1.5"/>', field))
    assert task.sim.qpos[0, 2] == pytest.approx(1.5 + HEIGHT, abs=0.03)


@pytest.mark.parametrize("kwargs", [{"height": 27}, {"terrain": {"stairs": 10}}])
def test_centimetres_are_refused(kwargs):
    with pytest.raises(ValueError, match="is in metres"):
        Quadruped(**kwargs)
