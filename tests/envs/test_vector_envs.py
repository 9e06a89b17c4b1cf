import gymnasium as gym
import numpy as np
import pytest
from batched_envs import MODES, Counting, fixed_size, vectorized
from forked import Forked
from helpers import (
    CPU,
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
from probe_envs import vector

import lit_dppo
from lit_dppo.data.replay import Replay
from lit_dppo.data.shaping import Shaping
from lit_dppo.rollout.tensor.segment import TensorSegment
from lit_dppo.rollout.worker import Worker

NAME = "batched_envs:vectorized"
# Short rollouts and small networks, so that a few thousand steps are enough.
SHORT = {"num_envs": 16, "rollout_steps": 8}
FAST = {"hidden_sizes": [16, 16], "lr": 0.01, "optimizer": "adam"}
SMALL = {"hidden_sizes": [8], "optimizer": "adam", "epochs": 1}
RECURRENT = SMALL | {"recurrent": True, "recurrent_size": 4}


@pytest.mark.parametrize(
    ("probe", "mode", "values", "score"),
    [
        ("Endless", "Disabled", {0: 10}, 5),
        ("Countdown", "NextStep", {0: 4.095}, 5),
        ("ReusedArray", "NextStep", {0: 9, 1: 10}, 3),
        ("ReusedArray", "SameStep", {0: 9, 1: 10}, 3),
    ],
)
@pytest.mark.slow
def test_probes_give_their_values_through_each_autoreset_mode(mode, probe, values, score):
    kwargs = {"id": f"{probe}-v0", "mode": mode}
    run = train(NAME, 6000, env_kwargs=kwargs, model=FAST | {"gamma": 0.9}, data=SHORT)
    policy = lit_dppo.load(run)
    assert {seen: policy.value(vector(seen)) for seen in values} == pytest.approx(values, abs=0.3)
    assert set(logged(run, "rollout/return").values()) == {score}
    assert lit_dppo.evaluate(run, episodes=3).returns == [score] * 3


@pytest.mark.parametrize("mode", MODES)
def test_a_segment_has_true_final_observations_and_no_false_transition(mode):
    kwargs = {"id": "Countdown-v0", "mode": mode}
    job, snapshot = job_and_snapshot(NAME, 2, 7, kwargs, "vector", recurrent=True, recurrent_size=4)
    worker, transitions = Worker(job), []
    for _ in range(6):
        segment = worker.collect(snapshot)
        following = segment.following(segment.observations, segment.final_observations)
        seen, then = flat(segment.observations)[..., 0], flat(following)[..., 0]
        transitions += zip(seen[segment.valid], then[segment.valid], strict=True)
        assert (segment.terminated == (segment.valid & (then == 5))).all()
        assert (segment.starts[1:] & segment.valid[1:] == (seen == 0)[1:]).all()
        assert not segment.states[seen == 0].any()
    assert set(transitions) == {(step, step + 1) for step in range(5)}


@pytest.mark.parametrize("mode", MODES)
def test_a_time_limit_has_its_final_observation_though_the_reset_reuses_the_array(mode):
    kwargs = {"id": "ReusedArray-v0", "mode": mode}
    job, snapshot = job_and_snapshot(NAME, 2, 12, kwargs, "vector")
    segment = Worker(job).collect(snapshot)
    following = segment.following(segment.observations, segment.final_observations)
    assert segment.truncated.sum() >= 4 and not segment.terminated.any()
    assert (flat(following)[segment.valid] == 1).all()
    assert {(episode.score, episode.length) for episode in segment.episodes} == {(3, 4)}


@pytest.mark.parametrize("alpha", [0, 0.6])
def test_replay_never_draws_a_step_that_only_resets(alpha):
    job, snapshot = job_and_snapshot("batched_envs:Counting", 3, 5, backend="vector")
    worker, replay = Worker(job), Replay(60, 3, job.architecture, alpha, CPU)
    for _ in range(6):
        replay.add(TensorSegment.of(worker.collect(snapshot)))
    indices, _ = replay.sample(np.random.default_rng(0), (4, 200), 1.0)
    drawn = replay.transitions(indices, 1, 1.0, Shaping())
    assert (drawn.next_observations["observation"] == drawn.observations["observation"] + 1).all()
    assert set(drawn.rewards.flatten().tolist()) == {1}


def test_steps_that_only_reset_are_not_counted_filtered_or_logged():
    run = train(Counting, 90, data={"num_envs": 3, "rollout_steps": 60}, model=SMALL)
    stored = checkpoint(run)["filter"]
    assert stored["count"] == summary(run)["env_steps"] == 40 + 45 + 48
    assert stored["mean"] == pytest.approx([(20 * 1 + 15 * 3 + 12 * 6) / 133])
    assert set(logged(run, "info/paid").values()) == {1}


@pytest.mark.parametrize(
    ("mode", "model"),
    [
        *((mode, RECURRENT) for mode in MODES),
        ("NextStep", TINY_TD3 | {"class_path": "TD3", "n_step": 3}),
    ],
    ids=[*MODES, "TD3"],
)
def test_a_resume_is_exact(mode, model, capsys):
    options = {"env_kwargs": {"id": "Aim-v0", "mode": mode}, "data": TINY, "model": model}
    whole = train(NAME, 220, out="whole", **options)
    stopped = train(NAME, 220, out="stopped", trainer={"max_epochs": 2}, **options)
    lit_dppo.train(resume=stopped, trainer={"max_epochs": 100})
    assert_same_result(whole, stopped)
    assert "not exact" not in capsys.readouterr().err


@pytest.mark.slow
def test_asynchronous_copies_learn_in_workers_and_say_what_a_resume_lacks(cli, capsys):
    kwargs = {"id": "Aim-v0", "kind": "async", "normalize": True}
    data = {"num_envs": 4, "rollout_steps": 32}
    model = FAST | {"gamma": 0}
    run = train(vectorized, 5000, workers=2, env_kwargs=kwargs, model=model, data=data)
    assert -3 < summary(run)["return_mean"] < -0.5  # with exploration, in the task's own units
    assert "Bypassing NormalizeReward" in capsys.readouterr().err
    assert -1 < lit_dppo.evaluate(run, env=NAME, env_kwargs=kwargs).mean < 0
    lit_dppo.train(vectorized, resume=run, steps=5300)
    assert "this resume is not exact" in capsys.readouterr().err


@pytest.mark.slow
def test_ranks_workers_and_drivers_do_not_change_the_result(cli):
    flags = f"--env {NAME} --data.env_kwargs.id Aim-v0 --steps 150 --data.num_envs 4 "
    flags += "--data.rollout_steps 16 --model.optimizer adam"  # SOAP magnifies rounding
    cli(f"run {flags} --workers 0 --out one")
    Forked(f"fit {flags} --devices 2 --out two").finish()
    assert_same_result("one", "two", tolerance=1e-5)


@pytest.mark.slow
def test_gymnasiums_own_batched_cartpole_is_checked_gated_and_exported(cli):
    flags = """--env gymnasium:make_vec --env-kwargs '{"id": "CartPole-v1"}'"""
    assert "the vector back end" in cli(f"check {flags} --steps 20").out
    gate = lit_dppo.EvaluationGate(target=30, screening_episodes=5, confirmation_episodes=10)
    options = {"env_kwargs": {"id": "CartPole-v1"}, "trainer": {"callbacks": [gate]}}
    run = train("gymnasium:make_vec", 10_000, model=FAST, **options)
    assert summary(run)["status"] == "solved"
    assert lit_dppo.evaluate(run, episodes=5).mean > 30
    cli(f"export {run} --to policy.pt2")


@pytest.mark.parametrize(
    ("env", "data", "words"),
    [
        (Counting, {"episode_steps": 3}, "data.episode_steps needs copies that can be stopped"),
        (Counting, {"whole_episodes": 1}, "data.whole_episodes"),
        (Counting, {"wrappers": ["ClipAction"]}, "data.wrappers are for single environments"),
        (Counting, {"backend": "gymnasium"}, "data.backend"),
        (Counting, {"env_kwargs": {"num_envs": 16}}, "comes from data.num_envs"),
        (fixed_size, {}, "gave a batch of 3 where 32 were wanted"),
        ("batched_envs:fixed_size", {}, "gave a batch of 3 where"),
        ("batched_envs:NoFinals", {}, "has no final_obs"),
    ],
)
def test_what_cannot_be_honoured_is_refused(env, data, words):
    with pytest.raises(ValueError, match=words):
        train(env, 64, data=data)


def test_what_comes_back_decides():
    def ordinary(num_envs=7):
        return gym.wrappers.TimeLimit(gym.make("Wage-v0"), num_envs)

    assert summary(train(ordinary, 64, data=TINY, model=SMALL))["return_mean"] == 7
    open_ended = train(lambda **kwargs: Counting(**kwargs), 64, data=TINY, model=SMALL)
    assert summary(open_ended)["return_mean"] < 4
