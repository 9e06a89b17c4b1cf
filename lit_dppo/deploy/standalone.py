"""A policy as one torch module, with its filter and action scaling, and a description of it."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_dppo.deploy.model import LoadedModel
from lit_dppo.deploy.raw_inputs import RawInputs
from lit_dppo.version import __version__


class StandalonePolicy(nn.Module):
    """`dtype` is that of the filter and the scaling. Steps that change nothing are left out."""

    def __init__(self, model: LoadedModel, inputs: RawInputs, dtype: torch.dtype) -> None:
        super().__init__()
        architecture, self.dtype = model.architecture, dtype
        self.actor, self.actions = copy.deepcopy(model.actor), architecture.actions
        # The filter comes after the choice of the actor's columns here, so there is only one.
        has_own_trunk = architecture.custom_actor
        columns = slice(None) if has_own_trunk else architecture.actor_columns or slice(None)
        if not has_own_trunk:
            self.actor.trunk.columns = None
        filter = model.snapshot.filter.per_column(architecture.observations)
        mean, scale, clip, sources, matches = (
            array[columns] for array in (*filter, inputs.sources, inputs.matches)
        )
        self.picks = not np.array_equal(sources, np.arange(math.prod(inputs.shape)))
        self.is_recurrent, rounds = architecture.recurrent, np.zeros(self.actions.size, bool)
        for part in self.actions.parts:
            rounds[part.columns] = part.is_integer
        self.rounds_all, self.rounds_any = rounds.all(), rounds.any()
        self.register_buffer("rounds", torch.tensor(rounds))
        self.has_one_hot = not np.isnan(matches).all()
        self.register_buffer("sources", torch.tensor(sources))
        self.register_buffer("one_hot", torch.tensor(~np.isnan(matches)))
        self.register_buffer("floor", torch.tensor(-clip))
        self.register_buffer("ceiling", torch.tensor(clip))
        constants = {
            "matches": np.nan_to_num(matches),
            "mean": mean,
            # A float32 mean alone would lose the digits of an observation that is far from zero.
            "mean_rest": mean - mean.astype(np.float32),
            "scale": scale,
            "offset": self.actions.offset,
            "spread": self.actions.scale,
            "low": self.actions.low,
            "high": self.actions.high,
        }
        for name, array in constants.items():
            largest = torch.finfo(dtype).max
            self.register_buffer(name, torch.tensor(array).clamp(-largest, largest).to(dtype))

    def forward(
        self, observation: Tensor, state_in: Tensor | None = None, action_mask: Tensor | None = None
    ) -> Any:
        own: Any = self
        if not self.is_recurrent:  # then a mask is the second input
            state_in, action_mask = None, state_in
        flat = observation.flatten(1).to(self.dtype)
        if self.picks:
            flat = flat.index_select(1, own.sources)
        if self.has_one_hot:
            flat = torch.where(own.one_hot, (flat == own.matches).to(self.dtype), flat)
        centred = flat - own.mean
        if self.dtype == torch.float32:
            centred = centred - own.mean_rest
        filtered = (centred * own.scale).float()
        filtered = torch.minimum(torch.maximum(filtered, own.floor), own.ceiling)
        output, state_out = self.actor(filtered, state_in, action_mask)
        action = own.offset + own.spread * output.to(self.dtype)
        action = torch.minimum(torch.maximum(action, own.low), own.high)
        if self.rounds_any:
            action = action.round() if self.rounds_all else action.round().where(own.rounds, action)
        action = action.float()
        if len(self.actions.shape) != 1:
            action = action.reshape(-1, *self.actions.shape)
        return action if state_in is None else (action, state_out)


def describe_layout(model: LoadedModel, inputs: RawInputs) -> dict[str, Any]:
    """JSON data. Shapes leave out the batch axis, and an infinite bound is null."""
    architecture, actions = model.architecture, model.architecture.actions
    low, high = (
        [bound if math.isfinite(bound) else None for bound in end.tolist()]
        for end in (actions.low, actions.high)
    )
    layout: dict[str, Any] = {
        "version": __version__,
        "observation": {"shape": list(inputs.shape), "parts": inputs.parts},
        "action": {"shape": list(actions.shape), "low": low, "high": high},
    }
    layout["action"]["whole_numbers"] = all(part.is_integer for part in actions.parts)
    if actions.is_nested:
        layout["action"]["parts"] = [
            {
                "name": part.name,
                "start": part.columns.start,
                "size": part.columns.stop - part.columns.start,
                "whole_numbers": part.is_integer,
            }
            for part in actions.parts
        ]
    if architecture.masked:
        layout["action_mask"] = {"shape": [sum(actions.choices)], "choices": actions.choices}
    if architecture.recurrent:
        layout["state"] = {"shape": [architecture.state_size]}
    return layout | ({"task": model.env_metadata} if model.env_metadata else {})
