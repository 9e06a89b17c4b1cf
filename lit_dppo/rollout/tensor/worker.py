"""Rollouts from a tensor simulator: one per rank, in the learner's process and on its device."""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

from lit_dppo.envs.backends.base import SUCCESS_KEYS
from lit_dppo.envs.backends.step_info import StepInfo
from lit_dppo.envs.curricula import set_progress
from lit_dppo.envs.seeds import Stream, derive_seed, keeping_globals, seed_globals
from lit_dppo.envs.tensors import TensorSimulator, TensorStep
from lit_dppo.errors import tell
from lit_dppo.rollout.episodes import EpisodeTotals
from lit_dppo.rollout.messages import Episode, Job, Segment, Snapshot, share
from lit_dppo.rollout.pool import Handle, InlineHandle, Pool
from lit_dppo.rollout.tensor.acting import TensorPolicy
from lit_dppo.rollout.tensor.tape import TensorTape, records_of

_EVALUATION_ROWS = 64  # of a second simulator, where evaluation has its own kwargs


class TensorPool(Pool):
    """`simulator` is the one that the spaces were read from. A replacement builds its own."""

    def __init__(self, job: Job, simulator: TensorSimulator, device: torch.device) -> None:
        super().__init__([job], step_timeout=np.inf)
        self._simulator, self._device = simulator, device

    def launch(self, index: int) -> Handle:
        return InlineHandle(lambda job: TensorWorker(job, self._simulator, self._device))


