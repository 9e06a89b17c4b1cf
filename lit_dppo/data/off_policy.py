"""Turns replay into minibatches for off-policy algorithms."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_dppo.data.buffer import Buffer, Rollout
from lit_dppo.data.demonstrations import Demonstrations
from lit_dppo.data.hindsight import Hindsight
from lit_dppo.data.replay import NStepTransitions, Replay, replay_capacity, transition_bytes
from lit_dppo.data.replay_settings import ReplaySettings
from lit_dppo.data.settings import DataSettings
from lit_dppo.data.value_units import RewardSummary
from lit_dppo.distributed.machine import require_memory
from lit_dppo.distributed.ranks import Ranks
from lit_dppo.envs.goals import Goals
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.errors import SettingError, require_unchanged, tell
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.filter import Filter
from lit_dppo.rollout.messages import share
from lit_dppo.rollout.tensor.inputs import Inputs, Normalizer, rows_in_a_piece
from lit_dppo.rollout.tensor.records import as_tensor
from lit_dppo.rollout.tensor.segment import TensorSegment

_BLOCK = 32  # minibatches drawn at once, and how long priorities wait for their update
_BLOCK_BYTES = 2**26  # of observations, beyond which fewer are drawn
_REWARD_SAMPLE = 2048  # relabelled transitions, for the critics' units
_SAMPLE_SHARE = 0.9  # there. The rest is of all real rewards, as a sample may miss a rare one


@dataclasses.dataclass
class ReplayBatch:
    """A minibatch of DDPG, TD3 or SAC.

    Attributes:
        observations: Flat, and normalised with the current statistics.
        raw_observations: The same before normalisation, by group, as in `Batch`.
        actions: In the network's units, where the bounds are -1 and 1.
        rewards: Discounted sums over `n_step` steps, with any `extra_rewards`. They are centred and
            scaled as `data.normalize_rewards` says.
        discounts: Of the value that follows them. Zero after a terminal step.
        next_observations: Those that follow them.
        raw_next_observations: The same before normalisation, by group.
        importance: The weights that correct for prioritised sampling.
        noise: Standard normal, for target smoothing or SAC's draws.
        demo_rows: The rows that come from `data.demos`.
    """

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    discounts: Tensor
    next_observations: Tensor
    importance: Tensor
    noise: Tensor
    weight: float
    demo_rows: slice = dataclasses.field(default_factory=lambda: slice(0))
    _read_raw: Callable[[], dict[str, Tensor]] = dict
    _read_raw_next: Callable[[], dict[str, Tensor]] = dict

    @functools.cached_property
    def raw_observations(self) -> dict[str, Tensor]:
        """Copied to the device on first use."""
        return self._read_raw()

    @functools.cached_property
    def raw_next_observations(self) -> dict[str, Tensor]:
        """Copied to the device on first use."""
        return self._read_raw_next()

    def mean(self, per_sample: Tensor) -> Tensor:
        """The mean that, once DDP has averaged it, spans all ranks."""
        return per_sample.sum() * self.weight


def minibatches_in_a_block(layout: Observations, minibatch_size: int) -> int:
    """How many are drawn at once."""
    rows = rows_in_a_piece(layout) if layout.has_pictures else _BLOCK_BYTES // (4 * layout.size)
    return min(_BLOCK, max(1, rows // minibatch_size))


class ReplayBuffer(Buffer):
    """Each rank keeps the whole replay, so that all can draw the same minibatches.

    Attributes:
        demos: Any that are given before `start` fill a share of each minibatch.
    """

    replay: Replay  # from `start` on

    def __init__(
        self,
        architecture: Architecture,
        data: DataSettings,
        settings: ReplaySettings,
        goals: Goals | None = None,
    ) -> None:
        super().__init__(data)
        if data.whole_episodes:
            raise SettingError("data.whole_episodes", "is for PPO and A2C only")
        self.architecture = architecture
        self.settings = settings
        size = settings.replay_size
        layout = architecture.observations
        if layout.has_pictures:  # they are too large to reserve room that the run will never fill
            size = min(size, (data.steps or size) + 2 * data["num_envs"] * data["rollout_steps"])
        self._block = minibatches_in_a_block(layout, settings.minibatch_size)
        self.width: int = data["num_envs"]
        self._capacity = replay_capacity(size, self.width)
        self.updates_owed = 0.0
        self.demos: Demonstrations | None = None
        self._demo_replay: Replay | None = None
        self._hindsight = Hindsight(goals, layout) if goals else None

    def start(self, device: torch.device) -> None:
        """Makes the empty replay."""
        alpha = self.settings.priority_alpha
        self.replay = Replay(self._capacity, self.width, self.architecture, alpha, device)
        if self.demos:
            self._demo_replay = Replay.of_demos(self.demos, self.architecture, device)
            if self._hindsight:
                self._hindsight.observe(self._demo_replay, len(self.demos))

    def check_world(self, size: int, on_this_host: int, gpu_memory: int | None) -> None:
        """Each rank needs room for its own copy."""
        what = f"a replay of {self._capacity:,} transitions"
        need = self._capacity * transition_bytes(self.architecture, self.settings.priority_alpha)
        if gpu_memory:
            require_memory(need, "model.replay_size", f"{what} on a GPU", gpu_memory)
        else:
            what += f" x {on_this_host} ranks" * (on_this_host > 1)
            require_memory(need * on_this_host, "model.replay_size", what)
        if self.settings.minibatch_size < size:
            raise SettingError("model.minibatch_size", f"is a total, and there are {size} ranks")

    def check_resume(self, saved_data: Mapping[str, object]) -> None:
        """The replay has a column for each environment."""
        require_unchanged("data.num_envs", saved_data["num_envs"], self.width)

    def filter_for(self, rollout: Rollout) -> Filter:
        """The newest, since the replay holds raw observations."""
        return rollout.filter

    def add(self, rollout: Rollout) -> None:
        """Stores every rank's steps, each of which earns `updates_per_step` updates."""
        segment = _of_all_ranks(rollout.segment, rollout.ranks)
        extra_rewards = rollout.extra_rewards
        if extra_rewards is not None:
            [extra_rewards] = rollout.ranks.concatenate([extra_rewards], dim=1)
        self.replay.add(segment, extra_rewards)
        if self._hindsight:
            had_other_rewards = self._hindsight.has_other_rewards
            self._hindsight.observe(self.replay, segment.valid.size)
            if self._hindsight.has_other_rewards > had_other_rewards and rollout.ranks.rank == 0:
                tell(
                    "Some rewards differ from compute_reward's. Hindsight takes the difference to "
                    "be a term that does not depend on the goal, and keeps it."
                )
        # Tying updates to transitions makes learning independent of how fast either side runs.
        warm_at = min(self.settings.warmup_steps, self.replay.capacity - 1)
        past_warmup = min(int(segment.valid.sum()), max(0, self.replay.added - warm_at))
        self.updates_owed += past_warmup * self.settings.updates_per_step
        self.metrics["replay_size"] = len(self.replay)

    @property
    def is_warm(self) -> bool:
        """Whether an update is due."""
        return self.updates_owed >= 1 and self.replay.has_transitions()

    def as_sampled(self, own: RewardSummary, rollout: Rollout) -> RewardSummary:
        """The run's own rewards, with the relabelled and demonstrated ones of its minibatches."""
        if self._hindsight and self.replay.has_transitions():
            indices, _ = self.replay.sample(rollout.random, (1, _REWARD_SAMPLE), 0)
            drawn = self._transitions(self.replay, indices, slice(None), rollout, 1, 1)
            sample = RewardSummary.of(drawn.rewards[0], drawn.discounts[0] == 0)
            own = own.mixed(sample, _SAMPLE_SHARE)
        if self._demo_replay:
            shown = RewardSummary.of(*self._demo_replay.rewards(rollout.shaping))
            own = own.mixed(shown, self.settings.demo_share)
        return own

    def blocks(self, rollout: Rollout, gamma: float) -> Iterator[tuple[Tensor, list[ReplayBatch]]]:
        """The minibatches that are owed, a few at a time, with their indices in the replay."""
        settings = self.settings
        beta = settings.priority_beta + (1 - settings.priority_beta) * rollout.fraction_done
        size = settings.minibatch_size
        shown = min(size - 1, math.ceil(size * settings.demo_share)) if self._demo_replay else 0
        while self.is_warm:
            count = min(self._block, int(self.updates_owed))
            self.updates_owed -= count
            indices, importance = self.replay.sample(rollout.random, (count, size - shown), beta)
            parts = [(self.replay, indices)]
            if self._demo_replay:
                demo_indices, _ = self._demo_replay.sample(rollout.random, (count, shown), beta)
                parts.append((self._demo_replay, demo_indices))
                usual = importance.mean(dim=1, keepdim=True).expand(count, shown)
                importance = torch.cat([importance, usual], dim=1)
            yield indices, self._batches(parts, importance, rollout, gamma)

    def _transitions(
        self,
        replay: Replay,
        indices: Tensor,
        own: slice,
        rollout: Rollout,
        n_step: int,
        gamma: float,
    ) -> NStepTransitions:
        """Those of the `own` columns. Every rank draws the goals of all columns."""
        if not self._hindsight:
            return replay.transitions(indices[:, own], n_step, gamma, rollout.shaping)
        draws = as_tensor(rollout.random.random((2, *indices.shape), np.float32))
        chances, futures = draws[..., own].to(replay.device)
        is_relabelled = chances < self.settings.hindsight
        return self._hindsight.transitions(
            replay, indices[:, own], is_relabelled, futures, n_step, gamma, rollout.shaping
        )

    def _batches(
        self, parts: list[tuple[Replay, Tensor]], importance: Tensor, rollout: Rollout, gamma: float
    ) -> list[ReplayBatch]:
        """This rank's share of each minibatch, which has a row of each part's indices."""
        count, size = importance.shape
        ranks = rollout.ranks
        places = share(size, ranks.size, ranks.rank)
        own = slice(places.start, places.stop)
        actions = self.architecture.actions.size
        if self.replay.device.type == "cpu":
            noise = as_tensor(rollout.random.standard_normal((count, size, actions), "f")[:, own])
        else:  # the host would take longer over it than the device over the updates
            noise = torch.randn(count, len(places), actions, device=self.replay.device)
        pieces = []
        first = 0
        for replay, indices in parts:
            columns = slice(max(0, own.start - first), max(0, own.stop - first))
            n_step = self.settings.n_step
            pieces.append(self._transitions(replay, indices, columns, rollout, n_step, gamma))
            first += indices.shape[1]
        drawn = NStepTransitions(*map(_side_by_side, *pieces)) if pieces[1:] else pieces[0]
        layout = self.architecture.observations
        normalizer = Normalizer(layout, self.filter_for(rollout), self.replay.device)
        before = Inputs(drawn.observations, normalizer, rollout.device)
        after = Inputs(drawn.next_observations, normalizer, rollout.device)
        fields = {
            "observations": before.at(),
            "actions": drawn.actions,
            "rewards": self.units.rewards(drawn.rewards, drawn.discounts),
            "discounts": drawn.discounts,
            "next_observations": after.at(),
            "importance": importance[:, own],
            "noise": noise,
        }
        split = {name: rollout.for_networks(block).unbind() for name, block in fields.items()}
        return [
            ReplayBatch(
                **{name: parts[number] for name, parts in split.items()},
                weight=ranks.size / size,
                demo_rows=slice(pieces[0].rewards.shape[1], None),
                _read_raw=functools.partial(before.raw, rows),
                _read_raw_next=functools.partial(after.raw, rows),
            )
            for number, rows in enumerate(before.numbers())
        ]

    def prioritise(self, indices: Tensor, errors: list[Tensor], rollout: Rollout) -> None:
        """`errors` are this rank's TD errors, for each minibatch of a block."""
        if self.replay.priorities and len(errors) == len(indices):
            own = torch.stack(errors).float().to(self.replay.device)
            [sizes] = rollout.ranks.concatenate([own], dim=1)
            sizes = sizes[:, : indices.shape[1]]  # demonstrations have no priorities
            if sizes.isfinite().all():  # otherwise the run is about to stop
                self.replay.priorities.update(indices.flatten(), sizes.flatten())

    def state_dict(self) -> dict[str, object]:
        """The fraction of an update that is carried over, and what hindsight has learnt."""
        state: dict[str, object] = {"updates_owed": self.updates_owed}
        if self._hindsight:
            state["best_goal_rewards"] = dict(self._hindsight.best_rewards)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores those."""
        self.updates_owed = state["updates_owed"]
        if self._hindsight:
            self._hindsight.best_rewards.update(state.get("best_goal_rewards", {}))

    def save_experience(self) -> object:
        """The replay, unless `save_replay` is off."""
        return self.replay.save() if self.settings.save_replay else None

    def restore_experience(self, saved: dict[str, Any] | None) -> str:
        """Without a saved replay, the warm-up fills a new one."""
        if saved is None:
            return "The replay was not saved, so it is refilled before learning goes on."
        self.replay.restore(saved)
        return ""


def _side_by_side(first: Any, second: Any) -> Any:
    """Two parts of a block's field, which is a tensor or has one for each group."""
    if isinstance(first, Tensor):
        return torch.cat([first, second], dim=1)
    return {name: _side_by_side(first[name], second[name]) for name in first}


def _of_all_ranks(segment: TensorSegment, ranks: Ranks) -> TensorSegment:
    """With every rank's environments in the fields that a replay reads."""
    if ranks.size == 1:
        return segment
    names = ("actions", "rewards", "terminated", "truncated")
    joined = ranks.concatenate([getattr(segment, name) for name in names], dim=1)
    fields: dict[str, Any] = dict(zip(names, joined, strict=True))
    for name, dim in (("observations", 1), ("final_observations", 0)):
        groups = getattr(segment, name)
        fields[name] = dict(zip(groups, ranks.concatenate([*groups.values()], dim), strict=True))
    valid, continued = zip(*ranks.gather((segment.valid, segment.continued)), strict=True)
    fields["valid"] = np.hstack(valid)
    fields["continued"] = [flag for flags in continued for flag in flags]
    return dataclasses.replace(segment, **fields)
