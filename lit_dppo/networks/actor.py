"""The actor and the critic that algorithms make their networks from. Inputs arrive flat."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from lit_dppo.envs.spaces.masks import FORBIDDEN_LOGIT
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.distributions import Distribution, make_distribution
from lit_dppo.networks.encoders import build_encoder
from lit_dppo.networks.layers import Dense, Memory, linear
from lit_dppo.networks.precision import in_float32, without_autocast

_LARGEST_IMBALANCE = 16


class Trunk(nn.Module):
    """Picks its columns of the observation, encodes them, and applies the dense layers.

    `extra_size` more inputs (an action, or the actor's memory) join after the encoder.
    """

    _indices: Tensor
    _scales: Tensor | None

    def __init__(
        self,
        architecture: Architecture,
        keys: list[str] | None,
        columns: list[int] | None,
        extra_size: int = 0,
    ) -> None:
        super().__init__()
        self.columns = columns
        if columns is not None:  # a list would be sent to the device in every pass
            self.register_buffer("_indices", torch.tensor(columns), persistent=False)
        is_adjacent = columns and columns == list(range(columns[0], columns[-1] + 1))
        self._span = slice(columns[0], columns[-1] + 1) if columns and is_adjacent else None
        self.input_size = architecture.observations.size if columns is None else len(columns)
        groups = architecture.observations.read_by(keys)
        size = self.input_size
        self.encoder: nn.Module | None = None
        if architecture.encoder or architecture.convolves(groups):
            self.encoder, size = build_encoder(architecture, groups, size)
        scales = _balance(size, extra_size) if architecture.balance_inputs and extra_size else None
        self.register_buffer("_scales", scales, persistent=False)
        sizes = [size + extra_size, *architecture.hidden_sizes]
        self.dense = Dense(
            sizes, architecture.activation, architecture.orthogonal_init, architecture.layer_norm
        )

    def forward(self, observations: Tensor, extra: Tensor | None = None) -> Tensor:
        """The last dense layer's outputs, for observations with any leading axes."""
        features = observations
        if self._span and self.encoder is None and self.training:
            features = observations[..., self._span]  # an update would hold a copy until its end
        elif self.columns is not None:
            features = observations.index_select(-1, self._indices)
        if self.encoder is not None:
            encoded = self.encoder(features.flatten(0, -2))
            features = encoded.reshape(*features.shape[:-1], encoded.shape[-1])
        if extra is not None:
            features = torch.cat([features, extra], dim=-1)
            if self._scales is not None:
                features = features * self._scales
        return self.dense(features)


def _balance(observations: int, actions: int) -> Tensor:
    """A factor for each input. Among many observations, a critic would miss what actions do."""
    imbalance = min(max(1, observations / actions), _LARGEST_IMBALANCE)
    return torch.tensor([min(1, 2 / imbalance)] * observations + [imbalance**0.5] * actions)


class Actor(nn.Module):
    """`trunk`, then `memory` if it is recurrent, then `head`, which feeds `distribution`.

    In a run with action masks, the learner's observations end with theirs, which no trunk reads.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.trunk = Trunk(architecture, architecture.actor_keys, architecture.actor_columns)
        self.feature_size: int = self.trunk.dense.output_size
        self.memory: Memory | None = None
        if architecture.recurrent:
            self.memory = Memory(self.feature_size, architecture.recurrent_size)
            self.feature_size = architecture.recurrent_size
        self.distribution: Distribution = make_distribution(architecture)
        self.mask_start = _mask_start(architecture)
        self.head = linear(
            self.feature_size,
            self.distribution.input_size,
            architecture.orthogonal_init,
            architecture.output_gain,
        )

    def forward(
        self, observations: Tensor, state: Tensor | None = None, masks: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """One step: the deterministic action, and the next recurrent state."""
        features, state = self.features(observations, state)
        if masks is None:
            masks = self.masks_in(observations)
        return self.distribution.mean(self.outputs(features, masks)), state

    def masks_in(self, observations: Tensor) -> Tensor | None:
        """The action masks at the end of these observations, or None in a run without masks."""
        return None if self.mask_start is None else observations[..., self.mask_start :]

    def outputs(self, features: Tensor, masks: Tensor | None) -> Tensor:
        """The distribution's inputs. Actions that the masks forbid get a very low logit."""
        outputs = in_float32(self.head, features)
        if masks is None:
            return outputs
        others = outputs[..., : -masks.shape[-1]]
        logits = outputs[..., -masks.shape[-1] :]
        logits = logits.masked_fill(masks == 0, FORBIDDEN_LOGIT)
        return torch.cat([others, logits], dim=-1) if others.shape[-1] else logits

    def features(
        self, observations: Tensor, state: Tensor | None = None, starts: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """What the head reads, and the next state.

        With `starts`, observations are sequences of shape (time, batch, size).
        """
        features = self.trunk(_without_masks(observations, self.mask_start))
        if self.memory is None or state is None:
            return features, state
        with without_autocast(features):
            if starts is None:
                return self.memory.step(features.float(), state)
            return self.memory.unroll(features.float(), state, starts), None


class Critic(nn.Module):
    """Estimates a value from an observation, and `extra_size` more inputs such as an action."""

    def __init__(self, architecture: Architecture, extra_size: int, gain: float = 1.0) -> None:
        super().__init__()
        self.trunk = Trunk(
            architecture, architecture.critic_keys, architecture.critic_columns, extra_size
        )
        self.head = linear(self.trunk.dense.output_size, 1, architecture.orthogonal_init, gain)
        self.mask_start = _mask_start(architecture)

    def forward(self, observations: Tensor, extra: Tensor | None) -> Tensor:
        """One float32 value for each observation."""
        features = self.trunk(_without_masks(observations, self.mask_start), extra)
        return in_float32(self.head, features).squeeze(-1)


def _mask_start(architecture: Architecture) -> int | None:
    """How many inputs come before the mask, if there is one."""
    return architecture.observations.size if architecture.masked else None


def _without_masks(inputs: Tensor, mask_start: int | None) -> Tensor:
    return inputs if mask_start is None else inputs[..., :mask_start]


def numpy_weights(module: nn.Module) -> dict[str, np.ndarray]:
    """A copy of the `state_dict` as NumPy arrays, to send to the workers."""
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's CPU generator, and puts it back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
