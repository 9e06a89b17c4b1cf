"""Turns each rollout into minibatches for PPO and A2C."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_dppo.data.buffer import Buffer, Rollout
from lit_dppo.data.inputs import Inputs
from lit_dppo.data.returns import advantages
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.rollout.filter import Moments
from lit_dppo.rollout.messages import padded
from lit_dppo.settings import FLAG, FRACTION, BaseSettings, Setting

# Copies, so that a loss may change one minibatch in place. Its stub wrongly returns None.
_split: Any = torch.split_with_sizes_copy


@dataclasses.dataclass(slots=True)
class Batch:
    """A minibatch of PPO or A2C. Shapes begin (samples,), or (time, sequences) with recurrence.

    Attributes:
        observations: Flat, and through the filter that acted. Any action mask follows them.
        actions: In the network's units, where the bounds are -1 and 1.
        log_probs: As the worker recorded them.
        advantages: Standardised, unless `normalize_advantages` is off.
        returns: The critic's targets, in its scaled units.
        values: The critic's outputs before this iteration's updates.
        weights: Each sample's share of `mean`.
        start_ratios: Under overlap, the ratios before this iteration's updates.
        starts: With recurrence, where an episode begins inside a sequence.
        state: With recurrence, the state before each sequence.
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
    epoch: int = 0

    def mean(self, per_sample: Tensor) -> Tensor:
        """The mean that ignores padding and, once DDP has averaged it, spans all ranks."""
        return (per_sample * self.weights).sum()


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


