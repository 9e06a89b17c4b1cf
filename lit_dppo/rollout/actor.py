"""The actor in NumPy. A test ties it to the torch modules."""

from collections.abc import Callable

import numpy as np

from lit_dppo.networks.architecture import LEAKY_SLOPE, Architecture
from lit_dppo.rollout.messages import Snapshot
from lit_dppo.rollout.sampling import SAMPLERS

_WIDE = 50_000  # weights in a layer, beyond which multiplying row by row is too slow


def _sigmoid(inputs: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * inputs)


_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "relu": lambda inputs: np.maximum(inputs, 0),
    "leaky_relu": lambda inputs: np.maximum(inputs, LEAKY_SLOPE * inputs),
    "silu": lambda inputs: inputs * _sigmoid(inputs),
}


class _Linear:
    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        self.weight = weight.T.astype(np.float32, copy=False)
        self.bias = bias.astype(np.float32)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        if self.weight.size > _WIDE:
            return inputs @ self.weight + self.bias
        # Row by row: a matrix product would round differently for each batch size, and then
        # results would depend on how the environments are shared among workers.
        return np.matmul(inputs[:, None], self.weight)[:, 0] + self.bias


class NumpyActor:
    def __init__(self, architecture: Architecture, snapshot: Snapshot) -> None:
        weights = snapshot.weights
        self.filter = snapshot.filter
        self.columns = architecture.actor_columns
        self.activation = _ACTIVATIONS[architecture.activation]
        self.sampler = SAMPLERS[architecture.distribution](architecture, snapshot)
        names = [f"trunk.dense.{i}" for i in range(len(architecture.hidden_sizes))] + ["head"]
        *self.dense, self.head = (
            _Linear(weights[f"{n}.weight"], weights[f"{n}.bias"]) for n in names
        )
        self.gates = None
        if architecture.recurrent:
            matrices = [weights["memory.weight_ih_l0"], weights["memory.weight_hh_l0"]]
            bias = weights["memory.bias_ih_l0"] + weights["memory.bias_hh_l0"]
            self.gates = _Linear(np.hstack(matrices), bias)
        self.encoder = None
        if architecture.encoder:
            from lit_dppo.networks.encoders import numpy_encoder

            prefix = "trunk.encoder."
            own = {n.removeprefix(prefix): w for n, w in weights.items() if n.startswith(prefix)}
            size = len(self.columns) if self.columns else architecture.observations.size
            self.encoder = numpy_encoder(architecture, own, size)

    def __call__(
        self, observations: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The distribution's inputs for raw, flat observations, and the next recurrent state."""
        features = self.filter(observations)
        if self.columns is not None:
            features = np.ascontiguousarray(features[:, self.columns])
        if self.encoder is not None:
            features = self.encoder(features)
        for layer in self.dense:
            features = self.activation(layer(features))
        if self.gates is not None:
            hidden, cell = state.reshape(len(state), 2, -1).swapaxes(0, 1)
            gates = self.gates(np.concatenate([features, hidden], axis=1))
            write, forget, candidate, read = gates.reshape(len(state), 4, -1).swapaxes(0, 1)
            cell = _sigmoid(forget) * cell + _sigmoid(write) * np.tanh(candidate)
            features = _sigmoid(read) * np.tanh(cell)
            state = np.concatenate([features, cell], axis=1)
        return self.head(features), state
