import numpy as np
import pytest
import torch
from helpers import job_and_snapshot
from torch import distributions as reference
from torch.nn import functional

from lit_dppo.networks import kernels
from lit_dppo.networks.actor_critic import build_network
from lit_dppo.rollout.actor import NumpyActor

SHAPES = [
    {"activation": "tanh"},
    {"activation": "relu", "distribution": "beta", "hidden_sizes": [300, 200]},
    {"activation": "silu", "distribution": "bounded_gaussian", "encoder": "conv1d"},
    {"activation": "leaky_relu", "recurrent": True, "recurrent_size": 5},
    {"encoder": "extra_models.Encoder", "encoder_kwargs": {"width": 3}, "actor_keys": ["z"]},
    {"distribution": "categorical", "kwargs": {"actions": "multi_discrete"}, "hidden_sizes": []},
]


def network_and_twin(**shape):
    job, snapshot = job_and_snapshot("extra_envs:Spaces", log_std_init=-0.7, **shape)
    return job.architecture, build_network(job.architecture), NumpyActor(job.architecture, snapshot)


@pytest.mark.parametrize("shape", SHAPES)
@torch.no_grad()
def test_the_numpy_actor_is_the_torch_actor(shape):
    architecture, network, twin = network_and_twin(**shape)
    random = np.random.default_rng(0)
    observations = random.standard_normal((6, architecture.observations.size), np.float32)
    state = random.standard_normal((6, architecture.state_size), np.float32)
    outputs, next_state = twin(observations, state)
    actions = twin.sampler.sample(outputs, [random] * 6, np.arange(6)).astype(np.float32)

    inputs = torch.tensor(observations), torch.tensor(state)
    mean, torch_state = network.actor(*inputs)
    log_probs = network.actor.distribution.log_prob(network(*inputs)[0], torch.tensor(actions))
    np.testing.assert_allclose(twin.sampler.mean(outputs), mean, atol=1e-5)
    np.testing.assert_allclose(next_state, torch_state, atol=1e-5)
    np.testing.assert_allclose(twin.sampler.log_prob(outputs, actions), log_probs, atol=1e-4)


@pytest.mark.parametrize("shape", [SHAPES[i] for i in (0, 1, 2, 5)])
@torch.no_grad()
def test_samples_have_the_stated_entropy_and_mean(shape):
    _, network, twin = network_and_twin(**shape)
    distribution, random = network.actor.distribution, np.random.default_rng(1)
    outputs = np.tile(random.standard_normal(distribution.input_size, np.float32), (8000, 1))
    actions = twin.sampler.sample(outputs, [random] * 8000, np.zeros(8000, int))
    entropy = distribution.entropy(torch.tensor(outputs))[0].item()
    assert -twin.sampler.log_prob(outputs, actions).mean() == pytest.approx(entropy, abs=0.06)
    if shape.get("distribution") != "categorical":
        np.testing.assert_allclose(actions.mean(0), twin.sampler.mean(outputs)[0], atol=0.04)


def test_beta_is_torchs_beta_stretched_to_twice_the_width():
    distribution = network_and_twin(distribution="beta")[1].actor.distribution
    torch.manual_seed(0)
    outputs = 3 * torch.randn(5, 8)
    expected = reference.Beta(*(functional.softplus(outputs) + 1).chunk(2, -1))
    unit = expected.sample()
    log_probs = (expected.log_prob(unit) - np.log(2)).sum(-1)
    close = {"atol": 1e-4, "rtol": 0}
    torch.testing.assert_close(distribution.log_prob(outputs, 2 * unit - 1), log_probs, **close)
    torch.testing.assert_close(distribution.mean(outputs), 2 * expected.mean - 1, **close)


def test_the_bounded_gaussians_entropy_falls_to_zero_and_no_further():
    distribution = network_and_twin(distribution="bounded_gaussian")[1].actor.distribution
    assert distribution.entropy(torch.full((8,), -1e9)).item() == pytest.approx(0, abs=1e-5)
    middle = 4 * 0.5 * np.log(2 * np.pi * np.e * 0.5 + 1)
    assert distribution.entropy(torch.zeros(8)).item() == pytest.approx(middle)


@torch.no_grad()
def test_an_unrolled_sequence_equals_single_steps_with_resets():
    memory = network_and_twin(recurrent=True, recurrent_size=5)[1].actor.memory
    torch.manual_seed(0)
    inputs, state, starts = torch.randn(12, 3, 8), torch.randn(3, 10), torch.rand(12, 3) < 0.2
    unrolled = memory.unroll(inputs, state, starts)
    assert starts.any()
    for step in range(12):
        output, state = memory.step(inputs[step], state * ~starts[step, :, None])
        torch.testing.assert_close(unrolled[step], output)


@pytest.mark.parametrize("avx512", [False, True])
def test_tanh_in_place_is_tanh_on_any_processor(avx512, monkeypatch):
    monkeypatch.setattr(kernels, "_HAS_AVX512", avx512)
    inputs = torch.linspace(-100, 100, 4001)
    expected = inputs.tanh()
    assert kernels.tanh_in_place(inputs) is inputs
    torch.testing.assert_close(inputs, expected, rtol=0, atol=3e-7)


def test_fast_kernels_give_torchs_values_and_gradients():
    torch.manual_seed(0)
    inputs = [torch.randn(*s, requires_grad=True) for s in ((3, 7, 130), (140, 130), (140,))]
    results = []
    for tanh, linear in ((kernels.tanh, kernels.linear), (torch.tanh, functional.linear)):
        outputs = tanh(linear(*inputs) / 10)
        results.append([outputs, *torch.autograd.grad(outputs.square().sum(), inputs)])
    torch.testing.assert_close(*results, atol=2e-5, rtol=1e-4)
