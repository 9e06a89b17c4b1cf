"""Demonstrations under PPO and A2C: clone them, warm up the critic, and let the cloning fade."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from lit_dppo.algorithms.agent import Agent
from lit_dppo.algorithms.imitation import Imitation
from lit_dppo.data.buffer import Rollout
from lit_dppo.data.demonstrations import Demonstrations
from lit_dppo.data.on_policy import Batch
from lit_dppo.envs.seeds import Stream, generator
from lit_dppo.rollout.messages import share
from lit_dppo.rollout.tensor import records
from lit_dppo.rollout.tensor.inputs import Inputs, Normalizer

_STEPS = 256  # of demonstrations in each update
_FEWEST_EPISODES = 4  # in each update of a policy with memory
_WARM_UP_EPISODES = 2  # as many of a demonstration's length in each copy
_LONGEST_WARM_UP = 0.1  # of the run
_CPU = torch.device("cpu")


class Cloning(Imitation):
    """Every rank draws the same steps of the demonstrations, and takes its share of them."""

    def __init__(self, agent: Agent, demos: Demonstrations) -> None:
        super().__init__(agent)
        self._demos = demos
        self._lengths = np.array(demos.lengths)

    def minibatches_before_rollout(self) -> Iterator[Batch]:
        """In the first iteration, those that clone the demonstrations."""
        run = self.agent.run
        self._random = generator(run.data["seed"], Stream.DEMOS, run.progress.iteration)
        self._normalizer = Normalizer(self.agent.architecture.observations, run.filter, _CPU)
        if run.progress.iteration == 0:
            self.is_before_rollouts = True
            for _ in range(self.agent.settings["cloning_updates"]):
                yield self._draw()
            self.is_before_rollouts = False

    def begin(self, rollout: Rollout) -> dict[str, Tensor]:
        """A critic that knows nothing yet would lead the actor away from the demonstrations."""
        steps_before = rollout.iteration * len(rollout.segment.valid)
        is_early = steps_before < _WARM_UP_EPISODES * self._lengths.mean()
        self.is_alone = bool(is_early and rollout.fraction_done < _LONGEST_WARM_UP)
        layout = self.agent.architecture.observations
        self._normalizer = Normalizer(layout, self.agent.buffer.filter_for(rollout), _CPU)
        return {}

    def loss(self, batch: Batch) -> Tensor:
        """Of a fresh draw from the demonstrations, unless the minibatch is one."""
        shown = batch if self.is_before_rollouts else self._draw()
        weight = 1.0 if self.is_alone else self.agent.cloning_weight
        return weight * self.cloning_loss(shown, shown.actions, copies_noise=True)

    def _draw(self) -> Batch:
        """A policy with memory gets whole episodes, and any other single steps."""
        agent = self.agent
        ranks = agent.run.ranks
        device = next(agent.network.parameters()).device
        if agent.architecture.recurrent:
            rows, is_real = self._draw_episodes(ranks.size)
        else:
            rows = self._random.integers(len(self._demos), size=max(_STEPS, ranks.size))
            is_real = np.ones_like(rows, bool)
        own = share(rows.shape[-1], ranks.size, ranks.rank)
        index = torch.tensor(rows[..., own])
        weights = torch.tensor(is_real[..., own] * ranks.size / is_real.sum()).float().to(device)
        inputs = Inputs(records.rows_of(self._demos.observations, index), self._normalizer, device)
        zeros = torch.zeros_like(weights)
        batch = Batch(
            inputs.at(),
            self._demos.actions[index].to(device),
            log_probs=zeros,
            advantages=zeros,
            returns=zeros,
            values=zeros,
            weights=weights,
            _read_raw=inputs.raw,
        )
        if agent.architecture.recurrent:
            batch.starts = torch.zeros_like(weights, dtype=torch.bool)
            batch.state = weights.new_zeros(len(own), agent.architecture.state_size)
        return batch

    def _draw_episodes(self, ranks: int) -> tuple[np.ndarray, np.ndarray]:
        """Their rows as (time, episode), and which of those are no padding."""
        count = max(_FEWEST_EPISODES, ranks, math.ceil(_STEPS / self._lengths.mean()))
        episodes = self._random.integers(len(self._lengths), size=count)
        lengths = self._lengths[episodes]
        times = np.arange(lengths.max())[:, None]
        firsts = self._lengths.cumsum()[episodes] - lengths
        return firsts + np.minimum(times, lengths - 1), times < lengths
