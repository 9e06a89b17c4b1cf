"""The quick routes through an update must give what torch's own give."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import TINY, assert_same_result, train
from torch.nn.utils import prune
from torch.nn.utils.parametrizations import weight_norm
from torch.testing import assert_close

import lit_dppo
from lit_dppo.algorithms.optimizers import Adam, clip_gradients
from lit_dppo.data.on_policy import Batch
from lit_dppo.envs.spaces import space_to_plain
from lit_dppo.networks.architecture import Architecture


class AutogradPPO(lit_dppo.PPO):
    pass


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
        activation=["tanh", "relu", "leaky_relu", "silu"][seed % 4],
        distribution="gaussian",
        actor_keys=["near"] if seed % 5 == 0 else None,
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
    quick, slow = lit_dppo.PPO(**settings), AutogradPPO(**settings)
    for agent in (quick, slow):
        agent.build(architecture, seed)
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
    "weight norm": lambda agent: weight_norm(agent.network.critic.trunk.dense[0]),
    "pruning": lambda agent: prune.l1_unstructured(agent.network.actor.head, "weight", 0.5),
    "hook": lambda agent: agent.network.critic.register_forward_hook(lambda *seen: 2 * seen[2]),
    "objective": lambda agent: setattr(agent, "policy_loss", lambda log_probs, _: log_probs.mean()),
}


@pytest.mark.parametrize("change", UNUSUAL)
def test_changes_to_a_stock_model_are_honoured(change):
    _, architecture, batch = random_case(1)
    agents = lit_dppo.PPO(), AutogradPPO()
    for agent in agents:
        agent.build(architecture)
        UNUSUAL[change](agent)
        agent.loss(batch).backward()
    assert_close(*([p.grad for p in agent.parameters()] for agent in agents))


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


def test_compiling_changes_nothing_that_is_learnt_or_saved():
    graphs = []

    def backend(graph, _inputs):  # traces as usual, but needs no C++ compiler
        graphs.append(graph)
        return graph

    with torch.compiler.set_stance(force_backend=backend):
        compiled = train("Pendulum-v1", 128, data=TINY, model={"compile": True})
    assert graphs
    assert_same_result(compiled, train("Pendulum-v1", 128, data=TINY), tolerance=1e-4)
