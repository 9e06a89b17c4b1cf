"""The sizes of the stock networks, worked out without making them."""

import dataclasses
import math

from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.picture_plan import PicturePlan

_CONV1D_CHANNELS = (32, 32, 64, 64)


@dataclasses.dataclass
class NetworkSize:
    """Counts of numbers, which leave out what is small or unknown: biases, and a user's encoder.

    Attributes:
        width: The outputs of its last layer.
        matrices: The outputs and inputs of each weight matrix.
        kept: The activations of one sample that the backward pass needs.
        widest: The most outputs that one layer has.
    """

    width: int
    matrices: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    kept: int = 0
    widest: int = 0

    @property
    def weights(self) -> int:
        """In all its matrices."""
        return sum(map(math.prod, self.matrices))

    def add_layer(self, outputs: int, kept_copies: int = 1) -> None:
        """Put a linear layer at its end."""
        self.matrices.append((outputs, self.width))
        self.kept += kept_copies * outputs
        self.widest = max(self.widest, outputs)
        self.width = outputs


def actor_size(architecture: Architecture) -> NetworkSize:
    """Of an `Actor`."""
    size = _trunk_size(architecture, "actor", 0)
    if architecture.recurrent:
        size.width += architecture.recurrent_size
        size.add_layer(4 * architecture.recurrent_size, kept_copies=2)  # the gates, and the states
        size.width = architecture.recurrent_size
    actions = architecture.actions
    size.add_layer(len(actions.continuous_columns) + sum(actions.choices), kept_copies=2)
    return size


def critic_size(architecture: Architecture, extra_size: int) -> NetworkSize:
    """Of a `Critic` with so many more inputs."""
    size = _trunk_size(architecture, "critic", extra_size)
    size.add_layer(1)
    return size


def _trunk_size(architecture: Architecture, reader: str, extra_size: int) -> NetworkSize:
    size = _encoder_size(architecture, reader)
    size.width += extra_size
    keeps_its_input = architecture.activation not in ("tanh", "relu")
    for outputs in architecture.hidden_sizes:
        size.add_layer(outputs, 1 + keeps_its_input + architecture.layer_norm)
    return size


def _encoder_size(architecture: Architecture, reader: str) -> NetworkSize:
    groups = architecture.read_by(reader)
    size = NetworkSize(width=0)
    if architecture.encoder == "conv1d":
        frames = math.prod((architecture.observations.space.shape or ())[:-1])
        length = sum(math.prod(group.shape) for group in groups) // frames
        size.width = size.widest = _CONV1D_CHANNELS[-1] * length
        size.kept = 2 * sum(_CONV1D_CHANNELS) * length
    elif architecture.encoder is None:
        for group in groups:
            outputs = [math.prod(group.shape)]
            if group.is_picture and architecture.convolutional:
                outputs = PicturePlan(group.shape).output_sizes()
                size.kept += sum(outputs)
            size.width += outputs[-1]
    return size
