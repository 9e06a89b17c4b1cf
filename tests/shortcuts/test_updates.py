"""The quick routes through an update must give what torch's own give."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import TINY, assert_same_result, train
from torch.nn.utils import prune
from torch.testing import assert_close

import lit_dppo
from lit_dppo.algorithms.lean_adam import Adam, clip_gradients
from lit_dppo.data.on_policy import Batch
from lit_dppo.envs.spaces.nested import space_to_plain
from lit_dppo.networks.architecture import Architecture
from lit_dppo.shortcuts import direct_gradients


def random_case(seed):
    """Settings, an architecture and a batch, in which some ratios are clipped on each side."""
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    settings = {
        "clip_range": random.uniform(0.1, 0.4),
        "value_weight": random.uniform(0.1, 2),
        "entropy_weight": random.choice([0, 0.3]),
        "bounds_weight": random.choice([0, 0.7]),
    }
    settings = {name: float(value) for name, value in settings.items()}
    parts = {"far": spaces.Box(-1, 1, (2,)), "near": spaces.Box(-1, 1, (3,))}
    bound = np.inf if seed % 7 == 0 else 2.0
    architecture = Architecture(
        space_to_plain(spaces.Dict(parts)),
        space_to_plain(spaces.Box(-bound, bound, (3,))),
        hidden_sizes=[[], [7], [128, 128]][seed % 3],
        activation=["tanh", "relu", "leaky_relu", "silu", "elu", "gelu"][seed // 3 % 6],
        distribution="gaussian",
        actor_keys=["near"] if seed % 5 == 0 else None,
        layer_norm=seed % 4 == 1,
        output_gain=4.0,
        log_std_init=random.uniform(-1, 0.5),
    )
    count = 200
    batch = Batch(
        observations=2 * torch.randn(count, 5),
        actions=torch.randn(count, 3),
        log_probs=0.4 * torch.randn(count),
        advantages=torch.randn(count),
        returns=torch.randn(count),
        values=torch.randn(count),
        weights=torch.rand(count) * (torch.rand(count) > 0.1) / count,
        start_ratios=(0.2 * torch.randn(count)).exp() if random.random() < 0.5 else None,
    )
    return settings, architecture, batch


@pytest.mark.parametrize("seed", range(24))
def test_direct_gradients_are_autograds(seed):
    settings, architecture, batch = random_case(seed)
    quick, slow = lit_dppo.PPO(**settings), lit_dppo.PPO(**settings)
    for agent in (quick, slow):
        agent.build(architecture, seed)
    quick.choose_shortcuts(network_is_stock=True)
    with torch.no_grad():
        means, _ = slow.network(batch.observations)
        batch.actions += means
        batch.log_probs += slow.network.actor.distribution.log_prob(means, batch.actions)

    ours, theirs = quick.loss(batch), slow.loss(batch)
    assert "KnownGradients" in ours.grad_fn.name()
    assert "KnownGradients" not in theirs.grad_fn.name()
    assert_close(ours, theirs)
    figures = quick.take_recorded()
    assert figures == pytest.approx(slow.take_recorded(), abs=1e-5, rel=1e-5)
    assert figures["clip_fraction"] > 0.05
    for loss in (ours, theirs):
        (loss / 3).backward()  # as when gradients are accumulated
    assert_close(*([p.grad for p in agent.parameters()] for agent in (quick, slow)))


UNUSUAL = {
    "value clip": lambda agent: agent.settings.update(value_clip=0.2),
    "activation": lambda agent: setattr(agent.network.critic.trunk.dense, "activation", torch.sin),
    "pruning": lambda agent: prune.l1_unstructured(agent.network.critic.head, "weight", 0.5),
    "hook": lambda agent: agent.network.critic.register_forward_hook(lambda *seen: 2 * seen[2]),
    "objective": lambda agent: setattr(agent, "policy_loss", lambda log_probs, _: log_probs.mean()),
}


class Changing(lit_dppo.RunCallback):
    def __init__(self, change):
        self.change = change

    def on_run_start(self, run):
        self.change(run.agent)


@pytest.mark.parametrize("change", UNUSUAL)
def test_changes_to_a_stock_model_are_honoured(change, monkeypatch):
    def changed_run():
        return train(
            "Pendulum-v1", 128, data=TINY, trainer={"callbacks": [Changing(UNUSUAL[change])]}
        )

    as_usual = changed_run()
    monkeypatch.setenv("LIT_DPPO_WITHOUT", "direct_gradients")
    assert_same_result(as_usual, changed_run())


def test_a_stock_run_takes_the_direct_gradients_and_so_does_a_subclass_with_hooks(monkeypatch):
    class Hooked(lit_dppo.PPO):
        def on_train_epoch_end(self):
            pass

    rows, loss = [], direct_gradients.loss
    monkeypatch.setattr(
        direct_gradients, "loss", lambda *given: rows.append(len(given[-1].weights)) or loss(*given)
    )
    for model in ("PPO", Hooked):
        train("Pendulum-v1", 40, data={"num_envs": 4, "rollout_steps": 10}, model=model)
    assert rows.count(40) == 2 * 3


def test_adam_skips_a_step_whose_scaled_gradients_overflowed():
    weight, scaler = torch.ones(2, requires_grad=True), torch.amp.GradScaler("cpu")
    optimizer = Adam([weight], lr=0.25, fused=True)
    for size in (1e38, 1.0):
        optimizer.zero_grad()
        scaler.scale(size * weight.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert_close(weight, torch.tensor([0.75, 0.75]))


@pytest.mark.parametrize("amsgrad", [False, True])
def test_adam_and_clipping_are_torchs(amsgrad):
    torch.manual_seed(0)
    ours = [torch.randn(shape, requires_grad=True) for shape in [(3, 4), (4,), ()]]
    theirs = copy.deepcopy(ours)
    options = {"lr": 0.1, "eps": 1e-5, "amsgrad": amsgrad, "weight_decay": 0.1, "fused": True}
    quick, stock = Adam(ours, **options), torch.optim.Adam(theirs, **options)
    for step in range(9):
        for index, (mine, other) in enumerate(zip(ours, theirs, strict=True)):
            rests = step % 4 == index
            mine.grad = None if rests else torch.randn_like(mine) * 3.0 ** -(step % 3)
            other.grad = copy.deepcopy(mine.grad)
        clip_gradients(ours, 1.0)
        torch.nn.utils.clip_grad_norm_(theirs, 1.0)
        assert quick.step(lambda: "the loss") == stock.step(lambda: "the loss")
    assert_close(ours, theirs)
    assert_close(quick.state_dict()["state"], stock.state_dict()["state"])


@pytest.mark.slow
def test_compiling_changes_nothing_that_is_learnt_or_saved():
    graphs, adam = [], {"optimizer": "adam"}

    def backend(graph, _inputs):  # traces as usual, but needs no C++ compiler
        graphs.append(graph)
        return graph

    with torch.compiler.set_stance(force_backend=backend):
        compiled = train("Pendulum-v1", 128, data=TINY, model=adam | {"compile": True})
    assert graphs
    assert_same_result(compiled, train("Pendulum-v1", 128, data=TINY, model=adam), tolerance=1e-4)


def test_an_idle_weights_momentum_never_becomes_denormal():
    weight = torch.ones(1, requires_grad=True)
    optimizer, momenta = Adam([weight], fused=True), []
    for step in range(1000):
        weight.grad = torch.tensor([float(step == 0)])
        optimizer.step()
        momenta.append(optimizer.state[weight]["exp_avg"].item())
    assert min(filter(None, momenta)) > torch.finfo().tiny and momenta[-1] == 0
