"""Neither the units nor the offset of observations and rewards matter."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from easy_learning import learn
from field_envs import Salary, Track
from helpers import ROOT, TINY, TINY_SAC, TINY_TD3, assert_same_result, checkpoint, train

import lit_dppo
from lit_dppo.data.value_units import ValueUnits
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.rollout.filter import Filter, Moments
from lit_dppo.rollout.tensor.outliers import limited

TINY_PPO = {"hidden_sizes": [16], "optimizer": "adam"}
MODELS = {
    "PPO": TINY_PPO,
    "SAC": TINY_SAC | {"optimizer": "adam"},
    "TD3": TINY_TD3 | {"class_path": "TD3"},
}
GRID = np.linspace(-1, 1, 9, dtype=np.float32)[:, None]
seeds = pytest.mark.parametrize("seed", range(10))


def fitted(samples):
    """A default filter that has seen those samples, in uneven parts."""
    layout = Observations(gym.spaces.Box(-np.inf, np.inf, samples.shape[1:], samples.dtype))
    parts = [Moments.of(part) for part in np.split(samples, [7, 50])]
    return Filter.unseen(layout, None, None).updated(parts)


def of_all_sizes(random, count):
    return random.standard_normal((count, 3)) * 10 ** random.uniform(-2, 9, (count, 1))


@seeds
def test_a_scaled_or_shifted_input_gives_the_same_result(seed):
    random = np.random.default_rng(seed)
    seen = random.standard_normal((200, 3))
    later = of_all_sizes(random, 50)
    scale = 10 ** random.uniform(-20, 20, 3)
    shift = scale * random.uniform(-1e6, 1e6, 3)
    moved = fitted(scale * seen + shift)(scale * later + shift)
    np.testing.assert_allclose(moved, fitted(seen)(later), rtol=1e-5, atol=1e-6)


@seeds
def test_order_is_kept_and_outliers_stay_small(seed):
    random = np.random.default_rng(seed)
    sizes = np.geomspace(0.01, 1e9, 100) * random.uniform(1, 1.2, 100)
    rising = np.concatenate([-sizes[::-1], sizes])[:, None]
    inputs = fitted(random.standard_normal((200, 1)))(rising).ravel()
    assert (np.diff(inputs) > 0).all() and np.abs(inputs).max() < 100


@seeds
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_input_that_never_varied_is_ignored(seed, dtype):
    random = np.random.default_rng(seed)
    level = (random.standard_normal(3) * 10 ** random.uniform(-9, 9, 3)).astype(dtype)
    seen = np.tile(level, (200, 1))
    seen[::2, 0] = np.nextafter(level[0], np.inf)  # rounding is no variation
    assert not fitted(seen)(np.array([level, 1.001 * level, level + 1])).any()


@seeds
def test_torch_normalises_as_numpy_does(seed):
    random = np.random.default_rng(seed)
    filter = fitted(random.standard_normal((200, 3)))
    later = of_all_sizes(random, 50)
    standard = torch.tensor((later - filter.moments.mean) * filter.scale).float()
    limit = torch.tensor(filter.limit)
    inputs = limited(standard, -limit, limit, filter.compresses)
    np.testing.assert_allclose(inputs, filter(later), rtol=1e-5)


@seeds
def test_centring_changes_every_return_by_the_same_amount(seed):
    """Whenever an episode terminates, so ending one sooner is worth what it was."""
    random = np.random.default_rng(seed)
    units = ValueUnits(offset=random.normal(0, 100), scale=random.uniform(0.1, 10))
    rewards = random.standard_normal(random.integers(1, 30))
    discounts = np.append(np.full(len(rewards) - 1, 0.9), 0)
    weights = 0.9 ** np.arange(len(rewards))
    learnt = weights @ units.rewards(rewards, discounts)
    assert units.offset + units.scale * learnt == pytest.approx(weights @ rewards)


class Rescaled(Salary):
    def __init__(self, wage=0.0, unit=1.0):
        super().__init__(wage)
        self.unit = unit

    def pay(self, action):
        return self.unit * super().pay(action)


@pytest.mark.parametrize(
    ("model", "first", "second"),
    [
        *((name, {}, {"wage": 100}) for name in MODELS),
        ("PPO", {}, {"unit": 1e-12}),
        ("TD3", {"unit": 1e-3}, {"unit": 1e-6}),
    ],
)
def test_the_rewards_offset_and_size_change_only_the_value(model, first, second):
    options = {"data": TINY, "model": MODELS[model] | {"gamma": 0.9}}
    usual, other = (
        lit_dppo.load(train(Rescaled, 192, env_kwargs=kwargs, **options))
        for kwargs in (first, second)
    )
    np.testing.assert_allclose(other.act_batch(GRID), usual.act_batch(GRID), atol=2e-3)
    value = (other.value([0.5]) - 10 * second.get("wage", 0)) / second.get("unit", 1)
    assert value == pytest.approx(usual.value([0.5]) / first.get("unit", 1), abs=0.02)


class LateEnd(Track):
    """Each step pays `wage`. After the first rollouts, a positive action ends the episode."""

    def __init__(self, wage):
        self.wage = wage
        self.age = 0

    def step(self, action):
        self.age += 1
        observation, _, is_over, _, info = super().step(action)
        ends = self.age > 40 and action[0] > 0
        return observation, self.wage + 0.01 * self.target, ends, is_over and not ends, info


@pytest.mark.slow
@pytest.mark.parametrize("wage", [-1, 1])
def test_a_termination_keeps_its_meaning_after_rewards_were_centred(wage):
    data = {"num_envs": 8, "rollout_steps": 20}
    model = TINY_PPO | {"lr": 0.02, "gamma": 0.5, "minibatch_size": 80}
    run = train(LateEnd, 2400, env_kwargs={"wage": wage}, data=data, model=model)
    assert checkpoint(run)["learner"]["value_units"]["offset"] == pytest.approx(2 * wage, abs=0.05)
    policy = lit_dppo.load(run)
    assert (np.sign(policy.act_batch(GRID)) == -wage).all()
    assert policy.value([0.0]) == pytest.approx(2 if wage > 0 else -1, abs=0.3)


@pytest.mark.parametrize("model", MODELS)
def test_the_critics_units_survive_a_resume_and_fine_tuning(model):
    options = {"data": TINY, "model": MODELS[model] | {"lr_schedule": "constant"}}
    options["env_kwargs"] = {"wage": 100}
    whole = train("field_envs:Salary-v0", 256, **options)
    parts = train("field_envs:Salary-v0", 128, **options)
    lit_dppo.train(resume=parts, steps=256)
    assert_same_result(whole, parts)
    tuned = train("field_envs:Salary-v0", 64, init_from=whole, **options)
    assert lit_dppo.load(tuned).value([0.0]) == pytest.approx(10_000, rel=0.01)


def test_a_stored_run_keeps_its_clip_and_its_rewards():
    stored = ROOT / "tests/fixtures/format_1_runs/td3_replay"
    saved = checkpoint(train(None, 64, init_from=stored))
    assert (saved["filter"]["clip"], saved["filter"]["min_variance"]) == (10, 1e-8)
    assert saved["learner"]["value_units"]["offset"] == 0


@pytest.mark.slow
def test_a_gauge_that_was_constant_may_drift_also_in_an_export(cli):
    run = learn("field_envs:IdleGauge-v0")
    score = lit_dppo.evaluate(run).mean
    assert lit_dppo.evaluate(run, env_kwargs={"level": 1.001}).mean == score > -1.5
    cli(f"export {run} --to policy.pt2")
    seen = np.float32([[0.5, *[1.001] * 4], [1e4, 0, 0, 0, 0]])
    exported = torch.export.load("policy.pt2").module()(torch.tensor(seen))
    np.testing.assert_allclose(exported, lit_dppo.load(run).act_batch(seen), atol=1e-5)


@pytest.mark.slow
def test_a_faint_input_is_learnt_from():
    assert lit_dppo.evaluate(learn("field_envs:Faint-v0")).mean > -1.5


@pytest.mark.long
def test_rare_alarms_get_their_own_answers():
    policy = lit_dppo.load(train("field_envs:Alarm-v0", 300_000))
    assert [policy.act([1.0]), policy.act([2.0])] == [0, 1]


@pytest.mark.long
@pytest.mark.parametrize(("model", "steps"), [("PPO", 60_000), ("SAC", 4000)])
def test_a_salary_is_no_obstacle_to_the_defaults(model, steps):
    run = train("field_envs:Salary-v0", steps, model={"class_path": model})
    assert lit_dppo.evaluate(run).mean - 1000 > -0.5
    assert lit_dppo.load(run).value([0.0]) == pytest.approx(10_000, rel=0.01)
