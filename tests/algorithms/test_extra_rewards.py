"""`extra_rewards`, `normalize` and raw observations, against values worked out by hand."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import TINY_TD3, assert_same_result, logged, summary, train
from torch.testing import assert_close

import lit_dppo
from lit_dppo.errors import RunError, UsageError

DATA = {"num_envs": 2, "rollout_steps": 8, "stagger_episodes": False}


class Counter(gym.Env):
    """It observes 10 times its step, pays 1, and reports the step as a cost. It ends after 5."""

    observation_space = gym.spaces.Box(0, 50, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.t += 1
        info = {"cost": self.t} | ({"end": {"bonus": 7}} if self.t == 5 else {})
        return np.array([10 * self.t], "f"), 1.0, self.t == 5, False, info


def costly(base):
    class Costly(base):
        batches = []

        def extra_rewards(self, transitions):
            before = transitions.raw_observations["observation"]
            assert_close(transitions.raw_next_observations["observation"], before + 10)
            assert_close(transitions.observations, self.normalize(before))
            assert_close(transitions.next_observations, self.normalize(before + 10))
            assert_close(transitions.info["end/bonus"], 7.0 * transitions.terminated)
            assert transitions.rewards.tolist() == [0.5] * 16
            assert transitions.actions.shape == (16, 1)
            return -transitions.info["cost"]

        def loss(self, batch):
            assert_close(self.normalize(batch.raw_observations), batch.observations)
            self.batches.append(batch)
            return super().loss(batch)

    return Costly


def run_of(model, steps=48, **options):
    data = DATA | {"info_keys": ["cost", "end/bonus"], "reward_scale": 0.5, "reward_min": 0}
    return train(Counter, steps, model=model, data=data, **options)


@pytest.mark.parametrize("base", [lit_dppo.PPO, lit_dppo.A2C])
def test_they_reach_the_returns_and_no_score(base):
    model = costly(base)(gamma=0, normalize_values=False, hidden_sizes=[4])
    run = run_of(model, eval_every=32)
    assert model.batches
    for batch in model.batches:
        step = batch.raw_observations["observation"][:, 0] / 10 + 1
        assert_close(batch.returns, 0.5 - step)
    assert summary(run)["return_mean"] == 5
    assert set(logged(run, "eval/return").values()) == {5}
    assert logged(run, "train/extra_reward")[16] == pytest.approx(-21 / 8)


@pytest.mark.parametrize("base", [lit_dppo.DDPG, lit_dppo.TD3, lit_dppo.SAC])
def test_they_reach_n_step_targets_and_no_score(base):
    model = costly(base)(**TINY_TD3 | {"warmup_steps": 16, "n_step": 2, "gamma": 0.5})
    assert summary(run_of(model))["return_mean"] == 5
    assert model.batches
    for batch in model.batches:
        before = batch.raw_observations["observation"][:, 0] / 10
        has_two = batch.raw_next_observations["observation"][:, 0] / 10 - before == 2
        assert has_two.any()
        assert_close(batch.rewards, 0.5 - (before + 1) + has_two * 0.5 * (0.5 - (before + 2)))


class CostlyTD3(lit_dppo.TD3):
    def extra_rewards(self, transitions):
        return transitions.next_observations[:, 0]


def test_a_resume_keeps_them_in_the_replay():
    model = TINY_TD3 | {"class_path": CostlyTD3, "warmup_steps": 16, "lr_schedule": "constant"}
    whole = train(Counter, 64, model=model, data=DATA)
    half = train(Counter, 32, model=model, data=DATA)
    assert_same_result(whole, lit_dppo.train(resume=half, steps=64))


@pytest.mark.parametrize(
    ("hook", "error", "message"),
    [
        (lambda t: t.rewards.mean(), RunError, r"each of the 16 steps.* the shape \(\)"),
        (lambda t: None, RunError, "it returned None"),
        (lambda t: t.rewards * torch.nan, RunError, "extra_rewards returned nan"),
        (lambda t: t.info["cost"], UsageError, r"add cost to data\.info_keys"),
    ],
)
def test_a_mistake_in_the_hook_is_named(hook, error, message):
    mine = type("Mine", (lit_dppo.PPO,), {"extra_rewards": lambda self, given: hook(given)})
    with pytest.raises(error, match=message):
        train(Counter, 16, model=mine(), data=DATA)


def test_a_key_that_info_lacks_is_refused():
    with pytest.raises(UsageError, match=r"info_keys names costs, .* Did you mean cost\?"):
        train(Counter, 16, model=costly(lit_dppo.PPO)(), data=DATA | {"info_keys": ["costs"]})


class Checking(lit_dppo.PPO):
    checked = 0

    def loss(self, batch):
        assert_close(self.normalize(batch.raw_observations), batch.observations)
        self.checked += 1
        return super().loss(batch)


@pytest.mark.parametrize(
    ("env", "data", "settings"),
    [
        ("Camera", {"env_kwargs": {"beside": True}}, {}),
        ("Choices", {"env_kwargs": {"actions": "multi"}, "action_mask": True}, {"recurrent": True}),
    ],
)
def test_so_it_is_with_pictures_masks_and_sequences(env, data, settings):
    model = Checking(hidden_sizes=[4], epochs=1, **settings)
    train(f"shaped_envs:{env}", 48, model=model, data=DATA | data)
    assert model.checked == 3


class Mixed(Counter):
    observation_space = gym.spaces.Dict(
        cell=gym.spaces.Discrete(2), arm=gym.spaces.Dict(angle=Counter.observation_space)
    )

    def reset(self, **options):
        return {"cell": 0, "arm": {"angle": super().reset(**options)[0]}}, {}

    def step(self, action):
        angle, *rest = super().step(action)
        return {"cell": self.t % 2, "arm": {"angle": angle}}, *rest


def test_a_loaded_model_normalises_the_environments_own_observations():
    run = train(Mixed, 10, data=DATA | {"rollout_steps": 5}, model={"hidden_sizes": [4]})
    model = lit_dppo.PPO.load_from_checkpoint(run / "checkpoints" / "last.ckpt")
    angle = torch.tensor([30.0], requires_grad=True)
    inputs = model.normalize({"cell": 1, "arm": {"angle": angle}})
    by_group = {g.name: inputs[g.columns].tolist() for g in model.architecture.observations.groups}
    assert by_group["arm/angle"] == pytest.approx([10 / 200**0.5])
    assert by_group["cell"] == pytest.approx([-(1.5**0.5), 1.5**0.5])
    inputs.sum().backward()
    assert angle.grad.item() == pytest.approx(200**-0.5)
    with pytest.raises(UsageError, match=r"normalize needs observation\['cell'\]"):
        model.normalize({"arm": {"angle": [1.0]}})
    with pytest.raises(UsageError, match=r"has the shape \(2,\), which must end in \(1,\)"):
        model.normalize({"cell": 0, "arm": {"angle": [1.0, 2.0]}})
