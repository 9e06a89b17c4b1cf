"""What reaches `training_step`."""

import pytest
import torch
from extra_models import WatchedPPO
from helpers import checkpoint, train

from lit_dppo.errors import UsageError
from lit_dppo.runtime.rollouts import Rollouts


def batches_of(env, steps, data, **model):
    WatchedPPO.seen.clear()
    run = train(env, steps, data=data, model={"class_path": WatchedPPO, **model})
    return run, list(WatchedPPO.seen)


@pytest.mark.parametrize("data", [{}, {"overlap": True}, {"whole_episodes": 3}])
@pytest.mark.parametrize(
    "model",
    [
        {"distribution": "gaussian"},
        {"distribution": "bounded_gaussian"},
        {"distribution": "beta"},
        {"recurrent": True, "sequence_length": 8},
        {"recurrent": True, "shared_trunk": True, "encoder": "conv1d", "distribution": "beta"},
    ],
)
def test_without_learning_every_ratio_is_one_though_observations_drift(model, data):
    data = {"num_envs": 3, "rollout_steps": 21} | data
    _, seen = batches_of(
        "extra_envs:Drifting-v0", 300, data, lr=0, output_gain=1, epochs=1, **model
    )
    assert len(seen) >= 3
    for batch, ratios in seen:
        assert (ratios[batch.weights > 0] - 1).abs().max() < 1e-4
        assert batch.weights.sum().item() == pytest.approx(1)


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize(
    ("env", "kwargs", "model"),
    [
        ("Choices", {"actions": "multi"}, {}),
        ("Choices", {"actions": "mixed"}, {"distribution": "beta"}),
        ("Choices", {"actions": "mixed", "source": None}, {}),
        ("Camera", {"beside": True, "shape": [64, 64, 30]}, {}),  # more than is read at once
    ],
)
@pytest.mark.slow
def test_so_it_is_with_masks_mixed_actions_and_pictures(env, kwargs, model, recurrent):
    data = {"num_envs": 3, "rollout_steps": 21, "env_kwargs": kwargs, "overlap": True}
    data["action_mask"] = env == "Choices" and "source" not in kwargs
    model |= {"lr": 0, "output_gain": 1, "epochs": 1, "recurrent": recurrent}
    _, seen = batches_of(f"shaped_envs:{env}", 189, data, **model)
    assert len(seen) == 3
    for batch, ratios in seen:
        assert (ratios[batch.weights > 0] - 1).abs().max() < 1e-4
    assert (seen[-1][0].start_ratios - 1).abs().max() < 1e-4


def test_65_samples_in_minibatches_of_32_are_each_used_once_an_epoch():
    data = {"num_envs": 5, "rollout_steps": 13}
    run, seen = batches_of("extra_envs:Drifting-v0", 65, data, epochs=3, minibatch_size=32)
    assert len(seen) == 9 and max(len(batch.actions) for batch, _ in seen) <= 32
    epochs = [
        [a for b, _ in seen if b.epoch == e for a in b.actions[:, 0].tolist()] for e in range(3)
    ]
    assert len(set(epochs[0])) == 65
    assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(epochs[2])
    assert epochs[0] != epochs[1] != epochs[2]
    assert all(torch.isfinite(weight).all() for weight in checkpoint(run)["state_dict"].values())


@pytest.mark.parametrize(("overlap", "lags"), [(False, [0] * 5), (True, [0, 1, 1, 1, 1])])
def test_the_lag_is_exact(overlap, lags, monkeypatch):
    collect, seen = Rollouts.collect, []

    def noting_the_lag(self, *arguments):
        segment, acting_filter = collect(self, *arguments)
        seen.append(self.progress.iteration - segment.version)
        assert acting_filter.moments.count == 20 * segment.version  # the filter lags alike
        return segment, acting_filter

    monkeypatch.setattr(Rollouts, "collect", noting_the_lag)
    data = {"num_envs": 2, "rollout_steps": 10, "overlap": overlap}
    _, batches = batches_of("extra_envs:Drifting-v0", 100, data, epochs=1, lr=0.01)
    assert seen == lags
    for batch, ratios in batches[1:] if overlap else []:
        # The ratios are against the policy that acted, and the clip is centred where they start.
        assert (ratios - 1).abs().max() > 1e-3
        torch.testing.assert_close(ratios, batch.start_ratios)


def test_monte_carlo_returns_of_whole_episodes():
    model = {"gamma": 0.5, "gae_lambda": 1, "normalize_values": False, "epochs": 1}
    _, [(batch, _)] = batches_of(
        "probe_envs:Countdown-v0", 1, {"num_envs": 2, "whole_episodes": 2}, **model
    )
    expected = torch.tensor([1.9375, 1.875, 1.75, 1.5, 1])[batch.observations[:, 0].long()]
    torch.testing.assert_close(batch.returns, expected)
    assert len(expected) == 20


@pytest.mark.parametrize(
    ("time_limit", "episode_steps", "lengths"),
    [
        (200, 15, [[3] * 4, [6, 6], [9], [12]]),
        (15, None, [[3] * 4, [6, 6], [9], [12]]),
        (200, 2, [[2] * 6] * 4),
    ],
)
def test_training_episodes_grow_over_the_run(time_limit, episode_steps, lengths, monkeypatch):
    collect, seen = Rollouts.collect, []

    def noting_the_lengths(self, *arguments):
        segment, acting_filter = collect(self, *arguments)
        seen.append([episode.length for episode in segment.episodes])
        return segment, acting_filter

    monkeypatch.setattr(Rollouts, "collect", noting_the_lengths)
    data = {"num_envs": 1, "rollout_steps": 12, "env_kwargs": {"max_episode_steps": time_limit}}
    data["overlap"] = False
    train("Pendulum-v1", 48, data=data | {"first_episode_steps": 3, "episode_steps": episode_steps})
    assert seen == lengths


def test_growing_episodes_need_a_length_to_grow_to():
    with pytest.raises(UsageError, match=r"first_episode_steps needs a data\.episode_steps"):
        train("gymnasium.envs.classic_control:PendulumEnv", 48, data={"first_episode_steps": 3})
