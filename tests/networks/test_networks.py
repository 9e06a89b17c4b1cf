import numpy as np
import pytest
import torch
from helpers import job_and_snapshot
from torch import distributions as reference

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
    sums = inputs @ dense[0][0].weight.t() + dense[0][0].bias
    normal = (sums - sums.mean(1, True)) / (sums.var(1, unbiased=False, keepdim=True) + 1e-5).sqrt()
    by_hand = {
        "elu": torch.where(normal > 0, normal, normal.exp() - 1),
        "gelu": normal * reference.Normal(0, 1).cdf(normal),
    }
    torch.testing.assert_close(dense(inputs), by_hand[activation])


def test_beta_is_stretched_to_twice_the_width():
    distribution = actor_of(distribution="beta").distribution
    outputs = torch.tensor([1.0] * 4 + [2.0] * 4).expm1().log()  # alpha is 2, and beta is 3
    actions = torch.tensor([-0.999, -0.5, 0.25, 0.999])
    unit = (actions + 1) / 2
    densities = 12 * unit * (1 - unit) ** 2 / 2
    log_prob = distribution.log_prob(outputs, actions).item()
    assert log_prob == pytest.approx(densities.log().sum().item(), abs=1e-3)
    assert distribution.mean(outputs).tolist() == pytest.approx([-0.2] * 4, abs=1e-6)
    entropy = 9 / 4 - np.log(12) + np.log(2)
    assert distribution.entropy(outputs).item() == pytest.approx(4 * entropy, abs=1e-5)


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
