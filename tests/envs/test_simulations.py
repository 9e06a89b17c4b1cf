"""MuJoCo simulations that diverge, and those whose models are large."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from awkward_envs import slider_file
from helpers import (
    TINY,
    TINY_TD3,
    assert_same_result,
    checkpoint,
    flat,
    job_and_snapshot,
    logged,
    summary,
    train,
)

import lit_dppo
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.state.env_state import EnvState
from lit_dppo.rollout.worker import Worker

SLIDER = "awkward_envs:Slider-v0"
SMALL = {"hidden_sizes": [8], "optimizer": "adam", "epochs": 1}


def kicked(every):
    return {"xml": slider_file(), "kick_every": every}


def test_an_unstable_step_ends_the_episode_before_it_and_leaves_no_trace():
    job, snapshot = job_and_snapshot(SLIDER, envs=1, steps=6, kwargs=kicked(4))
    worker = Worker(job)
    first, second = worker.collect(snapshot), worker.collect(snapshot)
    assert flat(first.observations).ravel().tolist() == [0, 1, 2, 0, 1, 2]
    assert first.truncated.ravel().tolist() == [0, 0, 1, 0, 0, 0] and not first.terminated.any()
    assert flat(first.final_observations).ravel().tolist() == [3, 3]
    assert first.rewards.ravel().tolist() == [1] * 6
    assert [(each.score, each.length, each.unstable) for each in first.episodes] == [(3, 3, True)]
    # The next one came with a rollout's first step, so the replay must not join the two.
    assert flat(second.observations)[0, 0] == 0 and second.continued == [False]


@pytest.mark.parametrize("env", ["HalfCheetah-v5", "Ant-v5"])
def test_the_mujoco_back_end_notices_too(env):
    job, snapshot = job_and_snapshot(env, envs=3, steps=4, backend="mujoco")
    worker = Worker(job)
    worker.collect(snapshot)
    worker.backend.task.sim.qvel[1, 0] = 1e12
    segment = worker.collect(snapshot)
    assert [(each.env, each.length) for each in segment.episodes if each.unstable] == [(1, 4)]
    assert segment.continued == [True, False, True] and worker.running.lengths[1] == 4
    assert not any(each.unstable for each in worker.collect(snapshot).episodes)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (SMALL, {}),
        (SMALL | {"recurrent": True, "recurrent_size": 4}, {"overlap": True}),
        (SMALL, {"whole_episodes": 2}),
        (TINY_TD3 | {"class_path": "TD3"}, {}),
    ],
)
def test_a_rare_one_is_counted_and_reported_once(model, data, capfd):
    options = {"env_kwargs": kicked(67), "model": model, "data": TINY | data}
    run = train(SLIDER, 576, **options)
    said = "".join(capfd.readouterr())
    assert (
        said.count("unstable") == 1 and "timestep" in said and not Path("MUJOCO_LOG.TXT").exists()
    )
    assert max(logged(run, "rollout/unstable_steps").values()) == 8
    assert max(logged(run, "rollout/return").values()) <= 10 > checkpoint(run)["filter"]["mean"][0]


def test_evaluation_and_the_gate_do_not_score_it(capsys):
    gate = lit_dppo.EvaluationGate(target=1, screening_episodes=20, confirmation_episodes=100)
    run = train(
        SLIDER, 64, env_kwargs=kicked(33), data=TINY, model=SMALL, trainer={"callbacks": [gate]}
    )
    assert summary(run)["status"] == "finished"
    score = lit_dppo.evaluate(run, episodes=5)
    assert score.returns == [10, 10, 10, 2, 10] and score.unstable_episodes == 1
    assert "unstable" in capsys.readouterr().err
    with pytest.raises(RuntimeError, match="unstable in 10 of the last 10"):
        lit_dppo.evaluate(run, env_kwargs={"kick_every": 3})


@pytest.mark.parametrize("every", [1, 7])
def test_a_run_in_which_it_keeps_happening_fails(every):
    with pytest.raises(RuntimeError, match="went unstable in"):
        train(SLIDER, 5000, env_kwargs=kicked(every), data=TINY, model=SMALL, out="run")
    assert summary("run")["status"] == "failed" and summary("run")["worker_restarts"] == 0


@pytest.mark.slow
def test_a_cheetah_with_too_long_a_time_step_is_called_unstable(cli):
    stock = Path(gym.__file__).parent / "envs" / "mujoco" / "assets" / "half_cheetah.xml"
    Path("coarse.xml").write_text(stock.read_text().replace('timestep="0.01"', 'timestep="0.2"'))
    flags = f"--env HalfCheetah-v5 --env-kwargs '{json.dumps({'xml_file': './coarse.xml'})}'"
    assert "went unstable" in cli(f"check {flags} --steps 100", status=1).out
    assert "went unstable" in cli(f"run {flags} --workers 1", status=1).err


@pytest.mark.parametrize("env", [SLIDER, "awkward_envs:BareSlider-v0"])
def test_saved_state_leaves_out_meshes_and_keeps_what_was_changed(env):
    spec = EnvSpec(env, {"xml": slider_file(20_000)})
    original, copy = spec.make(), spec.make()
    state, copys_state = EnvState(original), EnvState(copy)
    original.reset(seed=0), copy.reset(seed=1)
    original.step(np.ones(1, np.float32))
    model = original.unwrapped.model
    model.opt.viscosity, model.light_pos[0, 0], model.geom_friction[1, 0] = 0.5, 7, 0.3
    assert len(state.save()) < 30_000 and model.mesh_vert.nbytes > 200_000

    model.mesh_vert[0] = 0.25
    copys_state.restore(state.save())
    assert (copy.unwrapped.model.light_pos[0, 0], copy.unwrapped.model.mesh_vert[0, 0]) == (7, 0.25)
    for action in np.float32([[1], [-1], [0.5]]):
        np.testing.assert_equal(copy.step(action), original.step(action))
    np.testing.assert_equal(copy.unwrapped.data.qpos, original.unwrapped.data.qpos)


def test_a_run_on_bare_mujoco_resumes_exactly():
    options = {
        "env_kwargs": {"xml": slider_file()},
        "data": TINY,
        "model": SMALL | {"lr_schedule": "constant"},
    }
    whole, half = (train("awkward_envs:BareSlider-v0", steps, **options) for steps in (128, 64))
    assert_same_result(whole, lit_dppo.train(resume=half, steps=128))


def test_a_space_is_saved_once_it_has_changed_or_has_been_drawn_from():
    original, copy = (gym.make("Pendulum-v1") for _ in range(2))
    saver, restorer = EnvState(original), EnvState(copy)
    own = copy.action_space
    restorer.restore(saver.save())
    assert copy.action_space is own
    original.action_space.sample()
    original.observation_space.high[2] = 5
    restorer.restore(saver.save())
    assert copy.action_space.sample() == original.action_space.sample()
    assert copy.observation_space.high[2] == 5
