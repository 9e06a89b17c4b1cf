"""Turns each rollout into minibatches for PPO and A2C.

`RolloutBuffer.samples` works out values, advantages and returns, and `shuffled` deals them out.
The rewards come from `Rollout.rewards`, with any shaping and `extra_rewards`.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_dppo.data.buffer import Buffer, Rollout
from lit_dppo.data.returns import advantages
from lit_dppo.data.settings import DataSettings
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.networks.actor_critic import ActorCritic
from lit_dppo.networks.precision import widest_float
from lit_dppo.rollout.filter import Filter, Moments
from lit_dppo.rollout.tensor.inputs import Inputs, Normalizer
from lit_dppo.rollout.tensor.moments import moments_of
from lit_dppo.rollout.tensor.records import as_tensor
from lit_dppo.settings import FLAG, FRACTION, BaseSettings, Setting

# Copies, so that a loss may change one minibatch in place. Its stub wrongly returns None.
_split: Any = torch.split_with_sizes_copy
_SMALLEST_STD = 1e-20


@dataclasses.dataclass
class Batch:
    """A minibatch of PPO or A2C. Shapes begin (samples,), or (time, sequences) with recurrence.

    Attributes:
        observations: Flat, and normalised as when the policy acted. Any action mask follows them.
        raw_observations: The same before normalisation, as a dict of tensors by group. A space
            with one part has the group `observation`, and a Dict has its keys, nested as `a/b`.
        actions: In the network's units, where the bounds are -1 and 1.
        log_probs: As the worker recorded them.
        advantages: Standardised, unless `normalize_advantages` is off.
        returns: The critic's targets, in its scaled units.
        values: The critic's outputs before this iteration's updates.
        weights: Each sample's share of `mean`.
        start_ratios: Under overlap, the ratios before this iteration's updates.
        starts: With recurrence, where an episode begins inside a sequence.
        state: With recurrence, the state before each sequence.
        teacher_actions: With `data.teacher`, what it would have done, in the same units.
        epoch: Which pass over the rollout this is, from 0.
    """

    observations: Tensor
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    values: Tensor
    weights: Tensor
    start_ratios: Tensor | None = None
    starts: Tensor | None = None
    state: Tensor | None = None
    teacher_actions: Tensor | None = None
    epoch: int = 0
    _read_raw: Callable[[], dict[str, Tensor]] = dict

    @functools.cached_property
    def raw_observations(self) -> dict[str, Tensor]:
        """Copied to the device on first use."""
        return self._read_raw()

    def mean(self, per_sample: Tensor) -> Tensor:
        """The mean that ignores padding and, once DDP has averaged it, spans all ranks."""
        weights = self.weights
        is_alike = (per_sample.shape, per_sample.dtype) == (weights.shape, weights.dtype)
        if is_alike and weights.ndim == 1:
            return per_sample.dot(weights)  # one operation, as small ones add up to much
        return (per_sample * weights).sum()


class AdvantageSettings(BaseSettings):
    """An on-policy algorithm's settings inherit these."""

    gae_lambda = Setting(
        FRACTION, 0.95, "GAE's lambda. With 1 and whole episodes, returns are Monte Carlo."
    )
    value_lambda = Setting(
        FRACTION.or_null(), None, "The lambda of the critic's targets, if it differs."
    )
    normalize_advantages = Setting(FLAG, True, "Standardise each rollout's advantages.")
    normalize_values = Setting(
        FLAG, True, "The critic predicts returns standardised by their running moments."
    )


@dataclasses.dataclass
class Samples:
    """A rollout, ready to deal out. `fields` are a Batch's, as (time, environment, ...)."""

    inputs: Inputs
    fields: dict[str, Tensor]


