import contextlib
import dataclasses
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, checkpoint, flat, job_and_snapshot, summary, train
from pool_contract import check_contract, comparable
from threadpoolctl import threadpool_info, threadpool_limits

from lit_dppo.errors import RunError
from lit_dppo.rollout.messages import Segment
from lit_dppo.rollout.pool import InlinePool
from lit_dppo.rollout.process_pool import ProcessPool
from lit_dppo.rollout.worker import Worker

SMALL = {"hidden_sizes": [8], "epochs": 1, "optimizer": "adam"}
FAULTS = {
    "raise": "raised RuntimeError: the simulator lost its licence",
    "exit": "exited with status 9",
    "hang": "hung for longer than step_timeout (1 s)",
    "nan_obs": "Faulty-v0 (environment 0) gave observation[0] = nan at step 50",
    "inf_reward": "Faulty-v0 (environment 0) gave reward = inf at step 50",
}


@pytest.mark.parametrize(
    "pool_class", [InlinePool, pytest.param(ProcessPool, marks=pytest.mark.slow)]
)
def test_contract(pool_class):
    check_contract(lambda jobs: pool_class(jobs, step_timeout=60))


@pytest.mark.slow
def test_a_quick_worker_begins_its_next_rollout_before_a_slow_one_has_finished():
    kwargs = {"file": "calls"}
    slow, snapshot = job_and_snapshot("extra_envs:Waiting", 1, 4, kwargs | {"steps": 8})
    quick, _ = job_and_snapshot("extra_envs:Counted", 1, 4, kwargs)
    jobs = [slow, dataclasses.replace(quick, envs=range(1, 2))]
    with contextlib.closing(ProcessPool(jobs, step_timeout=5)) as pool:
        pool.start()
        pool.begin_rollout(snapshot)
        assert pool.finish_and_begin(snapshot).envs == [0, 1]
        assert pool.restarts == 0


def train_faulty(steps, **kwargs):
    data = TINY | {"step_timeout": 1, "rollout_steps": 32}
    return train(
        "probe_envs:Faulty-v0",
        steps,
        env_kwargs=kwargs,
        workers=1,
        data=data,
        model=SMALL,
        out="run",
    )


@pytest.mark.parametrize(
    "mode", ["raise", "exit", "nan_obs", "inf_reward", pytest.param("hang", marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_a_worker_that_fails_once_is_replaced(mode, capsys):
    run = train_faulty(384, mode=mode, once="failed")
    assert FAULTS[mode] in capsys.readouterr().err
    result = summary(run)
    assert result["status"] == "finished"
    assert (result["worker_restarts"], result["return_mean"]) == (1, 20)
    assert checkpoint(run)["filter"]["mean"] == [0]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["exit", "hang"])
def test_a_worker_that_fails_beside_a_sound_one_is_replaced_under_overlap(mode, capsys):
    data = TINY | {"step_timeout": 1, "rollout_steps": 32, "overlap": True}
    kwargs = {"mode": mode, "once": "failed"}
    result = summary(
        train("probe_envs:Faulty-v0", 512, env_kwargs=kwargs, workers=2, data=data, model=SMALL)
    )
    assert FAULTS[mode] in capsys.readouterr().err
    assert (result["env_steps"], result["worker_restarts"], result["return_mean"]) == (512, 1, 20)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "at", "limit"),
    [("hang", 5, "3 times in a row"), ("nan_obs", 50, "10 times in a minute")],
)
def test_restarts_are_bounded(mode, at, limit):
    with pytest.raises(RunError, match=limit) as raised:
        train_faulty(4096, mode=mode, at=at)
    assert FAULTS[mode] in str(raised.value)
    assert summary("run")["status"] == "failed"


@pytest.mark.slow
def test_a_slow_rollout_is_no_hang_while_each_step_is_in_time():
    data = {"num_envs": 4, "rollout_steps": 3, "step_timeout": 1}
    run = train("extra_envs:Slow", 12, env_kwargs={"seconds": 0.15}, workers=1, data=data)
    assert summary(run)["worker_restarts"] == 0


