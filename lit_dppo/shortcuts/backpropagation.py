"""Backpropagation through a dense actor or critic, spelled out for float32 on a CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_dppo.networks.architecture import LEAKY_SLOPE
from lit_dppo.networks.layers import ACTIVATIONS
from lit_dppo.shortcuts import amd_kernels as kernels

_aten = torch.ops.aten

# From the gradient for an activation's outputs, and its inputs, to the gradient for those.
# Where outputs have replaced the inputs, those serve.
_BACKWARD: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "tanh": lambda gradient, outputs: _aten.tanh_backward.default(gradient, outputs),
    "relu": lambda gradient, inputs: _aten.threshold_backward.grad_input(
        gradient, inputs, 0, grad_input=gradient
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


def _back_through_norm(*arguments: Any) -> tuple[Tensor, ...]:
    return _aten.native_layer_norm_backward.default(*arguments)


_IN_PLACE: dict[str, Callable[[Tensor], Tensor]] = {"tanh": _tanh_in_place, "relu": torch.relu_}


class Pass:
    """One pass through an `Actor` or a `Critic`, to be made under `torch.no_grad`."""

    def __init__(
        self, module: Any, activation: str, observations: Tensor, actions: Tensor | None = None
    ) -> None:
        trunk, activate = module.trunk, _IN_PLACE.get(activation, ACTIVATIONS[activation])
        self._back_through_activation = _BACKWARD[activation]
        inputs = observations if trunk.columns is None else observations[:, trunk.columns]
        self._observed = inputs.shape[1]
        self._inputs = [inputs if actions is None else torch.cat([inputs, actions], dim=1)]
        self.parameters: list[Tensor] = []
        self._weights: list[Tensor] = []
        self._sums: list[Tensor] = []
        self._norms: list[tuple[Any, ...]] = []  # the arguments of each one's backward
        for layer in trunk.dense:
            linear, norm = layer if isinstance(layer, nn.Sequential) else (layer, None)
            sums = self._through(linear)
            self._sums.append(sums if norm is None else self._normalized(sums, norm))
            self._inputs.append(activate(self._sums[-1]))
        self.outputs = self._through(module.head)

    def _through(self, linear: Any) -> Tensor:
        weight, bias = linear.weight, linear.bias
        self.parameters += [weight, bias]
        self._weights.append(weight)
        return kernels.times_transpose(self._inputs[-1], weight, bias)

    def _normalized(self, sums: Tensor, norm: Any) -> Tensor:
        shape, gain, bias = norm.normalized_shape, norm.weight, norm.bias
        outputs, *moments = torch.native_layer_norm(sums, shape, gain, bias, norm.eps)
        self.parameters += [gain, bias]
        self._norms.append((sums, shape, *moments, gain, bias))
        return outputs

    def gradients(
        self, gradient: Tensor, to_parameters: bool = True, to_actions: bool = False
    ) -> tuple[list[Tensor], Tensor | None]:
        """Those for `parameters` and for the actions, given that for the outputs."""
        own: list[Tensor] = []
        for depth, weight in reversed(list(enumerate(self._weights))):
            if to_parameters:
                for_weight = kernels.times_transpose(gradient.t(), self._inputs[depth].t())
                own[:0] = for_weight, gradient.sum(dim=0)
            if depth:
                is_outer = len(weight) == 1  # which is slow as a matrix product
                for_inputs = (
                    gradient * weight if is_outer else kernels.times_transpose(gradient, weight.t())
                )
                gradient = self._back_through_activation(for_inputs, self._sums[depth - 1])
            if depth and self._norms:
                wanted = [True, to_parameters, to_parameters]
                gradient, *for_norm = _back_through_norm(gradient, *self._norms[depth - 1], wanted)
                own[:0] = for_norm if to_parameters else []
        return own, gradient @ self._weights[0][:, self._observed :] if to_actions else None