class RolloutBuffer(Buffer):
    def __init__(self, layout: Observations, settings: AdvantageSettings) -> None:
        super().__init__()
        self.layout, self.settings = layout, settings
        self.return_moments = Moments.empty(1)

    def state_dict(self) -> dict[str, Any]:
        return {"return_moments": self.return_moments.to_plain()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.return_moments = Moments.from_plain(state["return_moments"])

    @torch.no_grad()
    def samples(self, rollout: Rollout, network: Any, gamma: float) -> dict[str, Any]:
        """The fields of a Batch, still in the shape (time, environment, ...)."""
        settings, segment, tensor = self.settings, rollout.segment, rollout.tensor
        inputs, finals = (
            Inputs(self.layout, records, rollout.acting_filter, tensor)
            for records in (segment.observations, segment.final_observations)
        )
        samples: dict[str, Any] = {
            "observations": inputs,
            "actions": segment.actions,
            "log_probs": segment.log_probs,
            "weights": segment.valid.astype(np.float32),
        }
        if recurrent := bool(segment.states.size):
            samples["starts"] = segment.starts
        is_stale = segment.version < rollout.iteration
        values, now = np.empty((2, *segment.valid.shape))
        for envs, observations in inputs.pieces():
            memory = [segment.states[0, envs], samples["starts"][:, envs]] if recurrent else []
            given = observations, *map(tensor, memory)
            if is_stale:
                outputs, scaled = network(*given)
                actions = tensor(segment.actions[:, envs])
                now[:, envs] = _array(network.actor.distribution.log_prob(outputs, actions))
                values[:, envs] = _array(scaled * network.value_std + network.value_mean)
            else:
                values[:, envs] = _array(network.value(*given))
        if is_stale:
            samples["start_ratios"] = np.exp((now - segment.log_probs).clip(-20, 20))
        final_values = np.empty(finals.shape)
        for cuts, observations in finals.pieces():
            state = [tensor(segment.final_states[cuts])] if recurrent else []
            final_values[cuts] = _array(network.value(observations, *state))

        next_values = segment.following(values, final_values)
        endings = segment.terminated, segment.truncated
        rewards, terminal = rollout.shaping.apply(segment.rewards, *endings)
        steps = (rewards, values, next_values, terminal, segment.cuts, gamma)
        advantage = residual = advantages(*steps, settings.gae_lambda)
        if settings.value_lambda is not None and settings.value_lambda != settings.gae_lambda:
            residual = advantages(*steps, settings.value_lambda)
        samples["values"] = _in_critics_units(values, network)
        return samples | self._standardized(rollout, network, advantage, values, residual)

    def _standardized(
        self,
        rollout: Rollout,
        network: Any,
        advantage: np.ndarray,
        values: np.ndarray,
        residual: np.ndarray,
    ) -> dict[str, np.ndarray]:
        """Advantages and returns, scaled by statistics of all ranks' samples."""
        returns = values + residual
        own = Moments.of(np.stack([advantage, returns, residual], axis=-1)[rollout.segment.valid])
        whole = Moments.empty(3).merged(rollout.ranks.gather(own))
        advantage_variance, return_variance, residual_variance = whole.variance
        if return_variance > 0:
            self.metrics["explained_variance"] = float(1 - residual_variance / return_variance)
        if self.settings.normalize_advantages and whole.count > 1:
            advantage = (advantage - whole.mean[0]) / (math.sqrt(advantage_variance) + 1e-12)
        if self.settings.normalize_values:
            seen = Moments(whole.count, whole.mean[1:2], whole.squares[1:2])
            self.return_moments = self.return_moments.merged([seen])
            mean, variance = self.return_moments.mean[0], self.return_moments.variance[0]
            network.value_mean.fill_(mean)
            network.value_std.fill_(max(math.sqrt(variance), 1e-4 * abs(mean), 1e-8))
        return {"advantages": advantage, "returns": _in_critics_units(returns, network)}


def shuffled(
    samples: dict[str, Any], rollout: Rollout, epochs: int, minibatch_size: int | None
) -> Iterator[Batch]:
    """Shuffles *units*: single samples, or for a recurrent policy, sequences."""
    segment, ranks, recurrent = rollout.segment, rollout.ranks, "starts" in samples
    length = min(segment.sequence_length, len(segment.valid)) if recurrent else 1
    counts = _units(segment.valid, length).sum(axis=1)
    kept = counts > 0
    inputs: Inputs = samples["observations"]
    arrays = samples | {"observations": inputs.numbers()}
    units = {name: _units(array, length)[kept] for name, array in arrays.items()}
    if "start_ratios" in units:
        units["start_ratios"][units["weights"] == 0] = 1  # padding must not divide by zero
    tensors = {
        n: rollout.tensor(u.swapaxes(0, 1) if recurrent else u[:, 0]) for n, u in units.items()
    }
    axes = dict.fromkeys(tensors, int(recurrent))
    if recurrent:
        tensors["state"], axes["state"] = rollout.tensor(_units(segment.states, 1)[kept, 0]), 0

    shares = ranks.gather(counts[kept])
    all_counts, first = np.concatenate(shares), sum(map(len, shares[: ranks.rank]))
    minibatches = min(minibatch_count(all_counts.sum(), minibatch_size), len(all_counts))
    last = first + len(shares[ranks.rank])
    picks, scales = [], []
    for _ in range(epochs):
        for members in np.array_split(rollout.random.permutation(len(all_counts)), minibatches):
            own = members[(members >= first) & (members < last)] - first
            # A rank that holds none of them still has to join the all-reduce.
            picks.append(own if len(own) else np.array([0]))
            scales.append(ranks.size / all_counts[members].sum() if len(own) else 0)
    # All at once, because each copy to a GPU waits for the updates before it.
    waiting = torch.from_numpy(np.concatenate(picks)).to(rollout.device)
    for epoch in range(epochs):
        of_epoch = slice(epoch * minibatches, (epoch + 1) * minibatches)
        sizes = [len(pick) for pick in picks[of_epoch]]
        index, waiting = waiting[: sum(sizes)], waiting[sum(sizes) :]
        parts = [_split(t.index_select(axes[n], index), sizes, axes[n]) for n, t in tensors.items()]
        for scale, *values in zip(scales[of_epoch], *parts, strict=True):
            fields = dict(zip(tensors, values, strict=True))
            fields["weights"] *= scale
            yield Batch(inputs.at(fields.pop("observations")), **fields, epoch=epoch)


def minibatch_count(samples: int, minibatch_size: int | None) -> int:
    return math.ceil(samples / (minibatch_size or samples))


def _in_critics_units(values: np.ndarray, network: Any) -> np.ndarray:
    return (values - float(network.value_mean)) / float(network.value_std)


def _units(array: np.ndarray, length: int) -> np.ndarray:
    """(time, environment, ...) as (unit, length, ...), ordered by environment and then time."""
    whole = padded(array, math.ceil(len(array) / length) * length)
    return whole.swapaxes(0, 1).reshape(-1, length, *array.shape[2:])


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy().astype(float)
