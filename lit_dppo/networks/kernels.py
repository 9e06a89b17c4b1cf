"""Two operations that torch's defaults compute slowly on AMD processors, by faster routes.

Both fall back to torch's own on a GPU, in other precisions, and when compiled or exported.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_HAS_ONEDNN = _HAS_AVX512 and hasattr(torch.ops.mkldnn, "_linear_pointwise")
# Below these sizes, oneDNN's set-up outweighs the gain. Under autograd there is more to set up.
_FEWEST_WEIGHTS = 128 * 128
_FEWEST_MULTIPLICATIONS = 2e6


def tanh(inputs: Tensor) -> Tensor:
    """Through the sigmoid, which takes a tenth of the time."""
    return _Tanh.apply(inputs) if is_plain(inputs) else inputs.tanh()


def tanh_in_place(inputs: Tensor) -> Tensor:
    """For plain inputs, where no gradient is needed. NumPy's is quick only with AVX-512."""
    if not _HAS_AVX512:
        return _tanh_of_half(inputs.add_(inputs))
    array = inputs.numpy()
    np.tanh(array, out=array)
    return inputs


def linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Through oneDNN, which uses AVX-512 where MKL does not, and so takes half the time."""
    is_wide = weight.numel() >= _FEWEST_WEIGHTS
    if _HAS_ONEDNN and is_wide and is_plain(inputs) and not torch.is_autocast_enabled("cpu"):
        return _Linear.apply(inputs.flatten(0, -2), weight, bias).unflatten(0, inputs.shape[:-1])
    return torch.nn.functional.linear(inputs, weight, bias)


def times_transpose(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear` for matrices, where no gradient is needed."""
    is_large = left.shape[0] * right.numel() >= _FEWEST_MULTIPLICATIONS
    if _HAS_ONEDNN and is_large and is_plain(left):
        return _onednn_product(left, right, bias)
    return torch.nn.functional.linear(left, right, bias)


def is_plain(inputs: Tensor) -> bool:
    return inputs.is_cpu and inputs.dtype is torch.float32 and not torch.compiler.is_compiling()


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor) -> Tensor:
        outputs = _tanh_of_half(inputs + inputs)
        ctx.save_for_backward(outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _onednn_product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight, for_bias = ctx.needs_input_grad
        return (
            _onednn_product(gradient, weight.t()) if for_inputs else None,
            _onednn_product(gradient.t(), inputs.t()) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
        )


def _tanh_of_half(doubled: Tensor) -> Tensor:
    return doubled.sigmoid_().sub_(0.5).mul_(2)


def _onednn_product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(left, right, bias, "none", [], "")
