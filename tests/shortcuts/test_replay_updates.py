"""The direct gradients of DDPG, TD3 and SAC must be autograd's."""

import threading

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import assert_same_result, train
from torch.testing import assert_close

import lit_dppo
from lit_dppo.data.off_policy import ReplayBatch
from lit_dppo.envs.spaces.nested import space_to_plain
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.layers import ACTIVATIONS
from lit_dppo.shortcuts import amd_kernels, backpropagation, halves, replay_gradients

SMALL = {"hidden_sizes": [8], "warmup_steps": 32, "minibatch_size": 16, "optimizer": "adam"}


def random_case(name, seed):
    torch.manual_seed(seed)
    settings = {"temperature_init": 0.3, "temperature_lr": seed % 3} if name == "SAC" else {}
    agent = getattr(lit_dppo, name)(**settings)
    parts = {"far": spaces.Box(-1, 1, (2,)), "near": spaces.Box(-1, 1, (3,))}
    architecture = Architecture(
        space_to_plain(spaces.Dict(parts)),
        space_to_plain(spaces.Box(-2, 2, (3,))),
        hidden_sizes=[[7], [32, 16], [], [9, 9, 9]][seed % 4],
        activation=list(ACTIVATIONS)[seed % 6],
        layer_norm=seed % 5 < 2,
        distribution="squashed_gaussian" if name == "SAC" else "deterministic",
        actor_keys=["near"] if seed % 5 == 0 else None,
        critic_keys=["far"] if seed % 7 == 1 else None,
    )
    agent.build(architecture, seed)
    with torch.no_grad():
        for weight in agent.parameters():  # so that the targets differ from the networks
            weight += 0.1 * torch.randn_like(weight)
        getattr(agent.network, "value_scale", torch.ones(())).fill_(3)
    rows = 37
    (before, after), (actions, noise) = torch.randn(2, rows, 5), torch.randn(2, rows, 3)
    rewards, discounts, importance = torch.rand(3, rows)
    return agent, ReplayBatch(before, actions, rewards, discounts, after, importance, noise, 0.02)


@pytest.mark.parametrize("name", ["DDPG", "TD3", "SAC"])
@pytest.mark.parametrize("seed", range(12))
def test_direct_gradients_are_autograds(name, seed):
    agent, batch = random_case(name, seed)
    actors_turn, in_halves = seed != 5, seed % 2 == seed // 6
    weights = replay_gradients.weights_of(agent.network, agent.architecture.activation)
    ours, figures, errors = replay_gradients.loss(agent, weights, batch, actors_turn, in_halves)
    theirs = agent._critic_loss(batch) + (agent._actor_loss(batch) if actors_turn else 0)

    assert_close(ours, theirs)
    assert_close(errors, agent._td_errors[0])
    numbers = {key: float(value) for key, value in figures.items()}
    assert numbers == pytest.approx(agent.take_recorded(), abs=1e-5, rel=1e-5)
    learning = [weight for weight in agent.parameters() if weight.requires_grad]
    assert_close(*(torch.autograd.grad(x / 3, learning, allow_unused=True) for x in (ours, theirs)))


@pytest.mark.parametrize("family", [0, 23, 25])
@pytest.mark.parametrize("shape", [(256, 256, 64), (1024, 1, 1024), (1, 5, 3)])
def test_products_agree_on_every_processor(family, shape, monkeypatch):
    monkeypatch.setattr(amd_kernels, "amd_family", lambda: family)
    rows, inner, columns = shape
    left, right = torch.randn(inner, rows).T, torch.randn(inner, columns)
    found = torch.from_numpy(backpropagation.product(left.numpy(), right.numpy()))
    assert_close(found, (left.double() @ right.double()).float(), rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ["TD3", "SAC"])
@pytest.mark.parametrize("is_amd", [True, False])
def test_a_run_on_two_threads_learns_what_autograd_does(name, is_amd, monkeypatch):
    threads, fit = set(), replay_gradients._Share.fit_critics

    def watched(*arguments):
        threads.add(threading.get_ident())
        fit(*arguments)

    def run():
        return train("Pendulum-v1", 64, model=getattr(lit_dppo, name)(**SMALL, priority_alpha=0.5))

    monkeypatch.setattr(replay_gradients._Share, "fit_critics", watched)
    monkeypatch.setattr("lit_dppo.session.learner_threads", lambda *_: 2)
    monkeypatch.setattr(halves, "WORTH_THREADS", 0)
    monkeypatch.setattr(halves, "amd_family", lambda: 25 * is_amd)
    direct = run()
    assert len(threads) == (2 if is_amd else 1)  # torch's own threads do not run Python
    threads.clear()
    monkeypatch.setenv("LIT_DPPO_WITHOUT", "direct_gradients")
    assert_same_result(direct, run(), tolerance=1e-4)
    assert not threads


def test_a_hook_on_a_critic_is_honoured():
    class Silenced(lit_dppo.TD3):
        def configure_model(self):
            self.network.critic[0].register_forward_hook(lambda *seen: 0 * seen[2])

    recorded = []

    class Reader(lit_dppo.RunCallback):
        def on_run_start(self, run):
            record = run.agent.record
            run.agent.record = lambda **values: recorded.append(values) or record(**values)

    train("Pendulum-v1", 64, model=Silenced(**SMALL), trainer={"callbacks": [Reader()]})
    values = [float(each["q"]) for each in recorded if "q" in each]
    assert values and not np.any(values)
