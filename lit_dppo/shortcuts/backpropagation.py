"""Backpropagation through a dense actor or critic, spelled out for float32 on a CPU."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy, nn

from lit_dppo import shortcuts
from lit_dppo.errors import tell
from lit_dppo.networks.architecture import LEAKY_SLOPE, Architecture
from lit_dppo.networks.layers import ACTIVATIONS
from lit_dppo.shortcuts import amd_kernels as kernels

Gradients = list[tuple[Tensor, np.ndarray]]  # each parameter with its own

_aten = torch.ops.aten
# In this family of AMD's, NumPy takes up to 3.5 times torch's time for so many multiplications.
_EARLY_ZEN, _LARGE_PRODUCT = 23, 1e6

# From the gradient for an activation's outputs, and its inputs, to the gradient for those.
# tanh and relu work in place, so their outputs stand for their inputs.
_BACKWARD: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "tanh": lambda gradient, outputs: _aten.tanh_backward.grad_input(
        gradient, outputs, grad_input=gradient
    ),
    "relu": lambda gradient, outputs: _aten.threshold_backward.grad_input(
        gradient, outputs, 0, grad_input=gradient
    ),
    "leaky_relu": lambda gradient, inputs: _aten.leaky_relu_backward.default(
        gradient, inputs, LEAKY_SLOPE, False
    ),
    "silu": lambda gradient, inputs: _aten.silu_backward.default(gradient, inputs),
    "elu": lambda gradient, inputs: _aten.elu_backward.default(gradient, 1, 1, 1, False, inputs),
    "gelu": lambda gradient, inputs: _aten.gelu_backward.default(gradient, inputs),
}


def _tanh_in_place(inputs: Tensor) -> Tensor:
    """torch's own is slow on AMD processors, and NumPy's is quick only with AVX-512."""
    if not kernels.HAS_AVX512:
        return kernels.tanh_of_half_in_place(inputs.add_(inputs))
    array = inputs.numpy()
    np.tanh(array, out=array)
    return inputs


_FORWARD = ACTIVATIONS | {"tanh": _tanh_in_place, "relu": torch.relu_}


def covers(architecture: Architecture, settings: Any) -> bool:
    """Whether `Pass` knows the stock networks that these describe, and is wanted."""
    is_dense = not (architecture.encoder or architecture.recurrent or architecture.convolutional)
    return is_dense and shortcuts.is_enabled("direct_gradients") and not settings.compile


def takes(observations: Tensor) -> bool:
    return kernels.is_plain(observations) and not torch.is_autocast_enabled("cpu")


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """NumPy's is mostly the quicker, but its threads would fight torch's for the cores."""
    stalls = len(left) * right.size >= _LARGE_PRODUCT and kernels.amd_family() == _EARLY_ZEN
    if torch.get_num_threads() == 1 and not stalls:
        return left @ right if len(right) > 1 else np.dot(left, right)  # `@` is slow with one row
    return kernels.times_transpose(from_numpy(left), from_numpy(right.T)).numpy()


class Weights:
    """Those of an `Actor` or a `Critic`, looked up once."""

    def __init__(self, module: Any, activation: str) -> None:
        self.columns, self.activation = module.trunk.columns, activation
        self.layers = [_Layer(layer) for layer in (*module.trunk.dense, module.head)]


class _Layer:
    def __init__(self, module: Any) -> None:
        parts: Any = module if isinstance(module, nn.Sequential) else (module, None)
        linear, self.norm = parts
        self.weight, self.bias = linear.weight, linear.bias

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        if torch.get_num_threads() > 1:  # a bias added on one core would pull all rows to its cache
            return kernels.times_transpose(from_numpy(inputs), self.weight, self.bias).numpy()
        sums = product(inputs, self.weight.numpy().T)
        sums += self.bias.numpy()
        return sums


class Pass:
    """One pass through a network, to be made under `torch.no_grad`. A Q critic takes `actions`."""

    def __init__(
        self, weights: Weights, observations: np.ndarray, actions: np.ndarray | None = None
    ) -> None:
        self._weights, self._memories = weights, []
        features = observations if weights.columns is None else observations[:, weights.columns]
        self._observed = features.shape[1]
        if actions is not None:
            features = np.concatenate([features, actions], axis=1)
        for layer in weights.layers:
            inputs, features = features, layer(features)
            sums = normed = from_numpy(features)
            moments: Sequence[Tensor] = ()
            if norm := layer.norm:
                shape = norm.normalized_shape
                normed, *moments = torch.native_layer_norm(
                    sums, shape, norm.weight, norm.bias, norm.eps
                )
            if layer is not weights.layers[-1]:
                features = _FORWARD[weights.activation](normed).numpy()
            self._memories.append((layer, inputs, sums, normed, moments))
        self.outputs = features

    def gradients(self, for_outputs: np.ndarray) -> Gradients:
        found: Gradients = []
        self._back(for_outputs, found)
        return found

    def for_actions(self, for_outputs: np.ndarray) -> np.ndarray:
        """The gradient for a Q critic's actions."""
        first = self._weights.layers[0].weight.numpy()
        return product(self._back(for_outputs, None), first[:, self._observed :])

    def _back(self, for_outputs: np.ndarray, found: Gradients | None) -> np.ndarray:
        """Gives the gradient for the first layer's sums, and adds the parameters' to `found`."""
        gradient, above = for_outputs.astype(np.float32, copy=False), None
        ones, wanted = np.ones((1, len(gradient)), np.float32), found is not None
        for layer, inputs, sums, normed, moments in reversed(self._memories):
            if above:
                for_features = from_numpy(product(gradient, above.weight.numpy()))
                for_sums = _BACKWARD[self._weights.activation](for_features, normed)
                if norm := layer.norm:
                    affine, shape = (norm.weight, norm.bias), norm.normalized_shape
                    for_sums, *for_affine = _aten.native_layer_norm_backward.default(
                        for_sums, sums, shape, *moments, *affine, (True, wanted, wanted)
                    )
                    if found is not None:
                        found += zip(affine, map(Tensor.numpy, for_affine), strict=True)
                gradient = for_sums.numpy()
            if found is not None:
                found.append((layer.weight, product(gradient.T, inputs)))
                found.append((layer.bias, product(ones, gradient)[0]))
            above = layer
        return gradient


