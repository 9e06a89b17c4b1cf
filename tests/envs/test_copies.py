"""Copies that share a simulator, a file, a licence or a generator."""

import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from awkward_envs import Sluggish
from helpers import TINY, assert_same_result, logged, summary, train
from report_envs import Aim

import lit_dppo
from lit_dppo.envs.independence import require_independent
from lit_dppo.envs.spec import EnvSpec

THROUGH_FILE = "--env report_envs:Aim-v0 --data.wrappers [awkward_envs.ThroughFile]"
SHORT = "--data.rollout_steps 20 --steps 120 --model.epochs 1"
INLINE_AND_TWO = [0, pytest.param(2, marks=pytest.mark.slow)]


@pytest.mark.parametrize(
    ("wrap", "workers"), [(lambda env: env, 0), (gym.Wrapper, 0), (gym.Wrapper, 1)]
)
def test_one_object_for_all_copies_is_refused(wrap, workers):
    env = gym.make("report_envs:Aim-v0")
    with pytest.raises(ValueError, match="returned the same object"):
        train(lambda: wrap(env), 64, workers=workers, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env report_envs:SharedSimulator-v0", "disturb each other"),
        ("--env report_envs:OneLicence-v0", "already running"),
        (THROUGH_FILE, "disturb each other"),
    ],
)
def test_copies_that_cannot_share_a_process_are_found(flags, message, cli):
    for said in (
        cli(f"run {flags} --eval-every 0 --workers 0", 2).err,
        cli(f"run {flags} --data.num_envs 1 --workers 0", 2).err,
        cli(f"check {flags} --steps 20", 1).out,
    ):
        assert message in said and "data.exclusive" in said


def test_a_single_copy_that_is_never_evaluated_needs_no_setting():
    run = train("report_envs:OneLicence-v0", 32, data={"num_envs": 1, "rollout_steps": 32})
    assert lit_dppo.evaluate(run).lengths == [10] * 10


@pytest.mark.parametrize("workers", INLINE_AND_TWO)
@pytest.mark.parametrize("name", ["SharedSimulator", "OneLicence"])
@pytest.mark.slow
def test_exclusive_copies_train_and_are_evaluated(name, workers, cli, evaluate):
    flags = f"--env report_envs:{name}-v0 --data.exclusive true"
    cli(f"run {flags} {SHORT} --workers {workers} --eval-every 40 --out run")
    assert set(logged("run", "rollout/length").values()) == {10}
    assert list(logged("run", "eval/length").values()) == [10] * 3
    assert summary("run")["worker_restarts"] == 0 and evaluate("run")["lengths"] == [10] * 10
    cli(f"check {flags} --steps 20")


def test_exclusive_refuses_too_few_workers(cli):
    flags = "--env report_envs:Aim-v0 --data.exclusive true --data.num_envs 4 --workers 2"
    assert "needs a worker for each of the 4" in cli(f"run {flags}", status=2).err


@pytest.mark.parametrize("workers", INLINE_AND_TWO)
@pytest.mark.slow
def test_each_open_copy_gets_its_own_number(workers, cli, evaluate):
    sizes = f"{SHORT} --data.num_envs 3 --workers {workers}"
    cli(f"run {THROUGH_FILE} --data.index_kwarg slot {sizes} --out run")
    assert {path.name for path in Path().glob("target*")} == {f"target{n}" for n in range(6)}
    cli(f"run --env report_envs:Aim-v0 {sizes} --out control")
    assert_same_result("run", "control")
    assert evaluate("run")["returns"] == evaluate("control")["returns"]
    assert not Path("collided").exists()


def test_numbers_start_at_the_value_that_is_given():
    def make(port):
        env = gym.make("report_envs:Aim-v0")
        env.port = port
        return env

    assert EnvSpec.of(make, {"port": 8000}, index_kwarg="port").make(3).port == 8003


@pytest.mark.slow
def test_a_coin_is_not_taken_for_a_neighbour():
    refusals = 0
    for _ in range(60):  # the chance of one is 1 in 4,096
        try:
            require_independent(EnvSpec("awkward_envs:Coin-v0"), (0, 1), lambda: None)
        except ValueError:
            refusals += 1
    assert refusals <= 1


class SharedDice(Aim):
    dice = (np.random.default_rng, np.random.RandomState, random.Random)

    def __init__(self, kind):
        self.kind = kind

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            SharedDice.generator = self.dice[self.kind](seed)
        return super().reset(seed=seed)

    def observe(self):
        return np.float32([self.generator.random()])


@pytest.mark.parametrize("kind", range(3))
def test_copies_that_share_only_a_generator_are_accepted(kind):
    assert summary(train(SharedDice, 64, env_kwargs={"kind": kind}, data=TINY))["env_steps"] == 64


def test_a_slow_environment_gives_few_steps_to_the_check():
    Sluggish.steps = 0
    require_independent(EnvSpec.of(Sluggish), (0, 1), lambda: None)
    assert Sluggish.steps == 6


@pytest.mark.parametrize("env", ["report_envs:GlobalDice-v0", "awkward_envs:EveryGlobal-v0"])
@pytest.mark.slow
def test_a_seed_repeats_with_the_global_generators(env):
    run = train(env, 128, data=TINY, eval_every=64)
    assert_same_result(run, train(env, 128, data=TINY))
    first = lit_dppo.evaluate(run, seed=1)
    random.seed(5), np.random.seed(5)
    assert lit_dppo.evaluate(run, seed=1) == first != lit_dppo.evaluate(run, seed=2)
    assert np.random.random() == np.random.RandomState(5).random()  # the user's own is left alone
    assert lit_dppo.evaluate(run, seed=1, episodes=3).returns == first.returns[:3]
    assert len(set(first.returns)) == 10