@pytest.mark.parametrize("workers", [0, 2])
def test_steps_are_real_calls_and_environments_are_closed(workers):
    data = {"num_envs": 2, "rollout_steps": 15}
    run = train(
        "extra_envs:Counted-v0", 30, env_kwargs={"file": "calls"}, data=data, workers=workers
    )
    calls = Path("calls").read_text()
    checks = workers < 2  # two more copies play three episodes, where copies share a process
    assert calls.count("s") - 15 * checks == summary(run)["env_steps"] == 30
    assert calls.count("c") == 3 + 2 * checks  # one more was built to read the spaces


def test_an_inline_worker_keeps_numpy_to_one_thread_until_the_run_ends(monkeypatch):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def noting_the_threads(*arguments):
        seen.update(blas_threads())
        return collect(*arguments)

    seen = set()
    collect = Worker.collect
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(Worker, "collect", noting_the_threads)
    with threadpool_limits(2, user_api="blas"):
        train("Pendulum-v1", 64, data=TINY, workers=0)
        assert (seen, blas_threads()) == ({1}, {2})


@pytest.mark.parametrize("backend", ["gymnasium", "envpool"])
def test_final_observations_are_true_and_no_transition_is_false(backend):
    options = {"kwargs": {"max_episode_steps": 6}, "backend": backend}
    job, snapshot = job_and_snapshot("Pendulum-v1", envs=3, steps=20, **options)
    segment = Worker(job).collect(snapshot)
    before = flat(segment.observations)
    after = flat(segment.following(segment.observations, segment.final_observations))
    # Every step, those that end an episode included, obeys the pendulum's equation of motion.
    torque = 2 * segment.actions[..., 0].clip(-1, 1)
    speed = (before[..., 2] + 0.05 * (15 * before[..., 1] + 3 * torque)).clip(-8, 8)
    np.testing.assert_allclose(after[..., 2], speed, atol=1e-4)
    assert np.flatnonzero(segment.truncated[:, 0]).tolist() == [5, 11, 17]
    assert not segment.terminated.any()


@pytest.mark.parametrize(
    ("env", "backend"),
    [("Hopper-v5", "mujoco"), ("Hopper-v5", "gymnasium"), ("BipedalWalker-v3", "envpool")],
)
def test_whole_episodes(env, backend):
    job, snapshot = job_and_snapshot(env, envs=3, backend=backend)
    segment = Worker(dataclasses.replace(job, whole_episodes=2)).collect(snapshot)
    assert segment.ended.sum(axis=0).tolist() == [2, 2, 2]
    assert segment.valid.sum() == sum(e.length for e in segment.episodes) < segment.valid.size
    assert segment.rewards.sum() == pytest.approx(sum(e.score for e in segment.episodes))


def test_training_episodes_are_cut_off_out_of_step_and_evaluation_is_not():
    job, snapshot = job_and_snapshot("Pendulum-v1", envs=3, steps=25)
    worker = Worker(dataclasses.replace(job, staggers=True))
    segment = worker.collect(snapshot, episode_steps=10)
    cuts = [(np.flatnonzero(column) + 1).tolist() for column in segment.truncated.T]
    assert cuts == [[10, 20], [4, 14, 24], [8, 18]]
    assert not segment.terminated.any()
    assert [episode.length for episode in worker.play(snapshot, [0], 1000)] == [200]


def test_selecting_and_joining_are_inverse():
    job, snapshot = job_and_snapshot("extra_envs:Drifting-v0", envs=5, steps=30)
    whole = Worker(job).collect(snapshot)
    parts = [whole.select(envs) for envs in (range(2), range(2, 5))]
    np.testing.assert_equal(comparable(Segment.join(parts)), comparable(whole))