class TensorWorker:
    """It answers the same requests as `Worker`."""

    observations: list[Tensor]  # one for each group
    states: Tensor
    continued: list[bool]

    def __init__(self, job: Job, simulator: TensorSimulator, device: torch.device) -> None:
        self.job, self._place = job, (job.envs.start, len(job.envs))
        self._number = job.envs.start // len(job.envs)  # the rank
        if simulator.is_closed or simulator.count != len(job.envs):
            simulator.close()
            seed_globals(self._seed(Stream.GLOBALS, job.first_iteration))
            simulator = _open(job, len(job.envs), self._number)
        self.simulator, self.policy = simulator, TensorPolicy(job.architecture, job.envs, device)
        self.totals = EpisodeTotals(job.architecture.observations, job.spec.name, job.envs)
        self._step_info = StepInfo(job.spec.name, job.info_keys, job.envs)
        self._has_said = job.envs.start > 0
        self._restart(job.first_iteration, job.first_fraction_done)

    @torch.no_grad()
    def collect(self, snapshot: Snapshot, episode_steps: None = None) -> Segment:
        policy, tape = self.policy, TensorTape(self.job, self._step_info)
        policy.load(snapshot)
        set_progress(self.simulator.env, snapshot.fraction_done)
        seed_globals(self._seed(Stream.ACTIONS, snapshot.version))  # so no generator needs saving
        for _ in range(self.job.rollout_steps):
            outputs, next_states = policy(self.observations, self.states)
            actions = policy.explore(outputs)
            log_probs = policy.actor.distribution.log_prob(outputs, actions)
            tape.add(observations=self.observations, actions=actions, log_probs=log_probs)
            tape.add(states=self.states, next_states=next_states)

            step = self._on_device(self.simulator.step(policy.decode(actions)))
            after = policy.parts(step.observations)
            # For a group with no final observation, the one before stands in, as in rsl_rl.
            given = policy.parts(step.observations | step.finals) if step.finals else after
            has_final = [group.path[0] in step.finals for group in policy.layout.groups]
            pairs = zip(has_final, given, self.observations, strict=True)
            finals = [final if is_given else before for is_given, final, before in pairs]
            following = [_where(step.ended, *pair) for pair in zip(finals, after, strict=True)]
            tape.add(following=following, rewards=step.rewards)
            tape.add(ended=step.ended, timed_out=step.timed_out, has_finals=all(has_final))
            tape.log(step.extras)
            self.observations, self.states = after, next_states * ~step.ended[:, None]

        segment = tape.segment(self.totals, self.continued, snapshot.version)
        self.continued = [True] * len(self.job.envs)
        has_finals = np.array(tape.columns["has_finals"])
        if not self._has_said and segment.truncated[~has_finals].any():
            self._has_said = True
            tell(
                f'{self.job.spec.name} gives no extras["final_obs"] for some group, so a time '
                "limit is bootstrapped from the observation before it, as in rsl_rl."
            )
        return segment

    @torch.no_grad()
    def play(self, snapshot: Snapshot, seeds: Sequence[int], max_steps: int) -> list[Episode]:
        if not seeds:
            return []
        self.policy.load(snapshot)
        simulator = self.simulator
        if self.job.spec.eval_kwargs:
            return self._play(self._own_evaluator, seeds, max_steps)[0]
        saved = copy.deepcopy(simulator.env.state_dict()) if simulator.can_save else None
        episodes, were_ending = self._play(simulator, seeds, max_steps)
        if simulator.can_save:
            simulator.env.load_state_dict(saved)
        else:
            self._restart(snapshot.version, snapshot.fraction_done, were_ending)
        return episodes

    def save(self) -> list[Any]:
        """The first entry holds the whole batch."""
        if not self.simulator.can_save:
            return [None] * len(self.job.envs)
        held = [self.simulator.env.state_dict(), self.observations, self.states]
        held = apply_to_collection(held, Tensor, lambda tensor: tensor.to("cpu", copy=True))
        whole = *copy.deepcopy(held), self.totals.save(), self.continued
        return [(self._place, whole), *[(self._place, None)] * (len(self.job.envs) - 1)]

    def restore(self, saved: Sequence[Any]) -> list[str]:
        if saved[0] is None:
            return []
        if saved[0][0] != self._place:
            return ["ValueError: a simulator cannot be divided among another number of ranks"]
        state, observations, states, totals, continued = saved[0][1]
        device = self.simulator.device

        def moved(tensor: Tensor) -> Tensor:  # bytes are a generator's state, which stays
            return tensor if tensor.dtype == torch.uint8 else tensor.to(device)

        try:
            self.simulator.env.load_state_dict(apply_to_collection(state, Tensor, moved))
        except Exception as error:  # its code may have changed since
            return [f"{type(error).__name__}: {error}"]
        self.observations = [part.to(self.policy.device) for part in observations]
        self.states, self.continued = states.to(self.policy.device), continued
        self.totals.restore(totals)
        return []

    def close(self) -> None:
        self.simulator.close()
        if "_own_evaluator" in vars(self):
            self._own_evaluator.close()

    @functools.cached_property
    def _own_evaluator(self) -> TensorSimulator:
        job = dataclasses.replace(self.job, spec=self.job.spec.for_evaluation())
        with keeping_globals():
            seed_globals(0)
            count = min(len(job.envs), _EVALUATION_ROWS)
            return _open(job, count, job.total_envs + self._number)

    @torch.no_grad()
    def _restart(self, iteration: int, fraction_done: float, are_at_start: Any = True) -> None:
        """Episodes that cannot be reset go on, but are not reported."""
        simulator = self.simulator
        set_progress(simulator.env, fraction_done)
        simulator.seed(self._seed(Stream.TRAINING, iteration))
        if simulator.can_reset:
            simulator.env.reset()
        self.totals.restart(are_whole=simulator.can_reset | are_at_start)
        self.observations = self.policy.parts(simulator.observe())
        self.states = self.policy.zero_states(simulator.count)
        self.continued = [False] * simulator.count

    @keeping_globals()
    def _play(
        self, simulator: TensorSimulator, seeds: Sequence[int], limit: int
    ) -> tuple[list[Episode], np.ndarray]:
        """The episodes, and the rows that ended in the last step.

        Each row owes a fixed number of episodes, or short ones would crowd out the long.
        """
        policy, count = self.policy, simulator.count
        set_progress(simulator.env, 1.0)
        seed_globals(seeds[0])
        simulator.seed(seeds[0])
        if simulator.can_reset:
            simulator.env.reset()
        totals = EpisodeTotals(policy.layout, self.job.spec.name, range(count))
        totals.restart(are_whole=simulator.can_reset)
        owed = [len(share(len(seeds), count, row)) for row in range(count)]
        played: list[Episode] = []
        observations, states = policy.parts(simulator.observe()), policy.zero_states(count)
        while len(played) < len(seeds):
            outputs, states = policy(observations, states)
            step = simulator.step(policy.decode(policy.actor.distribution.mean(outputs)))
            observations = policy.parts(step.observations)
            states = states * ~step.ended.to(policy.device)[:, None]
            ended, rewards = step.ended.cpu().numpy(), step.rewards.cpu().numpy()
            stopped = ended | (totals.lengths + 1 >= limit)
            records = records_of(policy.layout, observations)[None]
            for episode in totals.add(records, records, rewards[None], stopped[None]):
                if owed[row := episode.env]:
                    owed[row] -= 1
                    played.append(
                        episode._replace(cut_off=not ended[row], success=_success(step, row))
                    )
        return sorted(played, key=lambda episode: episode.env), ended

    def _on_device(self, step: TensorStep) -> TensorStep:
        flags = {
            name: getattr(step, name).to(self.policy.device) for name in ("ended", "timed_out")
        }
        return step._replace(**flags)

    def _seed(self, stream: Stream, iteration: int) -> int:
        job = self.job
        return derive_seed(job.seed, stream, job.envs.start, iteration, job.restart_count)


def _open(job: Job, count: int, number: int) -> TensorSimulator:
    return TensorSimulator(job.spec.make_batch(count, number), job.spec.name)


def _where(ended: Tensor, final: Tensor, other: Tensor) -> Tensor:
    return torch.where(ended.reshape(-1, *[1] * (final.ndim - 1)), final, other)


def _success(step: TensorStep, row: int) -> bool | None:
    reported = [step.extras[key] for key in SUCCESS_KEYS if key in step.extras]
    is_per_row = reported and getattr(reported[0], "shape", ())[:1] == step.ended.shape
    return bool(reported[0][row]) if is_per_row else None
