"""Dense and recurrent layers."""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from lit_dppo.networks.architecture import LEAKY_SLOPE

_FIRST_BIAS_STD = 0.4

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "leaky_relu": functools.partial(functional.leaky_relu, negative_slope=LEAKY_SLOPE),
    "silu": functional.silu,
    "elu": functional.elu,
    "gelu": functional.gelu,
}
# These get their gradient from their outputs, so overwriting the inputs halves an update's memory.
_IN_PLACE = {
    ACTIVATIONS["tanh"]: torch.tanh_,
    ACTIVATIONS["relu"]: torch.relu_,
    ACTIVATIONS["elu"]: functional.elu_,
}
_LARGE = 2**20  # numbers


def linear(inputs: int, outputs: int, orthogonal: bool, gain: float | None = None) -> nn.Linear:
    """A linear layer with zero biases. `gain` scales an output layer's initial weights."""
    layer = nn.Linear(inputs, outputs)
    with torch.no_grad():
        if orthogonal:
            nn.init.orthogonal_(layer.weight, 2**0.5 if gain is None else 1)
        if gain is not None:
            layer.weight *= gain
        layer.bias.zero_()
    return layer


class Dense(nn.ModuleList):
    """Linear layers, each followed by the activation. A layer norm goes between the two."""

    def __init__(
        self, sizes: Sequence[int], activation: str, orthogonal: bool, layer_norm: bool = False
    ) -> None:
        super().__init__()
        for inputs, outputs in itertools.pairwise(sizes):
            layer = linear(inputs, outputs, orthogonal)
            self.append(nn.Sequential(layer, nn.LayerNorm(outputs)) if layer_norm else layer)
        if layer_norm and len(self):
            # With zero biases, the norm would give an input and any multiple of it one output.
            nn.init.normal_(self.get_parameter("0.0.bias"), std=_FIRST_BIAS_STD)
        self.activation = ACTIVATIONS[activation]
        self.output_size = sizes[-1]

    def forward(self, features: Tensor) -> Tensor:
        """The last layer's activations, or the inputs if there are no layers."""
        for layer in self:
            features = layer(features)
            activation = self.activation
            if features.requires_grad and features.numel() >= _LARGE and _is_plain(layer):
                activation = _IN_PLACE.get(activation, activation)
            features = activation(features)
        return features


def _is_plain(layer: nn.Module) -> bool:
    """Whether nothing but the activation reads its outputs."""
    return type(layer) is nn.Linear and not (layer._forward_hooks or layer._backward_hooks)


class Memory(nn.LSTM):
    """An LSTM whose state is one tensor, hidden and cell side by side."""

    weight_ih_l0: Tensor
    weight_hh_l0: Tensor
    bias_ih_l0: Tensor
    bias_hh_l0: Tensor

    def unroll(self, inputs: Tensor, state: Tensor, starts: Tensor) -> Tensor:
        """Outputs for (time, batch, features). The state is zeroed where `starts` is true."""
        hidden, cell = state.unsqueeze(0).chunk(2, dim=-1)
        # Between episode starts the whole stretch goes through the fused kernel at once.
        has_start = starts.any(dim=1).tolist()
        times = [time for time, starts_here in enumerate(has_start) if starts_here]
        edges = sorted({0, len(inputs), *times})
        outputs = []
        for first, last in itertools.pairwise(edges):
            keep = ~starts[first].unsqueeze(-1)
            output, (hidden, cell) = self(inputs[first:last], (hidden * keep, cell * keep))
            outputs.append(output)
        return torch.cat(outputs)

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step, spelled out so that it exports with a dynamic batch."""
        hidden, cell = state.chunk(2, dim=-1)
        gates = functional.linear(inputs, self.weight_ih_l0, self.bias_ih_l0)
        gates = gates + functional.linear(hidden, self.weight_hh_l0, self.bias_hh_l0)
        write, forget, candidate, read = gates.chunk(4, dim=-1)
        cell = forget.sigmoid() * cell + write.sigmoid() * candidate.tanh()
        hidden = read.sigmoid() * cell.tanh()
        return hidden, torch.cat([hidden, cell], dim=-1)
