"""Backpropagation through a dense actor or critic, spelled out for float32 on a CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_dppo.networks.architecture import LEAKY_SLOPE
from lit_dppo.networks.layers import ACTIVATIONS
from lit_dppo.shortcuts import amd_kernels as kernels

_aten = torch.ops.aten

# From the gradient for an activation's outputs, and its inputs, to the gradient for those.
# tanh wants its outputs, which have replaced its inputs.
_BACKWARD: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "tanh": lambda gradient, outputs: _aten.tanh_backward.default(gradient, outputs),
    "relu": lambda gradient, inputs: _aten.threshold_backward.default(gradient, inputs, 0),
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


class Pass:
    """One pass through an `Actor` or a `Critic`, to be made under `torch.no_grad`."""

    def __init__(self, module: Any, activation: str, observations: Tensor) -> None:
        trunk = module.trunk
        activate = _tanh_in_place if activation == "tanh" else ACTIVATIONS[activation]
        self._back_through_activation = _BACKWARD[activation]
        self._layers = [(linear.weight, linear.bias) for linear in (*trunk.dense, module.head)]
        self._inputs = [observations if trunk.columns is None else observations[:, trunk.columns]]
        self._sums: list[Tensor] = []
        for layer in self._layers[:-1]:
            self._sums.append(kernels.times_transpose(self._inputs[-1], *layer))
            self._inputs.append(activate(self._sums[-1]))
        self.outputs = kernels.times_transpose(self._inputs[-1], *self._layers[-1]).numpy()

    def gradients(self, for_outputs: np.ndarray) -> list[tuple[Tensor, Tensor]]:
        """Each parameter with its gradient, given that for the outputs."""
        gradient, pairs = torch.from_numpy(for_outputs.astype(np.float32, copy=False)), []
        for depth, (weight, bias) in reversed(list(enumerate(self._layers))):
            for_weight = kernels.times_transpose(gradient.t(), self._inputs[depth].t())
            pairs += [(weight, for_weight), (bias, gradient.sum(dim=0))]
            if depth:
                for_inputs = kernels.times_transpose(gradient, weight.t())
                gradient = self._back_through_activation(for_inputs, self._sums[depth - 1])
        return pairs
