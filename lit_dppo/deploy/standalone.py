"""A policy as one torch module, with its observation normalisation and action scaling inside."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn

from lit_dppo.deploy.model import LoadedModel
from lit_dppo.deploy.raw_inputs import RawInputs
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.rollout.tensor.outliers import limited


class StandalonePolicy(nn.Module):
    """What an export traces. Normalisation and scaling are computed in `dtype`.

    Steps that would change nothing are left out, so that small runtimes need few operators.
    """

    def __init__(self, model: LoadedModel, inputs: RawInputs, dtype: torch.dtype) -> None:
        super().__init__()
        architecture = model.architecture
        self.is_recurrent = architecture.recurrent
        self.actor = copy.deepcopy(model.actor)
        columns = None
        if not architecture.custom_actor:
            # Pick the actor's columns before normalising, so that the graph picks only once.
            columns = architecture.actor_columns
            self.actor.trunk.columns = None
        self.normalizer = _Normalizer(model, inputs, columns, dtype)
        self.scaler = _ActionScaler(architecture.actions, dtype)

    def forward(
        self, observation: Tensor, state_in: Tensor | None = None, action_mask: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        """The deterministic action, and the next state too if the policy is recurrent."""
        if not self.is_recurrent:  # inputs come by position, so a mask is then the second
            action_mask = state_in
            state_in = None
        output, state_out = self.actor(self.normalizer(observation), state_in, action_mask)
        action = self.scaler(output)
        return action if state_in is None else (action, state_out)


class _Normalizer(nn.Module):
    """Turns the `observation` tensor into these columns of the actor's input, or all of them."""

    sources: Tensor
    one_hot: Tensor
    matches: Tensor
    mean: Tensor
    mean_rest: Tensor
    scale: Tensor
    floor: Tensor
    ceiling: Tensor

    def __init__(
        self, model: LoadedModel, inputs: RawInputs, columns: list[int] | None, dtype: torch.dtype
    ) -> None:
        super().__init__()
        kept = columns or slice(None)
        per_column = model.snapshot.filter.per_column(model.architecture.observations)
        mean, scale, clip = (array[kept] for array in per_column)
        sources = inputs.sources[kept]
        matches = inputs.matches[kept]
        self.dtype = dtype
        self.picks = not np.array_equal(sources, np.arange(math.prod(inputs.shape)))
        self.has_one_hot = not np.isnan(matches).all()
        self.register_buffer("sources", torch.tensor(sources))
        self.register_buffer("one_hot", torch.tensor(~np.isnan(matches)))
        self.register_buffer("matches", _constant(np.nan_to_num(matches), dtype))
        self.register_buffer("mean", _constant(mean, dtype))
        # A float32 mean alone would lose the digits of an observation that is far from zero.
        self.register_buffer("mean_rest", _constant(mean - mean.astype(np.float32), dtype))
        self.register_buffer("scale", _constant(scale, dtype))
        self.register_buffer("floor", torch.tensor(-clip))
        self.register_buffer("ceiling", torch.tensor(clip))
        self.compresses = model.snapshot.filter.compresses

    def forward(self, observation: Tensor) -> Tensor:
        """One-hot where discrete, then centred, scaled and limited."""
        flat = observation.flatten(1).to(self.dtype)
        if self.picks:
            flat = flat.index_select(1, self.sources)
        if self.has_one_hot:
            flat = torch.where(self.one_hot, (flat == self.matches).to(self.dtype), flat)
        centred = flat - self.mean
        if self.dtype == torch.float32:
            centred = centred - self.mean_rest
        scaled = (centred * self.scale).float()
        return limited(scaled, self.floor, self.ceiling, self.compresses)


class _ActionScaler(nn.Module):
    """`Actions.decode` in torch, with the parts of a Dict or a Tuple left side by side."""

    offset: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor
    is_integer: Tensor

    def __init__(self, actions: Actions, dtype: torch.dtype) -> None:
        super().__init__()
        is_integer = np.zeros(actions.size, bool)
        for part in actions.parts:
            is_integer[part.columns] = part.is_integer
        self.dtype = dtype
        self.shape = actions.shape
        self.rounds_all = bool(is_integer.all())
        self.rounds_any = bool(is_integer.any())
        self.register_buffer("is_integer", torch.tensor(is_integer))
        for name in ("offset", "scale", "low", "high"):
            self.register_buffer(name, _constant(getattr(actions, name), dtype))

    def forward(self, output: Tensor) -> Tensor:
        """A valid action, in float32."""
        action = self.offset + self.scale * output.to(self.dtype)
        action = torch.minimum(torch.maximum(action, self.low), self.high)
        if self.rounds_all:
            action = action.round()
        elif self.rounds_any:
            action = torch.where(self.is_integer, action.round(), action)
        action = action.float()
        if len(self.shape) != 1:
            action = action.reshape(-1, *self.shape)
        return action


def _constant(array: np.ndarray, dtype: torch.dtype) -> Tensor:
    largest = torch.finfo(dtype).max
    return torch.tensor(array).clamp(-largest, largest).to(dtype)
