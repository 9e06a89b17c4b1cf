"""Turns replay into minibatches for off-policy algorithms."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_dppo.data.buffer import Buffer, Rollout
from lit_dppo.data.inputs import Inputs, rows_in_a_piece
from lit_dppo.data.replay import Replay
from lit_dppo.errors import SettingError, require_unchanged
from lit_dppo.rollout.messages import Job, Segment, share
from lit_dppo.settings import FLAG, FRACTION, POSITIVE, BaseSettings, Setting, whole

_BLOCK = 32  # minibatches drawn at once, and how long priorities wait for their update


@dataclasses.dataclass(slots=True)
class ReplayBatch:
    """A minibatch of DDPG, TD3 or SAC.

    Attributes:
        observations: Flat, and through the current filter.
        actions: In the network's units, where the bounds are -1 and 1.
        rewards: Discounted sums over `n_step` steps.
        discounts: Of the value that follows them. Zero after a terminal step.
        next_observations: Those that follow them.
        importance: The weights that correct for prioritised sampling.
        noise: Standard normal, for target smoothing or SAC's draws.
    """

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    discounts: Tensor
    next_observations: Tensor
    importance: Tensor
    noise: Tensor
    weight: float

    def mean(self, per_sample: Tensor) -> Tensor:
        """The mean that, once DDP has averaged it, spans all ranks."""
        return per_sample.sum() * self.weight


class ReplaySettings(BaseSettings):
    """An off-policy algorithm's settings inherit these."""

    minibatch_size = Setting(whole(1), 256, "Transitions in one update, over all ranks.")
    replay_size = Setting(whole(1), 1_000_000, "Transitions kept.")
    save_replay = Setting(FLAG, True, "Save them with each checkpoint, so that a resume is exact.")
    warmup_steps = Setting(whole(0), 1000, "Steps of random actions before learning starts.")
    updates_per_step = Setting(POSITIVE, 1.0, "Updates per environment step.")
    n_step = Setting(whole(1, 1000), 1, "Rewards summed before bootstrapping.")
    priority_alpha = Setting(
        FRACTION, 0.0, "How strongly TD errors steer sampling. With 0 it is uniform."
    )
    priority_beta = Setting(
        FRACTION, 0.4, "The first exponent of the importance weights. It rises to 1."
    )


class ReplayBuffer(Buffer):
    """Each rank keeps the whole replay, so that all can draw the same minibatches."""

    def __init__(self, job: Job, settings: ReplaySettings) -> None:
        super().__init__()
        if job.whole_episodes:
            raise SettingError("data.whole_episodes", "is for PPO and A2C only")
        self.architecture, self.settings = job.architecture, settings
        size, layout, self._block = settings.replay_size, job.architecture.observations, _BLOCK
        if layout.pictures:  # they are too large to reserve room that the run will never fill
            size = min(size, (job.total_steps or size) + 2 * len(job.envs) * job.rollout_steps)
            self._block = min(_BLOCK, max(1, rows_in_a_piece(layout) // settings.minibatch_size))
        self.replay = Replay(size, len(job.envs), job.architecture, settings.priority_alpha)
        self.updates_owed = 0.0

    def check_world(self, size: int, on_this_host: int) -> None:
        self.replay.require_room(copies=on_this_host)
        if self.settings.minibatch_size < size:
            raise SettingError("model.minibatch_size", f"is a total, and there are {size} ranks")

    def check_resume(self, saved_data: dict[str, Any]) -> None:
        require_unchanged("data.num_envs", saved_data["num_envs"], self.replay.width)

    def add(self, rollout: Rollout) -> None:
        segment = Segment.join(rollout.ranks.gather(rollout.segment))
        self.replay.add(segment)
        # Tying updates to transitions makes learning independent of how fast either side runs.
        warm_at = min(self.settings.warmup_steps, self.replay.capacity - 1)
        past_warmup = min(int(segment.valid.sum()), max(0, self.replay.added - warm_at))
        self.updates_owed += past_warmup * self.settings.updates_per_step
        self.metrics["replay_size"] = len(self.replay)

    def reward_squares(self, rollout: Rollout) -> tuple[int, float]:
        """The count of all ranks' shaped rewards, and the sum of their squares."""
        segment = rollout.segment
        rewards, _ = rollout.shaping.apply(segment.rewards, segment.terminated, segment.truncated)
        own = np.asarray(rewards, float).T[segment.valid.T]
        every = np.concatenate(rollout.ranks.gather(own))
        return len(every), float(np.square(every).sum())

    def blocks(
        self, rollout: Rollout, gamma: float
    ) -> Iterator[tuple[np.ndarray, list[ReplayBatch]]]:
        """The minibatches that are owed, a few at a time, with their indices in the replay."""
        settings, ranks, size = self.settings, rollout.ranks, self.settings.minibatch_size
        beta = settings.priority_beta + (1 - settings.priority_beta) * rollout.fraction_done
        own, layout = share(size, ranks.size, ranks.rank), self.architecture.observations
        while (count := min(self._block, int(self.updates_owed))) and self.replay.has_transitions():
            self.updates_owed -= count
            indices, importance = self.replay.sample(rollout.random, (count, size), beta)
            shape = (count, size, self.architecture.actions.size)
            noise = rollout.random.standard_normal(shape, "f")
            drawn = self.replay.transitions(
                indices[:, own], settings.n_step, gamma, rollout.shaping
            )
            before, after = (
                Inputs(layout, records, rollout.filter, rollout.tensor).at()
                for records in (drawn.observations, drawn.next_observations)
            )
            outcome = map(rollout.tensor, (drawn.actions, drawn.rewards, drawn.discounts))
            extras = map(rollout.tensor, (importance[:, own], noise[:, own]))
            fields = before, *outcome, after, *extras
            rows: Iterator[Any] = zip(*fields, [ranks.size / size] * count, strict=True)
            yield indices, [ReplayBatch(*row) for row in rows]

    def prioritise(self, indices: np.ndarray, errors: list[Tensor], rollout: Rollout) -> None:
        """`errors` are this rank's TD errors, for each minibatch of a block."""
        if self.replay.priorities and len(errors) == len(indices):
            sizes = np.hstack(rollout.ranks.gather(torch.stack(errors).float().cpu().numpy()))
            if np.isfinite(sizes).all():  # otherwise the run is about to stop
                self.replay.priorities.update(indices.ravel(), sizes.ravel())

    def state_dict(self) -> dict[str, Any]:
        return {"updates_owed": self.updates_owed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates_owed = state["updates_owed"]

    def save_experience(self) -> Any:
        return self.replay.save() if self.settings.save_replay else None

    def restore_experience(self, saved: Any) -> str:
        if saved is None:
            return "The replay was not saved, so it is refilled before learning goes on."
        self.replay.restore(saved)
        return ""
