"""NumPy versions of the layers and activations in `networks/layers.py`."""

from collections.abc import Callable, Mapping

import numpy as np

from lit_dppo.networks.architecture import LEAKY_SLOPE

_WIDE = 50_000  # weights in a layer, beyond which multiplying row by row is too slow
# Abramowitz and Stegun 7.1.26, within 1.5e-7. NumPy has no error function.
_ERFC_TERMS = np.array([1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0], "f")


def sigmoid(inputs: np.ndarray) -> np.ndarray:
    """The logistic function, through tanh so that it cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * inputs)


def _gelu(inputs: np.ndarray) -> np.ndarray:
    size = np.abs(inputs) * 0.5**0.5
    tail = 0.5 * np.polyval(_ERFC_TERMS, 1 / (1 + 0.3275911 * size)) * np.exp(-size * size)
    return inputs * np.where(inputs > 0, 1 - tail, tail)


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "relu": lambda inputs: np.maximum(inputs, 0),
    "leaky_relu": lambda inputs: np.maximum(inputs, LEAKY_SLOPE * inputs),
    "silu": lambda inputs: inputs * sigmoid(inputs),
    "elu": lambda inputs: np.maximum(inputs, np.expm1(np.minimum(inputs, 0))),
    "gelu": _gelu,
}


class Linear:
    """`nn.Linear`, from its weight and bias."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        self.weight = weight.T.astype(np.float32, copy=False)
        self.bias = bias.astype(np.float32)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        if self.weight.size > _WIDE:
            return inputs @ self.weight + self.bias
        # Row by row: a matrix product would round differently for each batch size, and then
        # results would depend on how the environments are shared among workers.
        return np.matmul(inputs[:, None], self.weight)[:, 0] + self.bias


class LayerNorm:
    """`nn.LayerNorm` with its default epsilon, from its weight and bias."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        self.weight = weight
        self.bias = bias
        self.shares = np.full(len(weight), 1 / len(weight), np.float32)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        # Dot products of each row avoid the Python overhead of `mean`.
        centred = inputs - np.vecdot(inputs, self.shares)[:, None]
        variance = np.vecdot(centred, centred) / len(self.shares)
        return centred / np.sqrt(variance + 1e-5)[:, None] * self.weight + self.bias


class Memory:
    """One step of an LSTM whose state is one array, hidden and cell side by side."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        matrices = [weights["memory.weight_ih_l0"], weights["memory.weight_hh_l0"]]
        bias = weights["memory.bias_ih_l0"] + weights["memory.bias_hh_l0"]
        self.gates = Linear(np.hstack(matrices), bias)

    def __call__(self, inputs: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hidden, cell = state.reshape(len(state), 2, -1).swapaxes(0, 1)
        gates = self.gates(np.concatenate([inputs, hidden], axis=1))
        write, forget, candidate, read = gates.reshape(len(state), 4, -1).swapaxes(0, 1)
        cell = sigmoid(forget) * cell + sigmoid(write) * np.tanh(candidate)
        hidden = sigmoid(read) * np.tanh(cell)
        return hidden, np.concatenate([hidden, cell], axis=1)
