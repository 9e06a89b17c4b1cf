"""The manual's controller, which knows a robot only from its export's metadata."""

import re

import mujoco
import numpy as np
import pytest
from helpers import ROOT, TINY, train
from robots import SMALL

import lit_dppo
from lit_dppo.tasks import Biped, Quadruped

pytest.importorskip("onnxruntime")


def manuals_controller():
    page = (ROOT / "docs/legged.md").read_text()
    names = {}
    exec(re.search(r"controller.py -->\n```python\n(.*?)```", page, re.DOTALL)[1], names)
    return names["drive"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task_class", "kwargs"), [(Quadruped, {"history": 2, "max_stride": 0.2}), (Biped, {})]
)
def test_it_moves_the_robot_as_the_task_does(task_class, kwargs, cli):
    run = train(f"{task_class.__name__}-v0", 64, env_kwargs=kwargs, data=TINY, model=SMALL)
    cli(f"export {run} --to robot.onnx --dtype float32")
    command = np.array([0.9, 0.2, 0.3])
    plain = mujoco.MjSpec.from_file(str(task_class.mjcf))
    plain.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    drive = manuals_controller()
    driven = drive("robot.onnx", plain.compile(), lambda time: command * (time < 0.11), 0.2)

    task = task_class(noise=0, pushes=0, **kwargs)
    task.model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER  # as torques from outside are
    task.reset(seed=0, options={"command": command})
    task.data.qpos[:] = task.robot.anatomy.qpos
    observation = {name: rows[0] for name, rows in task.observe().items()}
    policy = lit_dppo.load(run)
    for step in range(10):
        if step == 5:  # the draw comes at the end of this step
            task.next_command[:] = 0
            task.command_limits[:] = 0
        observation, *_ = task.step(policy.act(observation))
    assert np.abs(task.data.qpos - task.robot.anatomy.qpos)[7:].max() > 0.1
    assert driven.qpos == pytest.approx(task.data.qpos, abs=1e-3)
