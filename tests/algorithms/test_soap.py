from statistics import geometric_mean

import pytest
import torch
from helpers import TINY, train
from torch.testing import assert_close

from lit_dppo.algorithms.soap import OneSidedSoap, Soap
from lit_dppo.errors import RunError

OPTIONS = {"betas": (0.9, 0.99), "eps": 1e-8, "fused": True}


def rotation(size):
    return torch.linalg.qr(torch.randn(size, size, dtype=torch.float64)).Q


def test_the_first_step_is_the_gradient_with_its_singular_values_set_to_one():
    torch.manual_seed(0)
    left, right = rotation(3), rotation(5)[:3]
    weight, bias = torch.zeros(3, 5, dtype=torch.float64), torch.zeros(2, dtype=torch.float64)
    weight.grad = left @ torch.diag(torch.tensor([9.0, 1, 0.2]).double()) @ right
    bias.grad = torch.tensor([4.0, -0.1]).double()
    Soap([weight, bias], lr=0.1, **OPTIONS).step()
    assert_close(weight, -0.1 * left @ right, atol=1e-5, rtol=0)
    assert_close(bias, torch.tensor([-0.1, 0.1]).double())


def test_one_sided_steps_are_signs_along_the_inputs_axes():
    torch.manual_seed(0)
    left, right = rotation(3), rotation(3)
    weight = torch.zeros(3, 3, dtype=torch.float64)
    weight.grad = left @ torch.diag(torch.tensor([9.0, 1, 0.2]).double()) @ right
    OneSidedSoap([weight], lr=0.1, **OPTIONS).step()
    assert_close(weight, -0.1 * left.sign() @ right, atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", [Soap, OneSidedSoap])
@pytest.mark.parametrize("seed", range(3))
def test_rotating_the_gradients_rotates_the_whole_path(seed, kind):
    torch.manual_seed(seed)
    left, right = rotation(4), rotation(4)
    if kind is OneSidedSoap:
        left = torch.eye(4, dtype=torch.float64)
    plain, turned = (torch.zeros(4, 4, dtype=torch.float64) for _ in range(2))
    optimizer = kind([plain, turned], lr=0.1, **OPTIONS)
    for _ in range(90):
        plain.grad = torch.randn_like(plain) + 0.5
        turned.grad = left @ plain.grad @ right
        optimizer.step()
    assert plain.norm() > 3
    assert_close(turned, left @ plain @ right, atol=1e-5, rtol=0)


@pytest.mark.slow
def test_correlated_inputs_are_fitted_far_better_than_by_adam():
    def error_of(kind, seed):
        torch.manual_seed(seed)
        mixing = torch.logspace(0, -2, 16)[:, None] * rotation(16).float()
        truth, weight = torch.randn(16, 4), torch.zeros(16, 4, requires_grad=True)
        optimizer = kind([weight], **OPTIONS)
        for step in range(1000):
            optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / 1000)
            optimizer.zero_grad()
            (torch.randn(64, 16) @ mixing @ (weight - truth)).square().mean().backward()
            optimizer.step()
        return (weight - truth).norm().item()

    # One seed's factor lies anywhere from 8 to over 1,000.
    factors = [error_of(torch.optim.Adam, seed) / error_of(Soap, seed) for seed in range(8)]
    assert geometric_mean(factors) > 10


def test_divergence_is_reported_as_with_adam():
    model = {"class_path": "extra_models.DivergingPPO", "optimizer": "soap", "epochs": 12}
    with pytest.raises(RunError, match="diverged at step 192"):
        train("extra_envs:Drifting-v0", 256, data=TINY, model=model)
