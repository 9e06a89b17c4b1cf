import pytest
import torch

from lit_dppo.networks.layers import ACTIVATIONS, Dense


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_large_batch_has_the_gradient_of_its_halves(activation):
    """Only the whole is large enough for its activations to be computed in place."""
    torch.manual_seed(0)
    dense = Dense([2, 256], activation, orthogonal=False).double()
    inputs = torch.randn(4096, 2).double()
    gradients = []
    for parts in (1, 2):
        total = sum(dense(part).square().sum() for part in inputs.chunk(parts))
        gradients.append(torch.autograd.grad(total, list(dense.parameters())))
    torch.testing.assert_close(*gradients)