class RolloutBuffer(Buffer):
    """Keeps no experience between iterations, only the moments of the returns."""

    def __init__(
        self, layout: Observations, data: DataSettings, settings: AdvantageSettings
    ) -> None:
        super().__init__(data)
        self.layout = layout
        self.settings = settings
        self.return_moments = Moments.empty(1)

    def filter_for(self, rollout: Rollout) -> Filter:
        """The one that acted, so that the ratios start at 1."""
        return rollout.acting_filter

    def state_dict(self) -> dict[str, object]:
        """The moments of the returns so far."""
        return {"return_moments": self.return_moments.to_plain()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores the critic's units."""
        self.return_moments = Moments.from_plain(state["return_moments"])

    @torch.no_grad()
    def samples(self, rollout: Rollout, network: ActorCritic, gamma: float) -> Samples:
        """The rollout with its values, advantages and returns."""
        settings = self.settings
        segment = rollout.segment
        self.units.follow(gamma)
        if not self.units.is_centered:
            self._choose_units(rollout, network, gamma)
        normalizer = Normalizer(self.layout, self.filter_for(rollout), segment.device)
        inputs = Inputs(segment.observations, normalizer, rollout.device)
        finals = Inputs(segment.final_observations, normalizer, rollout.device)
        fields = {
            "actions": segment.actions,
            "log_probs": segment.log_probs,
            "weights": segment.is_valid.float(),
        }
        if segment.states.numel():
            fields["starts"] = segment.starts
        values, log_probs = _evaluate(network, inputs, rollout)
        if log_probs is not None:
            ratios = (log_probs - segment.log_probs).clamp(-20, 20).exp()
            fields["start_ratios"] = ratios.where(segment.is_valid, 1)
        fields["values"] = _in_critics_units(values, network)

        next_values = segment.following(values, _final_values(network, finals, rollout))
        rewards, terminal = rollout.rewards()
        rewards = self.units.rewards(rewards, gamma * (~terminal).to(values))
        estimate = functools.partial(
            advantages, rewards, values, next_values, terminal, segment.cuts, gamma
        )
        advantage = residual = estimate(settings.gae_lambda)
        if settings.value_lambda is not None and settings.value_lambda != settings.gae_lambda:
            residual = estimate(settings.value_lambda)
        fields |= self._standardized(rollout, network, advantage, values, residual)
        return Samples(inputs, fields)

    def _choose_units(self, rollout: Rollout, network: ActorCritic, gamma: float) -> None:
        """A new critic's guesses enter the returns' moments, so they must suit the rewards."""
        rewards = rollout.reward_summary
        earlier_offset = self.units.offset
        self.units.center_on(rewards, gamma)
        is_new = not self.return_moments.count or self.units.offset != earlier_offset
        if is_new and self.settings.normalize_values:
            self.return_moments = Moments.empty(1)
            network.value_mean.zero_()
            network.value_std.fill_(max(self.units.size(rewards, gamma), _SMALLEST_STD))

    def _standardized(
        self,
        rollout: Rollout,
        network: ActorCritic,
        advantage: Tensor,
        values: Tensor,
        residual: Tensor,
    ) -> dict[str, Tensor]:
        """Advantages and returns, scaled by statistics of all ranks' samples."""
        returns = values + residual
        columns = torch.stack([advantage, returns, residual], dim=-1)
        own = moments_of(rollout.segment.valid_rows(columns))
        whole = Moments.empty(3).merged(rollout.ranks.gather(own))
        advantage_variance, return_variance, residual_variance = whole.variance
        if return_variance > 0:
            self.metrics["explained_variance"] = float(1 - residual_variance / return_variance)
        if self.settings.normalize_advantages and whole.count > 1:
            advantage = (advantage - whole.mean[0]) / max(math.sqrt(advantage_variance), 1e-30)
        if self.settings.normalize_values:
            seen = Moments(whole.count, whole.mean[1:2], whole.squares[1:2])
            self.return_moments = self.return_moments.merged([seen])
            mean = self.return_moments.mean[0]
            variance = self.return_moments.variance[0]
            network.value_mean.fill_(mean)
            network.value_std.fill_(max(math.sqrt(variance), 1e-4 * abs(mean), _SMALLEST_STD))
        return {"advantages": advantage, "returns": _in_critics_units(returns, network)}


def _evaluate(
    network: ActorCritic, inputs: Inputs, rollout: Rollout
) -> tuple[Tensor, Tensor | None]:
    """Each step's value, and if an older policy acted, its action's log-probability now."""
    segment = rollout.segment
    values = []
    log_probs = []
    for envs, observations in inputs.pieces():
        given = [observations]
        if segment.states.numel():
            given.append(rollout.for_networks(segment.states[0, envs]))
            given.append(rollout.for_networks(segment.starts[:, envs]))
        if segment.version >= rollout.iteration:
            values.append(network.value(*given))
            continue
        outputs, scaled = network(*given)
        actions = rollout.for_networks(segment.actions[:, envs])
        log_probs.append(network.actor.distribution.log_prob(outputs, actions))
        values.append(scaled * network.value_std + network.value_mean)
    return _joined(values, rollout), _joined(log_probs, rollout) if log_probs else None


def _final_values(network: ActorCritic, finals: Inputs, rollout: Rollout) -> Tensor:
    """Of the observations at which an episode or the rollout was cut."""
    segment = rollout.segment
    values = []
    for cuts, observations in finals.pieces():
        state = rollout.for_networks(segment.final_states[cuts]) if segment.states.numel() else None
        values.append(network.value(observations, state))
    return _joined(values, rollout)


def _joined(pieces: list[Tensor], rollout: Rollout) -> Tensor:
    """On the segment's device, in its widest float."""
    device = rollout.segment.device
    return torch.cat(pieces, dim=-1).to(device).to(widest_float(device))


def shuffled(
    samples: Samples, rollout: Rollout, epochs: int, minibatch_size: int | None
) -> Iterator[Batch]:
    """Minibatches of *units*: single samples, or for a recurrent policy, sequences."""
    tensors, axes, counts = _unit_tensors(samples, rollout)
    picks, scales = _deal(counts, rollout, epochs, minibatch_size)
    per_epoch = len(picks) // epochs
    # All at once, because each copy to a GPU waits for the updates before it.
    indices = torch.from_numpy(np.concatenate(picks)).to(rollout.device)
    for epoch in range(epochs):
        of_epoch = slice(epoch * per_epoch, (epoch + 1) * per_epoch)
        sizes = [len(pick) for pick in picks[of_epoch]]
        index = indices[: sum(sizes)]
        indices = indices[sum(sizes) :]
        parts = [_split(t.index_select(axes[n], index), sizes, axes[n]) for n, t in tensors.items()]
        for scale, *values in zip(scales[of_epoch], *parts, strict=True):
            fields = dict(zip(tensors, values, strict=True))
            fields["weights"] *= scale
            rows = fields.pop("rows")
            read_raw = functools.partial(samples.inputs.raw, rows)
            yield Batch(samples.inputs.at(rows), **fields, epoch=epoch, _read_raw=read_raw)


def _unit_tensors(
    samples: Samples, rollout: Rollout
) -> tuple[dict[str, Tensor], dict[str, int], np.ndarray]:
    """Each field on the device, the axis that its units lie along, and each unit's samples."""
    segment = rollout.segment
    recurrent = "starts" in samples.fields
    length = min(segment.sequence_length, len(segment.valid)) if recurrent else 1
    counts = _units(as_tensor(segment.valid), length).sum(dim=1).numpy()
    kept = as_tensor(np.flatnonzero(counts)).to(rollout.device)
    tensors = {}
    for name, field in (samples.fields | {"rows": samples.inputs.numbers()}).items():
        padding = 1 if name == "start_ratios" else 0  # it is divided by
        units = _units(rollout.for_networks(field), length, padding).index_select(0, kept)
        tensors[name] = units.swapaxes(0, 1).contiguous() if recurrent else units[:, 0]
    axes = dict.fromkeys(tensors, 1 if recurrent else 0)
    if recurrent:
        tensors["state"] = _units(rollout.for_networks(segment.states), 1)[kept, 0]
        axes["state"] = 0
    return tensors, axes, counts[counts > 0]


def _deal(
    counts: np.ndarray, rollout: Rollout, epochs: int, minibatch_size: int | None
) -> tuple[list[np.ndarray], list[float]]:
    """This rank's units in each minibatch, and the weight of each of their samples.

    Every rank shuffles the units of all ranks in the same way, and keeps its own.
    """
    ranks = rollout.ranks
    shares = ranks.gather(counts)
    all_counts = np.concatenate(shares)
    first = sum(map(len, shares[: ranks.rank]))
    last = first + len(counts)
    minibatches = min(minibatch_count(all_counts.sum(), minibatch_size), len(all_counts))
    picks = []
    scales = []
    for _ in range(epochs):
        for members in np.array_split(rollout.random.permutation(len(all_counts)), minibatches):
            own = members[(members >= first) & (members < last)] - first
            # A rank that holds none of them still has to join the all-reduce.
            picks.append(own if len(own) else np.array([0]))
            scales.append(ranks.size / all_counts[members].sum() if len(own) else 0)
    return picks, scales


def minibatch_count(samples: int, minibatch_size: int | None) -> int:
    """In one pass over so many samples."""
    return math.ceil(samples / (minibatch_size or samples))


def _in_critics_units(values: Tensor, network: ActorCritic) -> Tensor:
    return (values - float(network.value_mean)) / float(network.value_std)


def _units(tensor: Tensor, length: int, padding: int = 0) -> Tensor:
    """(time, environment, ...) as (unit, length, ...), ordered by environment and then time."""
    if missing := -len(tensor) % length:
        tensor = torch.cat([tensor, tensor.new_full((missing, *tensor.shape[1:]), padding)])
    return tensor.swapaxes(0, 1).reshape(-1, length, *tensor.shape[2:])
