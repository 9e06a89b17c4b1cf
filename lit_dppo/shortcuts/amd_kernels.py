"""Two operations that torch's defaults compute slowly on AMD processors, by faster routes.

Both fall back to torch's own on other makes, on a GPU, in other precisions, and when compiled
or exported.
"""

import contextlib
import functools
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lit_dppo import shortcuts
from lit_dppo.networks.layers import Dense

HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
# Below these sizes, oneDNN's set-up outweighs the gain. Under autograd there is more to set up.
_FEWEST_WEIGHTS = 128 * 128
_FEWEST_MULTIPLICATIONS = 2e6
_ZEN_5 = 26  # before it, AVX-512 is no quicker than the AVX2 that MKL uses
_CPU_INFO = Path("/proc/cpuinfo")


@functools.cache
def amd_family() -> int:
    """0 for other makes."""
    with contextlib.suppress(OSError):
        if found := re.search(r"AuthenticAMD\ncpu family\s*: (\d+)", _CPU_INFO.read_text()):
            return int(found[1])
    return 0


@functools.cache
def _routes() -> tuple[bool, bool]:
    """Whether to take tanh through the sigmoid, and wide products through oneDNN."""
    if not (shortcuts.is_enabled("amd_kernels") and (family := amd_family())):
        return False, False
    return _tanh_agrees(), HAS_AVX512 and family >= _ZEN_5 and _onednn_agrees()


def _tanh_agrees() -> bool:
    inputs = torch.linspace(-9, 9, 99)
    is_there = hasattr(torch.ops.aten, "tanh_backward")
    return is_there and torch.allclose(tanh(inputs), inputs.tanh(), atol=1e-6)


def _onednn_agrees() -> bool:
    matrix = torch.linspace(-1, 1, 64).reshape(8, 8)
    try:
        return torch.allclose(_onednn_product(matrix, matrix), matrix @ matrix.t(), atol=1e-5)
    except (AttributeError, RuntimeError):  # the function is private, and may go or change
        return False


def install(network: nn.Module) -> None:
    """Routes the stock dense layers of a new network through these kernels."""
    sigmoid, onednn = _routes()
    for dense in (module for module in network.modules() if type(module) is Dense):
        if sigmoid and dense.activation is torch.tanh:
            dense.activation = tanh
        for layer in dense.modules():
            if onednn and type(layer) is nn.Linear and layer.weight.numel() >= _FEWEST_WEIGHTS:
                layer.__class__ = Linear


def tanh(inputs: Tensor) -> Tensor:
    """Through the sigmoid, which takes a tenth of the time."""
    return _Tanh.apply(inputs) if is_plain(inputs) else inputs.tanh()


def tanh_of_half_in_place(doubled: Tensor) -> Tensor:
    return doubled.sigmoid_().sub_(0.5).mul_(2)


class Linear(nn.Linear):
    """Through oneDNN, which uses AVX-512 where MKL does not, and so takes half the time."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not is_plain(inputs) or torch.is_autocast_enabled("cpu"):
            return super().forward(inputs)
        outputs = _Linear.apply(inputs.reshape(-1, self.in_features), self.weight, self.bias)
        return outputs.reshape(*inputs.shape[:-1], self.out_features)


def times_transpose(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` for matrices, where no gradient is needed."""
    is_large = left.shape[0] * right.numel() >= _FEWEST_MULTIPLICATIONS
    if is_large and _routes()[1] and is_plain(left):
        return _onednn_product(left, right, bias)
    return torch.nn.functional.linear(left, right, bias)


def is_plain(inputs: Tensor) -> bool:
    return inputs.is_cpu and inputs.dtype is torch.float32 and not torch.compiler.is_compiling()


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor) -> Tensor:
        outputs = tanh_of_half_in_place(inputs + inputs)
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


def _onednn_product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(left, right, bias, "none", [], "")