def as_loss(
    loss: float, gradients: Gradients, figures: dict[str, Any]
) -> tuple[Tensor, dict[str, Tensor]]:
    """A loss whose `backward` hands over the gradients, and the figures as tensors."""
    total, *recorded = from_numpy(np.array([loss, *figures.values()], np.float32)).unbind()
    parameters, arrays = zip(*gradients, strict=True)
    total = _KnownGradients.apply(total, list(map(from_numpy, arrays)), *parameters)
    return total, dict(zip(figures, recorded, strict=True))


def agree(direct: Callable[[], Tensor], by_autograd: Tensor, network: nn.Module) -> bool:
    """Whether two losses have the same gradients."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]

    def flat_gradients(loss: Tensor) -> Tensor:
        return torch.cat([each.flatten() for each in torch.autograd.grad(loss, parameters)])

    try:
        ours = flat_gradients(direct())
    except (AttributeError, RuntimeError):  # one of torch's private functions has gone or changed
        return False
    theirs = flat_gradients(by_autograd)
    if not (agrees := bool((ours - theirs).norm() <= 1e-3 * theirs.norm())):
        tell("The direct gradients disagree with autograd's, so autograd is used.")
    return agrees


class _KnownGradients(torch.autograd.Function):
    """Puts the gradients through autograd's last stage, where DDP and users' hooks wait."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: Any, *parameters: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(ctx.gradients, scale)
