"""What cannot fit in memory is refused before it is allocated."""

from types import SimpleNamespace

import gymnasium as gym
import pytest
from field_envs import Track
from helpers import TINY, train

import lit_dppo
from lit_dppo.networks.sizes import actor_size, critic_size


@pytest.mark.parametrize(
    ("flags", "key"),
    [
        ("--model.hidden_sizes [16384,16384,16384]", "model.hidden_sizes"),
        ("--model.recurrent true --model.recurrent_size 16384", "model.recurrent_size"),
        (
            "--model SAC --model.minibatch_size 1000000 --model.hidden_sizes [2048]",
            "model.minibatch_size",
        ),
        ("--data.rollout_steps 2000000", "data.rollout_steps"),
    ],
)
def test_an_oversized_setting_is_named(flags, key, cli, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=8 * 10**9))
    refusal = cli(f"run --env field_envs:Track-v0 --workers 0 {flags}", status=2).err
    assert key in refusal and "GB of memory" in refusal


@pytest.mark.parametrize(
    ("env", "settings"),
    [("Hopper-v5", {"recurrent": True}), ("CartPole-v1", {"hidden_sizes": [7, 9, 5]})],
)
def test_the_estimate_counts_the_weights_that_are_built(env, settings):
    model = lit_dppo.PPO(epochs=1, **settings)
    train(env, 64, data=TINY, model=model)
    architecture = model.architecture
    sizes = actor_size(architecture), critic_size(architecture, architecture.state_size // 2)
    matrices = [weight for weight in model.network.parameters() if weight.ndim == 2]
    assert sum(size.weights for size in sizes) == sum(each.numel() for each in matrices)


def test_a_huge_discrete_observation_is_refused():
    class Huge(Track):
        observation_space = gym.spaces.Discrete(10**12)

    with pytest.raises(ValueError, match="too many to be one-hot"):
        train(Huge, 64)
