"""Turns each rollout into minibatches for PPO and A2C."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_dppo.data.collector import Collector
from lit_dppo.data.dataset import UNKNOWN_LENGTH, IterationDataset
from lit_dppo.data.returns import advantages
from lit_dppo.networks.actor_critic import ActorCritic
from lit_dppo.rollout.filter import Filter, Moments
from lit_dppo.rollout.messages import Segment, padded

# Copies, so that a loss may change one minibatch in place. Its stub wrongly returns None.
_split: Any = torch.split_with_sizes_copy


@dataclasses.dataclass(slots=True)
class Batch:
    """Leading shape: (samples,), or (time, sequences) for a recurrent policy."""

    observations: Tensor  # through the filter that acted
    actions: Tensor
    log_probs: Tensor  # as the worker recorded them
    advantages: Tensor
    returns: Tensor  # in the critic's scaled units
    values: Tensor  # the critic's outputs before this iteration's updates
    weights: Tensor
    start_ratios: Tensor | None = None  # under overlap, the ratios before those updates
    starts: Tensor | None = None  # where an episode begins inside a sequence
    state: Tensor | None = None  # the recurrent state before each sequence
    epoch: int = 0

    def mean(self, per_sample: Tensor) -> Tensor:
        """The mean that ignores padding and, once DDP has averaged it, spans all ranks."""
        return (per_sample * self.weights).sum()


class OnPolicyDataset(IterationDataset):
    def __init__(
        self,
        collector: Collector,
        settings: Any,
        network: ActorCritic,
        epochs: int,
        minibatch_size: int | None,
    ) -> None:
        super().__init__(collector, settings)
        self.network, self.epochs, self.minibatch_size = network, epochs, minibatch_size
        self.return_moments = Moments.empty(1)
        self.stopped = False  # the model sets it to end an iteration early

    def __len__(self) -> int:
        job = self.collector.job
        if job.whole_episodes or self.collector.progress.iteration:  # a resume may bring a rollout
            return UNKNOWN_LENGTH
        return self.epochs * self._minibatch_count(len(job.envs) * job.rollout_steps)

    def __iter__(self) -> Iterator[Batch]:
        segment, acting_filter = self.collector.collect()
        samples = self._samples(segment, acting_filter)
        self.stopped = False
        for batch in self._minibatches(samples, segment):
            yield batch
            if self.stopped:
                return

    def state_dict(self) -> dict[str, Any]:
        return {"return_moments": self.return_moments.to_plain()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.return_moments = Moments.from_plain(state["return_moments"])

    @torch.no_grad()
    def _samples(self, segment: Segment, acting_filter: Filter) -> dict[str, np.ndarray]:
        """The fields of a Batch, still in the shape (time, environment, ...)."""
        settings, network = self.settings, self.network
        samples = {
            "observations": acting_filter(segment.observations),
            "actions": segment.actions,
            "log_probs": segment.log_probs,
            "weights": segment.valid.astype(np.float32),
        }
        inputs = [self._tensor(samples["observations"])]
        finals = [self._tensor(acting_filter(segment.final_observations))]
        if settings.recurrent:
            samples["starts"] = np.concatenate(
                [np.zeros_like(segment.valid[:1]), segment.ended[:-1]]
            )
            inputs += [self._tensor(segment.states[0]), self._tensor(samples["starts"])]
            finals.append(self._tensor(segment.final_states))
        if segment.version < self.collector.progress.iteration:
            outputs, _ = network(*inputs)
            now = network.actor.distribution.log_prob(outputs, self._tensor(segment.actions))
            samples["start_ratios"] = np.exp((_array(now) - segment.log_probs).clip(-20, 20))

        values = _array(network.value(*inputs))
        next_values = segment.following(values, _array(network.value(*finals)))
        shaping = self.collector.shaping.at(self.collector.fraction_done)
        rewards, terminal = shaping.apply(segment.rewards, segment.terminated, segment.truncated)
        facts = (rewards, values, next_values, terminal, segment.cuts, settings.gamma)
        advantage = residual = advantages(*facts, settings.gae_lambda)
        if settings.value_lambda not in (None, settings.gae_lambda):
            residual = advantages(*facts, settings.value_lambda)
        samples["values"] = self._in_critics_units(values)
        return samples | self._standardized(advantage, values + residual, residual, segment.valid)

    def _standardized(
        self, advantage: np.ndarray, returns: np.ndarray, residual: np.ndarray, valid: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Advantages and returns, scaled by statistics of all ranks' samples."""
        own = Moments.of(np.stack([advantage, returns, residual], axis=-1)[valid])
        whole = Moments.empty(3).merged(self.collector.ranks.gather(own))
        advantage_variance, return_variance, residual_variance = whole.variance
        if return_variance > 0:
            self.metrics["explained_variance"] = float(1 - residual_variance / return_variance)
        if self.settings.normalize_advantages and whole.count > 1:
            advantage = (advantage - whole.mean[0]) / (math.sqrt(advantage_variance) + 1e-12)
        if self.settings.normalize_values:
            seen = Moments(whole.count, whole.mean[1:2], whole.squares[1:2])
            self.return_moments = self.return_moments.merged([seen])
            mean, variance = self.return_moments.mean[0], self.return_moments.variance[0]
            self.network.value_mean.fill_(mean)
            self.network.value_std.fill_(max(math.sqrt(variance), 1e-4 * abs(mean), 1e-8))
        return {"advantages": advantage, "returns": self._in_critics_units(returns)}

    def _in_critics_units(self, values: np.ndarray) -> np.ndarray:
        return (values - float(self.network.value_mean)) / float(self.network.value_std)

    def _minibatches(self, samples: dict[str, np.ndarray], segment: Segment) -> Iterator[Batch]:
        """Shuffles *units*: single samples, or for a recurrent policy, sequences."""
        recurrent, ranks = self.settings.recurrent, self.collector.ranks
        length = min(segment.sequence_length, len(segment.valid)) if recurrent else 1
        counts = _units(segment.valid, length).sum(axis=1)
        kept = counts > 0
        units = {name: _units(array, length)[kept] for name, array in samples.items()}
        if "start_ratios" in units:
            units["start_ratios"][units["weights"] == 0] = 1  # padding must not divide by zero
        tensors = {
            n: self._tensor(u.swapaxes(0, 1) if recurrent else u[:, 0]) for n, u in units.items()
        }
        axes = dict.fromkeys(tensors, int(recurrent))
        if recurrent:
            tensors["state"], axes["state"] = self._tensor(_units(segment.states, 1)[kept, 0]), 0

        shares = ranks.gather(counts[kept])
        all_counts, first = np.concatenate(shares), sum(map(len, shares[: ranks.rank]))
        minibatches = min(self._minibatch_count(all_counts.sum()), len(all_counts))
        random = self._random()
        last = first + len(shares[ranks.rank])
        for epoch in range(self.epochs):
            picks, scales = [], []
            for members in np.array_split(random.permutation(len(all_counts)), minibatches):
                own = members[(members >= first) & (members < last)] - first
                # A rank that holds none of them still has to join the all-reduce.
                picks.append(own if len(own) else np.array([0]))
                scales.append(ranks.size / all_counts[members].sum() if len(own) else 0)
            index = torch.from_numpy(np.concatenate(picks)).to(self.device)
            sizes = [len(pick) for pick in picks]
            parts = [
                _split(t.index_select(axes[n], index), sizes, axes[n]) for n, t in tensors.items()
            ]
            for scale, *values in zip(scales, *parts, strict=True):
                fields = dict(zip(tensors, values, strict=True))
                fields["weights"] *= scale
                yield Batch(**fields, epoch=epoch)

    def _minibatch_count(self, samples: int) -> int:
        return math.ceil(samples / (self.minibatch_size or samples))


def _units(array: np.ndarray, length: int) -> np.ndarray:
    """(time, environment, ...) as (unit, length, ...), ordered by environment and then time."""
    whole = padded(array, math.ceil(len(array) / length) * length)
    return whole.swapaxes(0, 1).reshape(-1, length, *array.shape[2:])


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy().astype(float)
