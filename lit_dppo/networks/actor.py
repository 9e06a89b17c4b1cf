"""The actor and the critic that algorithms make their networks from. Inputs arrive flat."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from lit_dppo.envs.spaces.masks import FORBIDDEN_LOGIT
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.distributions import make_distribution
from lit_dppo.networks.encoders import build_encoder
from lit_dppo.networks.layers import Dense, Memory, linear
from lit_dppo.networks.precision import in_float32, without_autocast


class Trunk(nn.Module):
    """Picks its columns of the observation, encodes them, and applies the dense layers.

    `extra_size` more inputs (an action, or the actor's memory) join after the encoder.
    """

    _indices: Tensor

    def __init__(self, architecture: Architecture, reader: str, extra_size: int = 0) -> None:
        super().__init__()
        self.columns = columns = getattr(architecture, f"{reader}_columns")
        groups = architecture.observations.read_by(getattr(architecture, f"{reader}_keys"))
        if columns is not None:  # a list would be sent to the device in every pass
            self.register_buffer("_indices", torch.tensor(columns), persistent=False)
        self.input_size = size = architecture.observations.size if columns is None else len(columns)
        self.encoder: nn.Module | None = None
        if architecture.encoder or (
            architecture.convolutional and any(g.is_picture for g in groups)
        ):
            self.encoder, size = build_encoder(architecture, groups, size)
        sizes = [size + extra_size, *architecture.hidden_sizes]
        self.dense = Dense(
            sizes, architecture.activation, architecture.orthogonal_init, architecture.layer_norm
        )

    def forward(self, observations: Tensor, extra: Tensor | None = None) -> Tensor:
        features = observations
        if self.columns is not None:
            features = observations.index_select(-1, self._indices)
        if self.encoder is not None:
            encoded = self.encoder(features.flatten(0, -2))
            features = encoded.reshape(*features.shape[:-1], encoded.shape[-1])
        return self.dense(features if extra is None else torch.cat([features, extra], dim=-1))


class Actor(nn.Module):
    """`trunk`, then `memory` if it is recurrent, then `head`, which feeds `distribution`.

    In a run with action masks, the learner's observations end with theirs, which no trunk reads.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.trunk = Trunk(architecture, "actor")
        self.feature_size = self.trunk.dense.output_size
        self.memory: Memory | None = None
        if architecture.recurrent:
            self.memory = Memory(self.feature_size, architecture.recurrent_size)
            self.feature_size = architecture.recurrent_size
        self.distribution, self.observed = make_distribution(architecture), _observed(architecture)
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
        masks = self.masks_in(observations) if masks is None else masks
        return self.distribution.mean(self.outputs(features, masks)), state

    def masks_in(self, observations: Tensor) -> Tensor | None:
        return None if self.observed is None else observations[..., self.observed :]

    def outputs(self, features: Tensor, masks: Tensor | None) -> Tensor:
        """The distribution's inputs. The last are logits, and forbidden ones are far below all."""
        outputs = in_float32(self.head, features)
        if masks is None:
            return outputs
        others, logits = outputs[..., : -masks.shape[-1]], outputs[..., -masks.shape[-1] :]
        logits = logits.masked_fill(masks == 0, FORBIDDEN_LOGIT)
        return torch.cat([others, logits], dim=-1) if others.shape[-1] else logits

    def features(
        self, observations: Tensor, state: Tensor | None = None, starts: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """What the head reads, and the next state.

        With `starts`, observations are sequences of shape (time, batch, size).
        """
        features = self.trunk(_without_masks(observations, self.observed))
        if self.memory is None or state is None:
            return features, state
        with without_autocast(features):
            if starts is None:
                return self.memory.step(features.float(), state)
            return self.memory.unroll(features.float(), state, starts), None


class Critic(nn.Module):
    def __init__(self, architecture: Architecture, extra_size: int, gain: float = 1.0) -> None:
        super().__init__()
        self.trunk = Trunk(architecture, "critic", extra_size)
        self.head = linear(self.trunk.dense.output_size, 1, architecture.orthogonal_init, gain)
        self.observed = _observed(architecture)

    def forward(self, observations: Tensor, extra: Tensor | None) -> Tensor:
        features = self.trunk(_without_masks(observations, self.observed), extra)
        return in_float32(self.head, features).squeeze(-1)


def _observed(architecture: Architecture) -> int | None:
    """How many inputs come before the mask, if there is one."""
    return architecture.observations.size if architecture.masked else None


def _without_masks(inputs: Tensor, observed: int | None) -> Tensor:
    return inputs if observed is None else inputs[..., :observed]


def numpy_weights(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's CPU generator, and puts it back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
