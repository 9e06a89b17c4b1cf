"""Turns replay into minibatches for DDPG and TD3."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_dppo.data.collector import Collector
from lit_dppo.data.dataset import IterationDataset
from lit_dppo.data.replay import Replay
from lit_dppo.errors import SettingError, tell
from lit_dppo.rollout.messages import Segment, share

_BLOCK = 32  # minibatches drawn at once, and how long priorities wait for their update


@dataclasses.dataclass(slots=True)
class ReplayBatch:
    observations: Tensor
    actions: Tensor
    rewards: Tensor  # discounted sums over n steps
    discounts: Tensor  # of the value that follows them; zero after a terminal step
    next_observations: Tensor
    importance: Tensor
    noise: Tensor  # standard normal, for target smoothing
    weight: float

    def mean(self, per_sample: Tensor) -> Tensor:
        """The mean that, once DDP has averaged it, spans all ranks."""
        return per_sample.sum() * self.weight


class ReplayDataset(IterationDataset):
    """Each rank keeps the whole replay, so that all can draw the same minibatches."""

    def __init__(self, collector: Collector, settings: Any) -> None:
        super().__init__(collector, settings)
        job = collector.job
        if job.whole_episodes:
            raise SettingError("data.whole_episodes", "is for PPO and A2C only")
        self.replay = Replay(
            settings.replay_size, len(job.envs), job.architecture, settings.priority_alpha
        )
        self.updates_owed = 0.0
        self.errors: list[Tensor] = []  # the model appends each batch's TD errors

    def check_world(self, size: int, on_this_host: int) -> None:
        super().check_world(size, on_this_host)
        self.replay.require_room(copies=on_this_host)
        if self.settings.minibatch_size < size:
            raise SettingError("model.minibatch_size", f"is a total, and there are {size} ranks")

    def __iter__(self) -> Iterator[ReplayBatch]:
        own, _ = self.collector.collect()
        segment = Segment.join(self.collector.ranks.gather(own))
        self.replay.add(segment)
        # Tying updates to transitions makes learning independent of how fast either side runs.
        warm_at = min(self.settings.warmup_steps, self.replay.capacity - 1)
        past_warmup = min(segment.valid.size, max(0, self.replay.added - warm_at))
        self.updates_owed += past_warmup * self.settings.updates_per_step
        self.metrics["replay_size"] = len(self.replay)
        random = self._random()
        while count := min(_BLOCK, int(self.updates_owed)):
            self.updates_owed -= count
            yield from self._block(count, random)

    def _block(self, count: int, random: np.random.Generator) -> Iterator[ReplayBatch]:
        settings, collector, ranks = self.settings, self.collector, self.collector.ranks
        size = settings.minibatch_size
        beta = settings.priority_beta + (1 - settings.priority_beta) * collector.fraction_done
        indices, importance = self.replay.sample(random, (count, size), beta)
        noise = random.standard_normal((count, size, collector.job.architecture.actions.size), "f")
        own = share(size, ranks.size, ranks.rank)
        drawn = self.replay.transitions(
            indices[:, own],
            settings.n_step,
            settings.gamma,
            collector.shaping.at(collector.fraction_done),
        )
        filtered = drawn._replace(
            observations=collector.filter(drawn.observations),
            next_observations=collector.filter(drawn.next_observations),
        )
        fields = [self._tensor(array) for array in (*filtered, importance[:, own], noise[:, own])]
        self.errors.clear()
        for tensors in zip(*fields, strict=True):
            yield ReplayBatch(*tensors, ranks.size / size)  # type: ignore[call-arg]
        if self.replay.priorities and len(self.errors) == count:
            errors = np.hstack(ranks.gather(torch.stack(self.errors).float().cpu().numpy()))
            if np.isfinite(errors).all():  # otherwise the run is about to stop
                self.replay.priorities.update(indices.ravel(), errors.ravel())

    def state_dict(self) -> dict[str, Any]:
        return {"updates_owed": self.updates_owed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates_owed = state["updates_owed"]

    def save_experience(self) -> Any:
        return self.replay.save() if self.settings.save_replay else None

    def restore_experience(self, saved: Any) -> None:
        if saved is not None:
            self.replay.restore(saved)
        elif self.collector.ranks.rank == 0:
            tell("The replay was not saved, so it is refilled before learning goes on.")
