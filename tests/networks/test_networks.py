import numpy as np
import pytest
import torch
from helpers import job_and_snapshot
from torch import distributions as reference
from torch.nn import functional

from lit_dppo.networks.actor import numpy_weights
from lit_dppo.networks.numpy_actor.actor import NumpyActor
from lit_dppo.networks.rebuilding import rebuild_actor
from lit_dppo.networks.torch_actor import TorchActor


def architecture_of(**shape):
    return job_and_snapshot("extra_envs:Spaces", log_std_init=-0.7, **shape)[0].architecture


def actor_of(**shape):
    return rebuild_actor(architecture_of(**shape))


@pytest.mark.parametrize("kind", [TorchActor, NumpyActor])
@pytest.mark.parametrize(
    "shape",
    [
        *({"distribution": name} for name in ("gaussian", "beta", "bounded_gaussian")),
        {"distribution": "categorical", "kwargs": {"actions": "multi_discrete"}},
    ],
)
@torch.no_grad()
def test_samples_have_the_stated_entropy_and_mean(shape, kind):
    original, acting = actor_of(**shape), kind(architecture_of(**shape))
    acting.load(numpy_weights(original))
    distribution, random = original.distribution, np.random.default_rng(1)
    outputs = np.tile(random.standard_normal(distribution.input_size, np.float32), (8000, 1))
    actions = acting.sample(outputs, [random] * 8000).astype(np.float32)
    entropy = distribution.entropy(torch.tensor(outputs))[0].item()
    assert -acting.log_prob(outputs, actions).mean() == pytest.approx(entropy, abs=0.06)
    if shape["distribution"] != "categorical":
        np.testing.assert_allclose(actions.mean(0), acting.mean(outputs)[0], atol=0.04)


@pytest.mark.parametrize("activation", ["elu", "gelu"])
@torch.no_grad()
def test_a_layer_norm_comes_between_each_layer_and_its_activation(activation):
    dense = actor_of(activation=activation, layer_norm=True).trunk.dense
    inputs = torch.randn(5, dense[0][0].in_features)
    sums = inputs @ dense[0][0].weight.t()
    normal = (sums - sums.mean(1, True)) / (sums.var(1, unbiased=False, keepdim=True) + 1e-5).sqrt()
    by_hand = {
        "elu": torch.where(normal > 0, normal, normal.exp() - 1),
        "gelu": normal * reference.Normal(0, 1).cdf(normal),
    }
    torch.testing.assert_close(dense(inputs), by_hand[activation])


def test_beta_is_torchs_beta_stretched_to_twice_the_width():
    distribution = actor_of(distribution="beta").distribution
    torch.manual_seed(0)
    outputs = 3 * torch.randn(5, 8)
    expected = reference.Beta(*(functional.softplus(outputs) + 1).chunk(2, -1))
    unit = expected.sample()
    log_probs = (expected.log_prob(unit) - np.log(2)).sum(-1)
    close = {"atol": 1e-4, "rtol": 0}
    torch.testing.assert_close(distribution.log_prob(outputs, 2 * unit - 1), log_probs, **close)
    torch.testing.assert_close(distribution.mean(outputs), 2 * expected.mean - 1, **close)


def test_the_bounded_gaussians_entropy_falls_to_zero_and_no_further():
    distribution = actor_of(distribution="bounded_gaussian").distribution
    assert distribution.entropy(torch.full((8,), -1e9)).item() == pytest.approx(0, abs=1e-5)
    middle = 4 * 0.5 * np.log(2 * np.pi * np.e * 0.5 + 1)
    assert distribution.entropy(torch.zeros(8)).item() == pytest.approx(middle)


@torch.no_grad()
def test_an_unrolled_sequence_equals_single_steps_with_resets():
    memory = actor_of(recurrent=True, recurrent_size=5).memory
    torch.manual_seed(0)
    inputs, state, starts = torch.randn(12, 3, 8), torch.randn(3, 10), torch.rand(12, 3) < 0.2
    unrolled = memory.unroll(inputs, state, starts)
    assert starts.any()
    for step in range(12):
        output, state = memory.step(inputs[step], state * ~starts[step, :, None])
        torch.testing.assert_close(unrolled[step], output)
